// An offer as records of the peer channel, and the copy that is kept of one peer's.
import * as z from "zod";
import { isDnsLabel, objectName } from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import { description, siteEndpoint, type Offer } from "./offer.ts";

/** With the largest description, this many of the largest endpoints fit one record. */
const endpointsPerPart = 48;
const mostParts = Math.ceil(limits.endpointsPerService / endpointsPerPart);
/** Of withdrawn records that wait for their peer's word. One that never gives it must not be able to fill the memory. */
const mostUnconfirmedBytes = 4 * 1024 * 1024;

/** One record. Only an offer's first part has its description. */
export const part = z.object({
  service: description.optional(),
  endpoints: z.array(siteEndpoint).max(endpointsPerPart),
});

export type Part = z.infer<typeof part>;

export function partsOf({ endpoints, ...service }: Offer): Part[] {
  return Array.from({ length: Math.max(1, Math.ceil(endpoints.length / endpointsPerPart)) }, (_, index) => ({
    service: index === 0 ? service : undefined,
    endpoints: endpoints.slice(index * endpointsPerPart, (index + 1) * endpointsPerPart),
  }));
}

/** `key` is the service's: NAMESPACE/NAME. */
export function recordKey(site: string, key: string, index: number): string {
  return `${site}/${key}/${index}`;
}

function parseRecordKey(text: string): { site: string; key: string; index: number } | undefined {
  const [, site = "", namespace = "", name = "", index = ""] =
    /^([^/]+)\/([^/]+)\/([^/]+)\/(0|[1-9]\d?)$/.exec(text) ?? [];
  const isValid =
    objectName.safeParse(site).success && isDnsLabel(namespace) && isDnsLabel(name) && Number(index) < mostParts;
  return isValid ? { site, key: `${namespace}/${name}`, index: Number(index) } : undefined;
}

/**
 * The offers that one peer has told. A record that it no longer tells stays until it says that it knows all of that
 * site's exports. Otherwise a peer that has just started would make names vanish for a moment.
 */
export class PeerOffers {
  /** By the service's key, and then by site. */
  private readonly services = new Map<string, Map<string, (Part | undefined)[]>>();
  /** By record key, the size of each that is kept though it is not told. */
  private readonly unconfirmed = new Map<string, number>();

  constructor(
    readonly slice: string,
    readonly peer: string,
    stored: Readonly<Record<string, Part>> = {},
  ) {
    for (const [text, value] of Object.entries(stored)) if (this.put(text, value)) this.doubt(text);
  }

  get isEmpty(): boolean {
    return this.services.size === 0;
  }

  get keys(): string[] {
    return [...this.services.keys()];
  }

  get stored(): Record<string, Part> {
    const records = [...this.services].flatMap(([key, sites]) =>
      [...sites].flatMap(([site, parts]) =>
        parts.flatMap((one, index) => (one ? [[recordKey(site, key, index), one] as const] : [])),
      ),
    );
    return Object.fromEntries(records);
  }

  /** Returns one service's offers, by site. */
  offersOf(key: string): Map<string, Offer> {
    const offers = new Map<string, Offer>();
    for (const [site, parts] of this.services.get(key) ?? []) {
      const endpoints = parts.flatMap((one) => one?.endpoints ?? []).slice(0, limits.endpointsPerService);
      if (parts[0]?.service) offers.set(site, { endpoints, ...parts[0].service });
    }
    return offers;
  }

  /** Takes in the records whose keys are `changed`. Returns the keys of the services that have changed. */
  take(told: ReadonlyMap<string, Part>, changed: Iterable<string>, isComplete: (site: string) => boolean): Set<string> {
    const keys = new Set<string | undefined>();
    for (const text of changed) {
      const value = told.get(text);
      if (value) keys.add(this.put(text, value));
      if (value) this.unconfirmed.delete(text);
      else this.doubt(text);
    }
    const isOverfull = [...this.unconfirmed.values()].reduce((sum, bytes) => sum + bytes, 0) > mostUnconfirmedBytes;
    for (const text of this.unconfirmed.keys()) {
      if (!isOverfull && !isComplete(text.slice(0, text.indexOf("/")))) continue;
      this.unconfirmed.delete(text);
      keys.add(this.put(text, undefined));
    }
    return new Set([...keys].filter((key) => key !== undefined));
  }

  private doubt(text: string): void {
    const { site = "", key = "", index = 0 } = parseRecordKey(text) ?? {};
    const held = this.services.get(key)?.get(site)?.[index];
    if (held) this.unconfirmed.set(text, Buffer.byteLength(JSON.stringify(held)));
  }

  /** Returns the service's key, or undefined if the record's is malformed. */
  private put(text: string, value: Part | undefined): string | undefined {
    const { site, key, index } = parseRecordKey(text) ?? {};
    if (site === undefined || key === undefined || index === undefined) return undefined;
    const sites = this.services.get(key) ?? new Map<string, (Part | undefined)[]>();
    const parts = sites.get(site) ?? [];
    parts[index] = value;
    if (parts.some(Boolean)) sites.set(site, parts);
    else sites.delete(site);
    if (sites.size > 0) this.services.set(key, sites);
    else this.services.delete(key);
    return key;
  }
}
