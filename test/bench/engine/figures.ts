import { setTimeout as sleep } from "node:timers/promises";
import { median } from "../../../deploy/lab/capture.ts";
import { saturateKbps, untilPings } from "../../../deploy/lab/traffic.ts";
import { blastKbps } from "../../support/flows.ts";
import { roundTripsMs } from "../../support/slices.ts";
import { atMost } from "../figures.ts";
import { machineBusySeconds, proportionalMiB } from "../processes.ts";
import { contenders, wiredSites } from "./contenders.ts";

const rounds = 5;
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

async function measure({ alpha, bravo }) {
  const [from, to] = [bravo.app.host, alpha.app];
  const roundTripUs = async (count) => 1000 * median(await roundTripsMs(from, to.address, count));
  const idle = await roundTripUs(50);
  const busyBefore = machineBusySeconds();
  const [kbps, loaded] = await Promise.all([
    saturateKbps(from, to, seconds, { streams: 1 }),
    sleep(800).then(() => roundTripUs(80)),
  ]);
  const cpu = (1000 * (machineBusySeconds() - busyBefore)) / ((kbps * seconds) / 1e6);
  const eightStreams = (await saturateKbps(from, to, seconds, { streams: 8 })) / 1000;
  const small = (await blastKbps(from, to, { seconds, kbps: 0, bytes: smallBytes })) / 8 / smallBytes;
  return { oneStream: kbps / 1000, eightStreams, small, idle, loaded, cpu };
}

/** Round by round, as the machine's speed drifts. */
function againstTuned(results, key, target, isMet) {
  const ratios = results["built in"].map((own, round) => own[key] / results["stock, hand-tuned"][round][key]);
  const [middle, least, most] = [median(ratios), Math.min(...ratios), Math.max(...ratios)].map((one) => one.toFixed(2));
  return {
    title: `built in to tuned: ${titles[key].split(",")[0]}`,
    measured: `median ${middle}, from ${least} to ${most} of ${rounds}`,
    target,
    met: isMet(median(ratios)),
  };
}

export async function* engineFigures(newLab) {
  const entrants = [];
  for (const [name, start] of Object.entries(contenders)) {
    const sites = await wiredSites(await newLab({ beside: entrants.length > 0 }));
    entrants.push({ name, sites, pids: await start(sites) });
    await untilPings(sites.bravo.app.host, sites.alpha.app.address);
  }
  const results = Object.fromEntries(entrants.map(({ name }) => [name, []]));
  for (let round = 0; round < rounds; round++)
    for (const { name, sites } of entrants) results[name].push(await measure(sites));

  for (const [key, title] of Object.entries(titles))
    for (const [name, samples] of Object.entries(results)) {
      const values = samples.map((sample) => Math.round(sample[key]));
      const measured = `median ${median(values)}, from ${Math.min(...values)} to ${Math.max(...values)}`;
      yield { title: `${title}: ${name}`, measured };
    }
  for (const { name, pids } of entrants.filter(({ pids }) => pids.length > 0))
    yield atMost(`PSS of a path: ${name}`, pids.map(proportionalMiB), "MiB", name === "built in" ? 5 : undefined, 1);
  yield againstTuned(results, "oneStream", "at least 4", (ratio) => ratio >= 4);
  yield againstTuned(results, "small", "at least 1.5", (ratio) => ratio >= 1.5);
  yield againstTuned(results, "idle", "at most 1", (ratio) => ratio <= 1);
}
