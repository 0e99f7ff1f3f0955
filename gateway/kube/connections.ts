import { Agent, type RequestOptions } from "node:https";
import { createSecureContext } from "node:tls";
import { isDeepStrictEqual } from "node:util";

/** Long enough to serve a burst of calls, and too short for the way to the server to have died unnoticed. */
const idleMs = 1000;

/** Lets calls share connections and one parsed set of certificates, as a handshake costs ten times what a call does. */
export class Connections {
  private held: { keys: Pick<RequestOptions, "ca" | "cert" | "key">; agent: Agent } | undefined;

  agentFor({ ca, cert, key }: RequestOptions): Agent {
    const keys = { ca, cert, key };
    if (!this.held || !isDeepStrictEqual(keys, this.held.keys)) {
      const agent = new Agent({ keepAlive: true, timeout: idleMs, secureContext: createSecureContext(keys) });
      this.held = { keys, agent };
    }
    return this.held.agent;
  }
}

/** Runs so many jobs at once, and the others in the order that they came. */
export class Turns {
  private readonly waiting: (() => void)[] = [];

  constructor(private free: number) {}

  async take<Value>(job: () => Promise<Value>): Promise<Value> {
    if (this.free > 0) this.free--;
    else await new Promise<void>((resolve) => this.waiting.push(resolve));
    try {
      return await job();
    } finally {
      const next = this.waiting.shift();
      if (next) next();
      else this.free++;
    }
  }
}
