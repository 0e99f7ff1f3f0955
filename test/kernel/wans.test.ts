import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { connect, pings, PingStream, serve, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass, codes, hasProblem, oneSite, writeDocuments } from "../support/lab.ts";
import { bravoResources } from "../support/offline.ts";
import test from "../support/serial.ts";

const track = { targets: [beacon.ipv4] };

async function runningSite(t, settings, shape) {
  const built = await oneSite(t, shape);
  if (settings) built.site.configure(settings);
  await built.site.start();
  await serve(built.internet, 80);
  return { ...built, seenAs: () => connect(built.site.lan.host, beacon.ipv4, 80) };
}

function untilActive(site, wan) {
  return site.until(`${wan} is active`, (status) => activeWan(status) === wan);
}

const interfaceNamed = (status, name) => status.interfaces.find((one) => one.name === name);

for (const fault of ["dropSilently", "loseCarrier"]) {
  test(`LAN traffic is masqueraded, and fails over and back by metric: ${fault}`, async (t) => {
    const { site, seenAs } = await runningSite(t);
    t.is(await seenAs(), site.wan("net1").address);
    const stream = new PingStream(site.lan.host, beacon.ipv4);
    await stream.flows();

    await site.wan("net1")[fault]();
    await untilActive(site, "net2");
    await stream.flows();
    t.is(await seenAs(), site.wan("net2").address);
    t.deepEqual(codes(await site.status()), ["wan-offline"]);

    await site.wan("net1").restore();
    await untilActive(site, "net1");
    await afterPass(site);
    t.is(await seenAs(), site.wan("net1").address);
    const { events } = await site.get("/v1/events");
    t.deepEqual(
      events
        .filter(({ type, object }) => type === "interface" && object === "Interface/net1")
        .map(({ message }) => /is (\w+)/.exec(message)[1])
        .slice(-3),
      ["online", "offline", "online"],
    );
  });
}

test("the lower metric wins whatever the order, and equal metrics share by weight", async (t) => {
  const { site, seenAs } = await runningSite(t, { wans: { net1: { metric: 5, track }, net2: { metric: 2, track } } });
  t.is(await seenAs(), site.wan("net2").address);

  site.configure({ wans: { net1: { metric: 1, weight: 3, track }, net2: { metric: 1, weight: 1, track } } });
  await afterPass(site);
  const sources = await site.lan.host.run("sh", "-c", `for n in $(seq 200); do socat -u TCP:${beacon.ipv4}:80 -; done`);
  const share = sources.split("\n").filter((source) => source === site.wan("net1").address).length / 200;
  // Five standard deviations either side of three quarters.
  t.true(share > 0.59 && share < 0.91, `net1 got ${share}`);
});

test("failed probes do not take a sole uplink out of use", async (t) => {
  const { site, seenAs } = await runningSite(t, { wans: { net1: { track: { targets: ["203.0.113.9"] } } } });
  await site.until("net1 is offline", hasProblem("wan-offline"));
  t.is(await seenAs(), site.wan("net1").address);
});

test("with no WAN left, LAN traffic is refused and does not take the cluster network", async (t) => {
  const { site } = await runningSite(t);
  await site.node.host.ip(`address add ${beacon.ipv4}/32 dev lo`);
  await Promise.all(site.uplinks.map((uplink) => uplink.loseCarrier()));
  await untilActive(site, undefined);
  t.false(await pings(site.lan.host, beacon.ipv4));
  t.true(await pings(site.pod, beacon.ipv4), "the pod's own traffic is left alone");
});

test("the annotation alone makes the WANs, and tracking only their next hops is a warning", async (t) => {
  const { site, seenAs } = await runningSite(t, {});
  t.is(await seenAs(), site.wan("net1").address);
  const status = await site.status();
  t.deepEqual(
    status.interfaces.map(({ role }) => role),
    ["lan", "wan", "wan", "lan"],
  );
  t.deepEqual(codes(status), ["tracking-next-hop", "tracking-next-hop"]);
  await site.wan("net1").dropSilently();
  await untilActive(site, "net2");
});

test("a device or address that appears, changes or goes is followed", async (t) => {
  const { internet, site } = await oneSite(t);
  const seenAs = (address) =>
    until(`traffic to leave as ${address}`, async () => (await connect(site.lan.host, beacon.ipv4, 80)) === address);
  await serve(internet, 80);
  await site.pod.ip("link delete net1");
  await site.start();
  t.like(interfaceNamed(await site.status(), "net1"), { role: "wan", state: "missing", addresses: [] });
  await seenAs(site.wan("net2").address);

  await site.connect(site.wan("net1"));
  await seenAs("192.0.2.2");

  await site.pod.ip("address delete 192.0.2.2/29 dev net1", "address add 192.0.2.5/29 dev net1");
  await seenAs("192.0.2.5");
  const changed = await site.status();
  t.deepEqual(interfaceNamed(changed, "net1").addresses, ["192.0.2.5/29"]);
  t.deepEqual(codes(changed), ["address-differs"]);

  await site.pod.ip("link delete net1");
  await seenAs(site.wan("net2").address);
  await afterPass(site);
  t.deepEqual(codes(await site.status()), ["device-missing", "wan-offline"]);
});

