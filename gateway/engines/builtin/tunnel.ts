import type { Logger } from "pino";
import { orders, refusalNames, type News, type Tally } from "../../../native/channel/messages.ts";
import { ChannelProcess } from "../../../native/channel/process.ts";
import type { Address } from "../../../native/net/address.ts";
import { RestartDelays } from "../../../native/timers/back-off.ts";
import type { Carrier, Refusal, Tunnel, TunnelReport, TunnelSpec } from "../engine.ts";
import { ControlChannel } from "./control-channel.ts";
import { Keepalive } from "./keepalive.ts";
import type { Ending } from "./session.ts";

export interface TunnelHost {
  program: string;
  log: Logger;
  onChange(): void;
  onUnsupported(reason: string): void;
}

/** One run of the data channel, and all that ends with it. */
interface Run {
  process: ChannelProcess;
  control: ControlChannel;
  tally?: Tally;
}

/** Supervises one data channel and its control channel. */
export class BuiltinTunnel implements Tunnel {
  private run: Run | undefined;
  private keepalive: Keepalive | undefined;
  private timer: NodeJS.Timeout | undefined;
  private readonly delays = new RestartDelays();
  private stopped = false;
  private address: Address | undefined;
  private burstBytes = 0;
  private trouble: string | undefined;
  private offloads: string[] | undefined;
  private readonly refused = { certificate: 0, malformed: 0, tlsAuth: 0, unauthentic: 0, replayed: 0, source: 0 };

  constructor(
    private readonly spec: TunnelSpec,
    private readonly host: TunnelHost,
  ) {
    void this.launch();
  }

  get report(): TunnelReport {
    const { control, tally } = this.run ?? {};
    if (!control?.active) return { state: "connecting", isAnswered: control?.isAnswered, lastError: this.trouble };
    const { terms, ends } = control.active;
    const { receivedBytes = 0, sentBytes = 0 } = tally ?? {};
    return { state: "connected", cipher: terms?.cipher, localAddress: ends.localAddress, receivedBytes, sentBytes };
  }

  get carrier(): Carrier {
    return { engine: "builtin", offloads: this.offloads, refused: { ...this.refused } };
  }

  dial(address: Address): void {
    this.address = address;
    this.run?.control.dial(address);
  }

  limitBursts(bytes: number): void {
    this.burstBytes = bytes;
    this.run?.process.send(orders.limitRuns(bytes));
  }

  async stop(): Promise<void> {
    const { run } = this;
    this.stopped = true;
    clearTimeout(this.timer);
    await run?.control.leave();
    await run?.process.stop();
  }

  private async launch(): Promise<void> {
    const { spec, host } = this;
    const startMs = performance.now();
    const seat = { ...spec, port: spec.role === "Server" ? spec.port : undefined, sources: spec.remote };
    const process = new ChannelProcess(host.program, seat, (news) => this.hear(run, news));
    const control = new ControlChannel(spec, {
      order: (order) => process.send(order),
      debug: (message) => host.log.debug(message),
      onChange: () => this.onSession(run),
      onEnded: (ending) => this.onEnded(ending),
      onRefused: (refusal) => this.count(refusal, 1),
    });
    const run: Run = (this.run = { process, control });
    this.limitBursts(this.burstBytes);
    if (this.address) control.dial(this.address);

    const ending = await process.ended;
    this.run = undefined;
    control.close();
    if (this.stopped) return;
    const delayMs = this.delays.next(process, performance.now() - startMs);
    host.log.warn({ delayMs }, `${ending}; starting it again`);
    this.trouble = ending;
    this.timer = setTimeout(() => void this.launch(), delayMs);
  }

  private hear(run: Run, news: News): void {
    const { active } = run.control;
    switch (news.type) {
      case "ready":
        this.offloads = news.offloads;
        return;
      case "control":
        return run.control.take(news.packet, news.ends);
      case "moved":
        if (active) active.ends = news.ends;
        return this.host.onChange();
      case "worn":
        return active?.renegotiate(news.keyId);
      case "tally":
        for (const name of refusalNames) this.count(name, news.tally.refused[name] - (run.tally?.refused[name] ?? 0));
        run.tally = news.tally;
        return this.keepalive?.observe(news.tally);
    }
  }

  private count(refusal: Refusal, packets: number): void {
    this.refused[refusal] += packets;
    if (refusal === "tlsAuth" && packets > 0 && !this.run?.control.active)
      this.trouble ??= "HMAC authentication failed: the sender has another tls-auth key";
  }

  private onSession({ control: { active }, process }: Run): void {
    this.keepalive?.stop();
    this.keepalive =
      active &&
      new Keepalive(active.terms?.isStockClient === true, {
        ping: () => process.send(orders.ping()),
        onSilence: () => active.end({}),
      });
    if (active) this.trouble = undefined;
    this.host.onChange();
  }

  private onEnded({ trouble, isCertificate, unsupported }: Ending): void {
    if (isCertificate) this.count("certificate", 1);
    if (trouble) this.host.log.debug((this.trouble = trouble));
    if (unsupported) this.host.onUnsupported(unsupported);
  }
}
