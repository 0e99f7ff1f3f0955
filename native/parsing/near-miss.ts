import { closest, distance } from "fastest-levenshtein";

/** With more candidates we give no hint: a search for each of many mistakes is slow, and a near match says little. */
const maxCandidates = 300;

/** Returns the candidate that `word` equals, ignoring case, or is probably a misspelling of. */
export function nearMiss(word: string, candidates: readonly string[]): string | undefined {
  if (candidates.length === 0 || candidates.length > maxCandidates || word.length > 100) return undefined;
  const lowered = candidates.map((candidate) => candidate.toLowerCase());
  const best = closest(word.toLowerCase(), lowered);
  const tolerated = best.length <= 3 ? 1 : 2;
  return distance(word.toLowerCase(), best) <= tolerated ? candidates[lowered.indexOf(best)] : undefined;
}

/** A sentence to append to a message, or nothing. */
export function didYouMean(word: string, candidates: readonly string[]): string {
  const candidate = nearMiss(word, candidates);
  return candidate === undefined ? "" : ` Did you mean "${candidate}"?`;
}
