import { randomInt } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { Network } from "../../native/net/network.ts";
import type { PacketCounts } from "../../native/netlink/counters.ts";
import { pairIdOf, type Keyring } from "../credentials/keyring.ts";
import type { TunnelReport } from "../engines/engine.ts";
import type { PathOptions } from "../settings/paths.ts";
import type { Path } from "../slices/model.ts";
import { comparePaths } from "./comparison.ts";
import { Course } from "./course.ts";
import { Detour, detourContext } from "./detour.ts";
import { KeyChange, type KeyContext } from "./key-change.ts";
import { pacedFor } from "./options.ts";
import { PathWatch, type QueueState } from "./path-watch.ts";
import { pathIn, Peer } from "./peer.ts";
import type { Choices, Situation } from "./placement.ts";
import { bestPath, gatewayMtu, lastResort } from "./ranking.ts";
import { encodeReport, instanceCount, type Report } from "./report.ts";
import type { Uplink, Uplinks } from "./uplinks.ts";

/** What all of a site's pilots share. */
export interface DeviceInventory {
  options: PathOptions;
  uplinks: Uplinks;
  network: Network;
  /** How often one of our WANs has come back. */
  wanReturns: number;
}

export interface PilotHost {
  tunnelReport(path: Path): TunnelReport;
  /** The hub has asked for traffic to leave it. */
  isRetiring(path: Path): boolean;
  queues(path: Path, uplink: Uplink | undefined): QueueState;
  socketMark(path: Path): number;
  /** Something has happened between two ticks. */
  onNews(): void;
}

/** Something that is done to a path that works, and is best done once nothing is on it. */
interface Errand {
  course: Course;
  needsDrain: boolean;
  run(): void;
}

/** Beside two round trips: for what is queued at either end. */
const drainMs = 100;
/** With nothing to do and nothing but probes passing, it still looks this often for what only time brings. */
const restMs = 1000;

function phaseOf(tunnel: TunnelReport): Situation["tunnel"] {
  if (tunnel.state === "connected") return "connected";
  return tunnel.isStarting ? "starting" : tunnel.isAnswered ? "answering" : "dialling";
}

/** Decides for one gateway which path carries its traffic, where each path runs, and with which keys. */
export class Pilot {
  courses: Course[] = [];
  active: Course | undefined;
  /** How often traffic has left a path because it failed. */
  failovers = 0;
  /** Something has happened since the last review. */
  hasNews = false;
  readonly peer = new Peer();
  /** Only for a client whose paths all share a WAN. */
  detour: Detour | undefined;
  private readonly instance = randomInt(instanceCount);
  private readonly keys: KeyChange;
  /** The last path that was active and up. */
  private carrier: Course | undefined;
  private drain: { course: Course; emptySinceMs: number } | undefined;
  private restUntilMs = 0;
  private decided = "";
  private said: { serial: number; payload: Buffer } = { serial: 0, payload: Buffer.alloc(0) };

  constructor(
    readonly ring: Keyring,
    private around: DeviceInventory,
    private readonly host: PilotHost,
  ) {
    this.keys = new KeyChange(ring);
  }

  get mtu(): number {
    return gatewayMtu(this.courses, this.active);
  }

  follow(paths: readonly Path[], around: DeviceInventory, nowMs: number): void {
    const former = new Map(this.courses.map((course) => [course.path.key, course]));
    const wansChanged = !isDeepStrictEqual(around.uplinks.online, this.around.uplinks.online);
    this.around = around;
    this.courses = paths.map((path) => {
      const course = former.get(path.key) ?? this.newCourse(path);
      former.delete(path.key);
      const rateKbps = Math.min(
        path.slice.qos.ceilingKbps || Infinity,
        this.uplinkOf(course)?.wan?.uploadKbps ?? Infinity,
      );
      Object.assign(course.watch, { path, options: pacedFor(around.options, rateKbps) });
      if (wansChanged) course.watch.hurry(nowMs);
      return course;
    });
    for (const gone of former.values()) {
      gone.watch.connect(undefined, nowMs);
      if (gone === this.carrier) this.carrier = undefined;
    }
  }

  uplinkOf(course: Course): Uplink | undefined {
    return course.uplink(this.around.uplinks);
  }

