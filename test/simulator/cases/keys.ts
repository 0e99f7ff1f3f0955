import test from "../../support/serial.ts";
import { Random } from "../random.ts";
import { hour, minute, second, settledWorld } from "../world.ts";

const keysOf = ({ state }) =>
  state.paths.map(({ isUp, hasNewestKeys }) => `${isUp ? "up" : "down"} ${hasNewestKeys ? "newest" : "old"}`).join();
const haveChanged = (world) => () =>
  world.sites.every((site) => site.storedKeySets === 1 && site.route?.keys === "new");

function giveBoth({ sites, scheduler }) {
  for (const site of sites) site.giveKeys("new");
  scheduler.run(10);
}

/** Counts the time for which the condition holds, from now on. */
function timeOf({ scheduler }, holds) {
  const total = { ms: 0 };
  scheduler.every(50, () => {
    if (holds()) total.ms += 50;
  });
  return total;
}
const darkTime = (world) => timeOf(world, () => !world.sites.every(({ route }) => route?.delivers));

for (const first of ["client", "server"])
  test(`keys that reach the ${first} first change with no loss once the peer has them, however much later`, (t) => {
    for (const apartMs of [0, 150, 2 * second, 30 * second, 6 * minute]) {
      const world = settledWorld();
      world[first].giveKeys("new");
      world.run(apartMs);
      if (apartMs > 0) t.is(keysOf(world[first]), "up old,up old");
      const traffic = world.startTraffic(100);
      world[first].peer.giveKeys("new");
      world.until("the last path has them", () => keysOf(world.client) === "up old,up newest");
      world.untilSettled(15 * second);
      t.deepEqual(traffic.stop(), { lost: 0 });
      for (const { state } of world.sites) t.is(state.failovers, 0);
      for (const { handshakes } of world.client.tunnels) t.is(handshakes, 2);
    }
  });

test("a gateway with one port changes keys with a gap of one handshake", (t) => {
  const world = settledWorld({ paths: 1 });
  const dark = darkTime(world);
  giveBoth(world);
  world.untilSettled();
  t.true(dark.ms > 0 && dark.ms < 2 * second, `${dark.ms}`);
});

test("both sets outlive a restart, and a peer that has only the new keys is found", (t) => {
  const world = settledWorld();
  const { client, server } = world;
  client.giveKeys("new");
  world.run(second);
  client.stop();
  client.start();
  world.run(10 * second);
  t.is(keysOf(client), "up old,up old");
  server.stop();
  server.keyStore.save(new Map());
  server.giveKeys("new");
  server.start();
  world.until("the keys have changed", haveChanged(world), 30 * second);
});

test("old keys go when their time is up, and the gateway is down until the peer has the new", (t) => {
  const world = settledWorld({ server: { keys: { keepOldHours: 0.1 } } });
  const { client, server } = world;
  server.giveKeys("new");
  world.run(hour / 10 - second);
  t.is(keysOf(server), "up old,up old");
  world.run(30 * second);
  t.deepEqual([keysOf(server), server.storedKeySets], ["down newest,down newest", 1]);
  client.giveKeys("new");
  world.until("the keys have changed", haveChanged(world), 30 * second);
});

test("keys that fail at first, as under a wrong clock, are tried again and cost no traffic", (t) => {
  const world = settledWorld();
  const mend = world.breakKeys("new");
  const dark = darkTime(world);
  giveBoth(world);
  world.run(5 * minute);
  t.deepEqual(world.sites.map(keysOf), ["up old,up old", "up old,up old"]);
  mend();
  world.until("the keys have changed", haveChanged(world), 6 * minute);
  t.is(dark.ms, 0);
});

test("keys that have failed are taken back at both ends within seconds, and not tried each time that a path falls", (t) => {
  const world = settledWorld();
  world.breakKeys("new");
  const degraded = timeOf(world, () => !world.client.tunnels[1].delivers);
  giveBoth(world);
  world.run(minute);
  t.true(degraded.ms > 0 && degraded.ms < 10 * second, `${degraded.ms}`);
  const onTrial = timeOf(world, () => world.sites.some(({ tunnels }) => tunnels[1].keys === "new"));
  for (let falls = 0; falls < 3; falls++) {
    world.client.crashTunnel(30002);
    world.run(minute);
  }
  t.is(onTrial.ms, 0);
});

test("keys that reach the server just after an outage are not taken for failed when the ends try them in turns", (t) => {
  for (let outageSeconds = 2; outageSeconds < 30; outageSeconds++) {
    const world = settledWorld({ seed: outageSeconds, server: { wans: [{}] } });
    const [wan] = world.server.wans;
    world.client.giveKeys("new");
    world.run(second);
    const [heal, unblock] = [wan.fail({ dropsInbound: true, isHidden: true }), wan.fail({ blockedPort: 30001 })];
    world.run(outageSeconds * second);
    heal();
    world.scheduler.after(2 * second, () => world.server.giveKeys("new"));
    world.scheduler.after(3 * second, unblock);
    t.notThrows(
      () => world.until("the keys have changed", haveChanged(world), 90 * second),
      `after ${outageSeconds} s`,
    );
  }
});

test("the two ends find each other after an outage of any length in the middle of a change", (t) => {
  const random = new Random(1);
  for (let seed = 1; seed <= 20; seed++) {
    const world = settledWorld({ seed, paths: random.pick([1, 2]), client: { wans: [{}] }, server: { wans: [{}] } });
    const dark = darkTime(world);
    const outageMs = random.below(2 * minute);
    for (const site of world.sites) world.scheduler.after(random.below(100 * second), () => site.giveKeys("new"));
    world.run(25 * second);
    world.scheduler.after(outageMs, world.server.wans[0].cut());
    world.run(outageMs);
    world.until("the keys have changed", haveChanged(world), 17 * minute);
    t.true(
      dark.ms <= outageMs + 45 * second,
      `seed ${seed}: ${dark.ms} ms without traffic for an outage of ${outageMs}`,
    );
  }
});

test("a client that tries one set of keys after another in a long outage still tries each WAN and address", (t) => {
  for (const [clientWan, serverWan] of [
    [0, 0],
    [0, 1],
    [1, 0],
    [1, 1],
  ]) {
    const world = settledWorld({ paths: 1 });
    const { client, server } = world;
    client.giveKeys("only the client has these");
    server.giveKeys("only the server has these");
    world.run(second);
    const [clientHeals, serverHeals] = world.sites.map(({ wans }) =>
      wans.map((wan) => wan.fail({ dropsInbound: true, isHidden: true })),
    );
    world.run(80 * second);
    clientHeals[clientWan]();
    serverHeals[serverWan]();
    t.notThrows(() => world.until("a path is up", () => client.activeWan, 4 * minute));
  }
});

test("a lone path over a satellite stays on its old keys once the new have failed", (t) => {
  const world = settledWorld({ paths: 1, client: { wans: [{ delayMs: 300 }] }, server: { wans: [{}] } });
  world.breakKeys("new");
  giveBoth(world);
  world.run(minute);
  const dark = darkTime(world);
  world.run(2 * minute);
  t.is(dark.ms, 0);
});

test("a port that is blocked for good only delays a change of keys", (t) => {
  const world = settledWorld({ server: { wans: [{}] } });
  world.server.wans[0].fail({ blockedPort: 30002 });
  world.run(10 * second);
  const dark = darkTime(world);
  giveBoth(world);
  world.until("the keys have changed", haveChanged(world), 17 * minute);
  world.run(10 * second);
  t.true(dark.ms <= 2 * second, `${dark.ms}`);
});
