import { appendFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "ava";
import { ProbeTally } from "../../cnf/tracking/probe-tally.ts";
import { RecentDelay } from "../../cnf/tracking/recent-delay.ts";
import { parseHistoryQuery } from "../../gateway/api/history-query.ts";
import { historySections } from "../../gateway/cli/history-text.ts";
import { plain } from "../../gateway/cli/terminal.ts";
import { historyFileName } from "../../gateway/history/history-file.ts";
import { day, hour, minute, noon, RecordedSite, second } from "../support/history.ts";

function newFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), "slicegate-history-"));
  t.teardown(() => rmSync(folder, { recursive: true }));
  return { folder, file: join(folder, historyFileName) };
}

async function runningSite(options = {}) {
  const site = await RecordedSite.start(options);
  await site.pass(2 * minute);
  return site;
}

const brief = (outages) => outages.map(({ kind, name }) => `${kind} ${name}`);
const dateOf = (ms) => new Date(ms).toISOString();

test("a WAN that flaps is one outage, with the paths that it takes down, from when it is ongoing until long after", async (t) => {
  const site = await runningSite({ gateways: 12 });
  const [net1] = site.wans;
  for (let flaps = 0; flaps < 9; flaps++) await site.cut(net1, 20 * second, 40 * second);
  net1.isUp = false;
  await site.pass(10 * second);
  const expected = {
    object: "Interface/net1",
    kind: "down",
    start: dateOf(noon + 2 * minute),
    durationMs: 9 * minute + 10 * second,
    cause: "there is no carrier",
    failures: 10,
    traffic: "moved",
    effect: "traffic moved to net2; 12 gateways lost a path",
    before: { rttMs: 10, lossPercent: 0, sentKbps: 1000, receivedKbps: 2000 },
  };
  const ongoing = await site.outages();
  t.is(ongoing.length, 1);
  t.like(ongoing[0], { ...expected, ongoing: true });

  net1.isUp = true;
  await site.pass(10 * minute);
  await site.cut(site.wans[1], 30 * second);
  const outages = await site.outages();
  t.deepEqual(brief(outages), ["down net1", "down net2"]);
  t.like(outages, [{ ...expected, ongoing: false }, { traffic: "unaffected" }]);
  t.deepEqual(brief(await site.outages({ object: ["net2"] })), ["down net2"]);
  t.deepEqual(brief(await site.outages({ object: ["shop11"], until: { agoMs: 5 * minute } })), ["down net1"]);
  t.deepEqual(brief(await site.outages({ since: { agoMs: 5 * minute } })), ["down net2"]);
});

test("with both WANs out the time without a way is told, and a peer that stays away has its own outage", async (t) => {
  const site = await runningSite({ gateways: 2 });
  const [net1, net2] = site.wans;
  net1.isUp = false;
  await site.pass(5 * minute);
  net2.isUp = site.peers[1].isUp = false;
  await site.pass(40 * second);
  t.deepEqual(brief(await site.outages()), ["down net1", "down net2"]);
  net1.isUp = net2.isUp = true;
  await site.pass(3 * minute);
  const outages = await site.outages();
  t.deepEqual(brief(outages), ["down net1", "down net2", "down red-cloud-shop1"]);
  t.like(outages, [
    { traffic: "lost", lostMs: 40 * second, durationMs: 340 * second },
    { traffic: "lost", lostMs: 40 * second },
    { traffic: "lost", lostMs: 220 * second, ongoing: true, peer: "shop1" },
  ]);
});

test("a peer's failure is not blamed on a WAN that was down before, and a failover at the peer is an entry", async (t) => {
  const site = await runningSite();
  const [peer] = site.peers;
  site.wans[1].isUp = false;
  await site.pass(5 * minute);
  await site.cut(peer, minute, 5 * minute);
  peer.deadPath = 0;
  site.wans[1].isUp = true;
  await site.pass(10 * minute);
  const outages = await site.outages();
  t.deepEqual(brief(outages), ["down net2", "down red-cloud-shop0", "path red-cloud-shop0"]);
  t.like(outages[0], { traffic: "unaffected", lostMs: 0 });
  t.like(outages[2], { ongoing: true, effect: "traffic moved to path 1 on net2" });
});

test("a start, and a spare path that restarts, are no outage, but a peer that never comes is one", async (t) => {
  const site = await RecordedSite.start({ gateways: 2 });
  site.peers[1].isUp = false;
  await site.cut(site.peers[0], 6 * second, 30 * second);
  site.peers[0].deadPath = 1;
  await site.pass(4 * second);
  site.peers[0].deadPath = undefined;
  await site.pass(2 * minute);
  const outages = await site.outages();
  t.deepEqual(brief(outages), ["down red-cloud-shop1"]);
  t.is(outages[0].start, dateOf(noon));
});

