// Plays KubeSlice's key rotation, which is the only way that an upstream worker changes keys.
import { digText } from "../../native/parsing/dig.ts";
import { limits } from "../../native/parsing/limits.ts";
import { resourceKey } from "../../native/parsing/resource.ts";
import { uidOf, type Own, type Snapshot } from "../cluster/snapshot.ts";
import { pathOf } from "../kube/objects.ts";
import type { Publisher } from "../kube/publisher.ts";
import { askPodName } from "../sidecar/peer-status.ts";
import type { Path } from "../slices/model.ts";
import { summarizeGateway } from "../slices/summary.ts";
import { hubKinds, type HubSource } from "./hub-source.ts";
import { clientTurns } from "./recycler-client.ts";
import { newRecycler, serverTurn, type PortChange } from "./recycler-server.ts";
import { readRecycler, type LivePath, type Recycler } from "./recycler.ts";
import { RotationState } from "./rotation-state.ts";
import { entriesToDrop, isMapped } from "./stale-entries.ts";

/** Also how soon a peer that gave no name is asked again. */
const podNameLifeMs = 10_000;

/** One gateway's part in a round. */
interface Party extends Own {
  paths: LivePath[];
  peerName: string;
  recyclers: Recycler[];
}

export class Rotations {
  /** The keys of the paths that traffic should leave. */
  retiring = new Set<string>();
  /** By gateway name. */
  portChanges = new Map<string, PortChange | undefined>();
  private podNames = new Map<string, { askedMs: number; name?: string }>();

  constructor(
    private readonly hub: HubSource,
    private readonly publisher: Publisher,
    private readonly again: () => void,
  ) {}

  round(snapshot: Snapshot, gateways: readonly Own[]): void {
    [this.retiring, this.portChanges] = [new Set(), new Map<string, PortChange>()];
    this.podNames = new Map(
      [...this.podNames].filter(([, { askedMs }]) => performance.now() - askedMs < podNameLifeMs),
    );
    const recyclers = this.hub.ofRotation("recyclers")?.map(readRecycler);
    if (!recyclers) return;
    const parties = gateways.flatMap((own) => this.partyOf(own, recyclers, snapshot) ?? []);
    for (const party of parties) this.playRecyclers(party);
    for (const recycler of recyclers.filter((one) => this.isOrphan(one))) this.remove(recycler);

    for (const object of this.hub.ofRotation("rotations") ?? []) {
      const [slice, createdAt] = ["sliceName", "certificateCreationTime"].map((key) => digText(object.spec, key));
      if (!createdAt || !this.hub.runsSlice(slice)) continue;
      const state = new RotationState(object, createdAt);
      for (const name of entriesToDrop(object, this.hub.cluster)) state.drop(name);
      for (const party of parties.filter(({ gateway }) => gateway.slice === slice && isMapped(object, gateway.name)))
        this.advance(party, state, snapshot);
      const status = state.patch;
      if (status) this.publisher.patch(this.hub.collections.api, hubKinds.rotation, object, "/status", { status });
    }
  }

  /** Whether it is of a server of ours that is gone. It would lead a later gateway of that name astray. */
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

  private partyOf(own: Own, recyclers: readonly Recycler[], { site }: Snapshot): Party | undefined {
    const { gateway, resource } = own;
    const paths = gateway.paths.flatMap((status) => {
      const path = site.paths.find(
        ({ gatewayKey, port }) => gatewayKey === resourceKey(resource) && port === status.port,
      );
      return path ? { ...status, path } : [];
    });
    const peerName = paths[0]?.path.pairing.remote.gatewayName;
    const ends = gateway.role === "Server" ? [gateway.name, peerName] : [peerName, gateway.name];
    const ours = recyclers.filter(({ server, client }) => server === ends[0] && client === ends[1]);
    return peerName === undefined ? undefined : { ...own, paths, peerName, recyclers: ours };
  }

