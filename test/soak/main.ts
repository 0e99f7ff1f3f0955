// npm run soak -- [--two-gateways] MINUTES [SEED]
import { randomInt } from "node:crypto";
import { Lab } from "../../deploy/lab/lab.ts";
import { Chaos } from "./chaos.ts";
import { judgeFlatness, sampleOf } from "./flatness.ts";
import { TwoGatewayChaos } from "./two-gateways.ts";
import { buildWorld } from "./world.ts";

/** A shorter run is all warm-up. */
const leastJudgedMinutes = 10;

const hasTwoGateways = process.argv[2] === "--two-gateways";
const [minutesText, seed = String(randomInt(1_000_000)), ...rest] = process.argv.slice(hasTwoGateways ? 3 : 2);
const minutes = Number(minutesText);
if (!(minutes > 0) || rest.length > 0) {
  console.error("Usage: npm run soak -- [--two-gateways] MINUTES [SEED]");
  process.exit(2);
}

async function soak(lab) {
  const world = await buildWorld(lab);
  const chaos = new Chaos(world, seed, { onLine: console.log });
  await chaos.settle();
  const samples = [];
  const endMs = performance.now() + minutes * 60_000;
  while (performance.now() < endMs) {
    await chaos.playRound();
    samples.push(sampleOf(world.steady.daemon));
    console.log(`round ${samples.length}: ${JSON.stringify(samples.at(-1))}`);
  }
  const answers = world.traffic.answers();
  await chaos.finish();

  const [faulty, healed] = Object.values(chaos.longestMs).map((ms) => (ms / 1000).toFixed(1));
  console.log(`\nSeed ${seed}: ${chaos.steps} steps in ${samples.length} rounds, and ${answers} packets echoed.`);
  console.log("No clear text, nothing across slices, and each site ended as a fresh start leaves it.");
  console.log(`Status and wire agreed within ${faulty} s of a round's faults, and within ${healed} s of their end.`);
  console.log(`\nThe daemon of ${world.steady.name}, never restarted; medians of each third of the rounds:`);
  const verdicts = judgeFlatness(samples);
  const isJudged = minutes >= leastJudgedMinutes;
  for (const { measure, thirds, most, isFlat } of verdicts)
    console.log(
      `  ${measure}: ${thirds.join(", ")}; at most ${most}${isJudged ? `; ${isFlat ? "flat" : "GROWS"}` : ""}`,
    );
  if (!isJudged) console.log(`Flatness is judged in a run of ${leastJudgedMinutes} minutes or more.`);
  return !isJudged || verdicts.every(({ isFlat }) => isFlat);
}

async function soakTwoGateways(lab) {
  const chaos = await TwoGatewayChaos.start(lab, seed, console.log);
  const endMs = performance.now() + minutes * 60_000;
  while (performance.now() < endMs) await chaos.playRound();
  await chaos.finish();
  console.log(`\nSeed ${seed}: ${chaos.steps} steps. No clear text, nothing across slices, and no connection ended.`);
  return true;
}

console.log(`Seed ${seed}, for ${minutes} minutes.`);
const lab = new Lab();
// The lab is swept at exit, which a signal would skip.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
try {
  process.exitCode = (await (hasTwoGateways ? soakTwoGateways : soak)(lab)) ? 0 : 1;
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await lab.close();
}
