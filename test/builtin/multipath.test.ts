// `duplicate` and `resend` on real traffic, over paths with round trips of 10 and 60 ms. All flows are echoed, so each
// test covers both directions.
import { until } from "../../deploy/lab/until.ts";
import { setMultipath } from "../support/classes.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { newKeys, untilKeysChanged } from "../support/keys.ts";
import { stoppedSites, tunnelsOf } from "../support/lab.ts";
import { countingBytes, loseBothWays, pathTotal, startMultipath } from "../support/multipath.ts";
import { activePath, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";

const call = { intervalMs: 5, bytes: 160, lingerMs: 1200 };
const unharmed = { udp: { lost: 0, repeated: 0 }, tcp: { whole: true } };

/** Runs a call and a TCP stream while `action` does, and resolves to how they fared. */
async function during({ alpha, bravo }, action) {
  const flows = await Promise.all([udpFlow(bravo.app.host, alpha.app, call), tcpFlow(alpha.app.host, bravo.app)]);
  await action(flows[0]);
  await flows[0].flows();
  const [udp, tcp] = await Promise.all(flows.map((flow) => flow.stop()));
  return { udp, tcp };
}

test("a cut, loss and a change of keys cost a call no packet, and it gets none twice", async (t) => {
  const sites = await stoppedSites(t);
  const { lab, alpha, bravo } = sites;
  const both = [alpha, bravo];
  await startMultipath(sites);
  const processes = both.map(({ daemon }) => tunnelsOf(daemon));
  t.deepEqual(
    processes.map(({ length }) => length),
    [1, 1],
  );
  const cut = async () => {
    await bravo.wan("net1").dropSilently();
    // Alpha sends by its own net2 only for a moment: once bravo's net1 is offline, path 0 comes back by bravo's net2.
    await until("both ends to send on a path that takes bravo's net2", async () => {
      const [atAlpha, atBravo] = (await Promise.all(both.map((site) => site.status()))).map(activePath);
      return atBravo?.wan === "net2" && atAlpha?.id === atBravo.id;
    });
    await bravo.wan("net1").restore();
    await untilSettled(both);
  };
  t.true((await during(sites, cut)).udp.lost > 20, "with failover");

  for (const multipath of ["duplicate", "resend"]) {
    await setMultipath(both, { multipath });
    t.like(await during(sites, cut), unharmed, multipath);
  }
  const repairs = () => Promise.all(both.map(async (site) => pathTotal(await site.status(), "repairs")));
  const lose = async () => {
    const before = await repairs();
    await Promise.all(["net1", "net2"].map((device) => loseBothWays(both, device, 3)));
    await until("both ends to repair losses", async () =>
      (await repairs()).every((count, index) => count > before[index] + 30),
    );
    await Promise.all(["net1", "net2"].map((device) => loseBothWays(both, device, 0)));
  };
  const { udp, tcp } = await during(sites, lose);
  t.true(tcp.whole && udp.repeated === 0 && udp.lost <= 0.006 * udp.sent, JSON.stringify(udp));

  const keys = await newKeys(lab);
  const changeKeys = () => (both.forEach(keys.giveTo), untilKeysChanged(alpha, bravo));
  t.like(await during(sites, changeKeys), unharmed);
  t.deepEqual(
    both.map(({ daemon }) => tunnelsOf(daemon)),
    processes,
    "the paths came and went in one process",
  );
});

test("a class at one site is duplicated both ways, other traffic is not, and both outlive a killed process", async (t) => {
  const sites = await stoppedSites(t);
  const { alpha, bravo } = sites;
  await startMultipath(sites);
  const calls = { name: "calls", protocol: "udp", destinationPort: "10000:20000", multipath: "duplicate" };
  await setMultipath([bravo], { classes: [calls] });
  /** What the second WAN carries of a flow to this port, against the first: sent, and received. */
  const secondShares = async (port) => {
    const flow = await udpFlow(bravo.app.host, { ...alpha.app, port }, { ...call, bytes: 1200, lingerMs: 300 });
    const { wans } = await countingBytes(bravo, async () => {
      for (let count = 0; count < 4; count++) await flow.flows();
    });
    t.like(await flow.stop(), { repeated: 0 });
    return ["sent", "received"].map((way) => Math.round(wans[1][way] / wans[0][way]));
  };
  t.deepEqual(await secondShares(15_000), [1, 1]);
  t.deepEqual(await secondShares(25_000), [0, 0]);

  for (const [index, site] of [alpha, bravo].entries()) {
    const [killed] = tunnelsOf(site.daemon);
    process.kill(killed, "SIGKILL");
    await site.until("it has a new process", () => tunnelsOf(site.daemon).some((pid) => pid !== killed));
    await untilSettled([alpha, bravo]);
    t.deepEqual(await secondShares(15_001 + index), [1, 1]);
  }
});
