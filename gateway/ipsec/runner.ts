import { isDeepStrictEqual } from "node:util";
import type { IpsecTunnel } from "../../cnf/ipsec/model.ts";
import type { Address } from "../../native/net/address.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { Loop } from "../../native/timers/loop.ts";
import { listSas } from "./associations.ts";
import { CharonLog, parseLogLine, type Notice } from "./charon-log.ts";
import type { CharonSettings } from "./charon-settings.ts";
import type { Charon } from "./charon.ts";
import { defineTunnel, type Definition } from "./definition.ts";
import type { Fault } from "./faults.ts";
import { identityConflicts } from "./identities.ts";
import { Supervisor, type Run } from "./supervisor.ts";
import { TunnelWatch, type Underlay } from "./tunnel-watch.ts";
import { sectionIn, sectionsOf, textIn, ViciError, type Section } from "./vici-message.ts";
import type { Vici } from "./vici.ts";

/** How often the SAs are listed for their counters. Events tell all else. */
const listPauseMs = 5000;
/** Anyone can cause a fault by calling, so faults are gathered for this long. */
const faultPauseMs = 200;

export interface Wanted {
  tunnels: readonly IpsecTunnel[];
  /** Undefined if charon must not run, as on a standby. */
  settings: CharonSettings | undefined;
}

export interface RunnerParts {
  underlay: Underlay;
  /** The addresses of a `remote`. Empty for a name that has not been resolved. */
  addressesOf: (remote: string) => readonly Address[];
  /** Is given each line of charon's log. None has a key. */
  onLogLine(line: string, tunnel: string | undefined): void;
  /** The tunnels' states may have changed. */
  onReviewed(): void;
}

/** Why a tunnel is not in charon. */
export interface Obstacle {
  fault: Fault;
  detail?: string;
}

/** Runs a site's tunnels in strongSwan. Each round loads what has changed, lists the SAs, and dials or ends some. */
export class IpsecRunner {
  readonly supervisor = new Supervisor({
    onStarted: (charon, vici) => this.subscribe(charon, vici),
    onStopped: () => {
      this.run = undefined;
      for (const watch of this.watches.values()) watch.forgetSas();
    },
    onLost: () => this.review(),
  });
  /** By the tunnel's id. */
  watches = new Map<string, TunnelWatch>();
  private wanted: Wanted = { tunnels: [], settings: undefined };
  private conflicts = new Map<string, string>();
  private run: Run | undefined;
  /** The tunnels with an IKE SA that was rekeyed since the last listing began. */
  private readonly rekeyed = new Set<string>();
  private readonly rounds = new Loop(() => this.round());
  private readonly alarm = new Alarm(() => this.review());

  constructor(private readonly parts: RunnerParts) {}

  follow(wanted: Wanted): void {
    if (!isDeepStrictEqual(wanted.tunnels, this.wanted.tunnels)) this.followTunnels(wanted.tunnels);
    this.wanted = wanted;
    this.review();
  }

  /** Call this when the underlay or a peer's addresses may have changed. */
  review(): void {
    if (this.wanted.settings || this.supervisor.isRunning || this.supervisor.failure) this.rounds.request();
  }

  obstacleOf({ id, remote }: IpsecTunnel): Obstacle | undefined {
    const detail = this.conflicts.get(id) ?? this.run?.loader.refusalOf(id);
    if (detail !== undefined) return { fault: "not-loaded", detail };
    if (this.supervisor.failure !== undefined) return { fault: "not-running" };
    return remote !== undefined && this.parts.addressesOf(remote).length === 0
      ? { fault: "name-unresolved" }
      : undefined;
  }

  async stop(): Promise<void> {
    this.supervisor.abort();
    await this.rounds.stop();
    this.alarm.stop();
    await this.supervisor.follow(undefined);
  }

  private followTunnels(tunnels: readonly IpsecTunnel[]): void {
    const former = this.watches;
    const isSame = (tunnel: IpsecTunnel): boolean => isDeepStrictEqual(former.get(tunnel.id)?.tunnel, tunnel);
    const running = [...former].flatMap(([id, { tunnel }]) => (this.conflicts.has(id) ? [] : tunnel));
    this.conflicts = identityConflicts(tunnels, running);
    this.watches = new Map(
      tunnels.map((tunnel) => {
        const watch = former.get(tunnel.id) ?? new TunnelWatch(tunnel);
        if (!isSame(tunnel)) watch.follow(tunnel);
        return [tunnel.id, watch];
      }),
    );
  }

