import { isDeepStrictEqual } from "node:util";
import type { NumberedWan } from "../../cnf/model.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import type { Monitor } from "../../cnf/tracking/monitor.ts";
import { unlessRefused } from "../../native/errors/failure.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import { readDeviceCounters } from "../../native/netlink/counters.ts";
import type { LineLimits } from "../../tc/adaptive/state.ts";
import { shapedKbps } from "../../tc/line.ts";
import { directions, type Direction } from "../../tc/tree.ts";
import type { ObservedLine } from "../status/lines.ts";
import { AdaptiveLine, type LinePorts } from "./adaptive-line.ts";
import type { SiteKernel } from "./kernel.ts";

export interface LinesParts {
  kernel: SiteKernel;
  monitor(): Monitor;
  network(): Network;
  isOverBudget(wan: NumberedWan): boolean;
  /** `uploadShare` has changed for some WAN. */
  onUploadShare(): void;
}

/** Keeps a controller running for each WAN with `adaptive`. A change of rate waits for no pass and no steering. */
export class Lines {
  private wans: readonly NumberedWan[] = [];
  private readonly adaptive = new Map<DeviceName, AdaptiveLine>();
  private readonly uploadShares = new Map<DeviceName, number>();

  constructor(private readonly parts: LinesParts) {}

  /** Call this after each pass. A line whose rates and floor are as before keeps what it has learnt. */
  follow(wans: readonly NumberedWan[]): void {
    this.wans = wans;
    const wanted = new Map(wans.map((wan) => [wan.device, this.limitsOf(wan)]));
    for (const [device, line] of this.adaptive) {
      if (isDeepStrictEqual(line.limits, wanted.get(device))) line.rewrite();
      else {
        line.stop();
        this.adaptive.delete(device);
      }
    }
    for (const [device, limits] of wanted)
      if (limits && !this.adaptive.has(device))
        this.adaptive.set(device, new AdaptiveLine(limits, this.portsOf(device)));
  }

  stop(): void {
    this.follow([]);
  }

  /** The share of `uploadKbps` that is in use, rounded down to a power of two so that it seldom changes. */
  uploadShare(device: DeviceName): number {
    return this.uploadShares.get(device) ?? 1;
  }

  observe(device: DeviceName, direction: Direction): ObservedLine {
    const line = this.adaptive.get(device);
    return {
      queueDevice: this.queueDevice(device, direction),
      share: line?.shares[direction] ?? 1,
      state: line?.state,
    };
  }

  private queueDevice(wan: DeviceName, direction: Direction): DeviceName | undefined {
    const { shaper } = this.parts.kernel;
    const device = shaper.lines.deviceOf(wan, direction);
    if (!device || device === wan) return device;
    return this.parts.network().ifbs?.get(device)?.up && shaper.getsArrivals(device) ? device : undefined;
  }

  private limitsOf({ device, leastPercent, uploadKbps, downloadKbps }: NumberedWan): LineLimits | undefined {
    if (leastPercent === undefined) return undefined;
    const fullKbps: LineLimits["fullKbps"] = {};
    for (const direction of directions) {
      const statedKbps = direction === "upload" ? uploadKbps : downloadKbps;
      if (statedKbps && this.queueDevice(device, direction))
        fullKbps[direction] = shapedKbps({ direction, statedKbps }, 1);
    }
    return Object.keys(fullKbps).length > 0 ? { fullKbps, leastShare: leastPercent / 100 } : undefined;
  }

  private portsOf(device: DeviceName): LinePorts {
    const { parts } = this;
    const own = (): NumberedWan[] => this.wans.filter((wan) => wan.device === device);
    return {
      link() {
        const links = own().flatMap((wan) => parts.monitor().details(wanKey(wan)) ?? []);
        const probed = links.filter(({ probed }) => probed.binding && probed.targets.length > 0);
        return probed.find(({ record }) => record.everAnswered) ?? probed[0];
      },
      counters() {
        const index = parts.network().devices.get(device)?.index;
        return index ? unlessRefused(() => readDeviceCounters(parts.kernel.socket, index))?.get(index) : undefined;
      },
      isMetered: () => own().some(({ metered }) => metered),
      isOverBudget: () => own().some((wan) => parts.isOverBudget(wan)),
      setShare: (direction, share) => {
        parts.kernel.shaper.lines.set(device, direction, share);
        const rounded = 2 ** Math.floor(Math.log2(share));
        if (direction !== "upload" || rounded === this.uploadShare(device)) return;
        this.uploadShares.set(device, rounded);
        parts.onUploadShare();
      },
    };
  }
}
