import { Capture } from "../../deploy/lab/capture.ts";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { transfersWhole } from "../../deploy/lab/traffic.ts";
import { builtin } from "../support/builtin.ts";
import { afterPass, setQos, stoppedSites } from "../support/lab.ts";
import { addSettings } from "../support/paths.ts";
import test from "../support/serial.ts";

test("a batch shrinks to 2 ms of a ceiling that is set while the tunnel runs", async (t) => {
  const { alpha, bravo } = await stoppedSites(t, [], { wans: 1 });
  for (const site of [alpha, bravo]) {
    addSettings(site, ({ wans }) => delete wans.net1.uploadKbps);
    await site.start(builtin);
  }
  await untilPaired(alpha, bravo);
  // With this on, a capture at the sender sees a batch before it is cut into datagrams.
  await bravo.pod.run("ethtool", "--features", "net1", "tx-udp-segmentation", "on");
  const largestBatchBytes = async () => {
    const capture = await Capture.start(bravo.pod, "net1", `udp and src ${bravo.wan("net1").address}`, 64);
    t.true(await transfersWhole(bravo.app.host, alpha.app));
    return Math.max(...(await capture.stop()).map(({ wireBytes }) => wireBytes));
  };
  const [mostBytes, headerBytes] = [5000, 42];
  t.true((await largestBatchBytes()) > 2 * mostBytes, "with no ceiling");
  setQos(bravo, { bandwidthCeilingKbps: 20_000 });
  await afterPass(bravo);
  t.true((await largestBatchBytes()) <= mostBytes + headerBytes, "under 20 Mbit/s");
});
