import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../../native/collections/diff.ts";
import { problem, type Problem } from "../../../native/errors/problem.ts";
import type { Address } from "../../../native/net/address.ts";
import type { ApiError, KubeApi } from "../../kube/api.ts";
import { ObjectWriter } from "../../kube/object-writer.ts";
import { keyOf, type KubeObject } from "../../kube/objects.ts";
import { WorkQueue, type JobResult } from "../../kube/work-queue.ts";
import { serviceId, type LocalExport, type ServiceView } from "../../services/model.ts";
import type { Site } from "../../site/site.ts";
import { resolverNamespace, type NamespaceGroup } from "../../slices/namespaces.ts";
import type { ClusterMemory } from "../../store/services.ts";
import { sliceOwnerLabel } from "../pod-service.ts";
import type { Release } from "../release.ts";
import { kubeSliceExportStatus, mcsExportStatus } from "./conditions.ts";
import { exportKinds, ExportReader, type ReadResult } from "./export-reader.ts";
import { clusterIpOf, importKinds, ImportWriter } from "./import-writer.ts";
import { managedLabel, onboardedAnnotation, serviceKinds, type ServiceKind } from "./kinds.ts";
import { writeNamespace } from "./namespace-writer.ts";
import { ServiceWatches } from "./watches.ts";

export interface ClusterServicesParts {
  api: KubeApi;
  /** The namespace that this pod runs in. */
  home: string;
  release: Release | undefined;
  /** Undefined if no earlier run has left any. */
  stored: ClusterMemory | undefined;
  view: ServiceView;
}

const noMemory: ClusterMemory = {
  exports: new Map(),
  clusterIps: new Map(),
  podAddresses: new Map(),
  hasObjects: false,
};
const writtenKinds: ServiceKind[] = [...importKinds, "namespace", "policy"];
const idle: JobResult = { hasWritten: false, problems: [] };

/**
 * This cluster's side of services by name: it reads the exports and the pods, and writes the imports, the exports'
 * conditions, and the namespaces' labels and policies. A queue's key is a service's NAMESPACE/NAME, or a namespace.
 */
export class ClusterServices {
  private readonly stored: ClusterMemory;
  private readonly watches: ServiceWatches;
  private readonly reader: ExportReader;
  private readonly writer: ObjectWriter;
  private readonly queue: WorkQueue;
  private site: Site | undefined;
  /** By namespace. */
  private groups = new Map<string, NamespaceGroup>();
  /** The keys that have had a service in this run, and the uids of the objects that have been wanted in it. */
  private readonly imported = new Map<string, ReadonlySet<string | undefined>>();
  private hasObjects: boolean;
  private hasMemoryChanged = false;
  /** The last run's exports stand in for the lists, until those have first been read. */
  private reliesOnStored: boolean;
  /** Which watches had their lists when the queue was last filled. */
  private listedKinds = "";

  constructor(private readonly parts: ClusterServicesParts) {
    const { api, release, view } = parts;
    this.stored = parts.stored ?? noMemory;
    this.hasObjects = this.stored.hasObjects;
    this.reliesOnStored = parts.stored !== undefined;
    this.watches = new ServiceWatches(api, {
      onObject: (kind, group) => this.onObject(kind, group),
      onPod: (pod) => this.reader.touchPod(pod),
      onChange: () => view.onChange(),
    });
    this.reader = new ExportReader(this.watches, this.stored, (key) => this.publish(key));
    this.writer = new ObjectWriter(api, release && ((namespace) => release.ownerIn(namespace)));
    this.queue = new WorkQueue(
      (key) => (key.includes("/") ? this.writeService(key) : this.writeNamespace(key)),
      (key, error) => this.describeRefusal(key, error),
      () => view.onProblems(),
    );
  }

  /** Whether this cluster's exports are known, from the API server or from the last run. */
  get isLoaded(): boolean {
    return this.reliesOnStored || this.reader.hasReadAll;
  }

  get ids(): string[] {
    return [...this.reader.exports].map(([key, { slice }]) => serviceId(slice, key));
  }

