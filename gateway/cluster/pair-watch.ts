import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Address } from "../../native/net/address.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { KubeApi } from "../kube/api.ts";
import type { Credentials } from "../kube/credentials.ts";
import { WriteGate } from "../kube/write-gate.ts";
import { PairPods } from "./pair-pods.ts";
import { RoleLabel } from "./role-label.ts";

/** A pod that outlasts its grace period by this long is on a node that the control plane has lost. */
const overdueMs = 5000;

/** What the daemon knows and does about the other pod of a release with two replicas. */
export class PairWatch {
  /** Undefined until the pods have been listed. */
  partnerAddresses: Address[] | undefined;
  /**
   * The name of a pod of one replica, which still runs during the upgrade to two. It has the site's addresses and keys,
   * and sends no heartbeats, so this gateway must not become active beside it.
   */
  lonePod: string | undefined;
  private readonly gate = new WriteGate();
  private readonly pods: PairPods;
  private readonly label: RoleLabel;
  private readonly alarm = new Alarm(() => this.review());
  /** By name, when each pod that is being deleted counts as gone. */
  private goneMs = new Map<string, number>();
  private state = { isActive: false, hearsStandby: false };
  private announced = "[null,null,null]";

  /** `onChange` is called when any of the public fields has changed. */
  constructor(
    credentials: Credentials,
    namespace: string,
    podName: string,
    private readonly onChange: () => void,
  ) {
    // A client of its own waits neither for the tunnels, which start only once the role is known, nor behind reports.
    const api = new KubeApi("LocalCluster", credentials, undefined, this.gate);
    this.pods = new PairPods(api, namespace, podName, () => this.review());
    this.label = new RoleLabel(this.pods, onChange);
  }

  /** Whether another gateway is active too, and is the one that writes. */
  get isSuperseded(): boolean {
    return this.label.rival !== undefined;
  }

  get problems(): Problem[] {
    const { rival, problems } = this.label;
    if (!rival) return problems;
    const message = `${rival.name} has become active too, and the two cannot hear each other. The Services lead there, and this gateway reports nothing. Check the networks between their nodes.`;
    return [problem("ha-split", { object: `Pod/${rival.name}`, namespace: this.pods.namespace }, message)];
  }

  follow(isActive: boolean, hearsStandby: boolean): void {
    this.state = { isActive, hearsStandby };
    this.gate.set(isActive);
    this.review();
  }

  stop(): void {
    this.pods.stop();
    this.label.stop();
    this.alarm.stop();
    this.gate.stop();
  }

  private review(): void {
    const { own, others } = this.pods;
    const nowMs = performance.now();
    const leaving = (others ?? []).flatMap(({ name, graceSeconds }): [string, number][] =>
      graceSeconds === undefined ? [] : [[name, this.goneMs.get(name) ?? nowMs + 1000 * graceSeconds + overdueMs]],
    );
    this.goneMs = new Map(leaving);
    const lone = others?.find(({ name, role }) => role === undefined && nowMs < (this.goneMs.get(name) ?? Infinity));
    if (lone) this.alarm.ringBy(this.goneMs.get(lone.name) ?? Infinity);
    this.lonePod = own?.role === undefined ? undefined : lone?.name;
    this.partnerAddresses = others?.flatMap(({ address }) => address ?? []).sort();
    this.label.follow(this.state.isActive, this.state.hearsStandby);
    const current = JSON.stringify([this.partnerAddresses, this.lonePod, this.label.rival?.name]);
    if (current === this.announced) return;
    this.announced = current;
    this.onChange();
  }
}
