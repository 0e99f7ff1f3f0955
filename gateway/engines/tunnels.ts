import { isDeepStrictEqual } from "node:util";
import type { Address, Prefix } from "../../native/net/address.ts";
import { TimeSlice } from "../../native/timers/time-slice.ts";
import type { Path } from "../slices/model.ts";
import type { Engines, EngineStatus, Sending, Tunnel, TunnelReport, TunnelSpec } from "./engine.ts";

export interface DesiredTunnel {
  spec: TunnelSpec;
  /** The server that a client dials. The client reconnects whenever `count` changes. */
  dial?: { address: Address; count: number };
  sending: Sending;
  /** What the peer may send from. */
  sources: readonly Prefix[];
}

interface Slot extends DesiredTunnel {
  /** Undefined until the tunnels that are stopping have released their devices and ports. */
  tunnel?: Tunnel;
}

/** Keeps exactly the planned tunnels running, and leaves alone each one whose plan has not changed. */
export class Tunnels {
  private readonly slots = new Map<string, Slot>();
  private readonly time = new TimeSlice();
  private stopping: Promise<unknown> = Promise.resolve();
  private starting: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly engines: Engines,
    private readonly onChange: (key: string) => void,
  ) {}

  /** Stops the tunnels that are gone or have a new spec, and starts the missing ones. Returns without waiting for that. */
  run(desired: ReadonlyMap<string, DesiredTunnel>): void {
    for (const [key, { spec, tunnel }] of this.slots) {
      if (isDeepStrictEqual(spec, desired.get(key)?.spec)) continue;
      this.slots.delete(key);
      this.stopping = Promise.all([this.stopping, tunnel?.stop()]);
    }
    for (const [key, wanted] of desired) {
      const { spec, dial, sending, sources } = wanted;
      const slot = this.slots.get(key) ?? this.open(key, wanted);
      if (dial && dial.count !== slot.dial?.count) slot.tunnel?.dial(dial.address);
      if (!isDeepStrictEqual(sending, slot.sending)) slot.tunnel?.setSending?.(sending);
      if (!isDeepStrictEqual(sources, slot.sources)) slot.tunnel?.allowSources(sources);
      // The spec is equal to the slot's. With the same objects, the next run compares an unchanged tunnel at no cost.
      Object.assign(slot, { spec, dial, sending, sources });
    }
  }

  report(key: string): TunnelReport {
    return this.slots.get(key)?.tunnel?.report ?? { state: "connecting", isStarting: true };
  }

  /** Resolves once every tunnel requested so far has been started. */
  async started(): Promise<void> {
    await this.starting;
  }

  /** Resolves once every tunnel that has been told to stop so far has done so. */
  async stopped(): Promise<void> {
    await this.stopping;
  }

  engineStatus({ key, pairing }: Pick<Path, "key" | "pairing">): EngineStatus {
    return this.slots.get(key)?.tunnel?.engineStatus ?? { engine: this.engines[pairing.kind.type].name };
  }

  async stop(): Promise<void> {
    this.run(new Map());
    await this.stopping;
  }

  private start({ spec, sources }: DesiredTunnel, onChange: () => void): Tunnel {
    return spec.type === "Wireguard"
      ? this.engines.Wireguard.start(spec, sources, onChange)
      : this.engines.OpenVPN.start(spec, sources, onChange);
  }

  private open(key: string, wanted: DesiredTunnel): Slot {
    const slot: Slot = { ...wanted };
    this.slots.set(key, slot);
    this.starting = Promise.all([this.stopping, this.starting]).then(async () => {
      if (this.slots.get(key) !== slot) return;
      slot.tunnel = this.start(slot, () => this.onChange(key));
      slot.tunnel.setSending?.(slot.sending);
      if (slot.dial) slot.tunnel.dial(slot.dial.address);
      // Starting a process blocks for some milliseconds. Yield now and then, so that running tunnels' probes stay on time.
      await this.time.pause();
    });
    return slot;
  }
}
