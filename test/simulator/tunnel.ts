// One end of a tunnel, after OpenVPN as gateway/engines/openvpn runs it. There is no cryptography: keys match by name.
import type { TunnelReport } from "../../gateway/engines/engine.ts";
import { dialling, handshakePacketBytes, keepaliveSeconds } from "../../gateway/engines/protocol.ts";
import type { TunnelPlan } from "../../gateway/paths/ports.ts";
import { overheadBytes, Session } from "./session.ts";
import type { Site } from "./site.ts";
import { reaches, type Wan } from "./wan.ts";

const startMs = 60;
const handshake = { roundTrips: 4, firstRetryMs: 1000, timeoutMs: 60_000 };
const smallBytes = 64;

export class Tunnel {
  /** Its device's counters. */
  readonly counts = { received: 0, sent: 0 };
  /** The share of the answers to the peer's probes that its device's queue drops, and how many it has dropped. */
  readonly queue = { dropShare: 0, drops: 0 };
  /** The WAN that a client's routing rule names. */
  steeredWan: Wan | undefined;
  session: Session | undefined;
  handshakes = 0;
  private phase: "stopped" | "starting" | "waiting" | "answered" | "connected" = "stopped";
  private plan: Pick<TunnelPlan, "profile" | "dial"> | undefined;
  /** Grows with each start, stop and dial, which ends the timers of the one before. */
  private run = 0;

  constructor(
    readonly site: Site,
    readonly port: number,
  ) {}

  get peer(): Tunnel {
    return this.site.peer.tunnelOn(this.port);
  }

  get keys(): string | undefined {
    return this.plan?.profile.ca;
  }

  get isConnected(): boolean {
    return this.phase === "connected";
  }

  get report(): TunnelReport {
    const { phase } = this;
    if (phase === "connected")
      return { state: "connected", localAddress: this.session.serverWan.address, receivedBytes: 0, sentBytes: 0 };
    return { state: "connecting", isStarting: phase === "starting" || !this.plan, isAnswered: phase === "answered" };
  }

  /** Whether a small packet that this end sent now would arrive, apart from chance. */
  get delivers(): boolean {
    const { session, peer, port } = this;
    if (!this.isConnected || !peer.isConnected || peer.session !== session) return false;
    const from = this.site.isClient ? session.sourceWan : session.serverWan;
    const to = this.site.isClient ? session.serverWan : session.clientWan;
    return from !== undefined && !from.buffer && !to.buffer && reaches(from, to, port, smallBytes);
  }

  follow({ profile, dial }: TunnelPlan): void {
    const before = this.plan;
    this.plan = { profile, dial: dial ?? before?.dial };
    const isRedial = dial !== undefined && dial.count !== before?.dial?.count;
    if (profile.ca !== before?.profile.ca || (isRedial && dial.address !== before.dial?.address)) this.start();
    else if (isRedial && this.phase !== "starting") this.dial();
  }

  /** With `saysFarewell` false, as in a power cut, the peer is not told. */
  stop(saysFarewell: boolean): void {
    this.leave("stopped", saysFarewell);
    this.plan = undefined;
  }

  /** The process is killed, and started again by the engine. */
  crash(): void {
    if (this.plan) this.start(false);
  }

  /** Sends a packet through the tunnel. */
  send(bytes: number, onArrival: () => void): void {
    this.counts.sent++;
    if (!this.isConnected) return;
    this.transmit(this.session, bytes, () => {
      this.peer.counts.received++;
      onArrival();
    });
  }

  private transmit(session: Session, bytes: number, onArrival: () => void): void {
    const { sourceWan } = session;
    const { isClient } = this.site;
    (isClient ? session.up : session.down).send(bytes, () => {
      const { peer } = this;
      if (peer.session !== session) {
        // The other end's kernel resets a TCP connection that it does not know.
        if (session.isTcp) peer.sayFarewell(session);
        return;
      }
      if (isClient) session.clientWan = sourceWan;
      if (peer.isConnected) onArrival();
    });
  }

