import { once } from "node:events";
import {
  request as plainRequest,
  type IncomingMessage,
  type OutgoingHttpHeaders,
  type RequestOptions,
} from "node:http";
import { request as tlsRequest } from "node:https";
import type { LookupFunction } from "node:net";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { isDeepStrictEqual } from "node:util";
import { Failure, reasonOf } from "../../native/errors/failure.ts";
import { digText } from "../../native/parsing/dig.ts";
import { lookUp, defaultEgress, type Egress } from "../../native/sockets/lookup.ts";
import { Semaphore } from "../../native/timers/semaphore.ts";
import { Connections, type Pool } from "./connections.ts";
import { connectionOf, type Credentials } from "./credentials.ts";
import { WriteGate } from "./write-gate.ts";

/** A failed call to an API server. `status` is the HTTP status, or 0 if no usable answer came. */
export class ApiError extends Failure {
  constructor(
    readonly status: number,
    message: string,
    readonly retryAfterMs: number = 0,
  ) {
    super(message);
  }
}

const headersTimeoutMs = 10_000;
const bodyTimeoutMs = 60_000;
/** With Node's probe interval, a silently dropped connection ends about 15 s after its last packet. */
const keepAliveMs = 5000;
/** A first start may write thousands of statuses, and each concurrent call needs a connection of its own. */
const maxConcurrentCalls = 8;

/**
 * Ends the calls on a WAN that was left. It has status 410, like an expired watch, so a watch restarts and reports no
 * problem.
 */
const egressChanged = new ApiError(410, "the connection moved to another WAN");
/** Ends the writes of a gateway that is no longer the active one. It is no problem either. */
const gateClosed = new ApiError(410, "this gateway is not the active one");

function socketOptions(egress: Egress): RequestOptions {
  const { localAddress } = egress;
  if (!localAddress) return {};
  const lookup: LookupFunction = (name, { all }, answer) =>
    void lookUp(name, egress).then(
      (found) => answer(null, all ? found.map((address) => ({ address, family: 4 })) : (found[0] ?? ""), 4),
      (error: unknown) => answer(error as NodeJS.ErrnoException, ""),
    );
  return { localAddress, family: 4, lookup };
}

function asApiError(error: unknown): ApiError {
  if (error instanceof ApiError) return error;
  if (error instanceof Error && error.name === "AbortError") return new ApiError(0, "no answer in time");
  return new ApiError(0, error instanceof SyntaxError ? "the answer is not JSON" : reasonOf(error));
}

async function readError(response: IncomingMessage): Promise<ApiError> {
  const status = response.statusCode ?? 0;
  const body = await text(response);
  const message = body.startsWith("{") ? digText(JSON.parse(body), "message") : undefined;
  return new ApiError(
    status,
    `${status} ${(message ?? response.statusMessage ?? "").slice(0, 300)}`,
    Number(response.headers["retry-after"]) * 1000 || 0,
  );
}

async function readJson(response: IncomingMessage): Promise<unknown> {
  return JSON.parse(await text(response)) as unknown;
}

interface ApiRequest {
  method: string;
  path: string;
  body?: unknown;
  signal?: AbortSignal;
  /** For a write: the signal of the gate, as of when it was asked for. */
  term?: AbortSignal;
  /** The time allowed for the response's body, counted from its headers. */
  deadlineMs: number;
  pool?: Pool;
}

/** A client for one Kubernetes API server. Every call has a deadline, and every failure is an ApiError. */
export class KubeApi {
  private egress = defaultEgress;
  private readonly inFlight = new Set<AbortController>();
  private readonly connections = new Connections();
  /** Reads and writes have separate limits, so that reading inputs never waits behind status writes. */
  private readonly limiters = { read: new Semaphore(maxConcurrentCalls), write: new Semaphore(maxConcurrentCalls) };

  constructor(
    /** For problems: `Hub` or `LocalCluster`. */
    readonly name: string,
    private readonly credentials: Credentials,
    /** Calls wait for this. */
    private readonly ready: Promise<void> = Promise.resolve(),
    private readonly gate: WriteGate = new WriteGate(),
  ) {}

  /** Sets the WAN that requests leave by. A change aborts the requests in flight, as their WAN may be dead. */
  setEgress(egress: Egress): void {
    if (isDeepStrictEqual(egress, this.egress)) return;
    this.egress = egress;
    for (const controller of this.inFlight) controller.abort(egressChanged);
  }