  private async round(): Promise<void> {
    const { supervisor, alarm } = this;
    this.run = await supervisor.follow(this.wanted.settings);
    try {
      if (this.run) await this.converge(this.run);
    } catch (error) {
      if (!(error instanceof ViciError)) throw error;
      // The next round starts a new charon.
      this.run?.vici.close();
    }
    const dueMs = Math.min(performance.now() + listPauseMs, ...[...this.watches.values()].map(({ dueMs }) => dueMs));
    if (this.wanted.settings) alarm.ringBy(this.run ? dueMs : supervisor.retryMs);
    this.parts.onReviewed();
  }

  private async converge({ vici, loader, settings }: Run): Promise<void> {
    const { watches } = this;
    const definitions = this.define(settings);
    await loader.follow(definitions);
    this.rekeyed.clear();
    const sas = await listSas(vici);
    // An edit has come meanwhile, and has asked for another round.
    if (watches !== this.watches) return;
    const nowMs = performance.now();
    const actions = [...watches].flatMap(([id, watch]) => {
      // The listing may have missed the children that moved to the new SA. The rekeying has asked for another round.
      if (this.rekeyed.has(id)) return [];
      const addresses = loader.has(id) ? definitions.get(id)?.addresses : undefined;
      const own = sas.filter(({ tunnel }) => tunnel === id);
      if (!addresses) watch.forgetSas();
      return addresses ? watch.review(own, addresses, this.parts.underlay, nowMs).map((one) => ({ id, ...one })) : [];
    });
    for (const action of actions) if (action.type === "terminate") await loader.terminate(action.sa);
    const dials = actions.filter((action) => action.type === "initiate");
    // It may now be the turn of another of a peer's addresses.
    if (dials.length > 0) await loader.follow(this.define(settings));
    for (const { id, child } of dials) await loader.attempt("initiate", { ike: id, child, timeout: -1 });
  }

  private define(settings: CharonSettings): Map<string, Definition> {
    const definitions = new Map<string, Definition>();
    for (const [id, { tunnel, failedDials }] of this.watches) {
      const found = tunnel.remote === undefined ? [] : this.parts.addressesOf(tunnel.remote).toSorted();
      if (this.conflicts.has(id) || (tunnel.remote !== undefined && found.length === 0)) continue;
      // charon dials only the first.
      const first = failedDials % Math.max(1, found.length);
      definitions.set(id, defineTunnel(tunnel, [...found.slice(first), ...found.slice(0, first)], settings));
    }
    return definitions;
  }

  private async subscribe(charon: Charon, vici: Vici): Promise<void> {
    const log = new CharonLog();
    charon.onLogLine = (text) => {
      const line = parseLogLine(text);
      this.parts.onLogLine(line.text, line.tunnel);
      const notice = log.read(line);
      if (notice) this.onNotice(notice);
    };
    await vici.subscribe("ike-rekey", (event) => this.onRekeyed(event));
    for (const event of ["ike-updown", "ike-update", "child-updown"]) await vici.subscribe(event, () => this.review());
  }

  private onNotice(notice: Notice): void {
    if (notice.type === "mobike") return this.watches.get(notice.tunnel)?.onMobike(notice.sa);
    const concerned = notice.type === "fault" ? [this.watches.get(notice.tunnel)] : this.calledBy(notice.caller);
    for (const watch of concerned) watch?.onFault(notice.fault);
    this.alarm.ringBy(performance.now() + faultPauseMs);
  }

  /** The tunnels without an SA that a caller may have meant: those for its address, or else those for any. */
  private calledBy(caller: Address): TunnelWatch[] {
    const all = [...this.watches.values()];
    const own = all.filter(({ tunnel: { remote } }) => remote && this.parts.addressesOf(remote).includes(caller));
    const meant = own.length > 0 ? own : all.filter(({ tunnel }) => tunnel.remote === undefined);
    return meant.filter(({ established }) => established.length === 0);
  }

  private onRekeyed(event: Section): void {
    for (const [tunnel, pair] of sectionsOf(event)) {
      const [old = "", successor = ""] = ["old", "new"].map((key) => textIn(sectionIn(pair, key), "uniqueid"));
      this.watches.get(tunnel)?.onRekeyed(old, successor);
      this.rekeyed.add(tunnel);
    }
    this.review();
  }
}
