// One test on the wire for each behaviour of paths. test/simulator has the other cases, and those that take time.
import { setTimeout as sleep } from "node:timers/promises";
import { Capture } from "../../deploy/lab/capture.ts";
import { startSites, untilPaired } from "../../deploy/lab/topology.ts";
import { transfersWhole } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { holdableNft } from "../support/holdable-nft.ts";
import { afterPass, codes, editResources, tunnelsOf, stoppedSites } from "../support/lab.ts";
import { activePath, addSettings, keepOnePort, pathsOf, untilCarriedBy, untilSettled } from "../support/paths.ts";
import test, { testOnce } from "../support/serial.ts";

/** Two sites with the client behind NAT. Traffic returns sooner than by default, which only shortens the test. */
async function sitesBehindNat(t, prepare, pairFlags) {
  const sites = await stoppedSites(t, pairFlags);
  const { alpha, bravo } = sites;
  await Promise.all(bravo.uplinks.map((uplink, index) => uplink.translate(`203.0.113.${10 + index}`)));
  for (const site of [alpha, bravo]) addSettings(site, { paths: { returnAfterMs: 100 } });
  await prepare?.(sites);
  await startSites(alpha, bravo);
  return sites;
}

test("one TCP connection outlives a silent cut, a one-way cut and loss of carrier, and the returns", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(t);
  const processes = () => [alpha, bravo].map(({ daemon }) => tunnelsOf(daemon));
  const before = processes();
  const flow = await tcpFlow(bravo.app.host, alpha.app);
  for (const [fault, site, stage] of [
    ["a silent cut at the client", bravo, (uplink) => uplink.dropSilently()],
    ["a cut of what the server receives", alpha, (uplink) => uplink.dropSilently("inbound")],
    ["loss of carrier at the server", alpha, (uplink) => uplink.loseCarrier()],
  ]) {
    await untilSettled([alpha, bravo]);
    const { failovers } = (await site.status()).gateways[0];
    await stage(site.wan("net1"));
    t.true((await untilCarriedBy(site, "net2")).gateways[0].failovers > failovers, fault);
    await flow.flows();
    await site.wan("net1").restore();
  }
  await untilSettled([alpha, bravo]);
  t.like(await flow.stop(), { whole: true });
  t.deepEqual(processes(), before);
  t.like(await bravo.get("/v1/plan"), { inSync: true });
});

test("a path that stays down tries the server's other address, and goes home with no packet lost", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(t);
  const [first, second] = alpha.uplinks.map(({ address }) => address);
  const places = (status) =>
    pathsOf(status)
      .map(({ state, wan, address }) => `${state} ${wan} ${address}`)
      .join();
  await alpha.wan("net1").dropSilently();
  await bravo.until(
    "path 0 carries the traffic to the other address",
    (status) => places(status) === `up net1 ${second},up net2 ${second}` && activePath(status).id === 0,
  );
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 5 });
  await alpha.wan("net1").restore();
  // Bravo counts as settled at either address, so it is asked only once the path has reached alpha's net1.
  for (const site of [alpha, bravo]) await untilSettled([site]);
  t.is(places(await bravo.status()), `up net1 ${first},up net2 ${second}`);
  t.like(await flow.stop(), { lost: 0 });
});

// A UDP tunnel follows its rule to the other WAN, and a TCP tunnel must dial again.
for (const protocol of ["udp", "tcp"]) {
  test(`a ${protocol} gateway with one port moves that tunnel to the other WAN`, async (t) => {
    const keepOne = (sites) => keepOnePort(sites.alpha, sites.bravo);
    const { alpha, bravo } = await sitesBehindNat(t, keepOne, ["--protocol", protocol]);
    const flow = await tcpFlow(bravo.app.host, alpha.app);
    await bravo.wan("net1").dropSilently();
    await untilCarriedBy(bravo, "net2");
    await flow.flows();
    t.like(await flow.stop(), { whole: true });
  });
}

test("a client dials again when the server has lost the session without a word", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(t, (sites) =>
    editResources(sites.bravo, "WorkerSliceGateway", ({ spec }) => spec.remoteGatewayConfig.nodeIps.splice(1)),
  );
  const flow = await tcpFlow(bravo.app.host, alpha.app);
  await afterPass(bravo);
  const events = async () => (await bravo.get("/v1/events")).events;
  const seen = (await events()).length;
  for (const pid of tunnelsOf(alpha.daemon)) process.kill(pid, "SIGKILL");
  // The gateway is down for so short a time that a poll of the status can miss it.
  await until("bravo to notice", async () =>
    (await events()).slice(seen).some(({ message }) => message === "gateway red-bravo-alpha is down"),
  );
  await bravo.untilGatewaysUp();
  t.like(await flow.stop(), { whole: true });
});

test("a NAT that forgets its mappings, or changes its address, costs no handshake and no connection", async (t) => {
  const { internet, alpha, bravo } = await sitesBehindNat(t);
  await untilSettled([alpha, bravo]);
  const flow = await tcpFlow(alpha.app.host, bravo.app);
  const handshakes = await Capture.start(alpha.pod, "net1", "udp and udp[8] >> 3 == 7");
  const arrivals = await Capture.start(alpha.pod, "net1", "udp and src 203.0.113.20", 64);
  for (const change of [() => undefined, () => bravo.wan("net1").translate("203.0.113.20")]) {
    await change();
    await internet.run("conntrack", "-F");
    await flow.flows();
  }
  await until("the new mapping to be used", () => arrivals.packets.length > 100);
  t.like(await flow.stop(), { whole: true });
  t.deepEqual(await handshakes.stop(), []);
});

