import type { Outcome } from "../../native/values/problem.ts";
import type { Resource } from "../../native/values/resource.ts";
import { withEndpoints } from "../hub/endpoints.ts";
import type { KubeApi } from "../kube/api.ts";
import type { Selection } from "../kube/collection.ts";
import { Collections } from "../kube/collections.ts";
import { dig, digText, kindOf, type KubeObject } from "../kube/objects.ts";
import { outlineGateway } from "../slices/outline.ts";
import type { ResourceSource, Scope } from "./source.ts";

export const hubKinds = {
  gateway: kindOf("worker.kubeslice.io/v1alpha1", "WorkerSliceGateway"),
  config: kindOf("worker.kubeslice.io/v1alpha1", "WorkerSliceConfig"),
  cluster: kindOf("controller.kubeslice.io/v1alpha1", "Cluster"),
  rotation: kindOf("controller.kubeslice.io/v1alpha1", "VpnKeyRotation"),
  recycler: kindOf("worker.kubeslice.io/v1alpha1", "WorkerSliceGwRecycler"),
  secret: kindOf("v1", "Secret"),
  event: kindOf("v1", "Event"),
} as const;

/** This cluster's objects on a KubeSlice hub. */
export class HubSource implements ResourceSource {
  readonly kind = "hub";
  readonly collections: Collections;

  constructor(
    api: KubeApi,
    readonly namespace: string,
    readonly cluster: string,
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

  object(key: "gateways" | "configs" | "cluster", name: string): KubeObject | undefined {
    return this.collections.get(`own/${key}`)?.items.get(`${this.namespace}/${name}`);
  }

  secret(name: string): KubeObject | undefined {
    return this.collections.get(`secrets/${name}`)?.all[0];
  }

  /** Undefined until the hub has said what there is. */
  ofRotation(key: "rotations" | "recyclers"): KubeObject[] | undefined {
    const collection = this.collections.get(`keys/${key}`);
    return collection?.isSynced ? collection.all : undefined;
  }

  read({ onlySlices }: Scope): Outcome<Resource[]> {
    const { collections, cluster, namespace } = this;
    const isWanted = ({ spec }: KubeObject): boolean => onlySlices?.includes(digText(spec, "sliceName") ?? "") ?? true;
    const gateways = collections.resources("own/gateways", (gateway) => {
      const { spec, metadata } = gateway;
      if (
        !isWanted(gateway) ||
        ![dig(spec, "localGatewayConfig", "clusterName"), metadata.labels?.["worker-cluster"]].includes(cluster)
      )
        return undefined;
      const isServer = dig(spec, "gatewayHostType") === "Server";
      return withEndpoints(
        gateway,
        isServer ? gateway : this.object("gateways", digText(spec, "remoteGatewayConfig", "gatewayName") ?? ""),
      );
    });
    const configs = collections.resources("own/configs", (config) => {
      const slice = digText(config.spec, "sliceName") ?? "";
      const label = config.metadata.labels?.["worker-cluster"];
      return isWanted(config) &&
        (label === undefined ? [slice, `${slice}-${cluster}`].includes(config.metadata.name) : label === cluster)
        ? config
        : undefined;
    });

    // Any worker may read every key of the project. We ask for ours alone, each by its name.
    const names = gateways
      .map((gateway) => outlineGateway(gateway).secretName)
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
    return { value: [...configs, ...gateways, ...secrets], problems: collections.problems([...rotation.keys()]) };
  }
}
