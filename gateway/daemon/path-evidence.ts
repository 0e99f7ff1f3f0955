import { wanKey } from "../../cnf/routing/wans.ts";
import type { PathObservation, PathQuestion } from "../../cnf/tracking/link.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import type { PathManager } from "../paths/manager.ts";
import type { UpPath } from "../paths/state.ts";
import { PeerPings, type DialledPeer } from "./peer-pings.ts";

/** A path and the key of the WAN that it is on. */
interface PlacedPath {
  up: UpPath;
  wan: string;
}

/** What is remembered of the paths of one WAN. */
interface History {
  /** The gateways whose paths were last up on it, and when. */
  last?: { gatewayKeys: string[]; upMs: number };
  /** It has carried a path or a connection. No peer is pinged by a WAN that has not. */
  hasBeenUsed: boolean;
  pings: PeerPings;
}

/** A few are enough, and a hub may have hundreds. */
const mostAsked = 3;
/** A path at full pace is heard more often than this. */
const freshMs = 150;
/** A path that is moved or given new keys is up again sooner. */
const lostAfterMs = 2000;

function dialledBy({ up: { address }, wan }: PlacedPath): DialledPeer[] {
  return address ? [{ address, wan }] : [];
}

/** What the site's paths tell of its WANs. It changes nothing about a path but the pace of its probes. */
export class PathEvidence {
  private readonly histories = new Map<string, History>();

  constructor(
    private readonly paths: PathManager,
    private readonly bindingOf: (wan: string) => Binding | undefined,
  ) {}

  /** Whether a path on the WAN passes packets both ways. With `isUrgent` it must do so just now, and is probed for that. */
  vouchesFor(wan: string, isUrgent: boolean): boolean {
    const nowMs = performance.now();
    const own = this.upPaths().filter((path) => path.wan === wan);
    if (isUrgent) for (const { up } of own.slice(0, mostAsked)) this.paths.hurry(up.path);
    return own.some(({ up }) => up.isReachingPeer && (!isUrgent || nowMs - up.heardMs < freshMs));
  }

  /** For a WAN whose probes stop at the next hop. Call it about twice a second. */
  observe(wan: string, { hasRequests, hasReplies, isStandby }: PathQuestion): PathObservation {
    const nowMs = performance.now();
    const history = this.histories.get(wan) ?? { hasBeenUsed: false, pings: new PeerPings(wan, this.bindingOf) };
    this.histories.set(wan, history);
    const all = this.upPaths();
    const own = all.filter((path) => path.wan === wan);
    if (own.length > 0) history.last = { gatewayKeys: own.map(({ up }) => up.path.gatewayKey), upMs: nowMs };
    history.hasBeenUsed ||= own.length > 0 || hasRequests;
    const pathsAreElsewhere = own.length === 0 && all.length > 0;
    const peers = history.hasBeenUsed ? all.flatMap(dialledBy) : [];
    const heard = history.pings.review({ peers, pathsAreElsewhere, hasReplies, isStandby }, nowMs);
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
      history.pings.close();
      this.histories.delete(wan);
    }
  }

  private upPaths(): PlacedPath[] {
    return this.paths.upPaths().flatMap((up) => (up.uplink?.wan ? { up, wan: wanKey(up.uplink.wan) } : []));
  }

  /** True once, when the WAN's last path has stayed down though its gateway has been up elsewhere since before. */
  private takeLoss(history: History, placed: readonly PlacedPath[], nowMs: number): boolean {
    const { last } = history;
    if (!last || nowMs - last.upMs < lostAfterMs) return false;
    history.last = undefined;
    return placed.some(
      ({ up }) => last.gatewayKeys.includes(up.path.gatewayKey) && up.upSinceMs <= last.upMs && up.isGatewayDegraded,
    );
  }
}
