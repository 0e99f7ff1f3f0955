// The packet's way out of a tunnel, or into one.
import { protocolNumbers } from "../../../cnf/match/match.ts";
import { contains, mapAddress } from "../../../native/net/address.ts";
import { isTunnelDeviceName } from "../../../native/net/device-name.ts";
import type { Site } from "../../site/site.ts";
import type { Path } from "../../slices/model.ts";
import { sliceMark } from "../../slices/numbers.ts";
import { isInSlice, isLocalSource, judgeArrival, seenAddress, isPeersOwn } from "../../slices/topology/judge.ts";
import type { Explanation } from "../../status/types.ts";
import { findExport } from "../services/explain.ts";
import { refuseOverBudget } from "./budget.ts";
import { classify, nameClass } from "./classes.ts";
import { steer } from "./policy.ts";
import { toService } from "./services.ts";
import type { Trace } from "./trace.ts";

export function refuse(trace: Trace, type: "unreachable" | "blackhole"): Explanation {
  const { destination } = trace.packet;
  const { slices, closedSlices } = trace.parts.site;
  const closes = ({ closedRanges }: Site["slices"][number]): boolean =>
    closedRanges.some((range) => contains(range, destination));
  const own = trace.slice;
  const slice = own && isInSlice(own, destination) ? own : [...slices, ...closedSlices].find(closes);
  if (!slice)
    return trace.end(type, type === "blackhole" ? "Routing drops it silently." : "Routing refuses it as unreachable.");
  if (closedSlices.includes(slice))
    return trace.end(
      type,
      `The destination is in ${contains(slice.subnet, destination) ? slice.subnet : (slice.closedRanges.find((range) => contains(range, destination)) ?? "")}, which stays closed: its slice does not run here, and no gateway is defined for it. The status says how to open it.`,
    );
  trace.report.slice = slice.name;
  const senders = [slice.attachment ?? [], slice.topology?.shares.map(({ subnet }) => subnet) ?? []].flat();
  const why =
    own === slice || !trace.packet.from || isTunnelDeviceName(trace.packet.from)
      ? whyNoTunnel(trace, slice)
      : `only ${senders.join(" and ") || "its attachment"} may send to it`;
  return trace.end(type, `The destination is in slice ${slice.name}, and ${why}.`);
}

function whyNoTunnel(trace: Trace, own: Site["slices"][number]): string {
  const { name, topology } = own;
  const { source, destination, from } = trace.packet;
  const gateways = trace.parts.site.gateways.filter(({ slice }) => slice === name);
  const behind = topology?.routes.find(({ subnet }) => contains(subnet, destination))?.peer;
  const gateway =
    gateways.find(({ peer, remoteSubnet }) =>
      behind ? peer === behind : remoteSubnet && contains(remoteSubnet, destination),
    ) ??
    gateways.find(
      ({ key, allowed }) =>
        key === topology?.relay?.gatewayKey && (allowed?.relayed.some((range) => contains(range, destination)) ?? true),
    );
  if (!gateway) return "no gateway is defined for that part of it";
  trace.report.gateway = gateway.name;
  const { readiness } = gateway;
  const live = trace.parts.gatewayState(gateway.key);
  const isSpent = live?.routed === undefined && live?.paths.some(({ isUp }) => isUp);
  if (isSpent) {
    const found = nameClass(trace, own, from && isTunnelDeviceName(from) ? source : seenAddress(own, source));
    if (!found) trace.addStep("It is in no class.");
    return `every path of its gateway ${gateway.name} that is up is past monthlyMegabytes. So it is dropped: only a class with onMetered: always may take such a path`;
  }
  const state = readiness.state === "ready" ? "down" : `${readiness.state}: ${readiness.reason.replace(/\.$/, "")}`;
  return `its gateway ${gateway.name} is ${state}`;
}

export async function fromTunnel(trace: Trace): Promise<Explanation> {
  const { packet } = trace;
  const { paths, translations, claim } = trace.parts.site;
  const path = paths.find(({ device }) => device === packet.from);
  if (!path) return trace.end("dropped", "It comes from a tunnel that no gateway uses.");
  trace.report.slice = path.slice.name;
  const exposure = translations
    .flatMap(({ slice, exposed }) => (slice === path.slice ? exposed : []))
    .find(
      ({ address, protocol, port }) =>
        address === packet.destination &&
        protocolNumbers[protocol] === packet.protocol &&
        port === packet.destinationPort,
    );
  const [endpoint, ...others] = exposure?.endpoints ?? [];
  const { way, why } = judgeArrival(path, { ...packet, port: packet.destinationPort }, endpoint !== undefined);
  if (way === "refused") return trace.end("dropped", why);
  if (why) trace.addStep(why);
  packet.mark = sliceMark(claim, path.slice).value;
  if (way === "transit") return relay(trace, path);
  if (way === "exit") return toInternet(trace, path);
  const named = endpoint ? undefined : findExport(trace.parts.services, path.slice.name, packet);
  if (named) return toService(trace, named);
  if (!endpoint) return intoSite(trace, path);

  trace.translate(endpoint.address, endpoint.port);
  const onward = trace.route({ destination: endpoint.address });
  const choice = others.length > 0 ? `, or to another of the Service's ${others.length + 1} endpoints` : "";
  packet.to = onward.type === "unicast" ? onward.device : undefined;
  return (
    trace.filter("sliceForward") ??
    trace.end(
      "slice",
      `Slice ${path.slice.name} exposes that port, so it goes on to ${endpoint.address}:${endpoint.port}${choice}.`,
    )
  );
}

