// A planned handover. The standby first brings up one path of each gateway, so traffic always has a tunnel.
import { setTimeout as sleep } from "node:timers/promises";
import { runWrites } from "../../../native/converge/comparison.ts";
import { Failure, messageOf } from "../../../native/errors/failure.ts";
import { familyOf, hostOf, type Address } from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import type { Tunnels } from "../../engines/tunnels.ts";
import { muteArp, startBouncing, stopBouncing, type Bounce } from "../../ha/bounce.ts";
import type { Facts, Message } from "../../ha/messages.ts";
import type { GatewayState } from "../../paths/state.ts";
import type { Path } from "../../slices/model.ts";
import type { SiteState } from "../site-state.ts";
import type { Steerer } from "../steerer.ts";
import type { Duty, HandoverPart } from "./duty.ts";
import type { Session } from "./sessions.ts";

const pollMs = 10;
const longest = {
  /** For traffic to leave the paths that move. */
  drainMs: 1000,
  /** For the standby's paths to come up. A client waits a second before it dials again. */
  prepareMs: 3500,
  prepareMsPerPath: 50,
  answerMs: 1000,
} as const;
/** Beside two round trips: how long the former active one goes on, for the packets that are still on their way to it. */
const lingerMs = 300;
/** Beside a round trip: for what was sent before a peer or a neighbour had the news. */
const inFlightMs = 50;

export interface HandoverParts {
  state: SiteState;
  steerer: Steerer;
  tunnels: Tunnels;
  duty: Duty;
  /** Has steering and the election follow `duty`. Resolves once the tunnels have been told. */
  apply(): Promise<void>;
  /** Sends all state that the standby does not have yet. */
  flush(session: Session): Promise<void>;
  announce(): void;
  warn(message: string): void;
}

export interface HandoverRequest {
  successor: number;
  /** Undefined if the two have no link for state. */
  session: (Session & { facts: Facts }) | undefined;
  finishMs: number;
}

interface MovedPaths {
  /** Those that the standby runs before it has the role. */
  moved: Path[];
  /** Their gateways' other paths. */
  kept: Path[];
  /** Those of `moved` that have come up there. */
  up: Path[];
}

/** Resolves to whether the condition has held in time. */
export async function holdsWithin(withinMs: number, holds: () => boolean): Promise<boolean> {
  const endMs = performance.now() + withinMs;
  while (!holds() && performance.now() < endMs) await sleep(pollMs);
  return holds();
}

/** The path that a gateway can spare: the last that is up, if possible one with no traffic. Only a slicegate can leave it. */
function sparePath({ paths, peerKind }: GatewayState): Path[] {
  const up = paths.filter(({ isUp }) => isUp);
  const spare = up.findLast(({ isActive }) => !isActive) ?? up.at(-1);
  return spare && up.length > 1 && peerKind === "slicegate" ? [spare.path] : [];
}

const keysOf = (paths: readonly Path[]): Set<string> => new Set(paths.map(({ key }) => key));

export class Handover {
  /** At the standby: for how long the active one will go on serving the connections of its own addresses. */
  finishMs: number | undefined;
  /** The daemon is stopping, so the role moves however the preparation goes, and soon. */
  isHurried = false;
  /** The messages that have come since this handover began. */
  private inbox: Message[] = [];
  private running: Promise<unknown> | undefined;

  constructor(private readonly parts: HandoverParts) {}

  get isRunning(): boolean {
    return this.running !== undefined;
  }

  /** Resolves once no handover is under way. */
  async ended(): Promise<void> {
    await this.running?.catch(() => undefined);
  }

  /** At the active one. Resolves to how many gateways moved with no pause. Throws a Failure if the role has stayed. */
  give(request: HandoverRequest): Promise<number> {
    return this.alone(async () => {
      try {
        return await this.leave(request);
      } finally {
        await this.end();
        request.session?.link.tell({ type: this.parts.duty.isStandby ? "released" : "cancelled" });
      }
    });
  }

  onMessage(session: Session & { facts: Facts }, message: Message): void {
    if (message.type !== "prepare") {
      if (this.running && message.type !== "alive" && message.type !== "file") this.inbox.push(message);
      if (message.type === "handing-over") {
        this.finishMs = message.finishMs;
        session.link.tell({ type: "awaiting-role" });
      } else if (message.type === "letting-go") void this.announceAll(session);
    } else if (this.running || !this.parts.duty.isStandby) session.link.tell({ type: "prepared", up: [] });
    else void this.alone(() => this.arrive(session, message).finally(() => this.end()));
  }

  private alone<Result>(work: () => Promise<Result>): Promise<Result> {
    this.inbox = [];
    const running = work().finally(() => (this.running = undefined));
    this.running = running;
    return running;
  }

