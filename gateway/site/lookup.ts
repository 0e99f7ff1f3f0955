import { lookup, Resolver } from "node:dns/promises";
import { parseAddress, type Address } from "../../native/values/address.ts";

/** How the daemon's own connections leave the site, where the cluster's way out will not do. */
export interface WayOut {
  /** A WAN's address. What is sent from it leaves by that WAN. */
  localAddress?: Address;
  /** Empty for the system's own resolver. */
  nameservers: readonly Address[];
}

export const usualWayOut: WayOut = { nameservers: [] };

/** A name's IPv4 addresses, sorted, as many servers turn their answers round. */
export async function lookUp(name: string, { localAddress, nameservers }: WayOut): Promise<Address[]> {
  const sorted = (texts: string[]): Address[] => texts.sort().flatMap((text) => parseAddress(text) ?? []);
  if (nameservers.length === 0)
    return sorted((await lookup(name, { family: 4, all: true })).map(({ address }) => address));
  const resolver = new Resolver({ timeout: 1000, tries: 2 });
  resolver.setServers(nameservers);
  if (localAddress) resolver.setLocalAddress(localAddress);
  return sorted(await resolver.resolve4(name));
}
