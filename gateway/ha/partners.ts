import type { Heartbeat } from "./heartbeat.ts";
import { silenceTicks } from "./ticks.ts";

/** An echo of an older heartbeat proves nothing. */
const echoLifeMs = 1000;
/** How far one link may lag behind the others. An older heartbeat was held back. */
const lagMs = 100;
/** In a rolling update there are three daemons for a moment. */
const mostPartners = 4;

/** Where a heartbeat came from. */
export interface Arrival {
  link: string;
  /** The sender's IP or MAC address. */
  from: string;
  /** Names the key that it was made with. */
  keyId: string;
}

export interface Partner {
  latest: Heartbeat;
  keyId: string;
  /** The links on which it is heard. */
  links: Map<string, { from: string; counter: number; silentTicks: number }>;
}

/**
 * The other daemons that are heard, by instance. One is believed only after it has echoed a recent heartbeat of ours, and
 * from then on only while its counter grows. After a silence it must prove itself again. So no recording has any effect.
 */
export class Partners {
  readonly all = new Map<number, Partner>();

  constructor(private readonly instance: number) {}

  /**
   * Takes in an authentic heartbeat. `counter` is our own at this moment. Returns "unproven" if its sender must be asked
   * for an echo, and "stale" if it is to be ignored.
   */
  hear(heartbeat: Heartbeat, { link, from, keyId }: Arrival, counter: number): "fresh" | "unproven" | "stale" {
    const { instance, echoInstance, echoCounter } = heartbeat;
    if (instance === this.instance) return "stale";
    let partner = this.all.get(instance);
    if (!partner) {
      if (this.all.size >= mostPartners) return "stale";
      if (echoInstance !== this.instance || counter - echoCounter > echoLifeMs) return "unproven";
      partner = { latest: heartbeat, keyId, links: new Map() };
      this.all.set(instance, partner);
    }
    // One heartbeat is sent on all links, so a link may bring one that another has brought.
    const leastCounter = Math.max(partner.links.get(link)?.counter ?? 0, partner.latest.counter - lagMs);
    if (heartbeat.counter <= leastCounter) return "stale";
    partner.links.set(link, { from, counter: heartbeat.counter, silentTicks: 0 });
    if (heartbeat.counter > partner.latest.counter) Object.assign(partner, { latest: heartbeat, keyId });
    return "fresh";
  }

  /** Forgets those that no link has heard for too long. */
  tick(): void {
    for (const [instance, partner] of this.all) {
      for (const link of partner.links.values()) link.silentTicks++;
      if (heardLinks(partner).length === 0) this.all.delete(instance);
    }
  }
}

/** The links on which the partner has been heard within so many ticks, each with its address there. */
export function heardLinks({ links }: Partner, ticks: number = silenceTicks): { link: string; from: string }[] {
  return [...links].flatMap(([link, { from, silentTicks }]) => (silentTicks <= ticks ? { link, from } : []));
}
