import type { Address } from "../../native/net/address.ts";
import { AddressHolder, leaseSeconds, type AddressPorts } from "./address-holder.ts";
import { bestStandby, Election, type Candidacy, type HaRole } from "./election.ts";
import { judgeFitness, type Fitness, type HaNetwork } from "./fitness.ts";
import { looksLikeHeartbeat, mostFaults, openHeartbeat, sealHeartbeat } from "./heartbeat.ts";
import type { Heartbeat, Standing } from "./heartbeat.ts";
import { Destinations, deviceLink, udpLink, type Destination } from "./links.ts";
import type { MemberInput, MemberReport, PartnerReport, Stop } from "./model.ts";
import { Neighbours, type AskNeighbour } from "./neighbours.ts";
import { heardLinks, Partners, type Partner } from "./partners.ts";
import { silenceTicks, tickMs, ticksIn } from "./ticks.ts";

const longest = {
  /** After this, a daemon whose main thread does not run gives up the role. */
  hangTicks: ticksIn(10_000),
  /** A new pod waits this long to learn of the other. */
  discoveryTicks: ticksIn(5000),
  /** After the last partner has gone, witnesses are asked for this long, to learn whether we are the one that is cut off. */
  doubtTicks: ticksIn(3000),
  distrustTicks: ticksIn(60_000),
  wrongKeyTicks: ticksIn(2000),
} as const;
/** After a stall, another may have taken over. Its heartbeats get this long to arrive before any address is renewed. */
const wakingTicks = ticksIn(300);
/** One that took over from a silent partner keeps announcing, as that partner may still run. */
const reminderTicks = ticksIn(2000);
/** Of the daemons that are asked for an echo in one tick. Recordings can show any number. */
const mostChallenges = 32;

export interface MemberPorts extends AddressPorts {
  nowMs(): number;
  send(destination: Destination, bytes: Buffer): void;
  askNeighbour: AskNeighbour;
  /** The report may have changed. */
  onReviewed(): void;
}

/** One gateway's part in the election: its heartbeats, its role and the shared addresses. All I/O is through its ports. */
export class Member {
  private readonly election: Election;
  private readonly partners: Partners;
  private readonly destinations = new Destinations();
  private readonly neighbours: Neighbours;
  private readonly addresses: AddressHolder;
  private readonly challenged = new Set<number>();
  private fitness: Fitness;
  private ticks = 0;
  private tickedMs: number;
  private counter = 0;
  /** The ticks at which each of these last held. */
  private readonly last = { alive: 0, partner: -Infinity, noWan: -Infinity, stall: -Infinity, wrongKey: -Infinity };
  private wrongKeyFrom: string | undefined;
  private told = "";

  constructor(
    instance: number,
    role: HaRole,
    private input: MemberInput,
    private readonly ports: MemberPorts,
  ) {
    this.election = new Election(instance, role);
    this.partners = new Partners(instance);
    this.neighbours = new Neighbours((network, address, onAnswer) => ports.askNeighbour(network, address, onAnswer));
    this.addresses = new AddressHolder(ports);
    this.tickedMs = ports.nowMs();
    this.fitness = this.judge();
  }

  get role(): HaRole {
    return this.election.role;
  }

  get report(): MemberReport {
    const { role, cause, isStarting, isDeferring } = this.election;
    const { faults, lost } = this.fitness;
    const hasWrongKey = this.partners.all.size === 0 && this.since("wrongKey") < longest.wrongKeyTicks;
    return {
      role,
      cause,
      isStarting,
      isDeferring,
      faults,
      lost,
      partners: this.heard.map((partner) => this.describe(partner)),
      taken: this.neighbours.taken,
      wrongKeyFrom: hasWrongKey ? this.wrongKeyFrom : undefined,
      failures: this.addresses.failures,
    };
  }

  follow(input: MemberInput): void {
    this.input = input;
    this.review();
    if (!this.election.isStarting) this.addresses.removeLeftovers(input.networks);
  }

  /** The daemon's main thread still runs. */
  onAlive(): void {
    this.last.alive = this.ticks;
  }

  announce(): void {
    this.addresses.announce();
  }

