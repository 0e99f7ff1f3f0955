import type { Random } from "./random.ts";
import type { Scheduler } from "./scheduler.ts";
import { reaches, type Wan } from "./wan.ts";

/** What a WAN that stalls can hold. */
const bufferPackets = 200;

/** One direction of one tunnel. Its packets do not overtake each other on the same two WANs. */
export interface Flow {
  port: number;
  last?: { from: Wan; to: Wan; arrivalMs: number };
}

/** Carries packets between the two sites' WANs. */
export class Internet {
  inFlight = 0;

  constructor(
    private readonly scheduler: Scheduler,
    private readonly random: Random,
  ) {}

  /** Returns false if the packet is lost. */
  send(flow: Flow, from: Wan | undefined, to: Wan | undefined, bytes: number, onArrival: () => void): boolean {
    if (!from || !to || !reaches(from, to, flow.port, bytes) || this.random.chance(from.loss + to.loss)) return false;
    const buffer = from.buffer ?? to.buffer;
    if (!buffer) this.deliver(flow, from, to, onArrival);
    else if (buffer.length < bufferPackets) buffer.push(() => this.deliver(flow, from, to, onArrival));
    else return false;
    return true;
  }

  private deliver(flow: Flow, from: Wan, to: Wan, onArrival: () => void): void {
    const jitterMs = from.jitterMs + to.jitterMs;
    let arrivalMs = this.scheduler.nowMs + from.delayMs + to.delayMs + (jitterMs && jitterMs * this.random.next());
    if (flow.last?.from === from && flow.last.to === to) arrivalMs = Math.max(arrivalMs, flow.last.arrivalMs);
    flow.last = { from, to, arrivalMs };
    this.inFlight++;
    this.scheduler.at(arrivalMs, () => {
      this.inFlight--;
      onArrival();
    });
  }
}