  get memory(): ClusterMemory {
    const services = this.watches.of("service");
    const ours = [...(services?.all ?? [])].filter((service) => this.isOurs(service));
    const clusterIps = ours.flatMap((service) => {
      const address = clusterIpOf(service);
      return address ? [[keyOf(service), address] as const] : [];
    });
    const { exports, podAddresses } = this.reader;
    const { hasObjects } = this;
    return {
      exports,
      podAddresses,
      hasObjects,
      clusterIps: services?.isSynced ? new Map(clusterIps) : this.stored.clusterIps,
    };
  }

  get problems(): Problem[] {
    const forbidden = this.groups.size > 0 ? this.watches.forbidden : [];
    const message = `The account may not list and watch ${forbidden.join(", ")}, which a slice's namespaces need. Grant that in its ClusterRole.`;
    const faulty = [...this.reader.readings].filter(([, readings]) =>
      exportKinds.some((kind) => readings[kind]?.fault),
    );
    const faults = faulty.flatMap(([key, readings]) =>
      exportKinds.flatMap((kind) => {
        const fault = readings[kind]?.fault;
        const [namespace, name = ""] = key.split("/");
        return fault ? problem("export-refused", { object: `ServiceExport/${name}`, namespace }, fault.message) : [];
      }),
    );
    return [
      ...(forbidden.length > 0 ? [problem("api-refused", { object: "LocalCluster" }, message)] : []),
      ...faults,
      ...this.queue.problems,
    ];
  }

  exportOf(key: string): LocalExport | undefined {
    return this.reader.exports.get(key);
  }

  podAddresses(namespace: string): readonly Address[] {
    return this.reader.podAddresses.get(namespace) ?? [];
  }

  /** The address of one of our Services, by NAMESPACE/NAME. */
  clusterIp(key: string): Address | undefined {
    const services = this.watches.of("service");
    if (!services?.isSynced) return this.stored.clusterIps.get(key);
    const service = services.get(key);
    return service && this.isOurs(service) ? clusterIpOf(service) : undefined;
  }

  /** Starts and stops watches for the site. One with no namespace, and nothing left to remove, watches only exports. */
  follow(site: Site): void {
    const former = this.site;
    const { namespaceGroups, services, slices } = site;
    this.site = site;
    this.groups = new Map(namespaceGroups.flatMap((group) => group.members.map((name) => [name, group])));
    const guests = namespaceGroups.flatMap(({ isIsolated, allowed }) =>
      isIsolated ? [...allowed, resolverNamespace] : [],
    );
    const podNamespaces = distinct([...this.groups.keys(), ...guests]);
    this.setHasObjects(this.groups.size > 0 || (this.hasObjects && !this.isAllRemoved));
    const kinds = [
      ...(namespaceGroups.length > 0 || this.hasObjects ? exportKinds : []),
      ...(this.hasObjects ? writtenKinds : []),
    ];
    const hadKinds = [...this.stored.exports.values()].map(({ hubPorts }) =>
      hubPorts ? "kubeSliceExport" : "mcsExport",
    );
    this.watches.keep(kinds, podNamespaces, distinct(hadKinds));
    // With no attachment, a pod's label may still name the address that KubeSlice once gave it, which leads nowhere.
    const attached = slices.filter(({ attachment }) => attachment);
    const members = [...this.groups].map(
      ([name, { slice }]) =>
        [name, { slice, localSubnet: attached.find((one) => one.name === slice)?.localSubnet }] as const,
    );
    const scope = {
      members: new Map(members),
      slices: namespaceGroups.map(({ slice }) => slice),
      localSubnets: attached.flatMap(({ localSubnet }) => localSubnet ?? []),
      isAlone: services.onlySlices === undefined,
    };
    this.reader.follow(scope, podNamespaces);
    const essence = (one: Site | undefined): unknown => [
      one?.namespaceGroups.map((group) => ({ ...group, subject: undefined })),
      one?.services.isPartial,
      [...(one?.services.options ?? [])].map(([slice, { isolationEnabled }]) => [slice, isolationEnabled]),
    ];
    if (!isDeepStrictEqual(essence(former), essence(site))) this.publishAll();
  }