  private playRecyclers({ gateway, paths, recyclers }: Party): void {
    const { hub, publisher } = this;
    const { api } = hub.collections;
    const retire = (path: Path | undefined): unknown => path && this.retiring.add(path.key);
    if (gateway.role === "Client") {
      for (const { recycler, retiring, response } of clientTurns(recyclers, paths)) {
        retire(retiring);
        if (response)
          publisher.patch(api, hubKinds.recycler, recycler.object, "/status", { status: { client: { response } } });
      }
      return;
    }
    const [recycler] = recyclers;
    if (!recycler) return;
    const isFailureTold = (hub.ofRotation("rotations") ?? []).some(
      ({ status }) => digText(status, "currentRotationState", gateway.name, "status") === "ERROR",
    );
    const { ports, retiring, spec, isSpent } = serverTurn(recycler, paths, isFailureTold);
    retire(retiring);
    this.portChanges.set(gateway.name, ports);
    if (spec) publisher.patch(api, hubKinds.recycler, recycler.object, "", { spec });
    if (isSpent) this.remove(recycler);
  }

  private advance(party: Party, state: RotationState, snapshot: Snapshot): void {
    const { gateway, paths, peerName, recyclers } = party;
    const { name } = gateway;
    const entry = state.entry(name);
    if (!entry) return state.set(name, "COMPLETE");
    const isPeerReady = state.entry(peerName)?.status === "SECRET_UPDATED";
    // An entry that was first made after the Secret had changed has the newest time, though the work is still to do.
    const isOwed =
      isPeerReady && gateway.oldKeysUntil !== undefined && gateway.role === "Server" && gateway.peerKind === "stock";
    const isBehind = !state.isCurrent(name) || isOwed;
    const hasChanged = gateway.oldKeysUntil === undefined && paths.some((one) => one.state === "up");
    // A rotation that failed, perhaps under the operator, would refuse the next one though the new keys work.
    if (!isBehind && entry.status === "ERROR" && hasChanged && recyclers.length === 0)
      return state.set(name, "COMPLETE");
    if (!isBehind && entry.status !== "IN_PROGRESS") return;
    if (isBehind && !this.hasNewSecret(party, entry.lastUpdatedTimestamp, snapshot))
      return state.set(name, "READ_IN_PROGRESS");

    // Two slicegates change keys through their tunnels, and each says when it is done.
    if (gateway.peerKind === "slicegate")
      return state.set(name, hasChanged ? "COMPLETE" : isBehind ? "SECRET_UPDATED" : "IN_PROGRESS");
    const setBoth = (phase: "IN_PROGRESS" | "COMPLETE" | "ERROR"): void =>
      [name, peerName].forEach((end) => state.set(end, phase));
    if (gateway.role === "Client" || gateway.peerKind === undefined)
      return isBehind ? state.set(name, "SECRET_UPDATED") : undefined;
    if (hasChanged && recyclers.length === 0) return setBoth("COMPLETE");
    if (isBehind) return isPeerReady ? setBoth("IN_PROGRESS") : state.set(name, "SECRET_UPDATED");
    if (recyclers.some(({ hasFailed }) => hasFailed)) return setBoth("ERROR");
    if (recyclers.length === 0 && paths.length < limits.pathsPerGateway) this.startRecycler(paths);
  }

  /** The Secret is made again before the rotation's time moves, but our two watches may tell it the other way round. */
  private hasNewSecret({ resource, gateway }: Party, formerKeysAt: string | undefined, { inputs }: Snapshot): boolean {
    const secret = this.hub.secret(summarizeGateway(resource).secretName);
    const isRead = inputs.resources.some((one) => one.kind === "Secret" && uidOf(one) === secret?.metadata.uid);
    const isOlder = Date.parse(secret?.metadata.creationTimestamp ?? "") <= Date.parse(formerKeysAt ?? "");
    return secret !== undefined && isRead && (!isOlder || gateway.oldKeysUntil !== undefined);
  }

  /** One path at a time, so that it is plain which new port stands for which old one. */
  private startRecycler(paths: readonly LivePath[]): void {
    const old = paths.findLast(({ keys, state }) => keys === "old" && state === "up")?.path;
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

  private podNameOn(path: Path): string | undefined {
    const known = this.podNames.get(path.key);
    if (known) return known.name;
    const asked: { askedMs: number; name?: string } = { askedMs: performance.now() };
    this.podNames.set(path.key, asked);
    void askPodName(path).then((name) => {
      asked.name = name;
      this.again();
    });
    return undefined;
  }
}
