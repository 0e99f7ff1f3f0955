import { wanKey } from "../../cnf/routing/wans.ts";
import type { PathNews } from "../../cnf/tracking/link.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { EchoSocket } from "../../native/sockets/echo.ts";
import type { Address } from "../../native/values/address.ts";
import { unlessRefused } from "../../native/values/refusal.ts";
import type { Course } from "../paths/course.ts";
import type { Pilots } from "../paths/pilots.ts";

/** A path and the key of the WAN that it is on. */
interface PlacedPath {
  course: Course;
  wan: string;
}

/** What is remembered of the paths of one WAN. */
interface History {
  /** The gateways whose paths were last up on it, and when. */
  last?: { gatewayKeys: string[]; upMs: number };
  hasHadPath: boolean;
  /** Since the last review, a peer has answered a ping by this WAN, or by the other. */
  heard: { here: boolean; elsewhere: boolean };
  restUntilMs: number;
  turn: number;
  /** Two sockets: on this WAN, and on the one that it is compared with. */
  pings?: { between: string; sockets: EchoSocket[] };
}

/** A few are enough, and a hub may have hundreds. */
const mostAsked = 3;
/** A path at full pace is heard more often than this. */
const freshMs = 150;
/** A path that is moved or given new keys is up again sooner. */
const lostAfterMs = 2000;
/** After a peer has answered by the WAN. */
const restMs = { usual: 2000, standby: 10_000 } as const;

/** What the site's paths tell of its WANs. It changes nothing about a path but the pace of its probes. */
export class PathEvidence {
  private readonly histories = new Map<string, History>();

  constructor(
    private readonly pilots: Pilots,
    private readonly bindingOf: (wan: string) => Binding | undefined,
  ) {}

  /** Whether a path on the WAN passes packets both ways. With `isUrgent` it must do so just now, and is probed for that. */
  vouchesFor(wan: string, isUrgent: boolean): boolean {
    const nowMs = performance.now();
    const own = this.upPaths().filter((path) => path.wan === wan);
    if (isUrgent) for (const { course } of own.slice(0, mostAsked)) course.watch.hurry(nowMs);
    return own.some(({ course: { watch, told } }) => {
      // Behind a full queue the answers are late. A peer that reports on the path would say so if nothing reached it.
      const isReached = !watch.isOwed(nowMs) || (told !== undefined && watch.isBusy(nowMs));
      return isReached && (!isUrgent || nowMs - watch.liveness.heardMs < freshMs);
    });
  }

  /** For a WAN whose probes stop at the next hop. Call it about twice a second. */
  newsOf(wan: string, { isWanted, isStandby }: { isWanted: boolean; isStandby: boolean }): PathNews {
    const nowMs = performance.now();
    const history = this.histories.get(wan) ?? {
      hasHadPath: false,
      heard: { here: false, elsewhere: false },
      restUntilMs: 0,
      turn: 0,
    };
    this.histories.set(wan, history);
    const { heard } = history;
    history.heard = { here: false, elsewhere: false };
    const all = this.upPaths();
    const own = all.filter((path) => path.wan === wan);
    if (own.length > 0) history.last = { gatewayKeys: own.map(({ course }) => course.path.gatewayKey), upMs: nowMs };
    history.hasHadPath ||= own.length > 0;
    if (heard.here) history.restUntilMs = nowMs + (isStandby ? restMs.standby : restMs.usual);
    const pathsAreElsewhere = own.length === 0 && all.length > 0;
    // A WAN that has never had a path and carries nothing may just not lead to the peers.
    const isAsking = history.hasHadPath || isWanted || history.pings !== undefined;
    this.pingPeer(wan, history, pathsAreElsewhere && isAsking && nowMs >= history.restUntilMs ? all : []);
    return {
      isAnswered: own.length > 0 || heard.here,
      pathsAreElsewhere,
      hasLostPath: this.takeLoss(history, all, nowMs),
      peerAnswersElsewhere: heard.elsewhere,
    };
  }

  /** Forgets the WANs that are not listed. */
  keep(wans: readonly string[]): void {
    for (const [wan, history] of this.histories) {
      if (wans.includes(wan)) continue;
      this.pingPeer(wan, history, []);
      this.histories.delete(wan);
    }
  }

  private upPaths(): PlacedPath[] {
    return this.pilots.headings.flatMap(({ path, uplink }) => {
      const course = this.pilots.courseOf(path);
      return course?.isUp && uplink?.wan ? { course, wan: wanKey(uplink.wan) } : [];
    });
  }

  /** True once, when the WAN's last path has stayed down though its gateway has been up elsewhere since before. */
  private takeLoss(history: History, up: readonly PlacedPath[], nowMs: number): boolean {
    const { last } = history;
    if (!last || nowMs - last.upMs < lostAfterMs) return false;
    history.last = undefined;
    return up.some(
      ({ course: { path, watch } }) =>
        last.gatewayKeys.includes(path.gatewayKey) &&
        (watch.liveness.upSinceMs ?? Infinity) <= last.upMs &&
        this.pilots.of(path.gatewayKey)?.courses.some(({ isUp }) => !isUp),
    );
  }

  /**
   * Pings an address at which one of `working` reaches its peer, both by that path's WAN and by this one. That tells a
   * fault of this WAN from one of the peer's other address. Only a client knows such an address.
   */
  private pingPeer(wan: string, history: History, working: readonly PlacedPath[]): void {
    const dialled = working.filter(({ course }) => course.placement.place);
    // The peers take turns, as one of them may be out of this WAN's reach.
    const onOneWan = dialled.filter((one) => one.wan === dialled[0]?.wan);
    const path = onOneWan[history.turn++ % Math.max(1, onOneWan.length)];
    const address: Address | undefined = path?.course.placement.place?.address;
    const bindings = path ? [wan, path.wan].flatMap((key) => this.bindingOf(key) ?? []) : [];
    const between = JSON.stringify(bindings);
    if (history.pings?.between !== between) {
      for (const socket of history.pings?.sockets ?? []) socket.close();
      const sockets = bindings.flatMap((binding) => unlessRefused(() => new EchoSocket(binding, 8)) ?? []);
      history.pings = path && { between, sockets };
    }
    const [here, elsewhere] = history.pings?.sockets ?? [];
    if (!address || !here || !elsewhere) return;
    here.send(address, address, () => (history.heard.here = true));
    elsewhere.send(address, address, () => (history.heard.elsewhere = true));
  }
}
