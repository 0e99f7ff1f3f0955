import type { NumberedWan } from "../../cnf/model.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import type { Monitor } from "../../cnf/tracking/monitor.ts";
import type { ProbeMethod } from "../../cnf/tracking/options.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { PacketCounts } from "../../native/netlink/counters.ts";
import { Alarm } from "../../native/timers/alarm.ts";

const readIntervalMs = 1000;
/** In both directions, beyond the WAN's own probes. The thinnest call has twice as many. */
const busyPacketsPerSecond = 15;
/** How long full pace lasts after such traffic, and after a WAN is taken into use. */
const busyHoldMs = 5000;
/** One probe, in both directions. */
const probePackets: Record<ProbeMethod, number> = { ping: 2, arp: 2, udp: 2, dns: 2, tcp: 6, http: 12, https: 24 };

interface Watched {
  wans: NumberedWan[];
  index: number | undefined;
  last?: { packets: number; atMs: number };
  busyUntilMs: number;
}

/**
 * Sets the pace of each metered WAN's own probes: slowest while nothing uses it, slow while it carries little, and full
 * under traffic. The counters are read only while a metered WAN is in use.
 */
export class MeteredProbes {
  private inUse = new Map<DeviceName, Watched>();
  private readonly alarm = new Alarm(() => this.review());

  /** `readPackets` gives the counters by device index, or undefined if the kernel refuses. */
  constructor(
    private readonly monitor: Monitor,
    private readonly readPackets: () => ReadonlyMap<number, PacketCounts> | undefined,
  ) {}

  /** `used` are the WANs that a policy or an active path sends by. */
  follow(wans: readonly NumberedWan[], used: readonly NumberedWan[], devices: Network["devices"]): void {
    const nowMs = performance.now();
    const former = this.inUse;
    this.inUse = new Map();
    for (const wan of wans) {
      const { device, metered } = wan;
      if (!metered || !used.includes(wan)) {
        this.monitor.setDemand(wanKey(wan), metered ? "none" : "full");
        continue;
      }
      this.inUse.set(device, {
        busyUntilMs: nowMs + busyHoldMs,
        ...former.get(device),
        wans: [...(this.inUse.get(device)?.wans ?? []), wan],
        index: devices.get(device)?.index,
      });
    }
    this.apply(nowMs);
  }

  stop(): void {
    this.alarm.stop();
  }

  private review(): void {
    const nowMs = performance.now();
    const counts = this.readPackets();
    for (const watched of this.inUse.values()) {
      const { wans, index, last } = watched;
      const own = index === undefined ? undefined : counts?.get(index);
      watched.last = own && { packets: own.received + own.sent, atMs: nowMs };
      if (!last || !watched.last) continue;
      const elapsedMs = nowMs - last.atMs;
      const probed = wans.reduce((sum, wan) => sum + this.probePacketsIn(wan, elapsedMs), 0);
      if (watched.last.packets - last.packets - probed >= (busyPacketsPerSecond * elapsedMs) / 1000)
        watched.busyUntilMs = nowMs + busyHoldMs;
    }
    this.apply(nowMs);
  }

  /** The most that the WAN's own probes can have been. They must not keep themselves at full pace. */
  private probePacketsIn(wan: NumberedWan, elapsedMs: number): number {
    const { tracking } = wan;
    const pauseMs = this.monitor.details(wanKey(wan))?.record.pauseMs(tracking) ?? tracking.intervalMs;
    return Math.ceil(elapsedMs / pauseMs) * tracking.targets.length * tracking.count * probePackets[tracking.method];
  }

  private apply(nowMs: number): void {
    for (const { wans, busyUntilMs } of this.inUse.values())
      for (const wan of wans) this.monitor.setDemand(wanKey(wan), nowMs < busyUntilMs ? "full" : "little");
    if (this.inUse.size > 0) this.alarm.ringBy(nowMs + readIntervalMs);
  }
}
