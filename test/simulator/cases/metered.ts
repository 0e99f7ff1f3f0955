import test from "../../support/serial.ts";
import { minute, second, settledWorld } from "../world.ts";

const lteFirst = { wans: [{ metered: true }, {}] };
const routes = ({ sites }) => sites.map(({ route }) => route?.port).join();
const flags = ({ sites }) => sites.map(({ state }) => state.paths.map(({ isOverBudget }) => +isOverBudget).join(""));
/** The client's WAN and the server's, by which each end's traffic really goes. */
const ways = ({ sites }) =>
  sites.map(({ route }) => route?.delivers && `${route.session.sourceWan.name}-${route.session.serverWan.name}`).join();

test("the probes of a metered path follow its traffic, at both ends", (t) => {
  for (const name of ["client", "server"]) {
    const world = settledWorld({ [name]: lteFirst });
    const probesPerMinute = (packetsPerSecond) => {
      const traffic = world.startTraffic(packetsPerSecond);
      world.run(3 * second);
      const before = world.sites.map(({ probesSent }) => probesSent[30_001]);
      world.run(minute);
      const counts = world.sites.map(({ probesSent }, end) => probesSent[30_001] - before[end]);
      t.deepEqual(traffic.stop(), { lost: 0 });
      return counts;
    };
    t.deepEqual(probesPerMinute(0.1), [6, 6]);
    t.deepEqual(probesPerMinute(1), [20, 20]);
    t.deepEqual(probesPerMinute(50), [1212, 1212]);
  }
});

test("a call leaves a cut metered path as fast as any other, and one packet a second within 4 s", (t) => {
  const failoverMs = (client, packetsPerSecond, seed, fault) => {
    const world = settledWorld({ client, seed });
    world.startTraffic(packetsPerSecond);
    world.run(3 * second + 613 * seed);
    world.client.wans[0].fail({ ...fault, isHidden: true });
    return world.until("both ends have moved", () => routes(world) === "30002,30002");
  };
  for (const fault of [{ dropsOutbound: true, dropsInbound: true }, { dropsOutbound: true }, { dropsInbound: true }])
    for (const seed of [1, 2, 3, 4, 5]) {
      for (const packetsPerSecond of [16, 50]) t.true(failoverMs(lteFirst, packetsPerSecond, seed, fault) <= 420);
      t.true(failoverMs(lteFirst, 1, seed, fault) <= 4 * second);
    }
});

for (const name of ["client", "server"])
  test(`both ends leave the ${name}'s WAN while it is over its budget, with no loss, and its path stays up`, (t) => {
    const world = settledWorld({ [name]: lteFirst });
    const traffic = world.startTraffic();
    world[name].setOverBudget(1, true);
    world.run(50);
    t.is(routes(world), "30002,30002");
    world.run(minute);
    t.deepEqual(flags(world), ["10", "10"]);
    for (const { state } of world.sites) {
      t.true(state.paths.every(({ standing, isAvoided }) => standing === "good" && !isAvoided));
      t.is(state.failovers, 0);
    }
    world[name].setOverBudget(1, false);
    world.run(50);
    t.is(routes(world), "30001,30001");
    t.deepEqual(flags(world), ["00", "00"]);
    t.deepEqual(traffic.stop(), { lost: 0 });
  });

test("a path that is over its budget comes after a poor one, and carries traffic when no other is up", (t) => {
  // Only a slice with such a class has a route into it.
  const slice = { classes: [{ onMetered: "always" }] };
  const world = settledWorld({ client: { ...lteFirst, slice }, server: { slice } });
  world.client.setOverBudget(1, true);
  world.startTraffic();
  world.client.wans[1].fail({ delayMs: 700 });
  world.until("the other path is poor", () => world.client.state.paths[1].standing === "poor");
  world.run(second);
  t.is(routes(world), "30002,30002");
  world.client.wans[1].cut();
  world.run(30 * second);
  t.is(ways(world), "net1-net1,net1-net1");
});

test("an exit is offered only while one of its WANs is within budget", (t) => {
  const world = settledWorld({ server: { slice: { topology: { exit: {} } } } });
  const offers = [1, 2].map((number) => {
    world.server.setOverBudget(number, true);
    world.run(second);
    return world.client.state.peerOffers.exit;
  });
  t.deepEqual(offers, [true, false]);
});

test("keys change while one path is over its budget", (t) => {
  const world = settledWorld({ client: lteFirst });
  world.client.setOverBudget(1, true);
  for (const site of world.sites) site.giveKeys("second");
  world.until("the keys have changed", () => world.client.tunnels.every(({ keys }) => keys === "second"));
  world.run(10 * second);
  t.is(routes(world), "30002,30002");
});

test("a gateway that has no path within budget finds WANs at both ends that are", (t) => {
  const cases = [
    { paths: 1, client: [1], server: [], way: "net2-net1" },
    { paths: 1, client: [], server: [1], way: "net1-net2" },
    { paths: 1, client: [1], server: [1], way: "net2-net2" },
    { paths: 2, client: [1], server: [2], way: "net2-net1" },
    { paths: 2, client: [2], server: [1], way: "net1-net2" },
  ];
  for (const { paths, way, ...spent } of cases) {
    const world = settledWorld({ paths });
    const setAll = (isOver) => {
      for (const site of world.sites) for (const number of spent[site.name]) site.setOverBudget(number, isOver);
    };
    setAll(true);
    world.until(`traffic takes ${way}`, () => ways(world) === `${way},${way}`, 15 * second);
    world.run(5 * minute);
    t.is(ways(world), `${way},${way}`);
    setAll(false);
    world.untilSettled();
  }
});
