import type { Problem } from "../../native/errors/problem.ts";
import { dig } from "../../native/parsing/dig.ts";
import { resourceKey } from "../../native/parsing/resource.ts";
import { dialAddresses, needsService } from "../cluster/addresses.ts";
import { Services } from "../cluster/gateway-services.ts";
import type { LocalCluster } from "../cluster/local-cluster.ts";
import { PodServices } from "../cluster/pod-service.ts";
import type { ServiceOptions } from "../cluster/service-options.ts";
import { generationOf, problemsOf, uidOf, type Own, type Snapshot } from "../cluster/snapshot.ts";
import { pathOf, timestamp, type KubeObject } from "../kube/objects.ts";
import { heartbeatMs, type Publisher } from "../kube/publisher.ts";
import { sparePort } from "../slices/numbers.ts";
import { ofKind } from "../slices/summary.ts";
import { admitCluster, pinnedAddresses } from "./admission.ts";
import { BalancerNames } from "./balancer-names.ts";
import { endpointsAnnotation, portsIn, withEndpoints, type Endpoints } from "./endpoints.ts";
import { eventFor, formerReport, reportOn, statusAnnotation, type GatewayReport } from "./gateway-report.ts";
import { hubKinds, type HubSource } from "./hub-source.ts";
import type { PortChange } from "./recycler-server.ts";
import { Rotations } from "./rotations.ts";
import { reportSlices, saySlicesStopped } from "./slice-report.ts";
import { Takeover } from "./takeover.ts";

/** A flapping tunnel gets its latest Event once in this long. */
const eventGapMs = 2000;
/** The annotation and the real status take turns, so each beats at half the pace. */
const beatMs = 2 * heartbeatMs;
/** A reader should take a report older than this for a site that has died. */
const staleAfterSeconds = 300;

interface Told {
  report: GatewayReport;
  /** The report that the last Event spoke of. */
  announced?: GatewayReport;
  announcedMs: number;
}

/** The ports of a server that needs no Service. */
function ownPorts(
  given: number[],
  change: PortChange | undefined,
  { resource, gateway }: Own,
  { site }: Snapshot,
): number[] {
  if (given.length === 0) return gateway.paths.map(({ port }) => port);
  if (change?.addFor === undefined) return given;
  return [
    ...given,
    sparePort(
      resourceKey(resource),
      change.addFor,
      site.paths.map(({ port }) => port),
    ),
  ];
}

/** Tells the hub where this cluster can be dialled, and how its gateways and slices are doing. */
export class HubReporter {
  problems: Problem[] = [];
  readonly rotations: Rotations;
  readonly balancerNames = new BalancerNames(() => this.again(0));
  private readonly takeover: Takeover;
  private told = new Map<unknown, Told>();
  /** Upstream's CRD prunes our status fields; ours keeps them. Unknown until one write has shown which. */
  private keepsStatus: boolean | undefined;

  constructor(
    private readonly hub: HubSource,
    private readonly local: LocalCluster | undefined,
    private readonly publisher: Publisher,
    private readonly again: (delayMs: number) => void,
    private readonly serviceOptions: ServiceOptions,
  ) {
    this.rotations = new Rotations(hub, publisher, () => again(0));
    this.takeover = new Takeover(hub, local, publisher, again);
  }

  /** Writes nothing with another cluster's credentials: `--cluster` may be a slip for a site that is at work. */
  round(snapshot: Snapshot): void {
    const { hub, local, publisher } = this;
    if (!hub.isIdentitySure) return;
    this.takeover.round(snapshot);
    const admission = admitCluster(snapshot, hub, local, publisher);
    reportSlices(snapshot, hub, local, publisher);
    const services =
      local && new Services(hub.cluster, local, new PodServices(snapshot, local, publisher), this.serviceOptions);
    const told = new Map<unknown, Told>();
    const gatewaysOwned = this.ownGateways(snapshot);
    this.rotations.round(snapshot, gatewaysOwned);
    for (const own of gatewaysOwned)
      told.set(
        own.object.metadata.uid,
        this.reportGateway(own, snapshot, needsService(snapshot, local) ? services : undefined),
      );
    this.told = told;
    const gateways = hub.collections.get("own/gateways");
    // The snapshot may be older than the hub's list, as it is in a new pod, and then does not speak of every gateway.
    for (const gateway of gateways?.all ?? []) if (!told.has(gateway.metadata.uid)) services?.leave(gateway);
    if (gateways?.isSynced) services?.removeOthers();
    const up = gatewaysOwned
      .filter(({ gateway }) => gateway.state === "up")
      .map(({ resource }) => resource.origin.object);
    const unresolved = this.balancerNames.endRound(({ object }) => up.includes(object));
    this.problems = [...admission, ...(services?.writer.problems ?? []), ...unresolved, ...this.takeover.problems];
  }

