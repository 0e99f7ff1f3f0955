// The second of a tunnel's two guards: the firewall refuses its traffic on every device but its own.
import { outermost, prefixFrom, isWithin, type Address, type Prefix } from "../../native/net/address.ts";
import { loopback, type DeviceName } from "../../native/net/device-name.ts";
import type { FilterRule } from "../firewall/model.ts";
import { onlyPorts, protocolNumbers, type AddressClause, type IcmpKind, type Match } from "../match/match.ts";
import { termOf } from "../match/terms.ts";
import type { Roles } from "../roles.ts";
import { kindOf, outsideDevices } from "./flows.ts";
import type { Ipsec } from "./model.ts";
import { ikePorts } from "./numbers.ts";

export const ikeAndEsp: readonly Match[] = [
  { protocols: [protocolNumbers.udp], destinationPorts: onlyPorts(...ikePorts) },
  { protocols: [protocolNumbers.esp] },
];

/** Echo replies and errors. They may inherit the mark of the packet that they answer, and pass for probes. */
const icmpAnswers: IcmpKind[] = [
  ...[0, 3, 5, 11, 12].map((type) => ({ family: 4, type }) as const),
  ...[1, 2, 3, 4, 129].map((type) => ({ family: 6, type }) as const),
];

const leaving = "it belongs in an IPsec tunnel, and would leave in clear text";
const arriving = "it belongs in an IPsec tunnel, and arrives in clear text";

export function among(wanted: readonly Prefix[], unwanted: readonly Address[] = []): AddressClause[] {
  return [[...wanted.map((prefix) => termOf(prefix)), ...unwanted.map((one) => termOf(prefixFrom(one), true))]];
}

/** The remote subnets that are closed to every source. One rule holds them all, so a packet's cost does not grow. */
export function closedSubnets({ flows }: Ipsec): Prefix[] {
  return outermost(flows.flatMap(({ sources, destinations }) => (sources ? [] : destinations)));
}

/** Pairs of ends. A local end with no prefixes is any, or the LANs and attachments if it has `devices`. */
interface Ends {
  local: Prefix[];
  devices?: DeviceName[];
  remote: Prefix[];
}

function fullTunnels({ flows }: Ipsec, roles: Roles): Ends[] {
  return flows.flatMap((flow): Ends | [] => {
    const { sources, subnet } = flow;
    if (!sources) return [];
    const remote = [subnet];
    return kindOf(flow) === "fromLans"
      ? { local: [], devices: [...roles.lans, ...roles.attachments], remote }
      : { local: sources, remote };
  });
}

function allEnds(ipsec: Ipsec, roles: Roles): Ends[] {
  const remote = closedSubnets(ipsec);
  return [...(remote.length > 0 ? [{ local: [], remote }] : []), ...fullTunnels(ipsec, roles)];
}

/** A NAT rule must not hide that a packet was sent to a local subnet. */
function withTranslated(match: Match, local: readonly Prefix[]): Match[] {
  return local.length > 0 ? [match, { ...match, connection: "translated", asSent: true }] : [match];
}

/** The forwarded packets that should have come out of a tunnel. */
export function clearArrivals(ipsec: Ipsec, roles: Roles): Match[] {
  const from = outsideDevices(roles);
  return allEnds(ipsec, roles).flatMap(({ local, devices, remote }) =>
    withTranslated({ from, to: devices, sources: among(remote), destinations: among(local) }, local),
  );
}

/** A tunnel for everything must leave the way to the site's other networks open, so it closes only the WANs. */
function wrongWayOut({ local, devices }: Ends, ipsec: Ipsec, roles: Roles, sliceTunnels: readonly DeviceName[]): Match {
  if (devices ?? local.length > 0) return { to: outsideDevices(roles) };
  return { notTo: [loopback, ...roles.lans, ...roles.attachments, ...sliceTunnels, ...ipsec.devices] };
}

function leftOutMatches({ leftOut }: Ipsec): Match[] {
  return leftOut.map(({ subnets, closedOn }) => ({ to: closedOn, destinations: among(subnets) }));
}

export function forwardGuards(ipsec: Ipsec, roles: Roles, sliceTunnels: readonly DeviceName[]): FilterRule[] {
  return [
    ...allEnds(ipsec, roles).map((ends): FilterRule => ({
      match: {
        ...wrongWayOut(ends, ipsec, roles, sliceTunnels),
        from: ends.devices,
        sources: among(ends.local),
        destinations: among(ends.remote),
      },
      verdict: "reject",
      reason: leaving,
    })),
    ...leftOutMatches(ipsec).map((match): FilterRule => ({ match, verdict: "reject", reason: leaving })),
    ...clearArrivals(ipsec, roles).map((match): FilterRule => ({ match, verdict: "drop", reason: arriving })),
  ];
}

/** `first` go before the rules that accept probes and tunnels by their marks, and `rest` after them. */
export function outputGuards(
  ipsec: Ipsec,
  roles: Roles,
  sliceTunnels: readonly DeviceName[],
): Record<"first" | "rest", FilterRule[]> {
  const matches = allEnds(ipsec, roles)
    .filter(({ devices }) => !devices)
    .map((ends) => ({
      ...wrongWayOut(ends, ipsec, roles, sliceTunnels),
      sources: among(ends.local),
      destinations: among(ends.remote, ipsec.nextHops),
    }));
  return {
    first: matches.map((match) => ({ match: { ...match, icmp: icmpAnswers }, verdict: "drop", reason: leaving })),
    rest: [...matches, ...leftOutMatches(ipsec)].map((match) => ({ match, verdict: "reject", reason: leaving })),
  };
}

/**
 * `endpoints` are the addresses that this host's probes and slices talk to outside any tunnel, and `ports` the matches
 * for what it must hear there from anyone.
 */
export function inputGuards(
  ipsec: Ipsec,
  roles: Roles,
  endpoints: readonly Address[],
  ports: readonly Match[],
): FilterRule[] {
  const from = outsideDevices(roles);
  const closed = closedSubnets(ipsec);
  const answering = endpoints.filter((address) => isWithin(closed, address)).map((address) => prefixFrom(address));
  const sources = among(closed, ipsec.nextHops);
  const passed: Match[] = [
    ...(closed.length > 0 ? ports.map((match) => ({ ...match, sources })) : []),
    ...(answering.length > 0 ? [{ sources: among(answering), connection: "established" } as const] : []),
  ];
  const dropped = allEnds(ipsec, roles)
    .filter(({ devices }) => !devices)
    .flatMap(({ local, remote }) =>
      withTranslated({ sources: among(remote, ipsec.nextHops), destinations: among(local) }, local),
    );
  return [
    ...passed.map((match): FilterRule => ({
      match: { ...match, from },
      verdict: "accept",
      reason: "it is for a probe or a tunnel",
    })),
    ...dropped.map((match): FilterRule => ({ match: { ...match, from }, verdict: "drop", reason: arriving })),
  ];
}
