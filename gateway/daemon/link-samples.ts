import type { MultiWan, NumberedWan } from "../../cnf/model.ts";
import { activeWans, type WanHealth } from "../../cnf/routing/policy.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import type { Monitor } from "../../cnf/tracking/monitor.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { LinkSample } from "../history/link-faults.ts";
import { gatewaySubject, wanSubject, type Figures } from "../history/model.ts";
import { isMuchNarrower } from "../paths/mtu-verdict.ts";
import type { GatewayState, PathState } from "../paths/state.ts";
import type { Gateway } from "../slices/model.ts";
import type { ObservedLoad } from "../status/load.ts";
import { policyStatuses, wanRoundTripMs } from "../status/wans.ts";

/** `queues` and `ratesOf` are for the time since the last sample. */
export interface Measured extends ObservedLoad {
  monitor: Monitor;
  health: WanHealth;
  /** Of these devices together. */
  ratesOf(devices: readonly DeviceName[]): Pick<Figures, "sentKbps" | "receivedKbps">;
}

function deviceFigures(device: DeviceName, rttMs: number | undefined, measured: Measured): Figures {
  const { queues } = measured;
  return {
    rttMs,
    trafficRttMs: rttMs === undefined ? undefined : rttMs + (queues?.waitMs(device) ?? 0),
    dropPercent: queues && Math.max(queues.uploadDropPercent(device) ?? 0, queues.downloadDropPercent(device) ?? 0),
    ...measured.ratesOf([device]),
  };
}

function wanSamples(multiWan: MultiWan, measured: Measured): LinkSample[] {
  const { monitor, health } = measured;
  const enabled = multiWan.wans.filter((wan) => wan.enabled);
  const policies = policyStatuses(multiWan, health).filter(({ inUse }) => inUse);
  const members = policies.flatMap((policy) => policy.members);
  const active = activeWans(multiWan, health);
  return enabled.map((wan: NumberedWan): LinkSample => {
    const { device, name, family } = wan;
    const record = monitor.details(wanKey(wan))?.record;
    const own = members.filter((member) => member.wan === name);
    const unfit = own.find((member) => member.unfit !== undefined);
    return {
      subject: wanSubject(device, name),
      isIpv6: family === 6,
      isSecondFamily: family === 6 && enabled.some((other) => other.device === device && other.family === 4),
      figures: deviceFigures(device, wanRoundTripMs(monitor, wanKey(wan)), measured),
      isDown: record?.score.online === false,
      probes: record && { way: wan.tracking.targets.join(), ...record.tally.counts },
      isCarrying: active.includes(wan) || own.some(({ percent }) => percent > 0),
      defect: unfit && { reason: unfit.unfit ?? "", isCarrying: unfit.percent > 0 },
    };
  });
}

/** A narrow MTU is left out. It lasts, and would make one endless spell of all that follows. */
function isPoor({ path, isUp, defect, isAvoided, standing, mtu = path.mtu }: PathState): boolean {
  return isUp && !isMuchNarrower(mtu, path.mtu) && (defect !== undefined || isAvoided || standing === "poor");
}

function defectOf({ path, uplink, defect = "the peer finds it poor", isActive }: PathState): LinkSample["defect"] {
  return { reason: `path ${path.id}${uplink ? ` on ${uplink.device}` : ""}: ${defect}`, isCarrying: isActive };
}

function gatewaySample({ name, subject, slice, peer }: Gateway, state: GatewayState, measured: Measured): LinkSample {
  const { paths, routed, failovers } = state;
  const active = paths.find(({ isUp, path }) => isUp && path.number === routed) ?? paths.find(({ isUp }) => isUp);
  const poor = paths.find(isPoor);
  return {
    subject: gatewaySubject({ name, namespace: subject.namespace || undefined, slice, peer }),
    figures: {
      rttMs: active?.recentRoundTripMs,
      trafficRttMs: active && measured.trafficRoundTripMs(active),
      dropPercent: measured.queues && (measured.queues.gatewayDropPercent(state) ?? 0),
      ...measured.ratesOf(paths.map(({ path }) => path.device)),
    },
    isDown: !active,
    probes: active && { way: [active.path.id, active.uplink?.device, active.address].join(), ...active.probes },
    isCarrying: active !== undefined,
    wan: (poor ?? active)?.uplink?.device,
    defect: poor && defectOf(poor),
    failovers,
  };
}

/** What the history records of each WAN, of the uplink of a site that has none, and of each gateway that runs. */
export function linkSamples(measured: Measured): LinkSample[] {
  const { multiWan, roles, gateways } = measured.site;
  return [
    ...wanSamples(multiWan, measured),
    ...roles.implicitUplinks.slice(0, 1).map((device) => ({
      subject: wanSubject(device),
      figures: deviceFigures(device, undefined, measured),
      isDown: false,
      isCarrying: true,
    })),
    ...gateways.flatMap((gateway) => {
      const state = measured.gateways.get(gateway.key);
      return state ? gatewaySample(gateway, state, measured) : [];
    }),
  ];
}
