// Judges each of a gateway's paths against the others, by loss and by MTU. Delay and jitter are left to the thresholds:
// a slower path still carries all its packets, and the WANs' metrics say which the admin prefers.
import type { LossRecord } from "./loss-record.ts";
import { losesMore, lossShare } from "./loss-statistics.ts";
import type { MtuWatch } from "./mtu-watch.ts";
import type { MtuVerdict } from "./mtu-verdict.ts";

/** A path that is up. */
export interface Candidate {
  loss: LossRecord;
  mtu: Pick<MtuWatch, "found" | "foundMs" | "doubtedMs" | "renew">;
  mtuVerdict: MtuVerdict;
  /** At either end. */
  isMetered: boolean;
  isBusy: boolean;
  roundTripMs: number;
}

/** A path whose round trip is longer by this much, as a satellite's, is no remedy for a little loss. */
export const muchSlowerMs = 150;
/** Stray losses are not worth probing the other paths for. */
const lossesToCompare = 3;

/** Whether traffic may leave a path that still meets the thresholds for the other. It never does for a metered one. */
function isAffordable(from: Candidate, to: Candidate): boolean {
  return from.isMetered || !to.isMetered;
}

/** Brings the verdict on one path's loss up to date. Returns the paths to probe faster while that is open. */
function compareLoss(path: Candidate, others: readonly Candidate[], nowMs: number): Candidate[] {
  const { loss, isMetered, isBusy } = path;
  const { suspected, fault } = loss;
  const references = others.filter(
    (other) => isAffordable(path, other) && other.roundTripMs < path.roundTripMs + muchSlowerMs,
  );
  if (fault?.comparison === "like" && references.length === 0) fault.comparison = "alone";
  for (const reference of references) {
    const meanwhile = loss.meanwhile(reference.loss);
    if (!fault || !suspected || !losesMore(suspected, meanwhile)) continue;
    if (fault.comparison !== "worse") loss.fault = { share: lossShare(suspected), comparison: "worse" };
    reference.loss.proveBetter(nowMs);
  }

  if (loss.isRecovering) return isMetered ? [] : [path];
  if (!suspected || loss.fault?.comparison === "worse") return [];
  // A path that carries traffic is worth more probes, and is probed fast enough to see a stray loss for what it is.
  const isCompared = suspected.lost >= lossesToCompare && references.length > 0;
  const wanted = isCompared ? [path, ...references] : isBusy ? [] : [path];
  if (!isBusy) return isMetered || loss.isResting(nowMs) ? [] : wanted;
  return loss.isResting(nowMs) ? wanted.filter((one) => one !== path && !one.isMetered) : wanted;
}

function compareMtu({ mtu, mtuVerdict }: Candidate, others: readonly Candidate[], nowMs: number): void {
  // An idle path's figure may be old, and what has narrowed this one may have narrowed it too.
  for (const other of others) other.mtu.renew(mtu.doubtedMs);
  if (mtu.found === undefined || mtu.foundMs === undefined) return;
  const figures = others.flatMap(({ mtu: { found, foundMs = -Infinity } }) =>
    found !== undefined && foundMs > -Infinity && foundMs >= mtu.doubtedMs ? found : [],
  );
  mtuVerdict.review(mtu.found, figures.length > 0 ? Math.max(...figures) : undefined, nowMs);
}

export interface Outcome<Path> {
  /** Those that traffic should keep off, as a better path is there. */
  avoided: Path[];
  /** Those that must be probed faster, for a verdict to come soon. */
  examined: Path[];
}

/** Takes a gateway's paths that are up, brings their verdicts on loss and MTU up to date, and says what follows. */
export function comparePaths<Path extends Candidate>(paths: readonly Path[], nowMs: number): Outcome<Path> {
  const othersOf = (path: Path): Path[] => paths.filter((other) => other !== path);
  const examined = paths.flatMap((path) => compareLoss(path, othersOf(path), nowMs));
  for (const path of paths) compareMtu(path, othersOf(path), nowMs);
  const isWorse = ({ loss, mtuVerdict }: Path): boolean =>
    loss.fault?.comparison === "worse" || mtuVerdict.narrowMtu !== undefined;
  const avoided = paths.filter((path) => isWorse(path) && othersOf(path).some((other) => isAffordable(path, other)));
  // Avoiding all of the unmetered paths would leave the traffic to a metered one.
  const isLeftToMetered = paths.every((path) => path.isMetered || avoided.includes(path));
  return {
    avoided: avoided.filter(({ isMetered }) => isMetered || !isLeftToMetered),
    examined: paths.filter((path) => examined.includes(path)),
  };
}
