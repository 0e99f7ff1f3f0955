import { isDeepStrictEqual } from "node:util";
import type { Address } from "../../native/values/address.ts";
import type { Engine, Tunnel, TunnelReport, TunnelSpec } from "./engine.ts";

export interface TunnelOrder {
  spec: TunnelSpec;
  /** For a client. It dials anew whenever `count` changes. */
  dial?: { address: Address; count: number };
}

interface Slot extends TunnelOrder {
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

  run(orders: ReadonlyMap<string, TunnelOrder>): void {
    for (const [key, { spec, tunnel }] of this.slots) {
      if (isDeepStrictEqual(spec, orders.get(key)?.spec)) continue;
      this.slots.delete(key);
      this.stopping = Promise.all([this.stopping, tunnel?.stop()]);
    }
    for (const [key, { spec, dial }] of orders) {
      const slot = this.slots.get(key) ?? this.open(key, spec);
      if (dial && dial.count !== slot.dial?.count) slot.tunnel?.dial(dial.address);
      slot.dial = dial;
    }
  }

  report(key: string): TunnelReport {
    return this.slots.get(key)?.tunnel?.report ?? { state: "connecting" };
  }

  async stop(): Promise<void> {
    this.run(new Map());
    await this.stopping;
  }

  private open(key: string, spec: TunnelSpec): Slot {
    const slot: Slot = { spec };
    this.slots.set(key, slot);
    void this.stopping.then(() => {
      if (this.slots.get(key) !== slot) return;
      slot.tunnel = this.engine.start(spec, this.onChange);
      if (slot.dial) slot.tunnel.dial(slot.dial.address);
    });
    return slot;
  }
}
