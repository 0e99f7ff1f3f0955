import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { pings, saturateKbps, transfersWhole } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { explain, setOptions } from "../support/chain.ts";
import { afterPass, hasProblem, oneSite, tunnelsOf, setQos, stoppedSites, twoSites } from "../support/lab.ts";
import { activePath } from "../support/paths.ts";
import test, { testOnce } from "../support/serial.ts";
import { near, wireRatesKbps } from "../support/slices.ts";

async function measureWireKbps(from, to) {
  const [kbps] = await wireRatesKbps(from.wan("net1"), ["udp"], () => saturateKbps(from.app.host, to.app, 4));
  return kbps;
}

test("the wire rate is within 5 % of the ceiling both ways, and follows an edit with no restart", async (t) => {
  const { alpha, bravo } = await twoSites(t, ["--ceiling-kbps", "20000", "--guaranteed-kbps", "10000"]);
  near(t, await measureWireKbps(bravo, alpha), 20_000);
  near(t, await measureWireKbps(alpha, bravo), 20_000);

  const processes = tunnelsOf(bravo.daemon);
  setQos(bravo, { bandwidthCeilingKbps: 8000, bandwidthGuaranteedKbps: 4000 });
  await afterPass(bravo);
  near(t, await measureWireKbps(bravo, alpha), 8000);

  setQos(bravo, { bandwidthCeilingKbps: 0 });
  await afterPass(bravo);
  t.true((await measureWireKbps(bravo, alpha)) > 25_000, "no ceiling is unshaped");
  t.deepEqual(tunnelsOf(bravo.daemon), processes);
  t.like(await bravo.get("/v1/plan"), { inSync: true, problems: [] });
});

test("a peer has its own ceiling, on each path, and inside the slice's", async (t) => {
  const { alpha, bravo } = await twoSites(t, ["--ceiling-kbps", "12000"]);
  await setOptions(alpha, { peerCeilingKbps: { "*": 1000, bravo: 6000 } });
  await setOptions(bravo, { peerCeilingKbps: { "*": 50_000 } });
  near(t, await measureWireKbps(bravo, alpha), 12_000);
  await alpha.wan("net1").loseCarrier();
  await alpha.until("it is on net2", (status) => activePath(status)?.wan === "net2");
  const [kbps] = await wireRatesKbps(alpha.wan("net2"), ["udp"], () => saturateKbps(alpha.app.host, bravo.app, 4));
  near(t, kbps, 6000);
  t.regex(await alpha.cli("status").succeeds(), /red +peerCeilingKbps +6 Mbit\/s to bravo/);
  t.regex((await explain(alpha, alpha.app.address, bravo.app.address)).steps.join(), /at most 6000 kbit\/s to bravo/);
});

test("a slice keeps its guarantee against other traffic on its uplink", async (t) => {
  const { internet, alpha, bravo } = await twoSites(t, ["--ceiling-kbps", "12000", "--guaranteed-kbps", "12000"]);
  bravo.configure({ wans: { net1: { uploadKbps: 15_000 } } });
  await afterPass(bravo);
  const [sliceKbps, otherKbps] = await Promise.all([
    measureWireKbps(bravo, alpha),
    saturateKbps(bravo.lan.host, { host: internet, address: beacon.ipv4 }, 4),
  ]);
  near(t, sliceKbps, 12_000);
  t.true(otherKbps > 1500 && otherKbps < 6000, `other traffic got ${otherKbps} kbit/s`);
});

