import { spawnSync } from "node:child_process";
import { join } from "node:path";
import test from "ava";
import { slicegate } from "../../deploy/lab/cli.ts";
import { capped, excesses, excessiveFiles } from "../support/excesses.ts";
import { folderWith } from "../support/offline.ts";

function checkUnderCap(flags, heapMiB = 128) {
  const [program, ...args] = [...capped(heapMiB, 30), ...slicegate("check", "--json", ...flags)];
  return spawnSync(program, args, { encoding: "utf8", timeout: 120_000, maxBuffer: 2 ** 26 });
}

test("files past each limit are refused by name, under a cap on memory and time", (t) => {
  // One run takes a file of each kind, and the first takes all resource files, which spares starts.
  const { resources, ...others } = excessiveFiles;
  const lists = Object.entries(others).map(([flag, cases]) => Object.entries(cases).map((one) => [flag, ...one]));
  const rounds = lists[0].map((_, index) => lists.flatMap((list) => list.slice(index, index + 1)));
  rounds[0].push(...Object.entries(resources).map((one) => ["resources", ...one]));
  for (const round of rounds) {
    const pathOf = ([flag, name]) => `${flag}/${name}.yaml`;
    const folder = folderWith(t, Object.fromEntries(round.map((one) => [pathOf(one), one[2][1]()])));
    const flags = round.flatMap((one) => [`--${one[0]}`, join(folder, one[0] === "resources" ? one[0] : pathOf(one))]);
    const { status, stdout, stderr } = checkUnderCap(flags);
    t.deepEqual([status, stderr], [1, ""], round.map(pathOf).join());
    for (const one of round) {
      const told = excesses(JSON.parse(stdout)).filter(({ message }) => message.includes(pathOf(one)));
      t.regex(told[0]?.message ?? "", one[2][0], pathOf(one));
    }
  }
});

test("the cap on memory does end a run that passes it", (t) => {
  const folder = folderWith(t, { "many.yaml": `[${"a,".repeat(490_000)}]` });
  t.regex(checkUnderCap(["--resources", folder], 32).stderr, /heap out of memory/);
});
