// This site's end of a speed test, whichever site has asked for it: what it allows, and what it sees meanwhile.
import { budgetState, bytesPerMegabyte } from "../../../cnf/metering/budget.ts";
import { totalBytes } from "../../../cnf/metering/count.ts";
import type { NumberedWan } from "../../../cnf/model.ts";
import { unlessRefused } from "../../../native/errors/failure.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { readDeviceCounters, type DeviceCounters } from "../../../native/netlink/counters.ts";
import type { Direction } from "../../../tc/tree.ts";
import { speedtestLimits, type EndAnswer, type Terms } from "../../peers/speedtest.ts";
import type { Path } from "../../slices/model.ts";
import { lineStatuses } from "../../status/lines.ts";
import type { SiteKernel } from "../kernel.ts";
import type { Lines } from "../lines.ts";
import type { SiteState } from "../site-state.ts";
import type { Steerer } from "../steerer.ts";
import { readBusyTimes, wasCpuBound } from "./cpu-time.ts";
import type { Progress } from "./streams.ts";

export interface SpeedtestParts {
  state: SiteState;
  kernel: SiteKernel;
  steerer: Steerer;
  lines: Lines;
}

const tickMs = 100;
const leastQueueMs = 10;
/** A limit counts as reached from this share of it. A tunnel's counters leave out its headers, about 6 %. */
const reachedShare = { ceiling: 0.85, statedRate: 0.9 } as const;

/** The delay that a run may add: half of what is left below the lowest threshold that would move traffic. */
function allowedQueueMs({ state }: SpeedtestParts, wan: NumberedWan | undefined, roundTripMs: number): number {
  const { multiWan, pathOptions } = state.resolved;
  const policies = multiWan.policiesInUse.filter(({ members }) => members.some((member) => member.wan === wan));
  const thresholds = [pathOptions.quality, wan?.tracking.quality, ...policies.map((policy) => policy.thresholds)];
  const lowestMs = Math.min(...thresholds.map((one) => one?.failure.latencyMs ?? Infinity));
  return Math.max(leastQueueMs, Math.min(speedtestLimits.queueMs, (lowestMs - roundTripMs) / 2));
}

/** Undefined if the path's WAN is near its budget, or over it. */
export function ownTerms(parts: SpeedtestParts, path: Path): Terms | undefined {
  const { paths, usage } = parts.steerer;
  const { uplink, roundTripMs = 0 } = paths.pathState(path) ?? {};
  const wan = uplink?.wan;
  usage.read();
  const usedBytes = wan ? totalBytes(usage.countOf(wan)) : 0;
  if (wan && budgetState(wan.allowance, usedBytes) !== "within") return undefined;
  const leftBytes = (wan?.allowance.budgetBytes ?? Infinity) - usedBytes;
  const isMetered = wan?.metered === true;
  const mostBytes = speedtestLimits[isMetered ? "meteredMegabytes" : "megabytes"] * bytesPerMegabyte;
  // The peer is told this. An exact figure would show it the traffic of other slices.
  const shareBytes = 2 ** Math.floor(Math.log2(Math.max(1, speedtestLimits.budgetShare * leftBytes)));
  const bytes = Math.min(mostBytes, shareBytes);
  return { isMetered, bytes, queueMs: allowedQueueMs(parts, wan, roundTripMs) };
}

interface Sample {
  atMs: number;
  delivered: number;
  counters: ReadonlyMap<number, DeviceCounters> | undefined;
}

export interface Observation {
  end: EndAnswer;
  rateKbps: number;
  lineKbps: number | undefined;
  /** What the WAN carried in the other direction meanwhile. */
  reverseKbps: number | undefined;
  /** It lasted long enough, and its rate had stopped rising. */
  isSteady: boolean;
}

function kbpsBetween(from: Sample, to: Sample, bytesOf: (sample: Sample) => number): number {
  return (8 * (bytesOf(to) - bytesOf(from))) / Math.max(1, to.atMs - from.atMs);
}

