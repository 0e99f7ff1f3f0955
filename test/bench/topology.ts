import { setTimeout as sleep } from "node:timers/promises";
import { median } from "../../deploy/lab/capture.ts";
import { buildTwoSites, untilPaired } from "../../deploy/lab/topology.ts";
import { saturateKbps } from "../../deploy/lab/traffic.ts";
import { buildChain, gatewayTo, separate, setOptions, writeOptions } from "../support/chain.ts";
import { udpFlow } from "../support/flows.ts";
import { atMost, repeat } from "./figures.ts";

const engines = ["openvpn", "builtin"];
const cuts = 10;
const rounds = 5;
const roundSeconds = 4;

async function startOn(engine, sites) {
  for (const site of sites) await site.start(["--engine", engine]);
  await untilPaired(...sites);
}

/** The gap in a flow between two shops, when all that is between their WANs is cut in silence. */
export async function* relayFigures(newLab) {
  for (const engine of engines) {
    const { internet, sites, cloud, east, west } = await buildChain(await newLab());
    writeOptions(cloud, { transit: true });
    for (const shop of [east, west]) writeOptions(shop, { relay: "cloud" });
    await startOn(engine, sites);
    const gapMs = async () => {
      const flow = await udpFlow(east.app.host, west.app, { intervalMs: 1, lingerMs: 0 });
      await sleep(Math.random() * 200);
      const rejoin = await separate(internet, east, west);
      // Asking the daemon while it fails over would take processor time from it.
      await sleep(1300);
      await east.until("it uses the relay", (status) => gatewayTo(status, west).via);
      await flow.flows();
      const { longestGapMs } = await flow.stop();
      await rejoin();
      for (const shop of [east, west])
        await shop.until("all paths are up", ({ gateways }) => gateways.every(({ state }) => state === "up"));
      return longestGapMs;
    };
    yield atMost(`gap, direct gateway to relay, ${engine}`, await repeat(cuts, gapMs), "ms", 1000);
  }
}

/** Entries of several shapes, none of which matches the measured stream. */
function otherEntries(count) {
  return Array.from({ length: count }, (_, index) => ({
    from: ["bravo", `10.1.${16 + (index % 16)}.0/24`, `10.1.17.${index % 250}`][index % 3],
    to: index % 2 === 0 ? `10.1.${index % 8}.${1 + (index % 250)}` : `10.1.${index % 8}.0/24`,
    protocol: index % 5 === 0 ? "udp" : "tcp",
    port: index % 50 === 0 ? `${20_000 + index}:${20_040 + index}` : 10_000 + index,
  }));
}

/** One TCP stream with one `allow` entry and with 1,000, in turns. The entry that it needs is the last. */
export async function* allowFigures(newLab) {
  for (const engine of engines) {
    const { alpha, bravo } = await buildTwoSites(await newLab());
    for (const site of [alpha, bravo]) site.configure({ wans: { net1: {}, net2: {} } });
    await startOn(engine, [alpha, bravo]);
    const needed = { from: "bravo", to: alpha.app.address, port: 5201 };
    const lists = [[needed], [...otherEntries(999), needed]];
    const samples = await repeat(rounds, async () => {
      const rates = [];
      for (const allow of lists) {
        await setOptions(alpha, { allow });
        await alpha.until("it has the list", ({ slices }) => slices[0].allowEntries === allow.length);
        rates.push(await saturateKbps(bravo.app.host, alpha.app, roundSeconds, { streams: 1 }));
      }
      return rates;
    });
    const [one, many] = lists.map((_, place) => median(samples.map((rates) => rates[place])) / 1000);
    yield {
      title: `rate with 1,000 allow entries against one, ${engine}`,
      measured: `${(many / one).toFixed(2)}: ${many.toFixed(0)} and ${one.toFixed(0)} Mbit/s`,
      target: "at least 0.9",
      met: many / one >= 0.9,
    };
  }
}
