import { beacon } from "../../deploy/lab/internet.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass, codes, hasProblem, kernelState, oneSite } from "../support/lab.ts";
import { lineOf, setLine } from "../support/lines.ts";
import test from "../support/serial.ts";

test("a download's queues are made beside other programs' filters, are repaired without an outage, and are cleaned up", async (t) => {
  const { site } = await oneSite(t, { wans: 1 });
  const tc = (line) => site.pod.run("tc", ...line.split(" "));
  // This filter accepts every packet and ends the search, as Cilium's program does.
  await tc("qdisc add dev net1 clsact");
  await tc("filter add dev net1 ingress prio 1 u32 match u32 0 0 flowid 1:1");
  const before = await kernelState(site.pod);
  setLine(site, "net1", { downloadKbps: "20000", adaptive: { MinPercent: "20" } });
  await site.start();
  const probeBytes = async () =>
    (await site.status()).queues.find((queue) => queue.downloadOf === "net1" && queue.class === "probes").sentBytes;
  const untilQueued = () =>
    until("answers to pass the download's queues", async () => {
      const bytes = await probeBytes();
      return (await pings(site.lan.host, beacon.ipv4)) && (await probeBytes()) > bytes;
    });
  await untilQueued();
  const status = await site.status();
  t.like(lineOf(status, "download"), { statedKbps: 20_000, rateKbps: 19_000, floorKbps: 3800, state: "stated" });
  t.deepEqual(codes(status), []);
  t.true((await site.get("/v1/plan")).inSync);
  t.regex(await site.cli("status").succeeds(), /net1 +download +20 Mbit\/s +19 Mbit\/s/);
  t.regex(
    await site.cli("explain", "--source", site.lan.address, "--destination", beacon.ipv4).succeeds(),
    /download of net1 is shaped to 19000/,
  );
  const doctor = site.cli("doctor");
  await doctor.ended;
  t.regex(doctor.stdout, /net1 download: It is shaped to 19000 of 20000 kbit\/s/);
  t.regex(doctor.stdout, /has all that is needed/);

  const ifb = lineOf(status, "download").queueDevice;
  for (const damage of [
    `ip link delete ${ifb}`,
    `ip link set ${ifb} down`,
    `nft delete table netdev slicegate_${ifb}`,
  ]) {
    await site.pod.run(...damage.split(" "));
    await untilQueued();
  }
  const { events } = await site.get("/v1/events");
  t.true(events.some(({ type, message }) => type === "repair" && message.includes(ifb)));
  t.deepEqual(
    events.filter(({ message }) => message.includes("net1 is offline")),
    [],
  );

  await site.pod.ip("link add sqm up type ifb");
  await tc("filter add dev net1 ingress prio 2 u32 match u32 0 0 action mirred egress redirect dev sqm");
  await site.until("it names the other shaper", hasProblem("qdisc-foreign"));
  t.like(lineOf(await site.status(), "download"), { state: "unshaped", rateKbps: undefined });
  await tc("filter delete dev net1 ingress prio 2");
  await site.pod.ip("link delete sqm");
  await site.until("it shapes again", (now) => lineOf(now, "download").state === "stated");

  setLine(site, "net1", { adaptive: true });
  await afterPass(site);
  t.deepEqual(codes(await site.status()), ["adaptive-ineffective"]);
  t.notRegex(await kernelState(site.pod), /slgdown/);
  await untilPings(site.lan.host, beacon.ipv4);

  setLine(site, "net1", { downloadKbps: 5000 });
  await untilQueued();
  await site.daemon.stop();
  t.true(await pings(site.lan.host, beacon.ipv4));
  await site.cli("cleanup", "--state-dir", site.files.state).succeeds();
  t.is(await kernelState(site.pod), before);
});
