import test from "ava";
import { playLine } from "./line.ts";
import { Random } from "./random.ts";

/** ADAPTIVE_SEEDS plays more. */
const seeds = Array.from({ length: Number(process.env.ADAPTIVE_SEEDS ?? 8) }, (_, index) => index + 1);
const directions = ["upload", "download"];

/** A line of 5 to 200 Mbit/s down, with a round trip of 10 to 80 ms. Its load begins at 3 s, and it changes at 10 s. */
function lineOf(seed) {
  const random = new Random(seed);
  const download = random.spread(5000, 200_000);
  const statedKbps = { download, upload: Math.max(4000, Math.round(download / random.spread(1, 8))) };
  return { seed, statedKbps, routeMs: random.spread(10, 80), changeMs: 10_000 + random.below(1000) };
}

const between = (samples, fromMs, toMs = Infinity) => samples.filter(({ ms }) => ms >= fromMs && ms < toMs);
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const leastShare = (samples, direction) => Math.min(...samples.map((sample) => sample[direction].share));

function queuedMs(samples, percent) {
  const sorted = samples.map((sample) => sample.queuedMs).sort((one, other) => one - other);
  return sorted[Math.floor((sorted.length * percent) / 100)];
}

/** The named directions run at `share` for 15 s. */
function playFall(line, { fallen, loaded = fallen, share = 0.25, load = () => "tcp", ...options }) {
  const { statedKbps, routeMs, changeMs } = line;
  const trace = (ms) => {
    const isSlow = (one) => fallen.includes(one) && ms >= changeMs && ms < changeMs + 15_000;
    return {
      routeMs,
      lineKbps: Object.fromEntries(directions.map((one) => [one, statedKbps[one] * (isSlow(one) ? share : 1.01)])),
      load: Object.fromEntries(ms < 3000 ? [] : loaded.map((one) => [one, load(one)])),
    };
  };
  const samples = playLine({ ...line, seconds: 42, trace, ...options });
  return {
    samples,
    slow: between(samples, changeMs + 3000, changeMs + 15_000),
    back: between(samples, changeMs + 29_500, changeMs + 30_000),
  };
}

for (const direction of directions) {
  test(`when the ${direction} falls to a quarter the queue is gone in 3 s, and the rate is back 15 s after the line`, (t) => {
    for (const line of seeds.map(lineOf)) {
      const { samples, slow, back } = playFall(line, { fallen: [direction] });
      const kbps = (part) => mean(part.map((sample) => sample[direction].kbps)) / line.statedKbps[direction];
      const about = `seed ${line.seed}`;
      t.true(queuedMs(slow, 95) <= 30, `${about}: ${queuedMs(slow, 95)} ms`);
      t.true(kbps(slow) >= 0.8 * 0.25, `${about}: ${kbps(slow)} of the rate while slow`);
      t.true(leastShare(back, direction) >= 0.85, `${about}: back at ${leastShare(back, direction)}`);
      // The other direction carries only acknowledgements.
      t.is(leastShare(samples, direction === "upload" ? "download" : "upload"), 1, about);
    }
  });

  test(`with both directions full and only the ${direction} slow, the other gets its rate back`, (t) => {
    for (const line of seeds.map(lineOf)) {
      const { slow } = playFall(line, { fallen: [direction], loaded: directions });
      const other = direction === "upload" ? "download" : "upload";
      const share = mean(slow.slice(-40).map((sample) => sample[other].share));
      t.true(queuedMs(slow, 75) <= 30, `seed ${line.seed}: ${queuedMs(slow, 75)} ms`);
      t.true(share >= 0.7, `seed ${line.seed}: the other is at ${share}`);
    }
  });
}

test("the queue goes also with jitter and loss, on a metered line, and with both directions slow", (t) => {
  for (const line of seeds.map(lineOf)) {
    const cases = {
      noisy: { fallen: ["download"], jitterMs: 20, lossShare: 0.02 },
      metered: { fallen: ["download"], isMetered: true },
      both: { fallen: directions },
    };
    for (const [name, options] of Object.entries(cases)) {
      const late = playFall(line, options).slow.slice(80);
      t.true(queuedMs(late, 75) <= 30, `${name}, seed ${line.seed}: ${queuedMs(late, 75)} ms`);
    }
  }
});

test("an upload that ignores loss overflows the modem's queue of 1.2 s, and even that is gone in 12 s", (t) => {
  for (const line of seeds.map(lineOf)) {
    const last = playFall(line, { fallen: ["upload"], load: () => 2 * line.statedKbps.upload }).slow.slice(-60);
    t.true(queuedMs(last, 75) <= 30, `seed ${line.seed}: ${queuedMs(last, 75)} ms`);
  }
});

test("a line that wanders is followed: its queue stays short, and most of its rate is used", (t) => {
  for (const line of seeds.map(lineOf)) {
    const random = new Random(line.seed);
    const shares = [1];
    while (shares.length < 60) shares.push(Math.min(1, Math.max(0.2, shares.at(-1) * (0.8 + 0.4 * random.next()))));
    const downKbps = (ms) => line.statedKbps.download * shares[Math.floor(ms / 2000)];
    const trace = (ms) => ({
      routeMs: line.routeMs,
      lineKbps: { ...line.statedKbps, download: downKbps(ms) },
      load: { download: ms > 3000 ? "tcp" : 0 },
    });
    const samples = between(playLine({ ...line, seconds: 120, trace, jitterMs: 4 }), 5000);
    const use = mean(samples.map(({ ms, download }) => download.kbps / downKbps(ms)));
    t.true(queuedMs(samples, 90) <= 30, `seed ${line.seed}: ${queuedMs(samples, 90)} ms`);
    t.true(use >= 0.75, `seed ${line.seed}: ${use} of the line`);
  }
});

