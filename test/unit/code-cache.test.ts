import { spawnSync } from "node:child_process";
import { cpSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import test from "ava";
import { cacheOf, loadProgram } from "../../deploy/setup/program.ts";
import manifest from "../../package.json" with { type: "json" };
import { folderWith } from "../support/offline.ts";

test("V8 accepts the build's code cache", (t) => {
  t.false(loadProgram(pathToFileURL("dist/program.js")).script.cachedDataRejected);
});

test("the program runs with a truncated code cache, and with none", (t) => {
  const folder = folderWith(t);
  for (const part of ["package.json", "dist"]) cpSync(part, join(folder, part), { recursive: true });
  const cache = cacheOf(pathToFileURL(join(folder, "dist/program.js")));
  for (const damage of [() => truncateSync(cache, 100_000), () => rmSync(cache)]) {
    damage();
    const run = spawnSync(process.execPath, [join(folder, "dist/slicegate.js"), "--version"], { encoding: "utf8" });
    t.like(run, { status: 0, stdout: `${manifest.version}\n`, stderr: "" });
  }
});