test("a spell of loss or delay is one entry and two log lines, and slight loss or a slower WAN is none", async (t) => {
  const site = await RecordedSite.start({ gateways: 3 });
  const [net1, net2] = site.wans;
  net2.rttMs = 80;
  await site.pass(2 * minute);
  for (const [change, ms] of [
    [{ lossPercent: 2 }, 5 * minute],
    [{ lossPercent: 0 }, minute],
    [{ lossPercent: 20 }, 2 * minute],
    [{ lossPercent: 0 }, 10 * minute],
    [{ rttMs: 300 }, 20 * minute],
    [{ rttMs: 10 }, 10 * minute],
  ]) {
    Object.assign(net1, change);
    await site.pass(ms);
  }
  t.deepEqual(site.logged, [
    "WAN net1 is poor: loss of up to 20 %",
    "WAN net1 is no longer poor, after 2 min: loss of up to 20 %",
    "WAN net1 is poor: delay of up to 300 ms, where 10.0 ms is usual",
    "WAN net1 is no longer poor, after 19 min 58 s: delay of up to 300 ms, where 10.0 ms is usual",
  ]);
  await site.cut(net1, 10 * minute);
  const outages = await site.outages();
  t.deepEqual(brief(outages), ["poor net1", "poor net1", "down net1"]);
  t.like(outages[0], { start: dateOf(noon + 8 * minute), traffic: "degraded", gatewayCount: 3, before: { rttMs: 10 } });
});

test("a restart keeps outages, series and events, continues an outage, and shows its own time as unknown", async (t) => {
  const { folder } = newFolder(t);
  const first = await runningSite({ folder });
  await first.cut(first.peers[0], minute, 5 * minute);
  const event = { type: "problem", severity: "error", object: "File/settings.yaml" };
  first.recorder.note({ ...event, message: "syntax-invalid: line 3" });
  first.recorder.note({ ...event, message: "wan-offline: the outages have this" });
  first.wans[0].isUp = false;
  await first.pass(2 * minute);
  await first.stop();

  const next = await RecordedSite.start({ folder, wallMs: noon + 15 * minute });
  next.wans[0].isUp = false;
  next.wans[1].kbps = 50;
  await next.pass(5 * minute);
  const report = await next.report({ points: 22 });
  const expected = [
    { name: "red-cloud-shop0", start: dateOf(noon + 2 * minute), durationMs: minute },
    { name: "net1", start: dateOf(noon + 8 * minute), durationMs: 12 * minute, failures: 1, traffic: "moved" },
    { kind: "stopped", start: dateOf(noon + 10 * minute), durationMs: 5 * minute, cause: "the daemon was stopped" },
  ];
  t.is(report.outages.length, 3);
  t.like(report.outages, expected);
  t.deepEqual(report.events, [
    { ...event, name: undefined, time: dateOf(noon + 8 * minute), message: "syntax-invalid: line 3" },
  ]);
  t.like(report, { seriesStart: dateOf(noon), stepMs: minute });
  t.deepEqual(report.series.find(({ name }) => name === "net2").sentKbps, [
    ...Array(10).fill(1000),
    ...Array(5).fill(null),
    ...Array(5).fill(50),
  ]);
  const text = historySections(report, false, plain).join("\n");
  t.regex(text, /^3 outages, 1 ongoing, from 2026-03-01 12:00:00, when the history begins, to 2026-03-01 12:20:00 UTC/);
  t.regex(text, /12:08:00 {2}WAN net1 was down for 12 min, and still is\n {2}cause: {2}there is no carrier\n/);
  const flapping = { ...report, outages: report.outages.map((outage) => ({ ...outage, failures: 4 })) };
  t.regex(historySections(flapping, false, plain).join("\n"), /WAN net1 was down 4 times in 12 min, and still is/);

  // This run is killed. Its outage ends where its last write does.
  const last = await runningSite({ folder, wallMs: noon + 2 * hour });
  const outages = await last.outages();
  t.deepEqual(brief(outages).slice(1), ["down net1", "stopped slicegate", "stopped slicegate"]);
  t.regex(outages[3].cause, /killed/);
  t.is(Date.parse(outages[1].start) + outages[1].durationMs, Date.parse(outages[3].start));
  t.true(Date.parse(outages[3].start) >= noon + 17 * minute);
});

test("the figures before an outage leave out the time in which the link was down", async (t) => {
  const site = await runningSite();
  const [peer] = site.peers;
  // The peer restarts, and one of its paths stays away.
  await site.cut(peer, 50 * second, 20 * second);
  peer.deadPath = 1;
  await site.pass(5 * minute);
  t.like(await site.outages(), [{ kind: "down" }, { kind: "path", before: { rttMs: 20, lossPercent: 0 } }]);
});

