import test from "../../support/serial.ts";
import { hour, minute, second, settledWorld, World } from "../world.ts";

const faults = {
  "a silent cut": { dropsOutbound: true, dropsInbound: true },
  "a cut of what the site sends": { dropsOutbound: true },
  "a cut of what the site receives": { dropsInbound: true },
  "a cut that the WAN's own probes do not see": { dropsOutbound: true, dropsInbound: true, isHidden: true },
  "a stall of the link": { stalls: true },
  "loss of carrier": { noCarrier: true },
};

const routes = ({ sites }) => sites.map(({ route }) => route?.port).join();
const failovers = ({ sites }) => sites.map(({ state }) => state.failovers);
const handshakes = ({ client }) => client.tunnels.map((tunnel) => tunnel.handshakes);
const isPassing = ({ sites }) => sites.every(({ route }) => route?.delivers);
const places = ({ client }) =>
  client.state.paths.map(({ isUp, uplink, address }) => `${isUp ? "up" : "down"} ${uplink.device} ${address}`).join();

for (const name of ["client", "server"])
  for (const [what, fault] of Object.entries(faults))
    test(`both ends leave ${what} at the ${name}'s site within half a second, and return with no loss`, (t) => {
      for (const protocol of ["udp", "tcp"]) {
        const world = settledWorld({ protocol });
        const before = world.startTraffic();
        world.run(2 * second);
        const heal = world[name].wans[0].fail(fault);
        world.run(500);
        t.is(routes(world), "30002,30002", protocol);
        t.deepEqual(failovers(world), [1, 1]);
        before.stop();
        world.run(20 * second);
        const after = world.startTraffic();
        heal();
        world.untilSettled(2 * minute);
        t.deepEqual(after.stop(), { lost: 0 }, protocol);
      }
    });

test("a path that stays down tries the other WAN with no handshake, and the other address with one", (t) => {
  const world = settledWorld();
  const heal = world.client.wans[0].cut();
  world.run(15 * second);
  t.is(places(world), "up net2 192.0.2.1,up net2 192.0.2.2");
  t.deepEqual(handshakes(world), [1, 1]);
  heal();
  world.untilSettled();
  world.server.wans[0].cut();
  world.run(10 * second);
  t.is(places(world), "up net1 192.0.2.2,up net2 192.0.2.2");
  t.deepEqual(handshakes(world), [2, 1]);
});

test("a client leaves a path where it is while a busy server has yet to find its new tunnel up", (t) => {
  const world = settledWorld();
  world.server.crashTunnel(30001);
  world.until("the client hears that it is down", () => !world.client.state.paths[0].isAnswering);
  world.server.stall(25 * second);
  world.until("the new tunnel answers", () => world.client.state.paths[0].isAnswering);
  const [tunnel] = world.client.tunnels;
  const place = () => [tunnel.steeredWan.name, tunnel.handshakes];
  const before = place();
  world.run(2 * second);
  t.false(world.client.state.paths[0].isUp);
  t.deepEqual(place(), before);
  world.untilSettled();
});

test("a tunnel with slow probes is given time for its first answers", (t) => {
  const paths = { probeIntervalMs: 2000, idleIntervalMs: 2000, silenceMs: 10_000 };
  const world = new World({ paths: 1, client: { wans: [{}], paths }, server: { paths } });
  world.untilSettled();
  t.deepEqual(handshakes(world), [1]);
});

test("a path that dials its home in vain goes straight back to where it worked", (t) => {
  const world = settledWorld({ protocol: "tcp", paths: 1 });
  world.startTraffic();
  world.client.wans[0].fail({ blockedPort: 30001 });
  world.until("it is on the other WAN", () => world.client.activeWan === "net2");
  for (let tries = 0; tries < 3; tries++) {
    world.until("it tries its home", () => !world.client.activeWan);
    const outageMs = world.until("traffic passes again", () => isPassing(world));
    t.true(outageMs < 3 * second, `${outageMs}`);
    world.run(second);
    t.is(places(world), "up net2 192.0.2.1");
  }
});

for (const protocol of ["udp", "tcp"])
  test(`a ${protocol} gateway with one port moves that tunnel, whichever end's WAN fails`, (t) => {
    const world = settledWorld({ protocol, paths: 1 });
    world.startTraffic();
    const heal = world.client.wans[0].cut();
    world.until("it is on the other WAN", () => world.client.activeWan === "net2" && isPassing(world), 3 * second);
    heal();
    world.untilSettled();
    t.deepEqual(handshakes(world), protocol === "udp" ? [1] : [3]);
    world.server.wans[0].cut();
    world.until("it is on the other address", () => world.server.activeWan === "net2" && isPassing(world), 15 * second);
    world.run(minute);
    t.is(places(world), "up net1 192.0.2.2");
  });

