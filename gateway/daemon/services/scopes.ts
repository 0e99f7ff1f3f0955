import { isSameData } from "../../../native/collections/incremental.ts";
import { prefixesOf, type Network } from "../../../native/net/network.ts";
import { scopeOf, type Scope } from "../../services/scope.ts";
import type { Site } from "../../site/site.ts";

/** Returns each slice's scope. One that is as in `former` is the same object, so that a pass alone changes nothing. */
export function scopesOf(site: Site, network: Network, former: ReadonlyMap<string, Scope>): Map<string, Scope> {
  const { cluster, services } = site;
  if (cluster === undefined) return new Map();
  return new Map(
    site.slices.map((slice) => {
      const group = site.namespaceGroups.find((one) => one.slice === slice.name);
      const scope = scopeOf({
        site: cluster,
        slice,
        slices: [...site.slices, ...site.closedSlices],
        gateways: site.gateways.filter((gateway) => gateway.slice === slice.name),
        translation: site.translations.find((one) => one.slice === slice),
        options: services.options.get(slice.name),
        namespaces: services.hasClusterApi ? (group?.members ?? []) : undefined,
        podAddress: services.podAddress,
        ownAddresses: services.ownAddresses,
        takenPorts: services.takenPorts,
        onLink: prefixesOf(slice.attachment && network.devices.get(slice.attachment), 4),
      });
      const kept = former.get(slice.name);
      return [slice.name, kept && isSameData(kept, scope) ? kept : scope];
    }),
  );
}
