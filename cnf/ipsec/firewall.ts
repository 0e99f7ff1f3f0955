// What the firewall lets through the tunnels, and the NAT of the CNF's updown scripts.
import { familyOf, knownPrefix, hostOf, prefixFrom } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { FilterRule, NatRule, UserFirewall } from "../firewall/model.ts";
import { withTunnels } from "../firewall/slice-rules.ts";
import { onlyPorts, protocolNumbers, type Match } from "../match/match.ts";
import type { Roles } from "../roles.ts";
import { kindOf, outsideDevices, remoteSubnetsOf } from "./flows.ts";
import { among } from "./guards.ts";
import type { Ipsec, IpsecChild, IpsecTunnel } from "./model.ts";
import { isWide } from "./selectors.ts";
import { subnetsOf } from "./user-space.ts";

/** `/etc/updown_oip` leads this port of the virtual address to the API server of a cluster with kubeadm's defaults. */
const overlayApi = { port: 6443, service: knownPrefix("10.96.0.1/32"), servicePort: 443 } as const;

/** Where a connection's traffic is accepted: before users' rules, before the zones' policies, or after those. */
type Place = "first" | "beforePolicies" | "last";

function placeOf({ device }: IpsecTunnel, child: IpsecChild, user: UserFirewall): Place {
  if (child.updown === "firewall" || child.updown === "overlay") return "first";
  const isZoned = [...user.inputPolicies, ...user.forwardPolicies].some(({ match }) => match.from?.includes(device));
  return child.isLeftToZones || isZoned ? "last" : "beforePolicies";
}

/** The SAs admit only their selectors. The addresses here tell apart the connections that share a device. */
function acceptances(
  tunnel: IpsecTunnel,
  child: IpsecChild,
  ipsec: Ipsec,
  roles: Roles,
): Record<"input" | "forward", Match[]> {
  const from = [tunnel.device];
  const subnets = remoteSubnetsOf(tunnel, child, ipsec.facts);
  // Nobody has called yet. An empty list would match every address, and so the other tunnels' traffic.
  if (subnets.length === 0) return { input: [], forward: [] };
  const remote = among(subnets);
  const takesAllDevices = ipsec.flows.some((flow) => flow.device === tunnel.device && kindOf(flow) === "fromLans");
  const local = subnetsOf(child.local);
  const named = local.filter((subnet) => !isWide(subnet));
  // With a local subnet of everything, a policy-based peer asks for the Internet. A route-based one always has that.
  const anywhere = [...roles.lans, ...ipsec.devices, ...(tunnel.isRouteBased ? [] : roles.wans)];
  return {
    input: [{ from, sources: remote }],
    forward: [
      { from: [...roles.lans, ...ipsec.devices], to: from, destinations: remote },
      ...(named.length > 0
        ? [
            { from, sources: remote, destinations: among(named) },
            { from: roles.attachments, to: from, sources: among(named), destinations: remote },
          ]
        : []),
      ...(local.some(isWide) ? [{ from, to: anywhere, sources: remote }] : []),
      ...(local.some(isWide) && takesAllDevices ? [{ from: roles.attachments, to: from, destinations: remote }] : []),
    ],
  };
}

/** In the CNF, a policy-based tunnel's traffic passes the WAN's device. So what names a WAN names the tunnel too. */
function widened(rule: FilterRule, ipsec: Ipsec, roles: Roles): FilterRule {
  const shared = ipsec.tunnels.find(({ isRouteBased }) => !isRouteBased)?.device;
  const widen = (names: Match["from"]): Match["from"] =>
    shared && names?.some((name) => outsideDevices(roles).includes(name)) ? [...names, shared] : names;
  const { match } = withTunnels(rule, ipsec.devices);
  return { ...rule, match: { ...match, from: widen(match.from), to: widen(match.to) } };
}

function scriptNat(
  tunnel: IpsecTunnel,
  child: IpsecChild,
  ipsec: Ipsec,
): Pick<UserFirewall, "destinationNat" | "sourceNat"> {
  const { localAddress, virtualAddresses = [] } = ipsec.facts.tunnels.get(tunnel.id) ?? {};
  const reason = tunnel.subject.object;
  const devices: DeviceName[] = [tunnel.device];
  const destinationNat: NatRule[] = [];
  const sourceNat: NatRule[] = [];
  const isHostEnd =
    localAddress &&
    (child.local.length > 0
      ? child.local.every(({ subnet }) => subnet === prefixFrom(localAddress))
      : tunnel.virtualAddresses.length === 0);
  if (child.updown === "vti" && isHostEnd) {
    const destinations = among(remoteSubnetsOf(tunnel, child, ipsec.facts));
    sourceNat.push({ match: { to: devices, destinations }, type: "snat", address: localAddress, reason });
  }
  const virtual = virtualAddresses.filter((address) => familyOf(address) === 4).map((address) => prefixFrom(address));
  if (child.updown === "overlay" && `${tunnel.name}-${child.name}`.includes("localto") && virtual.length > 0) {
    const { port, service, servicePort } = overlayApi;
    const tcp = { from: devices, protocols: [protocolNumbers.tcp] };
    destinationNat.push({
      match: { ...tcp, destinations: among(virtual), destinationPorts: onlyPorts(port) },
      type: "dnat",
      address: hostOf(service),
      ports: [servicePort, servicePort],
      reason,
    });
    sourceNat.push({
      match: { ...tcp, destinations: among([service]), connection: "translated" },
      type: "masquerade",
      reason,
    });
  }
  return { destinationNat, sourceNat };
}

/** Returns users' firewall with the tunnels' rules in their places. */
export function withIpsecRules(user: UserFirewall, ipsec: Ipsec, roles: Roles): UserFirewall {
  if (ipsec.tunnels.length === 0) return user;
  const children = ipsec.tunnels.flatMap((tunnel) =>
    tunnel.children
      .filter(({ mode }) => mode === "tunnel")
      .map((child) => ({
        reason: tunnel.subject.object,
        place: placeOf(tunnel, child, user),
        ...acceptances(tunnel, child, ipsec, roles),
        ...scriptNat(tunnel, child, ipsec),
      })),
  );
  const accepted = (chain: "input" | "forward", wanted: Place): FilterRule[] =>
    children
      .filter(({ place }) => place === wanted)
      .flatMap((child) =>
        child[chain].map((match): FilterRule => ({ match, verdict: "accept", reason: child.reason })),
      );
  const wide = (rules: FilterRule[]): FilterRule[] => rules.map((rule) => widened(rule, ipsec, roles));
  const policies = (chain: "input" | "forward", own: FilterRule[]): FilterRule[] => [
    ...accepted(chain, "beforePolicies"),
    ...wide(own),
    ...accepted(chain, "last"),
  ];
  return {
    ...user,
    input: [...accepted("input", "first"), ...wide(user.input)],
    forward: [...accepted("forward", "first"), ...wide(user.forward)],
    output: wide(user.output),
    inputPolicies: policies("input", user.inputPolicies),
    forwardPolicies: policies("forward", user.forwardPolicies),
    destinationNat: [...user.destinationNat, ...children.flatMap(({ destinationNat }) => destinationNat)],
    sourceNat: [...user.sourceNat, ...children.flatMap(({ sourceNat }) => sourceNat)],
  };
}
