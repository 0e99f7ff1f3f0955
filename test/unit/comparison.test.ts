import test from "ava";
import { comparePaths } from "../../gateway/paths/comparison.ts";
import { lossDefect, mtuDefect } from "../../gateway/paths/defect.ts";
import { UnderlaySearch } from "../../gateway/paths/underlay-search.ts";
import { LossRecord } from "../../gateway/paths/loss-record.ts";
import { searchMtu } from "../../gateway/paths/mtu-search.ts";
import { MtuWatch } from "../../gateway/paths/mtu-watch.ts";
import { MtuVerdict } from "../../gateway/paths/mtu-verdict.ts";
import { Peer } from "../../gateway/paths/peer.ts";
import { ProbeLoss } from "../../gateway/paths/probe-loss.ts";
import { decodeReport, encodeReport } from "../../gateway/paths/report.ts";
import { StallCheck } from "../../gateway/paths/stall-check.ts";

/** Random numbers below 1, the same for each seed (a Lehmer generator, as millions are needed). */
function randomFrom(seed) {
  let state = (seed * 1_234_567_891) % 0x7fff_ffff;
  return () => (state = (state * 48_271) % 0x7fff_ffff) / 0x7fff_ffff;
}

const newPath = (more) => ({
  loss: new LossRecord(),
  mtu: new MtuWatch(),
  mtuVerdict: new MtuVerdict(),
  roundTripMs: 20,
  isMetered: false,
  ...more,
});

/**
 * One end of a gateway with two paths, on a simulated clock and at the default paces. `lossOf` gives a path's share of
 * lost probes. Returns the seconds at which traffic moved, and how many probes each path was sent.
 */
function play({ seconds, lossOf, seed = 1, packetsPerSecond = 100, second: secondPath }) {
  const random = randomFrom(seed);
  const paths = [newPath(), newPath(secondPath)];
  const [moves, probes] = [[], [0, 0]];
  let active = 0;
  for (let nowMs = 0; nowMs < seconds * 1000; nowMs += 50) {
    for (const [id, path] of paths.entries()) path.isBusy = id === active && packetsPerSecond > 0;
    const { avoided, examined } = comparePaths(paths, nowMs);
    const best = Math.max(
      0,
      paths.findIndex((path) => !avoided.includes(path)),
    );
    if (best !== active) moves.push(nowMs / 1000);
    active = best;
    for (const [id, path] of paths.entries()) {
      const idleMs = path.isMetered ? 10_000 : avoided.includes(path) ? 200 : 1000;
      const count = examined.includes(path) ? 2 : Number(path.isBusy || nowMs % idleMs === 0);
      const rate = path.isBusy ? packetsPerSecond : 0;
      probes[id] += count;
      for (let sent = 0; sent < count && !path.loss.isRateLimited(rate, nowMs); sent++)
        path.loss.add({ sent: 1, lost: Number(random() < lossOf(id, nowMs / 1000, path.isBusy)) }, rate, nowMs);
    }
  }
  return { moves, probes, paths };
}

const onFirst = (share) => (id) => (id === 0 ? share : 0);
const seeds = (count) => Array.from({ length: count }, (_, seed) => seed + 1);

test("traffic leaves a path that loses 3 % each way within 30 s, and one that loses it one way soon after", (t) => {
  const movedBy = (seconds, share, more) =>
    seeds(40).filter((seed) => play({ seconds, seed, lossOf: onFirst(share), ...more }).moves.length === 1).length;
  t.is(movedBy(30, 0.059), 40);
  t.is(movedBy(180, 0.03), 40);
  t.is(movedBy(150, 0.059, { packetsPerSecond: 0 }), 40, "on an idle slice");
});

test("in an hour, traffic stays for a little loss, for equal loss, and beside a metered or a slow path", (t) => {
  const movesIn = (lossOf, more) => seeds(2).flatMap((seed) => play({ seconds: 3600, seed, lossOf, ...more }).moves);
  t.deepEqual(movesIn(onFirst(0.01)), []);
  for (const share of [0.02, 0.06, 0.12])
    t.deepEqual(
      movesIn(() => share),
      [],
      `${share}`,
    );
  t.deepEqual(movesIn(onFirst(0.06), { second: { roundTripMs: 600 } }), []);
  const { moves, probes, paths } = play({ seconds: 3600, lossOf: onFirst(0.06), second: { isMetered: true } });
  t.deepEqual([moves, probes[1], paths[0].loss.fault.comparison], [[], 360, "alone"]);
});

