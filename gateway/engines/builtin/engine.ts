import type { Logger } from "pino";
import { findChannel } from "../../../native/channel/process.ts";
import type { Address, Prefix } from "../../../native/net/address.ts";
import type { EngineStatus, Engine, Sending, Tunnel, TunnelReport, OpenVpnSpec } from "../engine.ts";
import { lengthenQueue } from "./device-queue.ts";
import { GatewayProcesses } from "./processes.ts";
import { BuiltinTunnel } from "./tunnel.ts";

const notBuilt = "the built-in engine is not built; install libssl-dev, and run slicegate's install script again";

interface Dependencies {
  /** Undefined if the engine is not built. */
  processes: GatewayProcesses | undefined;
  stock: Engine<OpenVpnSpec>;
  log: Logger;
}

/** Runs on the built-in engine. If that cannot serve the path or the peer, it changes to stock OpenVPN for good. */
class FallbackTunnel implements Tunnel {
  private tunnel: Tunnel;
  private fallback: string | undefined;
  private address: Address | undefined;
  private switching: Promise<void> | undefined;
  private stopped = false;

  constructor(
    private readonly spec: OpenVpnSpec,
    private sources: readonly Prefix[],
    private readonly dependencies: Dependencies,
    private readonly onChange: () => void,
  ) {
    const { processes, stock, log } = dependencies;
    if (processes && spec.protocol === "udp") {
      lengthenQueue(spec.device);
      const onUnsupported = (reason: string): void => {
        this.switching ??= this.switchToStock(reason);
      };
      this.tunnel = new BuiltinTunnel(spec, sources, { processes, log, onChange, onUnsupported });
    } else {
      this.fallback = processes ? "the built-in engine carries only UDP" : notBuilt;
      this.tunnel = stock.start(spec, sources, onChange);
    }
  }

  get report(): TunnelReport {
    return this.tunnel.report;
  }

  get engineStatus(): EngineStatus {
    return { ...this.tunnel.engineStatus, fallback: this.fallback };
  }

  dial(address: Address): void {
    this.address = address;
    this.tunnel.dial(address);
  }

  allowSources(sources: readonly Prefix[]): void {
    this.sources = sources;
    this.tunnel.allowSources(sources);
  }

  setSending(sending: Sending): void {
    this.tunnel.setSending?.(sending);
  }

  async stop(): Promise<void> {
    this.stopped = true;
    await this.switching;
    await this.tunnel.stop();
  }

  private async switchToStock(reason: string): Promise<void> {
    this.dependencies.log.warn(`${reason}; this path goes on with stock OpenVPN`);
    await this.tunnel.stop();
    if (this.stopped) return;
    this.fallback = reason;
    this.tunnel = this.dependencies.stock.start(this.spec, this.sources, this.onChange);
    if (this.address) this.tunnel.dial(this.address);
  }
}

/** Returns the built-in engine. `stock` runs the tunnels that it cannot. */
export function builtinEngine(stock: Engine<OpenVpnSpec>, log: Logger): Engine<OpenVpnSpec> {
  const program = findChannel();
  if (!program) log.warn(`${notBuilt}. Tunnels run on stock OpenVPN`);
  const processes = program === undefined ? undefined : new GatewayProcesses(program);
  return {
    name: "builtin",
    start: (spec, sources, onChange) =>
      new FallbackTunnel(spec, sources, { processes, stock, log: log.child({ device: spec.device }) }, onChange),
  };
}
