import test from "ava";
import { Mwan3Tracker } from "../../cnf/tracking/mwan3-tracker.ts";
import { completeTracking, detectionMs } from "../../cnf/tracking/options.ts";

/** The first round's log and samples. `onSend` gets the callbacks of all probes so far. */
function firstRound(options, onSend = () => undefined) {
  const tracking = completeTracking({ targets: ["192.0.2.1", "192.0.2.2"], pace: "mwan3", count: 3, ...options });
  const [log, answers] = [[], []];
  const send = (address, _, onAnswer) => {
    log.push(`send ${address.at(-1)}`);
    answers.push(onAnswer);
    setImmediate(onSend, [...answers]);
    return () => log.push("end");
  };
  return new Promise((resolve) => {
    const addRound = (round) => {
      tracker.stop();
      resolve({ log: log.join(), answered: round.map((samples) => samples.map((ms) => ms !== undefined)) });
    };
    const record = { addRound, pauseMs: () => 0, roundTrip: { record: () => undefined } };
    const targets = tracking.targets.map((address) => ({ address, name: address }));
    const tracker = new Mwan3Tracker({ prober: { send }, targets, tracking, record });
  });
}

test("a target's probes do not wait for each other's timeouts", async (t) => {
  const { log } = await firstRound({ intervalMs: 5, timeoutMs: 20 });
  t.is(log, "send 1,send 1,send 1,end,end,end,send 2,send 2,send 2,end,end,end");
  const chart = completeTracking({ targets: ["192.0.2.1"], pace: "mwan3", count: 4, timeoutMs: 3000, down: 1 });
  t.is(detectionMs(chart), 10_000 + 6000);
});

// With a timeout of an hour, these two end only if the answers end the wait.
test("an early probe may be answered after the last was sent, and the last answer ends the round", async (t) => {
  const all = (answers) => answers.length === 3 && answers.forEach((answer) => answer());
  t.deepEqual((await firstRound({ intervalMs: 5, timeoutMs: 3_600_000 }, all)).answered, [[true, true, true], []]);
});

test("after one answer, lost probes are not waited for until the timeout", async (t) => {
  const first = (answers) => answers.length === 1 && answers[0]();
  t.deepEqual((await firstRound({ intervalMs: 50, timeoutMs: 3_600_000 }, first)).answered, [[true, false, false], []]);
});