  /** The WAN that a client's path has while all is well. */
  homeOf(course: Course): Uplink | undefined {
    const [number] = this.choicesOf(course).online;
    return this.around.uplinks.all.find((uplink) => uplink.number === number);
  }

  /** Whether a review would find all as the last one left it. */
  isAtRest(counts: ReadonlyMap<number, PacketCounts>, nowMs: number): boolean {
    return nowMs < this.restUntilMs && !this.hasNews && this.courses.every(({ watch }) => watch.isQuiet(counts, nowMs));
  }

  /** A verdict on a path may be near. */
  isOwed(nowMs: number): boolean {
    return this.courses.some(({ watch }) => watch.isOwed(nowMs));
  }

  /** Returns whether anything that is steered or reported has changed. */
  review(counts: ReadonlyMap<number, PacketCounts>, nowMs: number): boolean {
    this.hasNews = false;
    this.followKeys(nowMs);
    const wereUp = this.courses.filter(({ isUp }) => isUp);
    for (const course of this.courses) this.observe(course, counts, nowMs);
    for (const course of wereUp.filter(({ isUp }) => !isUp)) this.onFailure(course, nowMs);
    // By the time that the path is given up, it is known whether the others work.
    if (this.active?.watch.isBusy(nowMs) && this.active.watch.liveness.isInDoubt(nowMs)) this.hurry(nowMs);
    if (this.courses.some(({ watch }) => watch.isSwamped(nowMs))) this.hurry(nowMs);
    this.compare(nowMs);

    for (const course of this.courses.filter(({ path }) => path.pairing.role === "Client"))
      this.place(course, nowMs, (situation) => course.placement.review(nowMs, this.choicesOf(course), situation));
    this.keys.review(nowMs, this.keyContext(nowMs));
    this.followKeys(nowMs);
    this.runErrand(nowMs);
    this.followKeys(nowMs);
    this.chooseActive(nowMs);
    this.checkStalls(nowMs);
    this.tell(nowMs);

    const { courses, ring, decided } = this;
    const isContent = courses.every((course) => course.standing(nowMs) === "good");
    this.restUntilMs = isContent ? nowMs + restMs : 0;
    const states = courses.map(
      (course) =>
        `${course.standing(nowMs)} ${course.placement.moves} ${course.isRestarting} ${course.isAvoidedAtEitherEnd} ${course.defect?.kind ?? ""} ${course.stallCheck.stalledWays.length}`,
    );
    const troubles = [ring.older.length, this.peer.duplicate(nowMs), this.detour?.avoided.length];
    this.decided = [this.active?.path.port, this.mtu, this.peer.kind, ...troubles, ...states].join();
    return this.decided !== decided;
  }

  probe(nowMs: number): void {
    // Word of a carrier's return can come after the carrier. A path that rose meanwhile would fall again, as a flap.
    for (const course of this.courses)
      if (!this.isCutOff(course)) course.watch.probe(nowMs, this.isMeteredAtEitherEnd(course));
  }

  private newCourse(path: Path): Course {
    const course: Course = new Course(
      new PathWatch(path, this.around.options, {
        payload: () => this.said.payload,
        onPayload: (payload) => this.hearPeer(payload, performance.now()),
        onNews: () => this.onNews(),
        isPeerLoaded: () => course.told?.loaded === true,
        queues: () => this.host.queues(course.path, this.uplinkOf(course)),
        socketMark: () => this.host.socketMark(course.path),
      }),
    );
    return course;
  }

  private onNews(): void {
    this.hasNews = true;
    this.host.onNews();
  }

  /** A swamped path is silent though it works, so the peer's word, which comes by another, stands in for its packets. */
  private hearPeer(payload: Buffer, nowMs: number): void {
    if (this.peer.hear(payload, nowMs)) this.onNews();
    for (const { path, watch } of this.courses)
      if (watch.isUp && pathIn(this.peer.lastReport, path.port)?.swamped) watch.liveness.hear(nowMs);
  }

  private isMetered(course: Course): boolean {
    return this.uplinkOf(course)?.wan?.metered === true;
  }

  private isMeteredAtEitherEnd(course: Course): boolean {
    return this.isMetered(course) || pathIn(this.peer.lastReport, course.path.port)?.metered === true;
  }

