import { once } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { digList, digText } from "../../native/parsing/dig.ts";
import { limits } from "../../native/parsing/limits.ts";
import { TimeSlice } from "../../native/timers/time-slice.ts";
import { ApiError } from "../kube/api.ts";
import { asObject } from "../kube/collection.ts";
import { GroupedWatch } from "../kube/grouped-watch.ts";
import { ObjectWriter } from "../kube/object-writer.ts";
import { pathOf, type KubeObject } from "../kube/objects.ts";
import { WorkQueue, type JobResult } from "../kube/work-queue.ts";
import { parseServiceId, type Placement, type Service, type ServiceView } from "../services/model.ts";
import type { Offer } from "../services/offer.ts";
import type { ImportMemory } from "../store/services.ts";
import { clusterLabel, exportLabel, hubKinds, type HubSource } from "./hub-source.ts";
import { exportConfigOf, exportNames, hubServiceId, isOurExport, readHubImport } from "./service-objects.ts";

const idle: JobResult = { hasWritten: false, problems: [] };

function trimImport({ metadata: { name, namespace, deletionTimestamp }, spec }: KubeObject): KubeObject {
  return { metadata: { name, namespace, deletionTimestamp }, spec };
}

/** The hub's side of services by name: it reads this cluster's WorkerServiceImports, and keeps its ServiceExportConfigs. */
export class HubServices {
  /** By the service's id, and then by site. Until the hub has been read, they are those of the last run. */
  readonly offers: Map<string, Record<string, Offer>>;
  private watches: Record<"imports" | "exports", GroupedWatch> | undefined;
  private readonly stale: Set<string>;
  /** By the service's id. */
  private readonly faults = new Map<string, Problem>();
  private readonly writer: ObjectWriter;
  private readonly queue: WorkQueue;
  /** Which lists have come, and which slices the hub has, as of the last `read`. */
  private standing = "";

  constructor(
    private readonly hub: HubSource,
    private stored: ImportMemory["hub"],
    private readonly view: ServiceView,
  ) {
    this.offers = new Map(stored);
    this.stale = new Set(stored.keys());
    this.writer = new ObjectWriter(hub.collections.api);
    this.queue = new WorkQueue(
      (id) => this.writeExport(id),
      (id, { message }) => {
        const { name, namespace } = parseServiceId(id);
        const text = `The hub refused its ServiceExportConfig, so KubeSlice's own workers do not learn of it: ${message}.`;
        return problem("report-failed", { object: `Service/${name}`, namespace }, text);
      },
      () => view.onProblems(),
    );
  }

  /** Whether the hub's offers are known. */
  get isLoaded(): boolean {
    return this.stored.size > 0 || (this.watches?.imports.isSettled ?? false);
  }

  /** Whether the hub has an export of this pod, or is about to. */
  get hasExports(): boolean {
    const watch = this.watches?.exports;
    if (!watch?.isInstalled) return false;
    return this.view.exportedIds().length > 0 || [...watch.all].some((object) => this.isOurs(object));
  }

  get problems(): Problem[] {
    const isRefused = this.watches?.exports.isForbidden === true && this.view.exportedIds().length > 0;
    const message =
      "The account may not list and watch serviceexportconfigs, so no export is on the hub. Grant that in its Role.";
    return [
      ...(isRefused ? [problem("api-refused", { object: "Hub" }, message)] : []),
      ...this.faults.values(),
      ...this.queue.problems,
    ];
  }

  /** Call this after each pass. The first call starts the watches. */
  follow(): void {
    const { collections, namespace, cluster } = this.hub;
    const selection = { namespace, labelSelector: `${clusterLabel}=${cluster}` };
    const grouping = { groupOf: hubServiceId, onChange: () => this.view.onChange() };
    this.watches ??= {
      imports: new GroupedWatch(
        collections.api,
        { ...selection, kind: hubKinds.serviceImport, trim: trimImport },
        { ...grouping, onGroup: (id) => this.stale.add(id) },
        this.stored.size > 0,
      ),
      exports: new GroupedWatch(
        collections.api,
        { ...selection, kind: hubKinds.serviceExport },
        { ...grouping, onGroup: (id) => this.queue.add(id) },
      ),
    };
  }

