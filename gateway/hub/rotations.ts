// Implements a worker's side of KubeSlice's key rotation, which is the only way that an upstream worker changes keys.
import { digText } from "../../native/parsing/dig.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { uidOf, type Snapshot } from "../cluster/snapshot.ts";
import { pathOf } from "../kube/objects.ts";
import type { Publisher } from "../kube/publisher.ts";
import { askPodName } from "../sidecar/calls.ts";
import type { PeerKind } from "../paths/peer.ts";
import type { Gateway, Path } from "../slices/model.ts";
import { summarizeGateway } from "../slices/summary.ts";
import { hubKinds, type HubSource } from "./hub-source.ts";
import { clientTurns } from "./recycler-client.ts";
import { newRecycler, serverTurn, type PortChange } from "./recycler-server.ts";
import { readRecycler, type LivePath, type Recycler } from "./recycler.ts";
import { RotationState } from "./rotation-state.ts";
import { entriesToDrop, isMapped } from "./stale-entries.ts";

/** How long a peer's pod name is cached. A peer that gave no name is asked again after the same time. */
const podNameLifeMs = 10_000;

/** What a round knows of one gateway. */
interface Participant {
  resource: Resource;
  gateway: Gateway;
  peerKind: PeerKind | undefined;
  hasOldKeys: boolean;
  paths: LivePath[];
  peerName: string;
  recyclers: Recycler[];
}

/** Advances this cluster's VpnKeyRotation entries and WorkerSliceGwRecyclers on the hub. */
export class Rotations {
  /** The paths that traffic should leave, by `Path.key`. */
  retiring = new Set<string>();
  /** By gateway name. */
  portChanges = new Map<string, PortChange | undefined>();
  private podNames = new Map<string, { askedMs: number; name?: string }>();

  constructor(
    private readonly hub: HubSource,
    private readonly publisher: Publisher,
    private readonly scheduleRound: () => void,
  ) {}

  /**
   * Takes each rotation and recycler one step further, and sets `retiring` and `portChanges` for the caller to apply.
   */
  round(snapshot: Snapshot, gateways: readonly Resource[]): void {
    this.retiring = new Set();
    this.portChanges = new Map();
    this.podNames = new Map(
      [...this.podNames].filter(([, { askedMs }]) => performance.now() - askedMs < podNameLifeMs),
    );
    const recyclers = this.hub.ofRotation("recyclers")?.map(readRecycler);
    if (!recyclers) return;
    const participants = gateways.flatMap((resource) => this.participantOf(resource, recyclers, snapshot) ?? []);
    for (const participant of participants) this.advanceRecyclers(participant);
    for (const recycler of recyclers.filter((one) => this.isOrphan(one))) this.remove(recycler);

    for (const object of this.hub.ofRotation("rotations") ?? []) {
      const slice = digText(object.spec, "sliceName");
      const createdAt = digText(object.spec, "certificateCreationTime");
      if (!createdAt || !this.hub.runsSlice(slice)) continue;
      const state = new RotationState(object, createdAt);
      for (const name of entriesToDrop(object, this.hub.cluster)) state.drop(name);
      for (const participant of participants.filter(
        ({ gateway }) => gateway.slice === slice && isMapped(object, gateway.name),
      ))
        this.advance(participant, state, snapshot);
      const status = state.patch;
      if (status) this.publisher.patch(this.hub.collections.api, hubKinds.rotation, object, "/status", { status });
    }
  }

  /**
   * Whether the recycler belongs to a server of ours that was deleted. A later gateway of the same name would act on
   * it.
   */
  private isOrphan({ object, server = "", client }: Recycler): boolean {
    const { hub } = this;
    const slice = digText(object.spec, "sliceName") ?? "";
    const peer = server.slice(`${slice}-${hub.cluster}-`.length);
    const isOurs = server === `${slice}-${hub.cluster}-${peer}` && client === `${slice}-${peer}-${hub.cluster}`;
    return isOurs && hub.isSynced && hub.runsSlice(slice) && !hub.object("gateways", server);
  }

  private remove({ object: { metadata } }: Recycler): void {
    const path = pathOf(hubKinds.recycler, this.hub.namespace, metadata.name);
    this.publisher.send(this.hub.collections.api, "DELETE", path, `${hubKinds.recycler.kind}/${metadata.name}`);
  }

  /** Undefined for a gateway that has no paths. A path that has not been started yet counts as down. */
  private participantOf(
    resource: Resource,
    recyclers: readonly Recycler[],
    { site, gateways }: Snapshot,
  ): Participant | undefined {
    const key = resource.key;
    const gateway = site.gateways.find((one) => one.key === key);
    const state = gateways.get(key);
    const paths = (site.gatewayPaths.get(key) ?? []).map((path): LivePath => {
      const live = state?.paths.find((one) => one.path.key === path.key);
      return { isUp: false, isActive: false, hasNewestKeys: false, ...live, path };
    });
    const peerName = paths[0]?.path.pairing.remote.gatewayName;
    if (!gateway || peerName === undefined) return undefined;
    const ends = gateway.role === "Server" ? [gateway.name, peerName] : [peerName, gateway.name];
    return {
      resource,
      gateway,
      peerKind: state?.peerKind,
      hasOldKeys: state?.oldKeysSinceMs !== undefined,
      paths,
      peerName,
      recyclers: recyclers.filter(({ server, client }) => server === ends[0] && client === ends[1]),
    };
  }

