// The figures are in test/bench/download.ts. The limits here are far from both those and the failures, of some 300 ms.
import { beacon } from "../../../deploy/lab/internet.ts";
import { startSites } from "../../../deploy/lab/topology.ts";
import { until } from "../../../deploy/lab/until.ts";
import { afterPass, setQos, stoppedSites } from "../../support/lab.ts";
import { addModem, lineOf, percentile, setLine, startCall, startTransfer } from "../../support/lines.ts";
import test from "../../support/serial.ts";

const lineKbps = { download: 8000, upload: 8000 };
const stated = { downloadKbps: lineKbps.download, uploadKbps: lineKbps.upload };
const guaranteedKbps = 4000;
/** test/long/load/distant-lines.test.ts sets it. */
const roundTripMs = globalThis.lineRoundTripMs ?? 10;

test("a call stays quick and a slice keeps its guarantee on a full line, also when that slows in either direction", async (t) => {
  // With the lowest priority, the slice gets its guarantee and only an equal share of the rest.
  const { internet, alpha, bravo } = await stoppedSites(t, [], { wans: 1 });
  for (const site of [alpha, bravo]) setQos(site, { bandwidthGuaranteedKbps: guaranteedKbps, priority: 7 });
  const setRates = await addModem(bravo.wan("net1"), roundTripMs, lineKbps);
  setLine(bravo, "net1", {});
  await startSites(alpha, bravo);
  const outside = [bravo.lan.host, { host: internet, address: beacon.ipv4 }];
  const calls = [await startCall(...outside), await startCall(bravo.app.host, alpha.app)];
  const addedMs = () =>
    calls.map((call) => percentile(call.between(Date.now() - 1500, Date.now() - 500), 50) - roundTripMs);
  const lately = (transfer) => transfer.goodputKbps(Date.now() - 1500);
  const untilQuick = (transfer, leastKbps) =>
    until("quick calls on a full line", () => {
      if (Math.max(...addedMs()) < 50 && lately(transfer) > leastKbps) return true;
      throw new Error(`${addedMs().join(" and ")} ms more, at ${lately(transfer)} kbit/s`);
    });
  const sliceQueue = ({ queues }, direction) =>
    queues.find(
      ({ class: kind, downloadOf }) => kind === "slice" && Boolean(downloadOf) === (direction === "download"),
    );

  let transfer = await startTransfer(...outside, "download", 8);
  await until("the modem's queue to delay both calls", () => Math.min(...addedMs()) > 100 && lately(transfer) > 0);
  setLine(bravo, "net1", stated);
  await untilQuick(transfer, 0.75 * lineKbps.download);

  // One stream beside eight would get a ninth.
  const inside = await startTransfer(bravo.app.host, alpha.app, "download", 1);
  await until("the slice to get its guarantee", () => lately(inside) > 0.8 * guaranteedKbps && lately(transfer) > 1000);
  await inside.stop();

  setLine(bravo, "net1", { ...stated, adaptive: true });
  await afterPass(bravo);
  for (const direction of ["download", "upload"]) {
    if (direction === "upload") {
      await transfer.stop();
      await until("the modem's queue to empty", () => Math.max(...addedMs()) < 10);
      transfer = await startTransfer(...outside, direction);
      await untilQuick(transfer, 0.6 * lineKbps.upload);
    }
    await bravo.until("it knows the line's delay", (status) => lineOf(status, direction).baselineMs);
    const { passes } = (await bravo.status()).kernel;
    await setRates({ [direction]: lineKbps[direction] / 4 });
    const isLowered = (status) => lineOf(status, direction).rateKbps < 0.3 * lineKbps[direction];
    const lowered = await bravo.until("the rate is lowered", isLowered);
    t.true(sliceQueue(lowered, direction).rateKbps < 0.35 * guaranteedKbps);
    await untilQuick(transfer, 0.12 * lineKbps[direction]);
    t.is((await bravo.status()).kernel.passes, passes);
    t.true((await bravo.get("/v1/plan")).inSync);

    await setRates({ [direction]: lineKbps[direction] });
    await untilQuick(transfer, 0.6 * lineKbps[direction]);
  }
  const { events } = await bravo.get("/v1/events");
  t.deepEqual(
    events.filter(({ type }) => type === "repair"),
    [],
  );
});
