import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { distinct } from "../../../native/collections/diff.ts";
import { Failure, unlessRefused } from "../../../native/errors/failure.ts";
import type { Address } from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { Loop } from "../../../native/timers/loop.ts";
import type { Tunnels } from "../../engines/tunnels.ts";
import { stopBouncing } from "../../ha/bounce.ts";
import type { Followed } from "../../ha/connections/scope.ts";
import { ConnectionSync } from "../../ha/connections/sync.ts";
import { Displacement } from "../../ha/displacement.ts";
import { bestStandby, type HaRole } from "../../ha/election.ts";
import type { KeyFile } from "../../ha/key-file.ts";
import type { Message } from "../../ha/messages.ts";
import type { MemberInput, MemberReport, PartnerReport, Stop } from "../../ha/model.ts";
import { ElectionThread } from "../../ha/thread/election-thread.ts";
import type { HaOptions } from "../../settings/ha.ts";
import type { ObservedHa } from "../../status/ha.ts";
import type { Store } from "../../store/store.ts";
import type { SiteKernel } from "../kernel.ts";
import type { Readiness } from "../readiness.ts";
import type { SiteState } from "../site-state.ts";
import type { Steerer } from "../steerer.ts";
import type { Duty } from "./duty.ts";
import { Handover, holdsWithin } from "./handover.ts";
import { avoidsWans, haNetworks, readWitnesses, udpLinks } from "./networks.ts";
import { Replication, sharedAddressTexts, type ReplicationParts } from "./replication.ts";
import { Sessions, type Session } from "./sessions.ts";

/** What the other gateway is told follows the whole site, so it is worked out at most this often. */
const syncPauseMs = 50;
const roleWantedMs = 30_000;

export interface MembershipParts extends Pick<ReplicationParts, "onAdopted"> {
  state: SiteState;
  store: Store;
  kernel: SiteKernel;
  steerer: Steerer;
  tunnels: Tunnels;
  readiness: Readiness;
  duty: Duty;
  log: Logger;
  /** The addresses of the release's other pods. Undefined while they are being asked for. */
  otherPods(): Address[] | undefined;
  /** The name of the release's pod from before it had two replicas, while that may still run. */
  lonePod(): string | undefined;
  onRole(role: HaRole): void;
  onHearsStandby(hearsStandby: boolean): void;
  /** The status may have changed. */
  onChange(): void;
}

/** This daemon as one of a site's two gateways: it feeds the election, and acts on the role that comes of it. */
export class Membership {
  /** Undefined until the election's thread has started. */
  report: MemberReport | undefined;
  private readonly thread: ElectionThread;
  private readonly sessions: Sessions;
  private readonly connections: ConnectionSync;
  private readonly replication: Replication;
  private readonly handover: Handover;
  private readonly displacement = new Displacement();
  private readonly witnesses = new Map<DeviceName, Address[]>();
  private readonly syncs = new Loop(async () => {
    this.sync();
    await sleep(syncPauseMs);
  });
  private finishing: Promise<void> | undefined;
  private finishMs = 0;
  private refusal: string | undefined;
  private isLeaving = false;
  private roleSince = new Date();
  private takeovers = 0;
  private carriers = "";

  constructor(
    private options: HaOptions,
    private readonly keyFile: KeyFile,
    private readonly parts: MembershipParts,
  ) {
    const { state, duty, kernel, log } = parts;
    this.thread = new ElectionThread(duty.role, this.electionInput(false), (report) => this.onReport(report));
    const { instance } = this.thread;
    const followed = (): Followed | undefined => state.applied && { ...state.applied, network: state.network };
    const connections = new ConnectionSync({ followed, onChange: () => this.syncs.request() });
    this.connections = connections;
    if (!duty.isStandby) connections.takeOver();
    const sessions = new Sessions({
      instance,
      keys: () => keyFile.keys,
      avoidsWans: (own, peer) => unlessRefused(() => avoidsWans(own, peer, state, kernel.socket)) ?? false,
      onMessage: (session, message) => this.onMessage(session, message),
      onConnections: (_, bytes) => connections.receive(bytes),
      onChange: () => this.syncs.request(),
    });
    this.sessions = sessions;
    this.replication = new Replication({ ...parts, instance, sessions, connections, witnesses: () => this.witnesses });
    this.handover = new Handover({
      ...parts,
      apply: () => this.applyDuty(),
      flush: (session) => this.replication.flush(session),
      announce: () => this.thread.tell({ type: "announce" }),
      warn: (message) => log.warn(message),
    });
    // An earlier run may have died in a handover.
    void stopBouncing();
  }

  /** The other gateway. Of several, as in a rolling update, the one that matters most. */
  get partner(): PartnerReport | undefined {
    const { partners = [] } = this.report ?? {};
    return partners.find(({ isActive }) => isActive) ?? bestStandby(partners) ?? partners[0];
  }