  /** Reads what the watches have brought. `hasChanged` says whether `memory` has. */
  async read(): Promise<ReadResult & { hasChanged: boolean }> {
    const listedKinds = [...exportKinds, ...writtenKinds]
      .map((kind) => [this.watches.of(kind)?.isSettled, this.watches.of(kind)?.isInstalled])
      .join();
    if (listedKinds !== this.listedKinds) this.publishAll();
    this.listedKinds = listedKinds;
    const result = await this.reader.read();
    if (this.reader.hasReadAll) this.reliesOnStored = false;
    const hasChanged = this.hasMemoryChanged || result.havePodsChanged || result.ids.length > 0;
    this.hasMemoryChanged = false;
    return { ...result, hasChanged };
  }

  /** The service of this NAMESPACE/NAME may have changed. */
  publish(key: string): void {
    const namespace = key.slice(0, key.indexOf("/"));
    const isHeld = importKinds.some((kind) =>
      this.watches
        .of(kind)
        ?.in(key)
        .some((object) => this.isOurs(object)),
    );
    const isKnown = isHeld || this.reader.readings.has(key) || this.queue.hasProblems(key);
    if (isKnown || this.serviceOf(namespace, key)) this.queue.add(key);
    this.parts.view.onProblems();
  }

  /** Only which of its sites are up may have changed. A headless service's objects show that, and KubeSlice's import. */
  publishReachability(key: string): void {
    const service = this.serviceOf(key.slice(0, key.indexOf("/")), key);
    if (service?.traits?.isHeadless || this.watches.of("kubeSliceImport")?.get(key)) this.publish(key);
  }

  publishAll(): void {
    const namespaces = this.watches.of("namespace")?.groupNames ?? [];
    for (const namespace of namespaces) this.queue.add(namespace);
    const held = importKinds.flatMap((kind) => this.watches.of(kind)?.groupNames ?? []);
    const wanted = [...this.groups].flatMap(([namespace, { slice }]) => this.parts.view.keysIn(slice, namespace));
    for (const key of new Set([...held, ...wanted, ...this.reader.readings.keys()])) this.publish(key);
  }

  /** A standby only reads. One that takes over writes all that differs. */
  setWriting(isWriting: boolean): void {
    this.queue.setPaused(!isWriting);
    this.imported.clear();
    if (isWriting) this.publishAll();
  }

  stop(): void {
    this.queue.stop();
    this.watches.keep([], []);
  }

  /** Whether the lists show nothing that was written here. */
  private get isAllRemoved(): boolean {
    const isLeft = (object: KubeObject): boolean =>
      this.isOurs(object) || object.metadata.annotations?.[onboardedAnnotation] !== undefined;
    return (
      this.watches.areSettled(...writtenKinds) &&
      !writtenKinds.some((kind) => [...(this.watches.of(kind)?.all ?? [])].some(isLeft))
    );
  }

  private setHasObjects(hasObjects: boolean): void {
    this.hasMemoryChanged ||= hasObjects !== this.hasObjects;
    this.hasObjects = hasObjects;
  }

  private isOurs({ metadata }: KubeObject): boolean {
    const cluster = metadata.labels?.[managedLabel];
    return cluster !== undefined && cluster === this.site?.cluster;
  }

  private serviceOf(namespace: string, key: string): ReturnType<ServiceView["service"]> {
    const group = this.groups.get(namespace);
    return group && this.parts.view.service(serviceId(group.slice, key));
  }

  private isImported(key: string): boolean {
    return this.serviceOf(key.slice(0, key.indexOf("/")), key)?.isImported ?? false;
  }

  /** False for another pod's slice, and while a slice or its namespaces may be missing only for a moment. */
  private mayUndo(slice: string | undefined): boolean {
    const { services, namespaceGroups = [] } = this.site ?? {};
    const group = namespaceGroups.find((one) => one.slice === slice);
    if (group) return !group.isPartial;
    if (services?.options.get(slice ?? "")?.isolationEnabled) return false;
    return services !== undefined && !services.isPartial && (services.onlySlices?.includes(slice ?? "") ?? true);
  }

