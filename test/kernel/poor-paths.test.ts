import { startSites } from "../../deploy/lab/topology.ts";
import { transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { udpFlow } from "../support/flows.ts";
import { codes, hasProblem, stoppedSites, twoSites } from "../support/lab.ts";
import { activePath, addSettings, pathsOf, untilCarriedBy, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";
import { clientOfUpstream } from "../support/upstream-site.ts";

/** A verdict needs a number of probes, so this only shortens the tests. */
const quickProbes = { paths: { probeIntervalMs: 25 } };
const deadlineMs = 60_000;

for (const protocol of ["udp", "tcp"]) {
  test(`a ${protocol} slice leaves a WAN that loses 6 % one way, at both ends, and says which it is`, async (t) => {
    const { alpha, bravo } = await stoppedSites(t, ["--protocol", protocol]);
    for (const site of [alpha, bravo]) addSettings(site, quickProbes);
    await startSites(alpha, bravo);
    const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 20 });
    await alpha.wan("net1").lose(6);
    for (const site of [alpha, bravo]) {
      const hasLeft = (status) => activePath(status)?.wan === "net2" && hasProblem("path-poor")(status);
      const { problems } = await site.until("it has left the lossy path", hasLeft, deadlineMs);
      t.regex(
        problems.find(({ code }) => code === "path-poor").message,
        /^Path 0 by WAN net1 is poor: .* Check the line/,
      );
    }
    await flow.stop();
  });
}

test("a path that drops large packets is left, and costs the gateway no MTU", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  await untilSettled([alpha, bravo]);
  // Its packets are small and keep passing. Only a path in use is measured again.
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 25 });
  await bravo.wan("net1").narrow(600);
  for (const site of [alpha, bravo]) {
    const hasLeft = (status) => activePath(status)?.wan === "net2" && pathsOf(status)[0].standing === "poor";
    const status = await site.until("it has left the narrow path", hasLeft, deadlineMs);
    t.deepEqual([status.gateways[0].mtu, codes(status)], [1300, ["path-poor"]]);
  }
  t.true(await untilPings(bravo.app.host, alpha.app.address, "-s", "1272", "-M", "do"));
  await flow.stop();
});

test("a TCP path that stalls on large packets gets no traffic back, and its WAN is named", async (t) => {
  const { alpha, bravo } = await stoppedSites(t, ["--protocol", "tcp"]);
  // The server then finds the path up first, and its trial must not stall the tunnel before the client has too.
  addSettings(bravo, { paths: { probeIntervalMs: 100 } });
  addSettings(alpha, quickProbes);
  await startSites(alpha, bravo);
  await untilSettled([alpha, bravo]);
  await bravo.wan("net1").narrow(1300);
  t.true(await untilPings(bravo.app.host, alpha.app.address, "-s", "1272"));
  const { problems, gateways } = await bravo.until("it has tried the path", hasProblem("path-poor"), deadlineMs);
  t.regex(
    problems.find(({ code }) => code === "path-poor").message,
    /by WAN net1 is poor: packets of 1300 bytes stall/,
  );
  t.deepEqual([gateways[0].failovers, activePath({ gateways }).wan], [1, "net2"]);
});

test("with a stock server, both tunnels leave a lossy WAN together, with no handshake", async (t) => {
  const sites = await stoppedSites(t);
  const { alpha, bravo } = sites;
  addSettings(bravo, quickProbes);
  const { upstream, app } = await clientOfUpstream(sites);
  await bravo.until("it knows its peer", ({ gateways }) => gateways[0].peerKind === "stock");
  await untilCarriedBy(bravo, "net1");
  await bravo.wan("net1").lose(8);
  // The WAN is listed as avoided at the first review after the last path's move.
  const hasLeft = (status) =>
    status.gateways[0].avoided && pathsOf(status).every(({ wan, state }) => wan === "net2" && state === "up");
  const { gateways, problems } = await bravo.until("both have left", hasLeft, deadlineMs);
  t.like(gateways[0].avoided, [{ wan: "net1" }]);
  t.regex(problems.find(({ code }) => code === "path-poor").message, /by WAN net1 is poor/);
  t.true(await transfersWhole(alpha.app.host, app));
  const logs = [...upstream.pods.values()].map(({ openVpn }) => openVpn.output).join();
  t.is(logs.match(/Peer Connection Initiated/g).length, 2);
});
