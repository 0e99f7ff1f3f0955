import { closest, distance } from "fastest-levenshtein";

/** Among more, each of many mistakes would cost a search of them all, and a near one says little. */
const mostCandidates = 300;

/** The candidate that `word` is probably a slip for. */
export function nearMiss(word: string, candidates: readonly string[]): string | undefined {
  if (candidates.length === 0 || candidates.length > mostCandidates || word.length > 100) return undefined;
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
