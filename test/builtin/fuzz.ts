// npm run fuzz -- MINUTES [packets|control] [FIRST_SEED]
import { randomInt } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fuzz } from "../support/channel-programs.ts";
import { fuzzControlChannel } from "./control-fuzzer/run.ts";

async function fuzzPackets(minutes: number): Promise<void> {
  const folder = mkdtempSync(join(tmpdir(), "slicegate-fuzz-"));
  console.log(`Fuzzing the data channel for ${minutes} minutes. An input that fails is kept in ${folder}.`);
  const log = await fuzz(folder, [`-max_total_time=${Math.ceil(minutes * 60)}`, "-max_len=70000"]);
  console.log(log.trimEnd().split("\n").slice(-2).join("\n"));
  rmSync(folder, { recursive: true });
}

async function fuzzControl(minutes: number, firstSeed: number): Promise<void> {
  console.log(`Fuzzing the control channel for ${minutes} minutes, from seed ${firstSeed}.`);
  let seed = firstSeed;
  // What is thrown in a callback of node:tls ends the process, and does not name its seed.
  process.on("uncaughtExceptionMonitor", () => console.error(`Play it again: npm run fuzz -- 0.01 control ${seed}`));
  const endMs = Date.now() + minutes * 60_000;
  for (; Date.now() < endMs; seed++) await fuzzControlChannel(seed);
  console.log(`Done ${seed - firstSeed} runs.`);
}

const [minutesText = "10", part, seedText = String(randomInt(2 ** 30))] = process.argv.slice(2);
const minutes = Number(minutesText);
if (!(minutes > 0) || ![undefined, "packets", "control"].includes(part) || !/^\d+$/.test(seedText)) {
  console.error("Give the minutes to run for, and perhaps one part: npm run fuzz -- 10 [packets|control [SEED]]");
  process.exit(2);
}
const minutesEach = part ? minutes : minutes / 2;
if (part !== "control") await fuzzPackets(minutesEach);
if (part !== "packets") await fuzzControl(minutesEach, Number(seedText));
