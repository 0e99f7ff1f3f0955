import type { Problem } from "../../../native/errors/problem.ts";
import type { Address } from "../../../native/net/address.ts";
import type { Network } from "../../../native/net/network.ts";
import { Alarm } from "../../../native/timers/alarm.ts";
import { Loop } from "../../../native/timers/loop.ts";
import { TimeSlice } from "../../../native/timers/time-slice.ts";
import type { ClusterServices } from "../../cluster/services/cluster-services.ts";
import { DnsServer } from "../../dns/server.ts";
import { lookUpName, type Records } from "../../dns/zones.ts";
import type { HaRole } from "../../ha/election.ts";
import type { HubServices } from "../../hub/hub-services.ts";
import type { GatewayState } from "../../paths/state.ts";
import type { PeerChannel } from "../../peers/channel.ts";
import type { Changes } from "../../peers/inbox.ts";
import { exportersTopic } from "../../peers/service-topics.ts";
import { Catalog, type StoredLeases } from "../../services/catalog.ts";
import { parseServiceId, serviceId, type ServiceView } from "../../services/model.ts";
import type { Scope } from "../../services/scope.ts";
import type { Site } from "../../site/site.ts";
import type { Gateway } from "../../slices/model.ts";
import type { ImportMemory } from "../../store/services.ts";
import type { Store } from "../../store/store.ts";
import { admittedAddresses, Askers } from "./askers.ts";
import { Completeness, type CompleteSlices } from "./completeness.ts";
import { Distances } from "./distances.ts";
import { Exchange } from "./exchange.ts";
import { HeldAddresses } from "./held-addresses.ts";
import { MarkedNames, type Updated } from "./marked-names.ts";
import { Neighbours } from "./neighbours.ts";
import { Rerouter } from "./rerouter.ts";
import { Saver } from "./saver.ts";
import { scopesOf } from "./scopes.ts";
import { Translator } from "./translator.ts";

/** Round trips change, and addresses come free, without an event. */
const tickMs = 1000;
/** A run looks at every gateway, so at a large site the news of several share one. */
const pauseMsPerGateway = 1;
const retryMs = 10_000;
/** The most names that are worked out before the kernel gets them. */
const batchSize = 50;

export interface ServiceClients {
  cluster?: ClusterServices;
  hub?: HubServices;
}

export interface DirectoryParts {
  store: Store;
  channel: PeerChannel;
  /** Makes the clients of the API servers that the daemon has. */
  connect(view: ServiceView): ServiceClients;
  gatewayStates(): ReadonlyMap<string, GatewayState>;
  /** The status may have changed. */
  onChange(): void;
}

/**
 * Runs services by name. It has a loop of its own, which works out only the names that something has touched, and
 * gives each to the kernel, then to the peers, and then to the API servers. It starts no pass, and yields to probes.
 */
export class Directory {
  readonly catalog: Catalog;
  readonly dns: DnsServer;
  askers: Askers | undefined;
  private readonly clients: ServiceClients;
  private readonly distances = new Distances(performance.now());
  private readonly exchange: Exchange;
  private readonly translator = new Translator();
  private readonly neighbours = new Neighbours((slice, address) => this.giveUp(slice, address));
  private readonly addresses: HeldAddresses;
  private readonly marked = new MarkedNames();
  private readonly rerouter: Rerouter;
  private readonly completeness = new Completeness(performance.now());
  private readonly savers: Record<
    "leases" | "imports" | "exports",
    Pick<Saver<unknown>, "touch" | "flush" | "setPaused">
  >;
  private readonly loop = new Loop(() => this.run());
  private readonly tick = new Alarm(() => this.loop.request());
  private pausedUntilMs = 0;
  private applied: { site: Site; network: Network } | undefined;
  private followed: typeof this.applied;
  private scopes = new Map<string, Scope>();
  private retriedMs = performance.now();
  private leaseRevision: number;
  private isStandby = false;
  /** What the catalog and the exchange last took from the store. */
  private adopted: { leases: StoredLeases; imports: ImportMemory };

