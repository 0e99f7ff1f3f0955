import type { Fragment } from "../../native/converge/state.ts";
import { policyChainName, type Chain } from "../../native/nftables/ruleset.ts";
import {
  device,
  devices,
  hasMark,
  hex,
  isFamily,
  markBits,
  nft,
  rules,
  setMark,
  setOf,
} from "../../native/nftables/syntax.ts";
import { contains, everything, hostOf, isLinkLocal, networkOf, prefixFrom } from "../../native/values/address.ts";
import { rulePriority, type Claim } from "../../native/values/claim.ts";
import { distinct } from "../../native/values/diff.ts";
import { prefixesOf, type Network } from "../../native/values/network.ts";
import { routeMetrics, unreachableRoute, type Route, type Rule } from "../../native/values/routing.ts";
import type { NumberedWan, Roles } from "../model.ts";
import { unreachableMark, wanMark, wanTable } from "./numbers.ts";
import { hasWayOut } from "./wans.ts";

export const defaultPolicyChain = policyChainName(0);

function wanRoutes(wan: NumberedWan, claim: Claim, network: Network): Route[] {
  const table = wanTable(claim, wan.number);
  const anywhere = everything(wan.family);
  const live = network.devices.get(wan.device);
  const prefixes = live?.up ? prefixesOf(live, wan.family) : [];
  // Without this, a dead WAN's traffic would fall through to the main table and leave by another device.
  const end = unreachableRoute(table, anywhere);
  if (prefixes.length === 0) return [end];

  const common = { table, metric: routeMetrics.fixed, type: "unicast", device: wan.device } as const;
  const connected = distinct(prefixes.map(networkOf)).map((destination) => ({ ...common, destination }));
  const via = wan.nextHop;
  const onLink = via && !(wan.family === 6 && isLinkLocal(via)) && !prefixes.some((prefix) => contains(prefix, via));
  return [end, ...connected, ...(hasWayOut(wan) ? [{ ...common, destination: anywhere, via, onLink }] : [])];
}

function wanRules(wan: NumberedWan, claim: Claim, network: Network): Rule[] {
  const { family } = wan;
  const action = wanTable(claim, wan.number);
  // What this host sends from a WAN's address leaves by that WAN: a tunnel server's answers, SSH, a ping's reply.
  const sources = hasWayOut(wan) ? prefixesOf(network.devices.get(wan.device), family).map(hostOf) : [];
  return [
    { family, priority: rulePriority(claim, "wanByMark"), mark: wanMark(claim, wan.number), action },
    ...sources.map((source) => ({
      family,
      priority: rulePriority(claim, "wanBySource"),
      from: prefixFrom(source),
      action,
    })),
  ];
}

/** Gives each WAN its table and each connection its WAN. The policy chain's rules come from `planPolicy`. */
export function planRouting(wans: readonly NumberedWan[], roles: Roles, claim: Claim, network: Network): Fragment {
  if (wans.length === 0) return {};
  const usedFamilies = distinct(wans.map(({ family }) => family));
  const inside = devices([...roles.lans, ...roles.attachments]);
  const unmarked = hasMark("ct", wanMark(claim, 0));
  const marks = [...wans.map(({ number }) => wanMark(claim, number)), unreachableMark(claim)];
  // nftables cannot copy some bits of one mark into another, so each value has a chain that sets it.
  const markChains = marks.map((mark): Chain => ({
    name: nft`wan_mark_${hex(mark.value)}`,
    rules: [setMark("meta", mark)],
  }));

  return {
    routes: wans.flatMap((wan) => wanRoutes(wan, claim, network)),
    rules: [
      ...wans.flatMap((wan) => wanRules(wan, claim, network)),
      ...usedFamilies.map((family): Rule => ({
        family,
        priority: rulePriority(claim, "wanByMark"),
        mark: unreachableMark(claim),
        action: "unreachable",
      })),
    ],
    // A strict reverse-path check drops what arrives on any WAN but the main table's.
    settings: roles.wans
      .filter((name) => network.devices.has(name))
      .flatMap((name) => [
        { device: name, option: "rp_filter", value: 2 },
        { device: name, option: "src_valid_mark", value: 1 },
      ]),
    chains: [...markChains, { name: defaultPolicyChain, rules: [] }],
    stages: {
      wanMark: rules(
        ...wans.filter(hasWayOut).map((wan) => {
          const arrival = nft`iifname ${device(wan.device)} ${isFamily(wan.family)}`;
          return nft`ct state new ${arrival} ${unmarked} ${setMark("ct", wanMark(claim, wan.number))}`;
        }),
        nft`${unmarked} ct direction original iifname ${inside} jump ${defaultPolicyChain}`,
        nft`${markBits("ct", claim.wanMarkMask)} vmap ${setOf(marks.map(({ value }) => nft`${hex(value)} : jump wan_mark_${hex(value)}`))}`,
      ),
      wanTranslate: rules(nft`iifname ${inside} oifname ${devices(roles.wans)} masquerade`),
    },
  };
}
