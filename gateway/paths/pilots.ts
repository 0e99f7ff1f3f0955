import { KernelError } from "../../native/errors/failure.ts";
import type { Network } from "../../native/net/network.ts";
import { readPacketCounts, type PacketCounts } from "../../native/netlink/counters.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { mostBurstBytes } from "../../tc/plan.ts";
import { readClassStats } from "../../tc/stats.ts";
import { classIds } from "../../tc/tree.ts";
import type { StoredKeys } from "../credentials/keyring.ts";
import { Keyrings } from "../credentials/keyrings.ts";
import { pushesOf } from "../engines/pushes.ts";
import type { DesiredTunnel, Tunnels } from "../engines/tunnels.ts";
import type { Site } from "../site/site.ts";
import type { Path } from "../slices/model.ts";
import { pathMark, pathsByGateway } from "../slices/numbers.ts";
import type { Heading } from "../slices/steering.ts";
import type { StateFile } from "../store/state-file.ts";
import type { Course } from "./course.ts";
import type { QueueState } from "./path-watch.ts";
import { Pilot, type PilotHost } from "./pilot.ts";
import type { Uplink, Uplinks } from "./uplinks.ts";

/** How often the devices' counters are read, which is how closely the start of a silence, or of traffic, is known. */
const tickMs = { doubt: 10, busy: 50, idle: 100 } as const;

export interface PilotsParts {
  socket: NetlinkSocket;
  tunnels: Tunnels;
  /** By gateway. */
  keys: StateFile<ReadonlyMap<string, StoredKeys>>;
  isRetiring(path: Path): boolean;
  /** Something that is steered or reported has changed. */
  onChange(): void;
}

/** Keeps a pilot for each gateway that runs, and gives them all one clock and one reading of the counters. */
export class Pilots {
  private pilots = new Map<string, Pilot>();
  private held: { site: Site; network: Network; uplinks: Uplinks } | undefined;
  private wanReturns = 0;
  private readonly beat = new Alarm(() => this.tick(true));
  private readonly offBeat = new Alarm(() => this.tick(false));
  private readonly rings: Keyrings;
  private saved: string | undefined;
  private readonly host: PilotHost = {
    tunnelReport: ({ key }) => this.parts.tunnels.report(key),
    isRetiring: (path) => this.parts.isRetiring(path),
    queues: (path, uplink) => this.queues(path, uplink),
    socketMark: (path) => (this.held ? pathMark(this.held.site.claim, path).value : 0),
    onNews: () => this.offBeat.ringBy(0),
  };

  constructor(private readonly parts: PilotsParts) {
    this.rings = new Keyrings(parts.keys.value);
  }

  get headings(): Heading[] {
    return [...this.pilots.values()].flatMap((pilot) =>
      pilot.courses.map((course) => ({
        path: course.path,
        uplink: pilot.uplinkOf(course),
        isActive: course === pilot.active,
        mtu: pilot.mtu,
      })),
    );
  }

  of(gatewayKey: string): Pilot | undefined {
    return this.pilots.get(gatewayKey);
  }

  courseOf({ gatewayKey, key }: Path): Course | undefined {
    return this.of(gatewayKey)?.courses.find(({ path }) => path.key === key);
  }

  /** Takes in the site as it now is, and decides. Call `act` once the kernel has the routes. */
  follow(site: Site, network: Network, uplinks: Uplinks): void {
    const nowMs = performance.now();
    const before = this.held?.uplinks.online ?? uplinks.online;
    if (uplinks.online.some((number) => !before.includes(number))) this.wanReturns++;
    this.held = { site, network, uplinks };
    const around = { options: site.pathOptions, uplinks, network, wanReturns: this.wanReturns };
    const former = this.pilots;
    this.pilots = new Map();
    // This comes first, so that a gateway that returns does not take up keys whose time ran out meanwhile.
    this.rings.expire(new Set(site.gateways.map(({ key }) => key)), Date.now(), site.keyOptions.keepOldMs);
    for (const { key, readiness } of site.gateways) {
      const paths = pathsByGateway(site.paths).get(key) ?? [];
      if (readiness.state !== "ready" || paths.length === 0) continue;
      const { role, local, remote, profile } = readiness.pairing;
      const owner = [role, local.gatewayName, remote.gatewayName].join(" ");
      const kept = former.get(key);
      const ring = this.rings.open(key, owner, profile);
      const pilot = kept?.ring === ring ? kept : new Pilot(ring, around, this.host);
      const ports = paths.map(({ port }) => port);
      ring.follow(profile, ports, Date.now());
      pilot.follow(paths, around, nowMs);
      this.pilots.set(key, pilot);
    }
    for (const [key, pilot] of former) if (this.pilots.get(key) !== pilot) pilot.follow([], around, nowMs);
    this.review([...this.pilots.values()], this.readCounts(), nowMs);
  }

