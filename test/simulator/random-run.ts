// One run, all of it chosen by its seed: the two sites, and episodes of trouble with steady stretches between them.
import { Random } from "./random.ts";
import type { WanFault, WanSetup } from "./wan.ts";
import { hour, minute, second, World, type WorldSetup } from "./world.ts";

const episodesPerRun = 6;
/** A path tries its home at least every 30 minutes, and a poor underlay is kept off for up to 320. */
const settlingMs = 6 * hour;

function randomSetup(random: Random): WorldSetup {
  const wans = (satelliteShare: number): WanSetup[] => {
    const first = { delayMs: random.spread(1, 40) };
    const backup = {
      delayMs: random.next() < satelliteShare ? 300 : random.spread(1, 60),
      metered: random.chance(0.2),
    };
    return random.chance(0.8) ? [first, backup] : [first];
  };
  return {
    paths: random.pick([1, 2, 2, 2, 2, 3]),
    protocol: random.chance(0.75) ? "udp" : "tcp",
    // A path over two satellites would fail the default limit on latency.
    client: { wans: wans(0.15) },
    server: { wans: wans(0) },
  };
}

function randomFault(random: Random, { ports }: World): WanFault {
  const isHidden = random.chance(0.4);
  return random.pick([
    { noCarrier: true },
    { dropsOutbound: true, dropsInbound: true, isHidden },
    { dropsOutbound: true, isHidden },
    { dropsInbound: true, isHidden },
    { stalls: true, isHidden },
    { blockedPort: random.pick(ports) },
    { loss: random.spread(5, 300) / 1000 },
    { delayMs: random.spread(20, 700), jitterMs: random.spread(1, 100) },
    { mtu: random.pick([600, 900, 1200]) },
  ]);
}

/** Mostly short, as a short fault meets more of the timers. Some last long enough for the checks' limits to run out. */
function randomLength(random: Random): number {
  return random.chance(0.15) ? random.spread(3 * minute, 25 * minute) : random.spread(100, 90 * second);
}

/** Plans one disturbance that begins in `startMs`. Returns in how long it is over. */
function planDisturbance(random: Random, world: World, startMs: number, keys: string): number {
  const site = random.pick(world.sites);
  const lengthMs = randomLength(random);
  const during = (begin: () => () => void): number => {
    world.scheduler.after(startMs, () => world.scheduler.after(lengthMs, begin()));
    return startMs + lengthMs;
  };
  const once = (afterMs: number, action: () => void): number => {
    world.scheduler.after(afterMs, action);
    return afterMs;
  };
  switch (random.pick(["link", "link", "link", "link", "link", "restart", "stall", "crash", "keys", "keys"])) {
    case "link": {
      const wan = random.pick(site.wans);
      const fault = randomFault(random, world);
      return during(() => wan.fail(fault));
    }
    case "restart": {
      const how = random.pick(["in good order", "by a power cut"] as const);
      return during(() => {
        site.stop(how);
        return () => site.start();
      });
    }
    case "stall": {
      const stallMs = random.spread(100, minute);
      return once(startMs, () => site.stall(stallMs)) + stallMs;
    }
    case "crash": {
      const port = random.pick(world.ports);
      return once(startMs, () => site.crashTunnel(port));
    }
    default: {
      const brokenMs = random.chance(0.2) ? randomLength(random) : 0;
      once(startMs, () => {
        if (brokenMs > 0) world.scheduler.after(brokenMs, world.breakKeys(keys));
        site.giveKeys(keys);
      });
      // A site that is given keys twice ends with those that its peer has.
      once(startMs + lengthMs, () => site.peer.secret === site.secret || site.peer.giveKeys(site.secret));
      return startMs + Math.max(lengthMs, brokenMs);
    }
  }
}

function playEpisode(random: Random, world: World, episode: number): void {
  const traffic = random.chance(0.5) ? world.startTraffic(random.pick([5, 20, 60])) : undefined;
  world.run(2 * second);
  // Many disturbances close together meet the short timers, such as those of a drain or a handshake.
  const count = random.chance(0.25) ? 5 + random.below(8) : 1 + random.below(4);
  const endsMs = Array.from({ length: count }, (_, index) =>
    planDisturbance(random, world, random.spread(10, 30 * second), `keys-${episode}-${index}`),
  );
  const lengthMs = Math.max(...endsMs) + second;
  // A minute under traffic costs as much to play as ten idle ones.
  const busyMs = Math.min(lengthMs + 10 * second, 3 * minute);
  world.run(busyMs);
  traffic?.stop();
  world.run(Math.max(0, lengthMs - busyMs));
  world.untilSettled(settlingMs);
  world.run(random.spread(second, minute));
  if (random.chance(0.7)) world.skip(random.spread(10 * minute, 200 * hour));
}

/** Returns the world at its end. If a check fails, the error says how to play the run again. */
export function playRandomRun(seed: number, trace?: WorldSetup["trace"]): World {
  // The plan has numbers of its own, so that a change in the product leaves each seed its story.
  const random = new Random(~seed);
  const setup = randomSetup(random);
  // A restart by a power cut is then what a takeover looks like to the client.
  setup.server.hasStandby = seed % 3 === 0;
  trace?.(JSON.stringify(setup));
  const world = new World({ ...setup, seed, trace });
  try {
    world.untilSettled();
    for (let episode = 1; episode <= episodesPerRun; episode++) playEpisode(random, world, episode);
  } catch (error) {
    error.message = `Seed ${seed}: ${error.message}\nTo see it: npm run simulate -- --seed ${seed}`;
    throw error;
  }
  return world;
}