  private received<Type extends Message["type"]>(type: Type): Extract<Message, { type: Type }> | undefined {
    return this.inbox.find((one): one is Extract<Message, { type: Type }> => one.type === type);
  }

  private play(part: HandoverPart): Promise<void> {
    this.parts.duty.handover = part;
    return this.parts.apply();
  }

  private async leave(request: HandoverRequest): Promise<number> {
    const { successor, session, finishMs } = request;
    const { duty, steerer } = this.parts;
    const states = [...steerer.paths.gatewayStates().values()];
    const roundTripMs = Math.max(0, ...states.flatMap(({ paths }) => paths.map((path) => path.roundTripMs ?? 0)));
    const paths = session
      ? await this.movePaths(session, states.flatMap(sparePath), roundTripMs)
      : { moved: [], kept: [], up: [] };
    const { moved, kept, up } = paths;
    if (duty.isStandby) return 0;
    if (moved.length > 0 && up.length === 0 && !this.isHurried)
      throw new Failure(
        'None of the standby\'s tunnels came up, so this gateway stays active. Run "slicegate doctor" at the standby, and check that it reaches the WANs.',
      );
    if (session) {
      steerer.saveKeys();
      await Promise.race([this.parts.flush(session), sleep(longest.answerMs)]);
      session.link.tell({ type: "handing-over", finishMs });
      await holdsWithin(longest.answerMs, () => this.received("awaiting-role") !== undefined);
    }
    const keys = keysOf(kept);
    await this.play({ runs: (path) => keys.has(path), isQuiet: true, borrows: "all", successor });
    if (!(await holdsWithin(longest.answerMs, () => duty.isStandby)))
      throw new Failure("The standby did not take over, so this gateway stays active. Look at the standby's log.");
    await sleep(lingerMs + Math.min(longest.answerMs, 2 * roundTripMs));
    if (session && !session.link.isClosed) await this.untilUnused(session, paths, roundTripMs);
    // Servers tell their clients to dial again, which takes the WANs' shared addresses.
    await this.play({ runs: () => false, isQuiet: true, borrows: "wans" });
    await Promise.race([this.parts.tunnels.stopped(), sleep(longest.answerMs)]);
    return up.length;
  }

  /**
   * Resolves once no traffic depends on this gateway, or that has taken too long. A busy successor may be late with its
   * addresses and its word to the peers, and our own ARP may have drawn a neighbour back here.
   */
  private async untilUnused(
    session: Session & { facts: Facts },
    { moved, kept, up }: MovedPaths,
    roundTripMs: number,
  ): Promise<void> {
    const covered = new Set(up.map(({ gatewayKey }) => gatewayKey));
    const isInUse = (path: Path): boolean =>
      covered.has(path.gatewayKey) && this.parts.steerer.paths.pathState(path)?.isActiveAtPeer === true;
    await holdsWithin(longest.answerMs, () => !kept.some(isInUse));
    await Promise.all([this.bounce(session.facts, { theirs: moved, onlyOwn: kept }, 0), this.muteLans()]);
    session.link.tell({ type: "letting-go" });
    await holdsWithin(longest.answerMs, () => this.received("announced") !== undefined || session.link.isClosed);
    await sleep(inFlightMs + Math.min(longest.answerMs / 4, roundTripMs));
  }

  /** Where the kernel cannot, a neighbour that is drawn back loses packets until the next announcement. */
  private async muteLans(): Promise<void> {
    const { lans, attachments } = this.parts.state.resolved.roles;
    const present = [...lans, ...attachments].filter((name) => this.parts.state.network.devices.has(name));
    const shared = new Map(present.map((name) => [name, this.sharedOn(name)]));
    await runWrites([() => muteArp(shared, (3 * longest.answerMs) / 1000)]);
  }

  /** IPv4 only. */
  private sharedOn(name: DeviceName): Address[] {
    return (this.parts.state.resolved.ha?.addresses.get(name) ?? []).map(hostOf).filter((one) => familyOf(one) === 4);
  }

  private async announceAll(session: Session): Promise<void> {
    await holdsWithin(longest.answerMs, () => this.hasAllAddresses);
    this.parts.announce();
    session.link.tell({ type: "announced" });
  }

