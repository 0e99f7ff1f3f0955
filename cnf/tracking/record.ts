import type { Thresholds, Tracking } from "./options.ts";
import { Judge, QualityWindow, type Quality, type Samples } from "./quality.ts";
import { RoundTrip } from "./round-trip.ts";
import { Score } from "./score.ts";

export type TargetState = "up" | "down" | "skipped";

function stateOf(samples: Samples): TargetState {
  if (samples.length === 0) return "skipped";
  return samples.some((sample) => sample !== undefined) ? "up" : "down";
}

/** All that probes have shown of one link. It outlives the tracker, which is made again when its options change. */
export class LinkRecord {
  readonly score: Score;
  readonly roundTrip = new RoundTrip();
  targets: TargetState[] = [];
  everAnswered = false;
  /** Metered, and carrying nothing. */
  standby = false;
  private readonly window = new QualityWindow();
  private judges = new Map<string, { thresholds: Thresholds; judge: Judge }>();

  constructor(
    online: boolean,
    private readonly onVerdict: () => void,
  ) {
    this.score = new Score(online);
  }

  /** Thresholds that were judged before keep their verdict. */
  judgeBy(all: readonly Thresholds[]): void {
    const former = this.judges;
    const keyed = all.map((thresholds) => [JSON.stringify(thresholds), thresholds] as const);
    this.judges = new Map(
      keyed.map(([key, thresholds]) => [key, former.get(key) ?? { thresholds, judge: new Judge() }]),
    );
  }

  faultBy(thresholds: Thresholds | undefined): string | undefined {
    return thresholds && this.judges.get(JSON.stringify(thresholds))?.judge.fault;
  }

  quality({ reliability, window }: Tracking): Quality | undefined {
    return this.window.measure(reliability, window);
  }

  /** `round` has each target's samples. */
  addRound(round: Samples[], tracking: Tracking): void {
    const before = this.verdicts();
    this.targets = round.map(stateOf);
    const answered = this.targets.filter((state) => state === "up").length;
    const good = answered >= tracking.reliability;
    this.everAnswered ||= good;
    // An outage is the score's business. In the window it would pass for a lossy link long after its end.
    if (this.score.online) this.window.add(round, tracking.window);
    this.score.record(good, this.targets.filter((state) => state === "down").length, tracking);
    const quality = this.judges.size > 0 && this.score.online ? this.quality(tracking) : undefined;
    if (quality)
      for (const { judge, thresholds } of this.judges.values()) judge.review(quality, thresholds, tracking.window);
    if (this.verdicts() !== before) this.onVerdict();
  }

  /** A standby link is probed at full pace while its state is in doubt. */
  pauseMs(tracking: Tracking): number {
    const { state, pause, lost } = this.score;
    const settled = state === "online" || state === "offline" || (lost > 0 && state === "connecting");
    return this.standby && settled ? tracking.standbyIntervalMs : tracking[pause];
  }

  private verdicts(): string {
    return [this.score.online, this.everAnswered, ...[...this.judges.values()].map(({ judge }) => judge.fault)].join();
  }
}
