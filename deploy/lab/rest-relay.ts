import { once } from "node:events";
import { Agent, get, type IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import type { Host } from "./lab.ts";

/**
 * Reuses connections, as socat forks for each one. It drops an idle one well before the daemon does: socat passes that
 * on late, and a request sent meanwhile would fail.
 */
const agent = new Agent({ keepAlive: true, maxFreeSockets: 1, timeout: 15_000 });

/**
 * Relays a unix socket to a host's REST port, so that the lab needs no link to this machine's network. Returns the
 * socket's path.
 */
export async function relayRest(host: Host, socket: string): Promise<string> {
  const listen = `UNIX-LISTEN:${socket},fork,unlink-early,backlog=32`;
  await host.start(["socat", "-d", "-d", listen, "TCP:127.0.0.1:8700"]).prints(/listening on/);
  return socket;
}

export async function getJson(socketPath: string, path: string): Promise<unknown> {
  const request = get({ socketPath, path, agent, signal: AbortSignal.timeout(10_000) });
  const [answer] = (await once(request, "response")) as [IncomingMessage];
  const body = await text(answer);
  if (answer.statusCode !== 200) throw new Error(`${path} gave ${answer.statusCode ?? 0}: ${body}`);
  return JSON.parse(body);
}
