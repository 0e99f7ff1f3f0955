import test from "../../support/serial.ts";
import { playRandomRun } from "../random-run.ts";
import { minute, second, settledWorld } from "../world.ts";

// `npm run simulate` plays any number of others.
for (const seed of [1, 3, 4])
  test(`with seed ${seed}, the ends agree, nothing flaps, a path is found and keys change`, (t) => {
    t.true(playRandomRun(seed).isSettled);
  });

test("a seed plays the same run each time", (t) => {
  const [one, other] = [[], []];
  for (const lines of [one, other]) playRandomRun(4, (line) => lines.push(line));
  t.true(one.length > 100);
  t.deepEqual(one, other);
});

test("a steady stretch that is skipped has the effect of one that is played", (t) => {
  const outcomeAfter = (pass) => {
    const world = settledWorld({ server: { paths: { returnAfterMs: 10_000 } } });
    const secondsToReturn = () => {
      const heal = world.client.wans[0].fail({ blockedPort: 30001 });
      world.until("traffic has left", () => world.client.activeWan === "net2");
      // The wait is the server's, so its own probes must have failed too.
      world.until("the server has found it down", () => !world.server.state.paths[0].isAnswering);
      heal();
      return Math.round(world.untilSettled() / (5 * second)) * 5;
    };
    const flapping = [secondsToReturn(), secondsToReturn()];
    pass(world);
    world.run(5 * second);
    const routeChanges = world.sites.map((site) => site.routeChanges);
    return { flapping, later: secondsToReturn(), routeChanges, skippedMs: world.skippedMs };
  };
  const played = outcomeAfter((world) => world.run(5 * minute));
  t.like(played, { flapping: [10, 20], later: 10 });
  t.deepEqual(
    outcomeAfter((world) => world.skip(5 * minute)),
    { ...played, skippedMs: 5 * minute },
  );
});
