import type { PacketCounts } from "./ports.ts";

const busyHoldMs = 1000;
const swampedHoldMs = 100;
/** A probe is counted here before the device counts it. If the device lags by more than this, the rest were dropped. */
const mostUncounted = 4;
const heavyPacketsPerSecond = 50;
/** The engine is swamped if it delivers this many packets while a probe waits for it to read the device. */
const swampingPackets = 100;
/**
 * A leaky bucket tells a stream, such as a call, from stray packets. A call fills it past `steady` in 0.1 s, and it
 * drains to that in 0.5 s after the last packet.
 */
const bucket = { leakPerSecond: 15, steady: 10, full: 18 } as const;

/** Tells from a tunnel device's counters whether anything arrives, and whether it carries more than probes. */
export class Traffic {
  /** Beyond probes. */
  sentPackets = 0;
  private counts: PacketCounts | undefined;
  private probesSent = 0;
  private level = { packets: 0, atMs: 0 };
  private probePackets = 0;
  private isProbeWaiting = false;
  private arrivedMeanwhile = 0;
  private busyMs = -Infinity;
  private swampedMs = -Infinity;
  private second = { startMs: 0, packets: 0, packetsBefore: 0 };

  /** The kernel answers a request, which makes two packets. */
  countProbeReceived(isRequest: boolean): void {
    this.probePackets += isRequest ? 2 : 1;
    if (isRequest) this.probesSent++;
  }

  countProbeSent(): void {
    this.probePackets++;
    this.probesSent++;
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
    this.sentPackets += Math.max(0, Math.min(surplus, counts.sent - before.sent - this.probesSent));
    this.probesSent = 0;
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
    this.level = { packets: Math.min(bucket.full, this.levelAt(nowMs) + surplus), atMs: nowMs };
    this.second.packets += surplus;
    return counts.received > before.received;
  }

  isBusy(nowMs: number): boolean {
    return nowMs - this.busyMs < busyHoldMs;
  }

  isSteady(nowMs: number): boolean {
    return this.levelAt(nowMs) >= bucket.steady;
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

  private levelAt(nowMs: number): number {
    return Math.max(0, this.level.packets - (bucket.leakPerSecond * (nowMs - this.level.atMs)) / 1000);
  }
}
