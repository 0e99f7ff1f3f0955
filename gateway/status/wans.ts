import type { MonthCount } from "../../cnf/metering/count.ts";
import type { LinkHealth, MultiWan, NumberedWan, Policy } from "../../cnf/model.ts";
import { activeMembers, activeWans, type WanHealth } from "../../cnf/routing/policy.ts";
import { wanKey, whyUnusable } from "../../cnf/routing/wans.ts";
import type { Link } from "../../cnf/tracking/link.ts";
import type { Monitor } from "../../cnf/tracking/monitor.ts";
import { distinct } from "../../native/collections/diff.ts";
import { families } from "../../native/net/address.ts";
import type { Network } from "../../native/net/network.ts";
import type { PolicyStatus, TrackerStatus, WanStatus } from "./types.ts";
import { usageStatus } from "./usage.ts";

export function rounded(value: number): number {
  return Math.round(value * 100) / 100;
}

export function wanRoundTripMs(monitor: Monitor, key: string): number | undefined {
  const recentMs = monitor.details(key)?.record.roundTrip.recent.valueMs;
  const { online, isHeld } = monitor.health(key) ?? {};
  return (online || isHeld) && recentMs !== undefined ? rounded(recentMs) : undefined;
}

function trackerStatus(wan: NumberedWan, monitor: Monitor): TrackerStatus | undefined {
  const details = monitor.details(wanKey(wan));
  const { tracking } = wan;
  if (!details || !wan.enabled || tracking.targets.length === 0) return undefined;
  const { score, standby } = details.record;
  const targets = details.isFallingBack ? [] : details.record.targets;
  const quality = details.record.quality(tracking);
  return {
    state: score.state,
    method: tracking.method,
    score: score.points(tracking),
    lost: score.lost,
    turn: score.turn,
    standby,
    flushAfterMs: tracking.flushAfterMs,
    flapHoldMs: tracking.flapHoldMs,
    targets: tracking.targets.map((target, index) => ({
      target,
      state: details.unresolved.includes(target) ? "unresolved" : (targets[index] ?? "skipped"),
    })),
    quality: quality && {
      lossPercent: rounded(quality.lossPercent),
      latencyMs: rounded(quality.latencyMs),
      jitterMs: rounded(quality.jitterMs),
    },
  };
}

function whyOffline(wan: NumberedWan, network: Network, link: Link | undefined, health: LinkHealth): string {
  const silent = link?.isFallingBack ? "its next hop" : wan.tracking.targets.join(", ");
  return (
    whyUnusable(wan, network) ??
    health.faultBy(wan.tracking.quality) ??
    health.faultBeyond ??
    (health.isHeld ? "it keeps failing, and has not worked for long enough yet" : `${silent} did not answer probes`)
  );
}

function whyUnprobed(link: Link | undefined): string | undefined {
  const reasons = {
    socket: `could not ${link?.socketFault ?? ""}`,
    names: "too few of its targets resolve",
    "no-target": "it has no target and no next hop",
    deaf: "its next hop has never answered, and the link has no ARP",
  };
  return link?.unprobed && reasons[link.unprobed];
}

/**
 * The WAN's flap damping. It is shown during a hold, and between the holds of a WAN that has flapped more than once.
 */
function flappingOf(link: Link | undefined, { online, isHeld }: LinkHealth): WanStatus["flapping"] {
  const { flaps = 0, holdMs = 0 } = link?.damping ?? {};
  return isHeld || (flaps > 1 && !online && link?.record.absence !== "confirmed")
    ? { flaps, holdMs, isHeld }
    : undefined;
}

/** The status of each WAN, in the order of `multiWan.wans`. */
export function wanStatuses(
  multiWan: MultiWan,
  network: Network,
  monitor: Monitor,
  health: WanHealth,
  countOf: (wan: NumberedWan) => MonthCount,
): WanStatus[] {
  const active = activeWans(multiWan, health);
  const used = multiWan.policiesInUse.map((policy) => ({
    name: policy.name,
    wans: families.flatMap((family) => activeMembers(multiWan, policy, family, health)).map(({ wan }) => wan),
  }));
  return multiWan.wans.map((wan) => {
    const { name, device, nextHop, metric, weight, metered, tracking } = wan;
    const link = monitor.details(wanKey(wan));
    const own = health(wan);
    // A WAN that is held after flapping still counts as online if its family has no other.
    const hasNoOther = !multiWan.wans.some((other) => other.family === wan.family && health(other).online);
    const online = own.online || (own.isHeld && !own.faultBeyond && hasNoOther);
    const state = online ? "online" : "offline";
    return {
      name,
      device,
      family: `ipv${wan.family}`,
      state: wan.enabled ? state : "disabled",
      reason: online ? undefined : whyOffline(wan, network, link, own),
      nextHop,
      metric,
      weight,
      metered,
      drained: own.isDrained === true,
      usage: usageStatus(wan, countOf(wan)),
      active: active.includes(wan),
      targets: tracking.targets,
      rttMs: wanRoundTripMs(monitor, wanKey(wan)),
      policies: used.filter(({ wans }) => wans.includes(wan)).map((policy) => policy.name),
      unprobed: whyUnprobed(link),
      flapping: flappingOf(link, own),
      tracker: trackerStatus(wan, monitor),
    };
  });
}

/** The members of one family that share the policy's new connections, each with its percentage. */
export function sharesOf(
  multiWan: MultiWan,
  policy: Policy,
  wan: Pick<NumberedWan, "family">,
  health: WanHealth,
): Map<NumberedWan, number> {
  const active = activeMembers(multiWan, policy, wan.family, health);
  const total = active.reduce((sum, { weight }) => sum + weight, 0);
  return new Map(active.map((member) => [member.wan, rounded((100 * member.weight) / total)]));
}

export function policyStatuses(multiWan: MultiWan, health: WanHealth): PolicyStatus[] {
  const used = multiWan.policiesInUse;
  return distinct([...multiWan.policies, multiWan.defaultPolicy])
    .filter((policy) => !policy.isDefault || policy.members.length > 0)
    .map((policy) => {
      const shares = new Map(families.flatMap((family) => [...sharesOf(multiWan, policy, { family }, health)]));
      return {
        name: policy.name,
        inUse: used.includes(policy),
        lastResort: policy.lastResort,
        failback: policy.failbackNumber !== undefined,
        members: policy.members.map(({ wan, metric, weight }) => ({
          wan: wan.name,
          metric,
          weight,
          percent: shares.get(wan) ?? 0,
          unfit: health(wan).faultBy(policy.thresholds),
        })),
      };
    });
}
