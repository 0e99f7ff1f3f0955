import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { isIP } from "node:net";
import { text } from "node:stream/consumers";
import * as z from "zod";
import { Failure, reasonOf } from "../../native/errors/failure.ts";
import { NoAnswer } from "../api/no-answer.ts";
import { readToken } from "../api/token.ts";
import { parseJson } from "../../native/parsing/json.ts";
import type { Status } from "../status/types.ts";
import type { ClientFlags } from "./flags.ts";
import { UsageError } from "./usage-error.ts";

const timeoutMs = 10_000;

function baseUrl({ url, listen: { host = "0.0.0.0", port } }: ClientFlags): URL {
  const reachable = host === "0.0.0.0" || host === "::" ? "127.0.0.1" : host;
  const written = url ?? `${isIP(reachable) === 6 ? `[${reachable}]` : reachable}:${port}`;
  const full = written.includes("://") ? written : `http://${written}`;
  if (URL.canParse(full) && full.startsWith("http://")) return new URL(full);
  throw new UsageError(`--url: expected an address such as http://127.0.0.1:8700, got "${written}".`);
}

/**
 * GETs a path from the daemon, and returns what `read` makes of the body; `read` returns undefined to reject it. Throws
 * NoAnswer if nothing answers, a UsageError for a bad `--url`, and a Failure for any other answer.
 */
export async function fetchFromDaemon<Answer>(
  path: string,
  flags: ClientFlags,
  read: (body: string) => Answer | undefined,
): Promise<Answer> {
  const url = new URL(path, baseUrl(flags));
  const token = readToken(flags.tokenFile);
  const headers = token === undefined ? {} : { authorization: `Bearer ${token}` };
  const signal = AbortSignal.timeout(timeoutMs);
  let response: IncomingMessage;
  let body: string;
  try {
    // No keep-alive: a connection from an earlier request may be to a daemon that has since stopped.
    [response] = (await once(get(url, { headers, signal, agent: false }), "response")) as [IncomingMessage];
    body = await text(response);
  } catch (error) {
    throw new NoAnswer(url.origin, signal.aborted ? "no answer in time" : reasonOf(error));
  }
  if (response.statusCode === 401) throw new Failure(`${url.origin} wants its token. Give the daemon's --token-file.`);
  const answer = response.statusCode === 200 ? read(body) : undefined;
  if (answer !== undefined) return answer;
  const refusal = response.statusCode === 503 ? parseJson(z.object({ message: z.string() }), body) : undefined;
  if (refusal) throw new Failure(refusal.message);
  throw new Failure(
    `${url.origin}${url.pathname} answered ${response.statusCode ?? ""} with no report. Give --url the daemon's --listen address.`,
  );
}

/**
 * GETs JSON from the daemon. The answer must have `field`, which tells it from another server's. Throws as
 * `fetchFromDaemon`.
 */
export function fetchJson<Answer extends object>(
  path: string,
  field: keyof Answer,
  flags: ClientFlags,
): Promise<Answer> {
  return fetchFromDaemon(path, flags, (body) => {
    try {
      const answer = JSON.parse(body) as Answer;
      return field in answer ? answer : undefined;
    } catch {
      return undefined;
    }
  });
}

export function fetchStatus(flags: ClientFlags): Promise<Status> {
  return fetchJson<Status>("/v1/status", "interfaces", flags);
}

/**
 * The daemon's status, or the Failure as a value, for commands that also work without a daemon. A UsageError is still
 * thrown.
 */
export function statusOrFailure(flags: ClientFlags): Promise<Status | Failure> {
  return fetchStatus(flags).catch((error: unknown) => {
    if (error instanceof Failure && !(error instanceof UsageError)) return error;
    throw error;
  });
}
