import { parseDeviceName, type DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { listQdiscs } from "../../native/netlink/traffic-control.ts";
import { readClassStats, withQueueDrops } from "../../tc/stats.ts";
import { classIds } from "../../tc/tree.ts";
import { allWansIfb, gatewayIfb } from "../site/plan-shared-queues.ts";
import type { Site } from "../site/site.ts";
import type { Path } from "../slices/model.ts";
import { pathsByGateway } from "../slices/numbers.ts";
import type { LineStatus, QueueStatus } from "./types.ts";

type Label = Pick<QueueStatus, "class" | "slice" | "gateway">;

/**
 * Reads the HTB classes' counters. It asks the kernel about each shaped device, so call it on request and not at every
 * change of state.
 */
export function queueStatuses(
  { roles, slices, paths, gateways, multiWan }: Site,
  lines: readonly LineStatus[],
  network: Network,
  socket: NetlinkSocket,
): QueueStatus[] {
  const qdiscs = listQdiscs(socket);
  const classesOf = (device: DeviceName, labels: [id: number, label: Label][]): QueueStatus[] => {
    const index = (network.devices.get(device) ?? network.ifbs?.get(device))?.index;
    if (index === undefined) return [];
    const classes = readClassStats(socket, index);
    return labels.flatMap(([id, label]) => {
      const stats = classes.get(id);
      return stats ? { device, ...label, ...withQueueDrops(stats, id, qdiscs.get(index) ?? []) } : [];
    });
  };
  // Show these classes only if the WAN has `uploadKbps`. Without it they only hold a queue, and their rates mean
  // nothing.
  const otherClasses = (device: DeviceName): [number, Label][] =>
    multiWan.wans.some((wan) => wan.device === device && wan.uploadKbps !== undefined)
      ? [
          [classIds.bulk, { class: "other" }],
          [classIds.fast, { class: "probes" }],
        ]
      : [];
  const sliceClasses = slices.map(({ number, name }): [number, Label] => [
    classIds.slice(number),
    { class: "slice", slice: name },
  ]);
  const lanesOf = (device: DeviceName, { slice, gatewayKey }: Path): QueueStatus[] => {
    const owner = { slice: slice.name, gateway: gateways.find(({ key }) => key === gatewayKey)?.name };
    return classesOf(device, [
      [classIds.fast, { class: "fast", ...owner }],
      [classIds.bulk, { class: "bulk", ...owner }],
    ]);
  };
  const downloads = lines.flatMap(({ device: downloadOf, direction, queueDevice = "" }) => {
    const ifb = direction === "download" ? parseDeviceName(queueDevice) : undefined;
    const labels: [number, Label][] = [
      ...sliceClasses,
      [classIds.bulk, { class: "other" }],
      [classIds.interactive, { class: "interactive" }],
      [classIds.fast, { class: "probes" }],
    ];
    return ifb ? classesOf(ifb, labels).map((queue) => ({ ...queue, downloadOf })) : [];
  });
  return [
    ...[...roles.wans, ...roles.implicitUplinks].flatMap((device) =>
      classesOf(device, [...sliceClasses, ...otherClasses(device)]),
    ),
    ...downloads,
    ...paths.flatMap((path) => lanesOf(path.device, path)),
    ...[...pathsByGateway(paths).values()].flatMap((own) => (own[0] ? lanesOf(gatewayIfb(own), own[0]) : [])),
    // Under another name, so that a sum over the class `slice` counts each byte once.
    ...classesOf(
      allWansIfb,
      sliceClasses.map(([id, label]) => [id, { ...label, class: "ceiling" }]),
    ),
  ];
}
