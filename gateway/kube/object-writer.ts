import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { ApiError, type KubeApi } from "./api.ts";
import { pathOf, type Kind, type KubeObject } from "./objects.ts";
import { asObject } from "./collection.ts";
import { projection } from "./publisher.ts";

/** Our fields of an object, as a merge patch: null stands for a field that must be absent. */
export interface Wanted {
  kind: Kind;
  namespace?: string;
  name: string;
  fields: { metadata?: object } & Record<string, unknown>;
}

function withoutNulls(value: unknown): unknown {
  return JSON.parse(JSON.stringify(value, (_, inner: unknown) => inner ?? undefined));
}

/** Creates, patches and deletes single objects, and only where they differ. Every failure is an ApiError. */
export class ObjectWriter {
  /** By uid and part: a patch, and what the server kept of it. An older CRD prunes fields, which must not be sent for ever. */
  private readonly pruned = new Map<string, string>();

  /** `ownerIn` gives the owner reference for a new object, if there is one. */
  constructor(
    private readonly api: KubeApi,
    private readonly ownerIn: (namespace: string) => Promise<object | undefined> = () => Promise.resolve(undefined),
  ) {}

  /** Creates the object, or patches `held`. Returns it as the server has it, which is `held` if nothing was written. */
  async put({ kind, namespace, name, fields }: Wanted, held: KubeObject | undefined): Promise<KubeObject> {
    if (held) return this.patch(kind, held, "", fields);
    const owner = await this.ownerIn(namespace ?? "");
    const metadata = { ...fields.metadata, name, ownerReferences: owner && [owner] };
    const body = withoutNulls({ apiVersion: kind.apiVersion, kind: kind.kind, ...fields, metadata });
    const created = asObject(await this.api.call("POST", pathOf(kind, namespace), body));
    this.notePruning(`${created.metadata.uid ?? ""} `, JSON.parse(JSON.stringify(fields)), created);
    return created;
  }

  /** With `held`'s version, the server refuses the patch if the object has changed, and so perhaps its owner. */
  async patch(kind: Kind, held: KubeObject, part: "" | "/status", fields: Wanted["fields"]): Promise<KubeObject> {
    const { name, namespace, uid = "", resourceVersion } = held.metadata;
    const patch = JSON.parse(JSON.stringify(fields)) as Wanted["fields"];
    const current = projection(held, patch);
    const key = `${uid} ${part}`;
    if (isDeepStrictEqual(current, patch) || this.pruned.get(key) === digestOf(patch, current)) return held;
    const body = { ...patch, metadata: { ...patch.metadata, resourceVersion } };
    const patched = asObject(await this.api.call("PATCH", pathOf(kind, namespace, name) + part, body));
    this.notePruning(key, patch, patched);
    return patched;
  }

  /** Deletes that very object, and no other that has taken its name. */
  async remove(
    kind: Kind,
    { metadata: { name, namespace, uid = "" } }: KubeObject,
    signal?: AbortSignal,
  ): Promise<void> {
    for (const part of ["", "/status"]) this.pruned.delete(`${uid} ${part}`);
    try {
      await this.api.call("DELETE", pathOf(kind, namespace, name), { preconditions: { uid } }, signal);
    } catch (error) {
      if (!(error instanceof ApiError) || error.status !== 404) throw error;
    }
  }

  private notePruning(key: string, patch: unknown, result: KubeObject): void {
    const kept = projection(result, patch);
    if (isDeepStrictEqual(kept, patch)) this.pruned.delete(key);
    else this.pruned.set(key, digestOf(patch, kept));
  }
}

function digestOf(patch: unknown, kept: unknown): string {
  return hash("sha1", JSON.stringify([patch, kept]));
}
