/** How long to wait for the event of a finished transaction. */
const settleMs = 20;

const own = { running: 0, committed: 0, onEnd: (): void => undefined };

/** Runs one of our own transactions, and counts it. */
export async function countingCommit(transaction: () => void | Promise<void>): Promise<void> {
  own.running++;
  try {
    await transaction();
    own.committed++;
  } finally {
    own.running--;
    own.onEnd();
  }
}

/**
 * Tells other programs' nftables transactions from ours, which need no pass. An event names a process only by an id
 * that means nothing in a container, so they are counted: more events than we made means that somebody else wrote.
 */
export class CommitCounter {
  private seen = 0;
  private isOurTableTouched = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly onForeign: () => void) {
    own.committed = 0;
    own.onEnd = () => this.settleSoon();
  }

  /**
   * Counts one transaction. One that touches only other tables is counted too, as it may be ours, but causes no pass.
   */
  see(touchesOurTable: boolean): void {
    this.isOurTableTouched ||= touchesOurTable;
    this.seen++;
    this.settleSoon();
  }

  stop(): void {
    own.onEnd = () => undefined;
    clearTimeout(this.timer);
  }

  private settleSoon(): void {
    this.timer ??= setTimeout(() => {
      this.timer = undefined;
      if (own.running > 0) return;
      const isForeign = this.seen > own.committed && this.isOurTableTouched;
      this.isOurTableTouched = false;
      // A transaction of ours that changed nothing made no event, and must not hide a later one.
      this.seen = 0;
      own.committed = 0;
      if (isForeign) this.onForeign();
    }, settleMs);
  }
}
