import { isDeepStrictEqual } from "node:util";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { digText } from "../../native/parsing/dig.ts";
import { limits } from "../../native/parsing/limits.ts";
import { TimeSlice } from "../../native/timers/time-slice.ts";
import { GroupedWatch } from "../kube/grouped-watch.ts";
import { ObjectWriter } from "../kube/object-writer.ts";
import type { KubeObject } from "../kube/objects.ts";
import { WorkQueue, type JobResult } from "../kube/work-queue.ts";
import { parseServiceId, type ServiceView } from "../services/model.ts";
import type { Offer } from "../services/offer.ts";
import type { ImportMemory } from "../store/services.ts";
import { clusterLabel, hubKinds, type HubSource } from "./hub-source.ts";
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
    private readonly stored: ImportMemory["hub"],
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

  get hasExports(): boolean {
    return [...(this.watches?.exports.all ?? [])].some((object) => this.isOurs(object));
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
    if (standing !== this.standing) this.publishAll();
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
    if (exports?.isInstalled && (this.view.service(id)?.placement ?? exports.in(id)[0])) this.queue.add(id);
  }

  publishAll(): void {
    for (const id of [...this.view.exportedIds(), ...(this.watches?.exports.groupNames ?? [])]) this.publish(id);
  }

  stop(): void {
    this.queue.stop();
    for (const watch of Object.values(this.watches ?? {})) watch.stop();
  }

  /** Deletes all of this pod's exports, as a slice cannot be deleted while one remains. Call it after `stop`. */
  async withdraw(signal: AbortSignal): Promise<void> {
    const ours = [...(this.watches?.exports.all ?? [])].filter((object) => this.isOurs(object));
    await Promise.allSettled(ours.map((object) => this.writer.remove(hubKinds.serviceExport, object, signal)));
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
    const { slice } = parseServiceId(id);
    const isOnHub = hub.own("config").some(({ spec }) => digText(spec, "sliceName") === slice);
    if (service?.placement && isOnHub) {
      const names = exportNames(service, hub.cluster);
      const held = watch.in(id).find(({ metadata }) => names.includes(metadata.name));
      if (held?.metadata.deletionTimestamp) return idle;
      const name = held?.metadata.name ?? (watch.get(`${hub.namespace}/${names[0]}`) ? names[1] : names[0]);
      const fields = exportConfigOf(service, service.placement, hub.cluster);
      return {
        ...idle,
        hasWritten:
          (await writer.put({ kind: hubKinds.serviceExport, namespace: hub.namespace, name, fields }, held)) !== held,
      };
    }
    const isGone = isOnHub ? view.knowsExports(slice) : hub.isSynced;
    const leftovers = watch
      .in(id)
      .filter((object) => isGone && this.isOurs(object) && !object.metadata.deletionTimestamp);
    for (const object of leftovers) await writer.remove(hubKinds.serviceExport, object);
    return { ...idle, hasWritten: leftovers.length > 0 };
  }
}