  /** Probes, and starts, redials and ends tunnels. A path that has moved must have its rule by now. */
  act(): void {
    this.probe(performance.now());
    this.parts.tunnels.run(new Map([...this.pilots.values()].flatMap((pilot) => this.ordersOf(pilot))));
  }

  /** A write that waits for the disk, and so comes last. */
  save(): void {
    const { keys } = this.parts;
    const { outline } = this.rings;
    if (outline !== this.saved || keys.problem) keys.save(this.rings.stored);
    this.saved = outline;
  }

  stop(): void {
    for (const alarm of [this.beat, this.offBeat]) alarm.stop();
    for (const { courses } of this.pilots.values()) for (const { watch } of courses) watch.connect(undefined, 0);
    this.held = undefined;
  }

  /** On the beat, every pilot that is not at rest is reviewed. Between beats, only those that cannot wait. */
  private tick(isBeat: boolean): void {
    const nowMs = performance.now();
    if (!this.held) return;
    const counts = this.readCounts();
    const due = [...this.pilots.values()].filter((pilot) =>
      isBeat ? !pilot.isAtRest(counts, nowMs) : pilot.hasNews || pilot.isOwed(nowMs),
    );
    if (!this.review(due, counts, nowMs)) return this.probe(nowMs);
    // Steering probes once the kernel has the change. If it fails before that, the clock must still go on.
    this.beat.ringBy(nowMs + tickMs.busy);
    this.parts.onChange();
  }

  private readCounts(): ReadonlyMap<number, PacketCounts> {
    const counts = this.pilots.size > 0 ? this.unlessRefused(() => readPacketCounts(this.parts.socket)) : undefined;
    return counts ?? new Map();
  }

  /** Returns whether anything was decided anew. */
  private review(pilots: readonly Pilot[], counts: ReadonlyMap<number, PacketCounts>, nowMs: number): boolean {
    const keepMs = this.held?.site.keyOptions.keepOldMs;
    const changed = pilots.filter((pilot) => {
      const { ring } = pilot;
      if (ring.older.length > 0) ring.expire(Date.now(), keepMs);
      return pilot.review(counts, nowMs);
    });
    return changed.length > 0;
  }

  private probe(nowMs: number): void {
    const pilots = [...this.pilots.values()];
    if (pilots.length === 0) return;
    for (const pilot of pilots) pilot.probe(nowMs);
    const isUrgent = pilots.some(({ courses }) => courses.some(({ watch }) => watch.isUrgent(nowMs)));
    const busyMs = Math.min(tickMs.busy, this.held?.site.pathOptions.probeIntervalMs ?? Infinity);
    this.beat.ringBy(nowMs + (isUrgent ? busyMs : tickMs.idle));
    if (isUrgent && pilots.some((pilot) => pilot.isOwed(nowMs))) this.offBeat.ringBy(nowMs + tickMs.doubt);
  }

  private ordersOf({ courses, ring }: Pilot): [string, DesiredTunnel][] {
    return courses.flatMap((course): [string, DesiredTunnel][] => {
      const { path, placement } = course;
      const { role, protocol, local, remote } = path.pairing;
      const live = this.held?.network.devices.get(path.device);
      course.isRestarting = false;
      if (!this.held || !live?.isTun) return [];
      const seat = {
        device: path.device,
        deviceIndex: live.index,
        port: path.port,
        mark: pathMark(this.held.site.claim, path).value,
        renegotiateSeconds: this.held.site.keyOptions.renegotiateSeconds,
        pushes: pushesOf(path.pairing, path.slice.shortKeepalive === true),
      };
      const spec = { role, protocol, local, remote, profile: ring.setOf(path.port).profile, ...seat };
      const dial = placement.place && { address: placement.place.address, count: placement.dials };
      const uploadKbps = course.uplink(this.held.uplinks)?.wan?.uploadKbps;
      return [[path.key, { spec, dial, burstBytes: mostBurstBytes(path.slice, this.held.site.slices, uploadKbps) }]];
    });
  }

  private queues({ device, slice }: Path, uplink: Uplink | undefined): QueueState {
    const read = (name: Uplink["device"], id: number): QueueState => {
      const index = name && this.held?.network.devices.get(name)?.index;
      const stats = index ? this.unlessRefused(() => readClassStats(this.parts.socket, index, id).get(id)) : undefined;
      return stats ?? { drops: 0, backlogBytes: 0 };
    };
    const [lane, share] = [read(device, classIds.fast), read(uplink?.device, classIds.slice(slice.number))];
    return { drops: lane.drops + share.drops, backlogBytes: lane.backlogBytes + share.backlogBytes };
  }

  /** A reading that fails, as when a device goes meanwhile, is just not had this time. */
  private unlessRefused<Value>(read: () => Value): Value | undefined {
    try {
      return read();
    } catch (error) {
      if (!(error instanceof KernelError)) throw error;
      return undefined;
    }
  }
}
