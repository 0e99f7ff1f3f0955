import type { Event, Status } from "../status/types.ts";

const timeoutMs = 4000;
const tokenKey = "slicegate-token";

export type Reading = { state: "answered"; status: Status } | { state: "locked" } | { state: "failed"; reason: string };

/** The tab's sessionStorage, or undefined. A browser that blocks storage throws as soon as the property is read. */
function tabStorage(): Storage | undefined {
  try {
    return sessionStorage;
  } catch {
    return undefined;
  }
}

/** The page's client for the REST API. Its URLs are relative, so that the page also works under a proxy's prefix. */
export class Client {
  private token = tabStorage()?.getItem(tokenKey) ?? undefined;
  private stream: AbortController | undefined;
  private lastEventId = "";

  get hasToken(): boolean {
    return this.token !== undefined;
  }

  /** Sets the bearer token. It is stored for this tab only, and never put in a URL. */
  useToken(token: string): void {
    this.token = token;
    tabStorage()?.setItem(tokenKey, token);
  }

  async read(): Promise<Reading> {
    try {
      const response = await fetch("v1/status", { headers: this.headers, signal: AbortSignal.timeout(timeoutMs) });
      if (response.status === 401) return { state: "locked" };
      if (response.ok) return { state: "answered", status: (await response.json()) as Status };
      const { message = "" } = (await response.json().catch(() => ({}))) as { message?: string };
      return { state: "failed", reason: `The answer was ${response.status}. ${message}` };
    } catch {
      return { state: "failed", reason: "Check that it runs, and that the port-forward or tunnel to it still does." };
    }
  }

  /**
   * Opens the event stream after the last event seen, unless it is open. It uses fetch, as EventSource cannot send a
   * token.
   */
  follow(onEvents: (events: Event[]) => void): void {
    if (this.stream) return;
    this.stream = new AbortController();
    void this.readStream(this.stream.signal, onEvents)
      // The next poll of the status shows the failure, or opens the stream again.
      .catch(() => undefined)
      .finally(() => {
        this.stream = undefined;
      });
  }

  unfollow(): void {
    this.stream?.abort();
  }

  private get headers(): Record<string, string> {
    return this.token === undefined ? {} : { authorization: `Bearer ${this.token}` };
  }

  private async readStream(signal: AbortSignal, onEvents: (events: Event[]) => void): Promise<void> {
    const headers = { ...this.headers, "last-event-id": this.lastEventId };
    const { ok, body } = await fetch("v1/events/stream", { headers, signal });
    if (!ok || !body) return;
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const messages = (unfinished + chunk.value).split("\n\n");
      unfinished = messages.pop() ?? "";
      const events: Event[] = [];
      for (const message of messages) {
        // `.` would stop at U+2028, which JSON does not escape.
        const [, id, data] = /^id: (\S+)\ndata: ([^\n]+)$/.exec(message) ?? [];
        if (!id || !data) continue;
        this.lastEventId = id;
        events.push(JSON.parse(data) as Event);
      }
      onEvents(events);
    }
  }
}
