import { runWrites } from "../../native/converge/comparison.ts";
import { KernelWatch } from "../../native/converge/kernel-watch.ts";
import type { Claim } from "../../native/net/claim.ts";
import { isTunnelDeviceName } from "../../native/net/device-name.ts";
import type { Device } from "../../native/net/network.ts";
import { expectedFailure } from "../../native/process/descriptors.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { Loop } from "../../native/timers/loop.ts";
import type { SiteKernel } from "./kernel.ts";
import type { Repairs } from "./repairs.ts";
import type { SiteState } from "./site-state.ts";
import type { Steerer } from "./steerer.ts";

/** Each tunnel that starts changes its device's carrier. Reading all devices for each would slow a large site's start. */
const tunnelPauseMsPerPath = 2;

export interface NetworkWatchParts {
  state: SiteState;
  kernel: SiteKernel;
  steerer: Steerer;
  repairs: Repairs;
  requestPass(): void;
  /** The network could not be read. */
  onFailure(failure: string): void;
}

/**
 * Follows the kernel's events. After a change of a device it reads the network and steers at once, so that a loss of
 * carrier does not wait for a pass. It then asks for a pass or a repair, if the change needs one.
 */
export class NetworkWatch {
  readonly loop = new Loop(() => this.followChanges());
  private events: KernelWatch | undefined;
  /**
   * The indexes of the devices that have changed since the network was last read. Undefined stands for a default route,
   * or for any device.
   */
  private changedDevices = new Set<number | undefined>();
  /** Changes of tunnel devices alone wait until then. */
  private pausedUntilMs = 0;
  private readonly pause = new Alarm(() => this.loop.request());

  /** How many addresses have gone, and how many of those went before the last finished audit began. */
  private readonly lostAddresses = { seen: 0, audited: 0 };

  constructor(private readonly parts: NetworkWatchParts) {}

  /**
   * The kernel drops a device's routes with its last address, as in a handover, and that is no damage. It sends the
   * address's event first, so this is true for every route that was found missing for that reason.
   */
  mayHaveLostRoutes(): boolean {
    this.events?.catchUp();
    return this.lostAddresses.seen > this.lostAddresses.audited;
  }

  /** Call this before an audit, and what it returns once that has ended. */
  beginAudit(): () => void {
    const { seen } = this.lostAddresses;
    return () => (this.lostAddresses.audited = seen);
  }

  start(): void {
    const { state, kernel, steerer, repairs } = this.parts;
    this.events = new KernelWatch(state.inputs.claim, {
      writer: kernel.socket,
      onNetwork: (deviceIndex) => this.onChange(deviceIndex),
      onAddressGone: (deviceIndex) => {
        const device = this.deviceAt(deviceIndex);
        if (device && !isTunnelDeviceName(device.name)) this.lostAddresses.seen++;
      },
      isRenewal: (deviceIndex, prefix) =>
        this.deviceAt(deviceIndex)?.addresses.some(
          (address) => address.shared === "held" && address.prefix === prefix,
        ) === true,
      onCommit: () => steerer.onCommit(),
      onTouched: (kind) => repairs.report(kind),
    });
  }

  /** Says which tables, rules and routes are ours from now on. */
  follow(claim: Claim): void {
    this.events?.follow(claim);
  }

  stop(): Promise<void> {
    this.events?.stop();
    this.events = undefined;
    this.pause.stop();
    return this.loop.stop();
  }

  private deviceAt(deviceIndex: number | undefined): Device | undefined {
    return [...this.parts.state.network.devices.values()].find(({ index }) => index === deviceIndex);
  }

  private onChange(deviceIndex: number | undefined): void {
    this.changedDevices.add(deviceIndex);
    const device = this.deviceAt(deviceIndex);
    if (device && isTunnelDeviceName(device.name)) this.pause.ringBy(this.pausedUntilMs);
    else this.loop.request();
  }

  /** Traffic is lost while it is redirected to a broken IFB, so that ends at once. The repair may wait for a back-off. */
  private async bypassBrokenIfbs(): Promise<void> {
    const { state, kernel, repairs } = this.parts;
    try {
      const writes = kernel.bypassBrokenIfbs(state.network);
      if (!writes) return;
      for (const failure of await runWrites(writes)) this.parts.onFailure(failure);
    } catch (error) {
      this.parts.onFailure(expectedFailure(error));
    }
    repairs.report("device");
  }

  private async followChanges(): Promise<void> {
    const { state, kernel, steerer, repairs } = this.parts;
    const changed = this.changedDevices;
    const before = state.network;
    this.changedDevices = new Set();
    this.pause.stop();
    this.pausedUntilMs = performance.now() + tunnelPauseMsPerPath * state.resolved.paths.length;
    try {
      state.readNetwork();
    } catch (error) {
      this.parts.onFailure(expectedFailure(error));
    }
    await this.bypassBrokenIfbs();
    await steerer.audit();
    // A change to a tunnel device may be damage, whose repair is paced. A change to any other is an input.
    const devices = [...before.devices.values(), ...state.network.devices.values()];
    if (changed.has(undefined) || devices.some(({ name, index }) => changed.has(index) && !isTunnelDeviceName(name)))
      this.parts.requestPass();
    // An engine that starts or ends changes only its device's carrier, which needs no repair.
    else if (!kernel.hasTunnelDevices(state.network)) repairs.report("device");
  }
}
