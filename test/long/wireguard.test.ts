import { untilPaired } from "../../deploy/lab/topology.ts";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { daemonFlags, doctor } from "../support/doctor.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { childrenOf } from "../support/lab.ts";
import { addSettings, pathsOf, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";
import { stoppedTwins, untilRole, untilSteady } from "../support/twins.ts";
import { expectedEngine, onOneHost, stoppedWireGuardSites, wireGuard } from "../support/wireguard.ts";
import { changesType, keepsCeilingAndDscp, leaksNothing, qosFlags, survivesCut } from "../support/wireguard-stories.ts";

test("a WireGuard slice keeps its ceiling and DSCP, follows edits, outlives its processes and changes its type", async (t) => {
  const { lab, alpha, bravo } = await stoppedWireGuardSites(t, qosFlags);
  for (const site of [alpha, bravo]) await site.start();
  await untilSettled([alpha, bravo]);
  await keepsCeilingAndDscp(t, bravo, alpha);
  const { faults, of } = await doctor(t, bravo, daemonFlags(bravo));
  t.deepEqual(faults, []);
  t.regex(of("host", "WireGuard")[0].message, /^The kernel has/);

  // The LAN is in no allowed address of the tunnel until now.
  addSettings(alpha, { slices: { red: { share: [{ subnet: "192.168.10.0/24" }] } } });
  addSettings(bravo, { slices: { red: { mtu: 1200, routes: { alpha: ["192.168.10.0/24"] } } } });
  await untilPings(bravo.app.host, alpha.lan.address);
  t.like((await bravo.status()).gateways, [{ failovers: 0 }]);

  if ((await expectedEngine(lab)) === "wireguard-go") {
    const killed = childrenOf(bravo.daemon);
    for (const pid of killed) process.kill(pid, "SIGKILL");
    await bravo.daemon.prints(/wireguard-go ended with SIGKILL/);
    await untilPaired(alpha, bravo);
    t.regex(await bravo.pod.run("ip", "link", "show", "slg1"), /mtu 1200/);
  }
  await leaksNothing(t, bravo, alpha, async () => {
    await survivesCut(t, alpha, bravo);
    await changesType(t, lab, [alpha, bravo], "openvpn");
    await changesType(t, lab, [alpha, bravo], "wireguard");
  });
});

test("without its programs a WireGuard gateway says what to install", async (t) => {
  const { alpha } = await stoppedWireGuardSites(t);
  const without = (program) => ["sh", "-ec", `mount --bind /dev/null "$(command -v ${program})"; exec "$@"`, "sh"];
  await alpha.start([], without("wg"));
  await alpha.until("it names the package", (status) =>
    /wg cannot be run.*wireguard-tools/.test(pathsOf(status)[0].reason),
  );
  const { faults } = await doctor(t, alpha, daemonFlags(alpha), [...alpha.host, ...without("wg")]);
  t.regex(faults.find(({ subject }) => subject === "WireGuard").remedy, /apt-get install wireguard-tools/);
});

for (const at of ["server", "client"])
  test(`two gateways at a WireGuard ${at} hand over with no loss, and take over`, async (t) => {
    const world = await stoppedTwins(t, at, {}, wireGuard);
    const { twins, site, peer } = world;
    const [first, second] = twins.gateways;
    [first, second, peer].forEach(onOneHost);
    await Promise.all([twins.start(), peer.start()]);
    t.is(await untilSteady(world), first);

    const datagrams = await udpFlow(site.app.host, peer.app, { intervalMs: 5 });
    t.regex(await second.cli("handover").succeeds(), /^This gateway is now active/);
    t.is(await untilSteady(world), second);
    t.like(await datagrams.stop(), { lost: 0 });

    const flow = await tcpFlow(site.app.host, peer.app);
    const timed = await udpFlow(site.app.host, peer.app, { intervalMs: 5 });
    await second.daemon.stop("SIGKILL");
    await untilRole(first, "active");
    await Promise.all([flow.flows(), timed.flows()]);
    await second.start();
    t.is(await untilSteady(world), first);
    t.log(`the takeover's gap was ${Math.round((await timed.stop()).longestGapMs)} ms`);
    t.like(await flow.stop(), { whole: true });
  });
