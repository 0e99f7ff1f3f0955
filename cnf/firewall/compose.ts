// Puts users' rules in their place among ours.
import { knownPrefix } from "../../native/net/address.ts";
import type { Claim } from "../../native/net/claim.ts";
import { loopback, type DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { Route } from "../../native/net/routing.ts";
import { withIpsecRules } from "../ipsec/firewall.ts";
import { ikeAndEsp, inputGuards, outputGuards } from "../ipsec/guards.ts";
import type { Ipsec } from "../ipsec/model.ts";
import { onlyPorts, protocolNumbers, type IcmpKind, type Match } from "../match/match.ts";
import { termOf } from "../match/terms.ts";
import type { PortOpening, Wan } from "../model.ts";
import type { Roles } from "../roles.ts";
import { verdictMark } from "../routing/numbers.ts";
import { closedForwardRules, type Closures } from "./closed.ts";
import { hairpinRules } from "./hairpin.ts";
import type { FilterRule, Firewall, NatRule, UserFirewall } from "./model.ts";
import { closedOthers, openedOthers, type OthersModes } from "./others.ts";
import { sliceForwardRules, sliceInputRules, withTunnels } from "./slice-rules.ts";
import { sourceNatRules } from "./source-nat.ts";

export interface InputPolicy {
  restPort: number;
  healthPort: number;
  tunnels: readonly PortOpening[];
  /** What the settings allow. */
  open: readonly PortOpening[];
  /** Where the site's other gateway calls this one, by UDP and TCP. */
  partnerPort?: number;
  /** In a pod, a WAN that no annotation lists is the cluster network, which the kubelet's probes come from. */
  inPod: boolean;
}

export interface FirewallParts {
  roles: Roles;
  wans: readonly Wan[];
  policy: InputPolicy;
  claim: Claim;
  user: UserFirewall;
  usersRoutes: readonly Route[];
  closures: Closures;
  othersModes: OthersModes;
  /** No WAN reaches these, even once they have no role. */
  everLans: readonly DeviceName[];
  network: Network;
}

const { tcp, udp } = protocolNumbers;
const linkLocal = knownPrefix("169.254.0.0/16");
/** A listener query, and router and neighbour discovery. */
const linkMessages: IcmpKind[] = [130, 133, 134, 135, 136].map((type) => ({ family: 6, type }));
const echoRequests: IcmpKind[] = [
  { family: 4, type: 8 },
  { family: 6, type: 128 },
];

const accept = (match: Match, reason: string): FilterRule => ({ match, verdict: "accept", reason });
const drop = (match: Match, reason: string): FilterRule => ({ match, verdict: "drop", reason });
const established = accept({ connection: "established" }, "it belongs to a connection");

function portMatches(openings: readonly PortOpening[]): Match[] {
  return (["tcp", "udp"] as const).map((protocol) => {
    const ports = openings.filter((opening) => opening.protocol === protocol).map(({ port }) => port);
    return { protocols: [protocolNumbers[protocol]], destinationPorts: onlyPorts(...ports) };
  });
}

function podDevices({ annotated, formerlyAnnotated }: Roles): DeviceName[] {
  return [...annotated, ...formerlyAnnotated];
}

/** The devices whose input is dropped, but for what is opened. */
export function filteredDevices(roles: Roles): DeviceName[] {
  return [...roles.wans, ...roles.retired].filter((name) => podDevices(roles).includes(name));
}

function ownPortRules(roles: Roles, { restPort, healthPort, open, inPod }: InputPolicy, ipsec: Ipsec): FilterRule[] {
  const outside = [...roles.wans, ...roles.retired];
  const inside = [...roles.lans, ...roles.attachments].filter((name) => !(inPod && name === "eth0"));
  const isOpen = open.some(({ protocol, port }) => protocol === "tcp" && port === healthPort);
  const close = (from: DeviceName[], port: number, reason: string): FilterRule =>
    drop({ from, protocols: [tcp], destinationPorts: onlyPorts(port) }, reason);
  const never = "a WAN never reaches the daemon's ports";
  return [
    close(outside, restPort, never),
    close(inPod ? filteredDevices(roles) : outside, healthPort, never),
    ...[restPort, healthPort].map((port) =>
      close(ipsec.devices, port, "an IPsec peer never reaches the daemon's ports"),
    ),
    close(isOpen ? [] : inside, healthPort, "LANs and slices reach the health port only by allowInput"),
  ];
}

/** No rule can part the site's two gateways, as both would then be active. */
function partnerRules(wans: readonly DeviceName[], { partnerPort }: InputPolicy): FilterRule[] {
  if (partnerPort === undefined) return [];
  const match = { notFrom: wans, protocols: [tcp, udp], destinationPorts: onlyPorts(partnerPort) };
  return [accept(match, "it is for the site's other gateway")];
}

/** The ports on which slices' servers and strongSwan listen. */
function tunnelMatches({ tunnels }: InputPolicy, ipsec: Ipsec): Match[] {
  return [...portMatches(tunnels), ...(ipsec.tunnels.length > 0 ? ikeAndEsp : [])];
}

function inputRules({ roles, policy, user, closures: { ipsec, endpoints } }: FirewallParts): FilterRule[] {
  const from = filteredDevices(roles);
  const wans = [...roles.wans, ...roles.retired];
  const openings = portMatches([...policy.tunnels, ...policy.open]).map((match) =>
    accept(match, "the port is a tunnel's, or in allowInput"),
  );
  const dhcpBetween = (server: number, client: number): Match => ({
    from: wans,
    protocols: [udp],
    sourcePorts: onlyPorts(server),
    destinationPorts: onlyPorts(client),
  });
  const dhcp = [dhcpBetween(67, 68), dhcpBetween(547, 546)];
  return [
    ...ownPortRules(roles, policy, ipsec),
    ...inputGuards(ipsec, roles, endpoints, [...tunnelMatches(policy, ipsec), ...dhcp, { icmp: linkMessages }]),
    established,
    accept({ from: [loopback] }, "it is this host's own"),
    // No rule can take these away: without them a link has no IPv6 at all.
    accept({ icmp: linkMessages }, "neighbour discovery"),
    ...partnerRules(wans, policy),
    ...user.input,
    accept({ connection: "translated" }, "a NAT rule redirects it here"),
    ...openings,
    ...(ipsec.tunnels.length > 0 ? ikeAndEsp : []).map((match) => accept(match, "it is IKE or ESP")),
    ...dhcp.map((match) => accept(match, "DHCP")),
    ...user.inputPolicies,
    accept({ from, icmp: echoRequests }, "a WAN may ping"),
    drop({ from }, "an annotated WAN reaches only tunnels and the ports in allowInput"),
  ];
}

/** What a LAN or an IPsec peer may reach because a user's route or rule leads there. */
function routedRules({ roles, claim, usersRoutes, closures }: FirewallParts): FilterRule[] {
  const from = [...roles.lans, ...closures.ipsec.devices];
  return [
    ...usersRoutes.flatMap(({ device, destination }) =>
      device ? accept({ from, to: [device], destinations: [[termOf(destination)]] }, "a CNFRoute leads there") : [],
    ),
    accept({ connectionMark: verdictMark(claim, "default") }, "its rule asks for the main table"),
  ];
}

function forwardRules(parts: FirewallParts): FilterRule[] {
  const { roles, user, othersModes, closures, policy } = parts;
  const ipsecDevices = closures.ipsec.devices;
  const { wans, lans, attachments, retired, implicitUplinks } = roles;
  const inside = [...lans, ...attachments];
  return [
    established,
    // NAT passes over an invalid packet, which would leave with its inside address.
    drop(
      { connection: "invalid", from: inside, to: wans.filter((name) => !user.allowInvalid.includes(name)) },
      "it is invalid",
    ),
    drop({ connection: "invalid", from: attachments, to: user.allowInvalid }, "it is invalid"),
    drop({ from: retired }, "the device has lost its role"),
    ...user.forward,
    accept({ connection: "translated" }, "a NAT rule forwards it"),
    ...user.forwardPolicies,
    ...openedOthers(othersModes, roles, [...closures.tunnels, ...ipsecDevices, ...parts.everLans]),
    drop({ from: wans }, "a WAN starts no connection but by a forward"),
    drop({ from: implicitUplinks, to: lans }, "the uplink starts no connection to a LAN"),
    // A pod's uplink is the cluster network, whose pods may be routed into a tunnel.
    drop(
      { from: policy.inPod ? [] : implicitUplinks, to: ipsecDevices },
      "the uplink starts no connection to an IPsec peer",
    ),
    ...routedRules(parts),
    drop({ from: ipsecDevices }, "an IPsec peer reaches only its connection's local subnets"),
    drop(
      { from: podDevices(roles), notTo: [...wans, ...lans] },
      "nothing is forwarded into the cluster network unasked",
    ),
    // With no WAN, a plain host's slice keeps the way out that it had.
    drop({ from: attachments, notTo: [...wans, ...implicitUplinks] }, "a slice reaches only the WANs"),
  ];
}

/** A forward of a range of ports, or of all, must not take a tunnel's. */
function destinationNatRules({ roles: { wans, implicitUplinks }, policy, user, closures }: FirewallParts): NatRule[] {
  const spared = tunnelMatches(policy, closures.ipsec).map((match): NatRule => ({
    match: { ...match, from: [...wans, ...implicitUplinks] },
    type: "none",
    reason: "the port is a tunnel's",
  }));
  return user.destinationNat.length > 0 ? [...spared, ...user.destinationNat] : [];
}

export function composeFirewall(given: FirewallParts): Firewall {
  const parts = { ...given, user: withIpsecRules(given.user, given.closures.ipsec, given.roles) };
  const { roles, wans, claim, user, closures, othersModes, network } = parts;
  const { ipsec } = closures;
  const hairpin = hairpinRules(roles, wans, given.user, network);
  const asked = [...user.forward, ...user.forwardPolicies, ...routedRules(parts)];
  const ownSockets = [claim.wanMarkMask, claim.sliceMarkMask].map((mask) =>
    accept({ mark: { value: 0, mask, negated: true } }, "it is a probe or a tunnel"),
  );
  const closedOutput = outputGuards(ipsec, roles, closures.tunnels);
  const alwaysSent = [
    accept({ to: [loopback] }, "it is this host's own"),
    accept({ icmp: linkMessages }, "neighbour discovery"),
    ...ownSockets,
    accept({ to: closures.tunnels, destinations: [[termOf(linkLocal)]] }, "it is a path's probe"),
  ];
  return {
    untracked: user.untracked,
    marks: user.marks,
    destinationNat: [...destinationNatRules(parts), ...hairpin.destinationNat],
    input: inputRules(parts),
    forward: [...closedForwardRules(roles, closures), ...forwardRules(parts)],
    others: closedOthers(othersModes, roles, [...closures.tunnels, ...ipsec.devices], asked, network),
    output:
      closedOutput.rest.length + user.output.length > 0
        ? [
            ...closedOutput.first,
            ...alwaysSent,
            ...closedOutput.rest,
            established,
            ...user.output.map((rule) => withTunnels(rule, closures.tunnels)),
          ]
        : [],
    sliceInput: sliceInputRules([...given.user.input, ...given.user.inputPolicies], closures.tunnels),
    sliceForward: sliceForwardRules(
      [...given.user.forward, ...given.user.forwardPolicies],
      closures.tunnels,
      closures.hasExposed,
    ),
    clamped: user.clamped,
    sourceNat: sourceNatRules(roles, wans, claim, user, hairpin.sourceNat, network, ipsec.devices),
  };
}
