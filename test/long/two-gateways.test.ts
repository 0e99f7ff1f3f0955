import { join } from "node:path";
import { writeWhole } from "../../deploy/lab/site.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { connect, serve, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { newKeys, untilKeysChanged } from "../support/keys.ts";
import { afterPass, codes, hasProblem, writeDocuments } from "../support/lab.ts";
import test, { testOnce } from "../support/serial.ts";
import {
  deaths,
  holders,
  runningTwins,
  startTraffic,
  stoppedTwins,
  untilRole,
  untilSteady,
  upstreamPeer,
} from "../support/twins.ts";
import { watchForClearText } from "../support/wire.ts";

const alive = { lanTcp: { whole: true }, sliceTcp: { whole: true } };
const lossless = { ...alive, lanUdp: { lost: 0 }, sliceUdp: { lost: 0 } };
const placeOf = ({ twins }, gateway) => twins.gateways.indexOf(gateway);
const untilHeldBy = (world, gateway) =>
  until(
    "one gateway to have the addresses",
    async () => `${await holders(world.twins)}` === `${placeOf(world, gateway)}`,
  );

for (const [at, ownAddresses] of [
  ["server", true],
  ["client", false],
]) {
  test(`at a ${at}'s site, connections live through each kind of death, and SIGTERM loses no packet`, async (t) => {
    const world = await runningTwins(t, at, { ownAddresses });
    const { twins, site } = world;
    const wire = await watchForClearText(site);
    const traffic = await startTraffic(world);
    for (const [what, die] of Object.entries(deaths)) {
      const active = await untilSteady(world);
      const standby = twins.otherThan(active);
      const revive = await die(twins, active);
      await untilRole(standby, "active");
      await traffic.flows();
      await revive();
      t.is(await untilSteady(world), standby, what);
      await untilHeldBy(world, standby);
    }
    t.like(await traffic.stop(), alive);

    const active = await untilSteady(world);
    const counted = await startTraffic(world);
    t.is(await active.daemon.stop(), 0);
    await untilPaired(twins.otherThan(active), world.peer);
    t.like(await counted.stop(), lossless);
    await untilHeldBy(world, twins.otherThan(active));
    t.deepEqual(await wire.finish(), []);
  });

  test(`at a ${at}'s site, the peer uses one of two parted gateways, and they settle when they meet`, async (t) => {
    const world = await runningTwins(t, at, { ownAddresses });
    const { twins, site, peer } = world;
    const [first, second] = twins.gateways;
    const wire = await watchForClearText(site);
    const traffic = await startTraffic(world);
    await twins.partition();
    await untilRole(second, "active");
    const hasTunnels = ({ gateways }) => gateways[0].paths.some(({ state }) => state === "up");
    // For long enough that a gateway which only waited for its next try would have made it.
    let sinceMs = performance.now();
    await until(
      "the peer to use the second gateway alone for 8 s",
      async () => {
        const [one, other, far] = await Promise.all([first, second, peer].map((each) => each.status()));
        if (hasTunnels(one) || !hasTunnels(other) || !hasTunnels(far)) sinceMs = performance.now();
        return performance.now() - sinceMs > 8000;
      },
      40_000,
    );
    await traffic.flows();
    for (const gateway of twins.gateways) t.regex(`${codes(await gateway.status())}`, /ha-no-standby|ha-split/);
    await twins.restore();
    t.is(await untilSteady(world), second);
    await untilHeldBy(world, second);
    t.like(await traffic.stop(), alive);
    t.deepEqual(await wire.finish(), []);
  });
}

test("when both die in a change of keys, the former standby returns alone with both sets, and ends the change", async (t) => {
  const world = await runningTwins(t, "client");
  const { lab, twins, site, peer } = world;
  const [first, second] = twins.gateways;
  const keys = await newKeys(lab);
  // The standby is away when the Secret changes, so only the active gateway can give it the old keys.
  await second.daemon.stop();
  await second.pod.run("rm", "-r", second.files.state);
  keys.giveTo(site);
  await first.until("it holds both sets", ({ gateways }) => gateways[0].oldKeysUntil);
  await second.start();
  await afterPass(second);
  for (const { daemon } of [second, first]) daemon.killWithChildren();
  await second.start();
  await second.until(
    "it runs with the old keys",
    ({ gateways }) => `${gateways[0].paths.map(({ state, keys }) => state + keys)}` === "upold,upold",
  );
  await untilPings(site.app.host, peer.app.address);
  keys.giveTo(peer);
  await untilKeysChanged(second, peer);
  await first.start();
  t.is(await untilSteady(world), second);
});

