import type { Logger } from "pino";
import { findChannel } from "../../../native/channel/process.ts";
import type { Address } from "../../../native/net/address.ts";
import type { Carrier, Engine, Tunnel, TunnelReport, TunnelSpec } from "../engine.ts";
import { BuiltinTunnel } from "./tunnel.ts";

const unbuilt = "the built-in engine is not built; install libssl-dev, and run slicegate's install script again";

interface Parts {
  program: string | undefined;
  stock: Engine;
  log: Logger;
}

/** Built in for as long as that can serve the path, and from then on stock OpenVPN. */
class FallibleTunnel implements Tunnel {
  private tunnel: Tunnel;
  private fallback: string | undefined;
  private address: Address | undefined;
  private handover: Promise<void> | undefined;
  private stopped = false;

  constructor(
    private readonly spec: TunnelSpec,
    private readonly parts: Parts,
    private readonly onChange: () => void,
  ) {
    const { program, stock, log } = parts;
    if (program && spec.protocol === "udp") {
      const onUnsupported = (reason: string): void => void (this.handover ??= this.handOver(reason));
      this.tunnel = new BuiltinTunnel(spec, { program, log, onChange, onUnsupported });
    } else {
      this.fallback = program ? "the built-in engine carries only UDP" : unbuilt;
      this.tunnel = stock.start(spec, onChange);
    }
  }

  get report(): TunnelReport {
    return this.tunnel.report;
  }

  get carrier(): Carrier {
    return { ...this.tunnel.carrier, fallback: this.fallback };
  }

  dial(address: Address): void {
    this.address = address;
    this.tunnel.dial(address);
  }

  limitBursts(bytes: number): void {
    this.tunnel.limitBursts?.(bytes);
  }

  async stop(): Promise<void> {
    this.stopped = true;
    await this.handover;
    await this.tunnel.stop();
  }

  private async handOver(reason: string): Promise<void> {
    this.parts.log.warn(`${reason}; this path goes on with stock OpenVPN`);
    await this.tunnel.stop();
    if (this.stopped) return;
    this.fallback = reason;
    this.tunnel = this.parts.stock.start(this.spec, this.onChange);
    if (this.address) this.tunnel.dial(this.address);
  }
}

export function builtinEngine(stock: Engine, log: Logger): Engine {
  const program = findChannel();
  if (!program) log.warn(`${unbuilt}. Tunnels run on stock OpenVPN`);
  return {
    name: "builtin",
    start: (spec, onChange) =>
      new FallibleTunnel(spec, { program, stock, log: log.child({ device: spec.device }) }, onChange),
  };
}