test("a WAN known only by its default route stays a WAN while its link is down", async (t) => {
  const { internet, site } = await oneSite(t);
  await site.pod.ip(`route add default via ${site.wan("net1").nextHop} metric 50`);
  site.annotate([
    { name: "up", interface: "net1" },
    { name: "office", interface: "net3" },
  ]);
  site.configure({});
  await site.start();
  await site.pod.ip("link set net1 down");
  await afterPass(site);
  t.like(interfaceNamed(await site.status(), "net1"), { role: "wan", state: "offline", reason: "the device is down" });
  await site.pod.ip("link set net1 up");
  await serve(internet, 80);
  await untilPings(site.lan.host, beacon.ipv4);
  t.is(await connect(site.lan.host, beacon.ipv4, 80), site.wan("net1").address);
});

test("the kubelet's swap of the ..data link is seen each time", async (t) => {
  const { site } = await oneSite(t);
  const text = readFileSync(site.files.annotations, "utf8");
  const publish = (network) => {
    mkdirSync(join(site.folder, `..${network}`));
    writeFileSync(join(site.folder, `..${network}`, "annotations"), text.replace("office", network));
    symlinkSync(`..${network}`, join(site.folder, "..data_tmp"));
    renameSync(join(site.folder, "..data_tmp"), join(site.folder, "..data"));
  };
  publish("first");
  rmSync(site.files.annotations);
  symlinkSync("..data/annotations", site.files.annotations);
  await site.start();
  for (const network of ["second", "third"]) {
    publish(network);
    t.truthy(await site.until(`net3 is on ${network}`, (status) => interfaceNamed(status, "net3").network === network));
  }
});

test("a WAN gets its ping answered on the same WAN, and reaches neither a LAN, the cluster nor a port", async (t) => {
  const { internet, site } = await oneSite(t);
  await site.pod.sysctl({ "net/ipv4/conf/all/rp_filter": 1 });
  site.configure({ wans: { net1: { track }, net2: { track } }, allowInput: [{ port: 2222 }, { port: 8701 }] });
  await site.start();
  await Promise.all([
    serve(site.pod, 22),
    serve(site.pod, 2222),
    serve(site.lan.host, 22),
    serve(site.node.host, 22),
    serve(internet, 80),
  ]);
  for (const { address } of site.uplinks) {
    await internet.ip(
      ...["192.168.10.0/24", "10.244.0.0/24"].map((subnet) => `route replace ${subnet} via ${address}`),
    );
    t.true(await pings(internet, address, "-I", beacon.ipv4));
    t.truthy(await connect(internet, address, 2222));
    const closed = [
      [address, 22],
      [address, 8701],
      [site.lan.address, 22],
      [site.node.address, 22],
    ];
    t.deepEqual((await Promise.all(closed.map(([to, port]) => connect(internet, to, port)))).filter(Boolean), []);
  }
  t.is(await connect(site.lan.host, beacon.ipv4, 80), site.wan("net1").address);
  t.is(await connect(site.lan.host, site.node.address, 22), undefined);
  t.true(await pings(site.lan.host, site.app.address), "two LANs reach each other");
  t.is(
    await site.node.host.run("curl", "--noproxy", "*", "-sf", `http://${site.addresses.cluster}:8701/healthz`),
    '{"ok":true}',
  );
});

test("a pod with only eth0 and no input at all keeps its probes", async (t) => {
  const { internet, site } = await oneSite(t, { wans: 0 });
  await site.pod.ip("link delete net0", "link delete net3");
  const daemon = site.pod.start(slicegate("run"), {
    env: { SLICEGATE_STATE_DIR: site.files.state, SLICEGATE_CONFIG: "", SLICEGATE_PORT: "tcp://10.96.0.7:8701" },
  });
  const status = await site.until("it is ready", ({ ready }) => ready);
  t.like(status, { interfaces: [], gateways: [], problems: [], implicitUplink: "eth0" });
  const probe = (path) =>
    internet.run(
      "curl",
      "--noproxy",
      "*",
      "-s",
      "-o",
      "/dev/null",
      "-w",
      "%{http_code}",
      `http://${site.wan("eth0").address}:8701${path}`,
    );
  t.deepEqual(await Promise.all(["/healthz", "/readyz", "/v1/status"].map(probe)), ["200", "200", "404"]);
  t.true(await pings(site.pod, beacon.ipv4));
  t.is(await daemon.stop(), 0);
});

