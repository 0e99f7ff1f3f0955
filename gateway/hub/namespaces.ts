// What the hub is told of a slice's namespaces. One counts once it has the slice's label, whoever has set that.
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import { sliceLabel } from "../cluster/app-pods.ts";
import type { KubeObject } from "../kube/objects.ts";

/** Whether a WorkerSliceConfig lets its slice have the namespace. One that no controller wrote admits any. */
export function admitsNamespace({ metadata, spec }: KubeObject, name: string | undefined): boolean {
  const profile = dig(spec, "namespaceIsolationProfile");
  const isControlled = profile !== undefined || metadata.labels?.["kubeslice-manager"] !== undefined;
  return !isControlled || digList(profile, "applicationNamespaces").includes(name);
}

/**
 * The slice's `onboardedAppNamespaces`. The controller deletes no slice until this is empty, so a namespace leaves it
 * when the hub offboards it, whatever its label says. `labelled` is undefined while this cluster's namespaces are not
 * known: then the hub's list can only shrink, and the result is undefined if it does not.
 */
export function onboardedNamespaces(
  config: KubeObject,
  labelled: readonly KubeObject[] | undefined,
): { name: string }[] | undefined {
  const slice = digText(config.spec, "sliceName");
  const current = digList(config.status, "onboardedAppNamespaces").flatMap((entry) => digText(entry, "name") ?? []);
  const found = labelled?.flatMap(({ metadata: { name, labels } }) => (labels?.[sliceLabel] === slice ? name : []));
  const names = (found ?? current).filter((name) => admitsNamespace(config, name)).sort();
  return !found && names.length === current.length ? undefined : names.map((name) => ({ name }));
}
