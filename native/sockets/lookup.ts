import { lookup, Resolver } from "node:dns/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { familyOf, isSpecial, parseAddress, type Address, type Family } from "../net/address.ts";

/** The source address and resolvers for the daemon's own connections. */
export interface Egress {
  /** A WAN's address. What is sent from it leaves by that WAN. */
  localAddress?: Address;
  /** Empty for the system's own resolver. */
  nameservers: readonly Address[];
  /** That WAN is over its budget, so the main table may lead to a dead one instead. */
  isOverBudget?: boolean;
}

export const defaultEgress: Egress = { nameservers: [] };

/** Resolves a name. The addresses are sorted, as many DNS servers rotate them. */
export async function lookUp(
  name: string,
  { localAddress, nameservers }: Egress,
  family: Family = 4,
): Promise<Address[]> {
  const sorted = (texts: string[]): Address[] => texts.sort().flatMap((text) => parseAddress(text) ?? []);
  if (nameservers.length === 0)
    return sorted((await lookup(name, { family, all: true })).map(({ address }) => address));
  const resolver = new Resolver({ timeout: 1000, tries: 2 });
  resolver.setServers(nameservers);
  if (localAddress) resolver.setLocalAddress(localAddress);
  return sorted(await (family === 4 ? resolver.resolve4(name) : resolver.resolve6(name)));
}

/** How long to wait for the system's resolver before other servers are asked too. */
const headStartMs = 300;

/**
 * Asks the system's resolver, whose way out may be a WAN that has failed. If that fails or is slow, it also asks
 * `nameservers`, or else the system's servers, from each of `wanAddresses`. Empty if nothing answers.
 */
export async function lookUpByAnyWan(
  name: string,
  family: Family,
  wanAddresses: readonly Address[],
  nameservers: readonly Address[],
): Promise<Address[]> {
  const usual = lookUp(name, defaultEgress, family).catch(() => []);
  const early = await Promise.race([usual, sleep(headStartMs, [], { ref: false })]);
  if (early.length > 0) return early;
  const servers =
    nameservers.length > 0 ? nameservers : new Resolver().getServers().flatMap((text) => parseAddress(text) ?? []);
  const byWans = wanAddresses.flatMap((localAddress) => {
    const reached = servers.filter((server) => familyOf(server) === familyOf(localAddress) && !isSpecial(server));
    return reached.length > 0 ? lookUp(name, { localAddress, nameservers: reached }, family) : [];
  });
  const unlessEmpty = async (answer: Promise<Address[]>): Promise<Address[]> =>
    (await answer).length > 0 ? answer : Promise.reject(new Error("no address"));
  return Promise.any([usual, ...byWans].map(unlessEmpty)).catch(() => []);
}
