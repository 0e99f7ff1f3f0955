import { closeSync } from "node:fs";
import type { PathEvent } from "../../../native/channel/messages.ts";
import { openPathDescriptors, type Offloads } from "../../../native/channel/path-descriptors.ts";
import { ChannelProcess, type ChannelPath } from "../../../native/channel/process.ts";
import type { OpenVpnSpec } from "../engine.ts";

export interface OpenedPath {
  path: ChannelPath;
  /** The id of the process that holds it. */
  instance: Buffer;
  offloads: Offloads;
}

/** The data channel processes, one for each gateway that has a path open. */
export class GatewayProcesses {
  private readonly processes = new Map<string, ChannelProcess>();

  constructor(private readonly program: string) {}

  /** Opens a tunnel's device and socket, and adds them to its gateway's process. Throws if either step fails. */
  open(spec: OpenVpnSpec, onEvent: (event: PathEvent) => void): OpenedPath {
    const descriptors = openPathDescriptors({ ...spec, port: spec.role === "Server" ? spec.port : undefined });
    try {
      const process = this.processOf(spec.gatewayKey);
      const path = process.open(descriptors, spec.remote.vpnIp, onEvent);
      return { path, instance: process.instance, offloads: descriptors.offloads };
    } finally {
      closeSync(descriptors.device);
      closeSync(descriptors.socket);
    }
  }

  private processOf(gatewayKey: string): ChannelProcess {
    const running = this.processes.get(gatewayKey);
    if (running?.isServing) return running;
    const process = new ChannelProcess(this.program);
    this.processes.set(gatewayKey, process);
    void process.ended.then(() => this.processes.get(gatewayKey) === process && this.processes.delete(gatewayKey));
    return process;
  }
}
