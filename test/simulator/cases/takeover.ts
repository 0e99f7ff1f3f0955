import test from "../../support/serial.ts";
import { minute, second, settledWorld } from "../world.ts";

const isPassing = ({ sites }) => sites.every(({ route }) => route?.delivers);

/** The standby has the dead one's addresses and keys, and none of its sessions. Returns how long traffic stops. */
function takeOver(world, site, afterMs) {
  world.startTraffic(100);
  world.run(2 * second + world.random.below(100));
  site.stop("by a power cut");
  world.run(afterMs);
  site.start();
  return afterMs + world.until("traffic passes", () => isPassing(world), 10 * second);
}

test("traffic is back within a second of a server's death if it has said that it has a standby, and later if not", (t) => {
  for (const paths of [1, 2])
    for (const protocol of ["udp", "tcp"])
      for (let seed = 1; seed <= 3; seed++) {
        const world = settledWorld({ seed, paths, protocol, server: { hasStandby: true } });
        const gapMs = takeOver(world, world.server, 350);
        t.true(gapMs <= second, `${paths} ${protocol} ${seed}: ${gapMs}`);
        world.untilSettled(2 * minute);
      }
  const alone = settledWorld();
  t.true(takeOver(alone, alone.server, 350) > second);
});

test("a client finds a standby within half a second, also if a Service takes seconds to lead there", (t) => {
  for (const lateMs of [1000, 2000, 4000]) {
    const world = settledWorld({ server: { hasStandby: true, wans: [{}] } });
    t.true(takeOver(world, world.server, lateMs) <= lateMs + 500);
  }
});

test("traffic is back within a second of a client's death", (t) => {
  const world = settledWorld({ client: { hasStandby: true } });
  t.true(takeOver(world, world.client, 350) <= second);
});

test("a server's standby causes no handshake when only a WAN fails", (t) => {
  const world = settledWorld({ server: { hasStandby: true } });
  world.startTraffic(100);
  world.run(2 * second);
  world.client.wans[0].fail({ dropsOutbound: true, dropsInbound: true });
  world.run(10 * second);
  t.true(isPassing(world));
  t.deepEqual(
    world.client.tunnels.map(({ handshakes }) => handshakes),
    [1, 1],
  );
});

test("takeovers at the peer do not count as flaps of the paths", (t) => {
  const world = settledWorld({ client: { hasStandby: true } });
  for (let count = 0; count < 5; count++) {
    takeOver(world, world.client, 600);
    t.true(world.untilSettled() < 4 * second);
  }
});
