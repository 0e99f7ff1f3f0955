import { randomBytes } from "node:crypto";
import type { ServerResponse } from "node:http";
import type { Event } from "../status/types.ts";

export const mostStreams = 32;
const retryMs = 1000;

export interface EventSource {
  readonly recent: Event[];
  subscribe(listener: () => void): () => void;
}

/**
 * Server-sent events. A reader is only a place in the one list of recent events, so a slow one costs no memory: it
 * skips what has left the list meanwhile.
 */
export class EventStreams {
  private readonly responses = new Set<ServerResponse>();
  /** Events count from 1 at each start, so a stream's ids also say which start. */
  private readonly run = randomBytes(4).toString("hex");

  constructor(
    private readonly events: EventSource,
    /** Keeps proxies from closing a quiet stream. A reader that takes nothing from one beat to the next is dropped. */
    private readonly heartbeatMs: number = 15_000,
  ) {}

  get isFull(): boolean {
    return this.responses.size >= mostStreams;
  }

  open(response: ServerResponse, lastEventId: string): void {
    // Its close has been and gone, and nothing would free its place.
    if (response.destroyed) return;
    let sentId = this.placeOf(lastEventId);
    let isStalled = false;
    const catchUp = (): void => {
      for (const event of this.events.recent) {
        if (response.writableNeedDrain) return;
        if (event.id <= sentId) continue;
        response.write(`id: ${this.run}-${event.id}\ndata: ${JSON.stringify(event)}\n\n`);
        sentId = event.id;
      }
    };
    const heartbeat = setInterval(() => {
      if (isStalled) response.destroy();
      else if (response.writableNeedDrain) isStalled = true;
      else response.write(":\n\n");
    }, this.heartbeatMs).unref();
    const unsubscribe = this.events.subscribe(catchUp);
    this.responses.add(response);
    response.on("drain", () => {
      isStalled = false;
      catchUp();
    });
    response.on("close", () => {
      clearInterval(heartbeat);
      unsubscribe();
      this.responses.delete(response);
    });
    response.writeHead(200, {
      "content-type": "text/event-stream",
      "cache-control": "no-store",
      "x-accel-buffering": "no",
    });
    response.write(`retry: ${retryMs}\n\n`);
    catchUp();
  }

  /** Waits for no reader. */
  close(): void {
    for (const response of this.responses) response.destroy();
  }

  /** An id that this start has not given out means that the reader has seen none of its events. */
  private placeOf(lastEventId: string): number {
    const [, run = this.run, digits = "0"] = /^(?:(\w+)-)?(\d+)$/.exec(lastEventId) ?? [];
    const id = Number(digits);
    return run === this.run && id <= (this.events.recent.at(-1)?.id ?? 0) ? id : 0;
  }
}
