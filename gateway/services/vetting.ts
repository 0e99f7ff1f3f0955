// What is taken of another site's offer, and which aliases it may have.
import { contains, type Address } from "../../native/net/address.ts";
import { zones } from "./model.ts";
import type { Offer } from "./offer.ts";
import { isWithin, rangeOf, toNumber } from "./ranges.ts";
import type { Scope } from "./scope.ts";

/**
 * Returns whether an address may be that site's. It must lie in the site's part of the slice. The part of a site that
 * has no gateway here is not known, so its addresses must lie in no other site's, and there must be a relay.
 */
function ownership({ peers, relay, subnet, localSubnet }: Scope, site: string): (address: Address) => boolean {
  const partsOf = (list: typeof peers): ReturnType<typeof rangeOf>[] =>
    list.flatMap(({ part }) => (part && contains(subnet, part) ? [rangeOf(part)] : []));
  const own = peers.filter((peer) => peer.site === site);
  const isKnown = own.length > 0 || !relay;
  const inside = isKnown ? partsOf(own) : [rangeOf(subnet)];
  const outside = [...(localSubnet ? [rangeOf(localSubnet)] : []), ...(isKnown ? [] : partsOf(peers))];
  return (address) => isWithin(inside, toNumber(address)) && !isWithin(outside, toNumber(address));
}

/** Returns the offer without the endpoints that are not that site's to give, and the first of those. */
export function vetOffer(scope: Scope, site: string, offer: Offer): { offer: Offer; refused?: Address } {
  const isOwn = ownership(scope, site);
  const refused = offer.endpoints.find(({ address }) => !isOwn(address))?.address;
  return refused
    ? { offer: { ...offer, endpoints: offer.endpoints.filter(({ address }) => isOwn(address)) }, refused }
    : { offer };
}

export function isUnder(name: string, domain: string): boolean {
  return name === domain || name.endsWith(`.${domain}`);
}

/** No setting lets an alias into the zones, where it would stand for another service. */
export function isAliasAllowed({ aliases }: Scope, alias: string): boolean {
  const isReserved = [...zones, "cluster.local"].some((zone) => isUnder(alias, zone));
  return !isReserved && aliases.some((domain) => isUnder(alias, domain));
}
