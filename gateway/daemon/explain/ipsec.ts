// What IPsec does with the packet.
import { coverageOf } from "../../../cnf/ipsec/agreed.ts";
import { flowOf, internetGuests, isTunnelDevice, remoteSubnetsOf } from "../../../cnf/ipsec/flows.ts";
import type { IpsecChild, IpsecTunnel } from "../../../cnf/ipsec/model.ts";
import { matches } from "../../../cnf/match/evaluate.ts";
import { contains, familyOf, isWithin, lengthOf, type Address } from "../../../native/net/address.ts";
import type { Explanation } from "../../status/types.ts";
import type { Trace } from "./trace.ts";

/** Whether an SA of this connection would take a packet from that source. Protocols and ports are left aside. */
function takesSource({ id }: IpsecTunnel, child: IpsecChild, source: Address, trace: Trace): boolean {
  if (child.local.length > 0) return child.local.some(({ subnet }) => contains(subnet, source));
  const { localAddress, virtualAddresses = [] } = trace.parts.site.ipsec.facts.tunnels.get(id) ?? {};
  return source === localAddress || virtualAddresses.includes(source);
}

/** The tunnels on the packet's device that have a connection for it, with the narrowest remote subnet first. */
function fittingTunnels(source: Address, trace: Trace): IpsecTunnel[] {
  const { to, destination } = trace.packet;
  const { tunnels, facts } = trace.parts.site.ipsec;
  return tunnels
    .filter(({ device }) => device === to)
    .flatMap((tunnel) =>
      tunnel.children
        .filter((child) => takesSource(tunnel, child, source, trace))
        .flatMap((child) => remoteSubnetsOf(tunnel, child, facts))
        .flatMap((subnet) => (contains(subnet, destination) ? { tunnel, length: lengthOf(subnet) } : [])),
    )
    .sort((one, other) => other.length - one.length)
    .map(({ tunnel }) => tunnel);
}

/** Whether the packet is from a peer that uses this site's WANs. Policies steer no other packet from a tunnel. */
export function isFromIpsecGuest({ packet, parts }: Trace): boolean {
  const guests = internetGuests(parts.site.ipsec);
  return guests !== undefined && guests.device === packet.from && isWithin(guests.subnets, packet.source);
}

/** Whether one of the tunnel's SAs joins these addresses. */
function hasSa({ id }: IpsecTunnel, here: Address, there: Address, { parts }: Trace): boolean {
  const agreed = parts.site.ipsec.facts.tunnels.get(id)?.agreed ?? [];
  return agreed.some(({ local, remote }) => coverageOf(local)(here) && coverageOf(remote)(there));
}

/** Ends the trace of a packet that is said to come out of a tunnel, if no SA could bring it. */
export function refuseFromIpsec(trace: Trace): Explanation | undefined {
  const { from, source, destination } = trace.packet;
  const { ipsec } = trace.parts.site;
  if (!isTunnelDevice(from, ipsec)) return undefined;
  if (ipsec.tunnels.some((tunnel) => tunnel.device === from && hasSa(tunnel, destination, source, trace)))
    return undefined;
  return trace.end(
    "dropped",
    `No IPsec tunnel that is up has ${source} in its remote subnets and ${destination} in its local ones. The status has their states and subnets.`,
  );
}

/** Ends the trace of a packet that is routed to a tunnel's device. Returns undefined for any other. */
export function intoIpsec(trace: Trace): Explanation | undefined {
  const { packet } = trace;
  const { ipsec, firewall } = trace.parts.site;
  if (!isTunnelDevice(packet.to, ipsec)) return undefined;
  trace.addStep(`It is routed to IPsec's device ${packet.to ?? ""}, whatever a policy says.`);
  const refusal = trace.filter(packet.from ? "forward" : "output");
  if (refusal) return refusal;
  const nat = firewall.sourceNat.find(
    ({ match, address }) => matches(match, packet) && familyOf(address ?? packet.source) === familyOf(packet.source),
  );
  if (nat?.address) trace.addStep(`${nat.reason} gives it the source ${nat.address}.`);
  const source = nat?.address ?? packet.source;
  const carries = (one: IpsecTunnel): boolean => hasSa(one, source, packet.destination, trace);
  const fitting = fittingTunnels(source, trace);
  const tunnel = fitting.find(carries) ?? fitting[0];
  if (!tunnel)
    return trace.end(
      "dropped",
      `No connection has ${source} in its local subnets and ${packet.destination} in its remote ones.`,
    );
  const { object } = tunnel.subject;
  if (!ipsec.facts.tunnels.has(tunnel.id))
    return trace.end("dropped", `${object} is down, and nothing leaves in clear text. The status says why.`);
  return carries(tunnel)
    ? trace.end("ipsec", `${object} encrypts it.`)
    : trace.end("dropped", `${object} has no SA from ${source} to ${packet.destination}. The status has its subnets.`);
}

/** Ends the trace of a packet that routing refuses because of a tunnel. Returns undefined for any other. */
export function refuseForIpsec(trace: Trace): Explanation | undefined {
  const { source, destination } = trace.packet;
  const flow = flowOf(trace.parts.site.ipsec, source, destination);
  return (
    flow &&
    trace.end(
      "unreachable",
      `It belongs in the IPsec tunnel of ${flow.object}, which does not run. The status says why.`,
    )
  );
}
