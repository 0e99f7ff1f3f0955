// This stalls every change of the network on the machine for a moment, so it runs alone.
import { until } from "../../../deploy/lab/until.ts";
import test from "../../support/serial.ts";
import { holders, stoppedTwins } from "../../support/twins.ts";

/** Removes so many devices in one request, during which the kernel holds its lock for all namespaces' networks. */
async function holdNetworkLock(host, pairs) {
  await host.ip(...Array.from({ length: pairs }, (_, n) => `link add a${n} group 7 up type veth peer name b${n}`));
  const startMs = performance.now();
  await host.ip("link delete group 7");
  return performance.now() - startMs;
}

test("the role stays while another program holds the kernel's lock on the network", async (t) => {
  const { twins, site } = await stoppedTwins(t, "server");
  await twins.start();
  const neighbour = await site.pod.lab.host("neighbour");
  // Only a stall beyond the 300 ms of a takeover, and the 500 ms between renewals, shows anything.
  for (let pairs = 2000; (await holdNetworkLock(neighbour, pairs)) < 1000;) pairs *= 2;

  t.is(await twins.untilSettled(), twins.gateways[0]);
  const statuses = await Promise.all(twins.gateways.map((gateway) => gateway.status()));
  t.deepEqual(
    statuses.map(({ ha }) => ha.takeovers),
    [0, 0],
  );
  await until("only the first to have the addresses", async () => String(await holders(twins)) === "0");
});
