import { distinct } from "../../../native/collections/diff.ts";
import type { KubeApi } from "../../kube/api.ts";
import { GroupedWatch } from "../../kube/grouped-watch.ts";
import { keyOf, kindOf, type KubeObject } from "../../kube/objects.ts";
import {
  endpointSliceKeyOf,
  serviceKeyOf,
  serviceKinds,
  trimEndpointSlice,
  trimExport,
  trimMemberPod,
  trimNamespace,
  trimService,
  type ServiceKind,
} from "./kinds.ts";

export interface WatchListener {
  /** An object of this kind has changed. `group` is a service's key, or for the last two kinds a namespace. */
  onObject(kind: ServiceKind, group: string): void;
  /** It is called with the pod's old version and its new one. */
  onPod(pod: KubeObject): void;
  onChange(): void;
}

const groupings: Record<
  ServiceKind,
  { groupOf: (object: KubeObject) => string | undefined; trim?: (object: KubeObject) => KubeObject }
> = {
  mcsExport: { groupOf: keyOf, trim: trimExport },
  kubeSliceExport: { groupOf: keyOf, trim: trimExport },
  mcsImport: { groupOf: keyOf },
  kubeSliceImport: { groupOf: keyOf },
  service: { groupOf: serviceKeyOf, trim: trimService },
  endpointSlice: { groupOf: endpointSliceKeyOf, trim: trimEndpointSlice },
  namespace: { groupOf: ({ metadata }) => metadata.name, trim: trimNamespace },
  policy: { groupOf: ({ metadata }) => metadata.namespace },
};

/**
 * The watches of services by name: one for each kind in the whole cluster, and one for the pods of each namespace that
 * a slice names. They are apart from the daemon's inputs, so that no event here starts a pass or a round of reports.
 */
export class ServiceWatches {
  private readonly kinds = new Map<ServiceKind, GroupedWatch>();
  private readonly pods = new Map<string, GroupedWatch>();

  constructor(
    private readonly api: KubeApi,
    private readonly listener: WatchListener,
  ) {}

  /** The kinds that the account may not list. */
  get forbidden(): string[] {
    const refused = [...this.kinds.values(), ...this.pods.values()].filter(({ isForbidden }) => isForbidden);
    return distinct(
      refused.map(({ kind: { plural, apiVersion } }) =>
        apiVersion === "v1" ? plural : `${plural}.${apiVersion.replace(/\/.*/, "")}`,
      ),
    );
  }

  of(kind: ServiceKind): GroupedWatch | undefined {
    return this.kinds.get(kind);
  }

  podsIn(namespace: string): GroupedWatch | undefined {
    return this.pods.get(namespace);
  }

  /** Whether these kinds' watches have their lists, or never will. */
  areSettled(...kinds: ServiceKind[]): boolean {
    return kinds.every((kind) => this.kinds.get(kind)?.isSettled);
  }

  /** Starts these watches, and stops all others. An earlier run saw objects of `hadKinds`, so a 404 is doubted there. */
  keep(kinds: readonly ServiceKind[], podNamespaces: readonly string[], hadKinds: readonly string[] = []): void {
    const { api, listener } = this;
    const onChange = (): void => listener.onChange();
    keepWatches(this.kinds, kinds, (kind) => {
      const { groupOf, trim } = groupings[kind];
      const onGroup = (group: string): void => listener.onObject(kind, group);
      return new GroupedWatch(
        api,
        { kind: serviceKinds[kind], trim },
        { groupOf, onGroup, onChange },
        hadKinds.includes(kind),
      );
    });
    keepWatches(this.pods, podNamespaces, (namespace) => {
      const selection = { kind: kindOf("v1", "Pod"), namespace, trim: trimMemberPod };
      return new GroupedWatch(api, selection, { groupOf: keyOf, onGroup: (_, pod) => listener.onPod(pod), onChange });
    });
  }
}

function keepWatches<Key>(
  watches: Map<Key, GroupedWatch>,
  wanted: readonly Key[],
  start: (key: Key) => GroupedWatch,
): void {
  for (const [key, watch] of watches) {
    if (wanted.includes(key)) continue;
    watch.stop();
    watches.delete(key);
  }
  for (const key of wanted) if (!watches.has(key)) watches.set(key, start(key));
}
