import test from "../../support/serial.ts";
import { minute, second, settledWorld } from "../world.ts";

/** The WAN of that site by which each end's traffic really goes. */
function wansAt({ sites }, name) {
  const wanOf = ({ session }) => (name === "client" ? session.sourceWan : session.serverWan).name;
  return sites.map(({ route }) => route?.delivers && wanOf(route)).join();
}

for (const name of ["client", "server"]) {
  test(`a drain at the ${name} moves both ends with no loss and no failover, and the cable can then go`, (t) => {
    for (const protocol of ["udp", "tcp"])
      for (const slice of [{}, { multipath: "balance" }]) {
        const world = settledWorld({ protocol, client: { slice }, server: { slice } });
        const traffic = world.startTraffic(50);
        world[name].setDrained(1, true);
        world.run(100);
        t.is(wansAt(world, name), "net2,net2");
        const mend = world[name].wans[0].fail({ noCarrier: true });
        world.run(12 * second);
        mend();
        world.run(12 * second);
        t.is(wansAt(world, name), "net2,net2");
        t.false(world.sites.some(({ state }) => state.paths.some(({ isAvoided }) => isAvoided)));
        world[name].setDrained(1, false);
        world.untilSettled(2 * minute);
        t.deepEqual(traffic.stop(), { lost: 0 });
        t.deepEqual(
          world.sites.map(({ state }) => state.failovers),
          [0, 0],
        );
      }
  });

  test(`the ${name}'s drained WAN is used while its other is dead`, (t) => {
    for (const paths of [1, 2]) {
      const world = settledWorld({ paths });
      world.startTraffic();
      world[name].setDrained(1, true);
      world.until("it has left", () => wansAt(world, name) === "net2,net2", 5 * second);
      world.run(12 * second);
      t.is(wansAt(world, name), "net2,net2");
      const mend = world[name].wans[1].cut();
      world.until("it is back", () => wansAt(world, name) === "net1,net1" && world.client.activeWan, 10 * second);
      world.run(5 * second);
      mend();
      world.until("it has left again", () => wansAt(world, name) === "net2,net2");
    }
  });
}

test("a client's only UDP tunnel leaves a drained WAN with no loss", (t) => {
  const world = settledWorld({ paths: 1 });
  const traffic = world.startTraffic();
  world.client.setDrained(1, true);
  world.run(2 * second);
  t.is(wansAt(world, "client"), "net2,net2");
  t.deepEqual(traffic.stop(), { lost: 0 });
});

test("when the two ends drain a WAN of each path, the client finds the way between the other two", (t) => {
  const world = settledWorld();
  const traffic = world.startTraffic();
  world.client.setDrained(1, true);
  world.server.setDrained(2, true);
  world.run(20 * second);
  t.deepEqual([wansAt(world, "client"), wansAt(world, "server")], ["net2,net2", "net1,net1"]);
  t.deepEqual(traffic.stop(), { lost: 0 });
});

test("a client's only tunnel stays on a drained WAN if a class may not use the other", (t) => {
  const never = { multipath: "failover", onMetered: "never" };
  const slice = { classes: [never] };
  const world = settledWorld({ paths: 1, client: { slice, wans: [{}, { metered: true }] }, server: { slice } });
  world.client.setDrained(1, true);
  world.run(10 * second);
  t.is(wansAt(world, "client"), "net1,net1");
  t.truthy(world.client.tunnelFor(0, never));
});
