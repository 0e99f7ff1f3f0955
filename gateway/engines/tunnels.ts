import { isDeepStrictEqual } from "node:util";
import type { Engine, Tunnel, TunnelReport, TunnelSpec } from "./engine.ts";

interface Slot {
  spec: TunnelSpec;
  /** Undefined while it waits for the tunnels before it to let go of their devices and ports. */
  tunnel?: Tunnel;
}

/** Keeps exactly the planned tunnels running, and leaves alone each one whose plan has not changed. */
export class Tunnels {
  private readonly slots = new Map<string, Slot>();
  private stopping: Promise<unknown> = Promise.resolve();

  constructor(
    readonly engine: Engine,
    private readonly onChange: () => void,
  ) {}

  run(specs: ReadonlyMap<string, TunnelSpec>): void {
    for (const [key, { spec, tunnel }] of this.slots) {
      if (isDeepStrictEqual(spec, specs.get(key))) continue;
      this.slots.delete(key);
      this.stopping = Promise.all([this.stopping, tunnel?.stop()]);
    }
    for (const [key, spec] of specs) {
      if (this.slots.has(key)) continue;
      const slot: Slot = { spec };
      this.slots.set(key, slot);
      void this.stopping.then(() => {
        if (this.slots.get(key) === slot) slot.tunnel = this.engine.start(spec, this.onChange);
      });
    }
  }

  report(key: string): TunnelReport {
    return this.slots.get(key)?.tunnel?.report ?? { state: "connecting", reason: "starting" };
  }

  reconnect(key: string): void {
    this.slots.get(key)?.tunnel?.reconnect();
  }

  async stop(): Promise<void> {
    this.run(new Map());
    await this.stopping;
  }
}
