import type { MonthCount } from "../../cnf/metering/count.ts";
import type { Wan } from "../../cnf/model.ts";
import type { WanHealth } from "../../cnf/routing/policy.ts";
import type { Monitor } from "../../cnf/tracking/monitor.ts";
import { distinct } from "../../native/collections/diff.ts";
import type { Problem } from "../../native/errors/problem.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { presentPrefixesOf, type Network } from "../../native/net/network.ts";
import type { Direction } from "../../tc/tree.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import type { GatewayState } from "../paths/state.ts";
import type { Site } from "../site/site.ts";
import type { Gateway, Slice } from "../slices/model.ts";
import { gatewayStatus } from "./gateways.ts";
import { keyProblems } from "./key-problems.ts";
import { lineStatuses, type ObservedLine } from "./lines.ts";
import { liveProblems } from "./live-problems.ts";
import type { Heard } from "./peer-site.ts";
import { dnsStatus, serviceProblems, type ObservedServices } from "./services.ts";
import { sliceStatus } from "./slices.ts";
import { unsharedRoutes } from "./topology.ts";
import type { AppPod, InterfaceStatus, Status, WanStatus } from "./types.ts";
import { policyStatuses, wanStatuses } from "./wans.ts";

/** What a status is built from. */
export interface Observed {
  site: Site;
  network: Network;
  monitor: Monitor;
  health: WanHealth;
  monthCount: (wan: Wan) => MonthCount;
  tunnels: Tunnels;
  /** Of the gateways that run, by key. */
  gateways: ReadonlyMap<string, GatewayState>;
  /** What the gateway's peer has told of itself. */
  heard(gateway: Gateway): Heard;
  appPods(slice: Slice): AppPod[];
  services: ObservedServices;
  line: (device: DeviceName, direction: Direction) => ObservedLine;
  ready: boolean;
  ha?: Status["ha"];
  ipsec?: Status["ipsec"];
  kernel: Status["kernel"];
  /** The problems other than `site.problems`. */
  problems: Problem[];
}

function insideRole(name: DeviceName, { attachments, retired }: Site["roles"]): InterfaceStatus["role"] {
  if (attachments.includes(name)) return "slice";
  return retired.includes(name) ? "closed" : "lan";
}

function interfaceStatus(name: DeviceName, wans: WanStatus[], { site, network }: Observed): InterfaceStatus {
  const live = network.devices.get(name);
  const common = {
    name,
    network: site.inventory.podDevices.find((device) => device.name === name)?.network,
    addresses: presentPrefixesOf(live),
  };
  const wan = wans.find(({ device }) => device === name);
  if (wan) {
    const { state, reason, nextHop, metric, active, drained, rttMs } = wan;
    return { ...common, role: "wan", state: live ? state : "missing", reason, nextHop, metric, active, drained, rttMs };
  }
  const role = insideRole(name, site.roles);
  if (!live) return { ...common, role, state: "missing", reason: "the device is missing" };
  if (live.carrier) return { ...common, role, state: "online" };
  return { ...common, role, state: "offline", reason: live.up ? "there is no carrier" : "the device is down" };
}

function processStatus(): Status["process"] {
  const { user, system } = process.cpuUsage();
  return {
    started: new Date(performance.timeOrigin).toISOString(),
    residentBytes: process.memoryUsage.rss(),
    cpuSeconds: (user + system) / 1e6,
  };
}

/**
 * Builds the status that the REST API, the CLI and the events all use. `queues` and `devices` are left empty, as they
 * cost requests to the kernel.
 */
export function buildStatus(observed: Observed): Status {
  const { site, network, ready, kernel } = observed;
  const { annotated, wans: wanDevices, lans, attachments, retired, implicitUplinks } = site.roles;
  const wans = wanStatuses(site.multiWan, network, observed.monitor, observed.health, observed.monthCount);
  const policies = policyStatuses(site.multiWan, observed.health);
  const gateways = site.gateways.map((gateway) => gatewayStatus(gateway, observed));
  const slices = site.slices.map((slice) => sliceStatus(slice, site, observed.appPods(slice), observed.services));
  return {
    cluster: site.cluster ?? "",
    purpose: site.purpose,
    ready,
    ha: observed.ha,
    time: new Date().toISOString(),
    interfaces: distinct([...annotated, ...wanDevices, ...lans, ...attachments, ...retired]).map((name) =>
      interfaceStatus(name, wans, observed),
    ),
    wans,
    policies,
    implicitUplink: implicitUplinks[0],
    gateways,
    ipsec: observed.ipsec,
    slices,
    dns: dnsStatus(observed.services),
    lines: lineStatuses(site.multiWan.wans, observed.line),
    queues: [],
    devices: [],
    problems: [
      ...site.problems,
      ...site.daemonAdvice,
      ...observed.problems,
      ...serviceProblems(observed.services),
      ...keyProblems(site, observed.gateways, Date.now()),
      ...liveProblems(site, network, { wans, policies, gateways, slices }, observed.services),
      ...site.gateways.flatMap((gateway) => unsharedRoutes(gateway, observed)),
    ],
    kernel,
    process: processStatus(),
  };
}
