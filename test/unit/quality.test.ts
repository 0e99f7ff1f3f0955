import { completeTracking } from "../../cnf/tracking/options.ts";
import { LinkRecord } from "../../cnf/tracking/record.ts";
import test from "../support/serial.ts";

const thresholds = {
  failure: { lossPercent: 10, latencyMs: 200, jitterMs: 30 },
  recovery: { lossPercent: 5, latencyMs: 160, jitterMs: 20 },
};

function link(targets = ["a"]) {
  const tracking = completeTracking({ targets, down: 1000 });
  const record = new LinkRecord(true, () => undefined);
  record.judgeBy([thresholds]);
  /** Runs rounds, and gives each change of the verdict. */
  return (count, samples) => {
    const changes = [];
    for (let round = 0; round < count; round++) {
      const before = record.faultBy(thresholds);
      record.addRound(
        samples(round).map((sample) => [sample]),
        tracking,
      );
      if (record.faultBy(thresholds) !== before) changes.push(record.faultBy(thresholds) ?? "fit");
    }
    return changes;
  };
}

test("between failure and recovery, a link keeps its verdict", (t) => {
  const run = link();
  t.deepEqual(
    [180, 250, 180, 100].map((ms) => run(300, () => [ms])),
    [[], ["latencyMs reached 200"], [], ["fit"]],
  );
});

test("jitter is judged apart from latency", (t) => {
  t.deepEqual(
    link()(100, (round) => [round % 2 ? 20 : 80]),
    ["jitterMs reached 30"],
  );
});

test("15 % random loss is one verdict in a simulated day", (t) => {
  let state = 1;
  const random = () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
  t.deepEqual(
    link()(432_000, () => [random() < 0.15 ? undefined : 20]),
    ["lossPercent reached 10"],
  );
});

test("one dead or distant target does not speak for the link, nor do a few early losses", (t) => {
  t.deepEqual(
    link(["dead", "far", "near"])(300, () => [undefined, 900, 20]),
    [],
  );
  t.deepEqual(
    link()(300, (round) => [round < 3 ? undefined : 20]),
    [],
  );
});
