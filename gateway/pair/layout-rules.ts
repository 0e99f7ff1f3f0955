// What must hold of a layout beyond its schema, whether it comes from flags or from an edited file.
import { parseTarget } from "../../cnf/tracking/targets.ts";
import { contains, familyOf, isPrivate, lengthOf, overlaps, parseAddress } from "../../native/net/address.ts";
import type { Prefix } from "../../native/net/address.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import type { FieldPath } from "../../native/parsing/origin.ts";
import type { QosProfile } from "../../tc/profile.ts";
import { mayDial } from "../slices/gateway-rules.ts";
import { smallestBlockLength } from "./blocks.ts";
import { gatewayName, maxSites, pairKey, portsOf, tunnelNetwork, type Draft, type SitePair } from "./layout.ts";
import { wantedPairs } from "./ports.ts";

export interface Fault {
  /** The field of the layout. */
  path: FieldPath;
  message: string;
}

type Refuse = (path: FieldPath, message: string) => void;

const longestCommonName = 64;

/** Such a name is safe as a folder's. */
export function isSiteName(text: string): boolean {
  return /^[a-z\d](?:[a-z\d-]*[a-z\d])?$/.test(text);
}

/** Returns an IPv4 address or a host name in its one spelling, or undefined if the other sites could not dial it. */
export function parseSiteAddress(text: string, subnet: Prefix): string | undefined {
  const host = parseTarget(text.trim());
  const address = parseAddress(host ?? "");
  return !address || (familyOf(address) === 4 && mayDial(address, subnet)) ? host : undefined;
}

export const siteAddressForm = "a host name or an IPv4 address that the other sites can dial, outside the slice";

function checkQos({ ceilingKbps, guaranteedKbps }: QosProfile, path: FieldPath, refuse: Refuse): void {
  if (ceilingKbps > 0 && guaranteedKbps > ceilingKbps)
    refuse(path, `the guaranteed rate, ${guaranteedKbps} kbit/s, must not be above the ceiling, ${ceilingKbps}.`);
}

function checkSites({ sites, subnet, qos }: Draft, refuse: Refuse): void {
  if (sites.length === 0) refuse(["sites"], "a slice needs a site. To end the slice, delete its files at each site.");
  if (sites.length > maxSites)
    refuse(["sites"], `a slice holds at most ${maxSites} sites, not ${sites.length}. Put the others in another slice.`);
  for (const [index, site] of sites.entries()) {
    if (sites.findIndex(({ name }) => name === site.name) < index)
      refuse(["sites", index, "name"], `two sites have one name, ${site.name}. Give each its own.`);
    for (const address of site.addresses.filter((one) => !parseSiteAddress(one, subnet)))
      refuse(["sites", index, "addresses"], `expected ${siteAddressForm}, got "${address}".`);
    if (site.qos) checkQos({ ...qos, ...site.qos }, ["sites", index, "qos"], refuse);
  }
}

function checkBlocks({ sites, removed, subnet }: Draft, refuse: Refuse): void {
  const owners = [
    ...sites.map(({ name, block }, index) => ({ name, block, path: ["sites", index, "block"] })),
    ...removed.map(({ name, block }, index) => ({ name, block, path: ["removed", index, "block"] })),
  ];
  for (const [index, { block, path }] of owners.entries()) {
    if (!block) continue;
    const rival = owners.slice(0, index).find((other) => other.block && overlaps(other.block, block));
    if (!contains(subnet, block) || block === subnet || lengthOf(block) > smallestBlockLength)
      refuse(path, `expected a /17 to /${smallestBlockLength} inside ${subnet}, got ${block}.`);
    else if (block === tunnelNetwork(subnet)) refuse(path, `${block} holds the tunnel addresses. Choose another.`);
    else if (rival)
      refuse(path, `${block} overlaps the block of ${rival.name}. A new site needs none: it is given one.`);
  }
}

