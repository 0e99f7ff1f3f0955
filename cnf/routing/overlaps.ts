// Keeps apart WANs that have one subnet, or even one address, as two modems of a kind do.
import { distinct } from "../../native/collections/diff.ts";
import type { Fragment, HostSetting } from "../../native/converge/state.ts";
import {
  hostOf,
  lengthOf,
  networkOf,
  overlaps,
  prefixFrom,
  familyOf,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import { packetMark, rulePriority, type Claim } from "../../native/net/claim.ts";
import { prefixesOf, type Device, type Network } from "../../native/net/network.ts";
import type { Rule } from "../../native/net/routing.ts";
import { device, hasMark, hex, isFamily, markBits, nft, rules, setMark, setOf } from "../../native/nftables/syntax.ts";
import type { MultiWan, NumberedWan, WanLinks } from "../model.ts";
import { wanMark, wanTable } from "./numbers.ts";
import { rankWans, type WanHealth } from "./policy.ts";
import { addressesOf, hasEgress } from "./wans.ts";

export function repeatedAddresses(wans: readonly NumberedWan[], network: Network): Address[] {
  const all = wans.filter(hasEgress).flatMap((wan) => addressesOf(wan, network));
  return distinct(all.filter((address, index) => all.indexOf(address) !== index));
}

/** The devices other than its own that have an address in the same subnet. */
function othersOn(prefix: Prefix, { device: own }: NumberedWan, network: Network): Device[] {
  return [...network.devices.values()].filter(
    (other) => other.name !== own && prefixesOf(other).some((theirs) => overlaps(prefix, theirs)),
  );
}

/** Such an address is the host's, and has no subnet. A WAN may be answering ARP for it. */
function isFloating(other: Device, subnet: Prefix): boolean {
  return prefixesOf(other, 4).every((prefix) => !overlaps(subnet, prefix) || lengthOf(prefix) === 32);
}

/** By default every device answers ARP for all of the host's addresses, so one WAN's replies could come by another. */
function arpSettings(wan: NumberedWan, network: Network): HostSetting[] {
  const live = network.devices.get(wan.device);
  if (!live || live.isPointToPoint) return [];
  return prefixesOf(live, 4).flatMap((prefix) => {
    const others = othersOn(prefix, wan, network);
    const rivals = others.filter((other) => !other.isPointToPoint && !isFloating(other, prefix));
    if (rivals.length === 0 || lengthOf(prefix) === 32) return [];
    // arp_filter goes by the routing rules, and so leaves one device that answers for a floating address.
    if (others.some((other) => isFloating(other, prefix))) return { device: live.name, option: "arp_filter", value: 1 };
    return [live, ...rivals].flatMap(({ name, options }): HostSetting[] => [
      { device: name, option: "arp_ignore", value: Math.max(1, options.arp_ignore ?? 0) },
      { device: name, option: "arp_announce", value: 2 },
    ]);
  });
}

function neighbourRules(wan: NumberedWan, { wans }: WanLinks, claim: Claim, network: Network): Rule[] {
  const { family } = wan;
  const live = network.devices.get(wan.device);
  const action = wanTable(claim, wan.number);
  const mark = packetMark(claim, wanMark(claim, wan.number));
  const shared = repeatedAddresses(wans, network);
  const planned = prefixesOf(live?.up ? live : undefined, family).flatMap((prefix): Rule[] => {
    const to = networkOf(prefix);
    const address = hostOf(prefix);
    const others = othersOn(prefix, wan, network).filter(
      (other) => familyOf(prefix) === 6 || !isFloating(other, prefix),
    );
    // The replies to a LAN carry the WAN's mark too, and must not be sent back out.
    if (others.length === 0 || others.some(({ name }) => !wans.some((other) => other.device === name))) return [];
    const bySource = {
      family,
      priority: rulePriority(claim, "neighboursBySource"),
      from: prefixFrom(address),
      to,
      action,
    };
    return [
      { family, priority: rulePriority(claim, "neighboursByMark"), mark, to, action },
      ...(shared.includes(address) ? [] : [bySource]),
    ];
  });
  return distinct(planned, ({ priority, from, to }) => [priority, from, to].join());
}

/** A shared address does not tell which WAN this host's own connection is on, so those are marked as forwarded ones are. */
function planOwnMarks(wans: readonly NumberedWan[], claim: Claim, network: Network): Fragment["stages"] {
  const shared = repeatedAddresses(wans, network);
  const sharing = wans.filter((wan) => wan.enabled && addressesOf(wan, network).some((one) => shared.includes(one)));
  if (sharing.length === 0) return {};
  // Probes and tunnels choose their WAN themselves.
  const isPlain = nft`${markBits("meta", claim.wanMarkMask | claim.sliceMarkMask)} == 0`;
  const isFresh = nft`ct state new ${hasMark("ct", wanMark(claim, 0))} ${isPlain} fib saddr type local`;
  const restorers = sharing
    .map(({ number }) => hex(wanMark(claim, number).value))
    .map((value) => nft`${value} : jump wan_mark_${value}`);
  return {
    ownPin: sharing.map(
      (wan) =>
        nft`oifname ${device(wan.device)} ${isFamily(wan.family)} ${isFresh} ${setMark("ct", wanMark(claim, wan.number))}`,
    ),
    ownMark: rules(
      nft`${hasMark("meta", wanMark(claim, 0))} ${markBits("ct", claim.wanMarkMask)} vmap ${setOf(restorers)}`,
    ),
  };
}

export function planOverlaps(multiWan: WanLinks, claim: Claim, network: Network): Fragment {
  const { wans } = multiWan;
  return {
    settings: wans.flatMap((wan) => (wan.family === 4 ? arpSettings(wan, network) : [])),
    rules: wans.flatMap((wan) => neighbourRules(wan, multiWan, claim, network)),
    stages: planOwnMarks(wans, claim, network),
  };
}

/** For steering. */
export function planSharedSources(multiWan: MultiWan, claim: Claim, network: Network, health: WanHealth): Rule[] {
  return repeatedAddresses(multiWan.wans, network).flatMap((address) => {
    const family = familyOf(address);
    const usable = multiWan.wans.filter((wan) => health(wan).usable);
    const best = [...rankWans(multiWan, family, health), ...usable].find((wan) =>
      addressesOf(wan, network).includes(address),
    );
    const priority = rulePriority(claim, "wanBySharedSource");
    return best ? { family, priority, from: prefixFrom(address), action: wanTable(claim, best.number) } : [];
  });
}
