// What KubeSlice's worker operator leaves in this cluster. The daemon's account may change none of it.
import { distinct } from "../../native/collections/diff.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import { sliceLabel } from "../cluster/app-pods.ts";
import { localKinds } from "../cluster/local-cluster.ts";
import { admitsNamespace } from "../hub/namespaces.ts";
import type { KubeApi } from "../kube/api.ts";
import { kindOf, type KubeObject } from "../kube/objects.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";
import { configOf, type Project } from "./hub-leftovers.ts";
import { finalizerRemoval, kubectl, listObjects } from "./listing.ts";

/** The hub that this cluster is a worker of. */
export interface Membership {
  cluster: string;
  project: Project;
  /** The hub knows the cluster, and the credentials are not another cluster's. Otherwise the name may be mistyped. */
  isConfirmed: boolean;
}

const webhookKinds = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"].map((kind) =>
  kindOf("admissionregistration.k8s.io/v1", kind),
);
const operatorName = "kubeslice-operator";
const webhookService = "kubeslice-webhook-service";
/** The worker's chart makes this Secret, always in this namespace. */
const chartSecret = { name: "kubeslice-hub", namespace: "kubeslice-system" } as const;
const operatorKinds = ["Slice", "SliceGateway", "ServiceExport", "ServiceImport"].map((kind) =>
  kindOf("networking.kubeslice.io/v1beta1", kind),
);
const selectors = {
  /** Many other operators have this label too. */
  operator: "control-plane=controller-manager",
  gateways: "kubeslice.io/pod-type=slicegateway",
  services: "kubeslice.io/slicegw",
} as const;
/** Beside the slice's label, the operator gives a namespace this one, which calls for Network Service Mesh's webhook. */
const injectLabel = "kubeslice.io/inject";

function namesOf(objects: readonly KubeObject[]): string[] {
  return objects.map(({ metadata }) => metadata.name);
}

async function livePods(api: KubeApi, selector: string): Promise<KubeObject[] | undefined> {
  const pods = await listObjects(api, localKinds.pod, undefined, selector);
  return pods?.filter(({ metadata }) => !metadata.deletionTimestamp);
}

function isOperator({ metadata: { name, labels } }: KubeObject): boolean {
  return name.startsWith(`${operatorName}-`) || labels?.["spoke-cluster"] !== undefined;
}

/**
 * Matches by name or by Service: the name differs between releases of the operator, and the Service between ways to
 * install it.
 */
function isOperatorsWebhook(webhook: unknown): boolean {
  return (
    dig(webhook, "name") === "webhook.kubeslice.io" ||
    dig(webhook, "clientConfig", "service", "name") === webhookService
  );
}

async function deadWebhooks(api: KubeApi): Promise<Finding[]> {
  const deletions = webhookKinds.map(async (kind) => {
    const all = (await listObjects(api, kind)) ?? [];
    const names = namesOf(all.filter((one) => digList(one, "webhooks").some(isOperatorsWebhook)));
    return names.length > 0 ? kubectl(undefined, "delete", kind.plural, ...names) : [];
  });
  const commands = (await Promise.all(deletions)).flat();
  const message =
    "KubeSlice's operator does not run, and its webhooks are still there, so they refuse what they were to check, such as each new pod in a slice's namespaces.";
  return commands.length > 0 ? [findingsOf("cluster", "webhook").error(message, "Delete them:", commands)] : [];
}

async function oldGateways(api: KubeApi, namespace: string): Promise<Finding[]> {
  const [pods = [], services = []] = await Promise.all([
    livePods(api, selectors.gateways),
    // The account may be allowed to list Services only in its own namespace.
    listObjects(api, localKinds.service, undefined, selectors.services).then(
      (all) => all ?? listObjects(api, localKinds.service, namespace, selectors.services),
    ),
  ]);
  const namespaces = distinct([...pods, ...services].map(({ metadata }) => metadata.namespace));
  if (namespaces.length === 0) return [];
  const commands = namespaces.flatMap((space) => {
    const deployments = pods.flatMap(({ metadata }) =>
      metadata.namespace === space
        ? (metadata.labels?.["kubeslice.io/slice-gw-dep"] ?? metadata.name.replace(/(-[^-]+){2}$/, ""))
        : [],
    );
    return [
      ...(deployments.length > 0 ? [kubectl(space, "delete", "deployment", ...distinct(deployments))] : []),
      kubectl(space, "delete", "service", "-l", selectors.services),
    ];
  });
  const message = `KubeSlice's gateways are still there: ${listed(namesOf([...pods, ...services]))}. They use the certificates and the node ports that slicegate needs.`;
  return [findingsOf("cluster", "gateways").error(message, "Delete them:", commands)];
}

/**
 * Warns if pods mount the Secret that uninstalling the worker's chart would delete. The account may not read Secrets,
 * so the webhook's Service is taken as the sign that the chart is installed.
 */