test("a path comes up though the server's line has a round trip of seconds, which the client's WANs do not show", (t) => {
  for (const wans of [[{}], [{}, {}]])
    for (const delayMs of [400, 700, 1500]) {
      const world = new World({ client: { wans }, server: { wans: [{ delayMs }] } });
      world.run(40 * second);
      t.is(world.client.state.paths.filter(({ isUp }) => isUp).length, 2, `${delayMs} ms, ${wans.length} WANs`);
      t.deepEqual(handshakes(world), [1, 1]);
    }
});

test("a path comes back after such a step in delay", (t) => {
  const world = settledWorld({ server: { wans: [{}] } });
  world.server.wans[0].fail({ delayMs: 650 });
  world.run(30 * second);
  const before = handshakes(world);
  world.run(minute);
  t.deepEqual(handshakes(world), before);
  t.truthy(world.client.activeWan);
});

test("a client dials again when the server has lost the session without a word", (t) => {
  const world = settledWorld({ server: { wans: [{}] } });
  world.startTraffic();
  for (const port of world.ports) world.server.crashTunnel(port);
  t.true(world.until("traffic passes", () => isPassing(world)) < 3 * second);
});

test("a path that keeps failing must work for twice as long each time, up to a minute, until it has been steady", (t) => {
  const world = settledWorld({ server: { paths: { returnAfterMs: 5000 } } });
  const secondsOnTrial = () => {
    const heal = world.server.wans[0].fail({ blockedPort: 30001 });
    world.until("traffic has left", () => routes(world) === "30002,30002");
    heal();
    world.until("the path is up", () => world.server.state.paths[0].isAnswering);
    return Math.round(world.untilSettled(2 * minute) / (5 * second)) * 5;
  };
  t.deepEqual(Array.from({ length: 6 }, secondsOnTrial), [5, 10, 20, 40, 60, 60]);
  world.run(61 * second);
  t.is(secondsOnTrial(), 5);
});

test("a home that stays broken is tried after 5 s, and then ever more seldom", (t) => {
  const world = settledWorld({ paths: 1 });
  const [tunnel] = world.client.tunnels;
  world.client.wans[0].fail({ blockedPort: 30001 });
  const secondsAway = () => {
    world.until("it has left", () => tunnel.steeredWan.name === "net2");
    const startMs = world.nowMs;
    while (tunnel.steeredWan.name === "net2" && world.nowMs < startMs + hour) world.run(100);
    return Math.round((world.nowMs - startMs) / (5 * second)) * 5;
  };
  t.deepEqual(Array.from({ length: 6 }, secondsAway), [5, 10, 20, 40, 80, 160]);
});

test("a stall of either daemon, of any length, moves no traffic", (t) => {
  for (const name of ["client", "server"]) {
    const world = settledWorld();
    const traffic = world.startTraffic();
    for (const stallMs of [200, 500, 2000, 10_000, 45_000]) {
      world.run(2 * second);
      world[name].stall(stallMs);
      world.run(stallMs);
    }
    t.deepEqual(traffic.stop(), { lost: 0 });
    t.deepEqual(failovers(world), [0, 0]);
  }
});

test("a path is probed 20 times a second under traffic, once when idle, and every 10 s if either end's WAN is metered", (t) => {
  const world = settledWorld({ client: { wans: [{}, { metered: true }] } });
  const probesPerMinute = () => {
    world.run(3 * second);
    const counts = () => world.sites.flatMap(({ probesSent }) => Object.values(probesSent));
    const before = counts();
    world.run(minute);
    return counts().map((count, index) => count - before[index]);
  };
  t.deepEqual(probesPerMinute(), [60, 6, 60, 6]);
  const traffic = world.startTraffic();
  // The MTU is measured every 10 s, with two packets.
  t.deepEqual(probesPerMinute(), [1212, 6, 1212, 6]);
  traffic.stop();
  t.deepEqual(probesPerMinute(), [60, 6, 60, 6]);
});

test("restarts, however quick, are not taken for two daemons with one identity", (t) => {
  const world = settledWorld();
  for (const how of ["in good order", "by a power cut", "in good order", "by a power cut"]) {
    world.client.stop(how);
    world.client.start();
    world.until("the paths are up", () => world.client.state?.paths.every(({ isUp }) => isUp));
    world.run(3 * second);
    t.deepEqual(
      world.sites.map(({ state }) => state.duplicate),
      [undefined, undefined],
    );
  }
});
