import type { Absence } from "../model.ts";
import { silentRoundMs, type Thresholds, type Tracking } from "./options.ts";
import { ProbeTally } from "./probe-tally.ts";
import { QualityVerdict, QualityWindow, type Quality, type Samples } from "./quality.ts";
import { RoundTrip } from "./round-trip.ts";
import { Score } from "./score.ts";
import type { TrafficSign } from "./traffic.ts";

export type TargetState = "up" | "down" | "skipped";

/** How much a metered link is used: not at all, for stray packets, or more. Any other link's is always `full`. */
export type Demand = "none" | "little" | "full";

/** What else shows that a link works. It is asked after each round that went unanswered. */
export interface Witness {
  /** What has passed since it was last asked. */
  ask(): TrafficSign | undefined;
  /** A round was good, so the next question is about another silence. */
  rest(): void;
}

/** How long traffic may stand in for targets that somebody chose. After that they count as dead. */
const excuseMs = 3000;
/** For a metered link that carries little, unless its `standbyIntervalMs` is shorter. */
const littleUsedIntervalMs = 3000;
/** Timers are late on a busy host. */
const slackMs = 100;

function stateOf(samples: Samples): TargetState {
  if (samples.length === 0) return "skipped";
  return samples.some((sample) => sample !== undefined) ? "up" : "down";
}

/** All that probes have shown of one link. It outlives the tracker, which is made again when its options change. */
export class LinkRecord {
  readonly score: Score;
  readonly roundTrip = new RoundTrip();
  readonly tally = new ProbeTally();
  targets: TargetState[] = [];
  everAnswered = false;
  demand: Demand = "full";
  /** The link may have nothing that answers probes. Until a round is good, bad ones do not count. */
  mayBeDeaf = false;
  /** How sure it is that the link has failed, while it is offline and its probes still go unanswered. */
  absence: Absence | undefined;
  private readonly window = new QualityWindow();
  private qualityVerdicts = new Map<string, { thresholds: Thresholds; verdict: QualityVerdict }>();
  /** The latest bad rounds. They are loss if the link goes on, and an outage if it does not. */
  private doubtful: Samples[][] = [];
  /** In a row, with not even a late answer. */
  private silentRounds = 0;
  private last = { atMs: -Infinity, isGood: false, isAway: false };
  private awayMs = 0;
  private workingSinceMs: number | undefined;

  constructor(
    online: boolean,
    private readonly onVerdict: () => void,
    private readonly witness?: Witness,
  ) {
    this.score = new Score(online);
  }

  get standby(): boolean {
    return this.demand === "none";
  }

  /** How long the link has been seen to work. Undefined unless its latest round shows that it does. */
  get provenForMs(): number | undefined {
    const { last, workingSinceMs } = this;
    return last.isGood && workingSinceMs !== undefined ? last.atMs - workingSinceMs : undefined;
  }

  /** Thresholds that were judged before keep their verdict. */
  judgeBy(all: readonly Thresholds[]): void {
    const former = this.qualityVerdicts;
    const keyed = all.map((thresholds) => [JSON.stringify(thresholds), thresholds] as const);
    this.qualityVerdicts = new Map(
      keyed.map(([key, thresholds]) => [key, former.get(key) ?? { thresholds, verdict: new QualityVerdict() }]),
    );
  }

  faultBy(thresholds: Thresholds | undefined): string | undefined {
    return this.qualityVerdictOf(thresholds)?.fault;
  }

  /** Whether the link has gone on failing these thresholds since it first did. */
  staysPoorBy(thresholds: Thresholds | undefined): boolean {
    return this.qualityVerdictOf(thresholds)?.isConfirmed ?? false;
  }

  quality({ reliability, window }: Tracking): Quality | undefined {
    return this.window.measure(reliability, window);
  }

  /** Other probes follow, or none. The verdict stays, but what the old ones showed proves nothing any more. */
  interrupt(): void {
    this.witness?.rest();
    this.doubtful = [];
    this.silentRounds = 0;
    this.last = { atMs: -Infinity, isGood: false, isAway: false };
    this.awayMs = 0;
    this.absence = undefined;
    if (!this.score.online) this.workingSinceMs = undefined;
  }

