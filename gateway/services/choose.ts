// Which sites' endpoints get a service's new connections. Answers and translations both follow these functions.
import { limits } from "../../native/parsing/limits.ts";
import type { Endpoint } from "../slices/endpoints.ts";
import { distancesMs, type Service, type SiteOffer } from "./model.ts";
import { dialledPort, isSamePort, type ServicePort } from "./offer.ts";
import { backendTargets } from "./place.ts";

type Choice = Pick<Service, "sites" | "isSpread" | "placement" | "ports" | "traits">;

export function isReachable({ distanceMs }: SiteOffer): boolean {
  return distanceMs < distancesMs.down;
}

export function nearestFirst(one: SiteOffer, other: SiteOffer): number {
  return one.distanceMs - other.distanceMs || (one.site < other.site ? -1 : 1);
}

/**
 * Gives a service's sites their new distances. Returns whether that can change a choice: a site has come up or gone
 * down, or they are no longer nearest first. Most changes of a round trip do neither.
 */
export function takeDistances(sites: readonly SiteOffer[], distanceTo: (site: string) => number): boolean {
  let hasChanged = false;
  for (const site of sites.filter(({ source }) => source !== "local")) {
    const distanceMs = distanceTo(site.site);
    hasChanged ||= distanceMs !== site.distanceMs && Math.max(distanceMs, site.distanceMs) >= distancesMs.unknown;
    site.distanceMs = distanceMs;
  }
  return hasChanged || sites.toSorted(nearestFirst).some((site, index) => site !== sites[index]);
}

/** Returns the nearest site that is fit or, to spread, all of them. One in doubt counts only if no other does. */
function chooseAmong({ sites, isSpread }: Choice, isFit: (site: SiteOffer) => boolean): SiteOffer[] {
  const fit = sites.filter((site) => isReachable(site) && isFit(site));
  if (!isSpread) return fit.slice(0, 1);
  const known = fit.filter(({ distanceMs }) => distanceMs < distancesMs.unknown);
  return known.length > 0 ? known : fit;
}

function hasEndpoints({ offer }: SiteOffer): boolean {
  return offer.endpoints.length > 0;
}

/** Whether `sitesInUse` has any. */
export function isAvailable({ sites }: Choice): boolean {
  return sites.some((site) => isReachable(site) && hasEndpoints(site));
}

/**
 * Returns the sites whose addresses the service's name has in the slice. An address must do for every port, so
 * among the other sites, one that has them all comes first. A headless service has the pods of every site.
 */
export function sitesInUse(service: Choice): SiteOffer[] {
  if (service.traits?.isHeadless) return service.sites.filter((site) => isReachable(site) && hasEndpoints(site));
  const whole = chooseAmong(
    service,
    (site) =>
      hasEndpoints(site) &&
      (site.source === "local" || service.ports.every((port) => site.offer.ports.some((one) => isSamePort(one, port)))),
  );
  return whole.length > 0 ? whole : chooseAmong(service, hasEndpoints);
}

function targetsAt({ placement }: Choice, { source, offer }: SiteOffer, wanted: ServicePort): Endpoint[] {
  if (source === "local")
    return backendTargets(
      placement?.exported.backends ?? [],
      offer.ports.findIndex((one) => isSamePort(one, wanted)),
    );
  return offer.endpoints.flatMap((endpoint) => {
    const port = dialledPort(offer, endpoint, wanted);
    return port ? [{ address: endpoint.address, port }] : [];
  });
}

/** Returns where a pod's connections to one port go. When they are spread, each site fills as many places. */
export function targetsOf(service: Choice, port: ServicePort): Endpoint[] {
  const found = new Map(service.sites.map((site) => [site, targetsAt(service, site, port)]));
  const lists = chooseAmong(service, (site) => Boolean(found.get(site)?.length))
    .slice(0, limits.endpoints)
    .map((site) => found.get(site) ?? []);
  const length = Math.min(
    Math.floor(limits.endpoints / lists.length),
    Math.max(0, ...lists.map((list) => list.length)),
  );
  return lists.flatMap((list) => Array.from({ length }, (_, place) => list[place % list.length] ?? []).flat());
}