  constructor(private readonly parts: DirectoryParts) {
    const { store, channel } = parts;
    const catalog = new Catalog(store.leases.value, performance.now());
    this.catalog = catalog;
    this.adopted = { leases: store.leases.value, imports: store.imports.value };
    this.leaseRevision = catalog.leaseRevision;
    this.exchange = new Exchange(channel, this.distances, store.imports.value.peers);
    const { distances, exchange, marked } = this;
    this.rerouter = new Rerouter({ catalog, distances, exchange, marked, gatewayStates: () => parts.gatewayStates() });
    this.addresses = new HeldAddresses(catalog, this.translator, this.neighbours);
    this.clients = parts.connect({
      service: (id) => catalog.services.get(id),
      keysIn: (slice, namespace) => [...catalog.idsIn(slice, namespace)].map((id) => parseServiceId(id).key),
      exportedIds: () => [...catalog.services].flatMap(([id, { placement }]) => (placement ? id : [])),
      knowsExports: (slice) => this.completeness.slices.exports.has(slice),
      knowsImports: (slice) => this.completeness.slices.imports.has(slice),
      onChange: () => this.loop.request(),
      onProblems: () => parts.onChange(),
    });
    const { cluster, hub } = this.clients;
    const records: Records = { catalog, clusterIp: (key) => cluster?.clusterIp(key) };
    this.dns = new DnsServer((listener, source, name, type) => {
      const asker = this.askers?.of(listener, source);
      if (!asker || (asker.slices.length === 0 && !asker.isCluster))
        return { code: "REFUSED", answers: [], authorities: [] };
      const reply = lookUpName(name, type, asker, records);
      // Until a new pod has read its cluster, a name that it lacks may well exist.
      const isInDoubt = reply.code === "NXDOMAIN" && this.completeness.slices.exports.size < this.scopes.size;
      return isInDoubt ? { code: "SERVFAIL", answers: [], authorities: [] } : reply;
    });
    this.savers = {
      leases: new Saver(store.leases, 500, () => catalog.storedLeases(performance.now())),
      imports: new Saver(store.imports, 2000, () => ({ peers: this.exchange.stored, hub: hub?.offers ?? new Map() })),
      exports: new Saver(store.exports, 5000, () => cluster?.memory ?? store.exports.value),
    };
  }

  get problems(): Problem[] {
    const { cluster, hub } = this.clients;
    const others = [this.translator, this.dns, cluster, hub].flatMap((part) => part?.problems ?? []);
    return [...this.addresses.problemsIn(this.scopes), ...others];
  }

  get sources(): HeldAddresses["sources"] {
    return this.addresses.sources;
  }

  clusterIp(key: string): Address | undefined {
    return this.clients.cluster?.clusterIp(key);
  }

  /** Takes in a site whose filter is in the kernel. Resolves once the kernel also has its services. */
  follow(site: Site, network: Network): Promise<void> {
    this.applied = { site, network };
    return this.loop.settle();
  }

  /**
   * A standby works out the same services as the active gateway, from that one's leases and imports. It answers no ARP
   * for them, and leaves those two files alone.
   */
  setRole(role: HaRole): void {
    const isStandby = role === "standby";
    this.neighbours.setActive(!isStandby);
    if (isStandby === this.isStandby) return;
    this.isStandby = isStandby;
    for (const saver of [this.savers.leases, this.savers.imports]) saver.setPaused(isStandby);
    // What the peers have told will be out of date by the next takeover, and would replace the active gateway's word.
    if (isStandby) this.parts.channel.forget();
    // A gateway that takes over has heard no peer yet, like one that starts.
    const startMs = isStandby ? Infinity : performance.now();
    this.distances.restart(startMs);
    this.completeness.restart(startMs);
    this.loop.request();
  }

