import type { ReplayId } from "./packet.ts";

const width = 64n;

/** The replay ids that one session's control packets have had. The time is the more significant half. */
export class ControlReplay {
  private highest = 0n;
  /** Bit n is the id that lies n below the highest. */
  private seen = 0n;

  /** True the first time that it is given an id, unless that is too old to tell. */
  admit({ seconds, count }: ReplayId): boolean {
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
