import type { Problem } from "../../native/errors/problem.ts";
import { dig } from "../../native/parsing/dig.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { dialAddresses, needsService } from "../cluster/addresses.ts";
import { GatewayServices } from "../cluster/gateway-services.ts";
import type { LocalCluster } from "../cluster/local-cluster.ts";
import { PodServices } from "../cluster/pod-service.ts";
import type { ServiceOptions } from "../cluster/service-options.ts";
import { generationOf, problemsOf, uidOf, type Snapshot } from "../cluster/snapshot.ts";
import { pathOf, timestamp, type KubeObject } from "../kube/objects.ts";
import { heartbeatMs, type Publisher } from "../kube/publisher.ts";
import { sparePort } from "../slices/numbers.ts";
import { ofKind } from "../slices/summary.ts";
import type { GatewayStatus } from "../status/types.ts";
import { admitCluster, pinnedAddresses } from "./admission.ts";
import { BalancerNames } from "./balancer-names.ts";
import { endpointsAnnotation, portsIn, withEndpoints, type Endpoints } from "./endpoints.ts";
import {
  connectionStatus,
  eventFor,
  publishedReport,
  buildGatewayReport,
  statusAnnotation,
  type GatewayReport,
} from "./gateway-report.ts";
import { hubKinds, type HubSource } from "./hub-source.ts";
import type { PortChange } from "./recycler-server.ts";
import { PodLists } from "./pod-lists.ts";
import { Rotations } from "./rotations.ts";
import { reportSlices, reportSlicesStopped } from "./slice-report.ts";
import { Takeover } from "./takeover.ts";

/** A flapping tunnel gets its latest Event once in this long. */
const eventGapMs = 2000;
/** The annotation and the status subresource take turns at the heartbeat, so each has twice the period. */
const heartbeatPeriodMs = 2 * heartbeatMs;
/** A reader should take a report older than this for a site that has died. */
const staleAfterSeconds = 300;

/** One of this cluster's gateways. */
interface OwnGateway {
  /** As the snapshot read it. */
  resource: Resource;
  /** As the hub has it now. */
  object: KubeObject;
  gateway: GatewayStatus;
}

/** What was last reported of one gateway. */
interface Reported {
  report: GatewayReport;
  /** The report that the next Event is compared with. */
  announced?: GatewayReport;
  announcedMs: number;
}

/** The ports of a server that needs no Service. */
function ownPorts(
  publishedPorts: number[],
  change: PortChange | undefined,
  { resource, gateway }: OwnGateway,
  { site }: Snapshot,
): number[] {
  if (publishedPorts.length === 0) return gateway.paths.map(({ port }) => port);
  if (change?.addFor === undefined) return publishedPorts;
  const usedPorts = site.paths.map(({ port }) => port);
  return [...publishedPorts, sparePort(resource.key, change.addFor, usedPorts)];
}

/** Tells the hub where this cluster can be dialled, and how its gateways and slices are doing. */
export class HubReporter {
  problems: Problem[] = [];
  readonly rotations: Rotations;
  readonly balancerNames = new BalancerNames(() => this.scheduleRound(0));
  private readonly takeover: Takeover;
  private readonly podLists = new PodLists();
  private reported = new Map<unknown, Reported>();
  /** Upstream's CRD prunes our status fields; ours keeps them. Unknown until one write has shown which. */
  private keepsStatus: boolean | undefined;
  /** Whether the CRD has `connectionState`, as that of a KubeSlice with hub-and-spoke does. */
  private keepsConnection = false;

  constructor(
    private readonly hub: HubSource,
    private readonly local: LocalCluster | undefined,
    private readonly publisher: Publisher,
    private readonly scheduleRound: (delayMs: number) => void,
    private readonly serviceOptions: ServiceOptions,
  ) {
    this.rotations = new Rotations(hub, publisher, () => scheduleRound(0));
    this.takeover = new Takeover(hub, local, publisher, scheduleRound);
  }

