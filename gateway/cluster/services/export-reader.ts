import { isDeepStrictEqual } from "node:util";
import type { Address, Prefix } from "../../../native/net/address.ts";
import { digText } from "../../../native/parsing/dig.ts";
import { limits } from "../../../native/parsing/limits.ts";
import { TimeSlice } from "../../../native/timers/time-slice.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { serviceId, type LocalExport } from "../../services/model.ts";
import { isWithin, rangeOf, toNumber } from "../../services/ranges.ts";
import type { ClusterMemory } from "../../store/services.ts";
import { isAnothers } from "./conditions.ts";
import { readKubeSliceExport, readMcsExport, selectorOf, type Reading } from "./exports.ts";
import { managedLabel, type EndpointFacts, type PodFacts } from "./kinds.ts";
import type { ServiceWatches } from "./watches.ts";

export const exportKinds = ["mcsExport", "kubeSliceExport"] as const;
export type ExportKind = (typeof exportKinds)[number];
export type Readings = Partial<Record<ExportKind, Reading>>;

/** Past this many changed pods of a namespace, reading all its selectors again is quicker than finding theirs. */
const mostPodsTraced = 32;

export interface ExportScope {
  /** By namespace. */
  members: ReadonlyMap<string, { slice: string; localSubnet: Prefix | undefined }>;
  slices: readonly string[];
  /** This site's part of each slice. */
  localSubnets: readonly Prefix[];
  /** No other pod of this cluster runs a slice, so an export outside all of ours is in none. */
  isAlone: boolean;
}

export interface ReadResult {
  /** The services whose exports have changed. */
  ids: string[];
  havePodsChanged: boolean;
}

/** Keeps this cluster's exports and its pods' addresses. Until a watch has its list, those of the last run stay. */
export class ExportReader {
  /** By NAMESPACE/NAME. */
  readonly exports: Map<string, LocalExport>;
  /** Of each ServiceExport that is ours to report on. */
  readonly readings = new Map<string, Readings>();
  readonly podAddresses: Map<string, Address[]>;
  /** The last `read` had all the lists. One that has come since is not in `exports` yet. */
  hasReadAll = false;
  private scope: ExportScope = { members: new Map(), slices: [], localSubnets: [], isAlone: false };
  private readonly stale = new Set<string>();
  /** By namespace. */
  private readonly changedPods = new Map<string, KubeObject[]>();

  constructor(
    private readonly watches: ServiceWatches,
    stored: ClusterMemory,
    private readonly onRead: (key: string) => void,
  ) {
    this.exports = new Map(stored.exports);
    this.podAddresses = new Map(stored.podAddresses);
  }

  /** Whether the lists that the exports are made from have all come. */
  get isListed(): boolean {
    const { watches } = this;
    const namespaces = [...this.scope.members.keys()];
    return (
      watches.areSettled(...exportKinds) &&
      (namespaces.length === 0 || watches.areSettled("service", "endpointSlice")) &&
      namespaces.every((namespace) => watches.podsIn(namespace)?.isSettled)
    );
  }

  isRead(key: string): boolean {
    return this.isListed && !this.stale.has(key);
  }

  follow(scope: ExportScope, podNamespaces: readonly string[]): void {
    for (const namespace of this.podAddresses.keys())
      if (!podNamespaces.includes(namespace)) this.podAddresses.delete(namespace);
    for (const namespace of podNamespaces)
      if (!this.watches.podsIn(namespace)?.isSynced) this.changedPods.set(namespace, []);
    if (isDeepStrictEqual(scope, this.scope)) return;
    this.scope = scope;
    for (const namespace of podNamespaces) if (!this.changedPods.has(namespace)) this.changedPods.set(namespace, []);
    for (const key of [...this.exports.keys(), ...this.exportKeys()]) this.stale.add(key);
  }

  /** An object of this service has changed. */
  touch(key: string): void {
    if (this.readings.has(key) || exportKinds.some((kind) => this.watches.of(kind)?.get(key))) this.stale.add(key);
  }

  touchPod(pod: KubeObject): void {
    const { namespace = "" } = pod.metadata;
    const pods = this.changedPods.get(namespace) ?? [];
    pods.push(pod);
    this.changedPods.set(namespace, pods);
  }

  /** Reads again what has changed. It yields now and then. */
  async read(): Promise<ReadResult> {
    const havePodsChanged = this.readPods();
    const ids: string[] = [];
    const time = new TimeSlice();
    const { isListed } = this;
    for (const key of isListed ? [...this.stale] : []) {
      this.stale.delete(key);
      const [former, readings] = [this.exports.get(key), this.readExports(key)];
      const exported = readings.mcsExport?.exported ?? readings.kubeSliceExport?.exported;
      if (Object.keys(readings).length > 0) this.readings.set(key, readings);
      else this.readings.delete(key);
      if (!isDeepStrictEqual(former, exported)) {
        if (exported) this.exports.set(key, exported);
        else this.exports.delete(key);
        ids.push(...[former, exported].flatMap((one) => (one ? serviceId(one.slice, key) : [])));
      } else this.onRead(key);
      await time.pause();
    }
    this.hasReadAll = isListed;
    return { ids, havePodsChanged };
  }