  /** Reads the imports that have changed. Returns the ids of those whose offers have. */
  async read(): Promise<string[]> {
    const { imports, exports } = this.watches ?? {};
    const slices = this.hub.own("config").map(({ spec }) => digText(spec, "sliceName"));
    const standing = [exports?.isInstalled, this.hub.isSynced, ...slices].join();
    if (standing !== this.standing) {
      this.publishAll();
      // `onlySlices` may have given this pod a slice, or taken one.
      for (const id of imports?.groupNames ?? []) this.stale.add(id);
    }
    this.standing = standing;
    const changed: string[] = [];
    const time = new TimeSlice();
    for (const id of imports?.isSynced ? [...this.stale] : []) {
      this.stale.delete(id);
      const offers = this.readImport(
        id,
        imports?.in(id).find(({ metadata }) => !metadata.deletionTimestamp),
      );
      if (!isDeepStrictEqual(offers, this.offers.get(id))) changed.push(id);
      if (offers) this.offers.set(id, offers);
      else this.offers.delete(id);
      await time.pause();
    }
    return changed;
  }

  /** This site's export of the service may have changed. */
  publish(id: string): void {
    const { exports } = this.watches ?? {};
    const isDue = this.queue.hasProblems(id) || (this.view.service(id)?.placement ?? exports?.in(id)[0]);
    if (exports?.isInstalled && isDue) this.queue.add(id);
  }

  publishAll(): void {
    for (const id of [...this.view.exportedIds(), ...(this.watches?.exports.groupNames ?? [])]) this.publish(id);
  }

  /** A standby only reads. One that takes over writes all that differs. */
  setWriting(isWriting: boolean): void {
    this.queue.setPaused(!isWriting);
    if (isWriting) this.publishAll();
  }

  /** Takes the active gateway's offers, unless the hub has been read. Returns the ids of those that have changed. */
  adopt(stored: ImportMemory["hub"]): string[] {
    if (this.watches?.imports.isSynced) return [];
    const ids = [...new Set([...stored.keys(), ...this.offers.keys()])];
    const changed = ids.filter((id) => !isDeepStrictEqual(stored.get(id), this.offers.get(id)));
    this.stored = stored;
    for (const id of changed) {
      const offers = stored.get(id);
      if (offers) this.offers.set(id, offers);
      else this.offers.delete(id);
      this.stale.add(id);
    }
    return changed;
  }

  stop(): void {
    this.queue.stop();
    for (const watch of Object.values(this.watches ?? {})) watch.stop();
  }

  /**
   * Deletes all of this pod's exports, as a slice cannot be deleted while one remains. Call it after `stop`. It lists
   * them again, since the watch has not seen the last writes.
   */
  async withdraw(signal: AbortSignal): Promise<void> {
    await Promise.race([this.queue.settled(), once(signal, "abort")]);
    const all = await this.listExports({ labelSelector: `${exportLabel}=${this.hub.cluster}` }, signal).catch(
      (error: unknown) => {
        if (!(error instanceof ApiError)) throw error;
        return [...(this.watches?.exports.all ?? [])];
      },
    );
    const ours = all.filter((object) => this.isOurs(object));
    await Promise.allSettled(ours.map((object) => this.writer.remove(hubKinds.serviceExport, object, signal)));
  }

  private async listExports(selector: Record<string, string>, signal?: AbortSignal): Promise<KubeObject[]> {
    const { collections, namespace } = this.hub;
    const path = `${pathOf(hubKinds.serviceExport, namespace)}?${new URLSearchParams(selector).toString()}`;
    return digList(await collections.api.call("GET", path, undefined, signal), "items").map(asObject);
  }

