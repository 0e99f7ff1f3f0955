import { readFileSync } from "node:fs";
import { Capture } from "../../deploy/lab/capture.ts";
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import { pairSites, startSites, untilPaired } from "../../deploy/lab/topology.ts";
import { connect, pings, serve, transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import {
  codes,
  editResources,
  engine,
  newLab,
  processesOfGateway,
  tunnelsOf,
  stoppedSites,
  twoSites,
} from "../support/lab.ts";
import test, { testOnce } from "../support/serial.ts";

test("ping and TCP pass both ways between apps beyond the first /24, with their own addresses", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  for (const [from, to] of [
    [alpha, bravo],
    [bravo, alpha],
  ]) {
    t.regex(to.app.address, /^10\.1\.(9|25)\./);
    t.true(await pings(from.app.host, to.app.address));
    t.true(await transfersWhole(from.app.host, to.app));
    await serve(to.app.host, 80);
    t.is(await connect(from.app.host, to.app.address, 80), from.app.address);
    t.is(
      await connect(from.pod, to.app.address, 80),
      from.addresses.slice,
      "the gateway's own traffic takes the tunnel",
    );
  }

  const status = await alpha.status();
  t.like(status, {
    cluster: "alpha",
    ready: true,
    problems: [],
    slices: [{ name: "red", interface: "net0", appPods: [] }],
  });
  t.like(status.interfaces[1], {
    name: "net1",
    network: "provider-net1",
    role: "wan",
    addresses: ["192.0.2.2/29"],
    state: "online",
  });
  t.like(status.gateways[0], { name: "red-alpha-bravo", slice: "red", role: "Server", state: "up" });
  t.like(status.gateways[0].paths, [
    { id: 0, wan: "net1", state: "up", active: true, engine, cipher: "AES-256-GCM" },
    { id: 1, wan: "net2", state: "up", active: false, engine, cipher: "AES-256-GCM" },
  ]);
  t.true(status.gateways[0].paths[0].rttMs > 0);
  t.regex(await alpha.cli("status").succeeds(), /red-alpha-bravo +Server +10\.1\.16\.0\/20 +up +0: up, active +net1/);
  await alpha.until(
    "the path has counted the transfers",
    ({ gateways }) => gateways[0].paths[0].receivedBytes > 2_000_000,
  );
});

test("each end clamps the MSS in both directions", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  await serve(alpha.app.host, 80);
  const syns = "tcp[tcpflags] & tcp-syn != 0";
  const [sent, delivered] = [
    await Capture.start(bravo.pod, "slg1", syns),
    await Capture.start(bravo.app.host, "eth0", syns),
  ];
  // With alpha's filter gone and its daemon paused, whatever is clamped is bravo's work.
  alpha.daemon.signal("SIGSTOP");
  await alpha.pod.nft("flush chain inet slicegate arrive", "flush chain inet slicegate leave");
  await connect(bravo.app.host, alpha.app.address, 80);
  await until("the handshake", () => sent.packets.length >= 2 && delivered.packets.length >= 2);

  const mssOf = (capture, source) => capture.packets.find((packet) => packet.source === source).bytes.readUInt16BE(42);
  t.deepEqual([mssOf(delivered, bravo.app.address), mssOf(sent, bravo.app.address)], [1460, 1260]);
  t.deepEqual([mssOf(sent, alpha.app.address), mssOf(delivered, alpha.app.address)], [1460, 1260]);
});

test("three sites with the same tunnel addresses all reach each other", async (t) => {
  const lab = newLab(t);
  const internet = await buildInternet(lab);
  const sites = await Promise.all(
    ["alpha", "bravo", "charlie"].map((name, index) => Site.build(internet, name, index)),
  );
  await pairSites(lab, sites);
  await startSites(...sites);
  t.deepEqual(
    (await sites[1].status()).gateways.map(({ role }) => role),
    ["Client", "Server"],
  );
  for (const from of sites) {
    for (const to of sites.filter((site) => site !== from))
      t.true(await pings(from.app.host, to.app.address), `${from.name} to ${to.name}`);
  }
});

test("a TCP gateway carries traffic, and dials again over the other WAN", async (t) => {
  const { alpha, bravo } = await twoSites(t, ["--protocol", "tcp"]);
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  await bravo.wan("net1").dropSilently();
  await bravo.until("both paths are on net2", ({ gateways }) =>
    gateways[0].paths.every(({ wan, state }) => wan === "net2" && state === "up"),
  );
  t.true(await untilPings(bravo.app.host, alpha.app.address));
});

test("the slice moves to its second path when the server's first WAN goes silent", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  await alpha.wan("net1").dropSilently();
  for (const site of [alpha, bravo]) {
    const { gateways } = await site.until("path 1 is active", (status) => status.gateways[0].paths[1].active);
    t.is(gateways[0].state, "degraded");
  }
  t.true(await transfersWhole(bravo.app.host, alpha.app));
});

