import { expiryMsOf, pairIdOf } from "../credentials/profile.ts";
import type { GatewayState, PathState } from "../paths/state.ts";
import type { Gateway, Path } from "../slices/model.ts";
import type { Observed } from "./build.ts";
import { oldKeysEndMs } from "./key-problems.ts";
import { multipathStatus } from "./multipath.ts";
import { peerSiteStatus } from "./peer-site.ts";
import { whyUseless } from "./slices.ts";
import { allowedStatus, relayInUse } from "./topology.ts";
import type { GatewayStatus, PathStatus } from "./types.ts";
import { rounded } from "./wans.ts";

/**
 * The reason for a path that is connecting. It names all of the server's addresses, not the one being tried, or it
 * would change every few seconds.
 */
function whyConnecting({ pairing: { role, protocol, hosts }, port }: Path, lastError?: string): string {
  const doing = role === "Server" ? "waiting for the client on" : `dialling ${hosts.join(", ")} on`;
  return `${doing} ${protocol} port ${port}${lastError ? `; last error: ${lastError}` : ""}`;
}

/** A path with any defect shows as poor, though only some defects move traffic. */
function shownStanding({ standing, defect, isAvoided }: PathState): PathStatus["standing"] {
  const isPoor = defect !== undefined || isAvoided;
  return isPoor && ["good", "returning"].includes(standing) ? "poor" : standing;
}

function whyNotGood(state: PathState): string | undefined {
  switch (shownStanding(state)) {
    case "down":
      return `connected, but ${state.isAnswering ? "the peer does not hear us" : "the peer does not answer probes"}`;
    case "poor":
      return state.defect ?? "the peer finds it poor";
    default:
      return undefined;
  }
}

function avoidedUnderlays({ avoided }: GatewayState, { site }: Observed): GatewayStatus["avoided"] {
  if (avoided.length === 0) return undefined;
  return avoided.map(({ underlay, reason }) => ({
    wan: site.multiWan.wans.find(({ number, family }) => number === underlay.wan && family === 4)?.device,
    address: underlay.address,
    reason,
  }));
}

export function pathRoundTripMs(state: PathState | undefined): number | undefined {
  return state?.recentRoundTripMs === undefined ? undefined : rounded(state.recentRoundTripMs);
}

// The objects here begin with a field: Node 20 takes twenty times as long to add fields after a leading spread.
function pathStatus(path: Path, gateway: GatewayState | undefined, { tunnels }: Observed): PathStatus {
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
  const engineStatus = tunnels.engineStatus(path);
  const connecting = report.state === "connecting" ? whyConnecting(path, report.lastError) : undefined;
  const state = gateway?.paths.find((one) => one.path.key === path.key);
  if (!state)
    return { id, ...engineStatus, ...common, state: "down", standing: "down", reason: connecting, active: false };

  const { isUp, quality } = state;
  return {
    id,
    ...engineStatus,
    ...common,
    wan: state.uplink?.device,
    address: state.address,
    state: isUp ? "up" : "down",
    standing: shownStanding(state),
    reason: connecting ?? whyNotGood(state),
    active: state.isActive,
    metered: state.isMetered,
    overBudget: state.isOverBudget,
    drained: state.isDrained,
    rttMs: pathRoundTripMs(state),
    lossPercent: quality && rounded(quality.lossPercent),
    jitterMs: quality && rounded(quality.jitterMs),
    mtu: state.mtu,
    keys: state.hasNewestKeys ? "newest" : "old",
  };
}

function timeOf(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : new Date(ms).toISOString();
}

/** A gateway's public status, from its plan, its tunnels and its paths' state. */
export function gatewayStatus(gateway: Gateway, observed: Observed): GatewayStatus {
  const { key, name, subject, slice, role, peer, readiness } = gateway;
  const via = relayInUse(gateway, observed.site, observed.gateways);
  const common = { namespace: subject.namespace || undefined, slice, role, peer, via };
  if (readiness.state !== "ready") return { name, ...common, ...readiness, paths: [] };
  if (observed.ha?.role === "standby")
    return { name, ...common, state: "standby", reason: "the site's other gateway runs it", paths: [] };
  const state = observed.gateways.get(key);
  const planned = observed.site.gatewayPaths.get(key) ?? [];
  const paths = planned.map((path) => pathStatus(path, state, observed));
  const down = paths.filter(({ state }) => state === "down");
  const partly = down.length < paths.length ? "degraded" : "down";
  const useless = whyUseless(slice, observed.site);
  const heard = observed.heard(gateway);
  const endMs = oldKeysEndMs(state?.oldKeysSinceMs, observed.site.keyOptions);
  return {
    name,
    ...common,
    type: readiness.pairing.kind.type,
    remoteSubnet: readiness.pairing.remote.subnet,
    state: down.length === 0 && !useless ? "up" : partly,
    reason: down[0]?.reason ?? useless,
    peerKind: state?.peerKind,
    peerVersion: heard.site?.version,
    peerSite: state && peerSiteStatus(heard, state, performance.now()),
    ceilingKbps: planned[0]?.ceilingKbps,
    ...allowedStatus(gateway, state),
    duplicate: state?.duplicate,
    avoided: state && avoidedUnderlays(state, observed),
    ...multipathStatus(planned[0], state, observed.tunnels),
    failovers: state?.failovers,
    mtu: state?.mtu,
    certificateExpires: timeOf(expiryMsOf(readiness.pairing.profile)),
    keysId: (state?.pairId ?? pairIdOf(readiness.pairing.profile)).toString(16).padStart(8, "0"),
    oldKeysUntil: timeOf(endMs),
    paths,
  };
}
