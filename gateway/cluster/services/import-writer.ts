import { problem, type Problem } from "../../../native/errors/problem.ts";
import type { Address } from "../../../native/net/address.ts";
import { dig } from "../../../native/parsing/dig.ts";
import * as field from "../../../native/parsing/fields.ts";
import type { ObjectWriter, Wanted } from "../../kube/object-writer.ts";
import type { KubeObject } from "../../kube/objects.ts";
import type { JobResult } from "../../kube/work-queue.ts";
import {
  kubeSliceImportStatus,
  mcsImportStatus,
  wantedEndpointSlices,
  wantedKubeSliceImport,
  wantedMcsImport,
  wantedServices,
  type Import,
} from "./import-objects.ts";
import { serviceKinds } from "./kinds.ts";
import type { ServiceWatches } from "./watches.ts";

export const importKinds = ["service", "endpointSlice", "mcsImport", "kubeSliceImport"] as const;
type ImportKind = (typeof importKinds)[number];

export interface ImportJob {
  /** NAMESPACE/NAME. */
  key: string;
  /** Undefined if nothing is to be imported under that name. */
  wanted: Omit<Import, "clusterIps"> | undefined;
  isOurs: (object: KubeObject) => boolean;
  /** Whether one of our objects that is not wanted may be deleted. */
  mayRemove: (object: KubeObject) => boolean;
}

export function clusterIpOf(service: KubeObject | undefined): Address | undefined {
  return field.ipv4Address.safeParse(dig(service?.spec, "clusterIP")).data;
}

/** Brings one import's objects up to date. An object that is not ours is never written, and is a problem. */
export class ImportWriter implements JobResult {
  hasWritten = false;
  readonly problems: Problem[] = [];
  /** The uids of the objects that are wanted. */
  readonly kept = new Set<string | undefined>();

  constructor(
    private readonly watches: ServiceWatches,
    private readonly writer: ObjectWriter,
    private readonly job: ImportJob,
  ) {}

  async run(): Promise<void> {
    const { key, wanted, isOurs, mayRemove } = this.job;
    if (wanted) await this.putAll(wanted);
    for (const kind of importKinds.toReversed())
      for (const object of this.watches.of(kind)?.in(key) ?? []) {
        const { uid, deletionTimestamp } = object.metadata;
        if (this.kept.has(uid) || deletionTimestamp || !isOurs(object) || !mayRemove(object)) continue;
        this.hasWritten = true;
        await this.writer.remove(serviceKinds[kind], object);
      }
  }

  private async putAll(wanted: NonNullable<ImportJob["wanted"]>): Promise<void> {
    const clusterIps = new Map<string, Address>();
    const ours = new Set<string>();
    const one = { ...wanted, clusterIps };
    for (const service of wantedServices(one)) {
      const object = await this.putService(service);
      const clusterIp = clusterIpOf(object);
      if (object) ours.add(service.name);
      if (clusterIp) clusterIps.set(service.name, clusterIp);
    }
    for (const slice of wantedEndpointSlices(one, ours))
      await this.put("endpointSlice", slice, { addressType: "IPv4" });
    const mcs = await this.put("mcsImport", wantedMcsImport(one, this.watches.of("mcsImport")?.get(this.job.key)));
    if (mcs) await this.putStatus("mcsImport", mcs, mcsImportStatus(one, mcs, Date.now()));
    const kubeSlice = await this.put("kubeSliceImport", wantedKubeSliceImport(one));
    if (kubeSlice) await this.putStatus("kubeSliceImport", kubeSlice, kubeSliceImportStatus(one));
  }

  /** A Service cannot gain or lose its address, so one whose import has changed its type is left to be deleted. */
  private async putService(wanted: Wanted): Promise<KubeObject | undefined> {
    const held = this.watches.of("service")?.get(`${wanted.namespace ?? ""}/${wanted.name}`);
    const isHeadless = (object: unknown): boolean => dig(object, "spec", "clusterIP") === "None";
    if (held && this.job.isOurs(held) && isHeadless(held) !== isHeadless(wanted.fields)) return undefined;
    // A slice is IPv4, whichever family the cluster prefers.
    return this.put("service", wanted, { spec: { ...(wanted.fields.spec as object), ipFamilies: ["IPv4"] } });
  }

  /** `fixed` are the fields that are given only to a new object. Returns undefined if it cannot be written. */
  private async put(kind: ImportKind, wanted: Wanted, fixed: object = {}): Promise<KubeObject | undefined> {
    const watch = this.watches.of(kind);
    const { namespace = "", name } = wanted;
    const held = watch?.get(`${namespace}/${name}`);
    if (!watch?.isInstalled || held?.metadata.deletionTimestamp) return undefined;
    if (held && !this.job.isOurs(held)) {
      const message = `The import ${this.job.key} needs this name, and the object is not slicegate's, so it is left alone. Rename or delete it.`;
      this.problems.push(problem("import-refused", { object: `${wanted.kind.kind}/${name}`, namespace }, message));
      return undefined;
    }
    const object = await this.writer.put(held ? wanted : { ...wanted, fields: { ...wanted.fields, ...fixed } }, held);
    this.hasWritten ||= object !== held;
    this.kept.add(object.metadata.uid);
    return object;
  }

  private async putStatus(kind: ImportKind, object: KubeObject, status: object): Promise<void> {
    if ((await this.writer.patch(serviceKinds[kind], object, "/status", { status })) !== object) this.hasWritten = true;
  }
}