testOnce("an active gateway that loses its LAN, or all its WANs, yields, and one lost WAN moves nothing", async (t) => {
  const world = await runningTwins(t, "client");
  const { twins } = world;
  const traffic = await startTraffic(world);
  for (const [cut, devices] of [
    ["cut", ["net3"]],
    ["cutSilently", ["net3"]],
    ["cut", ["net1", "net2"]],
    ["cutSilently", ["net1", "net2"]],
  ]) {
    const active = await twins.untilSettled();
    await twins[cut](active, devices);
    await untilRole(active, "standby");
    await active.until("it is not ready", ({ ready }) => !ready);
    // The WANs fail one after the other, and a failover ends a masqueraded connection, as with one gateway.
    await traffic.flows(devices.includes("net1") ? ["lanUdp", "sliceTcp", "sliceUdp"] : undefined);
    await twins.restore();
    t.is(await twins.untilSettled(), twins.otherThan(active), `${cut} ${devices}`);
  }
  const active = await untilSteady(world);
  await twins.cut(active, ["net2"]);
  await active.until("it says where the other is not heard", hasProblem("ha-mismatch"));
  t.like(await active.status(), { ha: { role: "active" } });
  t.like(await traffic.stop(), { sliceTcp: { whole: true } });
});

testOnce("a standby takes the active gateway's numbers and its verdict on a WAN", async (t) => {
  const world = await stoppedTwins(t, "client");
  const { twins, site, peer, internet } = world;
  const [first, second] = twins.gateways;
  // The first has numbered net2 before net1.
  const settings = twins.settingsOf(first);
  first.configure({ ...settings, wans: { net2: settings.wans.net2 } });
  await Promise.all([first.start(), peer.start()]);
  await first.untilGatewaysUp();
  twins.configure();
  await afterPass(first);
  await second.start();
  await twins.untilSettled();
  // The last rule follows each host's own default route.
  const rulesOf = ({ pod }) =>
    pod.run(
      "sh",
      "-c",
      "ip rule | grep fwmark.*lookup | grep -v -e ^210[5-7] -e ^32765; nft list chain inet slicegate steer_new",
    );
  t.is(await rulesOf(second), await rulesOf(first));

  await site.wan("net1").dropSilently();
  await second.until("net1 is offline", ({ wans }) => wans.find(({ device }) => device === "net1").state === "offline");
  await twins.cut(first);
  await untilRole(second, "active");
  await serve(internet, 7000);
  t.is(await connect(site.lan.host, beacon.ipv4, 7000), site.wan("net2").address);
});

testOnce("a wrong key, a changed key, a link by a WAN and a removed setting never make both active", async (t) => {
  const world = await stoppedTwins(t, "client", { ownAddresses: true });
  const { twins } = world;
  const [first, second] = twins.gateways;
  const says =
    (pattern) =>
    ({ problems }) =>
      problems.some(({ message }) => pattern.test(message));
  const otherFile = `${twins.keyFile}.other`;
  await first.start();
  writeWhole(otherFile, "the key of some other site\n");
  second.configure(twins.settingsOf(second, {}, { keyFile: otherFile }));
  second.launch();
  await second.until("the key differs", (status) => says(/another key/)(status) && says(/Another host has/)(status));
  t.regex((await second.cli("handover").ended) === 1 && (await second.status()).ha.role, /standby/);
  twins.configure();
  await twins.untilSettled();

  first.configure(twins.settingsOf(first, {}, { keyFile: otherFile }));
  await first.until("it says that the former key is in use", says(/key files differ/));
  second.configure(twins.settingsOf(second, {}, { keyFile: otherFile }));
  await afterPass(second);
  await first.until("both have the new key", (status) => !says(/key files differ/)(status));
  await second.daemon.stop();
  await second.start();
  t.is(await twins.untilSettled(), first);

  await second.daemon.stop();
  const [one, other] = ["198.51.100.3", "198.51.100.4"];
  first.configure(twins.settingsOf(first, {}, { keyFile: otherFile, address: one, peer: other }));
  second.configure(twins.settingsOf(second, {}, { keyFile: otherFile, address: other, peer: one }));
  await second.pod.run("rm", "-r", second.files.state);
  second.launch();
  await second.until("state cannot cross", ({ ha }) => /only by a WAN|no heartbeat arrives/.test(ha.reason));
  t.notRegex(await second.pod.run("sh", "-c", `cat ${second.files.state}/keys.json || true`), /PRIVATE KEY/);

  second.configure({ ...twins.settingsOf(second), ha: undefined });
  await second.until("the removal waits", says(/has been removed/));
  t.like(await first.status(), { ha: { role: "active", takeovers: 0 } });
  t.like(await second.status(), { ha: { role: "standby", takeovers: 0 } });
  await untilHeldBy(world, first);
});

