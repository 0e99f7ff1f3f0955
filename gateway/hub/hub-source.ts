import { distinct } from "../../native/collections/diff.ts";
import type { Outcome, Problem } from "../../native/errors/problem.ts";
import { dig, digText } from "../../native/parsing/dig.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { KubeApi } from "../kube/api.ts";
import type { Selection } from "../kube/collection.ts";
import { Collections } from "../kube/collections.ts";
import { kindOf, type KubeObject } from "../kube/objects.ts";
import { summarizeGateway } from "../slices/summary.ts";
import type { ResourceSource, Scope } from "../sources/source.ts";
import { withEndpoints } from "./endpoints.ts";
import { registrationProblems } from "./registration.ts";

export const hubKinds = {
  gateway: kindOf("worker.kubeslice.io/v1alpha1", "WorkerSliceGateway"),
  config: kindOf("worker.kubeslice.io/v1alpha1", "WorkerSliceConfig"),
  cluster: kindOf("controller.kubeslice.io/v1alpha1", "Cluster"),
  rotation: kindOf("controller.kubeslice.io/v1alpha1", "VpnKeyRotation"),
  recycler: kindOf("worker.kubeslice.io/v1alpha1", "WorkerSliceGwRecycler"),
  serviceImport: kindOf("worker.kubeslice.io/v1alpha1", "WorkerServiceImport"),
  serviceExport: kindOf("controller.kubeslice.io/v1alpha1", "ServiceExportConfig"),
  secret: kindOf("v1", "Secret"),
  event: kindOf("v1", "Event"),
} as const;

export const clusterLabel = "worker-cluster";
/** On the ServiceExportConfigs that slicegate keeps. It holds the cluster's name. */
export const exportLabel = "slicegate/export";

/** The collection of each kind whose objects are one cluster's. */
const ownKeys = {
  cluster: "own/cluster",
  config: "own/configs",
  gateway: "own/gateways",
  serviceImport: "operator/imports",
  serviceExport: "operator/exports",
} as const;
export type OwnKind = keyof typeof ownKeys;

/** Whether a hub object belongs to the named cluster. */
export function isOfCluster(kind: OwnKind, { metadata, spec }: KubeObject, cluster: string): boolean {
  const label = metadata.labels?.[clusterLabel];
  const slice = digText(spec, "sliceName") ?? "";
  switch (kind) {
    case "cluster":
      return metadata.name === cluster;
    case "config":
      return label === undefined ? [slice, `${slice}-${cluster}`].includes(metadata.name) : label === cluster;
    case "gateway":
      return [dig(spec, "localGatewayConfig", "clusterName"), label].includes(cluster);
    case "serviceImport":
      return label === cluster;
    case "serviceExport":
      return dig(spec, "sourceCluster") === cluster;
  }
}

/** The clusters that gateways and slice configurations are for. `cluster` is ours, which may own one that has no label. */
export function clustersServed(
  objects: Partial<Record<"gateway" | "config", readonly KubeObject[]>>,
  cluster: string,
): string[] {
  const ownerOf = (kind: OwnKind, object: KubeObject): string | undefined =>
    isOfCluster(kind, object, cluster)
      ? cluster
      : (object.metadata.labels?.[clusterLabel] ?? digText(object.spec, "localGatewayConfig", "clusterName"));
  return distinct(
    (["gateway", "config"] as const).flatMap((kind) =>
      (objects[kind] ?? []).flatMap((one) => ownerOf(kind, one) ?? []),
    ),
  );
}

function trimToName({ metadata: { name, namespace } }: KubeObject): KubeObject {
  return { metadata: { name, namespace } };
}

/** Only an import's finalizers matter here. Without one it is kept without its version, so its changes cause no round. */
function trimImport({ metadata, spec }: KubeObject): KubeObject {
  const { name, namespace, labels, finalizers = [] } = metadata;
  const isHeld = finalizers.some((finalizer) => finalizer.startsWith("controller.kubeslice.io/"));
  return { metadata: isHeld ? metadata : { name, namespace, labels }, spec: { sliceName: dig(spec, "sliceName") } };
}

/** Watches this cluster's objects on a KubeSlice hub. */
export class HubSource implements ResourceSource {
  readonly kind = "hub";
  readonly collections: Collections;
  private onlySlices: readonly string[] | undefined;
  private issuedTo: string | undefined;
  /** This run has seen the Cluster, so the hub has a controller. */
  private wasRegistered = false;

  constructor(
    api: KubeApi,
    readonly namespace: string,
    readonly cluster: string,
    /** The cluster that the credentials were made for, if they say. */
    private readonly readIssuedTo: () => string | undefined,
    onChange: () => void,
    stored: ReadonlyMap<string, Resource[]>,
  ) {
    this.collections = new Collections(api, onChange, stored);
    // All gateways are watched, as a client reads its server's annotation.
    const selections: [string, Selection][] = [
      ["own/gateways", { kind: hubKinds.gateway, namespace }],
      ["own/configs", { kind: hubKinds.config, namespace }],
      ["own/cluster", { kind: hubKinds.cluster, namespace, name: cluster }],
    ];
    this.collections.keep("own/", new Map(selections));
  }

  get isPartial(): boolean {
    return ["own/gateways", "own/configs"].some((key) => this.collections.isUnknown(key));
  }

  get lastGood(): ReadonlyMap<string, Resource[]> {
    return this.collections.lastGood;
  }