  /**
   * Sends one request and returns the parsed JSON. PATCH is a JSON merge patch. Throws an ApiError, also for a status
   * of 300 or more.
   */
  async call(
    method: "GET" | "POST" | "PATCH" | "DELETE",
    path: string,
    body?: unknown,
    signal?: AbortSignal,
  ): Promise<unknown> {
    const request = { method, path, body, signal, deadlineMs: bodyTimeoutMs };
    const term = this.gate.signal;
    await this.ready;
    if (method === "GET") return this.limiters.read.take(() => this.exchange(request, readJson));
    return this.limiters.write.take(async () => {
      await this.gate.settled();
      return this.exchange({ ...request, term }, readJson);
    });
  }

  /** A GET on the connection that is kept open for requests that repeat every `pollMs`. */
  poll(path: string, signal: AbortSignal): Promise<unknown> {
    return this.exchange({ method: "GET", path, signal, deadlineMs: bodyTimeoutMs, pool: "poll" }, readJson);
  }

  /** The server's clock, to the second. Undefined if a proxy has taken the header away. */
  dateMs(): Promise<number | undefined> {
    return this.exchange({ method: "GET", path: "/api", deadlineMs: headersTimeoutMs }, ({ headers }) =>
      Promise.resolve(Date.parse(headers.date ?? "") || undefined),
    );
  }

  /**
   * Runs a watch: calls `onLine` with each line of the response, parsed as JSON. Resolves when the server ends the
   * response. Throws an ApiError if the deadline passes or the connection breaks.
   */
  stream(
    path: string,
    deadlineMs: number,
    signal: AbortSignal,
    onOpen: () => void,
    onLine: (value: unknown) => void,
  ): Promise<void> {
    return this.exchange({ method: "GET", path, signal, deadlineMs }, async (response) => {
      onOpen();
      // When `onLine` throws, the loop stops listening, and the error of the aborted response would end the process.
      const lines = createInterface({ input: response }).on("error", () => undefined);
      for await (const line of lines) if (line !== "") onLine(JSON.parse(line));
      if (!response.complete) throw new ApiError(0, "the connection broke");
    });
  }

  private async exchange<Value>(
    { method, path, body, signal, term, deadlineMs, pool = "call" }: ApiRequest,
    read: (response: IncomingMessage) => Promise<Value>,
  ): Promise<Value> {
    const controller = new AbortController();
    const abort = (): void => controller.abort();
    let deadline = setTimeout(abort, headersTimeoutMs);
    for (const one of [signal, term]) one?.addEventListener("abort", abort);
    this.inFlight.add(controller);
    let response: IncomingMessage | undefined;
    try {
      // A kubeconfig's exec plugin may hang, and the deadline must cover it.
      const { server, options, isProxied } = await Promise.race([
        connectionOf(this.credentials),
        once(controller.signal, "abort").then((): never => {
          throw new ApiError(0, "the credentials were not ready in time");
        }),
      ]);
      for (const one of [signal, term]) one?.throwIfAborted();
      const isPlain = server.startsWith("http:");
      const contentType = method === "PATCH" ? "application/merge-patch+json" : "application/json";
      const content = body === undefined ? undefined : JSON.stringify(body);
      const headers = {
        ...(options.headers as OutgoingHttpHeaders | undefined),
        accept: "application/json",
        "content-type": contentType,
        "user-agent": "slicegate",
        // Node sends a DELETE's body only if it is told its length.
        ...(content === undefined ? {} : { "content-length": Buffer.byteLength(content) }),
      };
      const tlsAgent = (): RequestOptions["agent"] =>
        isProxied ? options.agent : this.connections.agentFor(options, pool);
      const request = (isPlain ? plainRequest : tlsRequest)(server + path, {
        ...options,
        agent: isPlain ? false : tlsAgent(),
        ...socketOptions(this.egress),
        method,
        headers,
        signal: controller.signal,
      });
      request.on("socket", (socket) => socket.setKeepAlive(true, keepAliveMs)).on("error", () => undefined);
      request.end(content);
      [response] = (await once(request, "response")) as [IncomingMessage];
      clearTimeout(deadline);
      deadline = setTimeout(abort, deadlineMs);
      if (response.statusCode === 401) this.credentials.plugin?.invalidate();
      if ((response.statusCode ?? 0) >= 300) throw await readError(response);
      return await read(response);
    } catch (error) {
      if (term?.aborted) throw gateClosed;
      throw controller.signal.reason === egressChanged ? egressChanged : asApiError(error);
    } finally {
      this.inFlight.delete(controller);
      clearTimeout(deadline);
      for (const one of [signal, term]) one?.removeEventListener("abort", abort);
      if (!response?.readableEnded) abort();
    }
  }
}