test("each of the 14 DSCP classes marks outer packets both ways, and leaves the inner header alone", async (t) => {
  const expected = {
    AF11: 10,
    AF12: 12,
    AF13: 14,
    AF21: 18,
    AF22: 20,
    AF23: 22,
    AF31: 26,
    AF32: 28,
    AF33: 30,
    AF41: 34,
    AF42: 36,
    AF43: 38,
    EF: 46,
    Default: 0,
  };
  const { internet, alpha, bravo } = await twoSites(t);
  const { providerDevice, address } = bravo.wan("net1");
  const outer = await Capture.start(internet, providerDevice, "udp and greater 500");
  const inner = await Capture.start(alpha.app.host, "eth0", "icmp[icmptype] == icmp-echo");
  const seen = {};
  for (const dscpClass of Object.keys(expected)) {
    for (const site of [alpha, bravo]) setQos(site, { dscpClass });
    await Promise.all([alpha, bravo].map(afterPass));
    const before = outer.packets.length;
    t.true(await pings(bravo.app.host, alpha.app.address, "-s", "600", "-Q", "0x20"));
    const reply = await until("the reply", () =>
      outer.packets.slice(before).find(({ destination }) => destination === address),
    );
    seen[dscpClass] = [outer.packets.slice(before).find(({ source }) => source === address).dscp, reply.dscp];
  }
  t.deepEqual(seen, Object.fromEntries(Object.entries(expected).map(([name, value]) => [name, [value, value]])));
  t.deepEqual([...new Set(inner.packets.map(({ dscp }) => dscp))], [8]);
});

test("probes and EF take the fast lane, and the rest the bulk lane", async (t) => {
  const { alpha, bravo } = await twoSites(t, ["--ceiling-kbps", "20000"]);
  const sentBytes = async (lane) =>
    Number(
      /Sent (\d+)/.exec(await bravo.pod.run("tc", "-s", "class", "show", "dev", "slg1", "classid", `5347:${lane}`))[1],
    );
  const burst = (tos) =>
    bravo.app.host.run("ping", "-c", "50", "-i", "0.005", "-s", "1000", "-Q", tos, alpha.app.address);
  t.true((await sentBytes(2)) > 0);
  const hasFairQueue =
    (await bravo.node.host.start(["tc", "qdisc", "add", "dev", "lo", "root", "fq_codel"]).ended) === 0;
  t.is((await bravo.status()).kernel.bulkQueue, hasFairQueue ? "fq_codel" : "bfifo");
  t.is((await bravo.pod.run("tc", "qdisc", "show", "dev", "slg1")).includes("fq_codel"), hasFairQueue);
  // The sites' first calls on the peer channel take the bulk lane.
  for (const site of [alpha, bravo])
    await site.until("it has read its peer", ({ gateways }) => gateways[0].peerVersion);
  const bulkBytes = await sentBytes(3);
  await burst("0xb8");
  t.true((await sentBytes(2)) > 50_000 && (await sentBytes(3)) - bulkBytes < 1000);
  await burst("0");
  t.true((await sentBytes(2)) < 100_000 && (await sentBytes(3)) > 50_000);
});

testOnce("a shaped WAN carries jumbo frames", async (t) => {
  const { internet, site } = await oneSite(t);
  await site.start();
  const ends = [
    [site.pod, "net1"],
    [site.pod, "net3"],
    [site.lan.host, "eth0"],
    [internet, "alpha-net1"],
  ];
  for (const [host, device] of ends) await host.ip(`link set ${device} mtu 9000`);
  await afterPass(site);
  t.true(await pings(site.lan.host, beacon.ipv4, "-s", "8972", "-M", "do"));
});

testOnce("another program's qdisc is left in place, and the ceiling still holds", async (t) => {
  const { alpha, bravo } = await stoppedSites(t, ["--ceiling-kbps", "20000"]);
  await bravo.pod.run("tc", "qdisc", "add", "dev", "net1", "root", "handle", "7:", "pfifo");
  await alpha.start();
  await bravo.start();
  await untilPaired(alpha, bravo);
  await bravo.until("the qdisc is foreign", hasProblem("qdisc-foreign"));
  t.regex(await bravo.pod.run("tc", "qdisc", "show", "dev", "net1"), /pfifo 7: root/);
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  near(t, await measureWireKbps(bravo, alpha), 20_000);
});
