import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { connect, pings, serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { flood, tcpFlow } from "../support/flows.ts";
import { setQos, stoppedSites } from "../support/lab.ts";
import { untilCarriedBy, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";
import { near, wireRatesKbps } from "../support/slices.ts";
import { markerFlags, watchForClearText } from "../support/wire.ts";

test("both engines pair, keep a ceiling, fail over and back, and leak nothing with their tunnels gone", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t);
  for (const site of [alpha, bravo]) setQos(site, { bandwidthCeilingKbps: 1000 });
  await alpha.start();
  await bravo.start(["--engine", "builtin"]);
  await untilSettled([alpha, bravo]);
  t.like(await bravo.status(), { kernel: { bulkQueue: "fq_codel" }, gateways: [{ paths: [{ engine: "builtin" }] }] });
  await serve(internet, 7000);
  const lanLeavesBy = async (device) => {
    await bravo.until(`its LAN is on ${device}`, (status) => activeWan(status) === device);
    t.is(await connect(bravo.lan.host, beacon.ipv4, 7000), bravo.wan(device).address);
  };
  await lanLeavesBy("net1");

  const overfill = () => flood(bravo.app.host, alpha.app, { seconds: 3, kbps: 2000, bytes: 500 });
  near(t, (await wireRatesKbps(bravo.wan("net1"), ["udp"], overfill))[0], 1000);

  const flow = await tcpFlow(bravo.app.host, alpha.app);
  await bravo.wan("net1").dropSilently();
  await untilCarriedBy(bravo, "net2");
  await flow.flows();
  await lanLeavesBy("net2");
  await bravo.wan("net1").restore();
  await untilCarriedBy(bravo, "net1");
  await lanLeavesBy("net1");
  t.like(await flow.stop(), { whole: true });

  const watch = await watchForClearText(bravo);
  await bravo.daemon.stop("SIGKILL");
  await until("the slice to stop", async () => !(await pings(bravo.app.host, alpha.app.address, ...markerFlags)));
  t.deepEqual(await watch.finish(), []);
});
