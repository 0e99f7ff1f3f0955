// Shared LANs, routes, transit, allow and exits, on one lab. Each test sets the options that it needs, live.
import { readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { Capture } from "../../deploy/lab/capture.ts";
import { Lab } from "../../deploy/lab/lab.ts";
import { startSites, untilPaired } from "../../deploy/lab/topology.ts";
import { connect, pings, serve, transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { buildChain, explain, gatewayTo, separate, setOptions, tryCalls, writeOptions } from "../support/chain.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { afterPass, codes, editResources, engine, hasProblem, tunnelsOf } from "../support/lab.ts";
import test, { testOnce } from "../support/serial.ts";
import { watchDevice } from "../support/wire.ts";

const lab = new Lab();
const { internet, sites, cloud, east, west, web } = await buildChain(lab);
const shares = {
  east: [{ subnet: "192.168.1.0/24", as: "10.1.17.0/24" }],
  west: [{ subnet: "192.168.1.0/24", as: "10.1.33.0/24" }],
};
/** The shops' LAN hosts, as their peers see them. */
const [eastTill, westTill] = ["10.1.17.10", "10.1.33.10"];
const cloudLan = "192.168.10.0/24";

test.after.always(() => lab.close());
test.before(async () => {
  const hosts = [
    internet,
    cloud.pod,
    east.pod,
    cloud.node.host,
    ...sites.flatMap(({ app, lan }) => [app.host, lan.host]),
  ];
  await Promise.all([...hosts.map((host) => serve(host, 80)), serve(cloud.app.host, 5432), startSites(...sites)]);
});

/** Sets all three sites' options. The shops share their LANs unless told otherwise. */
function setAll(options = {}) {
  const defaults = { cloud: { allowAll: true }, east: { share: shares.east }, west: { share: shares.west } };
  const ofSite = ({ name }) => {
    const merged = { ...defaults[name], ...options[name] };
    return merged.allow ? { ...merged, allowAll: false } : merged;
  };
  return Promise.all(sites.map((site) => setOptions(site, ofSite(site), { policies: {}, rules: [] })));
}

/** Sends one IP packet of a protocol that has no ports, from any source. */
function sendRaw(host, to, text, source) {
  const from = source ? `,bind=${source},transparent` : "";
  return host.start(["socat", "-u", "-", `IP4-SENDTO:${to}:253${from}`], { input: text }).succeeds();
}

const sliceOf = async (site) => (await site.status()).slices[0];
const processes = () => sites.map(({ daemon }) => tunnelsOf(daemon).sort());

test("two shops on one range are mapped one to one, both ways, for every protocol, and stay LANs", async (t) => {
  const before = processes();
  await setAll();
  t.deepEqual(
    await tryCalls(t, east, {
      toCloud: [east.lan.host, cloud.app.address, 80, east.lan.address],
      fromCloud: [cloud.app.host, eastTill, 80, cloud.app.address],
      toShop: [east.lan.host, westTill, 80, east.lan.address],
      internet: [east.lan.host, web.address, 80, east.lan.address],
      gateway: [cloud.app.host, "10.1.17.1", 80, cloud.app.address],
      ownAttachment: [east.lan.host, east.app.address, 80, east.lan.address],
    }),
    {
      toCloud: eastTill,
      fromCloud: cloud.app.address,
      toShop: eastTill,
      internet: east.wan("net1").address,
      gateway: undefined,
      ownAttachment: undefined,
    },
  );
  t.true(await pings(cloud.app.host, "10.1.17.1"));
  t.true(await pings(cloud.app.host, westTill, "-s", "4000"), "in fragments");
  t.true(await transfersWhole(east.lan.host, { host: west.lan.host, address: westTill }));

  const capture = await Capture.start(west.lan.host, "eth0", "ip proto 253");
  await sendRaw(east.lan.host, westTill, "no ports");
  await until("the packet", () => capture.packets.length > 0);
  t.like((await capture.stop())[0], { source: eastTill, destination: west.lan.address });
  // A socket hears of an ICMP error only if the packet that it quotes is translated too.
  const closed = east.lan.host.start(["socat", "-t", "5", "-", `UDP4:${westTill}:7`], { input: "anyone?" });
  await closed.prints(/Connection refused/);

  const flow = await Capture.start(cloud.app.host, "eth0", "icmp and src 10.1.18.10");
  const ping = east.lan.host.start(["ping", "-n", "-i", "0.05", cloud.app.address]);
  await ping.prints(/bytes from/);
  await setOptions(east, { share: [{ subnet: "192.168.1.0/24", as: "10.1.18.0/24" }] });
  await until("a running flow to take the new map", () => flow.packets.length > 0);
  await Promise.all([ping.stop(), flow.stop()]);
  t.deepEqual(processes(), before, "no tunnel was restarted");
});

test("a LAN is carried as it is to peers that list it under routes, and an edit there loses no packet", async (t) => {
  await setAll({ cloud: { share: [{ subnet: cloudLan }] } });
  t.false(await pings(cloud.lan.host, eastTill), "the peer does not list it");
  const flow = await udpFlow(west.app.host, east.app, { intervalMs: 5 });
  const before = processes();
  // East is the server of this gateway, and the client of the other.
  await west.pod.ip("address add 172.21.0.1/24 dev net3");
  await west.lan.host.ip("address add 172.21.0.10/24 dev eth0");
  await setOptions(west, { share: [...shares.west, { subnet: "172.21.0.0/16" }] });
  await setOptions(east, {
    share: shares.east,
    routes: { cloud: [cloudLan], west: ["172.20.0.0/16", "172.21.0.0/16"] },
  });
  await untilPings(east.app.host, "172.21.0.10");
  await untilPaired(east, west);
  t.deepEqual(
    await tryCalls(t, east, {
      there: [east.lan.host, cloud.lan.address, 80, east.lan.address],
      back: [cloud.lan.host, eastTill, 80, cloud.lan.address],
      behindClient: [east.app.host, "172.21.0.10", 80, east.app.address],
    }),
    { there: eastTill, back: cloud.lan.address, behindClient: east.app.address },
  );
  t.like(await flow.stop(), { lost: 0 });
  const restarted = processes().map((pids, index) => pids.filter((pid) => !before[index].includes(pid)).length);
  t.deepEqual(restarted, engine === "builtin" ? [0, 0, 0] : [0, 2, 0], "only an OpenVPN server needs a restart");
  t.deepEqual(gatewayTo(await east.status(), cloud).allowedSources, ["10.1.0.0/20", cloudLan]);

  await setOptions(east, { share: shares.east, routes: { cloud: ["10.244.0.0/16"] } });
  const { problems } = await east.status();
  t.regex(problems[0].message, /settings\.yaml:\d+: slices\.red\.routes\.cloud\[0\]: .* eth0\..* last good version/);
  t.true(await pings(east.lan.host, cloud.lan.address), "what ran keeps running");

  await setOptions(east, { share: shares.east });
  t.deepEqual([...new Set(codes(await east.status()))], ["device-closed"]);
  t.like(await explain(east, east.lan.address, cloud.lan.address), { outcome: "unreachable" });
  await setOptions(east, { share: shares.east }, { release: ["net0", "net3"] });
  await setOptions(east, { share: shares.east }, { release: [] });
  t.like(await explain(east, east.lan.address, cloud.lan.address), { outcome: "wan" });
  t.deepEqual(codes(await east.status()), []);
});

test("the relay takes over at both ends while a direct gateway is down, and no spoke passes for another", async (t) => {
  // One shop names the relay in its settings, and the other has upstream's flag.
  editResources(west, "WorkerSliceGateway", ({ spec }) => {
    spec.routeEntireSliceSubnet = spec.remoteGatewayConfig.clusterName === "cloud";
  });
  await setAll({ east: { relay: "cloud" } });
  await east.until("its relay carries no transit", hasProblem("peer-refuses"));
  const allow = [{ from: "east", to: "west" }];
  await setOptions(cloud, { transit: true, allow });
  await east.until("all is well", ({ problems }) => problems.length === 0);
  const hops = async () => {
    const reply = await east.lan.host.run("ping", "-n", "-c", "1", "-w", "5", "-i", "0.2", westTill);
    return 64 - Number(/ttl=(\d+)/.exec(reply)[1]);
  };
  t.is(await hops(), 2, "the direct gateway is preferred");

  const flow = await tcpFlow(east.lan.host, { ...west.lan, port: 7300, dialled: [westTill, 7300] });
  const rejoin = await separate(internet, east, west);
  await Promise.all([
    east.until("it uses the relay", (status) => gatewayTo(status, west).via === "cloud"),
    west.until("it uses the relay", (status) => gatewayTo(status, east).via === "cloud"),
  ]);
  await flow.flows();
  t.is(await hops(), 3);
  t.like(await explain(east, east.lan.address, westTill), { outcome: "slice", gateway: "red-east-cloud" });
  t.deepEqual(
    await tryCalls(t, cloud, {
      allowed: [east.lan.host, westTill, 80, eastTill],
      refused: [west.lan.host, eastTill, 80, westTill],
    }),
    { allowed: eastTill, refused: undefined },
  );

  await cloud.wan("net1").dropSilently();
  await cloud.until("it is on net2", ({ gateways }) =>
    gateways.every(({ paths }) => paths.some(({ active, state, wan }) => active && state === "up" && wan === "net2")),
  );
  await flow.flows();
  await cloud.wan("net1").restore();

  // East's gateway writes into its tunnel directly, as one with no filter would.
  await setOptions(cloud, { transit: true, allowAll: true });
  const capture = await Capture.start(west.app.host, "eth0", "ip proto 253");
  const forge = `table ip forge { chain last { type filter hook postrouting priority 300; ip protocol 253 ip length 26 ip saddr set ${cloud.app.address}; }; }`;
  await east.pod.nft(forge);
  await sendRaw(east.app.host, west.app.address, "forged");
  await sendRaw(cloud.app.host, west.app.address, "from the relay's own site", east.app.address);
  await sendRaw(east.app.host, west.app.address, "the honest one");
  await until("the honest packet", () => capture.packets.length > 0);
  t.true(await pings(cloud.app.host, west.app.address), "by now the forged ones would have come too");
  t.deepEqual(
    (await capture.stop()).map(({ source }) => source),
    [east.app.address],
  );
  await east.pod.nft("delete table ip forge");

  await rejoin();
  await until("the direct gateway to return", async () => (await hops()) === 2);
  t.like(await flow.stop(), { whole: true });
});

test("relays that name each other form no loop, and a client can be the relay", async (t) => {
  await setAll({
    cloud: { transit: true, relay: "east" },
    east: { transit: true, relay: "west" },
    west: { transit: true, relay: "cloud" },
  });
  const nowhere = "10.1.200.1";
  const captures = await Promise.all(sites.map(({ pod }) => Capture.start(pod, "any", `dst ${nowhere}`)));
  await until("the packet to reach the relay", async () => {
    await sendRaw(cloud.app.host, nowhere, "round and round");
    return captures[1].packets.length > 0;
  });
  t.true(await pings(east.app.host, west.app.address));
  t.is((await captures[2].stop()).length, 0, "it went no further");
  await Promise.all(captures.slice(0, 2).map((capture) => capture.stop()));
  t.regex((await explain(east, cloud.app.address, nowhere)).steps.at(-1), /no packet passes two relays/);

  await setOptions(west, { relay: "east" });
  const rejoin = await separate(internet, cloud, west);
  await cloud.until("it uses the relay", (status) => gatewayTo(status, west).via === "east");
  await untilPings(cloud.app.host, west.app.address);
  await rejoin();
  editResources(west, "WorkerSliceGateway", ({ spec }) => delete spec.routeEntireSliceSubnet);
  await cloud.until("it is direct again", (status) => !gatewayTo(status, west).via);
});

testOnce("allow admits only what it lists, counts the rest, and ends what it no longer lists", async (t) => {
  await setAll({ cloud: { share: [{ subnet: cloudLan, as: "10.1.1.0/24" }] } });
  const expose = [{ address: "10.1.0.200", port: 81, to: `${cloud.node.address}:80` }];
  const base = { share: [{ subnet: cloudLan, as: "10.1.1.0/24" }], expose };
  const calls = {
    database: [east.lan.host, cloud.app.address, 5432, eastTill],
    web: [east.lan.host, cloud.app.address, 80, eastTill],
    otherShop: [west.lan.host, cloud.app.address, 5432, westTill],
    shared: [west.app.host, "10.1.1.10", 80, west.app.address],
    exposed: [east.app.host, "10.1.0.200", 81, east.app.address],
    gateway: [east.lan.host, cloud.addresses.slice, 80, eastTill],
    gatewayOnLan: [east.lan.host, "10.1.1.1", 80, eastTill],
    outward: [cloud.app.host, eastTill, 80, cloud.app.address],
  };
  const openWith = async (options) => {
    await setOptions(cloud, { ...base, ...options });
    return Object.entries(await tryCalls(t, cloud, calls)).flatMap(([name, answer]) => (answer ? name : []));
  };
  const database = { from: "east", to: cloud.app.address, protocol: "tcp", port: "5000:6000" };
  t.deepEqual(await openWith({ allow: [database] }), ["database", "outward"]);
  const { refusedPackets } = await sliceOf(cloud);
  t.true(refusedPackets >= 6);
  t.deepEqual(await openWith({ allow: [{ from: ["east", "10.1.41.0/24"], to: "10.1.0.0/20", port: [80, 81] }] }), [
    "web",
    "shared",
    "exposed",
    "outward",
  ]);
  t.true((await sliceOf(cloud)).refusedPackets > refusedPackets, "the count goes on over an edit");
  const managed = ["gateway", "gatewayOnLan", "outward"];
  t.deepEqual(await openWith({ allow: [{ from: "10.1.17.0/24", to: "gateway", port: [80, 8701] }] }), managed);
  const script = `fetch("http://${cloud.addresses.slice}:8701/metrics").then((answer) => answer.text()).then(console.log)`;
  const scrape = await east.lan.host.run(process.execPath, "-e", script);
  t.regex(scrape, /^slicegate_slice_refused_packets_total\{slice="red"\} [1-9]/m);
  t.deepEqual(await openWith({}), managed, "removing the list opens nothing");
  t.true(codes(await cloud.status()).includes("allow-removed"));
  t.regex(await cloud.cli("status").succeeds(), /red +allow +1 entry/);

  // Each server streams and hears nothing back but ACKs, so only a check of the replies can end these.
  const stream = "while echo more; do sleep 0.02; done";
  await Promise.all([7001, 7002].map((port) => serve(cloud.app.host, port, stream)));
  await serve(east.lan.host, 7003, stream);
  await setOptions(cloud, { allowAll: true });
  const open = (host, address, port) => host.start(["socat", "-u", `TCP:${address}:${port}`, "-"]);
  const [kept, ended] = [7001, 7002].map((port) => open(east.lan.host, cloud.app.address, port));
  await Promise.all([kept, ended].map((client) => client.prints(/more/)));
  const grows = async (client) => {
    const { length } = client.stdout;
    await until("more of a stream", () => client.stdout.length > length + 100);
  };
  await setOptions(cloud, { allow: [{ from: "east", to: cloud.app.address, port: [7001, 7002] }] });
  const outward = open(cloud.app.host, eastTill, 7003);
  await Promise.all([kept, ended, outward].map(grows));
  await setOptions(cloud, { allow: [{ from: "east", to: cloud.app.address, port: 7001 }] });
  await grows(kept);
  const { length } = ended.stdout;
  await Promise.all([kept, outward].map(grows));
  t.is(ended.stdout.length, length);
  await Promise.all([kept, ended, outward].map((client) => client.stop()));
});

test("a policy sends the Internet through a peer's exit, which refuses what is private, and falls back", async (t) => {
  await setAll();
  const members = [
    { slice: "red", peer: "cloud" },
    { wan: "net1", metric: 2 },
  ];
  const routing = { policies: { inspected: { members } }, rules: [{ policy: "inspected" }] };
  await Promise.all([setOptions(east, { share: shares.east }, routing), setOptions(west, {}, routing)]);
  await east.until("its peer is no exit", hasProblem("peer-refuses"));
  const seenAs = (site) => connect(site.lan.host, web.address, 80);
  t.is(await seenAs(east), east.wan("net1").address);

  await setOptions(cloud, { exit: true, allowAll: true });
  const untilUses = (site, name) =>
    site.until(`its policy uses ${name}`, ({ policies }) =>
      policies[0].members.some(({ wan, percent }) => wan === name && percent === 100),
    );
  await Promise.all([east, west].map((site) => untilUses(site, "red/cloud")));
  await afterPass(east);
  const exit = (await cloud.until("it is on net1", ({ wans }) => wans[0].active)) && cloud.wan("net1").address;
  await Promise.all(
    ["100.64.0.1", "169.254.7.7", "172.31.0.1"].map((address) => internet.ip(`address add ${address}/32 dev lo`)),
  );
  const calls = {
    shared: [east.lan.host, web.address, 80, eastTill],
    attachment: [east.app.host, web.address, 80, east.app.address],
    unshared: [west.lan.host, web.address, 80, west.addresses.slice],
    private: [east.lan.host, "172.31.0.1", 80, eastTill],
    carrier: [east.lan.host, "100.64.0.1", 80, eastTill],
    linkLocal: [east.lan.host, "169.254.7.7", 80, eastTill],
    lan: [west.lan.host, cloud.lan.address, 80, west.addresses.slice],
    own: [west.lan.host, exit, 80, west.addresses.slice],
  };
  const open = async () =>
    Object.fromEntries(Object.entries(await tryCalls(t, cloud, calls)).filter(([, answer]) => answer));
  t.deepEqual(await open(), { shared: exit, attachment: exit, unshared: exit });
  t.like(await explain(east, east.lan.address, web.address), { outcome: "slice", gateway: "red-east-cloud" });
  t.true(await transfersWhole(west.lan.host, web));
  const forward = `table ip other { chain in { type nat hook prerouting priority -110; tcp dport 8080 dnat to ${cloud.lan.address}:80; }; }`;
  await cloud.pod.nft(forward);
  t.is(await connect(west.lan.host, web.address, 8080), undefined, "no port forward leads round the refusals");
  const expired = west.lan.host.start(["ping", "-n", "-c", "1", "-t", "2", web.address]);
  await expired.prints(/Time to live exceeded/);

  const listed = { from: "west", to: [cloudLan, exit], port: 80 };
  await setOptions(cloud, { exit: true, allow: [{ from: "10.1.17.0/24", to: "0.0.0.0/0" }, listed] });
  t.deepEqual(await open(), { shared: exit, lan: cloud.addresses.lan, own: west.addresses.slice });

  const flow = await udpFlow(east.lan.host, web, { intervalMs: 5 });
  await east.wan("net1").dropSilently();
  await east.until("its gateway is on net2", (status) =>
    gatewayTo(status, cloud).paths.some(({ active, wan }) => active && wan === "net2"),
  );
  await flow.flows();
  t.is(await seenAs(east), exit);
  await east.wan("net1").restore();
  const rejoin = await separate(internet, east, cloud);
  await untilUses(east, "net1");
  await flow.flows();
  t.is(await seenAs(east), east.wan("net1").address);
  await rejoin();
  await untilUses(east, "red/cloud");
  await flow.stop();
});

testOnce("a LAN's traffic for a peer's exit stays off the default route without nftables, or routes", async (t) => {
  await setAll({ cloud: { exit: true } });
  const policies = { inspected: { members: [{ slice: "red", peer: "cloud" }] } };
  const rules = [{ source: "192.168.1.0/24", policy: "inspected" }];
  await setOptions(east, { share: shares.east }, { policies, rules });
  await untilPings(east.lan.host, web.address);

  // No policy steers this connection, and only the default route leads back to its source.
  const far = "198.18.0.1";
  await east.node.host.ip(`address add ${far}/32 dev lo`, `route add 192.168.1.0/24 via ${east.addresses.cluster}`);
  await east.pod.run("sh", "-c", "echo 2 > /proc/sys/net/ipv4/conf/eth0/rp_filter");
  t.true(await pings(east.node.host, east.lan.address, "-I", far), "what has no WAN still passes");
  t.like(await explain(east, far, east.lan.address, 80, "&interface=eth0"), { outcome: "routed" });

  const flow = await udpFlow(east.lan.host, { ...web, port: 7400 }, { intervalMs: 5, lingerMs: 0 });
  const filter = "udp dst port 7400";
  const leakedSources = async () => {
    const watches = await Promise.all([
      ...east.uplinks.map(({ providerDevice, address }) => watchDevice(internet, providerDevice, address, filter)),
      watchDevice(east.node.host, "eth0", east.addresses.cluster, filter),
    ]);
    const sent = await Capture.start(east.pod, "net3", filter);
    await until("the flow to send more", () => sent.packets.length > 5);
    const [, ...seen] = await Promise.all([sent.stop(), ...watches.map((watch) => watch.finish())]);
    return [...new Set(seen.flat().map(({ source }) => source))];
  };
  east.daemon.signal("SIGSTOP");
  t.teardown(() => east.daemon.signal("SIGCONT"));
  const table = await east.pod.run("nft", "list", "table", "inet", "slicegate");
  const found = {};
  await east.pod.nft("flush ruleset");
  found.noFilter = await leakedSources();
  // Any NAT chain makes the kernel translate open connections again, as it does while a repair is being prepared.
  await east.pod.nft("table ip other { chain out { type nat hook postrouting priority 0; oif lo masquerade; }; }");
  found.onlyNat = await leakedSources();
  t.true(await pings(east.pod, east.lan.address), "the host still reaches its LAN");
  await east.pod.start(["nft", "-f", "-"], { input: `delete table ip other\n${table}` }).succeeds();
  await east.pod.ip("route flush table all protocol 83");
  found.noRoutes = await leakedSources();
  await east.pod.ip("rule flush protocol 83");
  found.noRules = await leakedSources();
  await east.pod.nft("flush ruleset");
  found.nothing = await leakedSources();
  t.deepEqual(found, { noFilter: [], onlyNat: [], noRoutes: [], noRules: [], nothing: [east.lan.address] });

  east.daemon.signal("SIGCONT");
  await flow.flows();
  await flow.stop();
});

testOnce("a shared LAN's traffic for the slice never leaves in clear text, whatever goes away", async (t) => {
  await setAll({ cloud: { share: [{ subnet: cloudLan }] }, east: { routes: { cloud: [cloudLan] } } });
  // With no attachment, only the shared LAN can keep the slice's subnet closed.
  const annotations = readFileSync(east.files.annotations, "utf8");
  east.annotate(JSON.parse(JSON.parse(annotations.slice(annotations.indexOf("=") + 1))).interface.slice(1));
  await east.pod.ip("link delete net0");
  await afterPass(east);
  await untilPings(east.lan.host, cloud.lan.address);
  t.true(await pings(east.pod, cloud.app.address), "the gateway speaks from its address on the LAN");

  const leaks = async () => {
    const filter = `dst net 10.1.0.0/16 or dst net ${cloudLan}`;
    const watches = await Promise.all([
      ...east.uplinks.map(({ providerDevice, address }) => watchDevice(internet, providerDevice, address, filter)),
      watchDevice(east.node.host, "eth0", east.addresses.cluster, filter),
    ]);
    for (const address of [cloud.app.address, cloud.lan.address]) await sendRaw(east.lan.host, address, "secret");
    return (await Promise.all(watches.map((watch) => watch.finish()))).flat().length;
  };
  const withoutEachGuard = async () => {
    east.daemon.signal("SIGSTOP");
    const [table, rules] = await Promise.all([
      east.pod.run("nft", "list", "table", "inet", "slicegate"),
      east.pod.run("ip", "rule"),
    ]);
    await east.pod.nft("delete table inet slicegate");
    const found = [await leaks()];
    const closing = rules.match(/^21390:/gm).map(() => "rule delete priority 21390");
    await east.pod.ip(...closing);
    found.push(await leaks());
    await east.pod.start(["nft", "-f", "-"], { input: table }).succeeds();
    found.push(await leaks());
    east.daemon.signal("SIGCONT");
    await afterPass(east);
    return found;
  };
  t.deepEqual(await withoutEachGuard(), [0, 2, 0], "either guard is enough, and without both it leaks");

  const file = join(east.files.resources, "red.yaml");
  renameSync(file, join(east.folder, "red.yaml"));
  writeOptions(east, {});
  await east.until("the slice has gone", ({ slices }) => slices.length === 0);
  await east.daemon.stop();
  await east.start();
  t.deepEqual(await withoutEachGuard(), [0, 2, 0]);
  t.true(await pings(east.lan.host, web.address), "it is still a LAN");
  t.true(codes(await east.status()).includes("device-closed"));
});