test("traffic returns once the path has healed, and does not flap while it has not", (t) => {
  for (const seed of seeds(3)) {
    const { moves } = play({ seconds: 200, seed, lossOf: (id, second) => (id === 0 && second < 100 ? 0.06 : 0) });
    t.true(moves.length === 2 && moves[1] > 100 && moves[1] < 125, moves.join());
    t.is(play({ seconds: 3600, seed, lossOf: onFirst(0.06) }).moves.length, 1);
    t.true(play({ seconds: 3600, seed, lossOf: onFirst(0.025) }).moves.length <= 5, "at the edge");
  }
});

test("traffic goes back when the other path becomes much worse", (t) => {
  const lossOf = (id, second) => (id === 0 ? 0.04 : second > 120 ? 0.14 : 0);
  t.is(play({ seconds: 600, lossOf }).moves.length, 2);
});

test("loss that follows the slice's own load from path to path is learnt, and no longer moves it", (t) => {
  const { moves } = play({ seconds: 800, packetsPerSecond: 500, lossOf: (_, __, isBusy) => (isBusy ? 0.06 : 0) });
  t.true(moves.length === 2 && moves[1] < 60, moves.join());
});

test("an idle gateway whose paths are equally lossy is examined only now and then", (t) => {
  const { probes } = play({ seconds: 3600, packetsPerSecond: 0, lossOf: () => 0.06 });
  t.true(Math.max(...probes) < 8 * 3600, probes.join());
});

test("a probe that was overtaken is not lost, and a run of losses counts once", (t) => {
  const loss = new ProbeLoss();
  const probes = [0, 50, 100, 150, 200, 500].map((sentMs) => ({ sentMs, isAnswered: false, cancel() {} }));
  for (const probe of probes) loss.add(probe);
  const answer = (index) => loss.settle(Object.assign(probes[index], { isAnswered: true }));
  t.deepEqual([1, 0, 5].map(answer), [undefined, { sent: 2, lost: 0 }, { sent: 4, lost: 1 }]);
});

const carrying = (mtu) => async (bytes) => (bytes <= mtu ? "passed" : "lost");

test("the search also finds an MTU below 576 bytes", async (t) => {
  for (const mtu of [300, 548, 575]) {
    const found = await searchMtu(carrying(mtu), 1300, 1300);
    t.true(found <= mtu && mtu - found <= 8, `${found}`);
  }
});

test("a path is narrow only beside a much wider one that has been measured since", (t) => {
  const measure = ({ mtu }, real, startMs) =>
    mtu.measure(
      (bytes, onOutcome) => onOutcome(bytes <= real ? "passed" : "lost"),
      1300,
      startMs,
      () => undefined,
    );
  const avoidedAfter = (mtus, more) => {
    const paths = [newPath(), newPath(more)];
    for (const path of paths) measure(path, 1300, 0);
    measure(paths[0], mtus[0], 1000);
    t.deepEqual(comparePaths(paths, 2000).avoided, []);
    t.true(paths[1].mtu.isDue(2000, false, false));
    measure(paths[1], mtus[1], 2000);
    return comparePaths(paths, 3000).avoided.map((path) => paths.indexOf(path));
  };
  t.deepEqual(avoidedAfter([800, 1300]), [0]);
  t.deepEqual(avoidedAfter([800, 800]), []);
  t.deepEqual(avoidedAfter([1048, 1300]), []);
  t.deepEqual(avoidedAfter([800, 1300], { isMetered: true }), []);
});

/** A client with one path, which goes where its search wants it. Returns each move as "second WAN address". */
function wander({ seconds, defectAt, isSecondMetered = false, worksAt = () => true }) {
  const search = new UnderlaySearch();
  const uplinks = [1, 2].map((number) => ({
    number,
    roundTripMs: 20,
    wan: { metered: number === 2 && isSecondMetered },
  }));
  const moves = [];
  let [way, former, sinceSecond] = [{ wan: 1, address: "a" }, undefined, 0];
  for (let second = 0; second < seconds; second++) {
    const defect = second - sinceSecond >= 10 ? defectAt(way, second) : undefined;
    search.review({ underlay: way, defect, isPeerMetered: false, uplinks, addresses: ["a", "b"] }, second * 1000);
    const next = worksAt(way) ? (search.wanted ?? { ...way, wan: 1 }) : former;
    if (next.wan === way.wan && next.address === way.address) continue;
    [former, way, sinceSecond] = [way, next, second];
    moves.push(`${second} ${way.wan}${way.address}`);
  }
  return moves;
}

