import test from "../../support/serial.ts";
import { playRandomRun } from "../random-run.ts";

for (let seed = 1; seed <= 5; seed++)
  test(`with seed ${seed}, the ends agree, nothing flaps, a path is found and keys change`, (t) => {
    t.true(playRandomRun(seed).isSettled);
  });

test("a seed plays the same run each time", (t) => {
  const [one, other] = [[], []];
  for (const lines of [one, other]) playRandomRun(2, (line) => lines.push(line));
  t.true(one.length > 100);
  t.deepEqual(one, other);
});