test("the rate never goes below the floor", (t) => {
  for (const line of seeds.map(lineOf))
    t.is(leastShare(playFall(line, { fallen: ["download"], share: 0.06 }).samples, "download"), 0.1);
});

function playRoute(line, routeMsAt, loadAt, options = {}) {
  const lineKbps = { upload: 1.05 * line.statedKbps.upload, download: 1.05 * line.statedKbps.download };
  const trace = (ms) => ({ routeMs: routeMsAt(ms), lineKbps, load: { download: loadAt(ms) } });
  return playLine({ ...line, seconds: 30, trace, ...options });
}

test("an idle line keeps its rate and gets no probes, whatever its delay does", (t) => {
  for (const line of seeds.map(lineOf)) {
    const samples = playRoute(
      line,
      (ms) => 20 + 300 * (Math.floor(ms / 4000) % 2),
      () => 64,
      { jitterMs: 50 },
    );
    t.deepEqual([leastShare(samples, "download"), leastShare(samples, "upload"), samples.at(-1).probes], [1, 1, 0]);
  }
});

test("a distant line keeps its rate under load, and so does one whose route grew longer before or under a steady load", (t) => {
  for (const line of seeds.map(lineOf)) {
    const step = (ms) => line.routeMs + (ms > line.changeMs ? 60 : 0);
    const cases = {
      distant: playRoute(
        line,
        () => 600,
        (ms) => (ms > 3000 ? 0.9 * line.statedKbps.download : 0),
      ),
      before: playRoute(line, step, (ms) => (ms > 14_000 ? 0.9 * line.statedKbps.download : 0)),
      steady: playRoute(line, step, (ms) => (ms > 3000 ? line.statedKbps.download / 2 : 0)),
    };
    for (const [name, samples] of Object.entries(cases))
      t.is(leastShare(samples, "download"), 1, `${name}, seed ${line.seed}`);
  }
});

test("a route that grows longer under TCP costs at most one trial, which is undone within 3 s", (t) => {
  for (const line of seeds.map(lineOf)) {
    const samples = playRoute(
      line,
      (ms) => line.routeMs + (ms > line.changeMs ? 60 : 0),
      (ms) => (ms > 3000 ? "tcp" : 0),
    );
    const atFullRate = samples.findLast(({ ms }) => ms < line.changeMs).download.share;
    t.true(leastShare(between(samples, line.changeMs + 3000), "download") >= atFullRate, `seed ${line.seed}`);
  }
});

test("a lowered rate comes back when the target goes silent under load", (t) => {
  for (const line of seeds.map(lineOf)) {
    const { statedKbps, routeMs } = line;
    const trace = (ms) => ({
      routeMs,
      lineKbps: { ...statedKbps, download: statedKbps.download * (ms > 10_000 && ms < 16_000 ? 0.25 : 1.05) },
      load: { download: ms > 3000 ? "tcp" : 0 },
      unanswered: Number(ms > 15_000),
    });
    const samples = playLine({ ...line, seconds: 45, trace });
    t.true(leastShare(between(samples, 19_000, 19_100), "download") < 0.35, `seed ${line.seed}`);
    t.is(samples.at(-1).download.share, 1, `seed ${line.seed}`);
  }
});

test("a longer route and a target that answers half the pings do not hold a healthy line at the floor", (t) => {
  for (const line of seeds.map(lineOf))
    for (const direction of directions) {
      const { statedKbps, routeMs, changeMs } = line;
      const trace = (ms) => ({
        routeMs: routeMs + (ms > changeMs ? 60 : 0),
        lineKbps: { upload: 1.05 * statedKbps.upload, download: 1.05 * statedKbps.download },
        load: { [direction]: statedKbps[direction] * (ms > 15_000 ? 0.8 : 0.06) },
        unanswered: ms > changeMs ? 0.5 : 0,
      });
      const share = leastShare(between(playLine({ ...line, seconds: 40, trace }), 35_000), direction);
      t.true(share >= 0.8, `${direction}, seed ${line.seed}: ${share}`);
    }
});

test("a spike of delay on a line with a light load leaves its rate as it was", (t) => {
  for (const line of seeds.map(lineOf)) {
    const spikeMs = (ms) => Math.max(0, 150 - Math.abs(ms - line.changeMs) / 5);
    const samples = playRoute(
      line,
      (ms) => line.routeMs + spikeMs(ms),
      () => 0.04 * line.statedKbps.download,
    );
    t.is(leastShare(between(samples, line.changeMs + 3000), "download"), 1, `seed ${line.seed}`);
  }
});

test("with only a tracker's answer each second, the modem's queue of 1.2 s still falls under a tenth of that", (t) => {
  for (const line of seeds.map(lineOf)) {
    const { slow } = playFall(line, { fallen: ["download"], trackerOnlyMs: 1000 });
    t.true(queuedMs(slow.slice(80), 50) <= 120, `seed ${line.seed}: ${queuedMs(slow.slice(80), 50)} ms`);
  }
});

test("a metered line gets under half the probes", (t) => {
  const [plain, metered] = [false, true].map(
    (isMetered) => playFall(lineOf(1), { fallen: ["download"], isMetered }).samples.at(-1).probes,
  );
  t.true(metered > 0 && metered < plain / 2, `${metered} and ${plain}`);
});