test("a lone path tries another WAN, and its own again ever more seldom", (t) => {
  const lossyUntil =
    (end) =>
    ({ wan }, second) =>
      wan === 1 && second < end ? lossDefect(0.06) : undefined;
  t.deepEqual(wander({ seconds: 3600, defectAt: lossyUntil(150) }), ["10 2a", "70 1a", "80 2a", "200 1a"]);
});

test("a lone path tries another address last, and a metered WAN only if its own is of no use", (t) => {
  const atServer = ({ address }) => (address === "a" ? lossDefect(0.06) : undefined);
  t.deepEqual(wander({ seconds: 3600, defectAt: atServer }), ["10 2a", "20 1b"]);
  const narrow =
    (mtu) =>
    ({ wan }) =>
      wan === 1 ? mtuDefect(mtu) : undefined;
  t.deepEqual(wander({ seconds: 60, defectAt: narrow(800), isSecondMetered: true }), []);
  t.deepEqual(wander({ seconds: 60, defectAt: narrow(548), isSecondMetered: true }), ["10 2a"]);
});

test("a lone path settles on its best WAN where no other way is better, or works", (t) => {
  const defectAt = () => lossDefect(0.06);
  t.deepEqual(wander({ seconds: 600, defectAt }), ["10 2a", "20 1b", "30 2b", "40 1b"]);
  const worksAt = ({ wan, address }) => wan === 1 && address === "a";
  const moves = wander({ seconds: 600, defectAt, worksAt });
  t.true(moves.length <= 6 && moves.at(-1).endsWith("1a"), moves.join());
});

test("a way counts as stalled until a later trial passes, and not if its connection only ended", (t) => {
  const [check, way] = [new StallCheck(), { wan: 1, address: "a" }];
  const stalledAfter = (startMs, send, connectedMs) => {
    check.begin(way, startMs, send, startMs);
    check.review(connectedMs, 20, startMs + 2500);
    return check.stalled;
  };
  const [unanswered, answered] = [() => undefined, (onAnswer) => onAnswer()];
  t.deepEqual(stalledAfter(0, unanswered, undefined), []);
  t.deepEqual(stalledAfter(10_000, unanswered, 10_000), [way]);
  t.deepEqual(stalledAfter(20_000, answered, 20_000), []);
});

const reportOf = (instance, hearsDuplicate = false) => ({
  wanReturns: 0,
  pairId: 0,
  paths: [],
  ...(instance && { sender: { instance, hearsDuplicate } }),
});

test("the sender's part follows the last release's bytes", (t) => {
  const bytes = encodeReport(reportOf(0x1234, true), 7);
  t.is(bytes.toString("hex"), `${encodeReport(reportOf(), 7).toString("hex")}80001234`);
  t.deepEqual(decodeReport(bytes).report, reportOf(0x1234, true));
});

test("daemons that take turns are twins, and ones that follow each other are not", (t) => {
  const after = (instances, stepMs, laterMs = 0) => {
    const peer = new Peer();
    for (const [index, instance] of instances.entries()) peer.hear(encodeReport(reportOf(instance), 1), index * stepMs);
    return peer.duplicate(instances.length * stepMs + laterMs);
  };
  t.is(after([1, 2, 1, 2], 3000), "peer");
  t.is(after([1, undefined, 1, undefined], 3000), "peer", "one of them is of the last release");
  t.is(
    after(
      seeds(20).map((turn) => 1 + (turn % 2)),
      500,
    ),
    "peer",
    "each has one path",
  );
  t.is(after([1, 2, 1, 2], 3000, 60_000), undefined, "one has been stopped");
  t.is(after(seeds(40), 3000), undefined, "restarts");
  t.is(after([1, 2, 1, 2, 2, 2, 2, 2], 500), undefined, "a report that was late");
  t.is(after([undefined, 1, undefined, 2], 3000), undefined, "an upgrade that is taken back and made again");
});