  private isOurs(object: KubeObject): boolean {
    const { hub } = this;
    return (
      hub.credentialsMatchCluster &&
      isOurExport(object, hub.cluster) &&
      hub.runsSlice(digText(object.spec, "sliceName"))
    );
  }

  private readImport(id: string, object: KubeObject | undefined): Record<string, Offer> | undefined {
    this.faults.delete(id);
    if (!object || !this.hub.runsSlice(parseServiceId(id).slice)) return undefined;
    const subject = { object: `${hubKinds.serviceImport.kind}/${object.metadata.name}`, namespace: this.hub.namespace };
    if (!this.offers.has(id) && this.offers.size >= limits.services) {
      this.faults.set(
        id,
        problem(
          "limit-exceeded",
          subject,
          `At most ${limits.services} services are imported from a hub. Remove some exports.`,
        ),
      );
      return undefined;
    }
    const { offers, isWhole } = readHubImport(object, this.hub.cluster);
    const message =
      "Some of its ports, endpoints or aliases are invalid or over the limits, and are left out. Correct the exports.";
    if (!isWhole) this.faults.set(id, problem("import-refused", subject, message));
    return Object.keys(offers).length > 0 ? offers : undefined;
  }

  /** An export that upstream's operator left for the same service is taken over. One that a person named is left alone. */
  private async writeExport(id: string): Promise<JobResult> {
    const { hub, view, writer } = this;
    const watch = this.watches?.exports;
    if (!watch?.isInstalled || !hub.credentialsMatchCluster) return idle;
    const service = view.service(id);
    const { slice, namespace, name } = parseServiceId(id);
    const isOnHub = hub.own("config").some(({ spec }) => digText(spec, "sliceName") === slice);
    const placement = isOnHub ? service?.placement : undefined;
    // Upstream's worker reads the first port of every import.
    const hasNoPort = placement?.offer.ports.length === 0;
    if (service && placement && !hasNoPort)
      return { ...idle, hasWritten: await this.putExport(id, service, placement, watch.in(id)) };
    const isGone = isOnHub ? view.knowsExports(slice) : hub.isSynced;
    const leftovers = watch
      .in(id)
      .filter((object) => isGone && this.isOurs(object) && !object.metadata.deletionTimestamp);
    for (const object of leftovers) await writer.remove(hubKinds.serviceExport, object);
    const message = "It has no port, which KubeSlice's own workers need, so it is not on the hub. List its ports.";
    const problems = hasNoPort ? [problem("export-refused", { object: `Service/${name}`, namespace }, message)] : [];
    return { hasWritten: leftovers.length > 0, problems };
  }

  /** Returns whether it has written. `watched` are the objects that the watch has for this service. */
  private async putExport(
    id: string,
    service: Service,
    placement: Placement,
    watched: readonly KubeObject[],
  ): Promise<boolean> {
    const { cluster, namespace } = this.hub;
    const fields = exportConfigOf(service, placement, cluster);
    const put = async (name: string, held: KubeObject | undefined): Promise<boolean> =>
      !held?.metadata.deletionTimestamp &&
      (await this.writer.put({ kind: hubKinds.serviceExport, namespace, name, fields }, held)) !== held;
    const [usual, spare] = exportNames(service, cluster);
    const held = watched.find(({ metadata }) => [usual, spare].includes(metadata.name));
    if (held) return put(held.metadata.name, held);
    try {
      return await put(usual, undefined);
    } catch (error) {
      if (!(error instanceof ApiError) || error.status !== 409) throw error;
      // Hyphens let two services share a name, also those of two clusters, and the watch has only this cluster's.
      const [holder] = await this.listExports({ fieldSelector: `metadata.name=${usual}` });
      if (!holder) throw error;
      const isSame = hubServiceId(holder) === id && digText(holder.spec, "sourceCluster") === cluster;
      return isSame ? put(usual, holder) : put(spare, undefined);
    }
  }
}
