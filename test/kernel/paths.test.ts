import { setTimeout as sleep } from "node:timers/promises";
import { Capture } from "../../deploy/lab/capture.ts";
import { startSites, untilPaired } from "../../deploy/lab/topology.ts";
import { transfersWhole } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { holdableNft } from "../support/holdable-nft.ts";
import { codes, editResources, tunnelsOf, stoppedSites } from "../support/lab.ts";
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

const faults = {
  "a silent cut": (uplink) => uplink.dropSilently(),
  "a cut of what the site sends": (uplink) => uplink.dropSilently("outbound"),
  "a cut of what the site receives": (uplink) => uplink.dropSilently("inbound"),
  "loss of carrier": (uplink) => uplink.loseCarrier(),
};

for (const [role, name] of [
  ["client", "bravo"],
  ["server", "alpha"],
]) {
  test(`one TCP connection outlives each kind of cut at the ${role}'s site, and the returns`, async (t) => {
    const sites = await sitesBehindNat(t);
    const { alpha, bravo, [name]: site } = sites;
    const processes = [alpha, bravo].map(({ daemon }) => tunnelsOf(daemon));
    const flow = await tcpFlow(bravo.app.host, alpha.app);
    for (const [fault, stage] of Object.entries(faults)) {
      await untilSettled([alpha, bravo]);
      const before = (await site.status()).gateways[0].failovers;
      await stage(site.wan("net1"));
      t.true((await untilCarriedBy(site, "net2")).gateways[0].failovers > before, fault);
      await flow.flows();
      await site.wan("net1").restore();
    }
    await untilSettled([alpha, bravo]);
    t.like(await flow.stop(), { whole: true });
    t.deepEqual(
      [alpha, bravo].map(({ daemon }) => tunnelsOf(daemon)),
      processes,
    );
    t.like(await bravo.get("/v1/plan"), { inSync: true });
  });
}

test("a path that stays down tries the other WAN and the other address, and goes home with no packet lost", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(t);
  const [first, second] = alpha.uplinks.map(({ address }) => address);
  const places = (status) =>
    pathsOf(status)
      .map(({ state, wan, address }) => `${state} ${wan} ${address}`)
      .join();
  for (const [site, moved] of [
    [bravo, `up net2 ${first}`],
    [alpha, `up net1 ${second}`],
  ]) {
    await site.wan("net1").dropSilently();
    await bravo.until(
      `path 0 is ${moved}`,
      (status) => places(status) === `${moved},up net2 ${second}` && activePath(status).id === 0,
    );
    const flow = await udpFlow(bravo.app.host, alpha.app);
    await site.wan("net1").restore();
    await untilSettled([bravo, alpha]);
    t.is(places(await bravo.status()), `up net1 ${first},up net2 ${second}`);
    t.like(await flow.stop(), { lost: 0 });
  }
});

for (const protocol of ["udp", "tcp"]) {
  test(`a ${protocol} gateway with one port moves that tunnel, whichever end's WAN fails`, async (t) => {
    const { alpha, bravo } = await sitesBehindNat(t, (sites) => keepOnePort(sites.alpha, sites.bravo), [
      "--protocol",
      protocol,
    ]);
    const flow = await tcpFlow(bravo.app.host, alpha.app);
    await bravo.wan("net1").dropSilently();
    await untilCarriedBy(bravo, "net2");
    await flow.flows();
    await bravo.wan("net1").restore();
    await untilCarriedBy(bravo, "net1");
    await alpha.wan("net1").dropSilently();
    await bravo.until(
      "it dials the other address",
      (status) => activePath(status)?.address === alpha.wan("net2").address,
    );
    await untilCarriedBy(alpha, "net2");
    await flow.flows();
    t.like(await flow.stop(), { whole: true });
  });
}

test("a client dials again when the server has lost the session without a word", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(t, (sites) =>
    editResources(sites.bravo, "WorkerSliceGateway", ({ spec }) => spec.remoteGatewayConfig.nodeIps.splice(1)),
  );
  const flow = await tcpFlow(bravo.app.host, alpha.app);
  for (const pid of tunnelsOf(alpha.daemon)) process.kill(pid, "SIGKILL");
  await bravo.until("it has noticed", ({ gateways }) => gateways[0].state === "down");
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
    addSettings(sites.alpha, { paths: { returnAfterMs: 500 } }),
  );
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  for (const waitMs of [500, 1000, 2000, 4000]) {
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

test("probes are fast under traffic, slow on an idle path, and slower at both ends of a metered one", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(t, (sites) =>
    addSettings(sites.bravo, ({ wans }) => (wans.net2.metered = true)),
  );
  await untilSettled([alpha, bravo]);
  const captures = await Promise.all(
    ["slg1", "slg2"].map((device) => Capture.start(alpha.pod, device, "icmp[icmptype] == icmp-echo")),
  );
  const untilProbes = (what, holds) =>
    until(what, () =>
      holds(
        ...captures.map(
          ({ packets }) =>
            (ms) =>
              packets.filter(({ timeMs }) => timeMs > Date.now() - ms).length,
        ),
      ),
    );
  const startMs = Date.now();
  t.true(
    await untilProbes(
      "the idle pace",
      (first, second) => Date.now() - startMs > 4000 && first(4000) >= 4 && first(4000) <= 10 && second(4000) === 0,
    ),
  );
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 10 });
  t.true(await untilProbes("the full pace", (first, second) => first(1000) >= 30 && second(1000) === 0));
  await flow.stop();
  t.true(await untilProbes("the idle pace again", (first) => first(1000) <= 4));
});

test("traffic leaves a path that loses much or is slow, though it still answers", async (t) => {
  const { internet, alpha, bravo } = await sitesBehindNat(t, async (sites) => {
    addSettings(sites.alpha, { paths: { quality: { lossPercent: 15, latencyMs: 40 } } });
    await sites.bravo.wan("net2").delay(2);
  });
  const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 25 });
  const { port } = pathsOf(await alpha.status())[0];
  // Only the tunnel's packets are lost, so the WAN's own probes see nothing. Every third, so that it is never silence.
  await internet.nft(
    `table inet lossy { chain passing { type filter hook forward priority 0; udp dport ${port} numgen inc mod 3 == 0 drop; }; }`,
  );
  for (const site of [alpha, bravo]) {
    const status = await untilCarriedBy(site, "net2");
    t.like(pathsOf(status)[0], { state: "up", standing: "poor" });
    t.deepEqual(codes(status), ["path-poor"]);
  }
  await bravo.wan("net2").delay(120);
  await alpha.until("the other is slow", (status) => pathsOf(status)[1].reason === "latencyMs reached 40");
  await bravo.until("it has been told", (status) => pathsOf(status)[1].reason === "the peer finds it poor");
  await flow.stop();
});

test("large transfers cross a narrow underlay that drops ICMP", async (t) => {
  const { alpha, bravo } = await sitesBehindNat(t, (sites) => sites.bravo.wan("net1").narrow(1100));
  for (const site of [alpha, bravo]) {
    const { gateways } = await site.until("it has found the MTU", (status) => pathsOf(status).every(({ mtu }) => mtu));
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
