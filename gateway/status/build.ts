import type { Monitor } from "../../cnf/tracking/monitor.ts";
import { hostOf } from "../../native/values/address.ts";
import type { DeviceName } from "../../native/values/device-name.ts";
import { distinct } from "../../native/values/diff.ts";
import { prefixesOf, type Network } from "../../native/values/network.ts";
import type { Problem } from "../../native/values/problem.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import { tunnelWans, type Health } from "../site/health.ts";
import type { Site } from "../site/site.ts";
import type { Gateway, Path, Slice } from "../slices/model.ts";
import { activePaths, wanOfPath } from "../slices/steering.ts";
import { liveProblems } from "./live-problems.ts";
import type { AppPod, GatewayStatus, InterfaceStatus, PathStatus, Status, WanStatus } from "./types.ts";
import { policyStatuses, roundTripMs, wanStatuses } from "./wans.ts";

export interface Observed {
  site: Site;
  network: Network;
  monitor: Monitor;
  health: Health;
  tunnels: Tunnels;
  appPods(slice: Slice): AppPod[];
  ready: boolean;
  kernel: Status["kernel"];
  /** Beside the site's own. */
  problems: Problem[];
}

function interfaceStatus(name: DeviceName, wans: WanStatus[], { site, network }: Observed): InterfaceStatus {
  const live = network.devices.get(name);
  const common = {
    name,
    network: site.around.podDevices.find((device) => device.name === name)?.network,
    addresses: prefixesOf(live),
  };
  const wan = wans.find(({ device }) => device === name);
  if (wan) {
    const { state, reason, nextHop, metric, active, rttMs } = wan;
    return { ...common, role: "wan", state: live ? state : "missing", reason, nextHop, metric, active, rttMs };
  }
  const role = site.roles.attachments.includes(name) ? "slice" : "lan";
  if (!live) return { ...common, role, state: "missing", reason: "the device is missing" };
  if (live.carrier) return { ...common, role, state: "online" };
  return { ...common, role, state: "offline", reason: live.up ? "there is no carrier" : "the device is down" };
}

function pathStatus(path: Path, active: boolean, { site, network, monitor, health, tunnels }: Observed): PathStatus {
  const report = tunnels.report(path.key);
  const session = report.state === "connected" ? report : undefined;
  const { online } = health.path(path);
  const reachedOn = [...network.devices.values()].find((device) =>
    prefixesOf(device).some((prefix) => hostOf(prefix) === session?.localAddress),
  );
  const wan =
    path.pairing.role === "Server" ? reachedOn?.name : wanOfPath(path, tunnelWans(site, health) ?? [])?.device;
  const silence = online ? undefined : "connected, but the peer does not answer probes";
  return {
    id: path.id,
    wan: wan ?? site.roles.implicitUplinks[0],
    state: online ? "up" : "down",
    reason: report.state === "connecting" ? report.reason : silence,
    active,
    rttMs: roundTripMs(monitor, path.key),
    engine: tunnels.engine.name,
    cipher: session?.cipher,
    device: path.device,
    protocol: path.pairing.protocol,
    port: path.port,
    receivedBytes: session?.receivedBytes,
    sentBytes: session?.sentBytes,
  };
}

function gatewayStatus(
  { key, name, subject, slice, role, peer, readiness }: Gateway,
  observed: Observed,
): GatewayStatus {
  const common = { name, namespace: subject.namespace || undefined, slice, role, peer };
  if (readiness.state !== "ready") return { ...common, ...readiness, paths: [] };
  const own = observed.site.paths.filter(({ gatewayKey }) => gatewayKey === key);
  const [active] = activePaths(own, observed.health.path);
  const paths = own.map((path) => pathStatus(path, path === active, observed));
  const down = paths.filter(({ state }) => state === "down");
  const partly = down.length < paths.length ? "degraded" : "down";
  return {
    ...common,
    remoteSubnet: readiness.pairing.remote.subnet,
    state: down.length === 0 ? "up" : partly,
    reason: down[0]?.reason,
    paths,
  };
}

/** The one status, from which the REST API, the CLI and the events all speak. */
export function buildStatus(observed: Observed): Status {
  const { site, network, ready, kernel } = observed;
  const { annotated, wans: wanDevices, lans, attachments, implicitUplinks } = site.roles;
  const wans = wanStatuses(site.multiWan, network, observed.monitor, observed.health.wan);
  const policies = policyStatuses(site.multiWan, observed.health.wan);
  const gateways = site.gateways.map((gateway) => gatewayStatus(gateway, observed));
  return {
    cluster: site.cluster ?? "",
    purpose: site.purpose,
    ready,
    interfaces: distinct([...annotated, ...wanDevices, ...lans, ...attachments]).map((name) =>
      interfaceStatus(name, wans, observed),
    ),
    wans,
    policies,
    implicitUplink: implicitUplinks[0],
    gateways,
    slices: site.slices.map((slice) => {
      const { name, attachment, subnet, localSubnet, qos } = slice;
      return { name, interface: attachment, subnet, localSubnet, qos, appPods: observed.appPods(slice) };
    }),
    problems: [...site.problems, ...observed.problems, ...liveProblems(site, network, { wans, policies, gateways })],
    kernel,
  };
}