  /** The last word: a site that was stopped must not read as up until its heartbeat is missed. */
  async sayStopped(snapshot: Snapshot, signal: AbortSignal): Promise<void> {
    if (!this.hub.isIdentitySure) return;
    const writes = this.ownGateways(snapshot).flatMap(({ resource, object, gateway }) => {
      const stopped = {
        ...gateway,
        state: "stopped" as const,
        reason: "the daemon was stopped",
        paths: gateway.paths.map((path) => ({ ...path, state: "down" as const, active: false })),
      };
      const report = {
        ...reportOn(
          stopped,
          snapshot.status,
          problemsOf(snapshot, resource),
          generationOf(resource),
          formerReport(object),
        ),
        heartbeat: timestamp(Date.now()),
        staleAfterSeconds,
      };
      const path = pathOf(hubKinds.gateway, this.hub.namespace, gateway.name);
      const patch = (part: string, body: object): Promise<unknown> =>
        this.hub.collections.api.call("PATCH", path + part, body, signal);
      return [
        patch("", { metadata: { annotations: { [statusAnnotation]: JSON.stringify(report) } } }),
        ...(this.keepsStatus ? [patch("/status", { status: report })] : []),
      ];
    });
    await Promise.allSettled([...writes, ...saySlicesStopped(snapshot, this.hub, signal)]);
  }

  private ownGateways({ inputs, status }: Snapshot): Own[] {
    return ofKind(inputs.resources, "WorkerSliceGateway").flatMap((resource) => {
      const object = this.hub.object("gateways", resource.name);
      const gateway = status.gateways.find(
        ({ name, namespace }) => name === resource.name && namespace === this.hub.namespace,
      );
      // A gateway that was made again under its name is not yet the one that the snapshot speaks of.
      return object && gateway && object.metadata.uid === uidOf(resource) ? [{ resource, object, gateway }] : [];
    });
  }

  /** A server's ports and addresses, and the part of the spec that says them. */
  private endpointsOf(
    own: Own,
    snapshot: Snapshot,
    services: Services | undefined,
  ): { endpoints?: Endpoints; end?: object } {
    const { resource, object, gateway } = own;
    if (gateway.role !== "Server" || gateway.state === "disabled") return {};
    // The tunnels run a last good version, or one that the spec has overtaken. Following the spec would lead peers astray.
    const isRefused = problemsOf(snapshot, resource).some(
      ({ severity, code }) => severity === "error" && !["secret-missing", "service-impossible"].includes(code),
    );
    if (isRefused || generationOf(resource) !== object.metadata.generation) {
      services?.leave(object);
      return {};
    }
    const change = this.rotations.portChanges.get(gateway.name);
    const given = portsIn(dig(withEndpoints(object, object).spec, "localGatewayConfig"))
      .map(Number)
      .filter((port) => port !== change?.remove);
    const service = services?.keep(object, given, change?.addFor !== undefined);
    const ports = services ? (service?.ports ?? given) : ownPorts(given, change, own, snapshot);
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

  private reportGateway(own: Own, snapshot: Snapshot, services: Services | undefined): Told {
    const { resource, object, gateway } = own;
    const { api } = this.hub.collections;
    const before = this.told.get(object.metadata.uid);
    const report = reportOn(
      gateway,
      snapshot.status,
      problemsOf(snapshot, resource),
      generationOf(resource),
      before?.report ?? formerReport(object),
    );
    const beating = (part: string, firstMs: number): object => ({
      ...report,
      heartbeat: this.publisher.stamp(`${gateway.name} ${part}`, report, beatMs, firstMs),
      staleAfterSeconds,
    });

    const { endpoints, end } = this.endpointsOf(own, snapshot, services);
    const annotations = {
      [statusAnnotation]: JSON.stringify(beating("annotation", beatMs)),
      [endpointsAnnotation]: endpoints && JSON.stringify(endpoints),
    };
    this.publisher.patch(api, hubKinds.gateway, object, "", {
      metadata: { annotations },
      spec: end && { localGatewayConfig: end },
    });
    if (this.keepsStatus !== false) {
      const kept = this.publisher.patch(api, hubKinds.gateway, object, "/status", {
        status: beating("status", heartbeatMs),
      });
      if (kept !== undefined) this.keepsStatus = dig(kept, "status", "state") !== null;
    }
    return this.announce(object, { announcedMs: -Infinity, ...before, report });
  }

  private announce({ metadata: { name, namespace, uid } }: KubeObject, told: Told): Told {
    const event = eventFor(told.announced, told.report);
    const waitMs = told.announcedMs + eventGapMs - performance.now();
    if (event && waitMs > 0) this.again(waitMs);
    if (!event || waitMs > 0) return event ? told : { ...told, announced: told.report };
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
    // An Event is a courtesy. One that is lost is not sent again; the annotation has the state.
    this.hub.collections.api.call("POST", pathOf(hubKinds.event, namespace), body).catch(() => undefined);
    return { ...told, announced: told.report, announcedMs: performance.now() };
  }
}