  get observed(): ObservedHa {
    const { report, partner, sessions, connections, replication, parts } = this;
    const { facts } = sessions.with(partner?.instance) ?? {};
    const told = facts ? facts.shortfall : partner && sessions.whyNone(partner);
    return {
      role: parts.duty.role,
      since: this.roleSince,
      takeovers: this.takeovers,
      isHandingOver: this.handover.isRunning,
      lonePod: this.lonePod,
      report,
      partner,
      facts,
      shortfall: parts.duty.isStandby ? replication.shortfall : told,
      addresses: sharedAddressTexts(parts.state.resolved),
      copiedConnections: connections.figures.copied,
      usesFormerKey: partner && partner.keyId !== this.keyFile.keys[0]?.id,
      failures: [...(report?.failures ?? []), ...sessions.failures],
      problems: connections.problems,
    };
  }

  /** Call this whenever the settings, the network, the WANs' health or the paths may have changed. */
  follow(options: HaOptions): void {
    this.options = options;
    this.tellElection();
    this.watchForDisplacement();
    this.syncs.request();
  }

  /** Call this once a second. */
  tick(): void {
    this.sessions.tick();
    this.syncs.request();
  }

  /** Moves the role to the standby, whichever of the two this is. Throws a Failure if it has not moved. */
  async moveRole(): Promise<void> {
    const { duty } = this.parts;
    if (!duty.isStandby) return this.giveRole();
    const session = this.partner?.isActive ? this.sessions.with(this.partner.instance) : undefined;
    if (!session) throw new Failure(`This is the standby, and ${this.replication.shortfall ?? "it has no link"}.`);
    this.askForRole(session);
    await holdsWithin(roleWantedMs, () => !duty.isStandby || this.refusal !== undefined || session.link.isClosed);
    await this.handover.ended();
    if (duty.role === "standby")
      throw new Failure(this.refusal ?? "The active gateway did not hand over. Look at its log.");
  }

  /** Hands the role over if a standby can take it, and waits for the connections that may finish here. */
  async leave(): Promise<void> {
    this.isLeaving = true;
    this.handover.isHurried = true;
    this.tellElection();
    await this.handover.ended();
    try {
      if (!this.parts.duty.isStandby && this.partner?.isEligible) await this.giveRole();
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      this.parts.log.warn(error.message);
    }
    await this.finishing;
  }

  async stop(how: Stop): Promise<void> {
    await Promise.all([this.thread.stop(how), this.syncs.stop()]);
    this.replication.stop();
    this.sessions.stop();
    await this.connections.stop();
  }

  private askForRole(session: Session): void {
    this.refusal = undefined;
    session.link.tell({ type: "role-wanted" });
  }

  private async giveRole(): Promise<void> {
    const { partner, report, handover } = this;
    if (handover.isRunning) throw new Failure("A handover is under way already.");
    if (!partner && report?.wrongKeyFrom)
      throw new Failure("The other gateway uses another key. Copy the same key into ha.keyFile at both.");
    if (!partner || partner.isActive)
      throw new Failure("There is no standby to hand over to. Start the other gateway.");
    const isReady = partner.isEligible && partner.isSynced && partner.faults <= (report?.faults ?? 0);
    const session = this.sessions.with(partner.instance);
    const lacking = sharedAddressTexts(this.parts.state.resolved).find(
      (one) => !session?.facts.addresses.includes(one),
    );
    if (!isReady && !this.isLeaving) throw new Failure('The standby is not ready. "slicegate status" says why.');
    if (lacking && !this.isLeaving) throw new Failure(`The standby lacks ${lacking} under ha.addresses. Add it there.`);
    this.finishMs = session ? this.options.finishSeconds * 1000 : 0;
    try {
      await handover.give({ successor: partner.instance, session, finishMs: this.finishMs });
    } finally {
      this.finishMs = 0;
    }
  }

  private onMessage(session: Session, message: Message): void {
    const known = this.sessions.with(session.facts?.instance);
    if (!known) return;
    this.replication.onMessage(known, message);
    this.handover.onMessage(known, message);
    if (message.type === "files-sent") this.syncs.request();
    if (message.type === "role-refused") this.refusal = message.reason;
    if (message.type === "role-wanted" && !this.parts.duty.isStandby)
      this.giveRole().catch((error: unknown) => {
        if (!(error instanceof Failure)) throw error;
        session.link.tell({ type: "role-refused", reason: `The active gateway says: ${error.message}` });
      });
  }

