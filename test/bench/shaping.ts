import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { beacon } from "../../deploy/lab/internet.ts";
import { buildTwoSites, startSites } from "../../deploy/lab/topology.ts";
import { saturateKbps } from "../../deploy/lab/traffic.ts";
import { afterPass, setQos } from "../support/lab.ts";
import { addSettings, untilSettled, watchForFailovers } from "../support/paths.ts";
import { roundTripsMs } from "../support/slices.ts";
import { atMost, repeat } from "./figures.ts";
import { stockPair } from "./stock-pair.ts";

const rampMs = 2000;

/** Fills the slice from bravo to alpha, and with `contended` bravo's uplink too, while `measure` runs. */
async function underLoad({ internet, alpha, bravo }, seconds, contended, measure) {
  const [result] = await Promise.all([
    sleep(rampMs).then(measure),
    saturateKbps(bravo.app.host, alpha.app, seconds + 3),
    contended && saturateKbps(bravo.lan.host, { host: internet, address: beacon.ipv4 }, seconds + 3),
  ]);
  return result;
}

/** How far each of five seconds is from the rate, in per cent. Only the tunnel's frames reach the server's WAN. */
function rateErrors(sites, kbps, contended) {
  const read = () => {
    const line = /alpha-net1:(.*)/.exec(readFileSync(`/proc/${sites.internet.pid}/net/dev`, "utf8"))[1];
    return { bytes: Number(line.trim().split(/\s+/)[8]), ms: performance.now() };
  };
  return underLoad(sites, 10, contended, () =>
    repeat(5, async () => {
      const before = read();
      const after = await sleep(2000).then(read);
      return Math.abs((100 * 8 * (after.bytes - before.bytes)) / (after.ms - before.ms) / kbps - 100);
    }),
  );
}

function pingsUnderLoad(sites, contended, tos) {
  return underLoad(sites, 7, contended, () => roundTripsMs(sites.bravo.app.host, sites.alpha.app.address, 250, tos));
}

function pingFigure(title, times, mostMs) {
  const answered = times.filter(Number.isFinite);
  const figure = atMost(title, answered, "ms", mostMs, 1);
  return {
    ...figure,
    measured: `${figure.measured}; p99 ${answered[Math.floor(0.99 * answered.length)]}, ${times.length - answered.length} lost`,
  };
}

export async function* shapingFigures(newLab) {
  const ours = await buildTwoSites(await newLab());
  const { alpha, bravo } = ours;
  await startSites(alpha, bravo);
  await untilSettled([alpha, bravo]);
  const failovers = await watchForFailovers(alpha, bravo);
  const stock = await stockPair(await newLab({ beside: true }));
  const shape = async (ceilingKbps, guaranteedKbps, uploadKbps) => {
    // Other traffic has the lowest priority, 7, and with the same it is the guarantee alone that holds the slice up.
    setQos(bravo, { bandwidthCeilingKbps: ceilingKbps, bandwidthGuaranteedKbps: guaranteedKbps, priority: 7 });
    addSettings(bravo, ({ wans }) => (wans.net1.uploadKbps = uploadKbps));
    await afterPass(bravo);
  };

  for (const kbps of [1000, 20_000, 100_000, 300_000]) {
    await Promise.all([shape(kbps, 0, 1_000_000), stock.shape(kbps)]);
    yield atMost(`wire rate off a ceiling of ${kbps / 1000} Mbit/s`, await rateErrors(ours, kbps, false), "%", 3, 1);
    yield atMost("  stock", await rateErrors(stock, kbps, false), "%", undefined, 1);
    await shape(0, kbps, Math.round(kbps / 0.8));
    yield atMost(`wire rate off a guarantee of ${kbps / 1000} Mbit/s`, await rateErrors(ours, kbps, true), "%", 3, 1);
  }

  await Promise.all([shape(20_000, 10_000, 100_000), stock.shape(20_000)]);
  for (const [title, tos, mostMs] of [
    ["ping through a full 20 Mbit/s ceiling", "0", 30],
    ["the same, marked EF", "0xb8", 3],
  ]) {
    yield pingFigure(title, await pingsUnderLoad(ours, false, tos), mostMs);
    yield pingFigure("  stock", await pingsUnderLoad(stock, false, tos));
  }
  await shape(20_000, 10_000, 20_000);
  yield pingFigure("EF on a contended 20 Mbit/s uplink", await pingsUnderLoad(ours, true, "0xb8"), 30);

  yield atMost("paths that fell under all this load", [(await failovers()).length], "events", 0);
}
