// What services by name and `reach` do with the packet.
import { protocolNumbers } from "../../../cnf/match/match.ts";
import { contains } from "../../../native/net/address.ts";
import { sliceMark } from "../../slices/numbers.ts";
import type { Share } from "../../slices/topology/model.ts";
import type { Explanation } from "../../status/types.ts";
import { describeMatch, findExport, findImport, type Match } from "../services/explain.ts";
import type { Trace } from "./trace.ts";

/** Returns the import that a pod calls, or the export of this site that a host in the slice does. */
export function serviceCalled(trace: Trace): Match | undefined {
  const { packet, parts } = trace;
  if (trace.isFromCluster) return findImport(parts.services, packet);
  const isSharing = ({ devices, subnet }: Share): boolean =>
    devices.some((name) => name === packet.from) && contains(subnet, packet.source);
  const inside = parts.site.slices.filter(
    ({ attachment, topology }) =>
      (packet.from && attachment === packet.from) === true || topology?.shares.some(isSharing),
  );
  return inside.map(({ name }) => findExport(parts.services, name, packet)).find(Boolean);
}

export function toService(trace: Trace, match: Match): Explanation {
  const { packet, report } = trace;
  const { claim, slices, paths } = trace.parts.site;
  const [target] = match.forward.targets;
  const slice = slices.find(({ name }) => name === match.service.slice);
  report.slice = match.service.slice;
  if (!target || !slice) return trace.end("dropped", describeMatch(match));
  trace.translate(target.address, target.port);
  const onward = trace.route({ destination: target.address, mark: sliceMark(claim, slice).value });
  packet.to = report.device = onward.type === "unicast" ? onward.device : undefined;
  const isFromTunnel = paths.some(({ device }) => device === packet.from);
  const isTunnelled = isFromTunnel || paths.some(({ device }) => device === packet.to);
  return (
    (isFromTunnel ? undefined : trace.isolate(slice.name, packet.from, packet.source)) ??
    (isTunnelled ? trace.filter("sliceForward") : undefined) ??
    trace.end(packet.to ? "slice" : "unreachable", describeMatch(match))
  );
}

/** Ends the trace of a packet for this host, which a `reach` entry may send on into a slice. */
export function deliver(trace: Trace): Explanation {
  const { from, protocol, destinationPort } = trace.packet;
  for (const { slice, reached } of trace.isFromCluster ? trace.parts.site.translations : []) {
    const entry = reached.find((one) => protocolNumbers[one.protocol] === protocol && one.podPort === destinationPort);
    if (!entry) continue;
    trace.report.slice = slice.name;
    trace.translate(entry.to.host, entry.to.port);
    trace.packet.to = trace.parts.site.paths.find((path) => path.slice === slice)?.device;
    return (
      trace.isolate(slice.name, from, trace.packet.source) ??
      trace.filter("sliceForward") ??
      trace.end(
        "slice",
        `It is for the Service ${entry.service}, so slice ${slice.name} carries it to ${entry.to.host}:${entry.to.port}.`,
      )
    );
  }
  return (from && trace.filter("input")) ?? trace.end("local", "It is for this host.");
}
