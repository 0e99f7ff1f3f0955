import type { Logger } from "pino";
import { kernelHasWireGuard } from "../../../native/netlink/wireguard.ts";
import type { Engine, WireGuardSpec } from "../engine.ts";
import { removeControlSockets } from "./control-socket.ts";
import { KernelWireGuard } from "./kernel.ts";
import { WireGuardTunnel } from "./tunnel.ts";
import { UserSpaceWireGuard } from "./user-space.ts";

/** Asking may load the kernel's module, so a site with no such gateway must not. */
export function wireGuardEngineName(): "wireguard-kernel" | "wireguard-go" {
  return kernelHasWireGuard() ? "wireguard-kernel" : "wireguard-go";
}

/** Returns the engine that uses the kernel's WireGuard, or else wireguard-go. It ends what a killed daemon has left. */
export function wireGuardEngine(log: Logger): Engine<WireGuardSpec> {
  const kernel = new KernelWireGuard((message) => log.warn(message));
  removeControlSockets();
  return {
    get name() {
      return wireGuardEngineName();
    },
    start: (spec, sources, onChange) =>
      new WireGuardTunnel(spec, sources, {
        engineStatus: { engine: wireGuardEngineName() },
        implement: (onEnded) => (kernelHasWireGuard() ? kernel.on(spec.device) : new UserSpaceWireGuard(spec, onEnded)),
        log: log.child({ device: spec.device }),
        onChange,
      }),
  };
}