  /**
   * `round` has each target's samples. `lateTargets` are the indexes of those that have, since the last round,
   * answered a probe whose time was up.
   */
  addRound(
    round: Samples[],
    tracking: Tracking,
    lateTargets: ReadonlySet<number> = new Set(),
    nowMs: number = performance.now(),
  ): void {
    const before = this.verdicts();
    const { score } = this;
    this.targets = round.map(stateOf);
    const timely = this.targets.filter((state) => state === "up").length;
    const heard = this.targets.filter((state, index) => state === "up" || lateTargets.has(index)).length;
    // A timeout that somebody set is a limit on delay too.
    const isAnswered = (tracking.timeoutMs === undefined ? heard : timely) >= tracking.reliability;
    this.everAnswered ||= isAnswered;
    if (this.mayBeDeaf && !this.everAnswered) return;
    this.silentRounds = heard >= tracking.reliability ? 0 : this.silentRounds + 1;
    if (isAnswered) this.witness?.rest();
    const sign = isAnswered ? undefined : this.witness?.ask();
    // If another target has answered in time, no full queue is to blame.
    const mayExcuse =
      tracking.implicit || (score.online && timely === 0 && this.silentRounds * tracking.failureIntervalMs <= excuseMs);
    const isGood = isAnswered || (mayExcuse && sign === "answered");
    const isExcused = mayExcuse && sign === "flowing";

    const pauseMs = this.pauseMs(tracking);
    const wasOnline = score.online;
    score.record(isGood, this.targets.filter((state) => state === "down").length, tracking, isExcused);
    if (wasOnline) this.rate(round, isGood || isExcused, tracking);
    // Connections that are answered, however seldom, still work.
    if (sign === "answered") this.awayMs = 0;
    this.time({ atMs: nowMs, isGood, isAway: !isAnswered && !sign }, pauseMs, tracking);
    if (this.verdicts() !== before) this.onVerdict();
  }

  /** A metered link is probed at full pace while its state is in doubt. */
  pauseMs(tracking: Tracking): number {
    const { state, pause, lost } = this.score;
    const isOut = state === "offline" || (lost > 0 && state === "connecting");
    const settled = state === "online" || (isOut && (this.absence === "confirmed" || !this.last.isAway));
    if (!settled || this.demand === "full") return tracking[pause];
    if (this.standby) return tracking.standbyIntervalMs;
    return Math.max(tracking[pause], Math.min(tracking.standbyIntervalMs, littleUsedIntervalMs));
  }

  /** An outage is the score's business. In the window it would pass for a lossy link long after its end. */
  private rate(round: Samples[], goesOn: boolean, tracking: Tracking): void {
    this.doubtful.push(round);
    if (!this.score.online) this.doubtful = [];
    if (!goesOn) return;
    for (const samples of this.doubtful.splice(0)) {
      this.tally.add(samples);
      this.window.add(samples, tracking.window);
      const quality = this.qualityVerdicts.size > 0 ? this.quality(tracking) : undefined;
      if (!quality) continue;
      for (const { verdict, thresholds } of this.qualityVerdicts.values()) {
        verdict.review(quality, thresholds, tracking.window);
        verdict.confirm(samples, thresholds, tracking);
      }
    }
  }

  /** Only time in which probes were sent counts, so a stall of this process adds none. */
  private time(round: LinkRecord["last"], pauseMs: number, tracking: Tracking): void {
    const { last, score } = this;
    const { pace, timeoutMs = this.roundTrip.timeoutMs } = tracking;
    const longestMs = pauseMs + slackMs + (pace === "mwan3" ? silentRoundMs(tracking, timeoutMs) : 0);
    const elapsedMs = Math.min(round.atMs - last.atMs, longestMs);
    // Signs of life weigh double, so a row of stalls never adds up to an outage.
    if (!round.isAway) this.awayMs = score.online ? 0 : Math.max(0, this.awayMs - 2 * elapsedMs);
    else if (last.isAway) this.awayMs += elapsedMs;
    this.last = round;
    if (round.isGood) this.workingSinceMs ??= round.atMs;
    else if (!score.online) this.workingSinceMs = undefined;
    if (score.online || round.isGood) this.absence = undefined;
    else this.absence = round.isAway && this.awayMs >= tracking.flushAfterMs ? "confirmed" : "suspected";
  }

  private qualityVerdictOf(thresholds: Thresholds | undefined): QualityVerdict | undefined {
    return thresholds && this.qualityVerdicts.get(JSON.stringify(thresholds))?.verdict;
  }

  private verdicts(): string {
    return [
      this.score.online,
      this.everAnswered,
      ...[...this.qualityVerdicts.values()].map(({ verdict }) => verdict.fault),
    ].join();
  }
}
