interface Event {
  atMs: number;
  /** Events of one time run in the order in which they were added. */
  order: number;
  action: () => void;
}

function isBefore(one: Event, other: Event): boolean {
  return one.atMs < other.atMs || (one.atMs === other.atMs && one.order < other.order);
}

/** Simulated time: a heap of events, and a clock that jumps from one to the next. */
export class Scheduler {
  nowMs = 0;
  private readonly heap: Event[] = [];
  private added = 0;

  at(atMs: number, action: () => void): void {
    const { heap } = this;
    const event = { atMs: Math.max(atMs, this.nowMs), order: this.added++, action };
    let index = heap.length;
    for (; index > 0 && isBefore(event, heap[(index - 1) >> 1]); index = (index - 1) >> 1)
      heap[index] = heap[(index - 1) >> 1];
    heap[index] = event;
  }

  after(delayMs: number, action: () => void): void {
    this.at(this.nowMs + delayMs, action);
  }

  /** Repeats the action until it returns false. */
  every(intervalMs: number, action: () => boolean | void): void {
    const repeat = (): void => {
      if (action() !== false) this.after(intervalMs, repeat);
    };
    this.after(intervalMs, repeat);
  }

  run(forMs: number): void {
    const endMs = this.nowMs + forMs;
    while (this.heap.length > 0 && this.heap[0].atMs <= endMs) {
      const event = this.takeFirst();
      this.nowMs = event.atMs;
      event.action();
    }
    this.nowMs = endMs;
  }

  /** Moves the clock and all waiting events on together, so that nothing happens in between. */
  jump(byMs: number): void {
    this.nowMs += byMs;
    for (const event of this.heap) event.atMs += byMs;
  }

  private takeFirst(): Event {
    const { heap } = this;
    const first = heap[0];
    const last = heap.pop();
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1], heap[child])) child++;
      if (!isBefore(heap[child], last)) break;
      heap[index] = heap[child];
      index = child;
    }
    if (heap.length > 0) heap[index] = last;
    return first;
  }
}
