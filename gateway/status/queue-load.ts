import { ifbName, type DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { DeviceQueues, QueueCounts } from "../../tc/queue-counts.ts";
import { classIds } from "../../tc/tree.ts";
import type { GatewayState } from "../paths/state.ts";
import { allWansIfb, gatewayIfb } from "../site/plan-shared-queues.ts";
import type { Site } from "../site/site.ts";

type Passage = Pick<QueueCounts, "sentPackets" | "drops">;

export interface QueueReading {
  atMs: number;
  queues: DeviceQueues;
  /** By tunnel device. The built-in engine sends no more than its WAN's queue takes, so it drops in that one's place. */
  engines: ReadonlyMap<DeviceName | undefined, Passage>;
}

type Growth = QueueCounts & { hadBacklog: boolean };
type Devices = readonly (DeviceName | undefined)[];

/** The share that is lost in queues that a packet passes one after another. Undefined if none of them exists. */
function percentOverAll(shares: readonly (number | undefined)[]): number | undefined {
  const known = shares.filter((share) => share !== undefined);
  return known.length === 0 ? undefined : 100 * (1 - known.reduce((passed, share) => passed * (1 - share), 1));
}

/** The share that queues side by side drop. Undefined if there is none. */
function droppedShare(passages: readonly Passage[]): number | undefined {
  if (passages.length === 0) return undefined;
  const drops = passages.reduce((sum, queue) => sum + queue.drops, 0);
  return drops > 0 ? drops / passages.reduce((sum, queue) => sum + queue.sentPackets, drops) : 0;
}

/** What this site's queues did to the traffic between two readings. A figure is undefined where nothing is shaped. */
export class QueueLoad {
  constructor(
    private readonly older: QueueReading,
    private readonly newer: QueueReading,
    private readonly site: Pick<Site, "multiWan" | "roles" | "gatewayPaths">,
    private readonly network: Network,
  ) {}

  uploadDropPercent(wan: DeviceName): number | undefined {
    return percentOverAll([this.dropShare([wan])]);
  }

  downloadDropPercent(wan: DeviceName): number | undefined {
    return percentOverAll([this.dropShare([this.downloadIfb(wan)])]);
  }

  /** How long traffic outside the slices waits in the WAN's queues, both ways together. */
  waitMs(wan: DeviceName): number {
    const { uploadKbps, downloadKbps } = this.site.multiWan.wans.find(({ device }) => device === wan) ?? {};
    return this.bulkWaitMs(wan, uploadKbps) + this.bulkWaitMs(this.downloadIfb(wan), downloadKbps);
  }

  /** On a WAN the slice's gateways share a class, so each is given the share that the whole class drops. */
  gatewayDropPercent({ paths }: GatewayState): number | undefined {
    const own = paths.map(({ path }) => path);
    const wans = paths.flatMap(({ isActive, uplink }) => (isActive ? [uplink?.device] : []));
    const tunnels = own.map(({ device }) => device);
    return own[0] && this.tunnelDropPercent(own[0].slice.number, [gatewayIfb(own)], tunnels, wans);
  }

  sliceDropPercent(sliceNumber: number): number | undefined {
    const { gatewayPaths, roles } = this.site;
    const gateways = [...gatewayPaths.values()].filter(([first]) => first?.slice.number === sliceNumber);
    const tunnels = gateways.flat().map(({ device }) => device);
    const wans = [...roles.wans, ...roles.implicitUplinks];
    return this.tunnelDropPercent(sliceNumber, gateways.map(gatewayIfb), tunnels, wans);
  }

  /** The backlog over the rate at which it drains. If the queue formed between the readings, the mean rate is too low. */
  private bulkWaitMs(device: DeviceName | undefined, statedKbps: number = 0): number {
    const [queue] = this.growth([device], classIds.bulk);
    if (!queue?.backlogBytes) return 0;
    const meanKbps = (8 * queue.sentBytes) / Math.max(1, this.newer.atMs - this.older.atMs);
    const kbps = queue.hadBacklog ? meanKbps : Math.max(meanKbps, statedKbps);
    return kbps > 0 ? (8 * queue.backlogBytes) / kbps : 0;
  }

  private tunnelDropPercent(sliceNumber: number, ifbs: Devices, tunnels: Devices, wans: Devices): number | undefined {
    const classId = classIds.slice(sliceNumber);
    return percentOverAll([
      this.dropShare(ifbs),
      this.dropShare(tunnels),
      droppedShare(tunnels.flatMap((device) => this.engineGrowth(device) ?? [])),
      this.dropShare([allWansIfb], classId),
      this.dropShare(wans, classId),
    ]);
  }

  private downloadIfb(wan: DeviceName): DeviceName | undefined {
    const number = this.site.multiWan.wans.find(({ device }) => device === wan)?.number;
    return number === undefined ? undefined : ifbName("down", number);
  }

  private dropShare(devices: Devices, classId?: number): number | undefined {
    return droppedShare(this.growth(devices, classId));
  }

  private engineGrowth(device: DeviceName | undefined): Passage | undefined {
    const [before, now] = [this.older.engines.get(device), this.newer.engines.get(device)];
    // A tunnel that is made anew counts from 0.
    if (!now || !before || before.sentPackets > now.sentPackets || before.drops > now.drops) return now;
    return { sentPackets: now.sentPackets - before.sentPackets, drops: now.drops - before.drops };
  }

  /** For one class of each device, or for all. The backlog is the newer reading's. */
  private growth(devices: Devices, classId?: number): Growth[] {
    const grown: Growth[] = [];
    for (const name of devices) {
      const index = (name && (this.network.devices.get(name) ?? this.network.ifbs?.get(name))?.index) ?? -1;
      for (const [id, now] of this.newer.queues.get(index) ?? []) {
        if (classId !== undefined && id !== classId) continue;
        const before = this.older.queues.get(index)?.get(id);
        // A queue that is made anew counts from 0. The counts of packets have 32 bits, and wrap.
        const base = before && before.sentBytes <= now.sentBytes && before.drops <= now.drops ? before : undefined;
        grown.push({
          sentBytes: now.sentBytes - (base?.sentBytes ?? 0),
          sentPackets: (now.sentPackets - (base?.sentPackets ?? 0)) >>> 0,
          drops: now.drops - (base?.drops ?? 0),
          backlogBytes: now.backlogBytes,
          hadBacklog: (base?.backlogBytes ?? 0) > 0,
        });
      }
    }
    return grown;
  }
}