  private isCutOff(course: Course): boolean {
    return this.uplinkOf(course)?.isUsable === false;
  }

  private hurry(nowMs: number, atOnce: boolean = false): void {
    for (const { watch } of this.courses) watch.hurry(nowMs, atOnce);
  }

  private observe(course: Course, counts: ReadonlyMap<number, PacketCounts>, nowMs: number): void {
    const { watch, path } = course;
    course.tunnel = course.isRestarting ? { state: "connecting" } : this.host.tunnelReport(path);
    const device = course.tunnel.state === "connected" ? this.around.network.devices.get(path.device) : undefined;
    watch.connect(device?.index, nowMs);
    watch.observe(counts, nowMs, course.told !== undefined && course.isUp);
    course.followWay(this.around.uplinks);
    if (watch.isUp && this.isCutOff(course)) watch.fall(nowMs, true);
    const { upSinceMs } = watch.liveness;
    if (upSinceMs !== undefined) this.peer.reckon(watch.connectedMs, upSinceMs, nowMs);
    course.hear(pathIn(this.peer.report(nowMs), path.port), nowMs);
  }

  /** Paths that share a WAN and have fallen silent together go together, without each waiting out its own time. */
  private onFailure(failed: Course, nowMs: number): void {
    this.hurry(nowMs);
    if (!failed.watch.isConnected) return;
    for (const { watch } of this.courses.filter((course) => this.uplinkOf(course) === this.uplinkOf(failed)))
      if (watch.isUp && watch.liveness.isInDoubt(nowMs)) watch.fall(nowMs, true);
  }

  private compare(nowMs: number): void {
    const { courses } = this;
    const candidates = courses
      .filter(({ isUp }) => isUp)
      .map((course) => {
        const { watch } = course;
        const {
          loss,
          mtu,
          narrowness,
          liveness: { roundTripMs },
        } = watch;
        return {
          course,
          loss,
          mtu,
          narrowness,
          roundTripMs,
          isMetered: this.isMeteredAtEitherEnd(course),
          isBusy: watch.isBusy(nowMs),
        };
      });
    const { avoided, examined } = comparePaths(candidates, nowMs);
    for (const course of courses) course.isAvoided = avoided.some((one) => one.course === course);
    for (const { course } of examined) course.watch.examine(nowMs);

    const sharesWan =
      courses[0]?.path.pairing.role === "Client" && (courses.length === 1 || this.peer.kind === "stock");
    this.detour = sharesWan ? (this.detour ?? new Detour()) : undefined;
    this.detour?.review(detourContext(courses, this.around.uplinks), nowMs);
  }

  private choicesOf(course: Course): Choices {
    const { kind, lastReport } = this.peer;
    return course.choices(this.around.uplinks, kind === "stock", lastReport?.wanReturns, this.detour?.wanted);
  }

  private coverOf(course: Course): Course[] {
    return this.courses.filter((other) => other !== course && other.isUp);
  }

  private situationOf(course: Course, nowMs: number): Situation {
    const { tunnel, path, watch, isUp } = course;
    const cover = this.coverOf(course);
    return {
      isUp,
      tunnel: phaseOf(tunnel),
      connectedMs: watch.connectedMs,
      floats: path.pairing.protocol === "udp",
      isCovered: cover.some((other) => !other.watch.liveness.isInDoubt(nowMs)),
      canDrain: this.peer.kind === "slicegate" && cover.length > 0,
      roundTripMs: Math.max(watch.liveness.roundTripMs, this.uplinkOf(course)?.roundTripMs ?? 0),
    };
  }

  /** Runs something that may move the path, and sees to what follows from a move. */
  private place(course: Course, nowMs: number, action: (situation: Situation) => void): void {
    const { moves, dials } = course.placement;
    action(this.situationOf(course, nowMs));
    if (course.placement.dials !== dials) course.restart(nowMs);
    if (course.placement.moves !== moves) course.watch.move(nowMs, this.uplinkOf(course)?.roundTripMs ?? 0);
  }

  /** Restarts each path that the ring has given other keys, so that its old session is not taken for proof of them. */
  private followKeys(nowMs: number): void {
    for (const course of this.courses) {
      const keys = this.ring.setOf(course.path.port);
      if (course.keys && course.keys !== keys) course.restart(nowMs);
      course.keys = keys;
    }
  }