  /**
   * Starts the writes that bring the hub up to date with `snapshot`, and sets `problems`. With another cluster's
   * credentials it writes nothing: `--cluster` may be mistyped, and name a site that is running.
   */
  round(snapshot: Snapshot): void {
    const { hub, local, publisher } = this;
    if (!hub.credentialsMatchCluster) return;
    this.takeover.round(snapshot);
    const admission = admitCluster(snapshot, hub, local, publisher);
    reportSlices(snapshot, hub, local, publisher, this.podLists);
    const services =
      local &&
      new GatewayServices(hub.cluster, local, new PodServices(snapshot, local, publisher), this.serviceOptions);
    const reported = new Map<unknown, Reported>();
    const gatewaysOwned = this.ownGateways(snapshot);
    this.rotations.round(
      snapshot,
      gatewaysOwned.map(({ resource }) => resource),
    );
    for (const own of gatewaysOwned)
      reported.set(
        own.object.metadata.uid,
        this.reportGateway(own, snapshot, needsService(snapshot, local) ? services : undefined),
      );
    this.reported = reported;
    const gateways = hub.collections.get("own/gateways");
    // The snapshot may lack gateways that the hub lists, as in a new pod. Their Services must stay.
    for (const gateway of gateways?.all ?? []) if (!reported.has(gateway.metadata.uid)) services?.leave(gateway);
    if (gateways?.isSynced) services?.removeOthers();
    const up = gatewaysOwned
      .filter(({ gateway }) => gateway.state === "up")
      .map(({ resource }) => resource.origin.object);
    const unresolved = this.balancerNames.endRound(({ object }) => up.includes(object));
    this.problems = [...admission, ...(services?.writer.problems ?? []), ...unresolved, ...this.takeover.problems];
  }

  /**
   * Reports all gateways and slices as stopped, at shutdown. Otherwise the site would show as up until its heartbeat is
   * missed. Failed writes are ignored.
   */
  async reportStopped(snapshot: Snapshot, signal: AbortSignal): Promise<void> {
    if (!this.hub.credentialsMatchCluster) return;
    const writes = this.ownGateways(snapshot).flatMap(({ resource, object, gateway }) => {
      const stopped = {
        ...gateway,
        state: "stopped" as const,
        reason: "the daemon was stopped",
        paths: gateway.paths.map((path) => ({ ...path, state: "down" as const, active: false })),
      };
      const report = {
        ...buildGatewayReport(
          stopped,
          snapshot.status,
          problemsOf(snapshot, resource),
          generationOf(resource),
          publishedReport(object),
        ),
        heartbeat: timestamp(Date.now()),
        staleAfterSeconds,
      };
      const path = pathOf(hubKinds.gateway, this.hub.namespace, gateway.name);
      const patch = (part: string, body: object): Promise<unknown> =>
        this.hub.collections.api.call("PATCH", path + part, body, signal);
      const status = { ...(this.keepsStatus ? report : {}), ...connectionStatus(report) };
      return [
        patch("", { metadata: { annotations: { [statusAnnotation]: JSON.stringify(report) } } }),
        ...(this.keepsStatus === true || this.keepsConnection ? [patch("/status", { status })] : []),
      ];
    });
    await Promise.allSettled([...writes, ...reportSlicesStopped(snapshot, this.hub, signal)]);
  }

  private ownGateways({ inputs, status }: Snapshot): OwnGateway[] {
    return ofKind(inputs.resources, "WorkerSliceGateway").flatMap((resource) => {
      const object = this.hub.object("gateways", resource.name);
      const gateway = status.gateways.find(
        ({ name, namespace }) => name === resource.name && namespace === this.hub.namespace,
      );
      // A gateway that was recreated under the same name has a new uid, and the snapshot still describes the old one.
      return object && gateway && object.metadata.uid === uidOf(resource) ? [{ resource, object, gateway }] : [];
    });
  }

