import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { PodSelection } from "../../cnf/sdewan/applications.ts";
import { Failure } from "../../native/errors/failure.ts";
import type { Problem } from "../../native/errors/problem.ts";
import type { Address } from "../../native/net/address.ts";
import { defaultEgress, type Egress } from "../../native/sockets/lookup.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { Loop } from "../../native/timers/loop.ts";
import { LocalCluster } from "../cluster/local-cluster.ts";
import { PairWatch } from "../cluster/pair-watch.ts";
import { Release } from "../cluster/release.ts";
import type { ServiceOptions } from "../cluster/service-options.ts";
import { ClusterServices } from "../cluster/services/cluster-services.ts";
import type { Snapshot } from "../cluster/snapshot.ts";
import type { HaRole } from "../ha/election.ts";
import { HubServices } from "../hub/hub-services.ts";
import { HubSource } from "../hub/hub-source.ts";
import { clusterOfCredentials } from "../hub/registration.ts";
import { accountAsOwner } from "../kube/account.ts";
import { KubeApi } from "../kube/api.ts";
import {
  fromHubSecret,
  fromKubeconfig,
  fromServiceAccount,
  namespaceOf,
  optionalKey,
  type Credentials,
} from "../kube/credentials.ts";
import { WriteGate } from "../kube/write-gate.ts";
import type { ServiceView } from "../services/model.ts";
import type { Path, Slice } from "../slices/model.ts";
import type { ResourceSource } from "../sources/source.ts";
import type { AppPod } from "../status/types.ts";
import type { Store } from "../store/store.ts";
import { Reports, shutdownTimeoutMs } from "./reports.ts";
import type { ServiceClients } from "./services/directory.ts";

export interface ApiFlags extends ServiceOptions {
  cluster?: string;
  hubKubeconfig?: string;
  hubCredentials?: string;
  hubNamespace?: string;
  kubeconfig?: string;
  stateSecret?: string;
  release?: string;
  serviceAccount?: { host: string; port: string; folder: string };
}

/** What `ApiClients` needs from the daemon. */
export interface DaemonView {
  /** Undefined until a site is in the kernel. */
  snapshot(): Snapshot | undefined;
  tunnelsStarted(): Promise<void>;
  /** A source may have something new. */
  onSources(): void;
}

const roundPauseMs = 50;
/**
 * A round covers every object, so the pause after it grows with its duration. Otherwise, at a large site, rounds would
 * take the CPU from a failover.
 */
const pauseAfterRound = { timesRoundDuration: 8, maxMs: 1000 } as const;
const tickMs = 5000;
/** With the other waits, it fits the 10 s that the chart gives a pod to stop. */
const withdrawalTimeoutMs = 5000;

/**
 * The daemon's clients of the hub's and this cluster's API servers. They supply resources through `sources`, and write
 * status back in rounds. Nothing in the data plane waits for them.
 */
export class ApiClients {
  readonly sources: ResourceSource[];
  readonly cluster: string | undefined;
  private readonly hub: HubSource | undefined;
  private readonly local: LocalCluster | undefined;
  private readonly localCredentials: Credentials | undefined;
  private readonly release: Release | undefined;
  private services: ServiceClients = {};
  private readonly gate = new WriteGate();
  /** Undefined on a standby. */
  private reports: Reports | undefined;
  private pair: PairWatch | undefined;
  /** Undefined at a site with one gateway. */
  private role: HaRole | undefined;
  private hearsStandby = false;
  private readonly rounds = new Loop(() => this.round());
  private daemon: DaemonView | undefined;
  private begin: (() => void) | undefined;
  private readonly alarm = new Alarm(() => this.rounds.request());
  private stopped = false;

