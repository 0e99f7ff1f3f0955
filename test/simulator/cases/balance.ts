import { Peer } from "../../../gateway/paths/peer.ts";
import test from "../../support/serial.ts";
import { minute, second, settledWorld, World } from "../world.ts";

const balance = { multipath: "balance" };
const never = { multipath: "failover", onMetered: "never" };
const always = { multipath: "failover", onMetered: "always" };
const unequal = [{ delayMs: 2 }, { delayMs: 27 }];

/** Both sites have the slice's options, and each its WANs. */
function worldWith(slice, { client = unequal, server, ...setup } = {}) {
  const world = settledWorld({ ...setup, client: { slice, wans: client }, server: { slice, wans: server } });
  world.run(second);
  return world;
}

/** The path of each of 64 flows, as its place in the list, or - if the flow is refused. */
const placesOf = (site, trafficClass) =>
  Array.from({ length: 64 }, (_, flow) => site.tunnels.indexOf(site.tunnelFor(flow, trafficClass)))
    .map((index) => (index < 0 ? "-" : index))
    .join("");
const countsOf = (site, trafficClass) =>
  site.tunnels.map((_, index) => placesOf(site, trafficClass).split(index).length - 1).join();
const shares = ({ sites }, trafficClass) => sites.map((site) => countsOf(site, trafficClass));

test("balance shares flows by the WANs' weights, else by their rates, in both directions", (t) => {
  const rates = (...kbps) => kbps.map((uploadKbps) => ({ uploadKbps }));
  for (const [wans, expected] of [
    [{}, ["32,32", "32,32"]],
    [{ client: rates(40_000, 10_000), server: rates(20_000) }, ["51,13", "51,13"]],
    [{ client: rates(40_000, 10_000), server: rates(5000, 15_000) }, ["51,13", "16,48"]],
    [{ client: [{ uploadKbps: 40_000 }, {}] }, ["32,32", "32,32"]],
    [{ client: [{ uploadKbps: 40_000 }, { uploadKbps: 10_000, weight: 3 }] }, ["16,48", "16,48"]],
  ])
    t.deepEqual(shares(worldWith(balance, wans)), expected, JSON.stringify(wans));
});

test("where balance cannot work the gateway fails over, and says why", (t) => {
  const obstacles = ({ sites }) => sites.map(({ state }) => state.balanceObstacle);
  const check = (world, expected) => {
    world.run(5 * second);
    t.deepEqual(obstacles(world), expected);
    for (const site of world.sites) t.is(placesOf(site), "0".repeat(64));
  };
  check(worldWith(balance, { client: [{}, { tier: 1 }] }), ["ownMetrics", "peerMetrics"]);
  check(worldWith(balance, { client: [{}], server: [{}] }), ["sameWans", "sameWans"]);
  check(worldWith(balance, { paths: 1 }), ["onePath", "onePath"]);
  // A peer that does not balance, as one on an earlier release, has its order of WANs respected.
  check(settledWorld({ client: { slice: balance } }), ["peerMetrics", undefined]);
  check(settledWorld({ client: { slice: balance, canRedirect: false } }), ["kernel", undefined]);
  check(settledWorld({ client: { slice: balance, canHash: false }, server: { wans: [{}] } }), ["noHash", undefined]);

  const { hear } = Peer.prototype;
  t.teardown(() => (Peer.prototype.hear = hear));
  Peer.prototype.hear = () => false;
  const world = new World({ client: { slice: balance }, server: { slice: balance } });
  world.run(10 * second);
  check(world, ["stockPeer", "stockPeer"]);
});

test("a site balances what it sends to a peer that does not, if the peer prefers no WAN", (t) => {
  const world = settledWorld({ client: { slice: balance }, server: { wans: [{}] } });
  world.run(second);
  t.deepEqual(shares(world), ["32,32", "64,0"]);
});

for (const name of ["client", "server"])
  test(`balanced flows leave either WAN of the ${name} within half a second, and return with no loss`, (t) => {
    for (const [index, expected] of ["0,64", "64,0"].entries()) {
      const world = worldWith(balance);
      const home = world.sites.map((site) => placesOf(site));
      const before = world.startTraffic(100);
      world.run(2 * second);
      const heal = world[name].wans[index].cut();
      world.run(500);
      t.deepEqual(shares(world), [expected, expected]);
      t.deepEqual(
        world.sites.map(({ state }) => state.failovers),
        [1, 1],
      );
      before.stop();
      world.run(20 * second);
      const after = world.startTraffic(100);
      heal();
      world.untilSettled(2 * minute);
      t.deepEqual(after.stop(), { lost: 0 });
      t.deepEqual(shares(world), ["32,32", "32,32"]);
      t.deepEqual(
        world.sites.map((site) => placesOf(site)),
        home,
      );
    }
  });

test("of three balanced paths, the flows of the two that stay do not move", (t) => {
  const world = worldWith(balance, { paths: 3, client: [{}, {}, {}], server: [{}] });
  const before = placesOf(world.client);
  world.startTraffic(100);
  world.run(second);
  world.client.wans[1].cut();
  world.run(600);
  const after = placesOf(world.client);
  t.is(countsOf(world.client), "32,0,32");
  t.deepEqual(
    [...after].filter((place, flow) => before[flow] !== "1" && place !== before[flow]),
    [],
  );
});

