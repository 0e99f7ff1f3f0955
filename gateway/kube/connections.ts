import { Agent, type RequestOptions } from "node:https";
import { createSecureContext } from "node:tls";
import { isDeepStrictEqual } from "node:util";

/** The pause between two polls of one path. */
export const pollMs = 10_000;

const pools = {
  // An idle connection lasts long enough for a burst of calls, but not so long that its route could die unnoticed.
  call: { timeout: 1000 },
  // Polls are not urgent, so they share one connection, which stays open from one poll to the next.
  poll: { timeout: 1.5 * pollMs, maxSockets: 1 },
} as const;

export type Pool = keyof typeof pools;

/** Lets calls share connections and one parsed set of certificates, as a handshake costs ten times what a call does. */
export class Connections {
  private cached: { keys: Pick<RequestOptions, "ca" | "cert" | "key">; agents: Record<Pool, Agent> } | undefined;

  agentFor({ ca, cert, key }: RequestOptions, pool: Pool): Agent {
    const keys = { ca, cert, key };
    if (!this.cached || !isDeepStrictEqual(keys, this.cached.keys)) {
      const shared = { keepAlive: true, secureContext: createSecureContext(keys) };
      const agents = { call: new Agent({ ...shared, ...pools.call }), poll: new Agent({ ...shared, ...pools.poll }) };
      this.cached = { keys, agents };
    }
    return this.cached.agents[pool];
  }
}