function checkPairs({ sites, pairs }: Draft, refuse: Refuse): void {
  const indexes = new Map(sites.map(({ name }, index) => [name, index]));
  const paired = new Set<string>();
  const listeners = new Map<string, SitePair>();
  const withoutAddress = new Set<number>();
  for (const [index, pair] of pairs.entries()) {
    const { server, client } = pair;
    for (const end of (["server", "client"] as const).filter((one) => !indexes.has(pair[one]))) {
      const remedy = didYouMean(pair[end], [...indexes.keys()]) || " To remove a site, put it back and use --remove.";
      refuse(["pairs", index, end], `${pair[end]} is not under sites.${remedy}`);
    }
    if (server === client) refuse(["pairs", index], `${server} cannot be paired with itself. Delete this pair.`);
    if (paired.has(pairKey(server, client)))
      refuse(["pairs", index], `${server} and ${client} are paired twice. Delete one pair.`);
    paired.add(pairKey(server, client));
    const place = indexes.get(server);
    // Two servers at one address cannot share a port either.
    const hosts = [server, ...(sites[place ?? -1]?.addresses ?? [])];
    const keys = hosts.flatMap((host) => portsOf(pair).map((port) => `${host} ${port}`));
    const rival = keys.map((key) => listeners.get(key)).find((other) => other !== undefined);
    if (rival)
      refuse(
        ["pairs", index, "port"],
        `${rival.server} listens there for ${rival.client}. Each pair takes two ports of its server's address.`,
      );
    for (const key of keys) listeners.set(key, pair);
    if (place === undefined || sites[place]?.addresses.length !== 0 || withoutAddress.has(place)) continue;
    withoutAddress.add(place);
    const message = `${server} needs an address, as ${client} dials it and a pair's ports never move. Give it one, or --remove it and --add it again.`;
    refuse(["sites", place], message);
  }
}

function checkGatewayNames(draft: Draft, refuse: Refuse): void {
  const names = new Set<string>();
  for (const [one, other] of wantedPairs(draft)) {
    const path = ["sites", Math.max(draft.sites.indexOf(one), draft.sites.indexOf(other)), "name"];
    for (const name of [
      gatewayName(draft.slice, one.name, other.name),
      gatewayName(draft.slice, other.name, one.name),
    ]) {
      if (names.has(name)) return refuse(path, `two gateways would be called ${name}. Rename a site.`);
      if (name.length > longestCommonName) {
        const message = `the gateway name ${name} is longer than a certificate's ${longestCommonName} characters. Use shorter names.`;
        return refuse(path, message);
      }
      names.add(name);
    }
  }
}

function checkRelay({ relay, sites }: Draft, refuse: Refuse): void {
  if (relay === undefined) return;
  const names = sites.map(({ name }) => name);
  const site = sites.find(({ name }) => name === relay);
  if (!site) return refuse(["relay"], `the relay ${relay} is not a site of the slice.${didYouMean(relay, names)}`);
  const unpaired = sites.find((other) => other !== site && other.addresses.length + site.addresses.length === 0);
  if (unpaired)
    refuse(["relay"], `the relay ${relay} has no address, so ${unpaired.name} cannot reach it. Choose one that has.`);
}

/** Returns all that is wrong with a layout. Each message starts in lower case, to follow a place. */
export function layoutFaults(draft: Draft): Fault[] {
  if (lengthOf(draft.subnet) !== 16 || !isPrivate(draft.subnet))
    return [
      { path: ["subnet"], message: `the subnet must be a private /16, such as 10.1.0.0/16, not ${draft.subnet}.` },
    ];
  const faults: Fault[] = [];
  const refuse: Refuse = (path, message) => faults.push({ path, message });
  if (draft.type === "wireguard" && draft.protocol === "tcp")
    refuse(["protocol"], "WireGuard runs only over UDP. Choose the protocol udp, or the type openvpn.");
  checkQos(draft.qos, ["qos"], refuse);
  checkSites(draft, refuse);
  // The other checks compare sites with each other, and would only repeat these faults.
  if (faults.length > 0) return faults;
  for (const check of [checkBlocks, checkPairs, checkGatewayNames, checkRelay]) check(draft, refuse);
  return faults;
}
