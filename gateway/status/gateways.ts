import type { Course } from "../paths/course.ts";
import type { Pilot } from "../paths/pilot.ts";
import type { Gateway, Path } from "../slices/model.ts";
import { pathsByGateway } from "../slices/numbers.ts";
import type { Observed } from "./build.ts";
import { oldKeysEndMs } from "./key-problems.ts";
import { whyUseless } from "./slices.ts";
import type { GatewayStatus, PathStatus } from "./types.ts";
import { rounded } from "./wans.ts";

/** It names all of the server's addresses and not the one being tried, or it would be news every few seconds. */
function whyConnecting({ pairing: { role, protocol, hosts }, port }: Path, lastError?: string): string {
  const doing = role === "Server" ? "waiting for the client on" : `dialling ${hosts.join(", ")} on`;
  return `${doing} ${protocol} port ${port}${lastError ? `; last error: ${lastError}` : ""}`;
}

/** A path with any defect shows as poor, though only some defects move traffic. */
function shownStanding(course: Course, nowMs: number): PathStatus["standing"] {
  const standing = course.standing(nowMs);
  const isPoor = course.defect !== undefined || course.isAvoidedAtEitherEnd;
  return isPoor && ["good", "returning"].includes(standing) ? "poor" : standing;
}

function whyNotGood(course: Course, nowMs: number): string | undefined {
  switch (shownStanding(course, nowMs)) {
    case "down":
      return `connected, but ${course.watch.isUp ? "the peer does not hear us" : "the peer does not answer probes"}`;
    case "poor":
      return course.defect?.reason ?? "the peer finds it poor";
    default:
      return undefined;
  }
}

function avoidedWays(pilot: Pilot | undefined, { site }: Observed): GatewayStatus["avoided"] {
  const left = (pilot?.detour?.avoided ?? []).map(({ way, defect }) => ({ way, reason: defect.reason }));
  const stalled = (pilot?.courses ?? []).flatMap(({ stallCheck, path }) =>
    stallCheck.stalledWays.map((way) => ({ way, reason: `packets of ${path.mtu} bytes stall its TCP tunnel` })),
  );
  const ways = [...left, ...stalled].map(({ way, reason }) => ({
    wan: site.multiWan.wans.find(({ number, family }) => number === way.wan && family === 4)?.device,
    address: way.address,
    reason,
  }));
  return ways.length > 0 ? ways : undefined;
}

export function pathRoundTripMs(course: Course | undefined): number | undefined {
  const smoothedMs = course?.isUp ? course.watch.liveness.roundTrip.smoothedMs : undefined;
  return smoothedMs === undefined ? undefined : rounded(smoothedMs);
}

// The objects here begin with a field: Node 20 takes twenty times as long to add fields after a leading spread.
function pathStatus(path: Path, pilot: Pilot | undefined, { tunnels, pilots }: Observed): PathStatus {
  const report = tunnels.report(path.key);
  const session = report.state === "connected" ? report : undefined;
  const common = {
    cipher: session?.cipher,
    device: path.device,
    protocol: path.pairing.protocol,
    port: path.port,
    receivedBytes: session?.receivedBytes,
    sentBytes: session?.sentBytes,
  };
  const { id } = path;
  const engineStatus = tunnels.engineStatus(path.key);
  const connecting = report.state === "connecting" ? whyConnecting(path, report.lastError) : undefined;
  const course = pilots.courseOf(path);
  if (!pilot || !course)
    return { id, ...engineStatus, ...common, state: "down", standing: "down", reason: connecting, active: false };

  const nowMs = performance.now();
  const { isUp, watch } = course;
  const quality = isUp ? watch.quality.figures : undefined;
  const isSearching = path.pairing.role === "Client" && !isUp;
  return {
    id,
    ...engineStatus,
    ...common,
    wan: (isSearching ? pilot.homeOf(course) : pilot.uplinkOf(course))?.device,
    address: course.placement.place?.address,
    state: isUp ? "up" : "down",
    standing: shownStanding(course, nowMs),
    reason: connecting ?? whyNotGood(course, nowMs),
    active: course === pilot.active,
    rttMs: pathRoundTripMs(course),
    lossPercent: quality && rounded(quality.lossPercent),
    jitterMs: quality && rounded(quality.jitterMs),
    mtu: watch.mtu.found,
    keys: pilot.ring.setOf(path.port) === pilot.ring.newest ? "newest" : "old",
  };
}

export function gatewayStatus(
  { key, name, subject, slice, role, peer, readiness }: Gateway,
  observed: Observed,
): GatewayStatus {
  const common = { namespace: subject.namespace || undefined, slice, role, peer };
  if (readiness.state !== "ready") return { name, ...common, ...readiness, paths: [] };
  const pilot = observed.pilots.of(key);
  const paths = (pathsByGateway(observed.site.paths).get(key) ?? []).map((path) => pathStatus(path, pilot, observed));
  const down = paths.filter(({ state }) => state === "down");
  const partly = down.length < paths.length ? "degraded" : "down";
  const useless = whyUseless(slice, observed.site);
  const endMs = pilot && oldKeysEndMs(pilot.ring, observed.site.keyOptions);
  return {
    name,
    ...common,
    remoteSubnet: readiness.pairing.remote.subnet,
    state: down.length === 0 && !useless ? "up" : partly,
    reason: down[0]?.reason ?? useless,
    peerKind: pilot?.peer.kind,
    duplicate: pilot?.peer.duplicate(performance.now()),
    avoided: avoidedWays(pilot, observed),
    failovers: pilot?.failovers,
    mtu: pilot?.mtu,
    certificateExpires: new Date(readiness.pairing.profile.validUntilMs).toISOString(),
    oldKeysUntil: endMs === undefined ? undefined : new Date(endMs).toISOString(),
    paths,
  };
}
