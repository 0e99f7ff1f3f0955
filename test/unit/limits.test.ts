import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import test from "ava";
import { slicegate } from "../../deploy/lab/cli.ts";
import { downwardApi } from "../../deploy/lab/site.ts";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { distinct } from "../../native/collections/diff.ts";
import { excessOf, grouped } from "../../native/parsing/extent.ts";
import { limits } from "../../native/parsing/limits.ts";
import { parseDocuments } from "../../native/parsing/yaml-documents.ts";
import { capped, excessiveFiles, nested, times } from "../support/excesses.ts";
import { folderWith, sdewan, siteFrom } from "../support/offline.ts";

function checkUnderCap(flags, heapMiB = 128) {
  const [program, ...args] = [...capped(heapMiB, 30), ...slicegate("check", "--json", ...flags)];
  return spawnSync(program, args, { encoding: "utf8", timeout: 120_000, maxBuffer: 2 ** 26 });
}

const excesses = ({ problems }) => problems.filter(({ code }) => code === "limit-exceeded");

test("each limit is on the configuration page", (t) => {
  const [, section] = readFileSync("docs/configuration.md", "utf8").split("## Limits");
  const written = [...section.matchAll(/^\|[^|]+\| (\d[\d,]*(?: [KM]iB)?)/gm)].map(([, figure]) => figure);
  const spelt = ([name, most]) =>
    name.endsWith("Bytes") ? (most < 2 ** 20 ? `${most / 1024} KiB` : `${most / 2 ** 20} MiB`) : grouped(most);
  t.deepEqual(distinct(written).sort(), distinct(Object.entries(limits).map(spelt)).sort());
});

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

test("what is just within a limit is taken", (t) => {
  const depths = [100, 101];
  t.deepEqual(
    depths.map((depth) => parseDocuments(nested(depth), "f").problems.length),
    [0, 1],
  );
  t.deepEqual(
    depths.map((depth) => parseDocuments(`${"- ".repeat(depth)}a`, "f").problems.length),
    [0, 1],
  );
  t.deepEqual(
    depths.map((depth) => excessOf(JSON.parse(nested(depth))) !== undefined),
    [false, true],
  );
  // One anchor may serve every rule.
  const { value } = parseSettings(`rules:\n- &rule { policy: default }\n${"- *rule\n".repeat(4999)}`, "f");
  t.is(value.routing.rules.length, 5000);
});

test("a file of nothing but mistakes gives a few problems", (t) => {
  const wrong = `advertise:\n- &row x\nrules:\n- &rule { source: [${"x,".repeat(500)}] }\n${"- *rule\n".repeat(300)}`;
  for (const text of [wrong, `[${",".repeat(100_000)}]`, "]".repeat(100_000)]) {
    const { value, problems } = parseSettings(text, "f");
    t.true(value === undefined && problems.length > 0 && problems.length <= 100);
  }
});

test("a limit that only several objects or sources pass together is named, and the first ones run", (t) => {
  const devices = times(61, (n) => ({ name: `w${n}`, interface: `w${n}`, gwipaddress: `192.0.2.${n + 1}` }));
  const items = [
    sdewan("Mwan3Policy", "one", { members: [{ network: "w0", metric: 1, weight: 1 }] }),
    sdewan("Mwan3Rule", "last", { policy: "one" }),
    sdewan("FirewallZone", "z", { network: ["w0"] }),
    ...times(5001, (n) => sdewan("FirewallRule", `r${n}`, { src: "z", target: "ACCEPT" })),
    ...times(251, (n) => sdewan("CNFRouteRule", `r${n}`, { src: `10.0.${n}.0/24`, table: "40" })),
  ];
  const site = siteFrom(t, {
    annotations: downwardApi({ "k8s.plugin.opnfv.org/nfn-network": { interface: devices } }),
    mwan3: "config rule\noption use_policy default\n".repeat(5000),
    resources: JSON.stringify({ kind: "List", items }),
  });
  const told = excesses(site).map(({ message }) => /at most ([\d,]+ \w+)/i.exec(message)[1].replace(",", ""));
  t.deepEqual(told.sort(), ["250 CNFRouteRules", "5000 input", "5000 rules", "60 WANs"]);
  t.deepEqual([site.multiWan.wans.length, site.multiWan.rules.length], [60, 5000]);
});
