// Decides when a tunnel is dialled and when it leaves a WAN, and what its state is. It does no I/O.
import { dials, type IpsecChild, type IpsecTunnel } from "../../cnf/ipsec/model.ts";
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";
import { backOffMs } from "../../native/timers/back-off.ts";
import type { ChildSa, IkeSa } from "./associations.ts";
import type { Fault } from "./faults.ts";

const retries = { firstDelayMs: 1000, longestDelayMs: 30_000 } as const;
/** After a child SA has lasted this long, it is dialled again at once. */
const steadyMs = 10_000;
/** The time that charon gets to move an SA by MOBIKE. A request that is in flight on a dead WAN keeps it from that. */
const mobikeGraceMs = 1500;

/** What the daemon knows of the way to a peer. */
export interface Underlay {
  /** The address that a new IKE SA to this peer would be sent from. */
  sourceFor(peer: Address): Address | undefined;
  /** Whether this host has lost the address, or it is on a WAN that is offline. */
  isDead(local: Address): boolean;
}

export type Action = { type: "initiate"; child: string } | { type: "terminate"; sa: string };

/** What an IKE SA passes on to the one that replaces it in a rekeying. */
interface Traits {
  hasMobike?: boolean;
  /** This end began it. */
  isDialled?: boolean;
  misplacedSinceMs?: number;
}

interface Dialling {
  attempts: number;
  dueMs: number;
  upSinceMs?: number;
}

export type TunnelCondition = "up" | "degraded" | "connecting" | "waiting" | "down";

export class TunnelWatch {
  /** The last failure since the tunnel was whole. It stays through retries. */
  fault: Fault | undefined;
  /** As last listed. */
  sas: readonly IkeSa[] = [];
  /** Over all of its child SAs, also those that have ended. */
  readonly totals = { receivedBytes: 0, sentBytes: 0 };
  /** How often a dial has brought up nothing, which picks the next of the peer's addresses. */
  failedDials = 0;
  /** The addresses that the last dial could be sent from. */
  dialledFrom: Address[] = [];
  /** When `review` has something to do, unless an event comes first. */
  dueMs = Infinity;
  private readonly diallings = new Map<string, Dialling>();
  private traits = new Map<string, Traits>();
  private isOnDeadWan = false;
  /** The names of the children that had an SA at the last review. */
  private wasUp: string[] = [];
  /** The address for which an SA was last replaced, until one has it. If charon will not use it, the next SA stays. */
  private soughtSource: Address | undefined;

  constructor(public tunnel: IpsecTunnel) {}

  get established(): IkeSa[] {
    return this.sas.filter(({ state }) => state === "established");
  }

  /** Whether some child has an SA. */
  get isCarrying(): boolean {
    return this.tunnel.children.some((child) => this.installed(child).length > 0);
  }

  get condition(): TunnelCondition {
    const { children, remote } = this.tunnel;
    const up = children.filter((child) => this.installed(child).length > 0);
    const isMissing = children.some((child) => child.startAction === "start" && !up.includes(child));
    if (this.isOnDeadWan) return "down";
    if (up.length > 0) return isMissing && this.fault ? "degraded" : "up";
    // One caller's failure says nothing of a tunnel that takes calls from anywhere.
    if (this.fault && remote !== undefined) return "down";
    return isMissing ? "connecting" : "waiting";
  }

  get reason(): Fault | undefined {
    if (this.isOnDeadWan) return "wan-offline";
    return this.condition === "up" ? undefined : this.fault;
  }

  installed({ name }: IpsecChild): ChildSa[] {
    return this.established.flatMap(({ children }) => children.filter((sa) => sa.isInstalled && sa.name === name));
  }

  hasMobike({ id }: IkeSa): boolean {
    return this.traits.get(id)?.hasMobike === true;
  }

  /** The resource has changed: forget what failed, and dial at once. */
  follow(tunnel: IpsecTunnel): void {
    this.tunnel = tunnel;
    this.wasUp = [];
    this.fault = undefined;
    this.diallings.clear();
  }

  /** charon has ended. The next one numbers its SAs from 1 again. */
  forgetSas(): void {
    this.sas = [];
    this.traits.clear();
    this.isOnDeadWan = false;
    this.dueMs = Infinity;
    this.follow(this.tunnel);
  }

  onFault(fault: Fault): void {
    this.fault = fault;
  }

  onMobike(sa: string): void {
    this.traits.set(sa, { ...this.traits.get(sa), hasMobike: true });
  }

  onRekeyed(old: string, successor: string): void {
    const isDialled = this.sas.find(({ id }) => id === old)?.isInitiator;
    this.traits.set(successor, { isDialled, ...this.traits.get(old) });
  }

  /** Takes in the tunnel's SAs as they are now, and returns what charon must be asked to do. */
  review(sas: readonly IkeSa[], addresses: readonly Address[], underlay: Underlay, nowMs: number): Action[] {
    this.dueMs = Infinity;
    const sought = this.soughtSource;
    const ended = sas.filter(
      (sa) => isStranger(sa, addresses, this.tunnel) || this.mustMove(sa, sought, underlay, nowMs),
    );
    this.take(sas, ended);
    const { established } = this;
    this.isOnDeadWan =
      established.length > 0 && established.every(({ localAddress }) => localAddress && underlay.isDead(localAddress));
    return [...ended.map(terminate), ...this.dial(addresses, underlay, nowMs)];
  }

