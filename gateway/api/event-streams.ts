import { randomBytes } from "node:crypto";
import type { ServerResponse } from "node:http";
import type { Event } from "../status/types.ts";

export const maxStreams = 32;
const retryMs = 1000;

export interface EventSource {
  readonly recent: Event[];
  subscribe(listener: () => void): () => void;
}

/**
 * Serves server-sent events. Each client has only a position in the shared list of recent events, so a slow client
 * costs no memory: it misses the events that have left the list meanwhile.
 */
export class EventStreams {
  private readonly responses = new Set<ServerResponse>();
  /** Event ids start again from 1 when the daemon restarts, so the stream's ids have this prefix. */
  private readonly run = randomBytes(4).toString("hex");

  constructor(
    private readonly events: EventSource,
    /**
     * Keeps proxies from closing a quiet stream. A client that is blocked from one heartbeat to the next is dropped.
     */
    private readonly heartbeatMs: number = 15_000,
  ) {}

  get isFull(): boolean {
    return this.responses.size >= maxStreams;
  }

  /** Streams the events after `lastEventId` to the response, and then each new one, until the client leaves. */
  open(response: ServerResponse, lastEventId: string): void {
    // Its `close` event has already fired, so nothing would ever remove it from `responses`.
    if (response.destroyed) return;
    let sentId = this.lastSeenId(lastEventId);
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

  /** Ends all streams at once, without flushing. */
  close(): void {
    for (const response of this.responses) response.destroy();
  }

  /**
   * The id of the last event that the client has seen. It is 0 for an id that this run of the daemon has not issued.
   */
  private lastSeenId(lastEventId: string): number {
    const [, run = this.run, digits = "0"] = /^(?:(\w+)-)?(\d+)$/.exec(lastEventId) ?? [];
    const id = Number(digits);
    return run === this.run && id <= (this.events.recent.at(-1)?.id ?? 0) ? id : 0;
  }
}
