import { distinct } from "../../native/collections/diff.ts";
import type { Problem } from "../../native/errors/problem.ts";
import type { Publisher } from "../kube/publisher.ts";
import { reachLabel, type LocalCluster } from "./local-cluster.ts";
import { PodServices, sliceOwnerLabel } from "./pod-service.ts";
import type { Snapshot } from "./snapshot.ts";

/** Creates or updates a Service for each name under `reach`, and deletes the others. Returns the problems found. */
export function keepReachServices(snapshot: Snapshot, local: LocalCluster, publisher: Publisher): Problem[] {
  const { site, inputs } = snapshot;
  const collection = local.collections.get("core/reach");
  if (!collection?.isSynced || site.cluster === undefined) return [];
  const services = new PodServices(snapshot, local, publisher);
  const existing = collection.all.filter(({ metadata }) => metadata.labels?.[reachLabel] === site.cluster);
  for (const { slice, reached } of site.translations) {
    if (reached.length === 0 || !services.canSelectPod(slice.subject, `slices.${slice.name}.reach`)) continue;
    for (const name of distinct(reached.map(({ service }) => service))) {
      const ports = reached
        .filter(({ service }) => service === name)
        .map(({ port, protocol, podPort }) => ({
          name: `${protocol}-${port}`,
          protocol: protocol.toUpperCase(),
          port,
          targetPort: podPort,
        }));
      const labels = { [reachLabel]: site.cluster, [sliceOwnerLabel]: slice.name };
      services.put(
        name,
        { labels },
        { ports },
        existing.find(({ metadata }) => metadata.name === name),
      );
    }
  }
  // Delete by the settings, not by the running slices, so that a Service keeps its address while its slice is missing.
  const listed = [...inputs.settings.slices.values()].flatMap(({ reach }) => reach.map(({ service }) => service));
  services.removeAllBut(new Set(listed), existing);
  return services.problems;
}
