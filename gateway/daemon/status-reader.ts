import type { Problem } from "../../native/errors/problem.ts";
import { isDescriptorShortage } from "../../native/process/descriptors.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import type { PeerChannel } from "../peers/channel.ts";
import { healthTopic } from "../peers/health-topic.ts";
import { siteKey, siteTopic } from "../peers/site-topic.ts";
import { buildStatus, type Observed } from "../status/build.ts";
import { deviceStatuses } from "../status/devices.ts";
import { ceilingsApartProblem, withMeteredCounts } from "../status/multipath.ts";
import { queueStatuses } from "../status/queues.ts";
import { withIsolatedCounts } from "../status/services.ts";
import { reachServiceProblems } from "../status/slices.ts";
import { withRefusedCounts } from "../status/topology.ts";
import type { Status } from "../status/types.ts";
import type { ApiClients } from "./api-clients.ts";
import type { Ha } from "./ha/ha.ts";
import type { SiteIpsec } from "./ipsec.ts";
import type { SiteKernel } from "./kernel.ts";
import type { Lines } from "./lines.ts";
import type { PassLoop } from "./pass-loop.ts";
import type { Readiness } from "./readiness.ts";
import type { Sampler } from "./sampler.ts";
import type { Directory } from "./services/directory.ts";
import type { SiteState } from "./site-state.ts";
import type { Steerer } from "./steerer.ts";

export interface StatusParts {
  state: SiteState;
  kernel: SiteKernel;
  steerer: Steerer;
  lines: Lines;
  tunnels: Tunnels;
  channel: PeerChannel;
  passes: PassLoop;
  readiness: Readiness;
  ha: Ha;
  ipsec: SiteIpsec;
  apiClients: ApiClients | undefined;
  directory: Directory;
  sampler: Sampler;
  /** The parts of the daemon that have problems of their own, in the order in which the status lists those. */
  problemSources: readonly { readonly problems: readonly Problem[] }[];
}

/** Collects the one status from which REST, the metrics, the events and the hub's reports are all made. */
export class StatusReader {
  constructor(private readonly parts: StatusParts) {}

  /** Returns the status with the counters of queues, devices and refusals, which cost requests to the kernel. */
  full(): Status {
    const { state, kernel } = this.parts;
    this.parts.steerer.usage.read();
    const gateways = this.parts.steerer.paths.gatewayStates();
    const status = this.withoutCounters(gateways);
    this.parts.sampler.addLoad(status, gateways);
    return {
      ...status,
      slices: withIsolatedCounts(
        withRefusedCounts(withMeteredCounts(status.slices, state.shown), state.shown),
        state.shown,
      ),
      queues: queueStatuses(state.shown, status.lines, state.network, kernel.socket),
      devices: deviceStatuses(status, state.network, kernel.socket),
    };
  }

  /**
   * Returns the status without those counters, or undefined if there is no free descriptor to read the process's own
   * usage.
   */
  brief(): Status | undefined {
    try {
      return this.withoutCounters();
    } catch (error) {
      if (isDescriptorShortage(error)) return undefined;
      throw error;
    }
  }

  private withoutCounters(gateways: Observed["gateways"] = this.parts.steerer.paths.gatewayStates()): Status {
    const { state, kernel, steerer, tunnels, channel, passes, readiness, apiClients, problemSources } = this.parts;
    const { shown: site, network } = state;
    return buildStatus({
      site,
      network,
      monitor: steerer.monitor,
      health: steerer.health(network),
      monthCount: (wan) => steerer.usage.countOf(wan),
      tunnels,
      gateways,
      heard: ({ key }) => ({
        site: channel.heard(key, siteTopic).get(siteKey),
        health: channel.heard(key, healthTopic).get(siteKey),
        behindSinceMs: channel.behindSinceMs(key),
      }),
      appPods: (slice) => apiClients?.appPods(slice) ?? [],
      services: this.parts.directory,
      line: (device, direction) => this.parts.lines.observe(device, direction),
      ready: readiness.isReady && this.parts.ha.isReady,
      ha: this.parts.ha.status,
      ipsec: this.parts.ipsec.status,
      kernel: { ...passes.figures, bulkQueue: kernel.shaper.bulkQueue },
      problems: [
        ...problemSources.flatMap(({ problems }) => problems),
        ...(kernel.egressTables.works("ceilings") === false ? [ceilingsApartProblem] : []),
        ...(apiClients?.hasLocalApi ? [] : reachServiceProblems(site)),
        ...(apiClients?.problems ?? []),
      ],
    });
  }
}