test("a change of keys drains each balanced path in turn, and loses nothing", (t) => {
  for (const protocol of ["udp", "tcp"]) {
    const world = worldWith(balance, { protocol });
    const traffic = world.startTraffic(200);
    for (const site of world.sites) site.giveKeys("new");
    world.until("both tunnels have the keys", () => world.client.tunnels.every(({ keys }) => keys === "new"));
    world.untilSettled();
    t.deepEqual(traffic.stop(), { lost: 0 }, protocol);
    t.deepEqual(shares(world), ["32,32", "32,32"]);
  }
});

test("balanced flows leave a path that loses much more than the other", (t) => {
  const world = worldWith(balance);
  world.startTraffic(40);
  world.client.wans[1].fail({ loss: 0.05 });
  t.notThrows(() => world.until("both ends avoid it", () => shares(world).join() === "64,0,64,0"));
});

test("a class that must not be metered takes the other path at both ends, or none", (t) => {
  const balanced = { ...never, ...balance };
  const world = worldWith({ classes: [never, balanced] }, { client: [{ metered: true }, {}] });
  t.deepEqual(shares(world), ["64,0", "64,0"]);
  for (const one of [never, balanced]) t.deepEqual(shares(world, one), ["0,64", "0,64"]);

  // Its only path must still get new keys.
  for (const site of world.sites) site.giveKeys("new");
  world.until("both tunnels have the keys", () => world.client.tunnels.every(({ keys }) => keys === "new"));
  world.untilSettled();

  const heal = world.client.wans[1].cut();
  world.run(30 * second);
  t.true(world.client.state.paths.every(({ isUp }) => isUp));
  for (const one of [never, balanced]) t.deepEqual(shares(world, one), ["0,0", "0,0"]);
  heal();
  world.untilSettled();
  t.deepEqual(shares(world, never), ["0,64", "0,64"]);
});

test("the gateway's MTU fits a narrow path that only such a class takes", (t) => {
  const world = worldWith({ classes: [never] }, { client: [{ metered: true }, {}] });
  world.client.wans[1].fail({ mtu: 800 });
  world.scheduler.every(50, () => {
    for (const site of world.sites) site.tunnelFor(0, never)?.send(200, () => undefined);
    return true;
  });
  world.until("both ends have measured it", () => world.sites.every(({ state }) => state.paths[1].mtu < 800));
  world.run(10 * second);
  t.deepEqual(shares(world), ["64,0", "64,0"]);
  t.deepEqual(shares(world, never), ["0,64", "0,64"]);
  for (const { state } of world.sites) t.is(state.mtu, state.paths[1].mtu);
});

test("such a class never takes a metered path that is coming up", (t) => {
  for (const name of ["client", "server"])
    for (const delayMs of [2, 40, 120]) {
      const world = worldWith(
        { classes: [never] },
        { paths: 1, client: [{}], server: [{}], [name]: [{ metered: true, delayMs }] },
      );
      let leaks = 0;
      world.scheduler.every(2, () => {
        leaks += world.sites.filter((site) => site.tunnelFor(0, never)).length;
        return true;
      });
      for (const site of world.sites) {
        site.crashTunnel(30_001);
        world.run(second);
        world.untilSettled();
      }
      t.is(leaks, 0, `${name} ${delayMs}`);
    }
});

test("a path does not go home at the cost of traffic that the other may not carry", (t) => {
  for (const trafficClass of [undefined, never]) {
    const slice = { classes: trafficClass ? [trafficClass] : [] };
    const world = worldWith(slice, { protocol: "tcp", client: [{}, { metered: true }, {}], server: [{}] });
    const wanOf = (id) => world.client.tunnels[id].session?.sourceWan.name;
    const heals = [0, 1].map((index) => world.client.wans[index].cut());
    world.until("both paths are on net3", () => [0, 1].every((id) => wanOf(id) === "net3"));
    world.run(10 * second);
    if (!trafficClass) world.client.setOverBudget(2, true);
    let cutMs = 0;
    world.scheduler.every(1, () => {
      if (!world.client.tunnelFor(0, trafficClass)?.delivers) cutMs++;
      return true;
    });
    for (const heal of heals.toReversed()) {
      heal();
      world.run(2 * minute);
    }
    t.is(cutMs, 0);
    t.deepEqual([0, 1].map(wanOf), ["net1", "net2"]);
  }
});

test("without redirects, such a class is refused while the route's path is metered", (t) => {
  const world = settledWorld({
    client: { slice: { classes: [never] }, wans: [{ metered: true }, {}], canRedirect: false },
  });
  t.deepEqual([countsOf(world.client), countsOf(world.client, never)], ["64,0", "0,0"]);
});

test("past a budget, balance leaves the WAN, and with no other only a class with always passes", (t) => {
  for (const classes of [[], [always]]) {
    const world = worldWith({ ...balance, classes });
    world.client.setOverBudget(2, true);
    world.run(second);
    t.deepEqual(shares(world), ["64,0", "64,0"]);
    world.client.wans[0].cut();
    world.run(30 * second);
    t.deepEqual(shares(world), ["0,0", "0,0"]);
    for (const site of world.sites) t.is(site.tunnelFor(0, always)?.delivers === true, classes.length > 0);
  }
});
