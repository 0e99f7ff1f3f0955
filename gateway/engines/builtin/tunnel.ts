import type { Logger } from "pino";
import { commands, refusalNames, type ChannelEvent, type ChannelStats } from "../../../native/channel/messages.ts";
import { ChannelProcess } from "../../../native/channel/process.ts";
import { prefixFrom, type Address, type Prefix } from "../../../native/net/address.ts";
import { RestartDelays } from "../../../native/timers/back-off.ts";
import type { EngineStatus, Refusal, Tunnel, TunnelReport, TunnelSpec } from "../engine.ts";
import { ControlChannel } from "./control-channel.ts";
import { Keepalive } from "./keepalive.ts";
import type { SessionEnd } from "./session.ts";

export interface TunnelHost {
  program: string;
  log: Logger;
  onChange(): void;
  onUnsupported(reason: string): void;
}

/** One data channel process, and the state that ends with it. */
interface Instance {
  process: ChannelProcess;
  control: ControlChannel;
  stats?: ChannelStats;
}

/** One tunnel on the built-in engine: a data channel process and its control channel. Restarts both if the process ends. */
export class BuiltinTunnel implements Tunnel {
  private instance: Instance | undefined;
  private keepalive: Keepalive | undefined;
  private timer: NodeJS.Timeout | undefined;
  private readonly delays = new RestartDelays();
  private stopped = false;
  private address: Address | undefined;
  private burstBytes = 0;
  private lastError: string | undefined;
  private offloads: string[] | undefined;
  private readonly refused = { certificate: 0, malformed: 0, tlsAuth: 0, unauthentic: 0, replayed: 0, source: 0 };

  constructor(
    private readonly spec: TunnelSpec,
    private sources: readonly Prefix[],
    private readonly host: TunnelHost,
  ) {
    void this.launch();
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
    };
  }

  get engineStatus(): EngineStatus {
    return { engine: "builtin", offloads: this.offloads, refused: { ...this.refused } };
  }

  dial(address: Address): void {
    this.address = address;
    this.instance?.control.dial(address);
  }

  allowSources(sources: readonly Prefix[]): void {
    this.sources = sources;
    this.instance?.process.send(commands.setSources([...sources, prefixFrom(this.spec.remote.vpnIp)]));
  }

  limitBursts(bytes: number): void {
    this.burstBytes = bytes;
    this.instance?.process.send(commands.setMaxGsoBytes(bytes));
  }

  async stop(): Promise<void> {
    const { instance } = this;
    this.stopped = true;
    clearTimeout(this.timer);
    await instance?.control.notifyAndClose();
    await instance?.process.stop();
  }

  private async launch(): Promise<void> {
    const { spec, host } = this;
    const startMs = performance.now();
    const options = { ...spec, port: spec.role === "Server" ? spec.port : undefined };
    const process = new ChannelProcess(host.program, options, (event) => this.handleEvent(instance, event));
    const control = new ControlChannel(spec, {
      sendCommand: (command) => process.send(command),
      debug: (message) => host.log.debug(message),
      onChange: () => this.onSession(instance),
      onEnded: (ending) => this.onEnded(ending),
      onRefused: (refusal) => this.count(refusal, 1),
    });
    const instance: Instance = { process, control };
    this.instance = instance;
    this.allowSources(this.sources);
    this.limitBursts(this.burstBytes);
    if (this.address) control.dial(this.address);

    const ending = await process.ended;
    this.instance = undefined;
    control.close();
    if (this.stopped) return;
    const delayMs = this.delays.next(process, performance.now() - startMs);
    host.log.warn({ delayMs }, `${ending}; starting it again`);
    this.lastError = ending;
    this.timer = setTimeout(() => void this.launch(), delayMs);
  }

  private handleEvent(instance: Instance, event: ChannelEvent): void {
    const { active } = instance.control;
    switch (event.type) {
      case "ready":
        this.offloads = event.offloads;
        return;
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
        instance.stats = event.stats;
        return this.keepalive?.observe(event.stats);
    }
  }

  private count(refusal: Refusal, packets: number): void {
    this.refused[refusal] += packets;
    if (refusal === "tlsAuth" && packets > 0 && !this.instance?.control.active)
      this.lastError ??= "HMAC authentication failed: the sender has another tls-auth key";
  }

  private onSession({ control: { active }, process }: Instance): void {
    this.keepalive?.stop();
    this.keepalive =
      active &&
      new Keepalive(active.negotiated?.isStockClient === true, {
        ping: () => process.send(commands.sendPing()),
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
