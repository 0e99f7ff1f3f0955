import test from "ava";
import fc from "fast-check";
import { nextBeatMs } from "../../native/timers/beat.ts";

test("periodic jobs come to share their wake-ups, and none waits longer, or more than a quarter less", (t) => {
  const property = (startMs, intervalMs) => {
    const times = [startMs];
    while (times.length < 6) times.push(nextBeatMs(times.at(-1), intervalMs));
    const waits = times.slice(1).map((timeMs, index) => timeMs - times[index]);
    return times.at(-1) % intervalMs === 0 && waits.every((ms) => ms >= 0.75 * intervalMs && ms <= intervalMs + 2);
  };
  t.notThrows(() => fc.assert(fc.property(fc.nat(1_000_000), fc.integer({ min: 25, max: 60_000 }), property)));
  t.is(nextBeatMs(199, 100), 300, "a timer that fires a little early has had its beat");
});