test("steps are a minute long where no finer figures are kept", async (t) => {
  const { folder } = newFolder(t);
  await (await runningSite({ folder })).stop();
  const site = await runningSite({ folder, wallMs: noon + 3 * minute });
  const stepOf = async (sinceMs, untilMs = 0) =>
    (await site.report({ since: { agoMs: sinceMs }, until: { agoMs: untilMs } })).stepMs;
  t.deepEqual([await stepOf(5 * minute), await stepOf(minute)], [minute, 5 * second]);
  await site.pass(70 * minute);
  t.deepEqual([await stepOf(hour), await stepOf(70 * minute, 65 * minute)], [15 * second, minute]);
});

test("an event calls its object what an outage does", async (t) => {
  const site = await RecordedSite.start();
  site.wans[1].name = "lte";
  await site.pass(2 * minute);
  await site.cut(site.peers[0], minute);
  await site.cut(site.wans[1], minute);
  for (const object of ["Interface/net2", "WorkerSliceGateway/red-cloud-shop0", "Interface/net3", "Kernel"])
    site.recorder.note({ type: "problem", severity: "warning", object, message: "noted" });
  const text = historySections(await site.report(), false, plain).join("\n");
  t.deepEqual(text.match(/(?<=\d {2}).+(?= was down|: noted)/g), [
    ...["gateway red-cloud-shop0", "WAN lte"],
    ...["WAN lte", "gateway red-cloud-shop0", "device net3", "Kernel"],
  ]);
});

test("steps of the wall clock change no length and lose nothing, also at a start with no clock", async (t) => {
  const { folder } = newFolder(t);
  const first = await runningSite({ folder });
  first.wans[0].isUp = false;
  for (const stepMs of [400 * day, -800 * day, 400 * day]) {
    first.epochMs += stepMs;
    await first.pass(minute);
    t.like((await first.outages())[0], { start: dateOf(first.epochMs + 500 + 2 * minute), ongoing: true });
  }
  first.wans[0].isUp = true;
  await first.pass(minute);
  await first.stop();

  const next = await runningSite({ folder, wallMs: 10 * day });
  t.like(await next.outages(), [{ durationMs: 3 * minute }, { kind: "stopped", durationMs: 0 }]);
  next.epochMs += noon + 3 * hour - 10 * day;
  await next.pass(minute);
  const { outages, series } = await next.report();
  t.like(outages, [
    { start: dateOf(noon + 2 * minute), durationMs: 3 * minute },
    { start: dateOf(noon + 6 * minute), durationMs: 174 * minute },
  ]);
  t.deepEqual([series[1].rttMs[0], series[1].rttMs[100], series[1].rttMs.at(-1)], [10, null, 10]);
});

test("time in which the process was frozen is told, and not drawn", async (t) => {
  const site = await runningSite();
  site.nowMs += 10 * minute;
  await site.pass(2 * minute);
  const { outages, series } = await site.report({ points: 15 });
  t.like(outages, [{ kind: "stopped", durationMs: 10 * minute }]);
  t.deepEqual(series[0].lossPercent, [0, 0, ...Array(10).fill(null), 0, 0]);
});

test("damage costs only the records that it touches, and a file that cannot be used is a problem until it can", async (t) => {
  const { folder, file } = newFolder(t);
  const first = await runningSite({ folder });
  for (const wan of first.wans) await first.cut(wan, minute, 5 * minute);
  await first.stop();
  const good = readFileSync(file, "utf8");
  const restart = async (text) => {
    writeFileSync(file, text);
    const site = await RecordedSite.start({ folder, wallMs: noon + hour });
    return [brief(await site.outages()).join(), site.file.problems.map(({ message }) => /damaged/.test(message))];
  };
  t.deepEqual(await restart(good.slice(0, -20)), ["down net1,down net2,stopped slicegate", []]);
  t.deepEqual(await restart(good.replaceAll("down Interface/net1", "down Interface/net9")), [
    "down net2,stopped slicegate",
    [true],
  ]);
  t.deepEqual((await restart(readFileSync(file)))[1], []);
  for (const garbage of ["{", Buffer.alloc(2_000_000), "\n\n\xff\n"]) t.deepEqual(await restart(garbage), ["", [true]]);

  writeFileSync(file, good);
  const site = await runningSite({ folder, wallMs: noon + hour });
  rmSync(file);
  mkdirSync(file);
  await site.cut(site.peers[0], minute);
  t.like(site.file.problems, [{ code: "history-unsaved" }]);
  rmSync(file, { recursive: true });
  await site.pass(20 * second);
  t.deepEqual(site.file.problems, []);
  appendFileSync(file, "another program's");
  await site.stop();
  t.deepEqual(await restart(readFileSync(file)), [
    "down net1,down net2,stopped slicegate,down red-cloud-shop0,stopped slicegate",
    [],
  ]);
});

