// Copies the sources that sticky rules remember. The kernel reports no event for those, so their sets are sent whole.
import { constants } from "node:os";
import { isStickySetName } from "../../../cnf/routing/plan-marks.ts";
import { errnoOf } from "../../../native/errors/failure.ts";
import { ElementSocket } from "../../../native/nftables/elements.ts";
import type { StickySources } from "./messages.ts";

/** The least pause between readings. It is also this many times the last one's length. */
const pause = { leastMs: 5000, perWork: 50 } as const;
const sourcesPerRecord = 1000;

/** A set may go at any time, and its table too. */
function noneIfAbsent(error: unknown): never[] {
  if (errnoOf(error) !== constants.errno.ENOENT) throw error;
  return [];
}

export class StickyReader {
  private readonly socket = new ElementSocket();
  /** The sets that the standby has as empty. They need not be sent while they stay so. */
  private readonly empty = new Set<string>();
  private dueMs = 0;

  /** Gives nothing if the last reading is recent. */
  async read(table: string): Promise<StickySources[]> {
    const startMs = performance.now();
    if (startMs < this.dueMs) return [];
    const sets = (await this.socket.setNames(table).catch(noneIfAbsent)).filter(isStickySetName);
    const parts: StickySources[] = [];
    for (const set of sets) {
      const all = await this.socket.listTimed(table, set).catch(noneIfAbsent);
      if (all.length === 0 && this.empty.has(set)) continue;
      if (all.length === 0) this.empty.add(set);
      else this.empty.delete(set);
      for (let start = 0; start === 0 || start < all.length; start += sourcesPerRecord)
        parts.push({ set, replaces: start === 0, sources: all.slice(start, start + sourcesPerRecord) });
    }
    const nowMs = performance.now();
    this.dueMs = nowMs + Math.max(pause.leastMs, pause.perWork * (nowMs - startMs));
    return parts;
  }

  close(): void {
    this.socket.close();
  }
}

export class StickyWriter {
  private readonly socket = new ElementSocket();

  /** The kernel has the sources when this returns. It refuses a set that the standby has not planned yet, or a full one. */
  write(table: string, { set, sources, replaces }: StickySources): void {
    this.socket.writeTimed(table, set, sources, replaces).catch((error: unknown) => {
      // The set is sent again in a few seconds.
      if (errnoOf(error) === 0) throw error;
    });
  }

  close(): void {
    this.socket.close();
  }
}