  /**
   * A server's ports and addresses: `endpoints` for the annotation, and `end` for `spec.localGatewayConfig`. Also
   * updates its Service.
   */
  private endpointsOf(
    own: OwnGateway,
    snapshot: Snapshot,
    services: GatewayServices | undefined,
  ): { endpoints?: Endpoints; end?: object } {
    const { resource, object, gateway } = own;
    if (gateway.role !== "Server" || gateway.state === "disabled") return {};
    // The tunnels run an older version than the spec, which is refused or not applied yet. Publishing from the spec
    // would give peers wrong endpoints.
    const isRefused = problemsOf(snapshot, resource).some(
      ({ severity, code }) => severity === "error" && !["secret-missing", "service-impossible"].includes(code),
    );
    if (isRefused || generationOf(resource) !== object.metadata.generation) {
      services?.leave(object);
      return {};
    }
    const change = this.rotations.portChanges.get(gateway.name);
    const publishedPorts = portsIn(dig(withEndpoints(object, object).spec, "localGatewayConfig"))
      .map(Number)
      .filter((port) => port !== change?.remove);
    const service = services?.keep(object, publishedPorts, change?.addFor !== undefined);
    const ports = services ? (service?.ports ?? publishedPorts) : ownPorts(publishedPorts, change, own, snapshot);
    if (ports.length === 0) return {};
    const isBalanced = dig(object.spec, "gatewayConnectivityType") === "LoadBalancer";
    const isByService = services !== undefined && snapshot.inputs.settings.advertise.length === 0;
    const pinned = pinnedAddresses(this.hub, object);
    const direct = pinned.length > 0 && !isBalanced ? pinned : dialAddresses(snapshot, this.local);
    const addresses = isBalanced && isByService ? (service?.loadBalancers ?? []) : direct;
    // Old workers read only the singular and new ones only the plural, and the controller converts neither.
    const end = { nodePort: ports[0], nodePorts: ports };
    const loadBalancerIps = isBalanced ? this.balancerNames.addressesOf(addresses, resource.origin) : [];
    return {
      endpoints: { ports, addresses },
      end: loadBalancerIps.length > 0 ? { ...end, loadBalancerIps } : end,
    };
  }

  private reportGateway(own: OwnGateway, snapshot: Snapshot, services: GatewayServices | undefined): Reported {
    const { resource, object, gateway } = own;
    const { api } = this.hub.collections;
    const before = this.reported.get(object.metadata.uid);
    const report = buildGatewayReport(
      gateway,
      snapshot.status,
      problemsOf(snapshot, resource),
      generationOf(resource),
      before?.report ?? publishedReport(object),
    );
    const withHeartbeat = (part: string, firstMs: number): object => ({
      ...report,
      heartbeat: this.publisher.stamp(`${gateway.name} ${part}`, report, heartbeatPeriodMs, firstMs),
      staleAfterSeconds,
    });

    const { endpoints, end } = this.endpointsOf(own, snapshot, services);
    const annotations = {
      [statusAnnotation]: JSON.stringify(withHeartbeat("annotation", heartbeatPeriodMs)),
      [endpointsAnnotation]: endpoints && JSON.stringify(endpoints),
    };
    this.publisher.patch(api, hubKinds.gateway, object, "", {
      metadata: { annotations },
      spec: end && { localGatewayConfig: end },
    });
    if (this.keepsStatus !== false) {
      const kept = this.publisher.patch(api, hubKinds.gateway, object, "/status", {
        status: { ...withHeartbeat("status", heartbeatMs), ...connectionStatus(report) },
      });
      if (kept !== undefined) {
        this.keepsStatus = dig(kept, "status", "state") !== null;
        this.keepsConnection = dig(kept, "status", "connectionState") !== null;
      }
    } else if (this.keepsConnection) {
      this.publisher.patch(api, hubKinds.gateway, object, "/status", { status: connectionStatus(report) });
    }
    return this.postEvent(object, { announcedMs: -Infinity, ...before, report });
  }

  /**
   * Posts an Event if the gateway's conditions have changed, at most once in `eventGapMs`. Returns the record to keep.
   */
  private postEvent({ metadata: { name, namespace, uid } }: KubeObject, reported: Reported): Reported {
    const event = eventFor(reported.announced, reported.report);
    const waitMs = reported.announcedMs + eventGapMs - performance.now();
    if (!event) return { ...reported, announced: reported.report };
    if (waitMs > 0) {
      this.scheduleRound(waitMs);
      return reported;
    }
    const { apiVersion, kind } = hubKinds.gateway;
    const time = timestamp(Date.now());
    const body = {
      ...event,
      metadata: { generateName: `${name.slice(0, 200)}.` },
      involvedObject: { apiVersion, kind, name, namespace, uid },
      source: { component: "slicegate", host: this.hub.cluster },
      firstTimestamp: time,
      lastTimestamp: time,
      count: 1,
    };
    // Events are best effort. A lost one is not sent again, as the annotation has the state.
    this.hub.collections.api.call("POST", pathOf(hubKinds.event, namespace), body).catch(() => undefined);
    return { ...reported, announced: reported.report, announcedMs: performance.now() };
  }
}
