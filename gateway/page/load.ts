// What a link does to the traffic on it. Probes take the fast lane, so their figures alone would flatter a full link.
import type { GatewayStatus, PathStatus, Status, WanStatus } from "../status/types.ts";
import { milliseconds, percent } from "./format.ts";

interface RoundTrips {
  rttMs?: number;
  trafficRttMs?: number;
}

/** From these shares on, users notice. TCP alone drops less at a ceiling, and one lost probe in twenty means nothing. */
export const harmfulPercent = { dropped: 5, lost: 10 } as const;
/** A shorter wait is no more than round trips vary. */
const leastWaitMs = 2;

/** The round trip that ordinary traffic gets. */
export function roundTrip({ rttMs, trafficRttMs = rttMs }: RoundTrips = {}): string | undefined {
  return milliseconds(trafficRttMs);
}

/** The probes' round trip, if traffic waits longer than they do. */
export function fastLaneNote({ rttMs, trafficRttMs = 0 }: RoundTrips = {}): string | undefined {
  return rttMs !== undefined && trafficRttMs - rttMs >= leastWaitMs ? `probes ${milliseconds(rttMs) ?? ""}` : undefined;
}

/** Such as `38 % dropped`, unless the share is too small to matter. */
export function shareNote(share: number | undefined, what: string): string | undefined {
  return share !== undefined && share >= 0.1 ? `${percent(Number(share.toPrecision(2))) ?? ""} ${what}` : undefined;
}

export function probeLossPercent({ state, tracker }: WanStatus): number | undefined {
  return state === "online" ? tracker?.quality?.lossPercent : undefined;
}

export function carryingPaths({ paths }: GatewayStatus): PathStatus[] {
  return paths.filter(({ active, state }) => active && state === "up");
}

/** The slices that send on the WAN, copies included. Its `active` speaks only of new connections outside the slices. */
export function slicesOn({ device, family }: WanStatus, { gateways }: Status): string[] {
  const sendsOn = ({ paths, traffic = [] }: GatewayStatus): boolean =>
    paths.some(
      ({ id, wan, state, active }) =>
        wan === device &&
        state === "up" &&
        (active || traffic.some(({ multipath, secondPath }) => multipath === "duplicate" && secondPath === id)),
    );
  return family === "ipv4" ? [...new Set(gateways.filter(sendsOn).map(({ slice }) => slice))] : [];
}

export function isInUse(wan: WanStatus, status: Status): boolean {
  return wan.active || slicesOn(wan, status).length > 0;
}
