import { Agent, type RequestOptions } from "node:https";
import { createSecureContext } from "node:tls";
import { isDeepStrictEqual } from "node:util";

/** The pause between two polls of one path. */
export const pollMs = 10_000;

const pools = {
  // Idle long enough to serve a burst of calls, and too short for the way to the server to have died unnoticed.
  call: { timeout: 1000 },
  // Nothing waits for a poll, so all take turns on one connection, which lasts from each to the next.
  poll: { timeout: 1.5 * pollMs, maxSockets: 1 },
} as const;

export type Pool = keyof typeof pools;

/** Lets calls share connections and one parsed set of certificates, as a handshake costs ten times what a call does. */
export class Connections {
  private held: { keys: Pick<RequestOptions, "ca" | "cert" | "key">; agents: Record<Pool, Agent> } | undefined;

  agentFor({ ca, cert, key }: RequestOptions, pool: Pool): Agent {
    const keys = { ca, cert, key };
    if (!this.held || !isDeepStrictEqual(keys, this.held.keys)) {
      const shared = { keepAlive: true, secureContext: createSecureContext(keys) };
      const agents = { call: new Agent({ ...shared, ...pools.call }), poll: new Agent({ ...shared, ...pools.poll }) };
      this.held = { keys, agents };
    }
    return this.held.agents[pool];
  }
}
