import type { NumberedWan } from "../../cnf/model.ts";
import { distinct } from "../../native/collections/diff.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { isSilent, type LineState } from "../../tc/adaptive/state.ts";
import { shapedKbps } from "../../tc/line.ts";
import { directions, type Direction } from "../../tc/tree.ts";
import type { LineStatus } from "./types.ts";
import { rounded } from "./wans.ts";

export interface ObservedLine {
  /** The device that has its tree. Undefined if it is not shaped. */
  queueDevice?: DeviceName;
  /** Of the stated rate. */
  share: number;
  /** Of its controller, if it has one. */
  state?: LineState;
}

const silence = "no probe has measured the delay lately";

function stateOf(
  { leastPercent = 0 }: NumberedWan,
  direction: Direction,
  statedKbps: number,
  { queueDevice, share, state }: ObservedLine,
): Pick<LineStatus, "state" | "reason"> {
  if (!queueDevice) return { state: "unshaped", reason: "its queues are not in place; see the problems" };
  if (!state || share === 1) {
    const reason = direction === "download" ? "a little under downloadKbps, so that the queue is here" : "uploadKbps";
    if (state && state.baselineMs === undefined)
      return { state: "stated", reason: `${reason}; no probe has measured the delay yet` };
    return { state: "stated", reason: state && isSilent(state) ? `${reason}; ${silence}` : reason };
  }
  if (isSilent(state)) return { state: "lowered", reason: `${silence}, so the rate is rising again` };
  const carriedKbps = shapedKbps({ direction, statedKbps }, state.rates[direction].carried);
  const reason = `the delay rose under load, while the line carried ${carriedKbps} kbit/s`;
  if (share <= leastPercent / 100) return { state: "floor", reason: `${reason}; minPercent allows no less` };
  return { state: "lowered", reason };
}

/** The rate in use and its reason, as a sentence. */
export function describeRate({ device, direction, statedKbps, rateKbps, reason }: LineStatus): string {
  const rate = rateKbps === undefined ? "not shaped" : `shaped to ${rateKbps} of ${statedKbps} kbit/s`;
  return `The ${direction} of ${device} is ${rate}: ${reason}.`;
}

/** The status of each direction of each WAN device that has a stated rate. */
export function lineStatuses(
  wans: readonly NumberedWan[],
  observe: (device: DeviceName, direction: Direction) => ObservedLine,
): LineStatus[] {
  return distinct(wans, ({ device }) => device).flatMap((wan) =>
    directions.flatMap((direction): LineStatus[] => {
      const { device, leastPercent } = wan;
      const statedKbps = direction === "upload" ? wan.uploadKbps : wan.downloadKbps;
      if (statedKbps === undefined) return [];
      const observed = observe(device, direction);
      const { queueDevice, share, state } = observed;
      const at = (part: number): number => shapedKbps({ direction, statedKbps }, part);
      const delays = state?.baselineMs !== undefined && {
        baselineMs: rounded(state.baselineMs),
        addedDelayMs: rounded(state.addedMs),
      };
      const floorKbps = leastPercent === undefined ? undefined : at(leastPercent / 100);
      const rates = { statedKbps, rateKbps: queueDevice && at(share), floorKbps };
      return [
        { device, direction, queueDevice, ...rates, ...stateOf(wan, direction, statedKbps, observed), ...delays },
      ];
    }),
  );
}
