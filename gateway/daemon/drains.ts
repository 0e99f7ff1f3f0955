import { setTimeout as sleep } from "node:timers/promises";
import type { NumberedWan } from "../../cnf/model.ts";
import { distinct } from "../../native/collections/diff.ts";
import { Failure } from "../../native/errors/failure.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import { FlushSockets } from "../../native/netlink/conntrack.ts";
import { describeRemains, drainCommand, undrainCommand, type Remains } from "../control/drain.ts";
import type { ControlCall, ControlServer } from "../control/server.ts";
import type { Status } from "../status/types.ts";
import { wanDeviceNamed } from "../status/wan-lookup.ts";
import { stateSaved } from "../store/disk.ts";
import type { Store } from "../store/store.ts";
import { gatewaysOn, openConnections, policiesOn } from "./drain-remains.ts";
import type { Duty } from "./ha/duty.ts";
import type { SiteState } from "./site-state.ts";
import type { Steerer } from "./steerer.ts";

/** Listing a large conntrack table takes long, so the pause between two checks grows with that time. */
const checks = { leastPauseMs: 500, pauseFactor: 20, progressMs: 5000 } as const;

export interface DrainsParts {
  file: Store["drains"];
  duty: Duty;
  state: SiteState;
  steerer: Steerer;
  status(): Status;
}

/** The commands `drain` and `undrain`. They change drains.json, which steering reads as part of the WANs' health. */
export class Drains {
  constructor(
    control: ControlServer,
    private readonly parts: DrainsParts,
  ) {
    control.handle(drainCommand, async ({ wan, force, waitSeconds }, call) => {
      this.requireActive();
      const device = this.deviceNamed(wan);
      if (!force && !this.drained.includes(device)) this.requireOtherWan(device);
      await this.set(distinct([...this.drained, device]), call);
      const remains = await this.awaitEmpty(device, waitSeconds * 1000, call);
      return { device, empty: describeRemains(remains).length === 0, ...remains };
    });
    control.handle(undrainCommand, async ({ wan }, call) => {
      this.requireActive();
      // A device that is no longer a WAN can still be undrained.
      const device = this.drained.includes(wan) ? wan : this.deviceNamed(wan);
      const others = this.drained.filter((one) => one !== device);
      const wasDrained = others.length < this.drained.length;
      if (wasDrained) await this.set(others, call);
      return { device, wasDrained };
    });
  }

  get problems(): Problem[] {
    return this.drained.map((device) => {
      const wan = this.wans.find((one) => one.device === device);
      const finding = wan
        ? `WAN ${wan.name} is drained, and is used only if no other works.`
        : `${device} is drained, but is no longer a WAN.`;
      return problem("wan-drained", interfaceSubject(device), `${finding} To end that: slicegate undrain ${device}`);
    });
  }

  private get drained(): readonly string[] {
    return this.parts.file.value;
  }

  private get wans(): NumberedWan[] {
    return this.parts.state.resolved.multiWan.wans;
  }

  /** A device is drained whole, in both address families. */
  private deviceNamed(text: string): string {
    return wanDeviceNamed(text, this.parts.status());
  }

  private requireActive(): void {
    if (this.parts.duty.isStandby)
      throw new Failure("This is the standby. Run this at the active gateway, which passes it on.");
  }

  private requireOtherWan(device: string): void {
    const health = this.parts.steerer.health(this.parts.state.network);
    const working = this.wans.filter((wan) => {
      const { online, isOverBudget, isDrained } = health(wan);
      return wan.enabled && online && !isOverBudget && !isDrained;
    });
    const last = working.find((wan) => working.every((one) => one.family !== wan.family || one.device === device));
    if (last)
      throw new Failure(
        `${device} is the last usable WAN for IPv${last.family}: no other is online, within its budget and not drained. ` +
          "Bring another back, or add --force. Traffic then stays on it until another works.",
      );
  }

  private async set(devices: readonly string[], { progress }: ControlCall): Promise<void> {
    const { file, steerer } = this.parts;
    file.save(devices);
    steerer.onWanChange();
    await Promise.all([steerer.catchUp(), stateSaved()]);
    if (file.problem) progress(file.problem.message);
  }

  /** Returns what remains on the device once nothing does, or the time is up. */
  private async awaitEmpty(device: string, waitMs: number, { signal, progress }: ControlCall): Promise<Remains> {
    const { state } = this.parts;
    const endMs = performance.now() + waitMs;
    const sockets = new FlushSockets();
    let told = { text: "", atMs: -Infinity };
    try {
      for (;;) {
        if (!this.drained.includes(device)) throw new Failure(`${device} has been undrained meanwhile.`);
        const startMs = performance.now();
        const status = this.parts.status();
        const remains = {
          ...(await openConnections(device, state.resolved, state.network, sockets)),
          gateways: gatewaysOn(device, status),
          policies: policiesOn(device, status),
        };
        const nowMs = performance.now();
        const text = describeRemains(remains).join(" ");
        if (text === "" || nowMs >= endMs) return remains;
        if (text !== told.text && nowMs - told.atMs >= checks.progressMs) {
          progress(`${device} is drained. ${text}`);
          told = { text, atMs: nowMs };
        }
        const pauseMs = Math.max(checks.leastPauseMs, checks.pauseFactor * (nowMs - startMs));
        await sleep(Math.min(pauseMs, endMs - nowMs), undefined, { signal });
      }
    } finally {
      sockets.close();
    }
  }
}
