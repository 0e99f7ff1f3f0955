import { setTimeout as sleep } from "node:timers/promises";
import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { buildTwoSites, startSites } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { churnRoutes, damages, endings, killOpenVpns, shaped } from "../support/faults.ts";
import { udpFlow } from "../support/flows.ts";
import { differencesFrom, settledSnapshot } from "../support/kernel-state.ts";
import { pathsOf } from "../support/paths.ts";
import { secretFiles, startStockClient } from "../support/stock-openvpn.ts";
import { atMost, repeat } from "./figures.ts";
import { cpuSeconds } from "./processes.ts";

const restartMs = 3000;
const pingRestartMs = 5000;
const repairMs = 1000;
const allPathsUp = /"time":"([^"]+)".*"gateway \S+ is up"/;
const onePathUp = /"time":"([^"]+)".*"path 0 of \S+ is up/;

/** A daemon's log is read rather than its status, as asking would take processor time from it. */
async function startUntil(site, logged) {
  const startMs = Date.now();
  const daemon = site.launch();
  await daemon.prints(logged);
  return Date.parse(logged.exec(daemon.output)[1]) - startMs;
}

async function underTraffic(lab, shape) {
  const sites = await buildTwoSites(lab, shaped, shape);
  await startSites(sites.alpha, sites.bravo);
  return { ...sites, flow: await udpFlow(sites.bravo.app.host, sites.alpha.app, { intervalMs: 10 }) };
}

/** Each way of ending, with the start at once and then at growing distances, which meet the peer in each of its phases. */
async function restarts(site, flow, logged, pausesMs) {
  const samples = [];
  for (const end of Object.values(endings))
    for (const pauseMs of pausesMs) {
      await sleep(1000);
      await end(site.daemon);
      await sleep(pauseMs * (0.5 + Math.random()));
      samples.push(await startUntil(site, logged));
      await flow.flows();
    }
  return samples;
}

export async function* restartFigures(newLab) {
  for (const [where, wans] of [
    ["", 2],
    [", one WAN", 1],
  ]) {
    const { alpha, bravo, flow } = await underTraffic(await newLab(), { wans });
    for (const [end, site] of Object.entries({ server: alpha, client: bravo })) {
      const samples = await restarts(site, flow, allPathsUp, [0, 1000, 3000]);
      yield atMost(`tunnels back, ${end} restarted${where}`, samples, "ms", restartMs);
    }
  }
}

export async function* stockRestartFigures(newLab) {
  const { alpha, bravo } = await buildTwoSites(await newLab());
  await alpha.start();
  const server = { address: alpha.wan("net1").address, port: pathsOf(await alpha.status())[0].port };
  await startStockClient(bravo, secretFiles(bravo).ovpnConfigFile, server);
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  const samples = await restarts(alpha, flow, onePathUp, [0, 1000, 3000]);
  yield atMost("tunnel back, a stock client's server restarted", samples, "ms", pingRestartMs + restartMs);
}

export async function* killFigures(newLab) {
  const { alpha, bravo, flow } = await underTraffic(await newLab());
  for (const [end, site] of Object.entries({ server: alpha, client: bravo })) {
    const killed = new Set();
    const samples = await repeat(10, async () => {
      await site.untilGatewaysUp();
      await killOpenVpns(site.daemon, killed);
      const killedMs = performance.now();
      // What was on its way must not count as the return.
      await sleep(50);
      await flow.flows();
      return performance.now() - killedMs;
    });
    yield atMost(`traffic back, the ${end}'s OpenVPN killed`, samples, "ms");
  }
}

/** The labs wait side by side, and their peers return one after another. */
export async function* absenceFigures(newLab) {
  const labs = [];
  for (const end of ["alpha", "bravo"].flatMap((name) => Array(4).fill(name))) {
    const sites = await underTraffic(await newLab({ beside: labs.length > 0 }));
    await endings["kill -9 of all"](sites[end].daemon);
    labs.push({ end, site: sites[end], flow: sites.flow });
  }
  await sleep(180_000);
  const samples = { alpha: [], bravo: [] };
  for (const { end, site, flow } of labs) {
    await sleep(Math.random() * 4000);
    samples[end].push(await startUntil(site, allPathsUp));
    await flow.flows();
  }
  yield atMost("tunnels back, server gone for 3 minutes", samples.alpha, "ms", restartMs);
  yield atMost("tunnels back, client gone for 3 minutes", samples.bravo, "ms", restartMs);
}

/** From before the harmful command starts until the system's tools have listed the whole state as it was. */
async function repairTimesMs(site, rounds) {
  const whole = await settledSnapshot(site);
  const samples = {};
  for (let round = 0; round < rounds; round++)
    for (const [name, [command]] of Object.entries(damages)) {
      await sleep(200 + Math.random() * 200);
      const startMs = performance.now();
      await site.pod.run("sh", "-c", command);
      const left = await differencesFrom(whole, site.pod, { deadlineMs: 40_000 });
      (samples[name] ??= []).push(left.length === 0 ? performance.now() - startMs : Infinity);
    }
  return samples;
}

export async function* repairFigures(newLab) {
  const { bravo } = await underTraffic(await newLab());
  for (const [name, samples] of Object.entries(await repairTimesMs(bravo, 10)))
    yield atMost(`repaired: ${name}`, samples, "ms", repairMs);
}

/** The daemon's share of a core, and how much later than each 200 ms its probes reach the provider. */
async function pace(site, seconds) {
  const { internet, providerDevice, address } = site.wan("net1");
  const capture = await Capture.start(internet, providerDevice, `icmp and src ${address} and dst ${beacon.ipv4}`, 64);
  const percents = await repeat(seconds / 4, async () => {
    const before = cpuSeconds(site.daemon.pid);
    await sleep(4000);
    return (100 * (cpuSeconds(site.daemon.pid) - before)) / 4;
  });
  const timesMs = (await capture.stop()).map(({ timeMs }) => timeMs);
  return { percents, lateMs: timesMs.slice(1).map((timeMs, index) => Math.max(0, timeMs - timesMs[index] - 200)) };
}

export async function* churnFigures(newLab) {
  const { bravo } = await underTraffic(await newLab());
  await sleep(5000);
  const calm = await pace(bravo, 20);
  yield atMost("CPU, no foreign routes", calm.percents, "% of a core", undefined, 1);
  yield atMost("probes late, no foreign routes", calm.lateMs, "ms");

  const churn = await churnRoutes(bravo);
  await until("the churn to run", () => churn.rounds() > 0);
  const [rounds, startMs] = [churn.rounds(), performance.now()];
  const { percents, lateMs } = await pace(bravo, 40);
  const rate = ((churn.rounds() - rounds) * 20_000) / ((performance.now() - startMs) / 1000);
  yield { title: "foreign routes added and deleted", measured: `${Math.round(rate)} a second` };
  yield atMost("CPU, routes churning", percents, "% of a core", Math.ceil(2 * Math.max(...calm.percents)), 1);
  yield atMost("probes late, routes churning", lateMs, "ms", 50);
  yield atMost("repaired, routes churning", Object.values(await repairTimesMs(bravo, 1)).flat(), "ms", repairMs);
}
