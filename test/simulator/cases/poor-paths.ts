import test from "../../support/serial.ts";
import { minute, second, settledWorld } from "../world.ts";

const routes = ({ sites }) => sites.map(({ route }) => route.port).join();
const hasLeft = (world) => () => routes(world) === "30002,30002";

for (const protocol of ["udp", "tcp"])
  test(`a ${protocol} slice leaves a WAN that loses 3 % each way, at both ends, and returns once it has healed`, (t) => {
    const world = settledWorld({ protocol });
    world.startTraffic();
    const heal = world.server.wans[0].fail({ loss: 0.03 });
    world.until("traffic has left", hasLeft(world), protocol === "udp" ? 30 * second : 2 * minute);
    t.regex(world.sites.map(({ state }) => state.paths[0].defect).join(), /it loses about \d+ %/);
    heal();
    world.untilSettled(2 * minute);
    t.deepEqual(
      world.sites.map(({ state }) => state.failovers),
      [1, 1],
    );
  });

test("a path that is too slow for one end is left by both, though it still answers", (t) => {
  const world = settledWorld({ server: { paths: { quality: { latencyMs: 100 } } } });
  world.startTraffic();
  world.client.wans[0].fail({ delayMs: 80 });
  world.until("traffic has left", hasLeft(world), 10 * second);
  t.like(world.server.state.paths[0], { isUp: true, standing: "poor", defect: "latencyMs reached 100" });
  t.like(world.client.state.paths[0], { isUp: true, standing: "poor", defect: undefined });
});

test("a path that drops large packets is left, costs the gateway no MTU, and is taken again once it heals", (t) => {
  const world = settledWorld();
  world.startTraffic();
  const heal = world.client.wans[0].fail({ mtu: 600 });
  world.until("traffic has left", hasLeft(world), 30 * second);
  world.run(15 * second);
  for (const { state } of world.sites) t.like(state, { mtu: 1300, paths: [{ standing: "poor" }] });
  heal();
  t.true(world.untilSettled() < 30 * second);
});

test("a path that is a little narrower keeps the traffic, and lowers the gateway's MTU", (t) => {
  const world = settledWorld();
  world.startTraffic();
  world.client.wans[0].fail({ mtu: 1100 });
  world.run(30 * second);
  t.is(routes(world), "30001,30001");
  for (const { state } of world.sites) t.true(state.mtu > 1040 && state.mtu <= 1048, `${state.mtu}`);
});

test("a lone path leaves a lossy WAN, and says which it keeps off", (t) => {
  const world = settledWorld({ paths: 1 });
  world.startTraffic();
  world.client.wans[0].fail({ loss: 0.04 });
  world.until("it is on the other WAN", () => world.client.activeWan === "net2");
  world.run(second);
  t.like(world.client.state.avoided, [{ underlay: { wan: 1 } }]);
});

test("answers that the peer's own queues drop under heavy traffic are not blamed on the path", (t) => {
  const failoversUnder = (packetsPerSecond) => {
    const world = settledWorld();
    world.startTraffic(packetsPerSecond);
    world.run(2 * second);
    // The server's own probes all pass, so only its reading of the queues can tell it of the drops.
    world.server.route.queue.dropShare = 0.2;
    world.run(15 * second);
    return world.client.state.failovers;
  };
  t.is(failoversUnder(100), 0);
  t.is(failoversUnder(10), 1, "light traffic cannot be what fills a queue");
});
