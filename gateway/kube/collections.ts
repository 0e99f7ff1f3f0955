import { isDeepStrictEqual } from "node:util";
import { secretAnnotation } from "../../cnf/ipsec/credentials.ts";
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { revocationAnnotation } from "../credentials/revocation.ts";
import type { KubeApi } from "./api.ts";
import { Collection, type Selection } from "./collection.ts";
import { keyOf, type Kind, type KubeObject } from "./objects.ts";
import { toResources, apiKeyPrefix } from "./resources.ts";

const readAnnotations = ["slicegate/order", revocationAnnotation, secretAnnotation];

/**
 * The fields of an object that affect the gateway. Status and heartbeats are left out, so that their changes cause no
 * pass and no write to disk.
 */
function relevantFieldsOf({ kind, apiVersion }: Kind, { metadata, spec, data }: KubeObject): object {
  const { name, namespace, uid, generation, creationTimestamp, labels, annotations } = metadata;
  const read = Object.entries(annotations ?? {}).filter(([key]) => readAnnotations.includes(key));
  const kept = {
    name,
    namespace,
    uid,
    generation,
    creationTimestamp,
    labels,
    annotations: read.length > 0 ? Object.fromEntries(read) : undefined,
  };
  return JSON.parse(JSON.stringify({ apiVersion, kind, metadata: kept, spec, data })) as object;
}

/**
 * The watches on one API server, by keys that the caller chooses. Until a watch has synced, its resources come from the
 * state directory.
 */
export class Collections {
  private readonly watched = new Map<string, Collection>();
  /** Each object's resources, cached so that a change to one object does not convert all others again. */
  private readonly converted = new WeakMap<KubeObject, Resource[]>();
  private readonly lastRead = new WeakMap<Collection, string>();
  /** Each collection's resources, as last known. It is what the state directory keeps. */
  readonly lastGood: Map<string, Resource[]>;

  constructor(
    readonly api: KubeApi,
    private readonly onChange: (key: string) => void,
    stored: ReadonlyMap<string, Resource[]>,
  ) {
    this.lastGood = new Map([...stored].filter(([key]) => key.startsWith(this.storeKey(""))));
  }

  /** Among the keys that start with `prefix`, starts the watches in `wanted`, and stops and forgets all others. */
  keep(prefix: string, wanted: ReadonlyMap<string, Selection>): void {
    for (const [key, collection] of this.watched) {
      if (!key.startsWith(prefix) || wanted.has(key)) continue;
      collection.stop();
      this.watched.delete(key);
    }
    for (const stored of this.lastGood.keys()) {
      const key = stored.slice(this.storeKey("").length);
      if (key.startsWith(prefix) && !wanted.has(key)) this.lastGood.delete(stored);
    }
    for (const [key, selection] of wanted) {
      const hadItems = (this.lastGood.get(this.storeKey(key)) ?? []).length > 0;
      if (!this.watched.has(key))
        this.watched.set(key, new Collection(this.api, selection, () => this.onChange(key), hadItems));
    }
  }

  get(key: string): Collection | undefined {
    return this.watched.get(key);
  }

  under(prefix: string): Collection[] {
    return [...this.watched].filter(([key]) => key.startsWith(prefix)).map(([, collection]) => collection);
  }

  /** Whether the collection has been listed, in this run or an earlier one. */
  hasRead(key: string): boolean {
    return this.watched.get(key)?.isSynced === true || this.lastGood.has(this.storeKey(key));
  }

  /**
   * Whether the collection still waits for its first list, with no stored copy. False after a 403, as waiting will not
   * help.
   */
  isUnknown(key: string): boolean {
    const collection = this.watched.get(key);
    return (
      collection !== undefined &&
      !collection.isSynced &&
      collection.lastError?.status !== 403 &&
      !this.lastGood.has(this.storeKey(key))
    );
  }

  /**
   * The collection as Resources, sorted by namespace and name, or the stored copy until it has synced. `transform` may
   * replace an object, or drop it by returning undefined. An object whose relevant fields are unchanged gives the
   * identical Resource as before.
   *
   * Give a `scope` if `transform` looks only at this collection and at what that text stands for. The objects are then
   * gone through only when one of the two has changed.
   */
  resources(key: string, transform?: (object: KubeObject) => KubeObject | undefined, scope?: string): Resource[] {
    const collection = this.watched.get(key);
    const former = this.lastGood.get(this.storeKey(key)) ?? [];
    if (!collection?.isSynced) return former;
    const version = `${collection.revision} ${scope ?? ""}`;
    if ((!transform || scope !== undefined) && this.lastRead.get(collection) === version) return former;
    this.lastRead.set(collection, version);
    let known: Map<string, Resource> | undefined;
    const place = this.api.name === "Hub" ? "on the hub" : "in this cluster";
    const convert = (object: KubeObject): Resource[] => {
      known ??= new Map(former.map((resource) => [resource.key, resource]));
      const { kind } = collection.selection;
      const value = relevantFieldsOf(kind, object);
      const same = known.get(`${kind.kind}/${keyOf(object)}`);
      const isSame = same && isDeepStrictEqual(same.body, value);
      const converted = isSame ? [same] : (toResources({ value, locate: () => place }, place).value ?? []);
      this.converted.set(object, converted);
      return converted;
    };
    const resources: Resource[] = [];
    for (const name of [...collection.items.keys()].sort()) {
      const item = collection.items.get(name);
      // An object that is being deleted counts as gone. We do not wait for other programs' finalizers.
      const object = item && !item.metadata.deletionTimestamp && (transform ? transform(item) : item);
      if (object) resources.push(...(this.converted.get(object) ?? convert(object)));
    }
    this.lastGood.set(this.storeKey(key), resources);
    return resources;
  }

  /** The problems of the watches that fail. A 403 is not reported for the keys in `optional`. */
  problems(optional: readonly string[] = []): Problem[] {
    const subject = { object: this.api.name };
    const failing = [...this.watched].flatMap(([key, { lastError, selection }]) =>
      lastError && !(lastError.status === 403 && optional.includes(key))
        ? [{ lastError, plural: selection.kind.plural }]
        : [],
    );
    const forbidden = distinct(failing.filter(({ lastError }) => lastError.status === 403).map(({ plural }) => plural));
    const [failure] = failing.filter(({ lastError }) => lastError.status !== 403).map(({ lastError }) => lastError);
    // KubeSlice's controller deletes a Cluster's account with it.
    const renew =
      this.api.name === "Hub"
        ? "Renew them or, if this cluster's Cluster was deleted, register it again."
        : "Renew them.";
    const fallbackNote = "What was last read from it stays in use.";
    return [
      ...(forbidden.length > 0
        ? [
            problem(
              "api-refused",
              subject,
              `The account may not list and watch ${forbidden.join(", ")}. Grant that in its Role.`,
            ),
          ]
        : []),
      ...(failure?.status === 401
        ? [problem("api-refused", subject, `The API server does not accept the credentials. ${renew} ${fallbackNote}`)]
        : []),
      ...(failure && failure.status !== 401
        ? [problem("api-unreachable", subject, `The API server is not answering: ${failure.message}. ${fallbackNote}`)]
        : []),
    ];
  }

  stop(): void {
    for (const collection of this.watched.values()) collection.stop();
  }

  private storeKey(key: string): string {
    return `${apiKeyPrefix}${this.api.name}/${key}`;
  }
}
