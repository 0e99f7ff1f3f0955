import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import { Failure } from "../../../native/errors/failure.ts";
import type { Address, Prefix } from "../../../native/net/address.ts";
import type { WireGuardPeer } from "../../../native/netlink/wireguard.ts";
import { expectedFailure } from "../../../native/process/descriptors.ts";
import { Alarm } from "../../../native/timers/alarm.ts";
import { BackOff } from "../../../native/timers/back-off.ts";
import { nextBeatMs } from "../../../native/timers/beat.ts";
import { Loop } from "../../../native/timers/loop.ts";
import type { EngineStatus, Tunnel, TunnelReport, WireGuardSpec } from "../engine.ts";
import { udpAddressesFor } from "../local-address.ts";
import { configure, configureSources, keepaliveSeconds } from "./configuration.ts";
import { RequestNotMade, type Implementation } from "./implementation.ts";

/** WireGuard has no events, so it is asked. A handshake is likeliest just after the start, and is looked for most then. */
const readIntervalMs = { shortest: 5, waiting: 250, connected: 1000 } as const;
/** WireGuard repeats an unanswered handshake only after 5 s, so the first repeats are ours, after these waits. */
const redialWaitsMs = [1000, 2000];
/**
 * A server forgets a client that is silent for this long. It would otherwise refuse one whose clock has been set back, as
 * its handshakes would look like replays. A client must not do the same: a server sends no keepalives.
 */
const silentMs = 2.4 * keepaliveSeconds * 1000;
const stopGraceMs = 2000;

const noAnswer = "no answer to the handshake, which is also how WireGuard refuses a wrong key";

/** Where a server was reached. */
interface Reached {
  localAddress?: Address;
  /** All addresses that had a flow with the client. A flow is tracked for minutes after its last packet. */
  tracked?: readonly Address[];
}

interface Session extends Reached {
  peer: WireGuardPeer;
}

/** Looks again when the client has moved, and after each handshake, as a stock client dials any address from one port. */
function findReached(port: number, peer: WireGuardPeer, before: Session | undefined): Reached {
  const { endpoint, handshakeSeconds } = peer;
  const hasMoved = !isDeepStrictEqual(endpoint, before?.peer.endpoint);
  if (!endpoint || (!hasMoved && handshakeSeconds === before?.peer.handshakeSeconds))
    return { localAddress: before?.localAddress, tracked: before?.tracked };
  const tracked = udpAddressesFor(port, endpoint);
  const added = tracked.filter((address) => hasMoved || !before?.tracked?.includes(address));
  const [found] = [tracked, added].find(({ length }) => length === 1) ?? [];
  return { localAddress: found ?? before?.localAddress, tracked };
}

export interface TunnelParts {
  engineStatus: EngineStatus;
  /** `onEnded` must be called if the implementation stops by itself. */
  implement(onEnded: () => void): Implementation;
  log: Logger;
  onChange(): void;
}

/** Keeps one WireGuard device configured, and follows its session. */
export class WireGuardTunnel implements Tunnel {
  readonly engineStatus: EngineStatus;
  private readonly implementation: Implementation;
  private readonly loop = new Loop(() => this.step());
  private readonly alarm = new Alarm(() => this.loop.request());
  private readonly retries = new BackOff({ firstDelayMs: 100, longestDelayMs: 10_000, steadyRunMs: 10_000 });
  private address: Address | undefined;
  /** What the device has been given. Undefined if it must be configured anew. */
  private given: { atMs: number; sources: readonly Prefix[] } | undefined;
  /** Counts the calls of `dial`, so that a step notices one that came while it waited. */
  private dials = 0;
  private redials = 0;
  private session: Session | undefined;
  /** When a server's count of received bytes last changed. */
  private heard = { bytes: 0, atMs: 0 };
  private lastError: string | undefined;
  /** After a failure, nothing is tried before this. */
  private retryMs = 0;
  private isOpen = false;

  constructor(
    private readonly spec: WireGuardSpec,
    private sources: readonly Prefix[],
    private readonly parts: TunnelParts,
  ) {
    this.engineStatus = parts.engineStatus;
    this.implementation = parts.implement(() => this.loop.request());
    this.loop.request();
  }

