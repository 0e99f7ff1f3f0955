import { shaped } from "../support/faults.ts";
import { twoSites } from "../support/lab.ts";
import test from "../support/serial.ts";

test("the kernel's netlink replies, damaged at random, are read or refused with a KernelError", async (t) => {
  const { alpha, bravo } = await twoSites(t, shaped);
  await Promise.all([alpha, bravo].map(({ daemon }) => daemon.stop()));
  const output = await bravo.pod.run(process.execPath, "--import=tsx", "test/support/damage-replies.ts");
  for (const [reader, refusals] of Object.entries(JSON.parse(output)))
    t.true(refusals > 0, `the damage never reached the reader of ${reader}`);
});
