// Names and labels are a public interface: alerts and dashboards rely on them.
import type { TrackerStatus, WanStatus } from "../../status/types.ts";
import type { Family } from "./family.ts";
import {
  ofDaemon,
  ofDnsResponses,
  ofGateway,
  ofGatewayState,
  ofInterface,
  ofLine,
  ofPath,
  ofPathPlace,
  ofProblems,
  ofQueue,
  ofSlice,
  ofTraffic,
  ofTrafficMode,
  ofTrafficPath,
  ofWan,
} from "./subjects.ts";

const seconds = (ms: number | undefined): number | undefined => ms && ms / 1000;
const ratio = (percent: number | undefined): number | undefined => percent && percent / 100;
const bytesPerSecond = (kbps: number): number => kbps * 125;
const timestamp = (time: string | undefined): number | undefined => (time ? Date.parse(time) / 1000 : undefined);

/** The window stands still while probes find the WAN offline, so its figures would be from before. */
function qualityOf({ tracker }: WanStatus): TrackerStatus["quality"] {
  return tracker?.state === "online" || tracker?.state === "disconnecting" ? tracker.quality : undefined;
}

const reconcileDuration: Family = {
  name: "slicegate_reconcile_duration_seconds",
  type: "histogram",
  help: "How long a pass takes to plan, compare with the kernel and apply.",
  labels: [],
  samples: ({ kernel: { passes, passDurations } }) => [
    ...passDurations.buckets.map(({ atMostSeconds, count }) => ({
      suffix: "_bucket",
      labels: { le: String(atMostSeconds) },
      value: count,
    })),
    { suffix: "_bucket", labels: { le: "+Inf" }, value: passes },
    { suffix: "_sum", labels: {}, value: passDurations.sumSeconds },
    { suffix: "_count", labels: {}, value: passes },
  ],
};