  /** Throws a Failure if the credentials cannot be read; whether they are accepted shows later, as a problem. */
  constructor(
    private readonly flags: ApiFlags,
    private readonly store: Store,
  ) {
    const { hubKubeconfig, hubCredentials, kubeconfig, serviceAccount: account } = flags;
    // Requests wait until the first tunnels have started. Dozens of handshakes and lists would delay the first pass,
    // which needs none of them.
    const begun = new Promise<void>((resolve) => {
      this.begin = resolve;
    });
    const stored = store.sources.value.files;
    const onChange = (): void => {
      this.daemon?.onSources();
      // Wait a moment, so that the pass for this change gets the CPU first.
      this.scheduleRound(roundPauseMs);
    };
    let hub: Credentials | undefined;
    if (hubKubeconfig) hub = fromKubeconfig(hubKubeconfig);
    else if (hubCredentials) hub = fromHubSecret(hubCredentials);
    const local = kubeconfig
      ? fromKubeconfig(kubeconfig)
      : account && fromServiceAccount(account.host, account.port, account.folder);
    this.cluster = flags.cluster ?? (hubCredentials && optionalKey(hubCredentials, "clusterName"));
    if (hub) {
      const found = namespaceOf(hub());
      const namespace = flags.hubNamespace ?? found;
      if (!namespace)
        throw new Failure(
          "The hub's credentials name no namespace. Give --hub-namespace the project's, such as kubeslice-demo.",
        );
      if (!this.cluster) throw new Failure("A hub needs --cluster, this cluster's name there.");
      const issuedTo = (): string | undefined => clusterOfCredentials(hub, hubKubeconfig ? undefined : hubCredentials);
      const api = new KubeApi("Hub", hub, begun, this.gate);
      this.hub = new HubSource(api, namespace, this.cluster, issuedTo, onChange, stored);
    }
    this.localCredentials = local;
    this.local =
      local &&
      new LocalCluster(
        new KubeApi("LocalCluster", local, begun, this.gate),
        namespaceOf(local()) ?? "default",
        kubeconfig ? undefined : account && accountAsOwner(account.folder),
        this.hub?.cluster,
        onChange,
        stored,
      );
    this.reports = this.newReports();
    if (this.local && flags.release)
      this.release = new Release(this.local.collections.api, this.local.namespace, flags.release);
    this.sources = [this.hub, this.local].filter((source) => source !== undefined);
  }

  get problems(): Problem[] {
    return [...(this.reports?.problems ?? []), ...(this.pair?.problems ?? [])];
  }

  /**
   * The addresses of the release's other pods, also of those that are not ready or are being deleted. It is undefined
   * until `watchPartners` has listed them, and empty outside the chart.
   */
  get partnerAddresses(): Address[] | undefined {
    return this.release ? this.pair?.partnerAddresses : [];
  }

  /** The name of the release's pod from before it had two replicas, while that may still run. */
  get lonePod(): string | undefined {
    return this.pair?.lonePod;
  }

  get hasLocalApi(): boolean {
    return this.local !== undefined;
  }

  /** Makes the clients of services by name, which have watches and queues of their own. `stop` stops them. */
  connectServices(view: ServiceView): ServiceClients {
    const { hub, local, release, store } = this;
    const stored = store.exports.isRestored ? store.exports.value : undefined;
    this.services = {
      cluster:
        local && new ClusterServices({ api: local.collections.api, home: local.namespace, release, stored, view }),
      hub: hub && new HubServices(hub, store.imports.value.hub, view),
    };
    if (!this.gate.isOpen) this.setWriting(false);
    return this.services;
  }

  /** Starts to watch the release's pods. `onChange` is called when `partnerAddresses`, `lonePod` or `problems` may have changed. */
  watchPartners(onChange: () => void): void {
    const { local, localCredentials } = this;
    if (!this.release || !local || !localCredentials || this.pair) return;
    // A pod's host name is its name.
    this.pair = new PairWatch(localCredentials, local.namespace, hostname(), () => {
      this.reviewWriting();
      onChange();
    });
    this.followRole();
  }

