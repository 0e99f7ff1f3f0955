import type { ReplayId } from "./packet.ts";

const width = 64n;

/** A sliding anti-replay window for one session's control packets. An id is the timestamp, then the packet id. */
export class ControlReplayWindow {
  private highest = 0n;
  /** Bit n is set if the id `highest - n` was seen. */
  private seen = 0n;

  /** Records the id of an authentic packet. Returns false if it was seen before, or is behind the window. */
  accept({ seconds, count }: ReplayId): boolean {
    const ahead = ((BigInt(seconds) << 32n) | BigInt(count)) - this.highest;
    if (ahead > 0n) {
      this.highest += ahead;
      this.seen = ahead < width ? BigInt.asUintN(Number(width), (this.seen << ahead) | 1n) : 1n;
      return true;
    }
    if (-ahead >= width || (this.seen >> -ahead) & 1n) return false;
    this.seen |= 1n << -ahead;
    return true;
  }
}
