// A VpnKeyRotation keeps the entries of gateways that are gone. The controller refuses `renewBefore` while any entry
// is not COMPLETE, so each worker must drop its own.
import { isMapping } from "../../native/parsing/conform.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import type { KubeObject } from "../kube/objects.ts";

function keysOf(value: unknown): string[] {
  return isMapping(value) ? Object.keys(value) : [];
}

/** Whether the controller counts the gateway among the slice's. Before it has written the mapping, any may be. */
export function isMapped({ spec }: KubeObject, gateway: string): boolean {
  const mapping = dig(spec, "clusterGatewayMapping");
  return !isMapping(mapping) || Object.keys(mapping).some((cluster) => digList(mapping, cluster).includes(gateway));
}

/** The names of the entries whose gateways have left the slice. */
export function staleEntries(rotation: KubeObject): string[] {
  return keysOf(dig(rotation.status, "currentRotationState")).filter((name) => !isMapped(rotation, name));
}

/**
 * The two clusters of this gateway, or undefined if they cannot be told. A gateway is named SLICE-CLUSTER-PEER, and
 * a cluster's name may have dashes, so `red-edge-2-cloud` can be read two ways. The reading with most support counts.
 */
export function endsOfEntry({ spec, status }: KubeObject, name: string): { cluster: string; peer: string } | undefined {
  const start = `${digText(spec, "sliceName") ?? ""}-`;
  if (!name.startsWith(start)) return undefined;
  const clusters = [...digList(spec, "clusters"), ...keysOf(dig(spec, "clusterGatewayMapping"))];
  const entries = ["currentRotationState", "statusHistory"].flatMap((key) => keysOf(dig(status, key)));
  const words = name.slice(start.length).split("-");
  const [best, second] = words
    .slice(1)
    .map((_, place) => {
      const [cluster, peer] = [words.slice(0, place + 1).join("-"), words.slice(place + 1).join("-")];
      const hasPartner = entries.includes(`${start}${peer}-${cluster}`);
      return {
        ends: { cluster, peer },
        support: 2 * Number(hasPartner) + Number(clusters.includes(cluster) || clusters.includes(peer)),
      };
    })
    .sort((one, other) => other.support - one.support);
  return best?.support === second?.support ? undefined : best?.ends;
}

/** The stale entries that a cluster drops: its own, and a former peer's that is not COMPLETE, as it may never return. */
export function entriesToDrop(rotation: KubeObject, cluster: string): string[] {
  return staleEntries(rotation).filter((name) => {
    const ends = endsOfEntry(rotation, name);
    const isComplete = dig(rotation.status, "currentRotationState", name, "status") === "COMPLETE";
    return ends?.cluster === cluster || (ends?.peer === cluster && !isComplete);
  });
}
