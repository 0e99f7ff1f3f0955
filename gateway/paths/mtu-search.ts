// Finds the largest packet that a path carries by sending some (RFC 8899), as a narrow underlay may drop the ICMP
// that would tell. The answer is as large as the probe, so both directions are measured.
import { leastMtu } from "../../native/net/network.ts";

/** The search takes this to pass untried, as a path that is up carries its probes. */
const floorBytes = 256;
const precisionBytes = 8;
/** Losses in a row, each beside a small probe that got through, before a size is blamed. */
const triesToFail = 4;

/**
 * `unclear`: the small probe was lost too, or the path is overloaded, and a full byte queue drops large packets first.
 */
export type TrialOutcome = "passed" | "lost" | "unclear";
export type Trial = (bytes: number) => Promise<TrialOutcome>;

/** Yields each size to try, and is resumed with the outcome. It returns undefined if the trials were too unclear. */
type Steps<Result> = Generator<number, Result | undefined, TrialOutcome>;

function* passes(bytes: number): Steps<boolean> {
  let losses = 0;
  for (let tries = 0; tries < 2 * triesToFail; tries++) {
    const outcome = yield bytes;
    if (outcome === "passed") return true;
    if (outcome === "lost") losses++;
    if (losses === triesToFail) return false;
  }
  return undefined;
}

/**
 * A binary search for the MTU, to within 8 bytes and up to `most`. `former` is the last result, which is tried early.
 */
export function* mtuSearch(most: number, former: number): Steps<number> {
  let fits = floorBytes;
  let tooLarge = most + 1;
  // Usually nothing has changed, which these few show.
  const guesses = [most, former, former + precisionBytes, leastMtu];
  while (fits < most && (tooLarge > most || tooLarge - fits > precisionBytes)) {
    const bytes = guesses.find((guess) => guess > fits && guess < tooLarge) ?? Math.floor((fits + tooLarge) / 2);
    const hasPassed = yield* passes(bytes);
    if (hasPassed === undefined) return undefined;
    if (hasPassed) fits = bytes;
    else tooLarge = bytes;
  }
  return fits;
}

/** Runs a whole search, for a caller that can wait. */
export async function searchMtu(trial: Trial, most: number, former: number): Promise<number | undefined> {
  const search = mtuSearch(most, former);
  let step = search.next();
  while (!step.done) step = search.next(await trial(step.value));
  return step.value;
}
