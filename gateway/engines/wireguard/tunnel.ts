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
import { udpAddressFor } from "../local-address.ts";
import { configure, configureSources, keepaliveSeconds } from "./configuration.ts";
import type { Implementation } from "./implementation.ts";

/** WireGuard has no events, so it is asked. A handshake is likeliest just after the start, and is looked for most then. */
const readIntervalMs = { shortest: 5, waiting: 250, connected: 1000 } as const;
/** WireGuard repeats an unanswered handshake only after 5 s, so the first repeats are ours, after these waits. */
const redialWaitsMs = [1000, 2000];
/**
 * A peer that is silent for this long is forgotten. A server would otherwise refuse a client whose clock has been set
 * back, as its handshakes would look like replays.
 */
const silentMs = 2.4 * keepaliveSeconds * 1000;
const stopGraceMs = 2000;

const noAnswer = "no answer to the handshake, which is also how WireGuard refuses a wrong key";

interface Session {
  peer: WireGuardPeer;
  heardMs: number;
  localAddress?: Address;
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
    this.setSession(undefined);
    this.loop.request();
  }

  private async step(): Promise<void> {
    if (this.spec.role === "Client" && !this.address) return;
    try {
      if (performance.now() < this.retryMs) this.alarm.ringBy(this.retryMs);
      else await this.converge();
    } catch (error) {
      await this.onFailure(expectedFailure(error));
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
      if (peer.hasHandshake) this.follow(peer, nowMs);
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

  private follow(peer: WireGuardPeer, nowMs: number): void {
    const { session, spec } = this;
    const heardMs = session?.peer.receivedBytes === peer.receivedBytes ? session.heardMs : nowMs;
    if (nowMs - heardMs > silentMs) return this.startAnew();
    const { endpoint } = peer;
    const before = session?.peer.endpoint;
    const isKnown = endpoint?.address === before?.address && endpoint?.port === before?.port;
    const found = spec.role === "Server" && endpoint && !isKnown ? udpAddressFor(spec.port, endpoint) : undefined;
    this.lastError = undefined;
    this.setSession({ peer, heardMs, localAddress: found ?? session?.localAddress });
  }

  private setSession(session: Session | undefined): void {
    const before = this.session;
    this.session = session;
    if (!before !== !session || before?.localAddress !== session?.localAddress) this.parts.onChange();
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
