import { detectionMs } from "../../cnf/tracking/options.ts";
import { unlessRefused } from "../../native/errors/failure.ts";
import type { Problem } from "../../native/errors/problem.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { readDeviceCounters, readPacketCounts, type DeviceCounters } from "../../native/netlink/counters.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { everySecond } from "../../native/timers/beat.ts";
import { readQueueCounts } from "../../tc/queue-counts.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import { HistoryFile } from "../history/history-file.ts";
import { Recorder } from "../history/recorder.ts";
import { reportHistory, type HistoryQuery } from "../history/report.ts";
import type { EventLog } from "../status/events.ts";
import { addLoad, type ObservedLoad } from "../status/load.ts";
import { QueueLoad, type QueueReading } from "../status/queue-load.ts";
import type { History, Status } from "../status/types.ts";
import { linkSamples, type Measured } from "./link-samples.ts";
import type { SiteState } from "./site-state.ts";
import type { Steerer } from "./steerer.ts";
import { TrafficProbes } from "./traffic-probes.ts";

/** A sample covers the whole site, so a large one is sampled less often. */
const period = { leastSeconds: 2, mostSeconds: 10, gatewaysPerSecond: 12 } as const;
/** The status' drop shares cover at least this long. */
const dropWindowMs = 4000;

export interface SamplerParts {
  historyFolder: string;
  state: SiteState;
  steerer: Steerer;
  tunnels: Tunnels;
  socket: NetlinkSocket;
  events: EventLog;
  /** `problems` has changed. */
  onProblems(): void;
}

/** Measures the WANs and gateways every few seconds, for the history and for the status' figures of load. */
export class Sampler {
  private readonly recorder: Recorder;
  private readonly file: HistoryFile;
  private readonly probes = new TrafficProbes((path) => this.parts.steerer.paths.pathState(path));
  /** Oldest first. */
  private readonly readings: QueueReading[] = [];
  private counted: { atMs: number; devices: Map<number, DeviceCounters> | undefined } = { atMs: 0, devices: undefined };
  private seconds = 0;
  private toldProblem: string | undefined;
  private stopTicks: (() => void) | undefined;

  constructor(private readonly parts: SamplerParts) {
    const { events, historyFolder } = parts;
    const clock = { nowMs: () => performance.now(), wallMs: () => Date.now() };
    this.recorder = new Recorder(clock, (event) => events.qualityChanged(event));
    this.file = new HistoryFile(historyFolder, this.recorder);
    events.subscribe(() => events.recent.slice(-1).forEach((event) => this.recorder.note(event)));
  }

  get problems(): Problem[] {
    return this.file.problems;
  }

  start(): void {
    void this.file.save();
    this.stopTicks = everySecond(() => this.tick());
  }

  /** Call this before the tunnels are stopped, or that would be recorded as their outage. */
  stop(): void {
    this.stopTicks?.();
    this.stopTicks = undefined;
    this.probes.stop();
    this.file.close();
  }

  /** Takes in a status that may have a change of state. */
  observe(status: Status): void {
    const { wans } = this.parts.state.shown.multiWan;
    // Until the first pass has applied the site, nothing is probed.
    if (this.stopTicks && this.parts.state.applied)
      this.recorder.observe(
        status,
        wans.map(({ tracking }) => detectionMs(tracking)),
      );
  }

  history(query: HistoryQuery): Promise<History> {
    return reportHistory(this.recorder, query);
  }

  /** Adds the figures of load to a status that has just been built from `gateways`. */
  addLoad(status: Status, gateways: ObservedLoad["gateways"]): void {
    const now = this.readQueues();
    addLoad(status, this.loadBetween(this.readings[0] ?? now, now, gateways));
  }

  private tick(): void {
    const wanted = Math.ceil(this.parts.state.shown.gateways.length / period.gatewaysPerSecond);
    const periodSeconds = Math.min(period.mostSeconds, Math.max(period.leastSeconds, wanted));
    if (this.parts.state.applied && this.seconds++ % periodSeconds === 0) this.sample();
    void this.file.saveIfDue();
    const { toldProblem } = this;
    this.toldProblem = this.problems[0]?.message;
    if (this.toldProblem !== toldProblem) this.parts.onProblems();
  }

  private sample(): void {
    const { readings, parts } = this;
    const { steerer, state } = parts;
    const now = this.readQueues();
    const load = this.loadBetween(readings.at(-1) ?? now, now, steerer.paths.gatewayStates());
    if (now) readings.push(now);
    while (now && readings[1] && now.atMs - readings[1].atMs >= dropWindowMs) readings.shift();
    const health = steerer.health(state.network);
    this.recorder.sample(linkSamples({ monitor: steerer.monitor, health, ratesOf: this.readRates(), ...load }));
    const paths = [...load.gateways.values()].flatMap((gateway) => gateway.paths);
    this.probes.follow(paths, state.network);
  }

  private readQueues(): QueueReading | undefined {
    return unlessRefused(() => ({
      atMs: performance.now(),
      queues: readQueueCounts(this.parts.socket),
      engines: this.readEngines(),
    }));
  }

  /** Where some engine has a queue, the other tunnels count as passing all, so that a slice's share is of all its packets. */
  private readEngines(): QueueReading["engines"] {
    const { state, tunnels, socket } = this.parts;
    const statuses = state.shown.paths.map((path) => ({ device: path.device, ...tunnels.engineStatus(path) }));
    const others = statuses.filter(({ queueDrops }) => queueDrops === undefined);
    if (others.length === statuses.length) return new Map();
    const counts = others.length > 0 ? readPacketCounts(socket) : undefined;
    const sentBy = (device: DeviceName): number =>
      counts?.get(state.network.devices.get(device)?.index ?? -1)?.sent ?? 0;
    return new Map(
      statuses.map(({ device, queuePassed, queueDrops: drops = 0 }) => [
        device,
        { sentPackets: queuePassed ?? sentBy(device), drops },
      ]),
    );
  }

  private loadBetween(
    older: QueueReading | undefined,
    newer: QueueReading | undefined,
    gateways: ObservedLoad["gateways"],
  ): ObservedLoad {
    const { shown: site, network } = this.parts.state;
    return {
      site,
      gateways,
      queues: older && newer && new QueueLoad(older, newer, site, network),
      trafficRoundTripMs: (path) => this.probes.roundTripMs(path),
    };
  }

  /** Reads the devices' counters. The result gives rates since the last call. */
  private readRates(): Measured["ratesOf"] {
    const { socket, state } = this.parts;
    const before = this.counted;
    const now = (this.counted = { atMs: performance.now(), devices: unlessRefused(() => readDeviceCounters(socket)) });
    return (names) => {
      const pairs = names.flatMap((name) => {
        const index = state.network.devices.get(name)?.index ?? -1;
        const [older, newer] = [before.devices?.get(index), now.devices?.get(index)];
        return older && newer ? { older, newer } : [];
      });
      const kbps = (counter: keyof DeviceCounters): number =>
        pairs.reduce((sum, { older, newer }) => sum + 8 * Math.max(0, newer[counter] - older[counter]), 0) /
        (now.atMs - before.atMs);
      return pairs.length > 0 ? { sentKbps: kbps("sentBytes"), receivedKbps: kbps("receivedBytes") } : {};
    };
  }
}
