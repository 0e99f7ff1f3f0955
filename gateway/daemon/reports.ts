import { setTimeout as sleep } from "node:timers/promises";
import type { Problem } from "../../native/errors/problem.ts";
import type { LocalCluster } from "../cluster/local-cluster.ts";
import { keepReachServices } from "../cluster/reach-services.ts";
import { reportSdewan } from "../cluster/sdewan-report.ts";
import type { ServiceOptions } from "../cluster/service-options.ts";
import type { Snapshot } from "../cluster/snapshot.ts";
import { StateSecret } from "../cluster/state-secret.ts";
import { HubReporter } from "../hub/hub-reporter.ts";
import type { HubSource } from "../hub/hub-source.ts";
import { Publisher } from "../kube/publisher.ts";
import type { Path } from "../slices/model.ts";
import type { Store } from "../store/store.ts";

export const shutdownTimeoutMs = 2000;

export interface ReportParts {
  hub: HubSource | undefined;
  local: LocalCluster | undefined;
  store: Store;
  options: ServiceOptions & { stateSecret?: string };
  scheduleRound: (delayMs: number) => void;
}

/**
 * All that is written to the API servers in rounds. An instance lasts while its gateway is the active one, so one that
 * takes over has no back-off and no memory of what it wrote before.
 */
export class Reports {
  private readonly publisher: Publisher;
  private readonly reporter: HubReporter | undefined;
  private readonly stateSecret: StateSecret | undefined;
  private reachProblems: Problem[] = [];

  constructor(private readonly parts: ReportParts) {
    const { hub, local, options, scheduleRound } = parts;
    this.publisher = new Publisher(scheduleRound);
    this.reporter = hub && new HubReporter(hub, local, this.publisher, scheduleRound, options);
    if (local && options.stateSecret) this.stateSecret = new StateSecret(options.stateSecret, local, scheduleRound);
  }

  get problems(): Problem[] {
    return [this.publisher.problems, this.reachProblems, this.reporter?.problems, this.stateSecret?.problems].flatMap(
      (problems) => problems ?? [],
    );
  }

  isRetiring(path: Path): boolean {
    return this.reporter?.rotations.retiring.has(path.key) ?? false;
  }

  /** Starts the writes that bring the API servers up to date with the snapshot. */
  round(snapshot: Snapshot): void {
    const { local, store } = this.parts;
    this.reporter?.round(snapshot);
    if (local) reportSdewan(snapshot, local, this.publisher);
    this.reachProblems = local ? keepReachServices(snapshot, local, this.publisher) : [];
    this.publisher.endRound();
    this.stateSecret?.keep(store.copy);
  }

  stop(): void {
    this.reporter?.balancerNames.stop();
  }

  /** Saves the state Secret, and reports to the hub that the daemon has stopped. Each wait is bounded. */
  async finish(snapshot: Snapshot | undefined): Promise<void> {
    const copied = snapshot && this.stateSecret?.flush(this.parts.store.copy, AbortSignal.timeout(shutdownTimeoutMs));
    // Wait for writes in flight, or they could land after the final report. But an unreachable hub must not delay the
    // exit.
    const written = Promise.all([this.publisher.settled(), copied]);
    await Promise.race([written, sleep(shutdownTimeoutMs / 2, undefined, { ref: false })]);
    if (snapshot) await this.reporter?.reportStopped(snapshot, AbortSignal.timeout(shutdownTimeoutMs));
  }
}