  private dial(addresses: readonly Address[], underlay: Underlay, nowMs: number): Action[] {
    const wanted = this.tunnel.children.filter(({ startAction }) => startAction === "start");
    if (wanted.length > 0 && !this.isCarrying) {
      // The peer may take calls from only one WAN, so a change of WAN ends the back-off.
      const sources = distinct(addresses.flatMap((peer) => underlay.sourceFor(peer) ?? [])).sort();
      if (sources.join() !== this.dialledFrom.join()) this.diallings.clear();
      this.dialledFrom = sources;
    }
    const due = wanted.filter((child) => this.isDue(child, nowMs));
    const dials = due.map(({ name }): Action => ({ type: "initiate", child: name }));
    if (!due.some(({ name }) => (this.diallings.get(name)?.attempts ?? 0) > 1)) return dials;
    this.fault ??= "failed";
    if (this.isCarrying) return dials;
    this.failedDials++;
    // Only a new IKE SA asks for a virtual address, and makes the peer choose its settings anew.
    const unused = this.established;
    this.sas = this.sas.filter((sa) => !unused.includes(sa));
    return [...unused.map(terminate), ...dials];
  }

  private take(listed: readonly IkeSa[], ended: readonly IkeSa[]): void {
    const before = new Map(this.sas.flatMap(({ children }) => children).map((child) => [child.id, child]));
    for (const child of listed.flatMap(({ children }) => children))
      for (const count of ["receivedBytes", "sentBytes"] as const)
        this.totals[count] += Math.max(0, child[count] - (before.get(child.id)?.[count] ?? 0));

    const gone = this.sas.filter(({ id }) => !listed.some((sa) => sa.id === id));
    // charon itself dials on demand, so only the end of its attempt shows a failure.
    const isOnDemand = this.tunnel.children.every(({ startAction }) => startAction !== "start");
    if (isOnDemand && this.fault && gone.some(({ state }) => state === "connecting")) this.failedDials++;
    // charon numbers SAs in order. One that is newer than all in the list has begun since.
    const newest = Math.max(0, ...[...listed, ...gone].map(({ id }) => Number(id)));
    for (const id of this.traits.keys())
      if (Number(id) <= newest && !listed.some((sa) => sa.id === id)) this.traits.delete(id);
    this.sas = listed.filter((sa) => !ended.includes(sa));
    if (ended.length > 0) this.diallings.clear();
    this.followChildren(ended.length > 0);
  }

  /** Clears the fault of a tunnel that is whole, and finds one if the peer has ended a child SA. */
  private followChildren(isMoving: boolean): void {
    const { children } = this.tunnel;
    const up = children.filter((child) => this.installed(child).length > 0);
    const down = children.filter((child) => !up.includes(child));
    // An SA that is set up on demand may end when it is idle.
    const isClosed = down.some(({ name, startAction }) => startAction !== "trap" && this.wasUp.includes(name));
    const isWhole = up.length > 0 && !down.some(({ startAction }) => startAction === "start");
    if (isWhole) this.fault = undefined;
    else if (isClosed && !isMoving) this.fault ??= "closed";
    this.wasUp = up.map(({ name }) => name);
  }

  /** Whether the SA must make way for one from another of this host's addresses. `sought` is as before this review. */
  private mustMove(sa: IkeSa, sought: Address | undefined, underlay: Underlay, nowMs: number): boolean {
    const { localAddress, peerAddress } = sa;
    if (!dials(this.tunnel) || !localAddress || !peerAddress || sa.state === "ending") return false;
    const traits = this.traits.get(sa.id) ?? {};
    const wanted = underlay.sourceFor(peerAddress);
    // A peer that has dialled may know only that address of ours.
    const mayMove = (traits.isDialled ?? sa.isInitiator) || underlay.isDead(localAddress);
    if (wanted !== this.soughtSource || wanted === localAddress) this.soughtSource = undefined;
    const isOther = wanted !== undefined && wanted !== localAddress && wanted !== sought;
    const isMisplaced = mayMove && isOther && !underlay.isDead(wanted);
    traits.misplacedSinceMs = isMisplaced ? (traits.misplacedSinceMs ?? nowMs) : undefined;
    if (traits.misplacedSinceMs === undefined) return false;
    const dueMs = traits.misplacedSinceMs + (traits.hasMobike ? mobikeGraceMs : 0);
    if (dueMs > nowMs) this.dueMs = Math.min(this.dueMs, dueMs);
    else this.soughtSource = wanted;
    return dueMs <= nowMs;
  }

  /** Whether to dial the child now. If so, this counts the attempt. */
  private isDue(child: IpsecChild, nowMs: number): boolean {
    const dialling = this.diallings.get(child.name) ?? { attempts: 0, dueMs: nowMs };
    this.diallings.set(child.name, dialling);
    if (this.installed(child).length > 0) {
      dialling.upSinceMs ??= nowMs;
      return false;
    }
    if (nowMs - (dialling.upSinceMs ?? nowMs) >= steadyMs) Object.assign(dialling, { attempts: 0, dueMs: nowMs });
    dialling.upSinceMs = undefined;
    const isBusy = this.sas.some((sa) => sa.isCreatingChild || (sa.state === "connecting" && sa.isInitiator));
    const isDue = !isBusy && dialling.dueMs <= nowMs;
    if (isDue) dialling.dueMs = nowMs + backOffMs(retries, dialling.attempts++);
    // No event tells that an attempt has been given up.
    this.dueMs = Math.min(this.dueMs, isBusy ? nowMs + retries.firstDelayMs : dialling.dueMs);
    return isDue;
  }
}

function terminate({ id }: IkeSa): Action {
  return { type: "terminate", sa: id };
}

/** Whether an attempt is still dialling an address that the peer's name no longer has. */
function isStranger({ state, peerAddress }: IkeSa, addresses: readonly Address[], { remote }: IpsecTunnel): boolean {
  return (
    state === "connecting" && remote !== undefined && peerAddress !== undefined && !addresses.includes(peerAddress)
  );
}
