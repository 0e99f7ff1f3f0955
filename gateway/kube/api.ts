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

/** `status` is 0 when no answer came. */
export class ApiError extends Failure {
  constructor(
    readonly status: number,
    message: string,
    readonly retryAfterMs: number = 0,
  ) {
    super(message);
  }
}

const answerMs = 10_000;
const bodyMs = 60_000;
/** With Node's probe interval, a silently dropped connection ends about 15 s after its last packet. */
const keepAliveMs = 5000;
/** A first start has a status to write for each of thousands of resources, and each call at once is a connection. */
const callsAtOnce = 8;

/** Like an expired watch, it calls for a new start at once, and is no trouble. */
const moved = new ApiError(410, "the connection moved to another WAN");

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
  const isTimeout = error instanceof Error && error.name === "AbortError";
  return new ApiError(
    0,
    isTimeout ? "no answer in time" : error instanceof SyntaxError ? "the answer is not JSON" : reasonOf(error),
  );
}

async function refusalIn(response: IncomingMessage): Promise<ApiError> {
  const status = response.statusCode ?? 0;
  const body = await text(response);
  const message = body.startsWith("{") ? digText(JSON.parse(body), "message") : undefined;
  return new ApiError(
    status,
    `${status} ${(message ?? response.statusMessage ?? "").slice(0, 300)}`,
    Number(response.headers["retry-after"]) * 1000 || 0,
  );
}

async function jsonIn(response: IncomingMessage): Promise<unknown> {
  return JSON.parse(await text(response)) as unknown;
}

interface Question {
  method: string;
  path: string;
  body?: unknown;
  signal?: AbortSignal;
  /** For the answer's body. */
  deadlineMs: number;
  pool?: Pool;
}

/** One API server. Every call has a deadline of our own, and every failure is an ApiError. */
export class KubeApi {
  private egress = defaultEgress;
  private readonly underWay = new Set<AbortController>();
  private readonly connections = new Connections();
  /** Apart, so that inputs never wait for reports. */
  private readonly turns = { read: new Semaphore(callsAtOnce), write: new Semaphore(callsAtOnce) };

  constructor(
    /** For problems: `Hub` or `LocalCluster`. */
    readonly name: string,
    private readonly credentials: Credentials,
    /** Calls wait for this. */
    private readonly mayBegin: Promise<void> = Promise.resolve(),
  ) {}

  /** Ends the calls that are under way by another, as their WAN may be dead. */
  leaveBy(egress: Egress): void {
    if (isDeepStrictEqual(egress, this.egress)) return;
    this.egress = egress;
    for (const controller of this.underWay) controller.abort(moved);
  }

  async call(
    method: "GET" | "POST" | "PATCH" | "DELETE",
    path: string,
    body?: unknown,
    signal?: AbortSignal,
  ): Promise<unknown> {
    await this.mayBegin;
    return this.turns[method === "GET" ? "read" : "write"].take(() =>
      this.exchange({ method, path, body, signal, deadlineMs: bodyMs }, jsonIn),
    );
  }

  /** A GET that is made again each `pollMs`, perhaps for ever. */
  poll(path: string, signal: AbortSignal): Promise<unknown> {
    return this.exchange({ method: "GET", path, signal, deadlineMs: bodyMs, pool: "poll" }, jsonIn);
  }

  /** The server's clock, to the second. Undefined if a proxy has taken the header away. */
  dateMs(): Promise<number | undefined> {
    return this.exchange({ method: "GET", path: "/api", deadlineMs: answerMs }, ({ headers }) =>
      Promise.resolve(Date.parse(headers.date ?? "") || undefined),
    );
  }

  /** Hands over each line of the answer, until the server ends it or the deadline does. */
  stream(
    path: string,
    deadlineMs: number,
    signal: AbortSignal,
    onOpen: () => void,
    onLine: (value: unknown) => void,
  ): Promise<void> {
    return this.exchange({ method: "GET", path, signal, deadlineMs }, async (response) => {
      onOpen();
      for await (const line of createInterface({ input: response })) if (line !== "") onLine(JSON.parse(line));
      if (!response.complete) throw new ApiError(0, "the connection broke");
    });
  }

  private async exchange<Value>(
    { method, path, body, signal, deadlineMs, pool = "call" }: Question,
    read: (response: IncomingMessage) => Promise<Value>,
  ): Promise<Value> {
    const controller = new AbortController();
    const abort = (): void => controller.abort();
    let deadline = setTimeout(abort, answerMs);
    signal?.addEventListener("abort", abort);
    this.underWay.add(controller);
    let response: IncomingMessage | undefined;
    try {
      // A kubeconfig's exec plugin may hang, and the deadline must cover it.
      const { server, options, isProxied } = await Promise.race([
        connectionOf(this.credentials),
        once(controller.signal, "abort").then((): never => {
          throw new ApiError(0, "the credentials were not ready in time");
        }),
      ]);
      signal?.throwIfAborted();
      const isPlain = server.startsWith("http:");
      const contentType = method === "PATCH" ? "application/merge-patch+json" : "application/json";
      const headers = {
        ...(options.headers as OutgoingHttpHeaders | undefined),
        accept: "application/json",
        "content-type": contentType,
        "user-agent": "slicegate",
      };
      const request = (isPlain ? plainRequest : tlsRequest)(server + path, {
        ...options,
        agent: isPlain ? false : isProxied ? options.agent : this.connections.agentFor(options, pool),
        ...socketOptions(this.egress),
        method,
        headers,
        signal: controller.signal,
      });
      request.on("socket", (socket) => socket.setKeepAlive(true, keepAliveMs)).on("error", () => undefined);
      [response] = (await once(request.end(body === undefined ? undefined : JSON.stringify(body)), "response")) as [
        IncomingMessage,
      ];
      clearTimeout(deadline);
      deadline = setTimeout(abort, deadlineMs);
      if (response.statusCode === 401) this.credentials.plugin?.forget();
      if ((response.statusCode ?? 0) >= 300) throw await refusalIn(response);
      return await read(response);
    } catch (error) {
      throw controller.signal.reason === moved ? moved : asApiError(error);
    } finally {
      this.underWay.delete(controller);
      clearTimeout(deadline);
      signal?.removeEventListener("abort", abort);
      if (!response?.readableEnded) abort();
    }
  }
}
