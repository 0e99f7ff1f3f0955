// What must hold in every run. The checks go by routes, tunnels, links and the disk, and not by what the daemons say.
import { isDeepStrictEqual } from "node:util";
import { handshakePacketBytes } from "../../gateway/engines/protocol.ts";
import type { PathDecision } from "../../gateway/slices/steering.ts";
import type { Site } from "./site.ts";
import { reaches } from "./wan.ts";
import type { World } from "./world.ts";

export type CheckName = "agreement" | "steadiness" | "reachability" | "key change" | "steering";

export class Violation extends Error {
  constructor(
    readonly check: CheckName,
    message: string,
  ) {
    super(`${check}: ${message}`);
  }
}

const sampleMs = 250;

/** How long each may go wrong without a break. All count from the last disturbance. */
export const limitsMs = {
  /** A report that is lost is repeated with the next probe, which on an idle metered path is 10 s later. */
  disagreement: 15_000,
  /** A client may have to dial four places, each for 10 s. */
  outage: 60_000,
  /** Each place must also be tried with each set of keys. */
  outageWithOldKeys: 300_000,
  /** Keys that failed are tried again after 10 minutes, and a lone path waits 5 for another. */
  keyChange: 17 * 60_000,
};

/**
 * After `settlingMs` without a disturbance, a site may change its route or lose its traffic only so often. The limit
 * leaves room for five tries of a broken home, at doubling intervals, and a change of keys. Each is two moves.
 */
export const flapping = { settlingMs: 60_000, windowMs: 300_000, mostMoves: 12 };

export class Checks {
  /** The worst that this run has seen, for comparing with the limits. */
  readonly worst = { disagreement: 0, outage: 0, outageWithOldKeys: 0, keyChange: 0, moves: 0 };
  private readonly lastedMs = { disagreement: 0, outage: 0, outageWithOldKeys: 0, keyChange: 0 };
  private disturbedMs = 0;
  private hasWorkingPath = false;
  private wasPassing = false;
  private readonly moves: { site: Site; routeChanges: number; timesMs: number[] }[];

  constructor(private readonly world: World) {
    this.moves = world.sites.map((site) => ({ site, routeChanges: 0, timesMs: [] }));
    world.scheduler.every(sampleMs, () => this.sample());
  }

  /** Steering writes a gateway only when the paths say that it has changed, so they must say so of every change. */
  compareDecisions(written: readonly PathDecision[], current: readonly PathDecision[]): void {
    const isSame = (one, other, field) =>
      field === "uplink" ? one.uplink?.number === other.uplink?.number : isDeepStrictEqual(one[field], other[field]);
    for (const [id, decision] of current.entries())
      for (const field in decision)
        if (!isSame(decision, written[id], field))
          this.fail("steering", `${field} of path ${id} has changed unwritten`);
  }

  private sample(): void {
    const { client, server, disturbedMs, brokenKeys } = this.world;
    if (disturbedMs !== this.disturbedMs) this.startOver();
    if (!client.daemon || !server.daemon || client.daemon.isStalled || server.daemon.isStalled) return;
    const isPassing = client.route?.delivers === true && server.route?.delivers === true;
    const hasOldKeys = client.storedKeySets > 1 || server.storedKeySets > 1;
    const isOutage = this.hasWorkingPath && !isPassing;
    const canChangeKeys = this.hasWorkingPath && client.secret === server.secret && !brokenKeys.has(client.secret);

    if (this.outlasts("disagreement", isPassing && client.route.port !== server.route.port))
      this.fail("agreement", `the client sends on ${client.route.port} and the server on ${server.route.port}`);
    if (this.outlasts("outage", isOutage && !hasOldKeys) || this.outlasts("outageWithOldKeys", isOutage))
      this.fail("reachability", "no traffic passes, though a path could work");
    if (this.outlasts("keyChange", canChangeKeys && hasOldKeys))
      this.fail("key change", "old keys are still there, though both ends have new ones that work");
    this.countMoves(isPassing);
  }

  private startOver(): void {
    this.disturbedMs = this.world.disturbedMs;
    this.hasWorkingPath = this.findWorkingPath();
    for (const moves of this.moves) moves.timesMs = [];
    for (const key of Object.keys(this.lastedMs)) this.lastedMs[key] = 0;
  }

  /** Whether some port passes a handshake and traffic between some two WANs, with next to no loss. */
  private findWorkingPath(): boolean {
    const { client, server, ports } = this.world;
    const [clientWans, serverWans] = [client, server].map(({ wans }) =>
      wans.filter(({ buffer, loss }) => !buffer && loss <= 0.02),
    );
    return ports.some((port) =>
      clientWans.some((own) =>
        serverWans.some(
          (other) => reaches(own, other, port, handshakePacketBytes) && reaches(other, own, port, handshakePacketBytes),
        ),
      ),
    );
  }

  private outlasts(key: keyof typeof limitsMs, isWrong: boolean): boolean {
    const lastedMs = isWrong ? this.lastedMs[key] + sampleMs : 0;
    this.lastedMs[key] = lastedMs;
    if (lastedMs > this.worst[key]) this.worst[key] = lastedMs;
    return lastedMs > limitsMs[key];
  }

  /** A move is a site's change to a route that passes, or the start of an outage. */
  private countMoves(isPassing: boolean): void {
    const { nowMs } = this.world;
    const hasStopped = this.wasPassing && !isPassing;
    this.wasPassing = isPassing;
    for (const moves of this.moves) {
      const { name, routeChanges } = moves.site;
      const hasMoved = hasStopped || (isPassing && routeChanges !== moves.routeChanges);
      moves.routeChanges = routeChanges;
      if (!hasMoved || !this.hasWorkingPath || nowMs - this.disturbedMs < flapping.settlingMs) continue;
      moves.timesMs = [...moves.timesMs.filter((atMs) => nowMs - atMs < flapping.windowMs), nowMs];
      const count = moves.timesMs.length;
      this.worst.moves = Math.max(this.worst.moves, count);
      if (count > flapping.mostMoves)
        this.fail("steadiness", `the ${name}'s traffic has moved or stopped ${count} times while nothing changed`);
    }
  }

  private fail(check: CheckName, what: string): never {
    throw new Violation(check, `at ${(this.world.nowMs / 1000).toFixed(2)} s, ${what}`);
  }
}
