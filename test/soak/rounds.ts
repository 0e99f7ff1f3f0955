// Deals the steps of a run. A step has the `site` that it befalls, a `text`, `apply`, perhaps `undo`, and `uses`: the
// parts of that site that no other step of its round may have.
import { edits } from "./edits.ts";
import { faults } from "./faults.ts";

export const kinds = [...faults, ...edits];
const mostSteps = 6;

/** What a site is not meant to survive at one time. */
const tooMuch = [
  // A slice has two guards, and needs one.
  ["filter", "routing"],
  // What only the state directory remembers is lost with it at a restart.
  ["daemon", "state", "memory"],
];

function fits(step, round) {
  // Two changes of one pair's keys, begun at its two ends, would leave it with different ones.
  if (step.uses.includes("new keys") && round.some(({ uses }) => uses.includes("new keys"))) return false;
  const used = round.filter(({ site }) => site === step.site).flatMap(({ uses }) => uses);
  const all = [...used, ...step.uses];
  return (
    !step.uses.some((part) => used.includes(part)) &&
    !tooMuch.some((parts) => parts.every((part) => all.includes(part)))
  );
}

/** Endless rounds, dealt from shuffled decks so that each kind of step comes once in `kinds.length` steps. */
export function* dealRounds(world, dice) {
  const newRound = () => ({ steps: [], size: 2 + dice.below(mostSteps - 1) });
  let round = newRound();
  for (;;) {
    for (const kind of dice.shuffled(kinds)) {
      // Short pauses put a step in the middle of the pass that the one before it began.
      const step = { ...kind(world, dice), pauseMs: dice.pick([0, 0, 30, 120, 150, 400]) };
      if (round.steps.length === round.size || !fits(step, round.steps)) {
        yield { steps: round.steps, undoOrder: dice.shuffled(round.steps.filter(({ undo }) => undo)) };
        round = newRound();
      }
      round.steps.push(step);
    }
  }
}