  /** Has the standby run these paths in our place. */
  private async movePaths(
    session: Session & { facts: Facts },
    spare: readonly Path[],
    roundTripMs: number,
  ): Promise<MovedPaths> {
    const { state, steerer } = this.parts;
    const isEmpty = (path: Path): boolean => steerer.paths.pathState(path)?.isActive === false;
    await this.play({ runs: () => true, leaving: keysOf(spare), isQuiet: false });
    await holdsWithin(longest.drainMs, () => spare.every(isEmpty));
    const moved = spare.filter(isEmpty);
    if (moved.length === 0) return { moved, kept: [], up: [] };
    // The peers need a round trip to leave those paths too.
    await sleep(Math.min(longest.drainMs, 2 * roundTripMs + inFlightMs));
    const keys = keysOf(moved);
    const gateways = new Set(moved.map(({ gatewayKey }) => gatewayKey));
    const kept = state.resolved.paths.filter(({ key, gatewayKey }) => gateways.has(gatewayKey) && !keys.has(key));
    const withinMs = longest.prepareMs + (this.isHurried ? 0 : longest.prepareMsPerPath * moved.length);
    await this.play({ runs: (path) => !keys.has(path), isQuiet: false });
    await this.bounce(session.facts, { theirs: moved }, withinMs);
    session.link.tell({ type: "prepare", moved: [...keys], kept: kept.map(({ key }) => key), withinMs });
    const hurriedMs = performance.now() + longest.prepareMs;
    const isOver = (): boolean => session.link.isClosed || (this.isHurried && performance.now() > hurriedMs);
    await holdsWithin(withinMs, () => this.received("prepared") !== undefined || isOver());
    const up = new Set(this.received("prepared")?.up);
    return { moved, kept, up: moved.filter(({ key }) => up.has(key)) };
  }

  /** The standby's part, from the first paths until the former active one has let go. */
  private async arrive(
    session: Session & { facts: Facts },
    { withinMs, ...request }: Extract<Message, { type: "prepare" }>,
  ): Promise<void> {
    const { state, steerer, duty } = this.parts;
    const dueMs = performance.now() + withinMs - longest.answerMs / 4;
    const [movedKeys, keptKeys] = [new Set(request.moved), new Set(request.kept)];
    const moved = state.resolved.paths.filter(({ key }) => movedKeys.has(key));
    const kept = state.resolved.paths.filter(({ key }) => keptKeys.has(key));
    const isOver = (): boolean => session.link.isClosed || !!(this.received("released") ?? this.received("cancelled"));
    // The peer's own verdict counts too, or it would not send on the path.
    const isUp = (path: Path): boolean =>
      steerer.paths.isUp(path) && steerer.paths.gatewayState(path.gatewayKey)?.peerKind === "slicegate";
    if (await this.bounce(session.facts, { theirs: kept, onlyOwn: moved }, withinMs)) {
      const runs = (path: string): boolean => movedKeys.has(path) || (!duty.isStandby && !keptKeys.has(path));
      await this.play({ runs: () => false, isQuiet: false, borrows: "wans" });
      await holdsWithin(longest.answerMs, () => this.hasWanAddresses);
      await this.play({ runs, isQuiet: false, borrows: "wans" });
      await holdsWithin(dueMs - performance.now(), () => moved.every(isUp) || isOver() || !duty.isStandby);
    }
    session.link.tell({ type: "prepared", up: moved.filter(isUp).map(({ key }) => key) });
    await holdsWithin(4 * longest.answerMs, () => isOver() || !duty.isStandby);
    await stopBouncing(["rest"]);
    if (!duty.isStandby) await holdsWithin(5 * longest.answerMs, isOver);
  }

  private get hasAllAddresses(): boolean {
    const devices = [...this.parts.state.network.devices.values()];
    return devices.every(({ addresses }) => addresses.every(({ shared }) => shared !== "absent"));
  }

  private get hasWanAddresses(): boolean {
    const { resolved, network } = this.parts.state;
    const addresses = resolved.roles.wans.flatMap((name) => network.devices.get(name)?.addresses ?? []);
    return addresses.every(({ prefix, shared }) => shared !== "absent" || familyOf(prefix) === 6);
  }

  /** Returns whether that worked. If not, the tunnels of shared addresses pause when the role moves. */
  private async bounce({ macs }: Facts, paths: Pick<Bounce, "theirs" | "onlyOwn">, withinMs: number): Promise<boolean> {
    const { resolved, network } = this.parts.state;
    const wans = resolved.roles.wans.flatMap((name) => {
      const [ownMac, partnerMac] = [network.devices.get(name)?.mac, new Map(macs).get(name)];
      const shared = this.sharedOn(name);
      return ownMac && partnerMac && shared.length > 0 ? { name, ownMac, partnerMac, shared } : [];
    });
    try {
      await startBouncing({ ...paths, wans, seconds: Math.ceil((withinMs + 9 * longest.answerMs) / 1000) });
      return true;
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      this.parts.warn(`a handover cannot keep the tunnels going: ${messageOf(error)}`);
      return false;
    }
  }

  private async end(): Promise<void> {
    this.parts.duty.handover = undefined;
    this.finishMs = undefined;
    await stopBouncing();
    await this.parts.apply();
    // The other gateway may have asked by ARP from a shared address.
    this.parts.announce();
  }
}