  /** Steps down for this long, or until another gateway is heard. */
  defer(forMs: number): void {
    if (this.partners.all.size === 0) this.election.defer(ticksIn(forMs));
    this.review();
  }

  /** Call this every `tickMs`. */
  tick(): void {
    const { election, input, last, addresses } = this;
    const nowMs = this.ports.nowMs();
    this.ticks++;
    if (nowMs - this.tickedMs > silenceTicks * tickMs) last.stall = this.ticks;
    this.tickedMs = nowMs;
    if (this.partners.all.size > 0) last.partner = this.ticks;
    if (election.role === "active") last.noWan = this.fitness.hasNoWan ? this.ticks : -Infinity;
    else if (this.fitness.sharesWorkingWan) last.noWan = -Infinity;
    this.challenged.clear();
    this.partners.tick();
    const isInDoubt = this.since("partner") < longest.doubtTicks || this.fitness.isCutOff;
    const doubted = isInDoubt ? input.networks.filter((network) => !this.hearsOn(network)) : [];
    this.neighbours.tick(doubted, election.isStarting ? input.networks : []);
    this.decide(() => election.tick(this.candidacy, this.standings));
    if (this.since("stall") === wakingTicks) addresses.renewAll();
    if (this.since("stall") >= wakingTicks) {
      addresses.tick();
      const isReminding = election.cause === "silence" && this.partners.all.size === 0 && !this.fitness.isCutOff;
      if (isReminding && this.ticks % reminderTicks === 0) addresses.announceOnce();
    }
    this.beat(this.destinations.of(input, this.role, this.heard, this.ticks));
    this.ports.onReviewed();
  }

  /** Takes in what has arrived on a link. `from` is the sender's IP or MAC address. */
  hear(link: string, from: string, bytes: Buffer): void {
    const udp = this.input.udpLinks.find((one) => udpLink(one) === link);
    const isPeer = udp?.peers.includes(from as Address) ?? false;
    if (udp && !isPeer && !udp.acceptsAny) return;
    for (const { id: keyId, heartbeats } of this.input.keys) {
      const heartbeat = openHeartbeat(bytes, heartbeats);
      if (heartbeat) return this.onHeartbeat(heartbeat, { link, to: from }, keyId);
    }
    if (!isPeer || !looksLikeHeartbeat(bytes)) return;
    this.wrongKeyFrom = from;
    this.last.wrongKey = this.ticks;
  }

  /**
   * Says that this gateway leaves, so that a standby takes over at once. With none, the addresses stay for the time that
   * a restart takes, or for good.
   */
  stop(how: Stop): void {
    if (bestStandby(this.standings)) this.election.defer(Infinity);
    this.input = { ...this.input, isEligible: false, borrows: undefined };
    this.review();
    this.addresses.renewAll(how === "for good" ? leaseSeconds.forGood : undefined);
  }

  private get heard(): Partner[] {
    return [...this.partners.all.values()];
  }

  private get standings(): Standing[] {
    return this.heard.map(({ latest }) => latest);
  }

  private judge(): Fitness {
    const evidence = this.input.networks.map((network) => ({
      network,
      hearsPartner: this.hearsOn(network),
      isSilent: this.neighbours.isSilent(network),
    }));
    return judgeFitness(evidence, this.election.role === "standby" && this.since("noWan") < longest.distrustTicks);
  }

  private get candidacy(): Candidacy {
    const { input, fitness } = this;
    const { hangs } = this;
    const isUndiscovered = this.election.isStarting && input.awaitsPeers && this.ticks < longest.discoveryTicks;
    const hasNoCarrier = fitness.isCutOff && input.networks.every(({ carrier }) => !carrier);
    return {
      ...fitness,
      faults: hangs ? mostFaults : fitness.faults,
      isEligible: input.isEligible && !hangs,
      servesNobody: hangs || fitness.servesNobody,
      hasNoPeer: input.networks.every(({ role }) => role === "none") && input.arePathsDown,
      isSynced: input.isSynced,
      mustWait: isUndiscovered || this.neighbours.taken !== undefined || (hasNoCarrier && !this.election.isStarting),
      successor: input.successor,
    };
  }

