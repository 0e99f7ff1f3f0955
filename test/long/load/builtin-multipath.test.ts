// The built-in engine's queue, and `duplicate` and `resend` on unequal paths, by the rates and delays on the wire.
import { median } from "../../../deploy/lab/capture.ts";
import { saturateKbps, transfersWhole } from "../../../deploy/lab/traffic.ts";
import { setMultipath } from "../../support/classes.ts";
import { udpFlow } from "../../support/flows.ts";
import { codes, stoppedSites } from "../../support/lab.ts";
import { countingBytes, loseBothWays, pathTotal, startMultipath } from "../../support/multipath.ts";
import { addSettings, pathsOf } from "../../support/paths.ts";
import test from "../../support/serial.ts";
import { roundTripsMs } from "../../support/slices.ts";

async function sitesAt(t, uploadKbps, roundTrips, prepare) {
  const sites = await stoppedSites(t);
  const { alpha, bravo } = sites;
  for (const site of [alpha, bravo])
    addSettings(site, ({ wans }) => Object.values(wans).forEach((wan) => (wan.uploadKbps = uploadKbps)));
  await prepare?.(sites);
  await startMultipath(sites, roundTrips);
  let port = 5201;
  const rateKbps = (from, to, streams = 1) => saturateKbps(from.app.host, to.app, 4, { streams, port: port++ });
  return { alpha, bravo, both: [alpha, bravo], rateKbps };
}

test("behind a slow device with a long FIFO, the queue stays in the engine, and a ping passes it", async (t) => {
  const fifo = "tc qdisc add dev net1 root tbf rate 20mbit burst 20kb latency 500ms".split(" ");
  const { alpha, bravo, rateKbps } = await sitesAt(t, undefined, [], (sites) => sites.bravo.pod.run(...fifo));
  const [kbps, delaysMs] = await Promise.all([
    rateKbps(bravo, alpha, 4),
    roundTripsMs(bravo.app.host, alpha.app.address, 150),
  ]);
  t.log(`${Math.round(kbps)} kbit/s, and a ping takes ${median(delaysMs)} ms`);
  t.true(kbps > 16_000 && median(delaysMs) < 30);
  await bravo.until("it has counted its drops", (status) => pathTotal(status, "queueDrops") > 0);
});

test("one TCP stream keeps its rate in both directions, beside a faster but narrow second path, and through loss", async (t) => {
  const { alpha, bravo, both, rateKbps } = await sitesAt(t, 20_000, [60, 10]);
  const cleanKbps = await rateKbps(bravo, alpha);
  const keeps = async (what, share) => {
    for (const [from, to] of [both, both.toReversed()]) {
      const kbps = await rateKbps(from, to);
      t.log(`${what}, from ${from.name}: ${(kbps / cleanKbps).toFixed(2)} of the clean rate`);
      t.true(kbps > share * cleanKbps, what);
    }
  };
  for (const direction of ["outbound", "inbound"]) await bravo.wan("net2").queue(direction, 2000, 300);
  await setMultipath(both, { multipath: "duplicate" });
  await keeps("duplicate", 0.8);
  await setMultipath(both, { multipath: "resend" });
  const { wans } = await countingBytes(bravo, () => keeps("resend", 0.8));
  t.true(wans[1].sent < 0.05 * wans[0].sent, JSON.stringify(wans));
  await Promise.all(["net1", "net2"].map((device) => loseBothWays(both, device, 2)));
  await keeps("resend at 2 % loss", 0.5);
});

test("copies keep off a metered path if their class says so, and are never too large for a narrow one", async (t) => {
  const { alpha, bravo, both } = await sitesAt(t, 100_000, [], (sites) =>
    addSettings(sites.bravo, ({ wans }) => (wans.net2.metered = true)),
  );
  const backups = { name: "backups", destinationPort: 873, onMetered: "never" };
  await setMultipath([alpha], { multipath: "duplicate" });
  await setMultipath([bravo], { multipath: "duplicate", classes: [backups] });
  /** What the second WAN carries of a flow of full packets, against the first: sent, and received. */
  const secondShares = async (port) => {
    const flow = await udpFlow(bravo.app.host, { ...alpha.app, port }, { bytes: 1272 });
    const { wans } = await countingBytes(bravo, async () => {
      for (let count = 0; count < 8; count++) await flow.flows();
    });
    t.like(await flow.stop(), { lost: 0, repeated: 0 });
    return ["sent", "received"].map((way) => Math.round(wans[1][way] / wans[0][way]));
  };
  t.deepEqual(await secondShares(873), [0, 0]);
  t.deepEqual(await secondShares(874), [1, 1]);
  t.deepEqual(codes(await bravo.status()), []);

  addSettings(bravo, ({ wans }) => delete wans.net2.metered);
  const call = await udpFlow(bravo.app.host, alpha.app);
  await bravo.wan("net2").narrow(800);
  await Promise.all(both.map((site) => site.until("path 1 is narrow", (status) => pathsOf(status)[1].mtu < 800)));
  t.like(await call.stop(), { lost: 0 });
  t.deepEqual(await secondShares(875), [0, 0]);
  t.true(await transfersWhole(bravo.app.host, alpha.app));
});
