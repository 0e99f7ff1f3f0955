import { isDeepStrictEqual } from "node:util";
import type { PeerChannel } from "../../peers/channel.ts";
import type { Changes } from "../../peers/inbox.ts";
import { exportersTopic, servicesTopic, type ExporterRecord } from "../../peers/service-topics.ts";
import { distancesMs, serviceId, type SiteOffer } from "../../services/model.ts";
import type { Offer } from "../../services/offer.ts";
import { partsOf, PeerOffers, recordKey } from "../../services/records.ts";
import type { Peer, Scope } from "../../services/scope.ts";
import { vetOffer } from "../../services/vetting.ts";
import type { ImportMemory } from "../../store/services.ts";
import type { Distances } from "./distances.ts";

/** A peer that is up for this long and has not said that it has told all, such as an earlier release, never will. */
const patienceMs = 120_000;

type Channel = Pick<PeerChannel, "tell" | "heard" | "hurry">;

/** Tells the peers this site's offers, keeps theirs, and decides whose word counts for each site. */
export class Exchange {
  /** By gateway key. */
  private peers = new Map<string, PeerOffers>();
  /** By gateway key, the records that have changed since `read`. */
  private readonly unread = new Map<string, Set<string>>();
  /** By gateway key, since when it has been up. */
  private readonly upSinceMs = new Map<string, number>();
  /** The gateways whose peers' exports are all known: from this run, or from the state directory. */
  private known = new Set<string>();
  /** By the service's id and then by site, how many records have been told. */
  private readonly told = new Map<string, Map<string, number>>();
  /** By slice, the sites that `exportersTopic` has been told of. */
  private readonly toldSites = new Map<string, ReadonlyMap<string, ExporterRecord>>();
  /**
   * By the service's id, the sites that have told it themselves. The hub may lag behind them, or be away, so its word on
   * those does not count until it has dropped them too.
   */
  private readonly superseded = new Map<string, Set<string>>();

  constructor(
    private readonly channel: Channel,
    private readonly distances: Distances,
    stored: ImportMemory["peers"],
  ) {
    this.adopt(stored);
  }

  get stored(): ImportMemory["peers"] {
    const known = [...this.peers].filter(([key]) => this.known.has(key));
    return new Map(known.map(([key, { slice, peer, stored }]) => [key, { slice, peer, records: stored }]));
  }

  /** The ids of the services that peers have told. */
  get ids(): string[] {
    return [...this.peers.values()].flatMap(({ slice, keys }) => keys.map((key) => serviceId(slice, key)));
  }

  /** Replaces the peers' offers by those of another run. Returns the ids of the services that have changed. */
  adopt(stored: ImportMemory["peers"]): string[] {
    const former = this.peers;
    this.peers = new Map(
      [...stored].map(([key, { slice, peer, records }]) => [key, new PeerOffers(slice, peer, records)]),
    );
    this.known = new Set(stored.keys());
    return [...former, ...this.peers].flatMap(([gatewayKey, { slice, keys }]) => {
      const [before, after] = [former.get(gatewayKey), this.peers.get(gatewayKey)];
      const changed = keys.filter((key) => !isDeepStrictEqual(before?.offersOf(key), after?.offersOf(key)));
      return changed.map((key) => serviceId(slice, key));
    });
  }

  /** Whether every peer that can be heard has been. */
  hasHeardAll({ peers }: Scope): boolean {
    return peers.every(({ gatewayKey }) => this.known.has(gatewayKey));
  }

  /** Notes what the channel has read, for `read`. */
  onRead(gatewayKey: string, changes: Changes): void {
    const keys = this.unread.get(gatewayKey) ?? new Set();
    for (const key of changes.get(servicesTopic.name) ?? []) keys.add(key);
    this.unread.set(gatewayKey, keys);
  }

  /** Takes in what the peers have told, and forgets those whose gateways have gone. Returns the ids that have changed. */
  read(scopes: ReadonlyMap<string, Scope>, nowMs: number): string[] {
    const ids: string[][] = [];
    for (const [key, { slice, keys }] of this.goneFrom(scopes)) {
      ids.push(keys.map((one) => serviceId(slice, one)));
      for (const collection of [this.peers, this.known, this.upSinceMs]) collection.delete(key);
    }
    for (const { slice, peers } of scopes.values())
      for (const peer of peers) ids.push([...this.readPeer(slice, peer, nowMs)].map((key) => serviceId(slice, key)));
    return ids.flat();
  }

  /** Returns the other sites' offers of one service. `fromHub` is by site. */
  offersOf(scope: Scope, key: string, fromHub: Readonly<Record<string, Offer>>): SiteOffer[] {
    const { relay, peers, slice } = scope;
    const offers = new Map<string, Pick<SiteOffer, "offer" | "source">>();
    for (const [site, offer] of (relay && this.peers.get(relay.gatewayKey)?.offersOf(key)) ?? [])
      if (this.isHeardByRelay(scope, site)) offers.set(site, { offer, source: "relay" });
    for (const { site, gatewayKey } of peers) {
      const offer = this.peers.get(gatewayKey)?.offersOf(key).get(site);
      if (offer && !(this.isHeardByRelay(scope, site) && offers.has(site))) offers.set(site, { offer, source: "peer" });
    }
    const id = serviceId(slice, key);
    const superseded = Object.keys(fromHub).filter((site) => offers.has(site) || this.superseded.get(id)?.has(site));
    if (superseded.length > 0) this.superseded.set(id, new Set(superseded));
    else this.superseded.delete(id);
    for (const [site, offer] of Object.entries(fromHub))
      if (!superseded.includes(site)) offers.set(site, { offer, source: "hub" });
    offers.delete(scope.site);
    return [...offers].map(([site, found]) => ({ site, distanceMs: this.distanceTo(scope, site), ...found }));
  }

