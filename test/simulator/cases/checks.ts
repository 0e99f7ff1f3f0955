// Each test breaks one thing in the product, to show that the check for it can fail.
import { KeyChange } from "../../../gateway/paths/key-change.ts";
import { Peer } from "../../../gateway/paths/peer.ts";
import { Placement } from "../../../gateway/paths/placement.ts";
import test from "../../support/serial.ts";
import { playRandomRun } from "../random-run.ts";
import { minute, settledWorld } from "../world.ts";

function replace(t, { prototype }, name, replacement) {
  const original = prototype[name];
  prototype[name] = function (...parameters) {
    return replacement.call(this, () => original.apply(this, parameters));
  };
  t.teardown(() => (prototype[name] = original));
}

/** The story passes as it is, and fails that check once the product is broken. */
function failsOnlyBroken(t, check, story, breakProduct) {
  t.notThrows(story);
  breakProduct();
  t.like(t.throws(story), { check });
}

test("ends that do not hear each other's verdicts fail the check of agreement", (t) => {
  const story = () => {
    const world = settledWorld({ server: { paths: { quality: { latencyMs: 100 } } } });
    world.client.wans[0].fail({ delayMs: 80 });
    world.run(2 * minute);
  };
  failsOnlyBroken(t, "agreement", story, () => replace(t, Peer, "reportOn", () => undefined));
});

test("a path that tries a broken home with no back-off fails the check of steadiness", (t) => {
  const story = () => {
    const world = settledWorld({ paths: 1 });
    world.client.wans[0].fail({ blockedPort: 30001 });
    world.run(8 * minute);
  };
  failsOnlyBroken(t, "steadiness", story, () =>
    replace(t, Placement, "goHome", function (goHome) {
      goHome();
      this.homeWaitMs = 5000;
    }),
  );
});

test("a path that never tries another place fails the check of reachability", (t) => {
  const story = () => {
    const world = settledWorld({ paths: 1 });
    world.server.wans[0].cut();
    world.run(2 * minute);
  };
  failsOnlyBroken(t, "reachability", story, () =>
    replace(t, Placement, "nextTry", function () {
      return this.place;
    }),
  );
});

test("a working path that never takes new keys fails the check of key changes", (t) => {
  const story = () => {
    const world = settledWorld();
    for (const site of world.sites) site.giveKeys("new");
    world.until("the old keys have gone", () => world.nowMs > minute && world.isSettled, 18 * minute);
  };
  failsOnlyBroken(t, "key change", story, () => replace(t, KeyChange, "due", () => undefined));
});

test("a random run that fails says how to play it again", (t) => {
  replace(t, Placement, "review", () => undefined);
  t.throws(() => playRandomRun(3), { message: /^Seed 3: .*\n.* npm run simulate -- --seed 3$/ });
});