  private keyContext(nowMs: number): KeyContext {
    return {
      role: this.courses[0]?.path.pairing.role ?? "Client",
      paths: this.courses.map((course) => ({
        port: course.path.port,
        isUp: course.isUp,
        isRising: course.isRising(nowMs),
        isOldAtPeer: course.told?.oldKeys === true,
      })),
      peerPairId: this.peer.report(nowMs)?.pairId,
    };
  }

  private errands(nowMs: number): Errand[] {
    const port = this.keys.due(nowMs, this.keyContext(nowMs));
    return this.courses.flatMap((course): Errand[] => {
      if (course.path.port === port)
        return [
          {
            course,
            needsDrain: this.coverOf(course).length > 0,
            run: () => this.keys.change(port, nowMs),
          },
        ];
      if (!course.placement.place) return [];
      const situation = this.situationOf(course, nowMs);
      const home = course.placement.homeward(nowMs, this.choicesOf(course), situation);
      if (!home) return [];
      const run = (): void => this.place(course, nowMs, () => course.placement.goHome(home, nowMs, situation));
      return [{ course, needsDrain: situation.canDrain, run }];
    });
  }

  /** One path at a time is drained: both ends move their traffic off it, and only then is it touched. */
  private runErrand(nowMs: number): void {
    const errands = this.errands(nowMs);
    for (const errand of errands.filter(({ needsDrain }) => !needsDrain)) errand.run();
    const isReady = ({ course }: Errand): boolean =>
      course === this.drain?.course ||
      this.coverOf(course).some((other) => ["good", "poor"].includes(other.standing(nowMs)));
    const waiting = errands.filter((errand) => errand.needsDrain && isReady(errand));
    const errand = waiting.find(({ course }) => course === this.drain?.course) ?? waiting.at(-1);
    if (errand?.course !== this.drain?.course) this.drain = errand && { course: errand.course, emptySinceMs: nowMs };

    if (errand && this.drain) {
      const { course } = errand;
      if (course === this.active || course.told?.active) this.drain.emptySinceMs = nowMs;
      else if (nowMs - this.drain.emptySinceMs > drainMs + 2 * course.watch.liveness.roundTripMs) {
        errand.run();
        this.drain = undefined;
      }
    }
    for (const course of this.courses)
      course.isLeaving = course === this.drain?.course || this.host.isRetiring(course.path);
  }

  private chooseActive(nowMs: number): void {
    const best = bestPath(this.courses, this.around.uplinks, nowMs);
    this.active = best ?? lastResort(this.courses, this.active);
    if (!best) return;
    if (this.carrier !== best && this.carrier?.hasFailed(nowMs)) this.failovers++;
    this.carrier = best;
  }

  /** A stock peer sends on every path, so it has no spare one. */
  private checkStalls(nowMs: number): void {
    const { active, peer, around } = this;
    const isCarried = peer.kind === "slicegate" && active?.isUp === true;
    for (const course of this.courses)
      course.checkStall(around.uplinks, isCarried && course !== active && !course.told?.active, nowMs);
  }

  private tell(nowMs: number): void {
    const report: Report = {
      wanReturns: this.around.wanReturns,
      pairId: pairIdOf(this.ring.newest.profile),
      paths: this.courses.map((course) => ({
        port: course.path.port,
        standing: course.reportedStanding(nowMs),
        active: course === this.active,
        // A path that is down tries one WAN after another, which is no news to the peer.
        metered: course.isUp && this.isMetered(course),
        cost: course.isUp ? course.ownCost(this.around.uplinks) : 0,
        loaded: course.watch.isLoaded(nowMs),
        swamped: course.watch.isSwamped(nowMs),
        oldKeys: this.ring.setOf(course.path.port) !== this.ring.newest,
      })),
      sender: { instance: this.instance, hearsTwins: this.peer.twins.areHeard(nowMs) },
    };
    if (encodeReport(report, this.said.serial).equals(this.said.payload)) return;
    const serial = this.said.serial + 1;
    this.said = { serial, payload: encodeReport(report, serial) };
    this.hurry(nowMs, true);
  }
}
