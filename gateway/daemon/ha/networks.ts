// The site's networks and the addresses for heartbeats, as the election is given them.
import { readFile } from "node:fs/promises";
import type { WanHealth } from "../../../cnf/routing/policy.ts";
import { wanKey } from "../../../cnf/routing/wans.ts";
import { distinct } from "../../../native/collections/diff.ts";
import { familyOf, hostOf, parseAddress, type Address } from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import type { Network } from "../../../native/net/network.ts";
import { lookUpRoute } from "../../../native/netlink/route-lookup.ts";
import type { NetlinkSocket } from "../../../native/netlink/socket.ts";
import type { HaNetwork } from "../../ha/fitness.ts";
import { isEthernetMac } from "../../ha/messages.ts";
import type { UdpLink } from "../../ha/model.ts";
import type { HaOptions } from "../../settings/ha.ts";
import type { Site } from "../../site/site.ts";
import { isProbedByPartner } from "../health.ts";
import type { SiteState } from "../site-state.ts";
import type { Duty } from "./duty.ts";

export type Witnesses = ReadonlyMap<DeviceName, Address[]>;

const witnessesPerLan = 4;
const anyAddress = { 4: "0.0.0.0" as Address, 6: "::" as Address } as const;

export interface NetworkSources {
  site: Site;
  network: Network;
  health: WanHealth;
  duty: Duty;
  witnesses: Witnesses;
}

function wanFacts(name: DeviceName, { site, network, health, duty }: NetworkSources): Partial<HaNetwork> {
  const wans = site.multiWan.wans.filter(({ device, enabled }) => device === name && enabled);
  if (wans.length === 0) return {};
  const probed = wans.filter((wan) => !isProbedByPartner(wan, network, duty.isStandby));
  const isOnline = wans.some((wan) =>
    probed.includes(wan) ? health(wan).online : !duty.failingWans.includes(wanKey(wan)),
  );
  return {
    role: "wan",
    isMetered: wans.some(({ metered }) => metered),
    witnesses: wans.flatMap(({ nextHop }) => (nextHop && familyOf(nextHop) === 4 ? nextHop : [])),
    verdict: { isOnline, isOwn: probed.length === wans.length },
  };
}

export function haNetworks({ addresses }: HaOptions, sources: NetworkSources): HaNetwork[] {
  const { roles } = sources.site;
  const inside = [...roles.lans, ...roles.attachments];
  return distinct([...inside, ...roles.wans, ...addresses.keys()]).map((name): HaNetwork => {
    const { index = 0, mac = "", carrier = false, addresses: live = [] } = sources.network.devices.get(name) ?? {};
    return {
      name,
      index,
      mac: isEthernetMac(mac) ? mac : "",
      carrier,
      role: inside.includes(name) ? "lan" : "none",
      isMetered: false,
      witnesses: sources.witnesses.get(name) ?? [],
      shared: (addresses.get(name) ?? []).map((prefix) => ({
        prefix,
        isPresent: live.some((one) => hostOf(one.prefix) === hostOf(prefix) && one.shared === "held"),
      })),
      ...wanFacts(name, sources),
    };
  });
}

/** `found` are the addresses of the release's other pods. */
export function udpLinks({ address, peer, port }: HaOptions, found: readonly Address[]): UdpLink[] {
  const peers = peer.length > 0 ? peer : found;
  // A pod's own address is not known in advance, and nor is the family in which a new pod will call.
  const own =
    address.length > 0 ? address : distinct([anyAddress[4], ...peers.map((one) => anyAddress[familyOf(one)])]);
  const arePairs =
    address.length === peer.length && address.every((one, at) => familyOf(one) === familyOf(peer[at] ?? one));
  return own.map((one, at) => ({
    address: one,
    port,
    peers:
      arePairs && address.length > 0
        ? peer.slice(at, at + 1)
        : peers.filter((other) => familyOf(other) === familyOf(one)),
    acceptsAny: peer.length === 0,
  }));
}

/** Whether keys and state may be sent from `own` to `peer`: neither that address nor the route may be on a WAN. */
export function avoidsWans(own: Address, peer: Address, state: SiteState, socket: NetlinkSocket): boolean {
  const { resolved, network, inputs } = state;
  const { wans, annotated } = resolved.roles;
  // A pod's cluster network may count as a WAN, but what is sent there to another pod stays in the cluster.
  const outside = inputs.inPod ? wans.filter((name) => annotated.includes(name)) : wans;
  const isOwnOutside = outside.some((name) =>
    network.devices.get(name)?.addresses.some(({ prefix }) => hostOf(prefix) === own),
  );
  const source = own === anyAddress[familyOf(own)] ? undefined : own;
  const route = lookUpRoute(socket, network, { source, destination: peer, mark: 0 });
  return !isOwnOutside && route.type === "unicast" && !outside.some((name) => name === route.device);
}

/** Returns some neighbours of each device that have answered ARP, or none if the kernel's table cannot be read. */
export async function readWitnesses(): Promise<Map<string, Address[]>> {
  const table = await readFile("/proc/net/arp", "utf8").catch(() => "");
  const witnesses = new Map<string, Address[]>();
  for (const line of table.split("\n")) {
    const [text = "", , flags, , , device = ""] = line.split(/\s+/);
    const [address, known = []] = [parseAddress(text), witnesses.get(device)];
    if (address && flags === "0x2" && known.length < witnessesPerLan) witnesses.set(device, [...known, address]);
  }
  return witnesses;
}
