// The class of a packet that enters a tunnel, and the paths that it takes.
import type { Address } from "../../../native/net/address.ts";
import { ipv4Number } from "../../../native/net/ranges.ts";
import { classOf, type TrafficClass } from "../../slices/classes.ts";
import type { Path, Slice } from "../../slices/model.ts";
import { trafficStatus, type TrafficStatus } from "../../status/multipath.ts";
import type { Explanation } from "../../status/types.ts";
import type { Trace } from "./trace.ts";

const bars = {
  metered: "metered, and its class has onMetered: never",
  overBudget: "past monthlyMegabytes",
} as const;

/** Says where the copies or repairs go. Undefined if the mode has none. */
function secondPathStep({ multipath, secondPath, noSecondPath }: TrafficStatus): string | undefined {
  const isDuplicate = multipath === "duplicate";
  if (secondPath !== undefined)
    return `${isDuplicate ? "A copy of each packet goes" : "What is lost can be sent again"} by path ${secondPath}.`;
  if (!noSecondPath) return undefined;
  const why = noSecondPath === "down" ? "no other path is up" : `every other path that is up is ${bars[noSecondPath]}`;
  return `${isDuplicate ? "No copy is sent" : "What is lost can be sent again only by the same path"}, as ${why}.`;
}

/** Finds the packet's class, and adds the step that names it. `source` is as the peer sees it. */
export function nameClass(trace: Trace, slice: Slice, source: Address): TrafficClass | undefined {
  const { packet, report } = trace;
  const { protocol, sourcePort, destinationPort } = packet;
  const ends = { source: ipv4Number(source), destination: ipv4Number(packet.destination) };
  const found = classOf(slice.classes, { protocol, sourcePort, destinationPort, dscp: trace.dscp, ...ends });
  report.class = found?.name;
  if (found) trace.addStep(`It is in class ${found.name}${found.fastLane ? ", which takes the fast lane" : ""}.`);
  return found;
}

/**
 * Adds the steps for the packet's class and mode. `source` is as the peer sees it. Returns the final explanation if
 * `onMetered` refuses the packet, and else its paths, in words.
 */
export function classify(trace: Trace, path: Path, source: Address): Explanation | string {
  const { parts, report } = trace;
  const found = nameClass(trace, path.slice, source);
  const state = parts.gatewayState(path.gatewayKey);
  if (!state) return `path ${path.id}`;

  const status = trafficStatus(found ?? path.slice, state, parts.tunnels);
  const { multipath, wanted, reason = "", paths, refused } = status;
  report.multipath = multipath;
  if (refused) return trace.end("dropped", `It is dropped, as every path that is up is ${bars[refused]}.`);
  if (wanted) trace.addStep(`It fails over instead of using ${wanted}, because ${reason}.`);
  const second = secondPathStep(status);
  if (second) trace.addStep(second);
  const ways = paths.map(({ id, percent }) => `path ${id}${paths.length > 1 ? ` (${percent} % of flows)` : ""}`);
  return ways.join(" or ") || `path ${path.id}`;
}
