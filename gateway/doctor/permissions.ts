// What deploy/rbac.yaml grants. A test keeps the two in step.
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import { ApiError, type KubeApi } from "../kube/api.ts";

export interface Grant {
  group: string;
  resources: string[];
  verbs: string[];
  /** The one object that it is needed for. */
  name?: string;
  /** Tunnels and routing work without it. */
  optional?: boolean;
}

const read = ["list", "watch"];
const write = ["create", "patch", "delete"];
const manage = [...read, ...write];
const worker = "worker.kubeslice.io";
const controller = "controller.kubeslice.io";
const sdewan = "batch.sdewan.akraino.org";
const operator = "networking.kubeslice.io";
const serviceGroups = ["multicluster.x-k8s.io", operator];

export const grants: Record<"clusterWide" | "ownNamespace" | "hub" | "sliceNamespace", Grant[]> = {
  clusterWide: [
    { group: "", resources: ["pods", "namespaces"], verbs: read },
    { group: "", resources: ["nodes"], verbs: read, optional: true },
    { group: "", resources: ["services"], verbs: read, optional: true },
    { group: "discovery.k8s.io", resources: ["endpointslices"], verbs: read, optional: true },
    { group: "networking.k8s.io", resources: ["servicecidrs"], verbs: read, optional: true },
    { group: "k8s.plugin.opnfv.org", resources: ["networks", "providernetworks"], verbs: read, optional: true },
    { group: sdewan, resources: ["*"], verbs: read },
    { group: sdewan, resources: ["*/status"], verbs: ["patch"], optional: true },
    { group: sdewan, resources: ["cnfstatuses"], verbs: ["create"], optional: true },
    {
      group: "admissionregistration.k8s.io",
      resources: ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"],
      verbs: ["list"],
      optional: true,
    },
    { group: operator, resources: ["slices", "slicegateways"], verbs: ["list"], optional: true },
    ...serviceGroups.flatMap((group) => [
      { group, resources: ["serviceexports", "serviceimports"], verbs: read, optional: true },
      { group, resources: ["serviceexports/status"], verbs: ["patch"], optional: true },
    ]),
    { group: "networking.k8s.io", resources: ["networkpolicies"], verbs: read, optional: true },
  ],
  ownNamespace: [{ group: "", resources: ["services"], verbs: manage }],
  hub: [
    { group: worker, resources: ["workerslicegateways"], verbs: [...read, "patch"] },
    { group: worker, resources: ["workersliceconfigs"], verbs: read },
    { group: worker, resources: ["workerslicegateways/status", "workersliceconfigs/status"], verbs: ["patch"] },
    { group: controller, resources: ["clusters"], verbs: [...read, "patch"] },
    { group: controller, resources: ["clusters/status"], verbs: ["patch"] },
    { group: "", resources: ["secrets"], verbs: read },
    { group: controller, resources: ["vpnkeyrotations"], verbs: read, optional: true },
    { group: controller, resources: ["vpnkeyrotations/status"], verbs: ["patch"], optional: true },
    { group: worker, resources: ["workerslicegwrecyclers"], verbs: manage, optional: true },
    { group: worker, resources: ["workerslicegwrecyclers/status"], verbs: ["patch"], optional: true },
    { group: worker, resources: ["workersliceconfigs"], verbs: ["patch"], optional: true },
    { group: worker, resources: ["workerserviceimports"], verbs: [...read, "patch"], optional: true },
    { group: controller, resources: ["serviceexportconfigs"], verbs: manage, optional: true },
    { group: "", resources: ["events"], verbs: ["create"], optional: true },
  ],
  sliceNamespace: [
    { group: "", resources: ["services"], verbs: write },
    { group: "discovery.k8s.io", resources: ["endpointslices"], verbs: write },
    ...serviceGroups.flatMap((group) => [
      { group, resources: ["serviceimports"], verbs: write },
      { group, resources: ["serviceimports/status"], verbs: ["patch"] },
    ]),
    { group: "networking.k8s.io", resources: ["networkpolicies"], verbs: write },
    { group: "", resources: ["namespaces"], verbs: ["patch"] },
  ].map((grant) => ({ ...grant, optional: true })),
};

export type Permission = Omit<Grant, "resources" | "verbs"> & { resource: string; verb: string; namespace?: string };

/** Each concurrent request needs a connection of its own. */
const maxConcurrentReviews = 8;

function versionOf(group: string): string {
  if (group.endsWith(".k8s.io")) return "v1";
  return group === operator ? "v1beta1" : "v1alpha1";
}

/** The resources of an API group, with subresources as `name/status`. Empty if the group's CRDs are not installed. */
export async function servedResources(api: KubeApi, group: string): Promise<string[]> {
  try {
    const list = await api.call("GET", `/apis/${group}/${versionOf(group)}`);
    return digList(list, "resources").flatMap((resource) => digText(resource, "name") ?? []);
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return [];
    throw error;
  }
}

/**
 * Expands grants to one permission for each resource and verb. Kinds that the server lacks are dropped. `*` becomes the
 * kinds that it has, because a Role may list those one by one.
 */
async function expandGrants(api: KubeApi, wanted: readonly Grant[], namespace?: string): Promise<Permission[]> {
  const groups = [...new Set(wanted.map(({ group }) => group))].filter(Boolean);
  const served = new Map(
    await Promise.all(groups.map(async (group) => [group, await servedResources(api, group)] as const)),
  );
  return wanted.flatMap(({ resources, verbs, ...rest }) => {
    const isMeant = (name: string): boolean =>
      resources.includes(name) || resources.includes(name.replace(/^[^/]+/, "*"));
    const names = served.get(rest.group)?.filter(isMeant) ?? resources;
    return names.flatMap((resource) => verbs.map((verb) => ({ ...rest, resource, verb, namespace })));
  });
}

async function isAllowed(api: KubeApi, { group, resource: path, verb, namespace, name }: Permission): Promise<boolean> {
  const [resource, subresource] = path.split("/");
  const review = await api.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {
    apiVersion: "authorization.k8s.io/v1",
    kind: "SelfSubjectAccessReview",
    spec: { resourceAttributes: { group, resource, subresource, verb, namespace, name } },
  });
  return dig(review, "status", "allowed") === true;
}

/**
 * The permissions among `wanted` that the account lacks, by SelfSubjectAccessReview, which stores nothing. Without a
 * namespace, it asks for the whole cluster.
 */
export async function missingPermissions(
  api: KubeApi,
  wanted: readonly Grant[],
  namespace?: string,
): Promise<Permission[]> {
  const permissions = await expandGrants(api, wanted, namespace);
  const allowed: boolean[] = [];
  for (let start = 0; start < permissions.length; start += maxConcurrentReviews) {
    const batch = permissions.slice(start, start + maxConcurrentReviews);
    allowed.push(...(await Promise.all(batch.map((permission) => isAllowed(api, permission)))));
  }
  return permissions.filter((_, index) => !allowed[index]);
}