  /** Call this on a standby, when the store has got the active gateway's leases or imports. */
  adoptStored(): void {
    const { catalog, marked } = this;
    const [leases, imports] = [this.parts.store.leases.value, this.parts.store.imports.value];
    if (leases !== this.adopted.leases) {
      catalog.adopt(leases, performance.now());
      marked.markStale(catalog.services.keys());
    }
    if (imports !== this.adopted.imports)
      marked.markStale([...this.exchange.adopt(imports.peers), ...(this.clients.hub?.adopt(imports.hub) ?? [])]);
    this.adopted = { leases, imports };
    this.loop.request();
  }

  /** A gateway may have come up or gone down. */
  onSteered(): void {
    this.rerouter.hasSteered = true;
    if (this.isInUse) this.tick.ringBy(this.pausedUntilMs);
  }

  onRead({ key, slice }: Gateway, changes: Changes): void {
    this.exchange.onRead(key, changes);
    if (changes.has(exportersTopic.name)) this.rerouter.onExportersChanged(slice);
    this.tick.ringBy(this.pausedUntilMs);
  }

  /** Leaves the kernel's sets as they are, and saves the state. */
  async stop(): Promise<void> {
    await this.loop.stop();
    this.tick.stop();
    this.dns.serve([]);
    this.neighbours.stop();
    for (const saver of Object.values(this.savers)) saver.flush();
    await this.translator.stop();
  }

  private get isInUse(): boolean {
    return (
      this.catalog.services.size > 0 || [...this.scopes.values()].some(({ transit, hasSets }) => transit || hasSets)
    );
  }

  private giveUp(slice: string, address: Address): void {
    this.catalog.avoid(slice, address);
    this.marked.markStale([...this.catalog.services].flatMap(([id, service]) => (service.slice === slice ? id : [])));
    this.loop.request();
  }

  private async run(): Promise<void> {
    const { applied, catalog } = this;
    if (!applied) return;
    this.pausedUntilMs = performance.now() + pauseMsPerGateway * applied.site.gateways.length;
    const isNew = applied !== this.followed;
    this.followed = applied;
    if (isNew) this.followSite(applied.site, applied.network);
    await this.readInputs(applied.site, isNew);
    // What arrives while the names are worked out is not in them, so this is judged first.
    const complete = this.judgeCompleteness(applied.site);
    const updated = await this.updateNames();
    const hadWork = updated.changed.size + updated.rerouted.size > 0;
    if (hadWork || isNew) this.addresses.update(applied.site, applied.network, this.scopes);
    await this.translator.write(true);
    // No query is answered before the stored names are back.
    if (isNew) this.dns.serve(applied.site.services.listeners);

    const hasGrown = this.completeness.accept(complete);
    for (const scope of this.scopes.values())
      this.exchange.tellExporters(scope, complete.exports.has(scope.slice), this.clients.hub);
    await this.publish(updated);
    if (hasGrown) for (const client of [this.clients.cluster, this.clients.hub]) client?.publishAll();
    if (catalog.leaseRevision !== this.leaseRevision) this.savers.leases.touch();
    this.leaseRevision = catalog.leaseRevision;
    if (hadWork) this.parts.onChange();
    if (this.isInUse || this.translator.problems.length > 0) this.tick.ringBy(performance.now() + tickMs);
  }

  private followSite(site: Site, network: Network): void {
    const { cluster, hub } = this.clients;
    const former = this.scopes;
    this.scopes = scopesOf(site, network, former);
    this.translator.follow(site);
    cluster?.follow(site);
    hub?.follow();
    const changed = [...former.keys(), ...this.scopes.keys()].filter(
      (slice) => former.get(slice) !== this.scopes.get(slice),
    );
    if (changed.length === 0) return;
    const named = [...this.scopes.values()].flatMap(({ slice, named }) =>
      [...named.keys()].map((key) => serviceId(slice, key)),
    );
    const ids = [
      ...this.catalog.services.keys(),
      ...named,
      ...(cluster?.ids ?? []),
      ...this.exchange.ids,
      ...(hub?.offers.keys() ?? []),
    ];
    this.marked.markStale(ids.filter((id) => changed.includes(parseServiceId(id).slice)));
  }