  /** Tells this site's offer of a service and, with `transit`, those that its peers have told of themselves. */
  tell(slice: string, key: string, scope: Scope | undefined, own: Offer | undefined): void {
    const offers = new Map(scope && own ? [[scope.site, own]] : []);
    for (const { site, gatewayKey } of scope?.transit ? scope.peers : []) {
      const offer = this.peers.get(gatewayKey)?.offersOf(key).get(site);
      if (scope && offer) offers.set(site, vetOffer(scope, site, offer).offer);
    }
    const id = serviceId(slice, key);
    const former = this.told.get(id) ?? new Map<string, number>();
    const counts = new Map<string, number>();
    for (const site of new Set([...offers.keys(), ...former.keys()])) {
      const offer = offers.get(site);
      const parts = offer ? partsOf(offer) : [];
      for (let index = 0; index < Math.max(parts.length, former.get(site) ?? 0); index++)
        this.channel.tell(slice, servicesTopic, recordKey(site, key, index), parts[index]);
      if (offer) counts.set(site, parts.length);
    }
    if (counts.size > 0) this.told.set(id, counts);
    else this.told.delete(id);
  }

  /**
   * Tells whose exports have all been told and, with `transit`, which exporters this site reaches. Call it only after
   * `tell` has had every service. `hub`, if there is one, may name any site as an exporter.
   */
  tellExporters(scope: Scope, isComplete: boolean, hub: { offers: ReadonlyMap<string, unknown> } | undefined): void {
    const told = this.toldSites.get(scope.slice);
    const records = new Map<string, ExporterRecord>([[scope.site, { isComplete }]]);
    for (const { site, gatewayKey } of scope.transit ? scope.peers : []) {
      const isUp = this.distances.isUp(gatewayKey);
      const hasExports = this.peers.get(gatewayKey)?.isEmpty === false;
      // Each new round trip makes every peer call. It is worth that only if there is a service to choose a site for.
      const formerMs = hasExports || hub?.offers.size ? undefined : told?.get(site)?.roundTripMs;
      const reach = { isUp, roundTripMs: isUp ? (formerMs ?? this.distances.of(gatewayKey)) : undefined };
      // A site that exports nothing is left out, so that its outages cost the others no calls.
      const matters = (hub !== undefined || hasExports) && this.distances.of(gatewayKey) !== distancesMs.unknown;
      const isKnown = this.known.has(gatewayKey);
      if (matters || !isKnown) records.set(site, { isComplete: isKnown, ...(matters ? reach : {}) });
    }
    for (const site of new Set([...records.keys(), ...(told?.keys() ?? [])]))
      this.channel.tell(scope.slice, exportersTopic, site, records.get(site));
    // The other sites keep calling a dead exporter until they hear of it.
    if ([...records].some(([site, { isUp }]) => isUp === false && told?.get(site)?.isUp))
      this.channel.hurry(scope.slice);
    this.toldSites.set(scope.slice, records);
  }

  private goneFrom(scopes: ReadonlyMap<string, Scope>): [string, PeerOffers][] {
    return [...this.peers].filter(
      ([key, { slice, peer }]) =>
        !scopes.get(slice)?.peers.some(({ gatewayKey, site }) => gatewayKey === key && site === peer),
    );
  }

  private readPeer(slice: string, { site: peer, gatewayKey }: Peer, nowMs: number): Set<string> {
    const told = this.channel.heard(gatewayKey, servicesTopic);
    const changed = this.peers.has(gatewayKey) ? (this.unread.get(gatewayKey) ?? []) : told.keys();
    const offers = this.peers.get(gatewayKey) ?? new PeerOffers(slice, peer);
    this.peers.set(gatewayKey, offers);
    this.unread.delete(gatewayKey);
    const exporters = this.channel.heard(gatewayKey, exportersTopic);
    if (!this.distances.isUp(gatewayKey)) this.upSinceMs.delete(gatewayKey);
    else if (!this.upSinceMs.has(gatewayKey)) this.upSinceMs.set(gatewayKey, nowMs);
    const isMute = exporters.size === 0 && nowMs - (this.upSinceMs.get(gatewayKey) ?? nowMs) > patienceMs;
    // A relay leaves out the sites that it knows to export nothing.
    const isComplete = (site: string): boolean => isMute || (exporters.get(site)?.isComplete ?? exporters.has(peer));
    if (isComplete(peer)) this.known.add(gatewayKey);
    return offers.take(told, changed, isComplete);
  }

  /** A site's own word comes first, while a gateway to it works. */
  private isHeardByRelay({ peers, relay }: Scope, site: string): boolean {
    return site !== relay?.site && !peers.some((peer) => peer.site === site && this.distances.isUp(peer.gatewayKey));
  }

  distanceTo({ peers, relay }: Scope, site: string): number {
    const directMs = Math.min(
      ...peers.flatMap((peer) => (peer.site === site ? this.distances.of(peer.gatewayKey) : [])),
    );
    const relayMs = relay ? this.distances.of(relay.gatewayKey) : distancesMs.down;
    if (!relay || site === relay.site || directMs < distancesMs.unknown || relayMs === distancesMs.down)
      return directMs;
    const { isUp, roundTripMs = 0 } = this.channel.heard(relay.gatewayKey, exportersTopic).get(site) ?? {};
    if (isUp === undefined) return distancesMs.unknown;
    return isUp ? Math.min(distancesMs.unknown, relayMs + roundTripMs) : directMs;
  }
}
