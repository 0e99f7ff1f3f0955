import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "../../native/errors/failure.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { defaultEgress, type Egress } from "../../native/sockets/lookup.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { Loop } from "../../native/timers/loop.ts";
import { LocalCluster } from "../cluster/local-cluster.ts";
import { keepReachServices } from "../cluster/reach-services.ts";
import { Release } from "../cluster/release.ts";
import { reportSdewan } from "../cluster/sdewan-report.ts";
import type { ServiceOptions } from "../cluster/service-options.ts";
import { ClusterServices } from "../cluster/services/cluster-services.ts";
import type { Snapshot } from "../cluster/snapshot.ts";
import { StateSecret } from "../cluster/state-secret.ts";
import { HubReporter } from "../hub/hub-reporter.ts";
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
import { Publisher } from "../kube/publisher.ts";
import type { ServiceView } from "../services/model.ts";
import type { Path, Slice } from "../slices/model.ts";
import type { ResourceSource } from "../sources/source.ts";
import type { AppPod } from "../status/types.ts";
import type { Store } from "../store/store.ts";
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
const shutdownTimeoutMs = 2000;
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
  private readonly reporter: HubReporter | undefined;
  private readonly stateSecret: StateSecret | undefined;
  private readonly release: Release | undefined;
  private services: ServiceClients = {};
  private readonly publisher = new Publisher((delayMs) => this.scheduleRound(delayMs));
  private readonly rounds = new Loop(() => this.round());
  private daemon: DaemonView | undefined;
  private begin: (() => void) | undefined;
  private readonly alarm = new Alarm(() => this.rounds.request());
  private reachProblems: Problem[] = [];
  private stopped = false;

  /** Throws a Failure if the credentials cannot be read; whether they are accepted shows later, as a problem. */
  constructor(
    flags: ApiFlags,
    private readonly store: Store,
  ) {
    const { hubKubeconfig, hubCredentials, kubeconfig, stateSecret, serviceAccount: account } = flags;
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
      this.hub = new HubSource(new KubeApi("Hub", hub, begun), namespace, this.cluster, issuedTo, onChange, stored);
    }
    this.local =
      local &&
      new LocalCluster(
        new KubeApi("LocalCluster", local, begun),
        namespaceOf(local()) ?? "default",
        kubeconfig ? undefined : account && accountAsOwner(account.folder),
        this.hub?.cluster,
        onChange,
        stored,
      );
    this.reporter =
      this.hub &&
      new HubReporter(this.hub, this.local, this.publisher, (delayMs) => this.scheduleRound(delayMs), flags);
    if (this.local && stateSecret)
      this.stateSecret = new StateSecret(stateSecret, this.local, (delayMs) => this.scheduleRound(delayMs));
    if (this.local && flags.release)
      this.release = new Release(this.local.collections.api, this.local.namespace, flags.release);
    this.sources = [this.hub, this.local].filter((source) => source !== undefined);
  }

  get problems(): Problem[] {
    return [this.publisher.problems, this.reachProblems, this.reporter?.problems, this.stateSecret?.problems].flatMap(
      (problems) => problems ?? [],
    );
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
    return this.services;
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
    return this.reporter?.rotations.retiring.has(path.key) ?? false;
  }

  appPods(slice: Slice): AppPod[] {
    return this.local?.appPods.of(slice) ?? [];
  }

  /**
   * Stops the watches, saves the state Secret, and reports to the hub that the daemon has stopped. Each wait is
   * bounded.
   */
  async stop(): Promise<void> {
    const snapshot = this.daemon?.snapshot();
    this.stopped = true;
    this.alarm.stop();
    await this.rounds.stop();
    this.reporter?.balancerNames.stop();
    for (const source of [this.hub, this.local]) source?.collections.stop();
    for (const client of [this.services.cluster, this.services.hub]) client?.stop();
    const withdrawn = this.withdrawExports();
    // Wait for writes in flight, or they could land after the final report. But an unreachable hub must not delay the
    // exit.
    const copied = snapshot && this.stateSecret?.flush(this.store.copy, AbortSignal.timeout(shutdownTimeoutMs));
    const written = Promise.all([this.publisher.settled(), copied]);
    await Promise.race([written, sleep(shutdownTimeoutMs / 2, undefined, { ref: false })]);
    if (snapshot) await this.reporter?.reportStopped(snapshot, AbortSignal.timeout(shutdownTimeoutMs));
    await withdrawn;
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
    const snapshot = this.daemon?.snapshot();
    if (snapshot) {
      this.reporter?.round(snapshot);
      if (this.local) reportSdewan(snapshot, this.local, this.publisher);
      this.reachProblems = this.local ? keepReachServices(snapshot, this.local, this.publisher) : [];
      this.publisher.endRound();
      this.stateSecret?.keep(this.store.copy);
    }
    this.scheduleRound(tickMs);
    await sleep(
      Math.max(
        roundPauseMs,
        Math.min(pauseAfterRound.maxMs, pauseAfterRound.timesRoundDuration * (performance.now() - startMs)),
      ),
    );
  }
}