  /** Takes in what the gateways, the peers and the API servers have to say, and marks the names that it touches. */
  private async readInputs(site: Site, isNew: boolean): Promise<void> {
    const { marked, savers, scopes } = this;
    const { cluster, hub } = this.clients;
    const local = await cluster?.read();
    if (local?.hasChanged) savers.exports.touch();
    if (isNew || local?.havePodsChanged) this.admitPods(site);

    const nowMs = performance.now();
    this.followDistances(nowMs);
    const remote = [...this.exchange.read(scopes, nowMs), ...((await hub?.read()) ?? [])];
    if (remote.length > 0) savers.imports.touch();
    marked.markStale([...(local?.ids ?? []), ...remote]);
    if (nowMs - this.retriedMs < retryMs) return;
    this.retriedMs = nowMs;
    marked.markStale(this.catalog.problems.keys());
  }

  private followDistances(nowMs: number): void {
    this.rerouter.review(this.scopes, this.followed?.site.gatewayPaths.keys() ?? [], nowMs);
  }

  private admitPods(site: Site): void {
    const podAddresses = (namespace: string): readonly Address[] => this.clients.cluster?.podAddresses(namespace) ?? [];
    this.askers = new Askers(site, podAddresses);
    for (const group of site.namespaceGroups)
      this.translator.setAdmitted(group.slice, group.isIsolated ? admittedAddresses(group, podAddresses) : []);
  }

  private judgeCompleteness({ services }: Site): CompleteSlices {
    const { cluster, hub } = this.clients;
    const progress = {
      isClusterLoaded: cluster?.isLoaded === true,
      isSitePartial: services.isPartial,
      hasHeardAll: (scope: Scope) => this.exchange.hasHeardAll(scope) && hub?.isLoaded !== false,
    };
    return this.completeness.judge(this.scopes.values(), progress, performance.now());
  }

  /** Returns the ids that it has worked out. The kernel gets a name first, so that nobody is told of a closed port. */
  private async updateNames(): Promise<Updated> {
    const { catalog, exchange, translator } = this;
    const { cluster, hub } = this.clients;
    const time = new TimeSlice();
    const updated: Updated = { changed: new Set(), rerouted: new Set() };
    let ids = this.marked.take([], updated);
    while (ids.length > 0) {
      const batch = ids.splice(0, batchSize).map((id) => ({ id, ...parseServiceId(id) }));
      for (const { id, slice, key } of batch) {
        const scope = this.scopes.get(slice);
        const former = catalog.services.get(id);
        const remote = scope ? exchange.offersOf(scope, key, hub?.offers.get(id) ?? {}) : [];
        const service = catalog.update(id, { scope, exported: cluster?.exportOf(key), remote }, performance.now());
        translator.setService(slice, id, service, former);
        await time.pause();
      }
      await translator.write(false);
      for (const { id, slice, key } of batch) {
        exchange.tell(slice, key, this.scopes.get(slice), catalog.services.get(id)?.placement?.offer);
        await time.pause();
      }
      // A failover does not wait for the rest.
      if (!this.rerouter.hasSteered) continue;
      this.followDistances(performance.now());
      ids = this.marked.take(ids, updated);
    }
    return updated;
  }

  /** This comes last, as the work of the API servers' writers would slow a failover and a start. */
  private async publish({ changed, rerouted }: Updated): Promise<void> {
    const { cluster, hub } = this.clients;
    const time = new TimeSlice();
    for (const id of rerouted) cluster?.publishReachability(parseServiceId(id).key);
    for (const id of changed) {
      cluster?.publish(parseServiceId(id).key);
      hub?.publish(id);
      await time.pause();
    }
  }
}
