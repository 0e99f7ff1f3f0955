import type { Address } from "../../../native/net/address.ts";
import type { Asker } from "../../dns/zones.ts";
import { isWithin, rangeOf, toNumber, type Range } from "../../services/ranges.ts";
import type { DnsListener } from "../../site/services.ts";
import type { Site } from "../../site/site.ts";
import { resolverNamespace, type NamespaceGroup } from "../../slices/namespaces.ts";
import { clusterSources } from "../../slices/plan-translation.ts";

export type PodAddresses = (namespace: string) => readonly Address[];

/** Returns the addresses of the pods that an isolated slice admits. */
export function admittedAddresses({ members, allowed }: NamespaceGroup, podAddresses: PodAddresses): Address[] {
  return [...members, ...allowed].flatMap(podAddresses);
}

/** Says which slices a DNS client is in. Make a new one when the site or its pods have changed. */
export class Askers {
  private readonly inside: Range[];
  /** By slice, and made for the first query. */
  private pods: Map<string, Record<"members" | "guests" | "resolvers", Set<Address>>> | undefined;

  constructor(
    private readonly site: Site,
    private readonly podAddresses: PodAddresses,
  ) {
    this.inside = clusterSources(site.clusterNetworks).map(rangeOf);
  }

  /** Whether isolation lets this pod use the slice. */
  isAdmitted(slice: string, source: Address): boolean {
    const pods = this.podsBySlice().get(slice);
    return pods !== undefined && (pods.members.has(source) || pods.guests.has(source));
  }

  of({ device, isCluster }: DnsListener, source: Address): Asker {
    return { isCluster, slices: isCluster ? this.slicesOfPod(source) : this.slicesOfHost(device, source) };
  }

  private slicesOfHost(device: DnsListener["device"], source: Address): string[] {
    const { slices, isolations, services } = this.site;
    return slices.flatMap(({ name, attachment, topology }) => {
      if (
        topology?.shares.some(
          ({ devices, subnet }) => devices.includes(device) && isWithin([rangeOf(subnet)], toNumber(source)),
        )
      )
        return name;
      const isGuarded = isolations.some(({ slice, coversAttachment }) => slice.name === name && coversAttachment);
      return attachment === device &&
        (!isGuarded || this.isAdmitted(name, source) || services.ownAddresses.includes(source))
        ? name
        : [];
    });
  }

  /** Any pod can use a slice that is not isolated, so it is told of those, unless its namespace is in another slice. */
  private slicesOfPod(source: Address): string[] {
    if (!isWithin(this.inside, toNumber(source))) return [];
    const pods = this.podsBySlice();
    const groups = this.site.namespaceGroups;
    const hasSlice = groups.some(({ slice }) => pods.get(slice)?.members.has(source));
    return groups.flatMap(({ slice, isIsolated }) => {
      const isLetIn = isIsolated ? pods.get(slice)?.resolvers.has(source) : !hasSlice;
      return isLetIn === true || this.isAdmitted(slice, source) ? slice : [];
    });
  }

  private podsBySlice(): NonNullable<Askers["pods"]> {
    const addressesIn = (namespaces: readonly string[]): Set<Address> => new Set(namespaces.flatMap(this.podAddresses));
    this.pods ??= new Map(
      this.site.namespaceGroups.map(({ slice, members, allowed, isIsolated }) => [
        slice,
        {
          members: addressesIn(members),
          guests: addressesIn(isIsolated ? allowed : []),
          resolvers: addressesIn([resolverNamespace]),
        },
      ]),
    );
    return this.pods;
  }
}
