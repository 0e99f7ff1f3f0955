// The class of a packet that enters a tunnel, and the paths that it takes.
import type { Address } from "../../../native/net/address.ts";
import { ipv4Number } from "../../../native/net/ranges.ts";
import { classOf } from "../../slices/classes.ts";
import type { Path } from "../../slices/model.ts";
import { trafficStatus } from "../../status/multipath.ts";
import type { Explanation } from "../../status/types.ts";
import type { Trace } from "./trace.ts";

const copies = {
  duplicate: "A copy of each packet goes by another path.",
  resend: "What is lost is sent again by another path.",
} as const;

/**
 * Adds the steps for the packet's class and mode. `source` is as the peer sees it. Returns the final explanation if
 * `onMetered` refuses the packet, and else its paths, in words.
 */
export function classify(trace: Trace, path: Path, source: Address): Explanation | string {
  const { packet, parts, report } = trace;
  const { protocol, sourcePort, destinationPort } = packet;
  const ends = { source: ipv4Number(source), destination: ipv4Number(packet.destination) };
  const found = classOf(path.slice.classes, { protocol, sourcePort, destinationPort, dscp: trace.dscp, ...ends });
  report.class = found?.name;
  if (found) trace.addStep(`It is in class ${found.name}${found.fastLane ? ", which takes the fast lane" : ""}.`);
  const state = parts.gatewayState(path.gatewayKey);
  if (!state) return `path ${path.id}`;

  const { multipath, wanted, reason = "", paths, refused } = trafficStatus(found ?? path.slice, state, parts.tunnels);
  report.multipath = multipath;
  if (refused) {
    const why = refused === "metered" ? "metered, and its class has onMetered: never" : "past monthlyMegabytes";
    return trace.end("dropped", `It is dropped, as every path that is up is ${why}.`);
  }
  if (wanted) trace.addStep(`It fails over instead of using ${wanted}, because ${reason}.`);
  if (multipath === "duplicate" || multipath === "resend") trace.addStep(copies[multipath]);
  const ways = paths.map(({ id, percent }) => `path ${id}${paths.length > 1 ? ` (${percent} % of flows)` : ""}`);
  return ways.join(" or ") || `path ${path.id}`;
}
