// One story on the wire. test/long has each kind of death at both kinds of site, and test/simulator the election's cases.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { connect, serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { codes, hasProblem } from "../support/lab.ts";
import { parseMetrics, valuesOf } from "../support/metrics.ts";
import test from "../support/serial.ts";
import { secretFiles } from "../support/stock-openvpn.ts";
import { holders, startTraffic, stoppedTwins, untilRole, untilSteady } from "../support/twins.ts";
import { watchForClearText } from "../support/wire.ts";

test("connections live through a handover and a death, and the one that returns stays the standby", async (t) => {
  const world = await stoppedTwins(t, "server");
  const { twins, peer, site, internet } = world;
  const [first, second] = twins.gateways;
  const link = await Capture.start(twins.switches, "br-ha0", "tcp", 65_535);
  const wire = await watchForClearText(site);
  await Promise.all([twins.start(), peer.start()]);
  t.is(await untilSteady(world), first);
  t.deepEqual(await holders(twins), [0]);
  t.like(await second.status(), { ready: true, ha: { role: "standby" }, gateways: [{ state: "standby" }] });
  const keyLine = secretFiles(site).pkiPrivateKeyFile.split("\n")[5];
  const keysFile = join(second.files.state, "keys.json");
  await until("the standby to store the keys", () => readFileSync(keysFile, "utf8").includes(keyLine));
  const copied = Buffer.concat((await link.stop()).map(({ bytes }) => bytes));
  t.true(copied.length > 3000 && !copied.includes(keyLine) && !copied.includes("red-alpha"), "and they were encrypted");

  // Its kernel then checks the app many times a second, and each check draws the app back to it.
  const neighbours = ["base_reachable_time_ms=20", "delay_first_probe_time=0"];
  await first.pod.run("sysctl", "-w", ...neighbours.map((setting) => `net.ipv4.neigh.net0.${setting}`));
  const pinging = first.pod.start(["ping", "-q", "-i", "0.01", site.app.address]);
  const calm = await startTraffic(world);
  t.regex(await second.cli("handover").succeeds(), /^This gateway is now active/);
  t.is(await untilSteady(world), second);
  t.deepEqual(await holders(twins), [1]);
  t.like(await calm.stop(), {
    lanTcp: { whole: true },
    sliceTcp: { whole: true },
    lanUdp: { lost: 0 },
    sliceUdp: { lost: 0 },
  });
  await pinging.stop();
  const samples = parseMetrics(await second.pod.run("curl", "--noproxy", "*", "-s", "http://127.0.0.1:8701/metrics"));
  t.deepEqual(
    ["active", "standby_ready", "takeovers_total"].flatMap((name) => valuesOf(samples, `slicegate_ha_${name}`)),
    [1, 1, 1],
  );

  const rough = await startTraffic(world);
  await first.until("it has the connections", ({ ha }) => ha.copiedConnections >= 2);
  await twins.cut(second);
  await first.until(
    "it is active and alone",
    (status) => status.ha.role === "active" && hasProblem("ha-no-standby")(status),
  );
  await rough.flows();
  await serve(internet, 7000);
  t.is(await connect(site.lan.host, beacon.ipv4, 7000), site.wan("net1").address);
  await twins.restore();
  await untilRole(second, "standby");
  t.is(await untilSteady(world), first);
  t.deepEqual(await holders(twins), [0]);
  t.like(await rough.stop(), { lanTcp: { whole: true }, sliceTcp: { whole: true } });
  t.deepEqual(await wire.finish(), []);
  for (const gateway of twins.gateways) {
    await gateway.until("it has no problem", (status) => codes(status).length === 0);
    t.deepEqual(
      (await gateway.get("/v1/events")).events.filter(({ type }) => type === "repair"),
      [],
    );
  }
});
