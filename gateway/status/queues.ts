import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import type { DeviceName } from "../../native/values/device-name.ts";
import type { Network } from "../../native/values/network.ts";
import { readClassStats } from "../../tc/stats.ts";
import { classIds } from "../../tc/tree.ts";
import type { Site } from "../site/site.ts";
import type { QueueStatus } from "./types.ts";

type Label = Pick<QueueStatus, "class" | "slice" | "gateway">;

/** Asks the kernel about each shaped device, so this is for those who ask and not for every change of state. */
export function queueStatuses(
  { roles, slices, paths, gateways }: Site,
  network: Network,
  socket: NetlinkSocket,
): QueueStatus[] {
  const classesOf = (device: DeviceName, labels: [id: number, label: Label][]): QueueStatus[] => {
    const index = network.devices.get(device)?.index;
    const classes = index === undefined ? undefined : readClassStats(socket, index);
    return labels.flatMap(([id, label]) => {
      const stats = classes?.get(id);
      return stats ? { device, ...label, ...stats } : [];
    });
  };
  return [
    ...[...roles.wans, ...roles.implicitUplinks].flatMap((device) =>
      classesOf(device, [
        ...slices.map(({ number, name }): [number, Label] => [classIds.slice(number), { class: "slice", slice: name }]),
        [classIds.bulk, { class: "other" }],
        [classIds.fast, { class: "probes" }],
      ]),
    ),
    ...paths.flatMap(({ device, slice, gatewayKey }) => {
      const owner = { slice: slice.name, gateway: gateways.find(({ key }) => key === gatewayKey)?.name };
      return classesOf(device, [
        [classIds.fast, { class: "fast", ...owner }],
        [classIds.bulk, { class: "bulk", ...owner }],
      ]);
    }),
  ];
}