  /** Whether the hub's gateways and slice configurations have been listed. */
  get isSynced(): boolean {
    return [ownKeys.gateway, ownKeys.config].every((key) => this.collections.get(key)?.isSynced);
  }

  /** False if the credentials are known to be another cluster's. */
  get credentialsMatchCluster(): boolean {
    return (this.issuedTo ?? this.cluster) === this.cluster;
  }

  /** False for a slice that `onlySlices` leaves to another pod. */
  runsSlice(name: string | undefined): boolean {
    return this.onlySlices?.includes(name ?? "") ?? true;
  }

  /** This pod's objects as the hub now has them, also those that are being deleted. */
  own(kind: OwnKind): KubeObject[] {
    return (this.collections.get(ownKeys[kind])?.all ?? []).filter((object) => this.isOwn(kind, object));
  }

  object(key: "gateways" | "configs" | "cluster", name: string): KubeObject | undefined {
    return this.collections.get(`own/${key}`)?.items.get(`${this.namespace}/${name}`);
  }

  secret(name: string): KubeObject | undefined {
    return this.collections.get(`secrets/${name}`)?.all[0];
  }

  /** The VpnKeyRotations or WorkerSliceGwRecyclers. Undefined until they have been listed. */
  ofRotation(key: "rotations" | "recyclers"): KubeObject[] | undefined {
    const collection = this.collections.get(`keys/${key}`);
    return collection?.isSynced ? collection.all : undefined;
  }

  /**
   * Adjusts the watches, and returns this pod's slice configurations, gateways and Secrets as known so far. It does not
   * wait.
   */
  read({ onlySlices }: Scope): Outcome<Resource[]> {
    const { collections, cluster, namespace } = this;
    this.issuedTo = this.readIssuedTo();
    this.onlySlices = onlySlices;
    const ownGateway = (gateway: KubeObject): KubeObject | undefined => {
      const { spec } = gateway;
      if (!this.isOwn("gateway", gateway)) return undefined;
      const isServer = dig(spec, "gatewayHostType") === "Server";
      return withEndpoints(
        gateway,
        isServer ? gateway : this.object("gateways", digText(spec, "remoteGatewayConfig", "gatewayName") ?? ""),
      );
    };
    const gateways = collections.resources("own/gateways", ownGateway, onlySlices?.join() ?? "*");
    const configs = collections.resources("own/configs", (config) =>
      this.isOwn("config", config) ? config : undefined,
    );

    // The hub lets any worker read every Secret of the project. We watch only our own, each by its name.
    const names = gateways
      .map((gateway) => summarizeGateway(gateway).secretName)
      .filter((name) => /^[a-z\d.-]+$/.test(name));
    const watches = new Map(names.map((name) => [`secrets/${name}`, { kind: hubKinds.secret, namespace, name }]));
    collections.keep("secrets/", watches);
    const secrets = [...watches.keys()].flatMap((key) => collections.resources(key));

    // A 2022 hub, which prunes this field, has no rotation and would refuse the requests.
    const rotates = dig(this.object("cluster", cluster)?.status, "registrationStatus") !== undefined;
    const rotation = new Map([
      ["keys/rotations", { kind: hubKinds.rotation, namespace }],
      ["keys/recyclers", { kind: hubKinds.recycler, namespace }],
    ]);
    collections.keep("keys/", rotates ? rotation : new Map());

    const isRegistered = this.object("cluster", cluster) !== undefined;
    const labelSelector = `${clusterLabel}=${cluster}`;
    const leftovers = new Map<string, Selection>([
      [ownKeys.serviceImport, { kind: hubKinds.serviceImport, namespace, labelSelector, trim: trimImport }],
      // Those that slicegate keeps are no leftovers.
      [
        ownKeys.serviceExport,
        { kind: hubKinds.serviceExport, namespace, labelSelector: `${labelSelector},!${exportLabel}` },
      ],
    ]);
    collections.keep("operator/", isRegistered ? leftovers : new Map());
    const problems = [...collections.problems([...rotation.keys(), ...leftovers.keys()]), ...this.checkRegistration()];
    return { value: [...configs, ...gateways, ...secrets], problems };
  }

  private isOwn(kind: OwnKind, object: KubeObject): boolean {
    return (
      isOfCluster(kind, object, this.cluster) &&
      (kind === "cluster" || this.runsSlice(digText(object.spec, "sliceName")))
    );
  }

  /**
   * Problems with this cluster's name on the hub. The project's other Clusters are watched only while ours is missing.
   */
  private checkRegistration(): Problem[] {
    const { collections, cluster, namespace, issuedTo } = this;
    const own = collections.get(ownKeys.cluster);
    const isMissing = own?.isInstalled === true && own.items.size === 0;
    const all = { kind: hubKinds.cluster, namespace, trim: trimToName };
    collections.keep("clusters", new Map(isMissing ? [["clusters", all]] : []));
    const listed = isMissing ? collections.get("clusters") : own;
    if (!listed?.isSynced || !this.isSynced) return [];
    this.wasRegistered ||= own !== undefined && own.items.size > 0;
    const gateway = collections.get(ownKeys.gateway)?.all;
    const config = collections.get(ownKeys.config)?.all;
    // Resources that outlive their Cluster do not make this a hub without a controller.
    const served = clustersServed({ gateway, config }, cluster).filter(
      (name) => name !== cluster || !this.wasRegistered,
    );
    return registrationProblems({
      cluster,
      namespace,
      issuedTo,
      served,
      clusters: listed.isInstalled ? listed.all : undefined,
    });
  }
}