/** From a tunnel to the attachment, a shared LAN or this host. */
function intoSite(trace: Trace, { slice }: Path): Explanation {
  const { packet } = trace;
  const share = slice.topology?.shares.find(({ as }) => contains(as, packet.destination));
  if (share && share.as !== share.subnet) {
    trace.translate(mapAddress(packet.destination, share.as, share.subnet), packet.destinationPort);
    trace.addStep(`${share.subnet} is shared as ${share.as}, so it is for ${packet.destination}.`);
  }
  if (!share && !slice.attachment)
    return trace.end("dropped", `Slice ${slice.name} has no attachment here, and no shared LAN has that address.`);
  const onward = trace.route({ destination: packet.destination });
  const isOwn = onward.type === "local";
  if (isOwn && packet.protocol !== protocolNumbers.icmp && !slice.topology?.permits)
    return trace.end("dropped", "From a tunnel, this host answers only ICMP.");
  const lan = share?.devices.find((name) => onward.type === "unicast" && name === onward.device);
  if (share && !isOwn && !lan)
    return trace.end("unreachable", `No route leads there by ${share.devices.join(" or ")}.`);
  packet.to = trace.report.device = isOwn ? undefined : (lan ?? slice.attachment);
  return (
    trace.isolate(slice.name, packet.to, packet.destination) ??
    trace.filter(isOwn ? "sliceInput" : "sliceForward") ??
    trace.end(isOwn ? "local" : "slice", `It comes through slice ${slice.name}, to ${packet.to ?? "this host"}.`)
  );
}

/** From one peer to another. */
function relay(trace: Trace, { slice }: Path): Explanation {
  const { packet, report } = trace;
  const { paths, gateways } = trace.parts.site;
  const onward = trace.route({ destination: packet.destination, mark: packet.mark });
  const path = paths.find(({ device }) => onward.type === "unicast" && device === onward.device);
  if (!path) return refuse(trace, "unreachable");
  if (!isPeersOwn(path, packet.destination))
    return trace.end("dropped", "Only this site's own relay leads there, and no packet passes two relays.");
  packet.to = report.device = path.device;
  report.gateway = gateways.find(({ key }) => key === path.gatewayKey)?.name;
  const way = trace.filter("sliceForward") ?? classify(trace, path, packet.source);
  if (typeof way !== "string") return way;
  return trace.end("slice", `Slice ${slice.name} carries it on, as transit, through gateway ${report.gateway ?? ""}.`);
}

/** From a peer through this site's exit. */
async function toInternet(trace: Trace, { device: from, slice }: Path): Promise<Explanation> {
  const { packet, report } = trace;
  const { multiWan, roles } = trace.parts.site;
  trace.addStep(`It comes through slice ${slice.name}, whose exit this site is.`);
  if (trace.route({ destination: packet.destination }).type === "local")
    return trace.filter("sliceInput") ?? trace.end("local", "It is for this host.");
  await steer(trace, from);
  const onward = trace.route({ source: packet.source, destination: packet.destination, from, mark: packet.mark });
  if (onward.type !== "unicast") return refuse(trace, onward.type === "blackhole" ? "blackhole" : "unreachable");
  const device = (packet.to = report.device = onward.device);
  const isListed = slice.topology?.exit?.refused.some((range) => contains(range, packet.destination)) === true;
  const isOutside = [...roles.wans, ...roles.implicitUplinks].some((name) => name === device);
  if (!isOutside && (!isListed || [...roles.attachments, ...roles.retired].some((name) => name === device)))
    return trace.end("dropped", `Its route leads to ${device ?? "no WAN"}, where an exit sends nothing.`);
  const wan = multiWan.wans.find((one) => one.device === device && one.family === 4);
  if (wan && !report.wans.some((one) => one.device === device))
    report.wans = [{ name: wan.name, device: wan.device, percent: 100 }];
  return (
    refuseOverBudget(trace) ??
    trace.filter("sliceForward") ??
    trace.end(wan ? "wan" : "routed", `It is masqueraded, and leaves by ${device ?? ""}.`)
  );
}

/** From this site into a tunnel. */
export function intoTunnel(trace: Trace, path: Path): Explanation {
  const { packet, report } = trace;
  const { slice, allowed } = path;
  const gateway = trace.parts.site.gateways.find(({ key }) => key === path.gatewayKey);
  report.slice = slice.name;
  report.gateway = gateway?.name;
  const isToExit = !isInSlice(slice, packet.destination);
  const mapped = seenAddress(slice, packet.source);
  const seen = isToExit && !isLocalSource(path, mapped) ? (slice.topology?.source ?? mapped) : mapped;
  if (!isLocalSource(path, seen))
    return trace.end("dropped", `Only ${allowed.local.join(" and ")} may send into slice ${slice.name}.`);
  if (seen !== packet.source) trace.addStep(`Peers see its source as ${seen}.`);
  if (!isPeersOwn(path, packet.destination))
    trace.addStep(
      `It goes through ${gateway?.peer ?? "the peer"}, ${isToExit ? "as its exit to the Internet" : "the relay"}.`,
    );
  if (path.ceilingKbps !== slice.qos.ceilingKbps)
    trace.addStep(
      `peerCeilingKbps lets this site send at most ${path.ceilingKbps} kbit/s to ${gateway?.peer ?? "the peer"}.`,
    );
  const way =
    (packet.from === slice.attachment ? trace.isolate(slice.name, packet.from, packet.source) : undefined) ??
    trace.filter(packet.from ? "sliceForward" : "output") ??
    classify(trace, path, seen);
  if (typeof way !== "string") return way;
  return trace.end(
    "slice",
    `Slice ${slice.name} carries it, encrypted, through gateway ${gateway?.name ?? ""} on ${way}.`,
  );
}
