import { newLab } from "../support/lab.ts";
import { folderWith } from "../support/offline.ts";
import { siteDevices } from "../support/random-sites.ts";
import test from "../support/serial.ts";

test("after each of many random edits, written without reading the kernel, an audit finds nothing to do", async (t) => {
  const lab = newLab(t);
  const [pod, neighbour] = await Promise.all([lab.host("pod"), lab.host("neighbour")]);
  for (const [device, [, address]] of Object.entries(siteDevices))
    await lab.link({ host: pod, device, addresses: [address] }, { host: neighbour, device, addresses: [] });
  const seed = process.env.PROPERTY_SEED ?? "670167828";
  const output = await pod.run(process.execPath, "--import=tsx", "test/support/apply-edits.ts", folderWith(t), seed);
  const { faults, kindsWritten, kindsSteered } = JSON.parse(output);
  t.deepEqual(faults, [], `PROPERTY_SEED=${seed}`);
  t.like(kindsWritten, ["chain", "device", "queue"], `PROPERTY_SEED=${seed}`);
  t.like(kindsSteered, ["chain", "route"], `PROPERTY_SEED=${seed}`);
});