// prettier-ignore
export const catalogue: readonly Family[] = [
  ofDaemon("slicegate_ready", "1 once the inputs are applied and forwarding is on.",
    ({ ready }) => ready),
  ofProblems("slicegate_problems", "How many problems have this code and severity.",
    ({ count }) => count),
  reconcileDuration,

  ofInterface("slicegate_interface_up", "1 if the device exists and has a carrier.",
    ({ live }) => live?.carrier ?? false),
  ofInterface("slicegate_interface_received_bytes_total", "Bytes that the device has received.",
    ({ live }) => live?.receivedBytes),
  ofInterface("slicegate_interface_sent_bytes_total", "Bytes that the device has sent.",
    ({ live }) => live?.sentBytes),

  ofWan("slicegate_wan_up", "1 if the WAN is online.",
    ({ state }) => state === "online"),
  ofWan("slicegate_wan_active", "1 if new connections go out by the WAN.",
    ({ active }) => active),
  ofWan("slicegate_wan_held", "1 if the WAN works, but is held after a flap.",
    ({ flapping }) => flapping?.isHeld ?? false),
  ofWan("slicegate_wan_round_trip_seconds", "The smoothed round trip of the WAN's probes.",
    ({ rttMs }) => seconds(rttMs)),
  ofWan("slicegate_wan_jitter_seconds", "The mean difference between successive round trips.",
    (wan) => seconds(qualityOf(wan)?.jitterMs)),
  ofWan("slicegate_wan_loss_ratio", "The share of the WAN's latest probes that were lost.",
    (wan) => ratio(qualityOf(wan)?.lossPercent)),
  ofWan("slicegate_wan_month_bytes", "Bytes that the WAN's device has sent and received this month.",
    ({ usage }) => usage.receivedBytes + usage.sentBytes),
  ofWan("slicegate_wan_month_end_timestamp_seconds", "When that count starts again.",
    ({ usage }) => timestamp(usage.monthEnd)),
  ofWan("slicegate_wan_budget_bytes", "The WAN's monthly budget, if it has one.",
    ({ usage }) => usage.budget?.bytes),
  ofWan("slicegate_wan_near_budget", "1 from the warning until the budget is used up.",
    ({ usage }) => usage.budget?.state === "near"),
  ofWan("slicegate_wan_over_budget", "1 if the budget is used up.",
    ({ usage }) => usage.budget?.state === "over"),

  ofLine("slicegate_line_stated_bytes_per_second", "The WAN's uploadKbps or downloadKbps.",
    ({ statedKbps }) => bytesPerSecond(statedKbps)),
  ofLine("slicegate_line_rate_bytes_per_second", "The rate that this direction is shaped to now.",
    ({ rateKbps }) => rateKbps && bytesPerSecond(rateKbps)),
  ofLine("slicegate_line_added_delay_seconds", "With adaptive: how much the round trip exceeds its baseline.",
    ({ addedDelayMs }) => seconds(addedDelayMs)),

  ofGateway("slicegate_gateway_up", "1 if some path of the gateway is up.",
    ({ paths }) => paths.some(({ state }) => state === "up")),
  ofGatewayState("slicegate_gateway_state", "1 for the state that the gateway is in.",
    () => 1),
  ofGateway("slicegate_gateway_failovers_total", "How often traffic has left a path because it failed.",
    ({ failovers }) => failovers ?? 0),
  ofGateway("slicegate_gateway_relayed", "1 if the relay carries the gateway's traffic.",
    ({ via }) => via !== undefined),
  ofGateway("slicegate_gateway_ceiling_bytes_per_second", "The most that is sent to the peer, if there is a ceiling.",
    ({ ceilingKbps = 0 }) => bytesPerSecond(ceilingKbps) || undefined),
  ofGateway("slicegate_certificate_expiry_timestamp_seconds", "When the gateway's certificate expires.",
    ({ certificateExpires }) => timestamp(certificateExpires)),

  ofPath("slicegate_path_up", "1 if the path answers probes.",
    ({ state }) => state === "up"),
  ofPath("slicegate_path_active", "1 if the path carries the gateway's traffic, or some of it.",
    ({ active }) => active),
  ofPathPlace("slicegate_path_info", "1, with the path's tunnel device and its WAN's device.",
    () => 1),
  ofPath("slicegate_path_over_budget", "1 if the WAN at either end has used up its budget.",
    ({ overBudget }) => overBudget ?? false),
  ofPath("slicegate_path_round_trip_seconds", "The smoothed round trip through the tunnel.",
    ({ rttMs }) => seconds(rttMs)),
  ofPath("slicegate_path_jitter_seconds", "The mean difference between successive round trips.",
    ({ jitterMs }) => seconds(jitterMs)),
  ofPath("slicegate_path_loss_ratio", "The share of the path's latest probes that were lost.",
    ({ lossPercent }) => ratio(lossPercent)),
  ofPath("slicegate_path_received_bytes_total", "Bytes received on the path's present connection.",
    ({ receivedBytes }) => receivedBytes ?? 0),
  ofPath("slicegate_path_sent_bytes_total", "Bytes sent on the path's present connection.",
    ({ sentBytes }) => sentBytes ?? 0),
  ofPath("slicegate_path_queue_dropped_packets_total", "Packets that the built-in engine has dropped to keep its queue short.",
    ({ queueDrops }) => queueDrops ?? 0),
  ofPath("slicegate_path_copied_packets_total", "Copies that the path has carried of packets that went by another.",
    ({ copies }) => copies ?? 0),
  ofPath("slicegate_path_resent_packets_total", "Packets that were sent again on the path, after they were lost.",
    ({ repairs }) => repairs ?? 0),
  ofPath("slicegate_path_late_copies_total", "Packets that arrived on the path after another copy, and were discarded.",
    ({ lateCopies }) => lateCopies ?? 0),

  ofTrafficMode("slicegate_class_multipath", "1 for the mode that the class's traffic uses.",
    () => 1),
  ofTrafficPath("slicegate_class_path_ratio", "The share of the class's flows that the path carries.",
    ({ percent }) => ratio(percent)),
  ofTraffic("slicegate_class_refused", "1 if the class may take none of the paths that are up.",
    ({ refused }) => refused !== undefined),

  ofQueue("slicegate_queue_sent_bytes_total", "Bytes that the HTB class has sent.",
    ({ sentBytes }) => sentBytes),
  ofQueue("slicegate_queue_dropped_packets_total", "Packets that the class has dropped.",
    ({ drops }) => drops),
  ofQueue("slicegate_queue_backlog_bytes", "Bytes that wait in the class.",
    ({ backlogBytes }) => backlogBytes),
  ofQueue("slicegate_queue_guarantee_bytes_per_second", "The rate that the class is sure of.",
    ({ rateKbps }) => bytesPerSecond(rateKbps)),
  ofQueue("slicegate_queue_ceiling_bytes_per_second", "The rate that the class may borrow up to.",
    ({ ceilingKbps }) => bytesPerSecond(ceilingKbps)),

  ofSlice("slicegate_slice_guarantee_bytes_per_second", "The slice's guarantee on each WAN.",
    ({ qos }) => bytesPerSecond(qos.guaranteedKbps)),
  ofSlice("slicegate_slice_ceiling_bytes_per_second", "The slice's ceiling over all WANs, if it has one.",
    ({ qos }) => bytesPerSecond(qos.ceilingKbps) || undefined),
  ofSlice("slicegate_slice_app_pods", "How many app pods are in the slice.",
    ({ appPods }) => appPods.length),
  ofSlice("slicegate_slice_shared_subnets", "How many LANs' subnets the slice shares.",
    ({ share }) => share.length),
  ofSlice("slicegate_slice_routes", "How many subnets behind peers the slice carries.",
    ({ routes }) => routes.length),
  ofSlice("slicegate_slice_transit", "1 if this site carries traffic between its peers.",
    ({ transit }) => transit),
  ofSlice("slicegate_slice_exit", "1 if peers may reach the Internet through this site.",
    ({ exit }) => exit),
  ofSlice("slicegate_slice_allow_entries", "How many entries of allow are in use, if there is a list.",
    ({ allowEntries }) => allowEntries),
  ofSlice("slicegate_slice_refused_packets_total", "Packets that allow or the exit has refused.",
    ({ refusedPackets }) => refusedPackets),
  ofSlice("slicegate_slice_metered_refused_packets_total", "Packets that were dropped to keep them off a metered WAN.",
    ({ meteredRefusedPackets }) => meteredRefusedPackets),
  ofSlice("slicegate_slice_namespaces", "How many of the cluster's namespaces the slice has.",
    ({ namespaces }) => namespaces.length),
  ofSlice("slicegate_slice_isolated", "1 if only those and the allowed namespaces may use the slice.",
    ({ isolationEnabled }) => isolationEnabled),
  ofSlice("slicegate_slice_isolated_packets_total", "Packets that isolation has refused.",
    ({ isolatedPackets }) => isolatedPackets),
  ofSlice("slicegate_slice_services", "How many services have a name in the slice.",
    ({ services }) => services.known),
  ofSlice("slicegate_slice_exported_services", "How many of them this site exports.",
    ({ services }) => services.exported),
  ofSlice("slicegate_slice_unavailable_services", "How many have no ready endpoint at a site that can be reached.",
    ({ services }) => services.unavailable),

  ofDaemon("slicegate_dns_listeners", "At how many addresses the daemon answers DNS.",
    ({ dns }) => dns.listeners.length),
  ofDnsResponses("slicegate_dns_responses_total", "DNS responses with this code.",
    ([, count]) => count),

  ofDaemon("process_start_time_seconds", "When the daemon started.",
    ({ process }) => timestamp(process.started)),
  ofDaemon("process_resident_memory_bytes", "The daemon's resident memory, without OpenVPN's.",
    ({ process }) => process.residentBytes),
  ofDaemon("process_cpu_seconds_total", "The daemon's processor time, without OpenVPN's.",
    ({ process }) => process.cpuSeconds),
];

/** Every name that a series can have, with its labels, for checking queries against. */
export const seriesLabels: ReadonlyMap<string, readonly string[]> = new Map(
  catalogue.flatMap(({ name, type, labels }): [string, readonly string[]][] =>
    type === "histogram"
      ? [
          [`${name}_bucket`, [...labels, "le"]],
          [`${name}_sum`, labels],
          [`${name}_count`, labels],
        ]
      : [[name, labels]],
  ),
);
