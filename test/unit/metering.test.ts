import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "ava";
import { allowanceOf, isSaveDue, readAfterMs } from "../../cnf/metering/budget.ts";
import { atTime, emptyCount, totalBytes, withReading, withStartDay } from "../../cnf/metering/count.ts";
import { monthAt, monthStartMs } from "../../cnf/metering/month.ts";
import { UsageMeter } from "../../gateway/daemon/usage-meter.ts";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { stateSaved } from "../../gateway/store/disk.ts";
import { Store } from "../../gateway/store/store.ts";

const at = (text) => Date.parse(`${text}Z`);
const dayOf = (ms) => new Date(ms).toISOString().slice(0, 10);
const monthOf = ({ month, startDay }) => [month, month + 1].map((one) => dayOf(monthStartMs(one, startDay))).join(" ");
const used = (time, receivedBytes, startDay = 1) => ({ ...emptyCount(at(time), startDay), receivedBytes });
const through = (count, ...times) => times.reduce((last, time) => atTime(last, at(time)), count);

test("a month starts at midnight UTC on its day, or on the last day of a shorter month", (t) => {
  const around = (time, startDay) => monthOf({ month: monthAt(at(time), startDay), startDay });
  t.is(around("2027-01-14T23:59:59", 15), "2026-12-15 2027-01-15");
  t.is(around("2027-01-15T00:00", 15), "2027-01-15 2027-02-15");
  t.is(around("2027-02-27T12:00", 31), "2027-01-31 2027-02-28");
  t.is(around("2027-03-30T12:00", 31), "2027-02-28 2027-03-31");
  t.is(around("2028-02-28T12:00", 30), "2028-01-30 2028-02-29");
  t.is(around("1970-01-01T00:00", 29), "1969-12-29 1970-01-29");
});

test("a counter that is reset counts from zero, and another device from when it is first seen", (t) => {
  let count = used("2027-01-10T00:00", 0);
  const read = (identity, receivedBytes, sentBytes) =>
    totalBytes((count = withReading(count, { identity, receivedBytes, sentBytes })));
  t.is(read("first", 9e12, 500), 0);
  t.is(read("first", 9e12 + 100, 520), 120);
  t.is(read("first", 30, 525), 155);
  t.is(read("second", 7e12, 7e12), 155);
  t.is(read("second", 7e12 + 1, 7e12 + 2), 158);
});

test("a clock that is wrong at boot, or steps and comes back, does not lose the month's count", (t) => {
  const january = used("2027-01-10T00:00", 700);
  for (const wrong of [
    ["1970-01-01T00:00", "1970-01-01T00:05"],
    ["2026-12-31T23:00"],
    ["2027-02-02T00:00"],
    ["2099-05-05T00:00", "2100-05-05T00:00"],
  ]) {
    const meanwhile = through(january, ...wrong);
    const after = through({ ...meanwhile, sentBytes: 5 }, "2027-01-11T00:00");
    t.deepEqual([monthOf(after), totalBytes(after)], ["2027-01-01 2027-02-01", 705], wrong.join());
  }
  t.is(totalBytes(through(january, "1970-01-01T00:00")), 700, "the budget holds meanwhile");
  t.is(totalBytes(through(january, "2027-02-01T00:00")), 0);
  t.is(totalBytes(through(january, "2027-02-01T00:00", "2027-02-02T00:01", "2027-01-20T00:00")), 0);
});

test("a count that a wrong clock began still ends with the real month", (t) => {
  const count = through(used("2099-05-05T00:00", 700), "2027-01-10T00:00", "2027-01-31T23:59");
  t.is(totalBytes(count), 700);
  const next = through(count, "2027-02-01T00:00");
  t.deepEqual([monthOf(next), totalBytes(next)], ["2027-02-01 2027-03-01", 0]);
});

test("another start day keeps the count, and moves its end", (t) => {
  const moved = (day) => withStartDay(used("2027-01-20T00:00", 700), day, at("2027-01-20T00:00"));
  t.deepEqual([monthOf(moved(15)), totalBytes(moved(15))], ["2027-01-15 2027-02-15", 700]);
  t.deepEqual([monthOf(moved(25)), totalBytes(moved(25))], ["2026-12-25 2027-01-25", 700]);
});

