// A call beside a download that fills the line, and a line that slows to a quarter. DOWNLOAD_ROUNDS sets the rounds of the
// first, ADAPTIVE_ROUNDS those of the second, and LINE_DELAYS_MS the round trips of the lines.
import { setTimeout as sleep } from "node:timers/promises";
import { beacon } from "../../deploy/lab/internet.ts";
import { buildTwoSites, startSites } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass } from "../support/lab.ts";
import { addModem, lineOf, percentile, setLine, startCall, startTransfer } from "../support/lines.ts";
import { atMost, repeat } from "./figures.ts";

const downloadRounds = Number(process.env.DOWNLOAD_ROUNDS ?? 20);
const adaptiveRounds = Number(process.env.ADAPTIVE_ROUNDS ?? 20);
const delaysMs = (process.env.LINE_DELAYS_MS ?? "10,60").split(",").map(Number);
const lineKbps = { download: 20_000, upload: 10_000 };
const stated = { downloadKbps: lineKbps.download, uploadKbps: lineKbps.upload };
/** Slow start overshoots into the modem's queue, which no shaper at this end can prevent. */
const rampUpMs = 3000;
const roundMs = 1000;

async function prepare(lab, roundTripMs, line) {
  const { internet, alpha, bravo } = await buildTwoSites(lab, [], { wans: 1 });
  const setRates = await addModem(bravo.wan("net1"), roundTripMs, lineKbps);
  setLine(bravo, "net1", line);
  await startSites(alpha, bravo);
  const ends = { LAN: [bravo.lan.host, { host: internet, address: beacon.ipv4 }], slice: [bravo.app.host, alpha.app] };
  const calls = { LAN: await startCall(...ends.LAN), slice: await startCall(...ends.slice) };
  const sinceMs = Date.now();
  await sleep(1000);
  const idleMs = Object.fromEntries(
    Object.entries(calls).map(([name, call]) => [name, percentile(call.between(sinceMs), 50)]),
  );
  /** By how much the slowest of 19 in 20 packets was later than the median on the idle line. */
  const addedMs = (name, fromMs, toMs) => percentile(calls[name].between(fromMs, toMs), 95) - idleMs[name];
  return { bravo, setRates, ends, addedMs };
}

/** What the download's queues for large packets have passed on. */
async function shapedBytes(site) {
  const { queues, time } = await site.status();
  const bulk = queues.filter((queue) => queue.downloadOf && ["slice", "other"].includes(queue.class));
  return { bytes: bulk.reduce((sum, { sentBytes }) => sum + sentBytes, 0), atMs: Date.parse(time) };
}

/** Runs a download. Returns its goodput and its rate on the wire, as percentages of the line, and the times at which its rounds began. */
async function download(site, ends, rounds) {
  const transfer = await startTransfer(...ends, "download");
  await sleep(rampUpMs);
  const before = await shapedBytes(site);
  const fromMs = Date.now();
  await sleep(rounds * roundMs + 500);
  const after = await shapedBytes(site);
  const wirePercent = (800 * (after.bytes - before.bytes)) / (after.atMs - before.atMs) / lineKbps.download;
  await transfer.stop();
  const starts = Array.from({ length: rounds }, (_, round) => fromMs + round * roundMs);
  return {
    starts,
    wirePercent,
    percent: (100 * transfer.goodputKbps(fromMs, fromMs + rounds * roundMs)) / lineKbps.download,
  };
}

export async function* downloadFigures(newLab) {
  for (const roundTripMs of delaysMs) {
    const { bravo, ends, addedMs } = await prepare(await newLab(), roundTripMs, stated);
    const added = (call, starts) => starts.map((startMs) => addedMs(call, startMs, startMs + roundMs));
    for (const place of ["LAN", "slice"]) {
      const { starts, percent, wirePercent } = await download(bravo, ends[place], downloadRounds);
      const title = `${roundTripMs} ms, ${place}'s download`;
      for (const call of ["LAN", "slice"])
        yield atMost(`${title}: ${call}'s call, added`, added(call, starts), "ms", 10, 1);
      yield {
        title: `${title}: goodput`,
        measured: `${percent.toFixed(1)} % of the line; ${wirePercent.toFixed(1)} % on the wire`,
        target: "at least 85 %",
        met: percent >= 85,
      };
    }
    setLine(bravo, "net1", { uploadKbps: lineKbps.upload });
    await afterPass(bravo);
    const { starts } = await download(bravo, ends.LAN, Math.min(3, downloadRounds));
    yield atMost(`${roundTripMs} ms, no downloadKbps: LAN's call, added`, added("LAN", starts), "ms");
  }
}

/** The line stays slow for this long. The delay is judged from 3 s after its fall. */
const slowMs = { judgedFrom: 3000, until: 6000 };

async function fallAndReturn({ bravo, setRates, addedMs }, transfer, direction) {
  await setRates({ [direction]: lineKbps[direction] / 4 });
  const fellMs = Date.now();
  await sleep(slowMs.until);
  await setRates({ [direction]: lineKbps[direction] });
  const returnedMs = Date.now();
  const isBack = () => transfer.goodputKbps(Date.now() - 800) >= 0.8 * lineKbps[direction];
  await until("the rate to return", isBack, 60_000);
  const backSeconds = (Date.now() - returnedMs) / 1000;
  await bravo.until("it uses the stated rate", (status) => lineOf(status, direction).state === "stated", 60_000);
  await sleep(1000);
  return { addedMs: addedMs("LAN", fellMs + slowMs.judgedFrom, returnedMs), backSeconds };
}

export async function* adaptiveFigures(newLab) {
  for (const roundTripMs of delaysMs) {
    const line = await prepare(await newLab(), roundTripMs, { ...stated, adaptive: true });
    for (const direction of ["download", "upload"]) {
      const transfer = await startTransfer(...line.ends.LAN, direction);
      await sleep(rampUpMs);
      const rounds = await repeat(adaptiveRounds, () => fallAndReturn(line, transfer, direction));
      await transfer.stop();
      const title = `${roundTripMs} ms, ${direction}`;
      yield atMost(
        `${title} at a quarter: call, added after 3 s`,
        rounds.map(({ addedMs }) => addedMs),
        "ms",
        30,
        1,
      );
      yield atMost(
        `${title} returns: goodput at 80 % after`,
        rounds.map(({ backSeconds }) => backSeconds),
        "s",
        15,
        1,
      );
    }
  }
}
