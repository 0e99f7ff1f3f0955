// Finds the largest packet that a path carries by sending some (RFC 8899), as a narrow underlay may drop the ICMP
// that would tell. The answer is as large as the probe, so both directions are measured.
import { leastMtu } from "../../native/net/network.ts";

/** The search takes this to pass untried, as a path that is up carries its probes. */
const floorBytes = 256;
const precisionBytes = 8;
/** Losses in a row, each beside a small probe that got through, before a size is blamed. */
const triesToFail = 4;

/** `unclear`: the small probe was lost too, or the path is overloaded, and a full byte queue drops large packets first. */
export type Trial = (bytes: number) => Promise<"passed" | "lost" | "unclear">;

async function passes(trial: Trial, bytes: number): Promise<boolean | undefined> {
  for (let tries = 0, losses = 0; tries < 2 * triesToFail; tries++) {
    const outcome = await trial(bytes);
    if (outcome === "passed") return true;
    if (outcome === "lost" && ++losses === triesToFail) return false;
  }
  return undefined;
}

/** Undefined if the path was in no state to tell. */
export async function searchMtu(trial: Trial, most: number, former: number): Promise<number | undefined> {
  let [fits, tooLarge] = [floorBytes, most + 1];
  // Usually nothing has changed, which these few show.
  const guesses = [most, former, former + precisionBytes, leastMtu];
  while (fits < most && (tooLarge > most || tooLarge - fits > precisionBytes)) {
    const bytes = guesses.find((guess) => guess > fits && guess < tooLarge) ?? Math.floor((fits + tooLarge) / 2);
    const outcome = await passes(trial, bytes);
    if (outcome === undefined) return undefined;
    if (outcome) fits = bytes;
    else tooLarge = bytes;
  }
  return fits;
}