testOnce("a path that keeps failing must work for longer each time before traffic returns", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(t, (sites) =>
    addSettings(sites.alpha, { paths: { returnAfterMs: 1000 } }),
  );
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  for (const waitMs of [1000, 2000]) {
    await alpha.wan("net1").loseCarrier();
    await untilCarriedBy(alpha, "net2");
    // Not by the events' times: an event is logged after the steering, which may be late.
    const startMs = performance.now();
    await alpha.wan("net1").restore();
    await untilSettled([alpha]);
    const tookMs = performance.now() - startMs;
    t.true(tookMs >= waitMs, `it returned after ${tookMs} ms, and should wait ${waitMs}`);
  }
  await flow.stop();
});

testOnce("a carrier that returns while its loss is still being steered counts as one failure", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  for (const site of [alpha, bravo]) addSettings(site, { paths: { returnAfterMs: 500 } });
  const nft = holdableNft(alpha);
  await alpha.start([], nft.wrapper);
  await bravo.start();
  await untilPaired(alpha, bravo);
  await nft.holdAfter(() => alpha.wan("net1").loseCarrier());
  await alpha.wan("net1").restore();
  // This stretch is the subject. If each answer in it ended in a failure, the wait would double to a minute.
  await sleep(2000);
  nft.release();
  await untilSettled([alpha, bravo]);
  t.is((await alpha.status()).gateways[0].failovers, 1);
});

testOnce("probes are fast under traffic, slow on an idle path, and slower at both ends of a metered one", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(t, (sites) =>
    addSettings(sites.bravo, ({ wans }) => (wans.net2.metered = true)),
  );
  const [first, metered] = await Promise.all(
    ["slg1", "slg2"].map((device) => Capture.start(alpha.pod, device, "icmp[icmptype] == icmp-echo")),
  );
  const startMs = Date.now();
  /** Of both ends together. */
  const probesIn = ({ packets }, lastMs) => packets.filter(({ timeMs }) => timeMs > Date.now() - lastMs).length;
  const isIdle = () => probesIn(first, 2000) >= 2 && probesIn(first, 2000) <= 6 && probesIn(metered, 2000) === 0;
  t.true(await until("the idle pace", () => Date.now() - startMs > 2000 && isIdle()));
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  t.true(await until("the full pace", () => probesIn(first, 1000) >= 30 && probesIn(metered, 1000) === 0));
  await flow.stop();
});

test("traffic leaves a path that loses much, though it still answers", async (t) => {
  const { internet, alpha, bravo } = await sitesBehindNat(t);
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 25 });
  const { port } = pathsOf(await alpha.status())[0];
  // Only the tunnel's packets are lost, so the WAN's own probes see nothing. Every third, so that it is never silence.
  await internet.nft(
    `table inet lossy { chain passing { type filter hook forward priority 0; udp dport ${port} numgen inc mod 3 == 0 drop; }; }`,
  );
  for (const site of [alpha, bravo]) {
    const hasLeft = (status) => activePath(status)?.wan === "net2" && pathsOf(status)[0].standing === "poor";
    const status = await site.until("it has left the lossy path", hasLeft);
    t.like(pathsOf(status), [{ state: "up" }]);
    t.deepEqual(codes(status), ["path-poor"]);
  }
  await flow.stop();
});

test("large transfers cross a narrow underlay that drops ICMP", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(t, (sites) => sites.bravo.wan("net1").narrow(1100));
  for (const site of [alpha, bravo]) {
    // On a busy machine the first path may come up by the other WAN, and keeps that figure until it has gone home.
    const isMeasured = ([first, second]) => first.mtu < 1300 && second.mtu > first.mtu;
    const { gateways } = await site.until("it has found both MTUs", (status) => isMeasured(pathsOf(status)));
    const [narrow, wide] = gateways[0].paths.map(({ mtu }) => mtu);
    // IPv4, UDP and OpenVPN add 52 bytes.
    t.true(narrow <= 1048 && narrow >= 1040, `${narrow}`);
    t.deepEqual([wide, gateways[0].mtu], [1300, narrow]);
  }
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  t.true(await transfersWhole(alpha.app.host, bravo.app));
  t.like(await bravo.get("/v1/plan"), { inSync: true });
});

test("a slice's MTU can be set, which also gets a TCP tunnel across such an underlay", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(
    t,
    async ({ bravo: client, alpha: server }) => {
      for (const site of [client, server]) {
        addSettings(site, { slices: { red: { mtu: 1000 } } });
        // The provider must see packets as a wire would carry them.
        await site.pod.ip("link set net1 gso_max_segs 1");
      }
      await client.wan("net1").narrow(1100);
    },
    ["--protocol", "tcp"],
  );
  t.like((await untilSettled([bravo]))[0].gateways[0], { mtu: 1000, paths: [{ address: alpha.wan("net1").address }] });
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  t.true(await transfersWhole(alpha.app.host, bravo.app));
  t.is((await bravo.status()).gateways[0].failovers, 0);
});