  private sayFarewell(session: Session): void {
    const { isClient } = this.site;
    (isClient ? session.up : session.down).send(smallBytes, () => {
      const { peer } = this;
      if (peer.session !== session) return;
      if (isClient) peer.endSession("waiting");
      else peer.pause();
    });
  }

  private endSession(phase: Tunnel["phase"]): void {
    if (this.isConnected) this.site.daemon?.paths.onTunnelChange(`${this.port}`);
    this.session = undefined;
    this.phase = phase;
  }

  private leave(phase: Tunnel["phase"], saysFarewell: boolean): void {
    if (this.isConnected && saysFarewell) this.sayFarewell(this.session);
    this.run++;
    this.endSession(phase);
  }

  private after(delayMs: number, action: () => void): void {
    const { run } = this;
    this.site.world.scheduler.after(delayMs, () => run === this.run && action());
  }

  private start(saysFarewell: boolean = true): void {
    this.leave("starting", saysFarewell);
    this.after(startMs, () => {
      if (!this.site.isClient) this.phase = "waiting";
      else if (this.plan.dial) this.dial();
    });
  }

  private pause(): void {
    this.leave("waiting", false);
    this.after(dialling.pauseMs, () => this.dial());
  }

  private dial(): void {
    const { world, peer } = this.site;
    this.leave("waiting", true);
    const serverWan = peer.wans.find(({ address }) => address === this.plan.dial.address);
    this.session = new Session(world, this, serverWan);
    this.after(dialling.timeoutSeconds * 1000, () => this.phase === "waiting" && this.pause());
    this.after(handshake.timeoutMs, () => this.isConnected || this.pause());
    this.exchange(this.session, 1);
  }

  /** One round trip of a client's handshake, repeated until it is answered. */
  private exchange(session: Session, step: number): void {
    const bytes = step === 1 ? smallBytes : handshakePacketBytes - overheadBytes;
    let isAnswered = false;
    const onAnswer = (): void => {
      if (isAnswered || session !== this.session) return;
      isAnswered = true;
      this.phase = "answered";
      if (step < handshake.roundTrips) this.exchange(session, step + 1);
      else this.connect(session);
    };
    const ask = (retryMs: number): void => {
      if (isAnswered) return;
      const { keys } = this;
      session.up.send(bytes, () => this.peer.accepts(session, step, keys) && session.down.send(bytes, onAnswer));
      this.after(retryMs, () => ask(2 * retryMs));
    };
    ask(handshake.firstRetryMs);
  }

  /** The server's part of a handshake. Returns whether it answers. */
  private accepts(session: Session, step: number, keys: string): boolean {
    if (this.phase === "starting" || keys !== this.keys || this.site.world.brokenKeys.has(keys)) return false;
    if (step === 1) session.serverRun = this.run;
    if (session.serverRun !== this.run) return false;
    if (step === handshake.roundTrips && session !== this.session) this.connect(session);
    return true;
  }

  private connect(session: Session): void {
    // The engine tells of a new connection only if it was not connected, or is now reached at another address.
    if (!this.isConnected || session.serverWan !== this.session.serverWan)
      this.site.daemon?.paths.onTunnelChange(`${this.port}`);
    this.session = session;
    this.phase = "connected";
    this.handshakes++;
    this.keepAlive(session);
  }

  /** A client pings, and a server gives up a client that has been silent. A client leaves silence to the probes. */
  private keepAlive(session: Session): void {
    const { ping, restart } = keepaliveSeconds;
    let received = this.counts.received;
    let quietSeconds = 0;
    this.site.world.scheduler.every(ping * 1000, () => {
      if (session !== this.session) return false;
      if (this.site.isClient) return this.transmit(session, smallBytes, () => undefined);
      const isQuiet = received === this.counts.received && !(this.peer.session === session && this.peer.delivers);
      quietSeconds = isQuiet ? quietSeconds + ping : 0;
      received = this.counts.received;
      if (quietSeconds < restart) return true;
      this.sayFarewell(session);
      this.endSession("waiting");
      return false;
    });
  }
}