  /**
   * A standby watches, and writes nothing. The writes that wait or are in flight when it becomes one are dropped. A
   * gateway that becomes active writes all that differs at once.
   */
  setRole(role: HaRole): void {
    this.role = role;
    this.followRole();
  }

  /** Whether the other gateway is heard, and says that it is the standby. */
  setHearsStandby(hearsStandby: boolean): void {
    this.hearsStandby = hearsStandby;
    this.followRole();
  }

  start(daemon: DaemonView): void {
    this.daemon = daemon;
  }

  /**
   * Call this when the status may have changed. It schedules a round, and with `hubOverWans` moves the hub's
   * connections to `egress`.
   */
  report(egress: Egress, hubOverWans: boolean): void {
    this.hub?.collections.api.setEgress(hubOverWans ? egress : defaultEgress);
    void this.daemon?.tunnelsStarted().then(this.begin);
    this.scheduleRound(0);
  }

  /** Whether a WorkerSliceGwRecycler has asked for traffic to leave this path. */
  isRetiring(path: Path): boolean {
    return this.reports?.isRetiring(path) ?? false;
  }

  /** Sets the pods to watch for SdewanApplications. Their addresses come back among the inputs. */
  followPods(selections: readonly PodSelection[]): void {
    this.local?.selectedPods.follow(selections);
  }

  appPods(slice: Slice): AppPod[] {
    return this.local?.appPods.of(slice) ?? [];
  }

  /**
   * Stops the watches. Unless it is a standby, it saves the state Secret, and reports to the hub that the daemon has
   * stopped. Each wait is bounded.
   */
  async stop(): Promise<void> {
    const snapshot = this.daemon?.snapshot();
    this.stopped = true;
    this.alarm.stop();
    await this.rounds.stop();
    this.reports?.stop();
    this.pair?.stop();
    for (const source of [this.hub, this.local]) source?.collections.stop();
    for (const client of [this.services.cluster, this.services.hub]) client?.stop();
    if (this.reports) await Promise.all([this.withdrawExports(), this.reports.finish(snapshot)]);
    this.gate.stop();
  }

  private newReports(): Reports {
    const { hub, local, store, flags } = this;
    return new Reports({ hub, local, store, options: flags, scheduleRound: (delayMs) => this.scheduleRound(delayMs) });
  }

  private followRole(): void {
    if (this.role) this.pair?.follow(this.role === "active", this.hearsStandby);
    this.reviewWriting();
  }

  private reviewWriting(): void {
    if (!this.role) return;
    const isWriting = this.role === "active" && !this.pair?.isSuperseded;
    const hasChanged = isWriting !== this.gate.isOpen;
    this.gate.set(isWriting);
    if (hasChanged && !this.stopped) this.setWriting(isWriting);
  }

  private setWriting(isWriting: boolean): void {
    this.reports?.stop();
    this.reports = isWriting ? this.newReports() : undefined;
    for (const client of [this.services.cluster, this.services.hub]) client?.setWriting(isWriting);
    this.scheduleRound(0);
  }

  /** Takes this cluster's exports off the hub if the release is being uninstalled. They stay for a pod that follows. */
  private async withdrawExports(): Promise<void> {
    const { hub } = this.services;
    if (hub?.hasExports && (await this.release?.isGone(AbortSignal.timeout(shutdownTimeoutMs))))
      await hub.withdraw(AbortSignal.timeout(withdrawalTimeoutMs));
  }

  private scheduleRound(delayMs: number): void {
    if (!this.stopped) this.alarm.ringBy(performance.now() + delayMs);
  }

  private async round(): Promise<void> {
    const startMs = performance.now();
    const snapshot = this.reports && this.daemon?.snapshot();
    if (snapshot) this.reports?.round(snapshot);
    this.scheduleRound(tickMs);
    await sleep(
      Math.max(
        roundPauseMs,
        Math.min(pauseAfterRound.maxMs, pauseAfterRound.timesRoundDuration * (performance.now() - startMs)),
      ),
    );
  }
}
