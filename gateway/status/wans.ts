import type { MultiWan, NumberedWan, Policy } from "../../cnf/model.ts";
import { activeMembers, activeWans, policiesInUse, type WanHealth } from "../../cnf/routing/policy.ts";
import { wanKey, whyUnusable } from "../../cnf/routing/wans.ts";
import type { Monitor } from "../../cnf/tracking/monitor.ts";
import { distinct } from "../../native/values/diff.ts";
import type { Network } from "../../native/values/network.ts";
import type { PolicyStatus, TrackerStatus, WanStatus } from "./types.ts";

export function rounded(value: number): number {
  return Math.round(value * 100) / 100;
}

function roundTripMs(monitor: Monitor, key: string): number | undefined {
  const smoothedMs = monitor.details(key)?.record.roundTrip.smoothedMs;
  return monitor.health(key)?.online && smoothedMs !== undefined ? rounded(smoothedMs) : undefined;
}

function trackerStatus(wan: NumberedWan, monitor: Monitor): TrackerStatus | undefined {
  const details = monitor.details(wanKey(wan));
  const { tracking } = wan;
  if (!details || !wan.enabled || tracking.targets.length === 0) return undefined;
  const { score, targets, standby } = details.record;
  const quality = details.record.quality(tracking);
  return {
    state: score.state,
    method: tracking.method,
    score: score.points(tracking),
    lost: score.lost,
    turn: score.turn,
    standby,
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

export function wanStatuses(multiWan: MultiWan, network: Network, monitor: Monitor, health: WanHealth): WanStatus[] {
  const active = activeWans(multiWan, health);
  return multiWan.wans.map((wan) => {
    const { name, device, nextHop, metric, weight, metered, tracking } = wan;
    const { online } = health(wan);
    const poor = health(wan).faultBy(tracking.quality);
    return {
      name,
      device,
      family: `ipv${wan.family}`,
      state: wan.enabled ? (online ? "online" : "offline") : "disabled",
      reason: online
        ? undefined
        : (whyUnusable(wan, network) ?? poor ?? `${tracking.targets.join(", ")} did not answer probes`),
      nextHop,
      metric,
      weight,
      metered,
      active: active.includes(wan),
      targets: tracking.targets,
      rttMs: roundTripMs(monitor, wanKey(wan)),
      tracker: trackerStatus(wan, monitor),
    };
  });
}

/** The members of one family that share the policy's new connections, and each one's part. */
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
  const used = policiesInUse(multiWan);
  return distinct([...multiWan.policies, multiWan.defaultPolicy])
    .filter((policy) => !policy.isDefault || policy.members.length > 0)
    .map((policy) => ({
      name: policy.name,
      inUse: used.includes(policy),
      lastResort: policy.lastResort,
      failback: policy.failbackNumber !== undefined,
      members: policy.members.map(({ wan, metric, weight }) => ({
        wan: wan.name,
        metric,
        weight,
        percent: sharesOf(multiWan, policy, wan, health).get(wan) ?? 0,
        unfit: health(wan).faultBy(policy.thresholds),
      })),
    }));
}
