// Onboards and offboards one namespace: its slice label, and the NetworkPolicy of an isolated slice.
import { distinct } from "../../../native/collections/diff.ts";
import { problem, type Problem } from "../../../native/errors/problem.ts";
import { dig, digList } from "../../../native/parsing/dig.ts";
import type { ObjectWriter, Wanted } from "../../kube/object-writer.ts";
import type { KubeObject } from "../../kube/objects.ts";
import type { JobResult } from "../../kube/work-queue.ts";
import type { NamespaceGroup } from "../../slices/namespaces.ts";
import { sliceLabel } from "../app-pods.ts";
import { sliceOwnerLabel } from "../pod-service.ts";
import { managedLabel, onboardedAnnotation, serviceKinds } from "./kinds.ts";

/** Upstream's policy always admits these. Without the first, a pod could not even resolve a name. */
const alwaysAllowed = ["kube-system", "kubeslice-system", "istio-system"];

/** The gateway's own pod, which the apps must reach. */
export interface Home {
  namespace: string;
  /** One of its labels, if those are known. */
  label?: [key: string, value: string];
}

export interface NamespaceJob {
  namespace: KubeObject;
  /** Undefined if it is in no slice. */
  group: NamespaceGroup | undefined;
  /** Undefined while they cannot be listed. */
  policies: readonly KubeObject[] | undefined;
  cluster: string;
  home: Home;
  /** Whether what was done here for that slice may be undone. */
  mayUndo: (slice: string | undefined) => boolean;
}

/**
 * Returns upstream's policy, under upstream's name. It selects namespaces by their names and not by the slice's label,
 * which a namespace's owner may be able to set. It leaves out the gateway's pod, which must reach its peers.
 */
export function wantedPolicy(
  { slice, members, allowed }: NamespaceGroup,
  namespace: string,
  cluster: string,
  home: Home,
): Wanted {
  const [key, value] = (namespace === home.namespace ? home.label : undefined) ?? [];
  const values = distinct([...members, ...allowed, ...alwaysAllowed, home.namespace]).sort();
  const peers = [
    { namespaceSelector: { matchExpressions: [{ key: "kubernetes.io/metadata.name", operator: "In", values }] } },
  ];
  const spec = {
    podSelector: { matchLabels: null, matchExpressions: key ? [{ key, operator: "NotIn", values: [value] }] : null },
    policyTypes: ["Ingress", "Egress"],
    ingress: [{ from: peers }],
    egress: [{ to: peers }],
  };
  const metadata = { labels: { [managedLabel]: cluster, [sliceOwnerLabel]: slice } };
  return { kind: serviceKinds.policy, namespace, name: `${slice}-${namespace}`, fields: { metadata, spec } };
}

/** Whether upstream's operator wrote the policy for this slice. It is taken over, as nothing else keeps it current. */
function isOperators({ spec }: KubeObject, slice: string): boolean {
  const [rule] = digList(spec, "ingress");
  return dig(digList(rule, "from")[0], "namespaceSelector", "matchLabels", sliceLabel) === slice;
}

/** A label that somebody else has set to this slice is left to them, and is not removed later. */
async function keepLabel(writer: ObjectWriter, { namespace, group: own, mayUndo }: NamespaceJob): Promise<boolean> {
  const group = own?.isLabelled ? own : undefined;
  const { labels, annotations } = namespace.metadata;
  const onboarded = annotations?.[onboardedAnnotation];
  const isDue = group ? labels?.[sliceLabel] !== group.slice : onboarded !== undefined && mayUndo(onboarded);
  if (!isDue) return false;
  const slice = group?.slice ?? null;
  const label = group || labels?.[sliceLabel] === onboarded ? { labels: { [sliceLabel]: slice } } : {};
  await writer.patch(serviceKinds.namespace, namespace, "", {
    metadata: { ...label, annotations: { [onboardedAnnotation]: slice } },
  });
  return true;
}

export async function writeNamespace(writer: ObjectWriter, job: NamespaceJob): Promise<JobResult> {
  const { namespace, group, policies, cluster, home, mayUndo } = job;
  const { name } = namespace.metadata;
  const problems: Problem[] = [];
  const isOurs = ({ metadata }: KubeObject): boolean => metadata.labels?.[managedLabel] === cluster;
  const wouldCutOff = name === home.namespace && !home.label;
  if (group?.isIsolated && wouldCutOff) {
    const message = `${name} is the gateway's own namespace, and gets no NetworkPolicy, which would cut the gateway off. Give its pod the label app.kubernetes.io/name and the downwardAPI file labels, or move it.`;
    problems.push(problem("isolation-unenforced", { object: `Namespace/${name}` }, message));
  }
  const wanted = group?.isIsolated && policies && !wouldCutOff ? wantedPolicy(group, name, cluster, home) : undefined;
  const held = policies?.find(({ metadata }) => metadata.name === wanted?.name);
  let hasWritten = false;
  if (group && held && !isOurs(held) && !isOperators(held, group.slice)) {
    const message = `Slice ${group.slice} is isolated, and this policy has the name of its own, so other namespaces' pods may reach those of ${name}. Rename or delete it.`;
    problems.push(
      problem("isolation-unenforced", { object: `NetworkPolicy/${held.metadata.name}`, namespace: name }, message),
    );
  } else if (wanted) hasWritten = (await writer.put(wanted, held)) !== held;
  for (const policy of policies ?? []) {
    if (policy === held || !isOurs(policy) || !mayUndo(policy.metadata.labels?.[sliceOwnerLabel])) continue;
    await writer.remove(serviceKinds.policy, policy);
    hasWritten = true;
  }
  return { hasWritten: (await keepLabel(writer, job)) || hasWritten, problems };
}
