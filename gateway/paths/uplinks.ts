// The site's IPv4 WANs, as paths see them.
import { isDeepStrictEqual } from "node:util";
import type { MultiWan, NumberedWan } from "../../cnf/model.ts";
import { rankTunnelWans, type WanHealth } from "../../cnf/routing/policy.ts";
import { addressesOf } from "../../cnf/routing/wans.ts";
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import { mainTableUplink } from "./placement.ts";

export interface Uplink {
  /** Undefined at a site with no WAN, where tunnels follow the main table. */
  wan?: NumberedWan;
  number: number;
  device?: DeviceName;
  addresses: Address[];
  isUsable: boolean;
  isOverBudget: boolean;
  /** It is drained, and another WAN can take its tunnels. */
  isDrained: boolean;
  /** 0 for the WANs of the lowest metric, 1 for the next, and so on. */
  cost: number;
  /** The same for `balance`, to which WANs with no metric of their own are alike. */
  tier: number;
  roundTripMs: number;
  /** The share of its `uploadKbps` that an adaptive WAN now has, roughly. Undefined is all of it. */
  uploadShare?: number;
}

export interface Uplinks {
  all: Uplink[];
  /** Numbers: those that tunnels should take, best first, and the other usable ones. */
  online: number[];
  doubted: number[];
}

/** Whether the two differ in no more than their round trips, which call for no new decision. */
export function areAlike(one: Uplinks, other: Uplinks): boolean {
  const settled = (uplinks: Uplinks): Uplinks => ({
    ...uplinks,
    all: uplinks.all.map((uplink) => ({ ...uplink, roundTripMs: 0 })),
  });
  return isDeepStrictEqual(settled(one), settled(other));
}

/** Whether some WAN has come back online, or is no longer over its budget. */
export function hasWanReturned(before: Uplinks, after: Uplinks): boolean {
  const wasOverBudget = (number: number): boolean =>
    before.all.some((one) => one.number === number && one.isOverBudget);
  return (
    after.online.some((number) => !before.online.includes(number)) ||
    after.all.some(({ number, isOverBudget }) => !isOverBudget && wasOverBudget(number))
  );
}

/**
 * A default metric is only a WAN's place in the list, and would leave `balance` a single WAN. So those WANs share the
 * best of their metrics, the metered ones apart from the others.
 */
function balanceMetric(wan: NumberedWan, wans: readonly NumberedWan[]): number {
  const alike = wans.filter((other) => !other.isMetricGiven && other.metered === wan.metered);
  return wan.isMetricGiven ? wan.metric : Math.min(...alike.map(({ metric }) => metric));
}

/** The metrics of these WANs, best first. A WAN's place is that of its metric. */
export function rankedMetrics(wans: readonly NumberedWan[]): number[] {
  return distinct(wans.map(({ metric }) => metric)).sort((one, other) => one - other);
}

/** A site with no WAN has one uplink, which stands for the main routing table. */
export function uplinksOf(
  multiWan: MultiWan,
  implicitUplink: DeviceName | undefined,
  network: Network,
  health: WanHealth,
  roundTripMs: (wan: NumberedWan) => number | undefined,
): Uplinks {
  const wans = multiWan.wans.filter(({ family, enabled }) => family === 4 && enabled);
  if (wans.length === 0) {
    const uplink = {
      number: mainTableUplink,
      device: implicitUplink,
      addresses: [],
      isUsable: true,
      isOverBudget: false,
      isDrained: false,
      cost: 0,
      tier: 0,
      roundTripMs: 0,
    };
    return { all: [uplink], online: [mainTableUplink], doubted: [] };
  }
  const metrics = rankedMetrics(wans);
  const online = rankTunnelWans(multiWan, health).map(({ number }) => number);
  const all = wans.map((wan) => ({
    wan,
    number: wan.number,
    device: wan.device,
    addresses: addressesOf(wan, network),
    isUsable: health(wan).usable,
    isOverBudget: health(wan).isOverBudget === true,
    isDrained: health(wan).isDrained === true && !online.includes(wan.number),
    cost: metrics.indexOf(wan.metric),
    tier: metrics.indexOf(balanceMetric(wan, wans)),
    roundTripMs: roundTripMs(wan) ?? 0,
  }));
  return {
    all,
    online,
    doubted: all.flatMap(({ number, isUsable }) => (isUsable && !online.includes(number) ? number : [])),
  };
}
