// What IPsec does with the packet.
import { coverageOf } from "../../../cnf/ipsec/agreed.ts";
import { flowOf, internetGuests, isTunnelDevice, remoteSubnetsOf } from "../../../cnf/ipsec/flows.ts";
import type { IpsecChild, IpsecTunnel } from "../../../cnf/ipsec/model.ts";
import { matches } from "../../../cnf/match/evaluate.ts";
import { contains, familyOf, isWithin, type Address } from "../../../native/net/address.ts";
import type { Explanation } from "../../status/types.ts";
import type { Trace } from "./trace.ts";

/** Whether an SA of this connection would take a packet from that source. Protocols and ports are left aside. */
function takesSource({ id }: IpsecTunnel, child: IpsecChild, source: Address, trace: Trace): boolean {
  if (child.local.length > 0) return child.local.some(({ subnet }) => contains(subnet, source));
  const { localAddress, virtualAddresses = [] } = trace.parts.site.ipsec.facts.tunnels.get(id) ?? {};
  return source === localAddress || virtualAddresses.includes(source);
}

/** Whether the packet is from a peer that uses this site's WANs. Policies steer no other packet from a tunnel. */
export function isFromIpsecGuest({ packet, parts }: Trace): boolean {
  const guests = internetGuests(parts.site.ipsec);
  return guests !== undefined && guests.device === packet.from && isWithin(guests.subnets, packet.source);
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
  const tunnel = ipsec.tunnels.find(
    (one) =>
      one.device === packet.to &&
      one.children.some(
        (child) =>
          isWithin(remoteSubnetsOf(one, child, ipsec.facts), packet.destination) &&
          takesSource(one, child, source, trace),
      ),
  );
  if (!tunnel)
    return trace.end(
      "dropped",
      `No connection has ${source} in its local subnets and ${packet.destination} in its remote ones.`,
    );
  const { object } = tunnel.subject;
  const agreed = ipsec.facts.tunnels.get(tunnel.id)?.agreed;
  if (!agreed) return trace.end("dropped", `${object} is down, and nothing leaves in clear text. The status says why.`);
  return agreed.some(({ local, remote }) => coverageOf(local)(source) && coverageOf(remote)(packet.destination))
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
