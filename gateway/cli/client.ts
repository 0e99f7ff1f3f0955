import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { isIP } from "node:net";
import { text } from "node:stream/consumers";
import { Failure, reasonOf } from "../../native/values/failure.ts";
import { readToken } from "../api/token.ts";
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

/** Asks the running daemon. `field` is one that its answer must have, and another server's would not. */
export async function ask<Answer extends object>(
  path: string,
  field: keyof Answer,
  flags: ClientFlags,
): Promise<Answer> {
  const url = new URL(path, baseUrl(flags));
  const token = readToken(flags.tokenFile);
  const headers = token === undefined ? {} : { authorization: `Bearer ${token}` };
  let response: IncomingMessage;
  let body: string;
  try {
    [response] = (await once(get(url, { headers, signal: AbortSignal.timeout(timeoutMs) }), "response")) as [
      IncomingMessage,
    ];
    body = await text(response);
  } catch (error) {
    throw new Failure(`No daemon answers at ${url.origin}: ${reasonOf(error)}. Start "slicegate run", or give --url.`);
  }
  if (response.statusCode === 401) throw new Failure(`${url.origin} wants its token. Give the daemon's --token-file.`);
  try {
    const answer = JSON.parse(body) as Answer;
    if (response.statusCode === 200 && field in answer) return answer;
  } catch {
    // Not JSON, and so not ours.
  }
  throw new Failure(
    `${url.href} answered ${response.statusCode ?? ""} with no report. Give --url the daemon's --listen address.`,
  );
}
