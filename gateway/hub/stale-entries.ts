// A VpnKeyRotation keeps the entries of gateways that are gone. The controller refuses `renewBefore` while any entry
// is not COMPLETE, so each worker must drop its own.
import { isMapping } from "../../native/parsing/conform.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import type { KubeObject } from "../kube/objects.ts";

function keysOf(value: unknown): string[] {
  return isMapping(value) ? Object.keys(value) : [];
}

/**
 * Whether the gateway is in the rotation's `clusterGatewayMapping`. True for all until the controller has written that.
 */
export function isMapped({ spec }: KubeObject, gateway: string): boolean {
  const mapping = dig(spec, "clusterGatewayMapping");
  return !isMapping(mapping) || Object.keys(mapping).some((cluster) => digList(mapping, cluster).includes(gateway));
}

/** The names of the entries whose gateways have left the slice. */
export function staleEntries(rotation: KubeObject): string[] {
  return keysOf(dig(rotation.status, "currentRotationState")).filter((name) => !isMapped(rotation, name));
}

/**
 * The two clusters in a gateway's name, SLICE-CLUSTER-PEER. A cluster's name may have dashes, so `red-edge-2-cloud` can
 * be split in two ways. The split that best fits the rotation's other entries and clusters wins; a tie gives undefined.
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
      const cluster = words.slice(0, place + 1).join("-");
      const peer = words.slice(place + 1).join("-");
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
