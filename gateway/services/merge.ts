// Joins the exports of one name, by the rules of the Multi-Cluster Services API: the oldest wins, and ports are a union.
import { isDeepStrictEqual } from "node:util";
import { limits } from "../../native/parsing/limits.ts";
import type { Merged, SiteOffer } from "./model.ts";
import { isSamePort, type Offer, type ServicePort, type Traits } from "./offer.ts";

/** What each kind of conflict compares. */
const compared: Record<string, (traits: Traits) => unknown> = {
  TypeConflict: ({ isHeadless }) => isHeadless,
  SessionAffinityConflict: ({ affinitySeconds }) => affinitySeconds === undefined,
  SessionAffinityConfigConflict: ({ affinitySeconds }) => affinitySeconds,
  LabelsConflict: ({ labels = {} }) => labels,
  AnnotationsConflict: ({ annotations = {} }) => annotations,
  InternalTrafficPolicyConflict: ({ internalTrafficPolicy = "Cluster" }) => internalTrafficPolicy,
  TrafficDistributionConflict: ({ trafficDistribution }) => trafficDistribution,
};

function byAge(one: SiteOffer, other: SiteOffer): number {
  const [first, second] = [one.offer.createdMs ?? Infinity, other.offer.createdMs ?? Infinity];
  if (first !== second) return first < second ? -1 : 1;
  return one.site < other.site ? -1 : 1;
}

function unionOfPorts(offers: readonly Offer[]): ServicePort[] {
  const union: ServicePort[] = [];
  for (const port of offers.flatMap(({ ports }) => ports))
    if (!union.some((kept) => kept.name === port.name || isSamePort(kept, port))) union.push(port);
  return union.slice(0, limits.portsPerService);
}

/** Names count only between two Kubernetes Services, as the other kinds of export cannot always give one. */
function haveSamePorts(one: Offer, other: Offer): boolean {
  const fits = (mine: ServicePort, theirs: ServicePort): boolean =>
    isSamePort(mine, theirs) &&
    (!one.traits || !other.traits || (mine.name === theirs.name && mine.appProtocol === theirs.appProtocol));
  return (
    one.ports.length === other.ports.length &&
    one.ports.every((mine) => other.ports.some((theirs) => fits(mine, theirs)))
  );
}

/** `sites` must not be empty. The hub gives every site the first one's ports, so its offers show no conflict. */
export function mergeOffers(sites: readonly SiteOffer[]): Merged {
  const ordered = sites.toSorted(byAge);
  const [oldest, ...others] = ordered.flatMap(({ offer, source }) => (source === "hub" ? [] : offer));
  const [traits, ...rivals] = ordered.flatMap(({ offer }) => offer.traits ?? []);
  const differing = Object.entries(compared).flatMap(([reason, read]) =>
    traits && rivals.some((rival) => !isDeepStrictEqual(read(rival), read(traits))) ? reason : [],
  );
  return {
    ports: unionOfPorts(ordered.map(({ offer }) => offer)),
    traits,
    conflicts: [
      ...(oldest && others.some((other) => !haveSamePorts(oldest, other)) ? ["PortConflict"] : []),
      ...differing,
    ],
    winner: ordered[0]?.site ?? "",
  };
}
