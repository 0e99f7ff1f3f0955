import type { KubeApi } from "./api.ts";
import { Collection, type Selection } from "./collection.ts";
import type { Kind, KubeObject } from "./objects.ts";

export interface Grouping {
  /** Undefined leaves the object out of every group. */
  groupOf(object: KubeObject): string | undefined;
  /** An object of the group has come, changed or gone. It is given in its new version, and again in its old one. */
  onGroup(group: string, object: KubeObject): void;
  /** Anything has changed, also the watch's own state. */
  onChange(): void;
}

/** A watch that keeps its objects in groups, and says which groups a change touches. Nothing need go through them all. */
export class GroupedWatch {
  private readonly collection: Collection;
  private readonly groups = new Map<string, KubeObject[]>();

  constructor(api: KubeApi, selection: Selection, grouping: Grouping, hadItems: boolean = false) {
    const onObject = (object: KubeObject | undefined, former: KubeObject | undefined): void => {
      const [from, to] = [former && grouping.groupOf(former), object && grouping.groupOf(object)];
      if (former && from !== undefined) this.leave(from, former);
      if (object && to !== undefined) this.join(to, object);
      if (former && from !== undefined) grouping.onGroup(from, former);
      if (object && to !== undefined) grouping.onGroup(to, object);
    };
    this.collection = new Collection(api, { ...selection, onObject }, () => grouping.onChange(), hadItems);
  }

  get kind(): Kind {
    return this.collection.selection.kind;
  }

  /** The objects have been listed, or the server has no such kind. */
  get isSynced(): boolean {
    return this.collection.isSynced;
  }

  get isInstalled(): boolean {
    return this.collection.isInstalled;
  }

  get isForbidden(): boolean {
    return this.collection.lastError?.status === 403;
  }

  /** Waiting would tell no more. */
  get isSettled(): boolean {
    return this.isSynced || this.isForbidden;
  }

  get groupNames(): string[] {
    return [...this.groups.keys()];
  }

  get all(): Iterable<KubeObject> {
    return this.collection.items.values();
  }

  in(group: string): readonly KubeObject[] {
    return this.groups.get(group) ?? [];
  }

  /** `key` is NAMESPACE/NAME. */
  get(key: string): KubeObject | undefined {
    return this.collection.items.get(key);
  }

  stop(): void {
    this.collection.stop();
  }

  private join(group: string, object: KubeObject): void {
    const members = this.groups.get(group);
    if (members) members.push(object);
    else this.groups.set(group, [object]);
  }

  private leave(group: string, object: KubeObject): void {
    const others = this.in(group).filter((one) => one !== object);
    if (others.length > 0) this.groups.set(group, others);
    else this.groups.delete(group);
  }
}