testOnce("a gateway that runs alone gets a standby, and goes back to one, with no pause", async (t) => {
  const world = await stoppedTwins(t, "server");
  const { twins, peer } = world;
  const [first, second] = twins.gateways;
  const { ha, ...alone } = twins.settingsOf(first);
  await first.pod.ip(...Object.entries(ha.addresses).map(([name, prefix]) => `address add ${prefix} dev ${name}`));
  first.configure(alone);
  await Promise.all([first.start(), peer.start()]);
  await untilPaired(first, peer);
  const traffic = await startTraffic(world);
  twins.configure();
  await untilRole(first, "active");
  await second.start();
  t.is(await untilSteady(world), first);
  await second.daemon.stop();
  first.configure(alone);
  await first.until("it is alone", (status) => !status.ha);
  await afterPass(first);
  t.notRegex(await first.pod.run("ip", "-4", "address"), /dynamic/, "its addresses stay for good");
  t.like(await traffic.stop(), lossless);
  t.deepEqual(codes(await first.status()), []);
});

testOnce("an IPv6 router's address moves too", async (t) => {
  const world = await stoppedTwins(t, "client", { ownAddresses: true });
  const { twins, site } = world;
  const { addresses } = twins.settingsOf(twins.gateways[0]).ha;
  twins.configure({}, { addresses: { ...addresses, net3: [addresses.net3, "fd00:2::1/64", "fe80::1/64"] } });
  await site.lan.host.ip("address add fd00:2::10/64 dev eth0");
  await twins.start();
  const routerMac = async (address) => {
    await untilPings(site.lan.host, address);
    return /lladdr (\S+)/.exec(await site.lan.host.run("ip", "neighbour", "show", address.split("%")[0]))[1];
  };
  const macOf = async ({ pod }) => /ether (\S+)/.exec(await pod.run("ip", "link", "show", "net3"))[1];
  for (const gateway of twins.gateways) {
    await untilRole(gateway, "active");
    for (const address of ["fd00:2::1", "fe80::1%eth0"]) t.is(await routerMac(address), await macOf(gateway));
    const { passes } = (await gateway.status()).kernel;
    const startMs = performance.now();
    await until("some renewals of the addresses", () => performance.now() - startMs > 3000);
    t.true((await gateway.status()).kernel.passes - passes < 4, "a renewal starts no pass");
    await twins.cut(gateway);
  }
});

for (const at of ["server", "client"])
  test(`at a ${at}'s site with an upstream peer, connections live through a handover and a death`, async (t) => {
    const world = await stoppedTwins(t, at);
    const [first, second] = world.twins.gateways;
    const traffic = await startTraffic({ ...world, ...(await upstreamPeer(world)) });
    await first.cli("handover").succeeds();
    await traffic.flows();
    t.is(await world.twins.untilSettled(), second);
    await second.daemon.stop("SIGKILL");
    await untilRole(first, "active");
    await traffic.flows();
    t.like(await traffic.stop(), alive);
  });

testOnce(
  "a plain host with only shared WAN addresses has a way out while it is active, and a zone's NAT spares the standby",
  async (t) => {
    const { twins, site, internet } = await stoppedTwins(t, "client");
    const [first, second] = twins.gateways;
    await serve(internet, 7000);
    await Promise.all([first.pod.ip("link delete eth0"), second.pod.ip("address add 198.51.100.12/29 dev net2")]);
    const zone = { network: ["net2"], masq: "1", input: "ACCEPT", output: "ACCEPT", forward: "ACCEPT" };
    const metadata = { name: "outside", namespace: "default", labels: { sdewanPurpose: "edge" } };
    writeDocuments(join(site.files.resources, "zone.yaml"), [
      { apiVersion: "batch.sdewan.akraino.org/v1alpha1", kind: "FirewallZone", metadata, spec: zone },
    ]);
    await twins.start();
    const seenFrom = ({ pod }) => until("a connection", () => connect(pod, beacon.ipv4, 7000));
    t.deepEqual(await Promise.all(twins.gateways.map(seenFrom)), [site.wan("net1").address, "198.51.100.12"]);
    await twins.cut(first);
    await until(
      "the second to use the shared address",
      async () => (await seenFrom(second)) === site.wan("net1").address,
    );
  },
);
