import type { GatewayState, PathState } from "../paths/state.ts";
import type { Site } from "../site/site.ts";
import type { QueueLoad } from "./queue-load.ts";
import type { Status } from "./types.ts";
import { rounded } from "./wans.ts";

export interface ObservedLoad {
  site: Site;
  gateways: ReadonlyMap<string, GatewayState>;
  /** Over the last few seconds. Undefined if the queues cannot be read. */
  queues: QueueLoad | undefined;
  trafficRoundTripMs(path: PathState): number | undefined;
}

function shown(value: number | undefined): number | undefined {
  return value && rounded(value);
}

/** Sets what load does to the traffic, in a status that has just been built from `site`: its round trip and its drops. */
export function addLoad(status: Status, load: ObservedLoad): void {
  const { site, queues } = load;
  status.wans.forEach((wan, index) => {
    const device = site.multiWan.wans[index]?.device;
    if (!device || !queues) return;
    wan.trafficRttMs = wan.rttMs === undefined ? undefined : rounded(wan.rttMs + queues.waitMs(device));
    wan.dropPercent = shown(queues.uploadDropPercent(device));
    wan.downloadDropPercent = shown(queues.downloadDropPercent(device));
  });
  status.slices.forEach((slice, index) => {
    slice.dropPercent = shown(queues?.sliceDropPercent(site.slices[index]?.number ?? -1));
  });
  status.gateways.forEach((gateway, index) => {
    const state = load.gateways.get(site.gateways[index]?.key ?? "");
    if (!state) return;
    gateway.dropPercent = shown(queues?.gatewayDropPercent(state));
    for (const path of gateway.paths) {
      const own = state.paths.find((one) => one.path.id === path.id);
      path.trafficRttMs = shown(own && load.trafficRoundTripMs(own));
    }
  });
}