  private onObject(kind: ServiceKind, group: string): void {
    if (kind === "namespace" || kind === "policy") {
      this.queue.add(group);
      // Its imports have waited for it.
      const slice = kind === "namespace" ? this.groups.get(group)?.slice : undefined;
      for (const key of slice === undefined ? [] : this.parts.view.keysIn(slice, group)) this.publish(key);
      return;
    }
    this.hasMemoryChanged ||= kind === "service" && (this.imported.has(group) || this.isImported(group));
    if (!kind.endsWith("Import")) this.reader.touch(group);
    this.publish(group);
  }

  private async writeNamespace(name: string): Promise<JobResult> {
    const { watches, site } = this;
    const namespace = watches.of("namespace")?.in(name)[0];
    if (!namespace || namespace.metadata.deletionTimestamp || site?.cluster === undefined) return idle;
    return writeNamespace(this.writer, {
      namespace,
      group: this.groups.get(name),
      policies: watches.of("policy")?.isSynced ? watches.of("policy")?.in(name) : undefined,
      cluster: site.cluster,
      home: { namespace: this.parts.home, label: site.services.podLabel },
      mayUndo: (slice) => this.mayUndo(slice),
    });
  }

  private async writeService(key: string): Promise<JobResult> {
    const hasReported = await this.writeConditions(key);
    const { watches, site } = this;
    const namespace = key.slice(0, key.indexOf("/"));
    const { cluster, services } = site ?? {};
    if (cluster === undefined || !watches.areSettled(...importKinds, "namespace"))
      return { ...idle, hasWritten: hasReported };
    const service = this.serviceOf(namespace, key);
    const slice = this.groups.get(namespace)?.slice;
    const [home] = watches.of("namespace")?.in(namespace) ?? [];
    const isWanted = service?.isImported && services?.podAddress && home && !home.metadata.deletionTimestamp;
    const formerly = this.imported.get(key);
    const job = new ImportWriter(watches, this.writer, {
      key,
      wanted: isWanted && services.podAddress ? { service, cluster, podAddress: services.podAddress } : undefined,
      isOurs: (object) => this.isOurs(object),
      // After a start, an import that is absent may only be still to be heard of. Deleting it would change its address.
      mayRemove: ({ metadata: { uid, labels } }) =>
        (formerly?.has(uid) ?? false) ||
        (slice !== undefined && labels?.[sliceOwnerLabel] === slice
          ? this.parts.view.knowsImports(slice)
          : this.mayUndo(labels?.[sliceOwnerLabel])),
    });
    await job.run();
    if (job.kept.size > 0) this.imported.set(key, job.kept);
    else this.imported.delete(key);
    return { hasWritten: hasReported || job.hasWritten, problems: job.problems };
  }

  /** Returns whether it has written. An export that the daemon has not worked out yet gets its status a moment later. */
  private async writeConditions(key: string): Promise<boolean> {
    const service = this.serviceOf(key.slice(0, key.indexOf("/")), key);
    let hasWritten = false;
    for (const kind of exportKinds) {
      const [object, reading] = [this.watches.of(kind)?.get(key), this.reader.readings.get(key)?.[kind]];
      if (!object || !reading || !this.reader.isRead(key)) continue;
      const status =
        kind === "mcsExport"
          ? mcsExportStatus(object, reading, service, Date.now())
          : kubeSliceExportStatus(object, reading, service);
      if ((await this.writer.patch(serviceKinds[kind], object, "/status", { status })) !== object) hasWritten = true;
    }
    return hasWritten;
  }

  private describeRefusal(key: string, { status, message }: ApiError): Problem {
    const [namespace = "", name] = key.split("/");
    const subject =
      name === undefined ? { object: `Namespace/${namespace}` } : { object: `Service/${name}`, namespace };
    const remedy =
      status === 403
        ? ` Bind the ClusterRole for imports in ${namespace}, as the chart's services.namespaces does.`
        : "";
    const isIsolated = name === undefined && /networkpolic/i.test(message) && this.groups.get(namespace)?.isIsolated;
    return problem(
      isIsolated ? "isolation-unenforced" : "report-failed",
      subject,
      `The API server refused a write: ${message}.${remedy}`,
    );
  }
}
