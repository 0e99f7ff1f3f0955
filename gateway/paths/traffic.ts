import type { PacketCounts } from "./ports.ts";

const busyHoldMs = 1000;
const swampedHoldMs = 100;
/** A probe is counted here before the device counts it. If the device lags by more than this, the rest were dropped. */
const mostUncounted = 4;
const heavyPacketsPerSecond = 50;
/** The engine is swamped if it delivers this many packets while a probe waits for it to read the device. */
const swampingPackets = 100;

/** Tells from a tunnel device's counters whether anything arrives, and whether it carries more than probes. */
export class Traffic {
  private counts: PacketCounts | undefined;
  private probePackets = 0;
  private isProbeWaiting = false;
  private arrivedMeanwhile = 0;
  private busyMs = -Infinity;
  private swampedMs = -Infinity;
  private second = { startMs: 0, packets: 0, packetsBefore: 0 };

  countProbePackets(packets: number): void {
    this.probePackets += packets;
  }

  countProbeSent(): void {
    this.countProbePackets(1);
    this.isProbeWaiting = true;
  }

  /** What the device has counted since the last reading, beyond probes. */
  surplusIn(counts: PacketCounts): number {
    const before = this.counts ?? counts;
    return counts.received - before.received + counts.sent - before.sent - this.probePackets;
  }

  /** Returns whether packets other than probes have arrived since the last reading. */
  read(counts: PacketCounts, nowMs: number): boolean {
    const before = this.counts ?? counts;
    const surplus = this.surplusIn(counts);
    this.counts = counts;
    // A TUN device counts a packet as sent when the engine takes it.
    if (counts.sent > before.sent) {
      this.isProbeWaiting = false;
      this.arrivedMeanwhile = 0;
    } else if (this.isProbeWaiting) this.arrivedMeanwhile += counts.received - before.received;
    if (counts.received > before.received && this.arrivedMeanwhile >= swampingPackets) this.swampedMs = nowMs;
    this.probePackets = Math.min(mostUncounted, Math.max(0, -surplus));
    if (nowMs - this.second.startMs > 1000)
      this.second = { startMs: nowMs, packets: 0, packetsBefore: this.second.packets };
    if (surplus <= 0) return false;
    this.busyMs = nowMs;
    this.second.packets += surplus;
    return counts.received > before.received;
  }

  isBusy(nowMs: number): boolean {
    return nowMs - this.busyMs < busyHoldMs;
  }

  /** OpenVPN reads its device only when its socket is empty, so under more than it can take it sends nothing at all. */
  isSwamped(nowMs: number): boolean {
    return nowMs - this.swampedMs < swampedHoldMs;
  }

  /** Beyond probes, in both directions together. */
  get packetsPerSecond(): number {
    return Math.max(this.second.packets, this.second.packetsBefore);
  }

  /** Enough that it could fill a queue. */
  get isHeavy(): boolean {
    return this.packetsPerSecond >= heavyPacketsPerSecond;
  }
}
