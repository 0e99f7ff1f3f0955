import type { History, Event, FlowReport, Status } from "../status/types.ts";

const timeoutMs = 4000;
const tokenKey = "slicegate-token";

/** `strange`: something answered, but not with what was asked for. A proxy's login page is an example. */
export type Reading<Value> =
  { state: "answered"; value: Value } | { state: "locked" } | { state: "failed" | "strange"; reason: string };

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Whether an answer has a valid time, and these lists. */
function hasFields(answer: unknown, lists: readonly string[]): boolean {
  const fields = Object(answer) as Record<string, unknown>;
  return (
    typeof fields.time === "string" &&
    Date.parse(fields.time) >= 0 &&
    lists.every((name) => Array.isArray(fields[name]))
  );
}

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

  status(): Promise<Reading<Status>> {
    return this.read("v1/status", ["interfaces", "wans", "gateways", "slices", "problems"]);
  }

  flows(): Promise<Reading<FlowReport>> {
    return this.read("v1/flows", ["links"]);
  }

  history(query: URLSearchParams): Promise<Reading<History>> {
    return this.read(`v1/history?${query.toString()}`, ["outages", "series", "events"]);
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

  private async read<Value>(url: string, lists: readonly (keyof Value & string)[]): Promise<Reading<Value>> {
    let response: Response;
    let text: string;
    try {
      response = await fetch(url, { headers: this.headers, signal: AbortSignal.timeout(timeoutMs) });
      text = await response.text();
    } catch {
      return { state: "failed", reason: "Check that it runs, and that the port-forward or tunnel to it still does." };
    }
    if (response.status === 401) return { state: "locked" };
    const answer = parsed(text);
    if (response.ok)
      return hasFields(answer, lists)
        ? { state: "answered", value: answer as Value }
        : {
            state: "strange",
            reason: "Check that this address still leads to slicegate, and not to a proxy's own page.",
          };
    const { message } = Object(answer) as { message?: unknown };
    return {
      state: "failed",
      reason: `The answer was ${response.status}. ${typeof message === "string" ? message : ""}`,
    };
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
