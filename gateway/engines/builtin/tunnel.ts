import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import {
  commands,
  packetCounts,
  refusalNames,
  type ChannelStats,
  type PathEvent,
} from "../../../native/channel/messages.ts";
import type { ChannelPath, PathEnding } from "../../../native/channel/process.ts";
import { Failure, reasonOf } from "../../../native/errors/failure.ts";
import { prefixFrom, type Address, type Prefix } from "../../../native/net/address.ts";
import { RestartDelays } from "../../../native/timers/back-off.ts";
import type { EngineStatus, Refusal, Sending, Tunnel, TunnelReport, OpenVpnSpec } from "../engine.ts";
import { classCommands } from "./classes.ts";
import { ControlChannel } from "./control-channel.ts";
import { Keepalive } from "./keepalive.ts";
import type { GatewayProcesses } from "./processes.ts";
import type { SessionEnd } from "./session.ts";

const firstRestartDelayMs = 10;

export interface TunnelHost {
  processes: GatewayProcesses;
  log: Logger;
  onChange(): void;
  onUnsupported(reason: string): void;
}

/** The path in a data channel process, and the state that ends with it. */
interface Instance {
  path: ChannelPath;
  control: ControlChannel;
  stats?: ChannelStats;
}

/** One tunnel on the built-in engine: a path in its gateway's process, and its control channel. Restarts both if either ends. */
export class BuiltinTunnel implements Tunnel {
  private instance: Instance | undefined;
  /** A server's control channel whose path has ended, until it has told its client to dial again. */
  private former: ControlChannel | undefined;
  private keepalive: Keepalive | undefined;
  private timer: NodeJS.Timeout | undefined;
  private readonly delays = new RestartDelays(firstRestartDelayMs);
  private stopped = false;
  private address: Address | undefined;
  private sending: Sending | undefined;
  private lastError: string | undefined;
  private offloads: string[] | undefined;
  private readonly refused = { certificate: 0, malformed: 0, tlsAuth: 0, unauthentic: 0, replayed: 0, source: 0 };
  private readonly packets = { queuePassed: 0, queueDrops: 0, copies: 0, repairs: 0, lateCopies: 0 };

  constructor(
    private readonly spec: OpenVpnSpec,
    private sources: readonly Prefix[],
    private readonly host: TunnelHost,
  ) {
    void this.run();
  }

  get report(): TunnelReport {
    const { control, stats } = this.instance ?? {};
    if (!control?.active) return { state: "connecting", isAnswered: control?.isAnswered, lastError: this.lastError };
    const { negotiated, endpoints } = control.active;
    const { receivedBytes = 0, sentBytes = 0 } = stats ?? {};
    return {
      state: "connected",
      cipher: negotiated?.cipher,
      localAddress: endpoints.localAddress,
      receivedBytes,
      sentBytes,
      copies: this.packets.copies,
      multipath: negotiated?.peerInstance
        ? "ready"
        : "the peer does not run the built-in engine of release 0.3 or later",
    };
  }

  get engineStatus(): EngineStatus {
    return { engine: "builtin", offloads: this.offloads, refused: { ...this.refused }, ...this.packets };
  }

  dial(address: Address): void {
    this.address = address;
    this.instance?.control.dial(address);
  }

  allowSources(sources: readonly Prefix[]): void {
    this.sources = sources;
    this.instance?.path.send(commands.setSources([...sources, prefixFrom(this.spec.remote.vpnIp)]));
  }

  setSending(sending: Sending): void {
    const { burstBytes, standby, classes } = sending;
    const path = this.instance?.path;
    path?.send(commands.setMaxGsoBytes(burstBytes));
    path?.send(commands.setStandby(standby));
    if (!isDeepStrictEqual(classes, this.sending?.classes))
      for (const command of classCommands(classes)) path?.send(command);
    this.sending = sending;
  }

  async stop(): Promise<void> {
    const { instance } = this;
    this.stopped = true;
    clearTimeout(this.timer);
    this.former?.close();
    await instance?.control.notifyAndClose();
    await instance?.path.close();
  }

  private async run(): Promise<void> {
    const startMs = performance.now();
    const ending = await this.serve().catch((error: unknown): PathEnding => {
      const reason = error instanceof Failure ? error.message : `the data channel did not start: ${reasonOf(error)}`;
      return { reason, wasKilled: false };
    });
    if (this.stopped) return;
    const delayMs = this.delays.next(ending, performance.now() - startMs);
    this.host.log.warn({ delayMs }, `${ending.reason}; starting it again`);
    this.lastError = ending.reason;
    this.timer = setTimeout(() => void this.run(), delayMs);
  }

  /** Opens the path, and resolves when it has closed. Rejects if it cannot be opened. */
  private async serve(): Promise<PathEnding> {
    const { spec, host, sending } = this;
    const opened = host.processes.open(spec, (event) => this.handleEvent(instance, event));
    const { path } = opened;
    const control = new ControlChannel(spec, {
      instance: opened.instance,
      sendCommand: (command) => path.send(command),
      // A control packet needs no state in the process, so a former session's leaves by the present path.
      sendPacket: (packet, endpoints) => this.instance?.path.send(commands.sendControl(packet, endpoints)),
      debug: (message) => host.log.debug(message),
      onChange: () => this.onSession(),
      onEnded: (ending) => this.onEnded(ending),
      onRefused: (refusal) => this.count(refusal, 1),
    });
    const instance: Instance = { path, control };
    this.instance = instance;
    this.offloads = Object.entries(opened.offloads).flatMap(([name, isOn]) => (isOn ? name : []));
    this.allowSources(this.sources);
    this.sending = undefined;
    if (sending) this.setSending(sending);
    if (this.address) control.dial(this.address);
    // Without this, the client would find the session dead only by its silence.
    void this.former?.notifyAndClose(true);
    this.former = undefined;

    const ending = await path.closed;
    this.instance = undefined;
    if (spec.role === "Server" && !this.stopped) this.former = control;
    else control.close();
    this.onSession();
    return ending;
  }

  private handleEvent(instance: Instance, event: PathEvent): void {
    const { active } = instance.control;
    switch (event.type) {
      case "control":
        return instance.control.receive(event);
      case "floated":
        if (active) active.endpoints = event.endpoints;
        return this.host.onChange();
      case "rekey":
        return active?.renegotiate(event.keyId);
      case "stats":
        for (const name of refusalNames)
          this.count(name, event.stats.refused[name] - (instance.stats?.refused[name] ?? 0));
        for (const name of packetCounts) this.packets[name] += event.stats[name] - (instance.stats?.[name] ?? 0);
        instance.stats = event.stats;
        return this.keepalive?.observe(event.stats);
    }
  }

  private count(refusal: Refusal, packets: number): void {
    this.refused[refusal] += packets;
    if (refusal === "tlsAuth" && packets > 0 && !this.instance?.control.active)
      this.lastError ??= "HMAC authentication failed: the sender has another tls-auth key";
  }

  private onSession(): void {
    const { instance } = this;
    const active = instance?.control.active;
    this.keepalive?.stop();
    this.keepalive =
      active &&
      new Keepalive(active.negotiated?.isStockClient === true, {
        ping: () => instance.path.send(commands.sendPing()),
        onTimeout: () => active.end({}),
      });
    if (active) this.lastError = undefined;
    this.host.onChange();
  }

  private onEnded({ error, isCertificateError, unsupported }: SessionEnd): void {
    if (isCertificateError) this.count("certificate", 1);
    if (error) {
      this.lastError = error;
      this.host.log.debug(error);
    }
    if (unsupported) this.host.onUnsupported(unsupported);
  }
}
