// Finds out whether the hub knows this cluster by the name that it was given.
import { distinct } from "../../native/collections/diff.ts";
import { Failure } from "../../native/errors/failure.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { digText } from "../../native/parsing/dig.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import { optionalKey, type Credentials } from "../kube/credentials.ts";
import type { KubeObject } from "../kube/objects.ts";

/** What the hub has, as far as it bears on this cluster's name. */
export interface Registration {
  cluster: string;
  namespace: string;
  /** Undefined on a hub that has no such kind. */
  clusters?: readonly KubeObject[];
  /** The clusters that its gateways and slice configurations are for. */
  served: readonly string[];
  /** The cluster that the credentials were made for, if they say. */
  issuedTo?: string;
}

const accountPattern = /^system:serviceaccount:[^:]+:kubeslice-rbac-worker-([a-z\d.-]+)$/;
const maxNamesInHint = 10;

function subjectOf(token: string): string | undefined {
  try {
    return digText(JSON.parse(Buffer.from(token.split(".")[1] ?? "", "base64url").toString()), "sub");
  } catch {
    return undefined;
  }
}

/**
 * The cluster that the controller made the credentials for. The hub's token Secret says it, and the `kubeslice-hub`
 * Secret has only the token, which names its account. Undefined if neither tells.
 */
export function clusterOfCredentials(credentials: Credentials, folder: string | undefined): string | undefined {
  try {
    const written = folder && optionalKey(folder, "clusterName");
    if (written) return written;
    return accountPattern.exec(subjectOf(credentials().getCurrentUser()?.token ?? "") ?? "")?.[1];
  } catch (error) {
    // Each request reports credentials that cannot be read.
    if (error instanceof Failure) return undefined;
    throw error;
  }
}

function hintAmong(cluster: string, names: readonly string[]): string {
  const few = names.length > 0 && names.length <= maxNamesInHint;
  return didYouMean(cluster, names) || (few ? ` It has ${[...names].sort().join(", ")}.` : "");
}

function whyUnknown({ cluster, namespace, clusters, served }: Registration): Problem | undefined {
  const subject = { object: `Cluster/${cluster}`, namespace };
  const own = clusters?.find(({ metadata }) => metadata.name === cluster);
  if (own?.metadata.deletionTimestamp)
    return problem("cluster-unregistered", subject, "It is being deleted on the hub. Register the cluster again.");
  // A hub without a controller needs no Cluster, whichever CRDs it has.
  if (own || (served.includes(cluster) && !clusters?.length)) return undefined;
  if (clusters) {
    const hint = hintAmong(
      cluster,
      distinct([...clusters.map(({ metadata }) => metadata.name), ...served]).filter((name) => name !== cluster),
    );
    const message = `The hub has no Cluster ${cluster} in ${namespace}. Correct --cluster, or register the cluster there.${hint}`;
    return problem("cluster-unregistered", subject, message);
  }
  if (served.length === 0) return undefined;
  const message = `No resource on the hub is for the cluster ${cluster}. Correct --cluster, or add its resources.${hintAmong(cluster, served)}`;
  return problem("cluster-unknown", { object: "Site" }, message);
}

/** The problems if the hub does not know this cluster's name, or the credentials are another cluster's. */
export function registrationProblems(registration: Registration): Problem[] {
  const { cluster, namespace, issuedTo = cluster } = registration;
  const message = `The hub's credentials were made for the cluster ${issuedTo}, and --cluster is ${cluster}. Nothing is written to the hub until one of the two is corrected.`;
  const mismatch =
    issuedTo === cluster ? [] : problem("cluster-mismatch", { object: `Cluster/${cluster}`, namespace }, message);
  return [whyUnknown(registration) ?? [], mismatch].flat();
}
