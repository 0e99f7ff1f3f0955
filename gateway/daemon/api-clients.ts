import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "../../native/errors/failure.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { defaultEgress, type Egress } from "../../native/sockets/lookup.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { Loop } from "../../native/timers/loop.ts";
import { LocalCluster } from "../cluster/local-cluster.ts";
import { keepReachServices } from "../cluster/reach-services.ts";
import { reportSdewan } from "../cluster/sdewan-report.ts";
import type { ServiceOptions } from "../cluster/service-options.ts";
import type { Snapshot } from "../cluster/snapshot.ts";
import { StateSecret } from "../cluster/state-secret.ts";
import { HubReporter } from "../hub/hub-reporter.ts";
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
import type { Path, Slice } from "../slices/model.ts";
import type { ResourceSource } from "../sources/source.ts";
import type { AppPod } from "../status/types.ts";
import type { Store } from "../store/store.ts";

export interface ApiFlags extends ServiceOptions {
  cluster?: string;
  hubKubeconfig?: string;
  hubCredentials?: string;
  hubNamespace?: string;
  kubeconfig?: string;
  stateSecret?: string;
  serviceAccount?: { host: string; port: string; folder: string };
}

/** What the apiClients needs of the daemon. */
export interface DaemonView {
  /** Undefined until a site is in the kernel. */
  snapshot(): Snapshot | undefined;
  tunnelsStarted(): Promise<void>;
  /** A source may have something new. */
  onSources(): void;
}

const roundPauseMs = 50;
/** A round speaks of every object. At a large site, rounds back to back would take the processor from a failover. */
const rest = { perRound: 8, mostMs: 1000 } as const;
const tickMs = 5000;
const farewellMs = 2000;

/** All of the daemon's dealings with API servers. Nothing in the data plane waits for it. */
export class ApiClients {
  readonly sources: ResourceSource[];
  readonly cluster: string | undefined;
  private readonly hub: HubSource | undefined;
  private readonly local: LocalCluster | undefined;
  private readonly reporter: HubReporter | undefined;
  private readonly stateSecret: StateSecret | undefined;
  private readonly publisher = new Publisher((delayMs) => this.again(delayMs));
  private readonly rounds = new Loop(() => this.round());
  private host: DaemonView | undefined;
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
    // Dozens of handshakes and lists would hold up the first pass and its tunnels, which need none of them.
    const begun = new Promise<void>((resolve) => (this.begin = resolve));
    const stored = store.sources.value.files;
    const onChange = (): void => {
      this.host?.onSources();
      // A pass that the change calls for gets the processor first.
      this.again(roundPauseMs);
    };
    const hub: Credentials | undefined = hubKubeconfig
      ? fromKubeconfig(hubKubeconfig)
      : hubCredentials
        ? fromHubSecret(hubCredentials)
        : undefined;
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
      this.hub && new HubReporter(this.hub, this.local, this.publisher, (delayMs) => this.again(delayMs), flags);
    if (this.local && stateSecret)
      this.stateSecret = new StateSecret(stateSecret, this.local, (delayMs) => this.again(delayMs));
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

  start(host: DaemonView): void {
    this.host = host;
  }

  /** The status may have changed, and with it the best WAN. */
  report(egress: Egress, hubOverWans: boolean): void {
    this.hub?.collections.api.setEgress(hubOverWans ? egress : defaultEgress);
    void this.host?.tunnelsStarted().then(this.begin);
    this.again(0);
  }

  /** A recycler has asked for traffic to leave the path. */
  isRetiring(path: Path): boolean {
    return this.reporter?.rotations.retiring.has(path.key) ?? false;
  }

  appPods(slice: Slice): AppPod[] {
    return this.local?.appPods.of(slice) ?? [];
  }

  async stop(): Promise<void> {
    const snapshot = this.host?.snapshot();
    this.stopped = true;
    this.alarm.stop();
    await this.rounds.stop();
    this.reporter?.balancerNames.stop();
    for (const source of [this.hub, this.local]) source?.collections.stop();
    // A write that is under way would land after the last word. A hub that is away must not hold up the exit.
    const copied = snapshot && this.stateSecret?.flush(this.store.copy, AbortSignal.timeout(farewellMs));
    const written = Promise.all([this.publisher.settled(), copied]);
    await Promise.race([written, sleep(farewellMs / 2, undefined, { ref: false })]);
    if (snapshot) await this.reporter?.reportStopped(snapshot, AbortSignal.timeout(farewellMs));
  }

  private again(delayMs: number): void {
    if (!this.stopped) this.alarm.ringBy(performance.now() + delayMs);
  }

  private async round(): Promise<void> {
    const startMs = performance.now();
    const snapshot = this.host?.snapshot();
    if (snapshot) {
      this.reporter?.round(snapshot);
      if (this.local) reportSdewan(snapshot, this.local, this.publisher);
      this.reachProblems = this.local ? keepReachServices(snapshot, this.local, this.publisher) : [];
      this.publisher.endRound();
      this.stateSecret?.keep(this.store.copy);
    }
    this.again(tickMs);
    await sleep(Math.max(roundPauseMs, Math.min(rest.mostMs, rest.perRound * (performance.now() - startMs))));
  }
}
