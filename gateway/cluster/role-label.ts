import { problem, type Problem } from "../../native/errors/problem.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { backOffMs } from "../../native/timers/back-off.ts";
import { Loop } from "../../native/timers/loop.ts";
import { ApiError } from "../kube/api.ts";
import { pathOf } from "../kube/objects.ts";
import { localKinds } from "./local-cluster.ts";
import { roleLabel, type PairPod, type PairPods } from "./pair-pods.ts";

/** A ReplicaSet deletes the pod with the lower cost first, so a rolling update needs one handover and not two. */
const costAnnotation = "controller.kubernetes.io/pod-deletion-cost";
const activeCost = "100";
const retries = { firstDelayMs: 50, longestDelayMs: 1000 } as const;
/** After a write, the watch has this long to show it. */
const rewriteMs = 200;
/** A gateway that takes the label has this long for its two writes, before the last holder undoes a half-done claim. */
const claimMs = 500;

/**
 * Labels the active gateway's pod, and takes that label off the others, which may be dead or frozen. This moves the
 * Services. The label follows the election, and decides nothing in it.
 */
export class RoleLabel {
  problems: Problem[] = [];
  private isActive = false;
  private hearsStandby = false;
  /** The labels have been as this gateway wanted them, since it became active. */
  private hasClaimed = false;
  private failures = 0;
  /** The pods and versions that the last write was made against, and when it may be made again. */
  private written = { basedOn: "", untilMs: 0 };
  private readonly loop = new Loop(() => this.write());
  private readonly alarm = new Alarm(() => this.loop.request());

  constructor(
    private readonly pods: PairPods,
    private readonly onProblems: () => void,
  ) {}

  /**
   * The pod that has taken the label from this active gateway. Two gateways that cannot hear each other are both
   * active, and would undo each other's writes for ever. So the one that claimed last keeps the label.
   */
  get rival(): PairPod | undefined {
    const { own, others = [] } = this.pods;
    if (!this.hasClaimed || this.hearsStandby || !own) return undefined;
    return others.find(
      ({ name, role, isReady, graceSeconds }) =>
        role === "active" && isReady && graceSeconds === undefined && (own.role !== "active" || name > own.name),
    );
  }

  /** Call this when the pods or an argument have changed. `hearsStandby`: the partner says that it is the standby. */
  follow(isActive: boolean, hearsStandby: boolean): void {
    this.isActive = isActive;
    this.hearsStandby = hearsStandby;
    if (isActive) return this.loop.request();
    this.hasClaimed = false;
    this.failures = 0;
    this.problems = [];
  }

  stop(): void {
    this.isActive = false;
    this.alarm.stop();
  }

  private async write(): Promise<void> {
    const { own, others = [] } = this.pods;
    if (!this.isActive || own?.role === undefined || this.rival) return;
    // Its own pod comes first, so that the Services never lead nowhere.
    const due = [...(own.role === "active" ? [] : [own]), ...others.filter(({ role }) => role === "active")];
    const basedOn = due.map(({ name, resourceVersion = "" }) => `${name} ${resourceVersion}`).join();
    if (due.length === 0) {
      this.hasClaimed = true;
      this.setFailure(undefined);
      return;
    }
    if (basedOn !== this.written.basedOn && this.hasClaimed && !this.hearsStandby)
      this.written = { basedOn, untilMs: performance.now() + claimMs };
    if (basedOn === this.written.basedOn && performance.now() < this.written.untilMs) {
      this.alarm.ringBy(this.written.untilMs);
      return;
    }
    let pauseMs = rewriteMs;
    try {
      for (const pod of due) await this.label(pod, pod === own);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      pauseMs = Math.max(error.retryAfterMs, backOffMs(retries, this.failures++));
      // The watch shows what these mean.
      if (![404, 409, 410].includes(error.status)) this.setFailure(error);
    }
    this.written = { basedOn, untilMs: performance.now() + pauseMs };
    this.loop.request();
  }

  /** With the pod's version, the server refuses a write that arrives after a successor's. */
  private async label({ name, resourceVersion }: PairPod, isOwn: boolean): Promise<void> {
    const metadata = {
      resourceVersion,
      labels: { [roleLabel]: isOwn ? "active" : "standby" },
      annotations: { [costAnnotation]: isOwn ? activeCost : null },
    };
    await this.pods.api.call("PATCH", pathOf(localKinds.pod, this.pods.namespace, name), { metadata });
  }

  private setFailure(error: ApiError | undefined): void {
    const subject = { object: `Pod/${this.pods.own?.name ?? ""}`, namespace: this.pods.namespace };
    const remedy =
      error?.status === 403
        ? "Let the account patch pods, as the chart's Role does."
        : "They move as soon as the API server takes the write.";
    const message = `The label ${roleLabel} cannot be set, so Services may not lead to the active gateway: ${error?.message ?? ""}. ${remedy}`;
    const hasChanged = this.problems[0]?.message !== (error && message);
    this.problems = error && this.isActive ? [problem("report-failed", subject, message)] : [];
    if (!error) this.failures = 0;
    if (hasChanged) this.onProblems();
  }
}