test("a pod with only eth0 and its slice tunnels by the default route, and keeps its probes", async (t) => {
  const { internet, alpha, bravo } = await twoSites(t, ["--ceiling-kbps", "20000"], { wans: 0 });
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  const status = await bravo.status();
  t.deepEqual(codes(status), ["no-wan"]);
  t.is(status.gateways[0].paths[0].wan, "eth0");
  t.is(
    await internet.run("curl", "--noproxy", "*", "-sf", `http://${bravo.wan("eth0").address}:8701/readyz`),
    '{"ready":true}',
  );

  // The way back exists, so only the gateway can be what stops these.
  await internet.ip(
    ...["192.168.11.0/24", "10.1.16.0/20"].map((subnet) => `route add ${subnet} via ${bravo.wan("eth0").address}`),
  );
  t.false(await pings(bravo.lan.host, beacon.ipv4));
  t.false(await pings(bravo.app.host, beacon.ipv4));
  t.false(await pings(internet, bravo.lan.address));
});

testOnce("a server with no ports chooses two and keeps them, while its client waits and says for what", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  const setPorts = (site, end, nodePorts) =>
    editResources(site, "WorkerSliceGateway", ({ spec }) =>
      Object.assign(spec[end], { nodePort: undefined, nodePorts }),
    );
  setPorts(alpha, "localGatewayConfig", undefined);
  setPorts(bravo, "remoteGatewayConfig", undefined);
  await Promise.all([alpha.start(), bravo.start()]);
  t.like((await bravo.status()).gateways[0], { state: "pending", paths: [] });
  t.regex((await bravo.status()).gateways[0].reason, /waiting for the server's ports/);

  const ports = (await alpha.status()).gateways[0].paths.map(({ port }) => port);
  t.is(new Set(ports).size, 2);
  await alpha.daemon.stop();
  await alpha.start();
  setPorts(bravo, "remoteGatewayConfig", ports);
  await untilPaired(alpha, bravo);
  t.true(await pings(bravo.app.host, alpha.app.address));
});

test("OpenVPN runs as nobody, and is started again when it is killed", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  for (const site of [alpha, bravo]) {
    const pids = tunnelsOf(site.daemon);
    t.is(pids.length, processesOfGateway);
    for (const pid of pids) t.regex(readFileSync(`/proc/${pid}/status`, "utf8"), /^Uid:\t65534\t65534/m);
  }
  const killed = tunnelsOf(bravo.daemon);
  for (const pid of killed) process.kill(pid, "SIGKILL");
  await until(
    "new processes",
    () => tunnelsOf(bravo.daemon).filter((pid) => !killed.includes(pid)).length === processesOfGateway,
  );
  await bravo.untilGatewaysUp();
  t.true(await untilPings(bravo.app.host, alpha.app.address));
});

test("a server whose certificate has another name is refused, and status says why", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  editResources(
    bravo,
    "WorkerSliceGateway",
    ({ spec }) => (spec.remoteGatewayConfig.gatewayName = "red-charlie-bravo"),
  );
  await alpha.start();
  await bravo.start();
  const wrongName = { openvpn: /X509NAME/, builtin: /is not for red-charlie-bravo/ }[engine];
  const { gateways } = await bravo.until("the name is wrong", (status) => wrongName.test(status.gateways[0].reason));
  t.is(gateways[0].state, "down");
  t.false(await pings(bravo.app.host, alpha.app.address));
});

testOnce("a slice is reached through a slice router, and a daemon can be limited to other slices", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  const [router, app] = await Promise.all([lab.host("router"), lab.host("routed-app")]);
  await alpha.pod.ip("link delete net0");
  await lab.link(
    { host: alpha.pod, device: "nsm0", addresses: ["172.16.9.1/30"] },
    { host: router, device: "up0", addresses: ["172.16.9.2/30"] },
  );
  await lab.link(
    { host: router, device: "down0", addresses: ["10.1.7.1/24"] },
    { host: app, device: "eth0", addresses: ["10.1.7.10/24"] },
  );
  await Promise.all([
    router.sysctl({ "net/ipv4/ip_forward": 1 }),
    router.ip("route add default via 172.16.9.1"),
    app.ip("route add default via 10.1.7.1"),
  ]);
  alpha.annotate(
    alpha.uplinks.map(({ device, nextHop }) => ({ name: device, interface: device, gwipaddress: nextHop })),
  );
  alpha.configure({ slices: { red: { interface: "nsm0", via: "172.16.9.2" } } });
  await startSites(alpha, bravo);
  t.true(await transfersWhole(bravo.app.host, { host: app, address: "10.1.7.10" }));
  t.like(await alpha.get("/v1/plan"), { inSync: true });

  bravo.configure({ onlySlices: ["blue"] });
  await bravo.until("red is another daemon's", ({ gateways, slices }) => gateways.length + slices.length === 0);
  await until("its tunnels to end", () => tunnelsOf(bravo.daemon).length === 0);
});
