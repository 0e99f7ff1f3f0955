import { Failure } from "../../../native/errors/failure.ts";
import type { Problem } from "../../../native/errors/problem.ts";
import { everySecond } from "../../../native/timers/beat.ts";
import { Loop } from "../../../native/timers/loop.ts";
import { handoverCommand } from "../../control/handover.ts";
import type { ControlServer } from "../../control/server.ts";
import { KeyFile } from "../../ha/key-file.ts";
import type { HaOptions } from "../../settings/ha.ts";
import type { Inputs } from "../../sources/inputs.ts";
import { HaReporter, isReadyAsStandby, type ObservedHa } from "../../status/ha.ts";
import type { Status } from "../../status/types.ts";
import type { Membership, MembershipParts } from "./membership.ts";

export interface HaParts extends MembershipParts {
  control: ControlServer;
  /** Starts to ask for `otherPods`. */
  watchPods(onChange: () => void): void;
}

/**
 * Follows the setting `ha`: it starts and ends this daemon's membership, and answers for it. A daemon with no such
 * setting is active, and loads none of the rest.
 */
export class Ha {
  private membership: Membership | undefined;
  private readonly keyFile: KeyFile;
  private readonly reporter = new HaReporter();
  private readonly reviews = new Loop(() => this.review());
  private stopBeat: (() => void) | undefined;
  /** The setting that stays in force after its removal. */
  private kept: HaOptions | undefined;
  private told = "";

  constructor(private readonly parts: HaParts) {
    this.keyFile = new KeyFile(parts.store.haKeys);
    parts.control.handle(handoverCommand, async () => {
      if (!this.membership) throw new Failure("This site has one gateway: the settings have no ha.");
      await this.membership.moveRole();
      return { role: parts.duty.role };
    });
  }

  /** False for a standby that could not take over. */
  get isReady(): boolean {
    const { observed } = this;
    return !observed || observed.role === "active" || isReadyAsStandby(observed);
  }

  get isHandingOver(): boolean {
    return this.parts.duty.handover !== undefined;
  }

  get status(): Status["ha"] {
    const { observed } = this;
    return observed && this.reporter.status(observed);
  }

  get problems(): Problem[] {
    const { observed, keyFile, kept } = this;
    const site = this.parts.state.resolved;
    return observed ? this.reporter.problems(observed, { site, keyFault: keyFile.fault, isRemoved: !!kept }) : [];
  }

  /**
   * Returns the inputs to run on. If `ha` is removed while there is another gateway, it stays in force until a restart, as
   * both would otherwise be active.
   */
  admit(inputs: Inputs): Inputs {
    const { ha } = inputs.settings;
    if (!inputs.complete || (ha && ha === this.kept)) return inputs;
    const hasOther = this.parts.duty.isStandby || this.membership?.partner !== undefined;
    this.kept = !ha && hasOther ? this.options : undefined;
    return this.kept ? { ...inputs, settings: { ...inputs.settings, ha: this.kept } } : inputs;
  }

  start(): void {
    if (this.options) this.parts.onRole(this.parts.duty.role);
    this.follow();
  }

  /** Call this whenever the settings, the network, the WANs' health or the paths may have changed. */
  follow(): void {
    const { options, membership } = this;
    if (options && membership) membership.follow(options);
    else if (options ?? this.stopBeat) this.reviews.request();
  }

  /** Hands the role over if a standby can take it. The daemon must go on working meanwhile. */
  async leave(): Promise<void> {
    await this.reviews.stop();
    await this.membership?.leave();
  }

  async stop(): Promise<void> {
    this.stopBeat?.();
    await this.membership?.stop("for a restart");
  }

  private get options(): HaOptions | undefined {
    return this.parts.state.inputs.settings.ha;
  }

  private get observed(): ObservedHa | undefined {
    if (!this.options) return undefined;
    return this.membership?.observed ?? HaReporter.beforeStart(this.parts.duty.role);
  }

  private async review(): Promise<void> {
    const { parts, keyFile } = this;
    if (this.options?.keyFile) await keyFile.read(this.options.keyFile);
    const { options } = this;
    if (!options) return this.end();
    this.stopBeat ??= everySecond(() => {
      this.membership?.tick();
      this.reviews.request();
    });
    if (!this.membership) {
      if (options.peer.length === 0) parts.watchPods(() => this.follow());
      this.membership = new (await import("./membership.ts")).Membership(options, keyFile, parts);
    }
    this.membership.follow(options);
    // Some problems appear only after a wait.
    const told = JSON.stringify(this.problems);
    if (told !== this.told) parts.onChange();
    this.told = told;
  }

  private async end(): Promise<void> {
    const { membership, parts } = this;
    this.stopBeat?.();
    this.stopBeat = undefined;
    this.membership = undefined;
    await membership?.stop("for good");
    Object.assign(parts.duty, { role: "active", hasStandby: false, failingWans: [] });
    parts.state.partnerNumbers = {};
    parts.onRole("active");
    await parts.steerer.audit();
  }
}