test("each address family has its own next hop and fails over", async (t) => {
  const { internet, site } = await oneSite(t, { ipv6: true });
  const targets = [beacon.ipv4, beacon.ipv6];
  site.configure({
    wans: Object.fromEntries(
      site.uplinks.map(({ device, nextHop, ipv6 }) => [
        device,
        { nextHop: [nextHop, ipv6.nextHop], track: { targets } },
      ]),
    ),
  });
  await site.start();
  await serve(internet, 80, undefined, 6);
  const leavesBy = (wan) =>
    until(`IPv6 to leave by WAN ${wan}`, async () =>
      (await connect(site.lan.host, beacon.ipv6, 80))?.startsWith(`[2001:0db8:0001:000${wan}:`),
    );
  await site.until("all four are online", ({ wans }) => wans.length === 4 && wans.every(({ rttMs }) => rttMs > 0));
  await leavesBy(1);
  await site.wan("net1").dropSilently();
  await leavesBy(2);
  await site.until("net1 is offline in both families", ({ wans }) =>
    wans.every(({ device, state }) => device !== "net1" || state === "offline"),
  );
  await afterPass(site);
  t.like(await site.get("/v1/plan"), { inSync: true });
});

test("a next hop that the kernel refuses is reported in its words, and the rest works", async (t) => {
  const ownAddress = "2001:db8:1:1::2";
  const { site, seenAs } = await runningSite(
    t,
    { wans: { net1: { nextHop: ["192.0.2.1", ownAddress], track } } },
    { ipv6: true },
  );
  const { problems } = await site.until("the kernel refused", hasProblem("kernel-refused"));
  t.regex(
    problems.find(({ code }) => code === "kernel-refused").message,
    /add route ::\/0 via 2001:db8:1:1::2 dev net1 .*EINVAL.*the kernel says: Gateway can not be a local address/,
  );
  t.is(await seenAs(), site.wan("net1").address);
});

test("an uplink that the settings leave out is closed and not used, and is no LAN", async (t) => {
  const { internet, site } = await runningSite(t, { wans: { net1: { track } } });
  const status = await site.status();
  t.like(interfaceNamed(status, "net2"), { role: "wan", state: "disabled" });
  t.deepEqual(codes(status), ["wan-unlisted"]);
  await internet.ip(`route add 192.168.10.0/24 via ${site.wan("net2").address}`);
  await Promise.all([serve(site.lan.host, 22), serve(site.pod, 22)]);
  t.deepEqual(await Promise.all([site.lan, site.wan("net2")].map(({ address }) => connect(internet, address, 22))), [
    undefined,
    undefined,
  ]);
});

test("a WAN's mask can be changed by adding its address again", async (t) => {
  const { site, seenAs } = await runningSite(t);
  await site.pod.ip("address add 192.0.2.2/30 dev net1");
  await afterPass(site);
  t.is(await seenAs(), "192.0.2.2");
});

test("a restart neither returns to a dead WAN nor leaves flows on one that died meanwhile", async (t) => {
  const { site } = await runningSite(t);
  const stream = new PingStream(site.lan.host, beacon.ipv4);
  await stream.flows();
  await site.daemon.stop();
  await site.wan("net1").loseCarrier();
  await site.start();
  await stream.flows();

  await site.wan("net1").restore();
  await untilActive(site, "net1");
  await site.wan("net1").dropSilently();
  await untilActive(site, "net2");
  await afterPass(site);
  await site.daemon.stop();
  await site.start();
  await afterPass(site);
  t.notRegex(site.daemon.output, /net1 is online/);
});

test("on a plain host, SSH on a WAN stays open, and a slice reaches no unlisted network", async (t) => {
  const { internet, site } = await oneSite(t);
  writeFileSync(site.files.annotations, "");
  const resources = await bravoResources();
  writeDocuments(join(site.files.resources, "red.yaml"), [
    {
      ...resources.config,
      metadata: { name: "red" },
      spec: { ...resources.config.spec, clusterSubnetCIDR: "10.1.0.0/20" },
    },
  ]);
  site.configure({ wans: { net1: { nextHop: site.wan("net1").nextHop, track } }, lans: ["net0"] });
  await site.start();
  await serve(site.pod, 22);
  t.truthy(await connect(internet, site.wan("net1").address, 22));
  t.deepEqual(
    await Promise.all(
      [beacon.ipv4, site.node.address, site.lan.address].map((address) => pings(site.app.host, address)),
    ),
    [true, false, false],
  );
});
