// What must not be taken for a failure. A stretch of time is the subject of each step here.
import { setTimeout as sleep } from "node:timers/promises";
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import { pairSites, startSites } from "../../deploy/lab/topology.ts";
import { saturateKbps } from "../../deploy/lab/traffic.ts";
import { blastKbps, flood, tcpFlow, udpFlow } from "../support/flows.ts";
import { afterPass, newLab, tunnelsOf, setQos, stoppedSites, twoSites } from "../support/lab.ts";
import { activePath, addSettings, untilCarriedBy, untilSettled, watchForFailovers } from "../support/paths.ts";
import test from "../support/serial.ts";
import { near, qosFlags, wireRatesKbps } from "../support/slices.ts";

test("a full ceiling, a full uplink, a flood, a stall and 1 % loss cause no failover", async (t) => {
  const { internet, alpha, bravo } = await twoSites(t, qosFlags(2000, 0, 7));
  const failovers = await watchForFailovers(alpha, bravo);
  const bothWays = (seconds) => [
    saturateKbps(bravo.app.host, alpha.app, seconds),
    saturateKbps(alpha.app.host, bravo.app, seconds),
  ];
  await Promise.all(bothWays(3));
  t.deepEqual(await failovers(), [], "the ceiling");

  addSettings(bravo, ({ wans }) => (wans.net1.uploadKbps = 4000));
  for (const site of [alpha, bravo]) setQos(site, { bandwidthCeilingKbps: 0 });
  await Promise.all([alpha, bravo].map(afterPass));
  await Promise.all([
    blastKbps(bravo.app.host, alpha.app, { seconds: 6, kbps: 20_000, bytes: 100 }),
    saturateKbps(bravo.lan.host, { host: internet, address: beacon.ipv4 }, 6),
  ]);
  t.deepEqual(await failovers(), [], "the uplink");

  addSettings(bravo, ({ wans }) => delete wans.net1.uploadKbps);
  await afterPass(bravo);
  await blastKbps(bravo.app.host, alpha.app, { seconds: 5, kbps: 0, bytes: 18 });
  t.deepEqual(await failovers(), [], "small packets");

  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 5 });
  for (const stalled of [[bravo], [alpha, bravo]]) {
    for (const { daemon } of stalled) daemon.signal("SIGSTOP");
    await sleep(1000);
    for (const { daemon } of stalled) daemon.signal("SIGCONT");
    await flow.flows();
  }
  t.deepEqual(await failovers(), [], "a stall");

  await Promise.all([alpha, bravo].map((site) => site.wan("net1").lose(1)));
  await sleep(6000);
  t.true((await flow.stop()).lost > 0);
  t.deepEqual(await failovers(), [], "random loss");

  await bravo.wan("net1").loseCarrier();
  await bravo.until("it has failed over", ({ gateways }) => gateways[0].failovers > 0);
  t.true((await failovers()).includes("red-bravo-alpha failed over"), "the check can fail");
});

test("a flood that is too much for the receiver's OpenVPN causes no failover, and a cut meanwhile does", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  await untilSettled([alpha, bravo]);
  const failovers = await watchForFailovers(alpha, bravo);
  // A slow processor: alpha's tunnels run for a tenth of the time, and never empty their sockets.
  const cycle = 'while kill -STOP "$@"; do sleep 0.03; kill -CONT "$@"; sleep 0.002; done';
  alpha.pod.start(["sh", "-c", cycle, "sh", ...tunnelsOf(alpha.daemon).map(String)]);
  bravo.app.host.start(["socat", "-u", "-b", "18", "/dev/zero", `UDP-SENDTO:${alpha.app.address}:9`]);
  await sleep(4000);
  t.deepEqual(await failovers(), []);
  await bravo.wan("net1").dropSilently();
  await untilCarriedBy(bravo, "net2");
});

test("three gateways that fill one slice's ceiling keep to it together, and none fails over", async (t) => {
  const lab = newLab(t);
  const internet = await buildInternet(lab);
  const sites = await Promise.all(
    ["alpha", "bravo", "charlie", "delta"].map((name, index) => Site.build(internet, name, index)),
  );
  await pairSites(lab, sites, qosFlags(2000, 1000));
  await startSites(...sites);
  const [alpha, ...peers] = sites;
  await Promise.all(
    sites.map((site) =>
      site.until("all is on net1", ({ gateways }) =>
        gateways.every((gateway) => activePath({ gateways: [gateway] })?.wan === "net1"),
      ),
    ),
  );
  const failovers = await watchForFailovers(...sites);
  const [kbps] = await wireRatesKbps(alpha.wan("net1"), ["udp"], async () => {
    await Promise.all(peers.map(({ app }) => saturateKbps(alpha.app.host, app, 3)));
    // With its headers, each flood alone overfills the ceiling. Much more would measure the cores, and not the shaper.
    await Promise.all(peers.map(({ app }) => flood(alpha.app.host, app, { seconds: 5, kbps: 1500, bytes: 80 })));
  });
  near(t, kbps, 2000);
  t.deepEqual(await failovers(), []);
});

test("delay raised in steps to 600 ms causes no failover, and the reported round trip follows it", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  const uplink = bravo.wan("net1");
  await uplink.delay(2);
  await startSites(alpha, bravo);
  await bravo.until("the first path is active", (status) => activePath(status)?.id === 0);
  const flow = await tcpFlow(bravo.app.host, alpha.app);
  const failovers = await watchForFailovers(alpha, bravo);
  for (const delayMs of [100, 300, 600]) {
    await uplink.delay(delayMs);
    for (const site of [alpha, bravo])
      await site.until(
        `its round trip is ${delayMs} ms`,
        (status) => Math.abs(activePath(status).rttMs / delayMs - 1) < 0.1,
      );
  }
  t.like(await flow.stop(), { whole: true });
  // Idle, with a probe now and then that is 600 ms on its way.
  await sleep(3000);
  t.deepEqual(await failovers(), []);
});
