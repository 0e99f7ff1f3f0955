import { digList, digText } from "../../native/parsing/dig.ts";
import { shellWord } from "../../native/process/quoting.ts";
import { ApiError, type KubeApi } from "../kube/api.ts";
import { pathOf, type Kind, type KubeObject } from "../kube/objects.ts";

const pageSize = "200";

/**
 * Lists all objects of a kind. Undefined if the server lacks the kind (404) or forbids it (403, which the permission
 * check reports). Throws any other ApiError.
 */
export async function listObjects(
  api: KubeApi,
  kind: Kind,
  namespace?: string,
  labelSelector: string = "",
): Promise<KubeObject[] | undefined> {
  const objects: KubeObject[] = [];
  let page: unknown;
  try {
    do {
      const query = { limit: pageSize, labelSelector, continue: digText(page, "metadata", "continue") ?? "" };
      page = await api.call("GET", `${pathOf(kind, namespace)}?${new URLSearchParams(query).toString()}`);
      objects.push(...(digList(page, "items") as KubeObject[]));
    } while (digText(page, "metadata", "continue"));
  } catch (error) {
    if (error instanceof ApiError && [403, 404].includes(error.status)) return undefined;
    throw error;
  }
  return objects;
}

/** A kubectl command line for the user to paste, quoted for the shell. */
export function kubectl(namespace: string | undefined, ...words: string[]): string {
  return ["kubectl", ...(namespace ? ["-n", namespace] : []), ...words].map(shellWord).join(" ");
}

/** The kind's name for kubectl. It includes the group, as other projects have a Cluster and a ServiceExport too. */
export function resourceName({ apiVersion, plural }: Kind): string {
  return apiVersion.includes("/") ? `${plural}.${apiVersion.replace(/\/.*/, "")}` : plural;
}

/** A command that takes one finalizer off, and fails if the list has changed meanwhile. */
export function finalizerRemoval(kind: Kind, { metadata }: KubeObject, finalizer: string): string {
  const path = `/metadata/finalizers/${metadata.finalizers?.indexOf(finalizer) ?? 0}`;
  const patch = JSON.stringify([
    { op: "test", path, value: finalizer },
    { op: "remove", path },
  ]);
  return kubectl(metadata.namespace, "patch", resourceName(kind), metadata.name, "--type", "json", "-p", patch);
}