test("a day of series and 30 days of outages are kept, in a file and an answer that are bounded", async (t) => {
  const { folder, file } = newFolder(t);
  const site = await runningSite({ periodMs: 10 * second });
  await site.cut(site.wans[0], minute, 25 * hour);
  const { seriesStart, stepMs, series } = await site.report({ points: 2000 });
  t.true(site.wallMs - Date.parse(seriesStart) <= day + stepMs);
  t.deepEqual(new Set(series[0].lossPercent), new Set([0]));
  for (const [days, count] of [
    [28, 1],
    [1, 0],
  ]) {
    for (const endMs = site.nowMs + days * day; site.nowMs < endMs; site.nowMs += 20 * second) site.recorder.advance();
    site.recorder.advance();
    await site.pass(minute);
    t.is(site.recorder.outages.entries(site.nowMs).length, count);
  }

  const large = await runningSite({ folder, gateways: 250, periodMs: 10 * second });
  const firstBytes = statSync(file).size;
  for (const peer of large.peers) peer.isUp = false;
  await large.pass(10 * minute);
  const addedBytes = statSync(file).size - firstBytes;
  t.true(addedBytes < 250 * 800, `ongoing outages are written once, and took ${addedBytes} bytes`);
  const answer = await large.report({ points: 2000 });
  t.true(answer.series.length * answer.series[0].rttMs.length <= 20_000);
  t.is(answer.outages.length, 250);
});

test("one bad line cannot push the other outages out of a full history", async (t) => {
  const site = await runningSite({ gateways: 0 });
  await site.cut(site.wans[1], minute, 2 * minute);
  for (let flaps = 0; flaps < 5100; flaps++) {
    site.wans[0].isUp = false;
    site.observe();
    site.wans[0].isUp = true;
    site.observe();
    for (const endMs = site.nowMs + 6 * minute; site.nowMs < endMs; site.recorder.advance()) site.nowMs += 20 * second;
  }
  const { outages, omittedOutages } = await site.report({ points: 0 });
  t.deepEqual([outages.length, omittedOutages], [1000, 4001]);
  t.deepEqual(brief(await site.outages({ object: ["interface/net2"] })), ["down net2"]);
});

test("a query takes ages and times, and says what is wrong with others", (t) => {
  t.deepEqual(parseHistoryQuery({ since: "1.5H", object: ["Net1,shop2", "cloud"], points: "10" }).value, {
    since: { agoMs: 90 * minute },
    object: ["net1", "shop2", "cloud"],
    points: 10,
  });
  for (const since of ["2026-03-01 12:00", "2026-03-01T13:00:00.000+01:00", "2026-03-01t13:00 01:00"])
    t.deepEqual(parseHistoryQuery({ since }).value.since, { wallMs: noon });
  const wrong = [
    { since: "12" },
    { since: "2026-02-30" },
    { until: "99999999d" },
    { object: "net1,," },
    { points: "-1" },
  ];
  for (const query of [...wrong, { until: "2h", since: "1h" }, { range: "1h" }])
    t.regex(parseHistoryQuery(query).problems[0]?.message ?? "", new RegExp(Object.keys(query)[0]));
});

test("the round trip that is shown starts right, ignores one late answer, and follows a step at any pace", (t) => {
  const shown = (intervalMs, samples) => {
    const delay = new RecentDelay();
    return samples.map((ms, index) => {
      delay.add(ms, index * intervalMs);
      return delay.valueMs;
    });
  };
  const settled = (intervalMs, samples) => shown(intervalMs, [...Array(20).fill(1), ...samples]).slice(20);
  t.deepEqual(shown(50, [30, 1, 20, 20, 20, 1]), [30, 1, 1, 1, 1, 1]);
  t.deepEqual(settled(50, [40, 1, 1, 1, 1, 80, 80, 80]), [1, 1, 1, 1, 1, 1, 1, 80]);
  t.deepEqual(settled(1000, [80, 80, 1, 1]), [1, 80, 80, 1]);
  t.deepEqual(settled(10_000, [80]), [80]);
});

test("a dead target adds nothing to a link's loss", (t) => {
  const tally = new ProbeTally();
  for (let round = 0; round < 100; round++) tally.add([[undefined], [round % 10 === 5 ? undefined : 1]]);
  t.deepEqual(tally.counts, { sent: 100, lost: 11 });
});