  private exportKeys(): string[] {
    return exportKinds.flatMap((kind) => this.watches.of(kind)?.groupNames ?? []);
  }

  /** Returns whether any namespace's addresses have changed. */
  private readPods(): boolean {
    let hasChanged = false;
    for (const [namespace, pods] of this.changedPods) {
      const watch = this.watches.podsIn(namespace);
      if (watch && !watch.isSynced) continue;
      this.changedPods.delete(namespace);
      if (!watch) continue;
      const [former, addresses] = [this.podAddresses.get(namespace), this.addressesOf(watch.all)];
      hasChanged ||= former?.length !== addresses.length || addresses.some((one, index) => one !== former[index]);
      this.podAddresses.set(namespace, addresses);
      this.touchExportsOf(namespace, pods);
    }
    return hasChanged;
  }

  /** This goes through thousands of pods whenever one changes. */
  private addressesOf(pods: Iterable<KubeObject>): Address[] {
    const inSlices = this.scope.localSubnets.map(rangeOf);
    const addresses: Address[] = [];
    for (const { data } of pods) {
      const { address, others } = data as PodFacts;
      if (address) addresses.push(address);
      // A pod's owner can write any address into its labels, so only one in a slice counts.
      for (const other of others) if (isWithin(inSlices, toNumber(other))) addresses.push(other);
    }
    return addresses;
  }

  /** A Service's own endpoints tell of its pods, but for their addresses in the slice. */
  private touchExportsOf(namespace: string, pods: readonly KubeObject[]): void {
    const isMany = pods.length > mostPodsTraced;
    const keysOf = (kind: ExportKind): string[] =>
      this.watches.of(kind)?.groupNames.filter((key) => key.startsWith(`${namespace}/`)) ?? [];
    const attached = new Set<string | undefined>(
      pods.flatMap(({ metadata, data }) => ((data as PodFacts).others.length > 0 ? metadata.name : [])),
    );
    const listsOne = ({ data = [] }: KubeObject): boolean =>
      (data as EndpointFacts[]).some(({ pod }) => attached.has(pod));
    for (const key of attached.size > 0 ? keysOf("mcsExport") : [])
      if (this.watches.of("endpointSlice")?.in(key).some(listsOne)) this.stale.add(key);
    for (const key of keysOf("kubeSliceExport")) {
      const object = this.watches.of("kubeSliceExport")?.get(key);
      const selects = object && selectorOf(object);
      if (isMany || (selects && pods.some(selects))) this.stale.add(key);
    }
  }

  private readExports(key: string): Readings {
    const { watches, scope } = this;
    const [mcs, kubeSlice] = exportKinds
      .map((kind) => watches.of(kind)?.get(key))
      .map((one) => (one?.metadata.deletionTimestamp ? undefined : one));
    const namespace = key.slice(0, key.indexOf("/"));
    const place = scope.members.get(namespace);
    const refuse = (reason: string, message: string): Reading => ({ fault: { reason, message } });
    if (!place) {
      // Another implementation of either API may serve the namespaces that are in none of our slices.
      const outside = refuse(
        "NotInSlice",
        `Its namespace is in no slice. Add ${namespace} to a slice's namespaces, or to applicationNamespaces on the hub.`,
      );
      return {
        ...(mcs && scope.isAlone && scope.slices.length > 0 && !isAnothers(mcs) ? { mcsExport: outside } : {}),
        ...(scope.slices.includes(digText(kubeSlice?.spec, "slice") ?? "") ? { kubeSliceExport: outside } : {}),
      };
    }
    const isTheirs = ({ metadata }: KubeObject): boolean => metadata.labels?.[managedLabel] === undefined;
    const pods = watches.podsIn(namespace);
    const readings: Readings = {};
    if (mcs) {
      const service = watches.of("service")?.in(key).find(isTheirs);
      const slices = watches.of("endpointSlice")?.in(key).filter(isTheirs) ?? [];
      readings.mcsExport = readMcsExport(mcs, place, service, slices, (name) => pods?.get(`${namespace}/${name}`));
    }
    if (kubeSlice)
      readings.kubeSliceExport = readings.mcsExport?.exported
        ? refuse(
            "Duplicate",
            "A ServiceExport of multicluster.x-k8s.io has the same name, and is the one in use. Delete one.",
          )
        : readKubeSliceExport(kubeSlice, place, pods?.all ?? []);
    if (this.exports.has(key) || this.exports.size < limits.services) return readings;
    const tooMany = refuse(
      "TooMany",
      `A site exports at most ${limits.services} services. Delete some, and then change this one.`,
    );
    return Object.fromEntries(Object.keys(readings).map((kind) => [kind, tooMany]));
  }
}
