import { setImmediate as nextTurn } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Address } from "../../native/net/address.ts";
import type { Carrier, Engine, Tunnel, TunnelReport, TunnelSpec } from "./engine.ts";

export interface TunnelOrder {
  spec: TunnelSpec;
  /** For a client. It dials anew whenever `count` changes. */
  dial?: { address: Address; count: number };
  burstBytes: number;
}

const startsPerTurn = 4;

interface Slot extends TunnelOrder {
  /** Undefined while it waits for the tunnels before it to let go of their devices and ports. */
  tunnel?: Tunnel;
}

/** Keeps exactly the planned tunnels running, and leaves alone each one whose plan has not changed. */
export class Tunnels {
  private readonly slots = new Map<string, Slot>();
  private opened = 0;
  private stopping: Promise<unknown> = Promise.resolve();
  private starting: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly engine: Engine,
    private readonly onChange: () => void,
  ) {}

  run(orders: ReadonlyMap<string, TunnelOrder>): void {
    for (const [key, { spec, tunnel }] of this.slots) {
      if (isDeepStrictEqual(spec, orders.get(key)?.spec)) continue;
      this.slots.delete(key);
      this.stopping = Promise.all([this.stopping, tunnel?.stop()]);
    }
    for (const [key, order] of orders) {
      const { dial, burstBytes } = order;
      const slot = this.slots.get(key) ?? this.open(key, order);
      if (dial && dial.count !== slot.dial?.count) slot.tunnel?.dial(dial.address);
      if (burstBytes !== slot.burstBytes) slot.tunnel?.limitBursts?.(burstBytes);
      Object.assign(slot, { dial, burstBytes });
    }
  }

  report(key: string): TunnelReport {
    return this.slots.get(key)?.tunnel?.report ?? { state: "connecting", isStarting: true };
  }

  /** Resolves once those that have been asked for so far have been started. */
  async started(): Promise<void> {
    await this.starting;
  }

  carrier(key: string): Carrier {
    return this.slots.get(key)?.tunnel?.carrier ?? { engine: this.engine.name };
  }

  async stop(): Promise<void> {
    this.run(new Map());
    await this.stopping;
  }

  private open(key: string, order: TunnelOrder): Slot {
    const slot: Slot = { ...order };
    this.slots.set(key, slot);
    this.starting = Promise.all([this.stopping, this.starting]).then(async () => {
      if (this.slots.get(key) !== slot) return;
      slot.tunnel = this.engine.start(slot.spec, this.onChange);
      slot.tunnel.limitBursts?.(slot.burstBytes);
      if (slot.dial) slot.tunnel.dial(slot.dial.address);
      // Starting a process blocks for milliseconds, and the probes of tunnels that run must not wait for a hundred.
      if (++this.opened % startsPerTurn === 0) await nextTurn();
    });
    return slot;
  }
}