  private onReport(report: MemberReport): void {
    const { duty, steerer } = this.parts;
    const before = this.partner;
    this.report = report;
    const { partner } = this;
    this.keyFile.onHeard(report.partners.map(({ keyId }) => keyId));
    const hadStandby = duty.hasStandby;
    duty.hasStandby = partner?.isEligible === true || (duty.hasStandby && !partner && report.role === duty.role);
    if (report.role !== duty.role) this.onRole(report);
    else if (duty.hasStandby !== hadStandby) steerer.paths.announce();
    if (partner?.isActive !== before?.isActive) this.parts.onHearsStandby(partner?.isActive === false);
    if (!partner) this.connections.endFinishing();
    if (partner) this.displacement.clear();
    else if (before?.isEligible && !before.isActive) this.displacement.onStandbyLost(this.upPaths, performance.now());
    if (before?.devices.some((name) => !partner?.devices.includes(name))) void this.learnWitnesses();
    this.follow(this.options);
    this.parts.onChange();
  }

  private onRole({ role, cause }: MemberReport): void {
    const { duty } = this.parts;
    const { finishMs } = this.handover;
    duty.role = role;
    this.roleSince = new Date();
    this.parts.onRole(role);
    void this.applyDuty();
    if (role === "standby") {
      this.finishing = this.connections.release(this.finishMs);
      return;
    }
    if (cause !== "start") this.takeovers++;
    if (cause === "retry") this.displacement.onRetry(performance.now());
    const { macs = [] } = this.sessions.with(this.partner?.instance)?.facts ?? {};
    const heard = new Map(macs.filter(([name]) => this.partner?.devices.includes(name)));
    this.connections.takeOver(finishMs ? { forMs: finishMs, macs: heard } : undefined);
    this.handover.finishMs = undefined;
  }

  private applyDuty(): Promise<void> {
    const { steerer } = this.parts;
    steerer.paths.announce();
    const steered = steerer.audit();
    this.tellElection();
    return steered;
  }

  /** The pod that this standby must outwait. */
  private get lonePod(): string | undefined {
    return this.parts.duty.isStandby ? this.parts.lonePod() : undefined;
  }

  private get upPaths(): string[] {
    return this.parts.steerer.paths.upPaths().map(({ path }) => path.key);
  }

  private watchForDisplacement(): void {
    const { state, duty } = this.parts;
    const { wans } = state.resolved.roles;
    const carriers = wans.filter((name) => state.network.devices.get(name)?.carrier).join();
    if (carriers !== this.carriers) this.displacement.clear();
    this.carriers = carriers;
    if (!this.displacement.isWatching || duty.isStandby) return;
    const forMs = this.displacement.observe(this.upPaths, performance.now());
    if (forMs !== undefined) this.thread.tell({ type: "defer", forMs });
  }

  /** A LAN's neighbours are read when the other gateway is no longer heard there, before the kernel gives them up. */
  private async learnWitnesses(): Promise<void> {
    const { lans, attachments } = this.parts.state.resolved.roles;
    const found = await readWitnesses();
    for (const name of [...lans, ...attachments])
      this.witnesses.set(name, found.get(name) ?? this.witnesses.get(name) ?? []);
    this.follow(this.options);
  }

  private sync(): void {
    const { partner, parts, options } = this;
    const before = JSON.stringify(this.observed);
    this.sessions.follow(udpLinks(options, parts.otherPods() ?? []), this.report?.partners ?? []);
    this.replication.follow(parts.duty.isStandby && partner?.isActive ? partner : undefined);
    this.tellElection();
    if (JSON.stringify(this.observed) !== before) parts.onChange();
  }

  private tellElection(): void {
    const told = this.sessions.with(this.partner?.instance)?.facts.witnesses ?? [];
    this.thread.follow(this.electionInput(this.replication.shortfall === undefined, told));
  }

  private electionInput(isSynced: boolean, told: readonly [DeviceName, Address[]][] = []): MemberInput {
    const { options, keyFile } = this;
    const { state, steerer, duty, readiness } = this.parts;
    const { resolved: site, network } = state;
    const pods = this.parts.otherPods();
    const witnesses = new Map(this.witnesses);
    for (const [name, addresses] of told) witnesses.set(name, distinct([...addresses, ...(witnesses.get(name) ?? [])]));
    return {
      keys: keyFile.keys.map(({ id, heartbeats }) => ({ id, heartbeats })),
      udpLinks: udpLinks(options, pods ?? []),
      awaitsPeers: options.peer.length === 0 && pods === undefined,
      networks: haNetworks(options, { site, network, health: steerer.health(network), duty, witnesses }),
      isEligible: readiness.isReady && keyFile.keys.length > 0 && !this.isLeaving && this.lonePod === undefined,
      isSynced,
      arePathsDown: site.paths.length > 0 && !site.paths.some((path) => steerer.paths.isUp(path)),
      successor: duty.handover?.successor,
      borrows: duty.handover?.borrows,
    };
  }
}