test("a month at any rate is stored about a hundred times beside the hourly ones, and overshoots by 0.25 s at most", (t) => {
  const allowance = allowanceOf({ monthlyMegabytes: 5000 });
  for (const bytesPerMs of [10, 1250, 125_000]) {
    let [nowMs, usedBytes, savedBytes, savedMs, saves] = [0, 0, 0, 0, 0];
    while (usedBytes < allowance.budgetBytes) {
      // A rate of 0 stands for a burst that the last reading did not see.
      const waitMs = readAfterMs(allowance, usedBytes, 0);
      nowMs += waitMs;
      usedBytes += waitMs * bytesPerMs;
      if (isSaveDue(allowance, { savedBytes, usedBytes }, nowMs - savedMs))
        [savedBytes, savedMs, saves] = [usedBytes, nowMs, saves + 1];
      if (usedBytes - savedBytes > 50e6 + 10_000 * bytesPerMs) t.fail("a power cut would lose too much");
    }
    t.true(usedBytes - allowance.budgetBytes <= 250 * bytesPerMs);
    t.true(saves <= 100 + nowMs / 3_600_000);
  }
  t.is(readAfterMs(allowance, 4999e6, 125_000), 50);
  t.is(readAfterMs(allowance, 0, 0), 10_000);
});

test("the count outlasts a restart and a new pod, and a damaged file costs only the count", async (t) => {
  const folders = [1, 2].map(() => mkdtempSync(join(tmpdir(), "slicegate-usage-")));
  t.teardown(() => folders.forEach((folder) => rmSync(folder, { recursive: true, force: true })));
  const wan = { device: "net2", allowance: allowanceOf({ monthlyMegabytes: 1 }) };
  /** One run of a daemon, which sees these counters in turn. */
  const run = async (store, index, ...receivedBytes) => {
    const readCounters = () => new Map([[index, { receivedBytes: receivedBytes.shift() ?? 0, sentBytes: 0 }]]);
    const meter = new UsageMeter({ file: store.usage, readCounters, onChange: () => undefined });
    const wasOver = meter.isOverBudget(wan);
    meter.follow([wan], new Map([["net2", { index, mac: "" }]]));
    meter.stop();
    await stateSaved();
    return [wasOver, totalBytes(meter.countOf(wan))];
  };
  t.deepEqual(await run(new Store(folders[0]), 7, 5e6, 5.4e6), [false, 0.4e6]);
  const second = new Store(folders[0]);
  t.deepEqual(await run(second, 7, 6e6, 6.1e6), [false, 1.1e6], "what passed in between counts");
  t.deepEqual(await run(new Store(folders[1], second.copy), 8, 9e6, 9e6 + 1), [true, 1.1e6 + 1]);

  const file = join(folders[0], "usage.json");
  writeFileSync(file, readFileSync(file, "utf8").replace(/"receivedBytes":\d+/, '"receivedBytes":-1'));
  const damaged = new Store(folders[0]);
  t.deepEqual(
    damaged.problems.map(({ code, object }) => [code, object]),
    [["state-unusable", `File/${file}`]],
  );
  t.is(damaged.usage.value.size, 0);
});

test("what passed during a stop across a month's end is not booked to the new month", (t) => {
  const wan = { device: "net2", allowance: allowanceOf({ monthlyMegabytes: 1 }) };
  const file = { value: new Map(), save: (counts) => (file.value = counts) };
  const run = (...receivedBytes) => {
    const readCounters = () => new Map([[7, { receivedBytes: receivedBytes.shift(), sentBytes: 0 }]]);
    const meter = new UsageMeter({ file, readCounters, onChange: () => undefined });
    meter.follow([wan], new Map([["net2", { index: 7, mac: "" }]]));
    meter.stop();
    return [meter.isOverBudget(wan), totalBytes(meter.countOf(wan))];
  };
  t.deepEqual(run(0, 500), [false, 500]);
  file.value.get("net2").month--;
  t.deepEqual(run(9e6, 9e6 + 40), [false, 40]);
});

test("a budget's settings are checked", (t) => {
  const problemsOf = (wan) => parseSettings(`wans: { net2: { ${wan} } }`, "settings.yaml").problems;
  t.deepEqual(problemsOf('monthlyMegabytes: "5000", monthStartDay: 31, monthlyWarnPercent: 90'), []);
  for (const wrong of ["monthlyMegabytes: 0", "monthlyMegabytes: 5 GB", "monthStartDay: 32", "monthlyWarnPercent: 101"])
    t.regex(problemsOf(wrong)[0].message, new RegExp(`wans.net2.${wrong.split(":")[0]}`));
});
