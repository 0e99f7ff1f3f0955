// npm run fuzz -- MINUTES
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fuzz } from "../support/channel-programs.ts";

const minutes = Number(process.argv[2] ?? 10);
if (!(minutes > 0)) {
  console.error("Give the minutes to run for: npm run fuzz -- 10");
  process.exit(2);
}
const folder = mkdtempSync(join(tmpdir(), "slicegate-fuzz-"));
console.log(`Fuzzing for ${minutes} minutes. An input that fails is kept in ${folder}.`);
const log = await fuzz(folder, [`-max_total_time=${Math.ceil(minutes * 60)}`, "-max_len=70000"]);
console.log(log.trimEnd().split("\n").slice(-2).join("\n"));
rmSync(folder, { recursive: true });