  get report(): TunnelReport {
    const { session, lastError, isOpen } = this;
    if (!session) return { state: "connecting", isStarting: !isOpen, lastError };
    const { receivedBytes, sentBytes } = session.peer;
    const { localAddress } = session;
    return { state: "connected", cipher: "CHACHA20-POLY1305", localAddress, receivedBytes, sentBytes };
  }

  allowSources(sources: readonly Prefix[]): void {
    this.sources = sources;
    this.loop.request();
  }

  dial(address: Address): void {
    this.address = address;
    this.dials++;
    this.redials = 0;
    this.startAnew();
  }

  async stop(): Promise<void> {
    // A step may be waiting for a process that hangs.
    const deadline = setTimeout(() => void this.close(), stopGraceMs);
    await this.loop.stop();
    clearTimeout(deadline);
    this.alarm.stop();
    await this.close();
  }

  private startAnew(): void {
    this.given = undefined;
    this.heard.bytes = 0;
    this.setSession(undefined);
    this.loop.request();
  }

  private async step(): Promise<void> {
    if (this.spec.role === "Client" && !this.address) return;
    try {
      if (performance.now() < this.retryMs) this.alarm.ringBy(this.retryMs);
      else await this.converge();
    } catch (error) {
      const reason = expectedFailure(error);
      if (this.isOpen && error instanceof RequestNotMade) this.postpone(reason);
      else await this.onFailure(reason);
    }
  }

  private async converge(): Promise<void> {
    const { spec, implementation, sources, address, dials, given } = this;
    const name = await implementation.open();
    // Reading comes first, as it tells best why a process has ended.
    const peer = this.isOpen ? await implementation.readPeer() : undefined;
    if (!given) await configure(name, spec, sources, address);
    else if (sources !== given.sources) await configureSources(name, spec, sources);
    if (!this.isOpen) this.lastError = undefined;
    this.isOpen = true;
    if (dials !== this.dials) return;

    const nowMs = performance.now();
    const { atMs } = (this.given = { atMs: given?.atMs ?? nowMs, sources });
    if (given) {
      if (!peer) throw new Failure("another program has removed the device's peer");
      if (spec.role === "Server" && this.isSilent(peer, nowMs)) this.startAnew();
      else if (peer.handshakeSeconds > 0) this.follow(peer);
      else if (spec.role === "Client") this.repeatHandshake(nowMs - atMs);
    }
    const { shortest, waiting, connected } = readIntervalMs;
    const waitMs = Math.max(shortest, (nowMs - atMs) / 8);
    const isHurried = !this.session && waitMs < waiting;
    this.alarm.ringBy(isHurried ? nowMs + waitMs : nextBeatMs(nowMs, this.session ? connected : waiting));
  }

  private repeatHandshake(waitedMs: number): void {
    if (waitedMs < (redialWaitsMs[this.redials] ?? Infinity)) return;
    this.redials++;
    this.lastError = noAnswer;
    this.startAnew();
  }

  private isSilent({ receivedBytes: bytes }: WireGuardPeer, nowMs: number): boolean {
    if (bytes !== this.heard.bytes) this.heard = { bytes, atMs: nowMs };
    return bytes > 0 && nowMs - this.heard.atMs > silentMs;
  }

  private follow(peer: WireGuardPeer): void {
    const { role, port } = this.spec;
    this.lastError = undefined;
    this.setSession({ peer, ...(role === "Server" && findReached(port, peer, this.session)) });
  }

  private setSession(session: Session | undefined): void {
    const before = this.session;
    this.session = session;
    if (!before !== !session || before?.localAddress !== session?.localAddress) this.parts.onChange();
  }

  /** The tunnel goes on as it is. Ended, it could not be started again either. */
  private postpone(reason: string): void {
    if (reason !== this.lastError) this.parts.log.warn(`${reason}; trying again`);
    this.lastError = reason;
    this.alarm.ringBy(nextBeatMs(performance.now(), readIntervalMs.connected));
  }

  private async onFailure(reason: string): Promise<void> {
    const delayMs = this.retries.next(this.given ? performance.now() - this.given.atMs : 0);
    this.parts.log.warn({ delayMs }, `${reason}; trying again`);
    this.retryMs = performance.now() + delayMs;
    this.lastError = reason;
    this.isOpen = false;
    this.startAnew();
    await this.close();
  }

  private async close(): Promise<void> {
    // The device may be gone, and its tunnel with it.
    await this.implementation.close().catch((error: unknown) => this.parts.log.debug(expectedFailure(error)));
  }
}