  private get hangs(): boolean {
    return this.since("alive") > longest.hangTicks;
  }

  private since(what: keyof Member["last"]): number {
    return this.ticks - this.last[what];
  }

  private hearsOn({ name }: HaNetwork): boolean {
    return this.heard.some(({ links }) => (links.get(deviceLink(name))?.silentTicks ?? Infinity) <= silenceTicks);
  }

  private onHeartbeat(heartbeat: Heartbeat, sender: Destination, keyId: string): void {
    const { instance, counter, asksEcho } = heartbeat;
    const before = this.partners.all.get(instance)?.latest;
    const verdict = this.partners.hear(heartbeat, { link: sender.link, from: sender.to, keyId }, this.nextCounter());
    if (verdict === "stale") return;
    const mayAnswer = !this.challenged.has(instance) && this.challenged.size < mostChallenges;
    if (verdict === "unproven" ? mayAnswer : asksEcho && counter > (before?.counter ?? 0)) {
      this.challenged.add(instance);
      // The link may work only one way, so the answer takes all.
      const echo = { echoInstance: instance, echoCounter: counter, asksEcho: verdict === "unproven" };
      this.beat([sender, ...this.destinations.of(this.input, this.role, this.heard)], echo);
    }
    if (verdict !== "fresh") return;
    if (!before || digestOf(before) !== digestOf(heartbeat)) this.review();
    // One that comes back, or steps down, may have announced the addresses itself.
    if (!heartbeat.isActive && (before?.isActive ?? true)) this.addresses.announce();
  }

  private review(): void {
    this.decide(() => this.election.review(this.candidacy, this.standings));
    if (digestOf(this.election.standing(this.candidacy)) !== this.told)
      this.beat(this.destinations.of(this.input, this.role, this.heard));
    this.ports.onReviewed();
  }

  /** Runs a step of the election, and has the addresses follow it. */
  private decide(step: () => void): void {
    const { election, addresses, input } = this;
    const { isStarting } = election;
    this.fitness = this.judge();
    step();
    const isActive = election.role === "active";
    addresses.follow(input.networks, {
      scope: isActive ? "all" : ((this.hangs ? undefined : input.borrows) ?? "none"),
      seconds: bestStandby(this.standings) || !isActive ? leaseSeconds.withStandby : leaseSeconds.alone,
      mayAnnounce: isActive,
    });
    // A daemon that has just started leaves its addresses alone until it knows that they are another's.
    if (isStarting && (!election.isStarting || this.neighbours.taken)) addresses.removeLeftovers(input.networks);
  }

  private nextCounter(): number {
    return Math.max(this.counter + 1, Math.floor(this.ports.nowMs()));
  }

  private beat(
    destinations: readonly Destination[],
    echo = { echoInstance: 0, echoCounter: 0, asksEcho: false },
  ): void {
    const standing = this.election.standing(this.candidacy);
    this.told = digestOf(standing);
    this.counter = this.nextCounter();
    for (const { heartbeats } of this.input.keys) {
      const bytes = sealHeartbeat({ counter: this.counter, ...standing, ...echo }, heartbeats);
      for (const destination of destinations) this.ports.send(destination, bytes);
    }
  }

  private describe(partner: Partner): PartnerReport {
    const { instance, isActive, term, isEligible, isSynced, wasCutOff, faults, successor } = partner.latest;
    const heard = heardLinks(partner);
    const standing = { instance, isActive, term, isEligible, isSynced, wasCutOff, faults, successor };
    return {
      keyId: partner.keyId,
      devices: this.input.networks.flatMap(({ name }) =>
        heard.some(({ link }) => link === deviceLink(name)) ? name : [],
      ),
      addresses: this.input.udpLinks.flatMap((one) =>
        heard.flatMap(({ link, from }) => (link === udpLink(one) ? { own: one.address, peer: from as Address } : [])),
      ),
      ...standing,
    };
  }
}

function digestOf({ isActive, term, isEligible, isSynced, wasCutOff, faults, successor }: Standing): string {
  return [isActive, term, isEligible, isSynced, wasCutOff, faults, successor].join();
}
