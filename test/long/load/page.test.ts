import { until } from "../../../deploy/lab/until.ts";
import { startSites } from "../../../deploy/lab/topology.ts";
import { openPage, plotted, shows } from "../../support/browser.ts";
import { stoppedSites } from "../../support/lab.ts";
import { untilSettled } from "../../support/paths.ts";
import test from "../../support/serial.ts";
import { qosFlags } from "../../support/slices.ts";

test("the page's round trips follow a step, and at the ceiling it shows what ping and the queue see", async (t) => {
  const { alpha, bravo } = await stoppedSites(t, qosFlags(2000, 1000));
  await bravo.wan("net1").delay(2);
  await bravo.wan("net2").delay(80);
  await startSites(alpha, bravo);
  await untilSettled([bravo]);
  const { page, faults } = await openPage(t, bravo.pod);
  const untilPlotted = (plot, label, holds, deadlineMs) =>
    until(
      `${label} in ${plot}`,
      async () => {
        const value = await plotted(page, plot, label);
        return holds(value) ? value : Promise.reject(new Error(`it has ${value}`));
      },
      deadlineMs,
    );
  await untilPlotted("wan-latency", "net1", (ms) => ms < 15);
  await bravo.wan("net1").delay(40);
  await untilPlotted("wan-latency", "net1", (ms) => ms > 39, 8000);
  await untilPlotted("gateway-latency", "alpha", (ms) => ms > 39, 8000);
  await bravo.wan("net1").delay(2);
  await untilPlotted("gateway-latency", "alpha", (ms) => ms < 15, 8000);

  // 3.2 Mbit/s into a ceiling of 2, of which 7 % are headers: 42 % are dropped.
  const send = `const socket = dgram.createSocket("udp4"), startMs = Date.now(); let sent = 0;
    setInterval(() => { for (; sent < (Date.now() - startMs) * 0.4; sent++) socket.send(Buffer.alloc(972), 9, "${alpha.app.address}"); }, 2);`;
  bravo.app.host.start([process.execPath, "--eval", send]);
  await untilPlotted("loss", "alpha dropped", (percent) => percent > 35 && percent < 48);
  await shows(page, "#verdict strong", /^\d\d % of slice red's packets/);
  const pings = await bravo.app.host.run("ping", "-qn", "-c", "60", "-i", "0.05", alpha.app.address);
  const meanMs = Number(/= [\d.]+\/([\d.]+)/.exec(pings)[1]);
  const shownMs = await untilPlotted("gateway-latency", "alpha", (ms) => Math.abs(ms - meanMs) < meanMs / 3);
  const probesMs = await untilPlotted("gateway-latency", "alpha probes", (ms) => ms < meanMs / 2);
  t.log(`ping ${meanMs} ms, the page ${shownMs} ms, its probes ${probesMs} ms`);
  t.deepEqual(faults, []);
});