async function chartsSecretInUse(api: KubeApi, namespace: string): Promise<Finding[]> {
  if (namespace !== chartSecret.namespace) return [];
  const [pods = [], services = []] = await Promise.all(
    [localKinds.pod, localKinds.service].map((kind) => listObjects(api, kind, namespace)),
  );
  const mountsIt = ({ spec }: KubeObject): boolean =>
    digList(spec, "volumes").some((volume) => dig(volume, "secret", "secretName") === chartSecret.name);
  const users = pods.filter((pod) => mountsIt(pod) && !isOperator(pod) && !pod.metadata.deletionTimestamp);
  if (users.length === 0 || !namesOf(services).includes(webhookService)) return [];
  const rename = JSON.stringify([{ op: "replace", path: "/metadata", value: { name: "slicegate-hub" } }]);
  const copy = [
    kubectl(namespace, "get", "secret", chartSecret.name, "-o", "json"),
    kubectl(undefined, "patch", "--local", "-f", "-", "--type", "json", "-p", rename, "-o", "json"),
    kubectl(namespace, "create", "-f", "-"),
  ];
  return [
    findingsOf("cluster", "secret").warning(
      `The Secret ${chartSecret.name} is mounted by ${listed(namesOf(users))}, and uninstalling KubeSlice's worker chart deletes it.`,
      "Copy it, and then upgrade slicegate's release with --set hub.secret=slicegate-hub:",
      [copy.join(" | ")],
    ),
  ];
}

async function heldResources(api: KubeApi): Promise<Finding[]> {
  const lists = await Promise.all(
    operatorKinds.map(async (kind) => ({ kind, all: (await listObjects(api, kind)) ?? [] })),
  );
  const held = lists.flatMap(({ kind, all }) =>
    all.flatMap((object) => {
      const finalizer = object.metadata.finalizers?.find((name) => name.startsWith("networking.kubeslice.io/"));
      return finalizer
        ? { name: `${kind.kind}/${object.metadata.name}`, command: finalizerRemoval(kind, object, finalizer) }
        : [];
    }),
  );
  if (held.length === 0) return [];
  return [
    findingsOf("cluster", "finalizers").warning(
      `The operator's finalizers are on ${listed(held.map(({ name }) => name))}, so their namespaces can never be deleted.`,
      "Take them off:",
      held.map(({ command }) => command),
    ),
  ];
}

/**
 * Warns of offboarded namespaces that still have the operator's labels. The commands delete its NetworkPolicy first:
 * that admits traffic by the label, and would cut off a namespace without it.
 */
async function offboardedNamespaces(api: KubeApi, { cluster, project, isConfirmed }: Membership): Promise<Finding[]> {
  if (!isConfirmed) return [];
  const labelled =
    project.config && (await listObjects(api, localKinds.namespace, undefined, `${sliceLabel},${injectLabel}`));
  const left = (labelled ?? []).filter(({ metadata: { name, labels } }) => {
    const config = configOf(project, labels?.[sliceLabel], cluster);
    return !config || !admitsNamespace(config, name);
  });
  if (left.length === 0) return [];
  return [
    findingsOf("cluster", "namespaces").warning(
      `The hub has offboarded ${listed(namesOf(left))}, but the operator's labels remain, and its NetworkPolicy if the slice was isolated.`,
      "Remove them:",
      left.flatMap(({ metadata: { name, labels } }) => [
        kubectl(name, "delete", "networkpolicy", `${labels?.[sliceLabel] ?? ""}-${name}`, "--ignore-not-found"),
        kubectl(undefined, "label", "namespace", name, `${sliceLabel}-`, `${injectLabel}-`),
      ]),
    ),
  ];
}

/**
 * Reports a running operator or, once it has stopped, what it left. Without a hub (`membership`), an operator beside
 * slicegate is no fault, and its gateways are not reported.
 */
export async function operatorLeftovers(
  api: KubeApi,
  namespace: string,
  membership: Membership | undefined,
): Promise<Finding[]> {
  const operators = await livePods(api, selectors.operator);
  if (!operators) return [];
  // A pending pod counts too: the operator is restarting.
  const operator = operators.find(
    (pod) => isOperator(pod) && !["Succeeded", "Failed"].includes(digText(pod.status, "phase") ?? ""),
  );
  if (operator) {
    const scale = kubectl(operator.metadata.namespace, "scale", "deployment", operatorName, "--replicas", "0");
    const message = "KubeSlice's worker operator runs here. A cluster can have only one worker.";
    const remedy = "Stop it, and run doctor again for what it leaves:";
    return membership ? [findingsOf("cluster", "operator").warning(message, remedy, [scale])] : [];
  }
  const ofWorker = membership
    ? [oldGateways(api, namespace), chartsSecretInUse(api, namespace), offboardedNamespaces(api, membership)]
    : [];
  return (await Promise.all([deadWebhooks(api), heldResources(api), ...ofWorker])).flat();
}
