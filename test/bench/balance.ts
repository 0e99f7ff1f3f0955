import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { median } from "../../deploy/lab/capture.ts";
import { buildTwoSites, startSites } from "../../deploy/lab/topology.ts";
import { saturateKbps } from "../../deploy/lab/traffic.ts";
import { setMultipath } from "../support/classes.ts";
import { addSettings, untilSettled, watchForFailovers } from "../support/paths.ts";
import { atMost, repeat } from "./figures.ts";

const rounds = Number(process.env.BALANCE_ROUNDS ?? 20);

/** The frames that the site's providers have received from it, on all WANs. */
function readWire({ uplinks }) {
  const table = readFileSync(`/proc/${uplinks[0].internet.pid}/net/dev`, "utf8");
  const counts = uplinks.map(({ providerDevice }) => Number(new RegExp(` *${providerDevice}: *(\\d+)`).exec(table)[1]));
  return { bytes: counts.reduce((sum, count) => sum + count), ms: performance.now() };
}

/** The rate on the wire over one second of 16 new streams. Their ports, and so their paths, differ in each run. */
async function wireKbps({ alpha, bravo }) {
  const measure = async () => {
    const before = await sleep(800).then(() => readWire(bravo));
    const after = await sleep(1000).then(() => readWire(bravo));
    return (8 * (after.bytes - before.bytes)) / (after.ms - before.ms);
  };
  const [kbps] = await Promise.all([measure(), saturateKbps(bravo.app.host, alpha.app, 2, { streams: 16 })]);
  return kbps;
}

export async function* balanceFigures(newLab) {
  const lab = await buildTwoSites(await newLab());
  const sites = [lab.alpha, lab.bravo];
  await startSites(...sites);
  await untilSettled(sites);
  const falls = [];
  for (const [first, second] of [
    [20, 20],
    [40, 10],
  ]) {
    addSettings(lab.bravo, ({ wans }) => {
      wans.net1.uploadKbps = 1000 * first;
      wans.net2.uploadKbps = 1000 * second;
    });
    for (const multipath of ["balance", "failover"]) {
      await setMultipath(sites, { multipath });
      // A change of the mode is an event of the second path, so the watch begins after it.
      const failovers = await watchForFailovers(...sites);
      const isBalanced = multipath === "balance";
      // Without balance, the streams' ports make no difference.
      const count = isBalanced ? rounds : Math.min(rounds, 5);
      const percents = await repeat(count, async () => (await wireKbps(lab)) / 10 / (first + second));
      falls.push(...(await failovers()));
      yield {
        title: isBalanced ? `16 streams on ${first} + ${second} Mbit/s, balance` : "  failover",
        measured: `median ${median(percents).toFixed(1)}, worst ${Math.min(...percents).toFixed(1)} % of the sum, of ${count}`,
        ...(isBalanced && { target: "a median of at least 90 %", met: median(percents) >= 90 }),
      };
    }
  }
  yield atMost("paths that fell under this load", [falls.length], "events", 0);
}
