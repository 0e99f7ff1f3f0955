import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { resourceKey, type Resource } from "../../native/parsing/resource.ts";
import { revocationAnnotation } from "../credentials/revocation.ts";
import type { KubeApi } from "./api.ts";
import { Collection, type Selection } from "./collection.ts";
import { keyOf, type Kind, type KubeObject } from "./objects.ts";
import { toResources, apiKeyPrefix } from "./resources.ts";

const readAnnotations = ["slicegate/order", revocationAnnotation];

/** All that bears on the gateway. Statuses and heartbeats are left out, so that they cause no pass and no write to disk. */
function essenceOf({ kind, apiVersion }: Kind, { metadata, spec, data }: KubeObject): object {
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

/** The collections that one API server is watched for, by keys of the caller's choosing. */
export class Collections {
  private readonly watched = new Map<string, Collection>();
  /** Spares a change of one object the work on all others. */
  private readonly made = new WeakMap<KubeObject, Resource[]>();
  private readonly revisionsRead = new WeakMap<Collection, number>();
  /** Each collection's resources, as last known. It is what the state directory keeps. */
  readonly lastGood: Map<string, Resource[]>;

  constructor(
    readonly api: KubeApi,
    private readonly onChange: (key: string) => void,
    stored: ReadonlyMap<string, Resource[]>,
  ) {
    this.lastGood = new Map([...stored].filter(([key]) => key.startsWith(this.storeKey(""))));
  }

  /** Watches just these, among the keys that start with `prefix`. */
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

  /** The server has said what is there, in this run or an earlier one. */
  hasRead(key: string): boolean {
    return this.watched.get(key)?.isSynced === true || this.lastGood.has(this.storeKey(key));
  }

  /** Neither the server nor the state directory has said what is there. A refusal is an answer: waiting will not help. */
  isUnknown(key: string): boolean {
    const collection = this.watched.get(key);
    return (
      collection !== undefined &&
      !collection.isSynced &&
      collection.trouble?.status !== 403 &&
      !this.lastGood.has(this.storeKey(key))
    );
  }

  /** An object whose essence is unchanged is the same Resource as before. `shape` picks objects and gives their bodies. */
  resources(key: string, shape?: (object: KubeObject) => KubeObject | undefined): Resource[] {
    const collection = this.watched.get(key);
    const former = this.lastGood.get(this.storeKey(key)) ?? [];
    // What a shape gives may depend on more than the collection.
    if (!collection?.isSynced || (!shape && this.revisionsRead.get(collection) === collection.revision)) return former;
    this.revisionsRead.set(collection, collection.revision);
    let known: Map<string, Resource> | undefined;
    const place = this.api.name === "Hub" ? "on the hub" : "in this cluster";
    const make = (object: KubeObject): Resource[] => {
      known ??= new Map(former.map((resource) => [resourceKey(resource), resource]));
      const { kind } = collection.selection;
      const value = essenceOf(kind, object);
      const same = known.get(`${kind.kind}/${keyOf(object)}`);
      const isSame = same && isDeepStrictEqual(same.body, value);
      const made = isSame ? [same] : (toResources({ value, locate: () => place }, place).value ?? []);
      this.made.set(object, made);
      return made;
    };
    const resources: Resource[] = [];
    for (const name of [...collection.items.keys()].sort()) {
      const item = collection.items.get(name);
      // What is being deleted is gone for us; its finalizers are other programs' business.
      const object = item && !item.metadata.deletionTimestamp && (shape ? shape(item) : item);
      if (object) resources.push(...(this.made.get(object) ?? make(object)));
    }
    this.lastGood.set(this.storeKey(key), resources);
    return resources;
  }

  /** `optional` collections add to what we know, and may be forbidden without a word. */
  problems(optional: readonly string[] = []): Problem[] {
    const subject = { object: this.api.name };
    const troubled = [...this.watched].flatMap(([key, { trouble, selection }]) =>
      trouble && !(trouble.status === 403 && optional.includes(key))
        ? [{ trouble, plural: selection.kind.plural }]
        : [],
    );
    const forbidden = distinct(troubled.filter(({ trouble }) => trouble.status === 403).map(({ plural }) => plural));
    const [away] = troubled.filter(({ trouble }) => trouble.status !== 403).map(({ trouble }) => trouble);
    // KubeSlice's controller deletes a Cluster's account with it.
    const renew =
      this.api.name === "Hub"
        ? "Renew them or, if this cluster's Cluster was deleted, register it again."
        : "Renew them.";
    const going = "What was last read from it stays in use.";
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
      ...(away?.status === 401
        ? [problem("api-refused", subject, `The API server does not accept the credentials. ${renew} ${going}`)]
        : []),
      ...(away && away.status !== 401
        ? [problem("api-unreachable", subject, `The API server is not answering: ${away.message}. ${going}`)]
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
