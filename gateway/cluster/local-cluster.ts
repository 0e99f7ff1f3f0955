import { purposeLabel, supportedKinds } from "../../cnf/sdewan/reader.ts";
import type { Outcome } from "../../native/errors/problem.ts";
import {
  familyOf,
  parseAddress,
  parsePrefix,
  prefixFrom,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { OwnerReference } from "../kube/account.ts";
import type { KubeApi } from "../kube/api.ts";
import type { Selection } from "../kube/collection.ts";
import { Collections } from "../kube/collections.ts";
import { keyOf, kindOf, type KubeObject } from "../kube/objects.ts";
import { ExposedServiceWatch } from "../sources/exposed-services.ts";
import { SelectedPodWatch } from "../sources/selected-pods.ts";
import type { ResourceSource, Scope } from "../sources/source.ts";
import { AppPods, sliceLabel, trimPod } from "./app-pods.ts";
import { ipsecSecretsKey, ipsecSecretWatches } from "./ipsec-secrets.ts";

const sdewanVersion = "batch.sdewan.akraino.org/v1alpha1";
export const localKinds = {
  pod: kindOf("v1", "Pod"),
  namespace: kindOf("v1", "Namespace"),
  node: kindOf("v1", "Node"),
  service: kindOf("v1", "Service"),
  serviceCidr: kindOf("networking.k8s.io/v1", "ServiceCIDR"),
  cnfStatus: kindOf(sdewanVersion, "CNFStatus"),
} as const;

/** On the Services that we make for gateways, and on those for `reach`. Each holds the cluster's name. */
export const ownerLabel = "slicegate/cluster";
export const reachLabel = "slicegate/reach";

const ovnKinds = ["Network", "ProviderNetwork"].map((kind) => kindOf("k8s.plugin.opnfv.org/v1alpha1", kind));
export const sdewanKinds = supportedKinds.map((kind) => kindOf(sdewanVersion, kind));

function trimNode({ metadata: { name, labels }, spec, status }: KubeObject): KubeObject {
  return {
    metadata: { name, labels },
    spec: { podCIDRs: dig(spec, "podCIDRs"), providerID: dig(spec, "providerID") },
    status: { addresses: dig(status, "addresses") },
  };
}

/**
 * Watches this cluster's SDEWAN resources, OVN networks, app pods and nodes, and the Services that we manage or expose.
 */
export class LocalCluster implements ResourceSource {
  readonly kind = "cluster";
  readonly collections: Collections;
  readonly selectedPods: SelectedPodWatch;
  private readonly exposed: ExposedServiceWatch;
  private inputKeys: string[] = [];
  private pods: AppPods | undefined;

  constructor(
    api: KubeApi,
    /** The namespace that this pod runs in. */
    readonly namespace: string,
    /** The owner reference for the objects that we create. */
    readonly owner: OwnerReference | undefined,
    /** This cluster's name on the hub. Undefined without a hub, where there are no gateway Services. */
    cluster: string | undefined,
    onChange: () => void,
    stored: ReadonlyMap<string, Resource[]>,
  ) {
    this.collections = new Collections(
      api,
      (key) => {
        if (key.startsWith("pods/") || key === "core/namespaces") this.pods = undefined;
        onChange();
      },
      stored,
    );
    this.selectedPods = new SelectedPodWatch(this.collections);
    this.exposed = new ExposedServiceWatch(this.collections);
    const selections = new Map<string, Selection>([
      ["core/namespaces", { kind: localKinds.namespace, labelSelector: sliceLabel }],
      ["core/nodes", { kind: localKinds.node, trim: trimNode }],
      ["core/servicecidrs", { kind: localKinds.serviceCidr }],
      ["core/reach", { kind: localKinds.service, namespace, labelSelector: reachLabel }],
    ]);
    if (cluster)
      selections.set("core/services", {
        kind: localKinds.service,
        namespace,
        labelSelector: `${ownerLabel}=${cluster}`,
      });
    this.collections.keep("core/", selections);
  }

  get isPartial(): boolean {
    return this.inputKeys.some((key) => this.collections.isUnknown(key));
  }

  get lastGood(): ReadonlyMap<string, Resource[]> {
    return this.collections.lastGood;
  }

  get appPods(): AppPods {
    this.pods ??= new AppPods(
      this.collections.under("pods/").flatMap(({ all }) => all),
      this.objects("core/namespaces"),
    );
    return this.pods;
  }

  /** Whether all app pods have been listed. The watch of a newly onboarded namespace starts only at the next `read`. */
  get knowsPods(): boolean {
    const onboarded = this.objects("core/namespaces").map(({ metadata }) => `pods/in/${metadata.name}`);
    return ["core/namespaces", "pods/labelled", ...onboarded].every((key) => this.collections.get(key)?.isSynced);
  }

  get podSubnets(): Prefix[] {
    return this.objects("core/nodes").flatMap(podSubnetsOf);
  }

  /**
   * The pod subnets, node addresses and Service ranges. They are kept in the state directory, or a restart would accept
   * a refused slice subnet until the nodes are listed.
   */
  get clusterNetworks(): Prefix[] {
    const nodes = this.collections.resources("core/nodes", (node) => ({
      metadata: { name: node.metadata.name },
      data: [...podSubnetsOf(node), ...addressesOf(node, "InternalIP").map((address) => prefixFrom(address))],
    }));
    const serviceRanges = this.collections.resources("core/servicecidrs", ({ metadata: { name }, spec }) => ({
      metadata: { name },
      data: digList(spec, "cidrs"),
    }));
    return [...nodes, ...serviceRanges].flatMap(({ body }) =>
      digList(body, "data").flatMap((text) => parsePrefix(digText(text) ?? "") ?? []),
    );
  }

  /** As upstream picks them: the gateway nodes' external IPv4 addresses, or else their internal ones. */
  get nodeAddresses(): Address[] {
    const nodes = this.objects("core/nodes").sort((one, other) => (keyOf(one) < keyOf(other) ? -1 : 1));
    const labelled = nodes.filter(({ metadata }) => metadata.labels?.["kubeslice.io/node-type"] === "gateway");
    const addressesOfType = (type: string): Address[] =>
      (labelled.length > 0 ? labelled : nodes)
        .flatMap((node) => addressesOf(node, type))
        .filter((address) => familyOf(address) === 4);
    const external = addressesOfType("ExternalIP");
    return external.length > 0 ? external : addressesOfType("InternalIP");
  }

  /** The nodes have been listed, or the account may not list them. */
  get areNodesSettled(): boolean {
    const nodes = this.collections.get("core/nodes");
    return nodes !== undefined && (nodes.isSynced || nodes.lastError?.status === 403);
  }

  /** Undefined until the nodes are settled. */
  get isOnAws(): boolean | undefined {
    if (!this.areNodesSettled) return undefined;
    return this.objects("core/nodes").some(({ spec }) => digText(spec, "providerID")?.startsWith("aws://"));
  }

  objects(key: string): KubeObject[] {
    return this.collections.get(key)?.all ?? [];
  }

  /** Adjusts the watches to the scope, and returns the SDEWAN and OVN resources known so far. It does not wait. */
  read({ purpose, hasReach, exposed = [], inPod, earlier = [] }: Scope): Outcome<Resource[]> {
    const { collections } = this;
    // Other CNFs may have resources here, so a purpose is never guessed from them.
    const sdewan =
      purpose === undefined
        ? []
        : sdewanKinds.map((kind): [string, Selection] => [
            `inputs/${kind.plural}/${purpose}`,
            { kind, labelSelector: `${purposeLabel}=${purpose}` },
          ]);
    const inputs = new Map([
      ...ovnKinds.map((kind): [string, Selection] => [`inputs/${kind.plural}`, { kind }]),
      ...sdewan,
    ]);
    collections.keep("inputs/", inputs);
    collections.keep(
      "cnfstatuses",
      new Map(purpose === undefined ? [] : [["cnfstatuses", { kind: localKinds.cnfStatus }]]),
    );
    const found = [...inputs.keys()].flatMap((key) => collections.resources(key));
    const secrets = ipsecSecretWatches([...earlier, ...found], purpose);
    collections.keep(ipsecSecretsKey, secrets);
    this.inputKeys = [...inputs.keys(), ...secrets.keys()];

    // Without upstream's webhook, a pod in an onboarded namespace has no label of its own.
    const onboarded = this.objects("core/namespaces").map(({ metadata: { name } }): [string, Selection] => [
      `pods/in/${name}`,
      { kind: localKinds.pod, namespace: name, labelSelector: `!${sliceLabel}`, trim: trimPod },
    ]);
    collections.keep(
      "pods/",
      new Map([["pods/labelled", { kind: localKinds.pod, labelSelector: sliceLabel, trim: trimPod }], ...onboarded]),
    );
    this.exposed.follow(exposed, inPod ? this.namespace : undefined);
    this.selectedPods.read();
    const optional = [
      "core/nodes",
      "core/servicecidrs",
      ...this.exposed.optionalKeys,
      ...(hasReach ? [] : ["core/reach"]),
      "cnfstatuses",
      // The resource that names one says that it is missing.
      ...secrets.keys(),
      ...ovnKinds.map(({ plural }) => `inputs/${plural}`),
    ];
    return {
      value: this.inputKeys.flatMap((key) => collections.resources(key)),
      problems: collections.problems(optional),
    };
  }
}

function podSubnetsOf({ spec }: KubeObject): Prefix[] {
  return digList(spec, "podCIDRs").flatMap((cidr) => parsePrefix(String(cidr)) ?? []);
}

function addressesOf({ status }: KubeObject, type: string): Address[] {
  return digList(status, "addresses").flatMap((entry) =>
    dig(entry, "type") === type ? (parseAddress(digText(entry, "address") ?? "") ?? []) : [],
  );
}
