import { cpSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import test from "ava";
import { downwardApi, writeWhole } from "../../deploy/lab/site.ts";
import { until } from "../../deploy/lab/until.ts";
import { graceMs } from "../../gateway/sources/grace.ts";
import { InputFiles } from "../../gateway/sources/inputs.ts";
import { InputWatch } from "../../gateway/sources/watch.ts";
import { noSourceMemory } from "../../gateway/store/memory.ts";
import { times } from "../support/excesses.ts";
import { folderWith, sdewan, yamlOf } from "../support/offline.ts";

const rule = (name, port = 8080) => sdewan("FirewallRule", name, { src: "wan", target: "ACCEPT", dest_port: port });
const rules = (...names) => yamlOf(names.map((name) => rule(name)));
const texts = {
  "settings.yaml": "lans:\n  - net3\n  - net4\nallowInput:\n  - port: 2222\n",
  "pod/annotations": downwardApi({ "k8s.v1.cni.cncf.io/networks": [{ name: "office", interface: "net3" }] }),
  "pod/labels": 'sdewanPurpose="edge"\n',
  mwan3: "config rule web\n  option use_policy blackhole\n  option proto udp\n",
  "resources/a.yaml": rules("one", "two", "three"),
  "resources/more/b.yaml": rules("four"),
};

function summaryOf({ settings, podDevices, podLabels, mwan3, resources }) {
  return {
    lans: settings.lans,
    open: settings.allowInput,
    devices: podDevices.map(({ name }) => name),
    purpose: podLabels.get("sdewanPurpose"),
    matches: mwan3.rules.map(({ match }) => match),
    rules: resources.map(({ name, body }) => `${name}:${body.spec?.dest_port}`),
  };
}

/** Watches a folder with all kinds of input, and keeps each version that the daemon would be given. */
async function watched(t, folder = folderWith(t, texts), memory = noSourceMemory) {
  const at = (name) => join(folder, name);
  const paths = {
    config: at("settings.yaml"),
    annotations: at("pod/annotations"),
    mwan3: at("mwan3"),
    resources: at("resources"),
  };
  const watch = new InputWatch(paths, new InputFiles(paths, memory));
  t.teardown(() => watch.stop());
  const first = await watch.open();
  const seen = [{ ...summaryOf(first), inputs: first, isFinal: true }];
  watch.start((inputs, isFinal) => seen.push({ ...summaryOf(inputs), inputs, isFinal }));
  return {
    folder,
    at,
    paths,
    watch,
    seen,
    first: summaryOf(first),
    write: (name, text) => writeFileSync(at(name), text),
    gives: (what, holds) => until(what, () => seen.length > 1 && holds(seen.at(-1)) && seen.at(-1)),
  };
}

const blinks = {
  empty: ({ write }) => Object.keys(texts).forEach((name) => write(name, "")),
  missing: ({ at }) => Object.keys(texts).forEach((name) => rmSync(at(name))),
  "without their folders": ({ at }) => ["pod", "resources"].forEach((name) => rmSync(at(name), { recursive: true })),
  "without their last line": ({ write }) =>
    Object.entries(texts).forEach(([name, text]) => write(name, text.replace(/.*\n?$/, ""))),
  "cut in a value": ({ write }) => Object.entries(texts).forEach(([name, text]) => write(name, text.slice(0, -3))),
};

function restore({ at, write }) {
  for (const folder of ["pod", "resources/more"]) mkdirSync(at(folder), { recursive: true });
  for (const [name, text] of Object.entries(texts)) write(name, text);
}

for (const [name, blink] of Object.entries(blinks)) {
  test(`files that are ${name} for a moment change nothing`, async (t) => {
    const site = await watched(t);
    blink(site);
    await site.gives("the blink to be read", () => true);
    restore(site);
    await site.gives("all to be back", ({ isFinal, inputs }) => isFinal && inputs.problems.length === 0);
    for (const { inputs } of site.seen) t.deepEqual(summaryOf(inputs), site.first);
  });

  test(`a start waits for files that are ${name} for a moment`, async (t) => {
    const site = await watched(t);
    site.watch.stop();
    blink(site);
    const restarted = watched(t, site.folder, site.watch.files.memory);
    await sleep(300);
    restore(site);
    t.deepEqual((await restarted).first, site.first);
  });
}

test("an addition or an edit takes effect at once, and a removal beside it after the grace", async (t) => {
  const site = await watched(t);
  const startMs = performance.now();
  site.write("resources/a.yaml", yamlOf([rule("one", 80), rule("three"), rule("five")]));
  site.write("settings.yaml", texts["settings.yaml"].replace("net4", "net5\n  - net6"));
  for (const name of ["mwan3", "pod/annotations"]) site.write(name, "");
  rmSync(site.at("pod/labels"));
  const final = await site.gives("the grace to end", ({ isFinal, matches }) => isFinal && matches.length === 0);
  t.true(performance.now() - startMs >= graceMs);
  t.like(site.seen[1], {
    isFinal: false,
    lans: ["net3", "net5", "net6"],
    rules: ["one:80", "two:8080", "three:8080", "five:8080", "four:8080"],
    purpose: "edge",
  });
  t.deepEqual([final.devices, final.purpose], [[], undefined]);
  t.deepEqual(final.rules, ["one:80", "three:8080", "five:8080", "four:8080"]);
});

test("a blink does not share the grace of a removal before it", async (t) => {
  const site = await watched(t);
  const shorter = texts["settings.yaml"].replace("  - net4\n", "");
  site.write("settings.yaml", shorter);
  await site.gives("the removal to be read", () => true);
  await sleep(graceMs / 2);
  site.write("settings.yaml", "");
  t.deepEqual((await site.gives("the first removal", ({ lans }) => lans.length < 2)).lans, ["net3"]);
});

test("an object that moves between files is never gone, and never there twice", async (t) => {
  const site = await watched(t);
  rmSync(site.at("resources/more/b.yaml"));
  await site.gives("the removal to be read", () => true);
  site.write("resources/c.yaml", yamlOf([rule("four", 80)]));
  await site.gives("it to be back", ({ isFinal }) => isFinal);
  for (const { inputs } of site.seen) t.deepEqual([inputs.resources.length, inputs.problems], [4, []]);
  t.is(site.seen.at(-1).rules.at(-1), "four:80");
});

test("a folder that is replaced is still followed", async (t) => {
  const site = await watched(t);
  cpSync(site.at("resources"), site.at("next"), { recursive: true });
  rmSync(site.at("resources"), { recursive: true });
  cpSync(site.at("next"), site.at("resources"), { recursive: true });
  site.write("resources/more/c.yaml", rules("five"));
  t.truthy(await site.gives("the new file", ({ rules }) => rules.length === 5));
});

test("what was removed while the daemon was stopped is gone from its first inputs", async (t) => {
  const site = await watched(t);
  site.watch.stop();
  blinks.empty(site);
  const { first } = await watched(t, site.folder, site.watch.files.memory);
  t.deepEqual([first.lans, first.rules], [[], []]);
});

test("a file that is rewritten every 50 ms holds back no edit, of others or of itself", async (t) => {
  const site = await watched(t);
  let names = ["one", "two", "three"];
  let count = 0;
  const writer = setInterval(() => site.write("resources/a.yaml", `# ${count++}\n${rules(...names)}`), 50);
  t.teardown(() => clearInterval(writer));
  site.write("resources/more/b.yaml", yamlOf([rule("four", 80)]));
  await site.gives("the other file's edit", ({ rules }) => rules.includes("four:80"));
  names = ["one", "three", "five"];
  t.truthy(await site.gives("its own", ({ rules }) => rules.join() === "one:8080,three:8080,five:8080,four:80"));
});

test("a file that never comes to rest is a problem until it does", async (t) => {
  const site = await watched(t);
  let count = 0;
  const writer = setInterval(() => site.write("resources/a.yaml", `# ${count++}\n${texts["resources/a.yaml"]}`), 50);
  t.teardown(() => clearInterval(writer));
  site.write("resources/more/b.yaml", rules("four", "five"));
  await site.gives("the other file's edit", ({ rules }) => rules.includes("five:8080"));
  t.deepEqual(site.watch.problems, []);
  await until("a problem", () => site.watch.problems.length > 0);
  t.deepEqual(
    site.watch.problems.map(({ code, message }) => [code, message.split(" ")[0]]),
    [["file-unsettled", site.at("resources/a.yaml")]],
  );
  clearInterval(writer);
  await until("it to end", () => site.watch.problems.length === 0);
});

test("a file that is whole only for moments loses nothing", async (t) => {
  const site = await watched(t);
  for (const startMs = performance.now(); performance.now() - startMs < 1.5 * graceMs;) {
    site.write("resources/a.yaml", "");
    await sleep(200);
    site.write("resources/a.yaml", texts["resources/a.yaml"]);
    await sleep(70);
  }
  for (const { rules } of site.seen) t.deepEqual(rules, site.first.rules);
});

test("a file that has not changed gives the same objects", async (t) => {
  const site = await watched(t);
  site.write("resources/more/b.yaml", rules("four", "five"));
  const { inputs } = await site.gives("the edit", ({ rules }) => rules.length === 5);
  const before = site.seen[0].inputs;
  for (const part of ["settings", "mwan3", "podDevices"]) t.is(inputs[part], before[part]);
  t.is(inputs.resources[0], before.resources[0]);
});

const largeFiles = {
  "settings.yaml": `${texts["settings.yaml"]}rules:\n${"  - policy: default\n    protocol: udp\n".repeat(2000)}`,
  mwan3: `${texts.mwan3}${times(2000, (n) => `config rule r${n}\n option use_policy default\n option odd 1\n`).join("")}`,
  "resources/large.yaml": `${rules(...times(2000, (n) => `r${n}`))}---\nkind: Secret\nmetadata: { name: [] }\n`,
  "resources/list.yaml": yamlOf([{ kind: "List", items: times(500, (n) => rule(`l${n}`)) }]),
};

test.serial("large files are parsed while timers run, and their objects keep their lines", async (t) => {
  const site = await watched(t);
  const delays = monitorEventLoopDelay();
  const startMs = performance.now();
  delays.enable();
  for (const [name, text] of Object.entries(largeFiles)) writeWhole(site.at(name), text);
  const { inputs } = await site.gives("all to be read", ({ rules }) => rules.length === 2504);
  delays.disable();
  t.true(delays.max / 1e6 < (performance.now() - startMs) / 4, `the longest stall was ${delays.max / 1e6} ms`);

  const placesIn = ({ settings, mwan3, resources, problems }) => [
    problems,
    settings.routing.rules.map(({ policy }) => policy.origin.locate(policy.path)),
    mwan3.rules.map(({ policy }) => policy.origin.locate(policy.path)),
    resources.map(({ origin }) => [["Spec", "dest_port"], ["spec", "absent", 1], []].map(origin.locate)),
  ];
  const direct = new InputFiles(site.paths, noSourceMemory).read();
  t.deepEqual(placesIn(inputs), placesIn(direct));
  t.deepEqual(summaryOf(inputs), summaryOf(direct));
});
