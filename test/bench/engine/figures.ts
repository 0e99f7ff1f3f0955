// ENGINE_CONTENDERS, ENGINE_TOPOLOGIES and ENGINE_MEASURES each take a list with commas, and ENGINE_ROUNDS a number.
import { setTimeout as sleep } from "node:timers/promises";
import { median } from "../../../deploy/lab/capture.ts";
import { saturateKbps, untilPings } from "../../../deploy/lab/traffic.ts";
import { blastKbps } from "../../support/flows.ts";
import { roundTripsMs } from "../../support/slices.ts";
import { atMost } from "../figures.ts";
import { machineBusySeconds, proportionalMiB } from "../processes.ts";
import { contenders } from "./contenders.ts";
import { topologies } from "./topologies.ts";

const seconds = 3;
/** With its headers, an IP packet of 64 bytes. */
const smallBytes = 36;

const titles = {
  oneStream: "one TCP stream, Mbit/s",
  eightStreams: "eight TCP streams, Mbit/s",
  small: "64-byte packets, thousands a second",
  idle: "idle round trip, µs",
  loaded: "round trip under one stream, µs",
  cpu: "machine's CPU for a gigabit, ms",
};

const roundTripUs = async (from, to, count) => 1000 * median(await roundTripsMs(from, to.address, count));

/** Each resolves to some of the values that `titles` names. */
const measures = {
  idle: async (from, to) => ({ idle: await roundTripUs(from, to, 50) }),
  async stream(from, to) {
    const busyBefore = machineBusySeconds();
    const [kbps, loaded] = await Promise.all([
      saturateKbps(from, to, seconds, { streams: 1 }),
      sleep(800).then(() => roundTripUs(from, to, 80)),
    ]);
    const cpu = (1000 * (machineBusySeconds() - busyBefore)) / ((kbps * seconds) / 1e6);
    return { oneStream: kbps / 1000, loaded, cpu };
  },
  eight: async (from, to) => ({ eightStreams: (await saturateKbps(from, to, seconds, { streams: 8 })) / 1000 }),
  small: async (from, to) => ({
    small: (await blastKbps(from, to, { seconds, kbps: 0, bytes: smallBytes })) / 8 / smallBytes,
  }),
};

/** Ratios to hand-tuned stock. A number holds for both topologies. */
const ratioTargets = [
  { contender: "builtin", key: "oneStream", least: { link: 5.5, router: 4 } },
  { contender: "builtin", key: "small", least: 2.5 },
  { contender: "builtin", key: "idle", most: 1 },
  { contender: "default", key: "oneStream", least: 0.85 },
];
const mostLoadedUs = { builtin: 3000, default: 10_000 };

/** The entries of `all` that the environment variable names, or all of them. */
function chosen(variable, all) {
  const names = process.env[variable]?.split(",") ?? Object.keys(all);
  if (names.some((name) => !Object.hasOwn(all, name)))
    throw new Error(`${variable} takes some of ${Object.keys(all).join()}`);
  return names.map((name) => ({ name, ...(typeof all[name] === "function" ? { take: all[name] } : all[name]) }));
}

function chosenRounds() {
  const rounds = Number(process.env.ENGINE_ROUNDS ?? 5);
  if (!Number.isInteger(rounds) || rounds < 1) throw new Error("ENGINE_ROUNDS takes a whole number from 1");
  return rounds;
}

function* valueFigures(entrants) {
  for (const key of Object.keys(titles).filter((one) => one in entrants[0].samples[0]))
    for (const { name, title, samples } of entrants) {
      const values = samples.map((sample) => Math.round(sample[key]));
      const most = key === "loaded" ? mostLoadedUs[name] : undefined;
      yield {
        title: `${titles[key]}: ${title}`,
        measured: `median ${median(values)}, from ${Math.min(...values)} to ${Math.max(...values)}`,
        ...(most && { target: `a median of at most ${most}`, met: median(values) <= most }),
      };
    }
  for (const { name, title, pids } of entrants.filter(({ pids }) => pids.length > 0))
    yield atMost(`PSS of a path: ${title}`, pids.map(proportionalMiB), "MiB", name === "builtin" ? 5 : undefined, 1);
}

/** Round by round, as the machine's speed drifts. */
function* ratioFigures(entrants, topology) {
  const tuned = entrants.find(({ name }) => name === "tuned");
  for (const { contender, key, least: leasts, most } of ratioTargets) {
    const own = entrants.find(({ name }) => name === contender);
    if (!own || !tuned || !(key in own.samples[0])) continue;
    const ratios = own.samples.map((sample, round) => sample[key] / tuned.samples[round][key]);
    const [middle, lowest, highest] = [median(ratios), Math.min(...ratios), Math.max(...ratios)];
    const least = leasts?.[topology] ?? leasts;
    yield {
      title: `${own.title} to tuned: ${titles[key].split(",")[0]}`,
      measured: `median ${middle.toFixed(2)}, from ${lowest.toFixed(2)} to ${highest.toFixed(2)} of ${ratios.length}`,
      target: least ? `at least ${least}` : `at most ${most}`,
      met: least ? middle >= least : middle <= most,
    };
  }
}

export async function* engineFigures(newLab) {
  const [rounds, taken] = [chosenRounds(), chosen("ENGINE_MEASURES", measures)];
  for (const topology of chosen("ENGINE_TOPOLOGIES", topologies)) {
    const entrants = [];
    for (const { name, title, start } of chosen("ENGINE_CONTENDERS", contenders)) {
      const sites = await topology.build(await newLab({ beside: entrants.length > 0 }));
      const [from, to] = [sites.bravo.app.host, sites.alpha.app];
      entrants.push({ name, title, from, to, pids: await start(sites), samples: [] });
      await untilPings(from, to.address);
    }
    for (let round = 0; round < rounds; round++)
      for (const { from, to, samples } of entrants) {
        samples.push({});
        for (const { take } of taken) Object.assign(samples[round], await take(from, to));
      }
    for (const figure of [...valueFigures(entrants), ...ratioFigures(entrants, topology.name)])
      yield { ...figure, title: `${topology.title}: ${figure.title}` };
  }
}
