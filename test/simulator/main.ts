// `npm run simulate`: plays many random runs, or one with its story.
import { randomInt } from "node:crypto";
import { Command, InvalidArgumentError } from "commander";
import { flapping, limitsMs } from "./checks.ts";
import { playRandomRun } from "./random-run.ts";
import { hour } from "./world.ts";

function wholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError("Give a whole number of at most nine digits.");
  return Number(text);
}

const options = new Command("npm run simulate --")
  .option("--seed <number>", "play this run alone, and print all that happens in it", wholeNumber)
  .option("--from <number>", "the first seed (default: a random one)", wholeNumber)
  .option("--runs <count>", "how many seeds to play", wholeNumber, 100)
  .parse()
  .opts();

const first = options.seed ?? options.from ?? randomInt(100_000_000);
const runs = options.seed === undefined ? options.runs : 1;
const worst = new Map<string, { value: number; seed: number }>();
const total = { playedMs: 0, skippedMs: 0, failures: 0 };
for (let seed = first; seed < first + runs; seed++) {
  try {
    const world = playRandomRun(seed, options.seed === undefined ? undefined : console.log);
    total.playedMs += world.nowMs - world.skippedMs;
    total.skippedMs += world.skippedMs;
    for (const [name, value] of Object.entries(world.checks.worst))
      if (value > (worst.get(name)?.value ?? -1)) worst.set(name, { value, seed });
  } catch (error) {
    console.error(error.message);
    total.failures++;
  }
}

const { user, system } = process.cpuUsage();
console.log(
  `Seeds ${first} to ${first + runs - 1}: ${total.failures} failed. The others played ${(total.playedMs / hour).toFixed(1)} ` +
    `hours and skipped ${Math.round(total.skippedMs / hour)} steady ones. CPU time: ${((user + system) / 1e6).toFixed(1)} s.`,
);
for (const [name, { value, seed }] of worst) {
  const figures =
    name === "moves" ? `${value} of ${flapping.mostMoves}` : `${value / 1000} of ${limitsMs[name] / 1000} s`;
  console.log(`  worst ${name}: ${figures} allowed, with seed ${seed}`);
}
process.exitCode = total.failures > 0 ? 1 : 0;
