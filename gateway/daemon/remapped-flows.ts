import { isWithin, type Prefix } from "../../native/net/address.ts";
import { forgetChosenConnections } from "../../native/netlink/conntrack.ts";
import type { Site } from "../site/site.ts";
import { transitZone } from "../slices/plan-refusals.ts";
import type { SiteMemory } from "../store/memory.ts";

/** By slice, each shared LAN and what peers see in its place. */
type Shares = ReadonlyMap<string, readonly { subnet: Prefix; as?: Prefix }[]>;

/**
 * Flushes the connections of each shared LAN whose map has come, gone or changed. The kernel chooses NAT at a
 * connection's first packet, so a flow that keeps sending would keep its old address.
 */
export class RemappedFlows {
  /** The maps that the kernel's connections follow. */
  private flushed: Shares;

  /** `stored` is what the last daemon ran, as the settings may have changed while none did. */
  constructor(stored: SiteMemory["topologies"]) {
    this.flushed = new Map([...stored].map(([slice, { share }]) => [slice, share]));
  }

  /** If it throws, the next call tries again. */
  async flush({ slices }: Site): Promise<void> {
    const shares: Shares = new Map(slices.map(({ name, topology }) => [name, topology?.shares ?? []]));
    const changed = new Map<number, Prefix[]>();
    for (const slice of slices) {
      const before = this.flushed.get(slice.name) ?? [];
      const now = shares.get(slice.name) ?? [];
      const maps = [...before, ...now].map(({ subnet, as = subnet }) => [subnet, as]);
      const once = maps.filter((map) => maps.filter((other) => other.join() === map.join()).length === 1);
      if (once.length > 0) changed.set(transitZone(slice), once.flat());
    }
    if (changed.size > 0)
      await forgetChosenConnections({ value: 0, mask: 0 }, (connection) => {
        const ranges = changed.get(connection.zone) ?? [];
        return isWithin(ranges, connection.source()) || isWithin(ranges, connection.destination());
      });
    this.flushed = shares;
  }
}