/** Watches one run from its first byte. `direction` is as this site sees it. */
export class RunWatch {
  private readonly samples: Sample[] = [];
  private readonly busyBefore = readBusyTimes();
  private readonly timer = setInterval(() => this.tick(), tickMs);
  private readonly uplink: { device?: DeviceName; wan?: NumberedWan } | undefined;

  /** `onMoved` is called if the path goes down or to another WAN, on which the run may not be welcome. */
  constructor(
    private readonly parts: SpeedtestParts,
    private readonly path: Path,
    private readonly direction: Direction,
    private readonly progress: Progress,
    private readonly onMoved: () => void,
  ) {
    this.uplink = parts.steerer.paths.pathState(path)?.uplink;
    this.sample();
  }

  /** Ends the watch. The rates leave out the first third of the run, in which TCP gathers speed. */
  async finish(): Promise<Observation> {
    clearInterval(this.timer);
    const { samples, path, direction, uplink } = this;
    const { state, lines } = this.parts;
    const last = this.sample();
    const [first = last, early = last, late = last] = [0, 1, 2].map(
      (thirds) => samples[Math.floor(((samples.length - 1) * thirds) / 3)],
    );
    const delivered = (from: Sample, to: Sample): number => kbpsBetween(from, to, (sample) => sample.delivered);
    const carried = (name: DeviceName, way = direction): number => {
      const index = state.network.devices.get(name)?.index ?? 0;
      const field = way === "upload" ? "sentBytes" : "receivedBytes";
      return kbpsBetween(early, last, ({ counters }) => counters?.get(index)?.[field] ?? NaN) || 0;
    };
    const reaches = (ceilingKbps: number, paths: readonly Path[]): boolean =>
      ceilingKbps > 0 &&
      paths.reduce((sum, { device }) => sum + carried(device), 0) >= reachedShare.ceiling * ceilingKbps;
    const ofSlice = state.resolved.paths.filter(({ slice }) => slice.name === path.slice.name);
    const ofGateway = ofSlice.filter(({ gatewayKey }) => gatewayKey === path.gatewayKey);
    const lineKbps = uplink?.device && carried(uplink.device);
    const shapedKbps = lineStatuses(uplink?.wan ? [uplink.wan] : [], (...line) => lines.observe(...line)).find(
      (line) => line.direction === direction,
    )?.rateKbps;
    return {
      rateKbps: delivered(early, last),
      lineKbps,
      reverseKbps: uplink?.device && carried(uplink.device, direction === "upload" ? "download" : "upload"),
      isSteady: last.atMs - first.atMs >= 1500 && delivered(late, last) <= 1.25 * delivered(early, late),
      end: {
        isAtCeiling:
          direction === "upload" &&
          (reaches(path.ceilingKbps, ofGateway) || reaches(path.slice.qos.ceilingKbps, ofSlice)),
        isAtStatedRate: shapedKbps === undefined ? undefined : (lineKbps ?? 0) >= reachedShare.statedRate * shapedKbps,
        isCpuBound: wasCpuBound(await this.busyBefore, await readBusyTimes()),
      },
    };
  }

  private sample(): Sample {
    const { steerer, kernel } = this.parts;
    steerer.paths.expectLoad(this.path);
    const counters = unlessRefused(() => readDeviceCounters(kernel.socket));
    const sample = { atMs: performance.now(), delivered: this.progress(), counters };
    this.samples.push(sample);
    return sample;
  }

  private tick(): void {
    this.sample();
    const now = this.parts.steerer.paths.pathState(this.path);
    if (!now?.isUp || now.isOverBudget || now.uplink?.device !== this.uplink?.device) this.onMoved();
  }
}

/** The device that the path's tunnel leaves by. A run's terms hold only while that stays. */
export function wanOf({ steerer }: SpeedtestParts, path: Path): DeviceName | undefined {
  return steerer.paths.pathState(path)?.uplink?.device;
}
