import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { median } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { historyFileName } from "../../gateway/history/history-file.ts";
import { hasProblem, stoppedSites } from "../support/lab.ts";
import { activePath, addSettings, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";
import { qosFlags, roundTripsMs } from "../support/slices.ts";

/** Sends UDP at a steady rate until it is stopped. Resolves to the sender. */
async function flood(from, to, kbps) {
  const server = to.host.start(["iperf3", "--server", "--bind", to.address, "--one-off", "--forceflush"]);
  await server.prints(/listening/);
  return from.start([
    "iperf3",
    "--client",
    to.address,
    "--udp",
    "--bitrate",
    `${kbps}K`,
    "--length",
    "1200",
    "--time",
    "90",
  ]);
}

function untilOutages(site, what, holds) {
  return until(`${site.name}'s history to have ${what}`, async () => {
    const { outages } = await site.get("/v1/history");
    if (holds(outages)) return outages;
    throw new Error(JSON.stringify(outages));
  });
}

test("load, an outage, a spell of loss and a kill are all told, and a hung disk costs no failover", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t, qosFlags(2000, 1000));
  addSettings(bravo, ({ wans }) => (wans.net1.uploadKbps = 4000));
  await startSites(alpha, bravo);
  await untilSettled([alpha, bravo]);

  // With its headers on the wire, 62 % of this fits the ceiling.
  const overCeiling = await flood(bravo.app.host, alpha.app, 3000);
  const isNear = (percent, expected) => Math.abs(percent - expected) < 6;
  const loaded = await bravo.until(
    "its slice drops 38 %",
    (status) => isNear(status.slices[0].dropPercent, 38) && activePath(status).trafficRttMs > 10,
  );
  t.true(isNear(loaded.gateways[0].dropPercent, 38));
  t.true(loaded.wans[0].dropPercent < 5, "the WAN is not full");
  const pingMs = median((await roundTripsMs(bravo.app.host, alpha.app.address, 25)).filter(Number.isFinite));
  const { rttMs, trafficRttMs } = activePath(loaded);
  t.log(`probes ${rttMs} ms, traffic ${trafficRttMs} ms, ping ${pingMs} ms, drops ${loaded.slices[0].dropPercent} %`);
  await bravo.until(
    "traffic's round trip is a ping's",
    (status) => Math.abs(activePath(status).trafficRttMs / pingMs - 1) < 0.4,
  );
  await alpha.until(
    "the queue at its peer shows",
    (status) => activePath(status).trafficRttMs > activePath(status).rttMs + 10,
  );
  t.regex(
    await bravo.cli("status").succeeds(),
    /UNDER LOAD[^]*gateway red-bravo-alpha +[\d.]+ ms +[\d.]+ ms +\d\d\.\d %/,
  );
  await until("the history to have sampled that", async () =>
    (await bravo.get("/v1/history?object=alpha")).series[0].trafficRttMs.some((ms) => ms > 5),
  );
  await overCeiling.stop();

  const overLine = await flood(bravo.lan.host, { host: internet, address: beacon.ipv4 }, 4700);
  await bravo.until(
    "its WAN drops 18 %, and its slice nothing",
    ({ wans: [wan], slices }) =>
      isNear(wan.dropPercent, 18) && wan.trafficRttMs > wan.rttMs + 3 && slices[0].dropPercent === 0,
  );
  await overLine.stop();

  // Spells of delay are left out where the outages are counted, as a busy machine has real ones.
  const ofFailures = (outages) => outages.filter(({ kind }) => kind !== "poor");
  await bravo.wan("net1").dropSilently();
  await untilOutages(bravo, "net1's outage", (all) =>
    all.some(({ ongoing, gatewayCount }) => ongoing && gatewayCount === 1),
  );
  await bravo.wan("net1").restore();
  const [outage, ...others] = ofFailures(
    await untilOutages(bravo, "its end", (all) => ofFailures(all).every(({ ongoing }) => !ongoing)),
  );
  t.deepEqual(others, []);
  t.like(outage, { object: "Interface/net1", kind: "down", cause: `${beacon.ipv4} did not answer probes` });
  t.regex(outage.effect, /moved to net2; red-bravo-alpha lost a path/);
  t.true(outage.before.sentKbps > 500);
  await untilOutages(alpha, "the failover", (all) => all.some(({ peer, kind }) => peer === "bravo" && kind === "path"));

  await bravo.wan("net2").refuse("icmp type echo-request numgen inc mod 4 == 0");
  await bravo.daemon.prints(/WAN net2 is poor: loss of up to \d\d %/);
  await bravo.wan("net2").refuse("");
  await until("the spell to be stored", async () =>
    (await bravo.pod.run("cat", join(bravo.files.state, historyFileName))).includes("loss of up to"),
  );
  await bravo.daemon.stop("SIGKILL");
  await bravo.start();
  const kept = await untilOutages(bravo, "the stop", (all) => all.some(({ kind }) => kind === "stopped"));
  t.deepEqual(ofFailures(kept)[0], outage);
  const text = await bravo.cli("history", "--since", "1h").succeeds();
  t.log(text);
  t.regex(text, /WAN net1 was down for [^]*WAN net2 was poor for [^]*slicegate was not running for/);
  const { series } = await bravo.get("/v1/history?object=alpha");
  t.like(series, [{ kind: "gateway", name: "red-bravo-alpha" }]);
  t.true(["dropPercent", "sentKbps"].every((name) => Math.max(...series[0][name]) > 1));
  t.true(series[0].trafficRttMs.some((ms, step) => ms > series[0].rttMs[step]));

  // Opening a FIFO waits until it has a writer.
  const hung = join(bravo.folder, "hung");
  mkdirSync(hung);
  execFileSync("mkfifo", [join(hung, historyFileName)]);
  t.is(await bravo.daemon.stop(), 0);
  await bravo.start(["--history-dir", hung]);
  await bravo.wan("net1").loseCarrier();
  await bravo.until("net2 is active", (status) => activeWan(status) === "net2");
  await untilOutages(bravo, "the outage, in memory", (all) =>
    all.some(({ name, ongoing }) => name === "net1" && ongoing),
  );
  await bravo.until("it tells of the disk", hasProblem("history-unsaved"));
  await bravo.daemon.stop();
});