  private advanceRecyclers({ gateway, paths, recyclers }: Participant): void {
    const { hub, publisher } = this;
    const { api } = hub.collections;
    if (gateway.role === "Client") {
      for (const { recycler, retiring, response } of clientTurns(recyclers, paths)) {
        if (retiring) this.retiring.add(retiring.key);
        if (response)
          publisher.patch(api, hubKinds.recycler, recycler.object, "/status", { status: { client: { response } } });
      }
      return;
    }
    const [recycler] = recyclers;
    if (!recycler) return;
    const isFailureReported = (hub.ofRotation("rotations") ?? []).some(
      ({ status }) => digText(status, "currentRotationState", gateway.name, "status") === "ERROR",
    );
    const { ports, retiring, spec, isSpent } = serverTurn(recycler, paths, isFailureReported);
    if (retiring) this.retiring.add(retiring.key);
    this.portChanges.set(gateway.name, ports);
    if (spec) publisher.patch(api, hubKinds.recycler, recycler.object, "", { spec });
    if (isSpent) this.remove(recycler);
  }

  /**
   * Sets the gateway's phase in the rotation. As the server of an upstream client, it sets the client's too, and starts
   * the recyclers.
   */
  private advance(participant: Participant, state: RotationState, snapshot: Snapshot): void {
    const { gateway, paths, peerName, peerKind, hasOldKeys, recyclers } = participant;
    const { name } = gateway;
    const entry = state.entry(name);
    if (!entry) return state.set(name, "COMPLETE");
    const isPeerReady = state.entry(peerName)?.status === "SECRET_UPDATED";
    // An entry that was created after the Secret changed has the newest time, although its rotation has not run yet.
    const isStillDue = isPeerReady && hasOldKeys && gateway.role === "Server" && peerKind === "stock";
    const isBehind = !state.isCurrent(name) || isStillDue;
    const runsOnNewKeys = !hasOldKeys && paths.some((one) => one.isUp);
    // Clear an old ERROR, perhaps the operator's, once the new keys work. It would block the next rotation.
    if (!isBehind && entry.status === "ERROR" && runsOnNewKeys && recyclers.length === 0)
      return state.set(name, "COMPLETE");
    if (!isBehind && entry.status !== "IN_PROGRESS") return;
    if (isBehind && !this.hasNewSecret(participant, entry.lastUpdatedTimestamp, snapshot))
      return state.set(name, "READ_IN_PROGRESS");

    // Two slicegates change keys through their tunnels, and each says when it is done.
    if (peerKind === "slicegate") {
      if (runsOnNewKeys) return state.set(name, "COMPLETE");
      return state.set(name, isBehind ? "SECRET_UPDATED" : "IN_PROGRESS");
    }
    const setBoth = (phase: "IN_PROGRESS" | "COMPLETE" | "ERROR"): void =>
      [name, peerName].forEach((end) => state.set(end, phase));
    if (gateway.role === "Client" || peerKind === undefined)
      return isBehind ? state.set(name, "SECRET_UPDATED") : undefined;
    if (runsOnNewKeys && recyclers.length === 0) return setBoth("COMPLETE");
    if (isBehind) return isPeerReady ? setBoth("IN_PROGRESS") : state.set(name, "SECRET_UPDATED");
    if (recyclers.some(({ hasFailed }) => hasFailed)) return setBoth("ERROR");
    if (recyclers.length === 0 && paths.length < limits.pathsPerGateway) this.startRecycler(paths);
  }

  /**
   * Whether the snapshot has the Secret with the new keys. The controller recreates the Secret before it updates the
   * rotation, but our two watches may deliver those changes in either order.
   */
  private hasNewSecret(
    { resource, hasOldKeys }: Participant,
    formerKeysAt: string | undefined,
    { inputs }: Snapshot,
  ): boolean {
    const secret = this.hub.secret(summarizeGateway(resource).secretName);
    const isRead = inputs.resources.some((one) => one.kind === "Secret" && uidOf(one) === secret?.metadata.uid);
    const isOlder = Date.parse(secret?.metadata.creationTimestamp ?? "") <= Date.parse(formerKeysAt ?? "");
    return secret !== undefined && isRead && (!isOlder || hasOldKeys);
  }

  /**
   * Creates a recycler for one path that has old keys. Only one runs at a time, so that it is clear which old port a
   * new one replaces.
   */
  private startRecycler(paths: readonly LivePath[]): void {
    const old = paths.findLast(({ isUp, hasNewestKeys }) => isUp && !hasNewestKeys)?.path;
    const podName = old && this.podNameOn(old);
    const body = podName && newRecycler(old, paths, podName);
    const { api } = this.hub.collections;
    if (body)
      this.publisher.send(
        api,
        "POST",
        pathOf(hubKinds.recycler, this.hub.namespace),
        `${hubKinds.recycler.kind}/${old.key}`,
        body,
      );
  }

  /**
   * The peer's pod name on this path, from the cache. If it is not there, asks the peer and schedules a round for the
   * answer.
   */
  private podNameOn(path: Path): string | undefined {
    const known = this.podNames.get(path.key);
    if (known) return known.name;
    const asked: { askedMs: number; name?: string } = { askedMs: performance.now() };
    this.podNames.set(path.key, asked);
    void askPodName(path).then((name) => {
      asked.name = name;
      this.scheduleRound();
    });
    return undefined;
  }
}
