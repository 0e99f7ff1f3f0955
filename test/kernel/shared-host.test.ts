// A plain host that has other work: guests, containers and traffic of its own.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { connect, pings, serve, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass, codes, kernelState, oneSite, writeDocuments } from "../support/lab.ts";
import { callAll, openFlow, serveMirror } from "../support/multi-wan.ts";
import { sdewan } from "../support/offline.ts";
import { plainHost, track, untilActive } from "../support/plain-host.ts";
import test from "../support/serial.ts";

const forwarding = { "net/ipv4/ip_forward": 1 };
const asDockerDoes = (subnet) =>
  `table ip docker { chain out { type nat hook postrouting priority 100; ip saddr ${subnet} oifname != "eth0" masquerade; }; }`;

/** Which of the ways between the devices with no role, the LAN and the WAN are open. */
async function openWays({ internet, site }) {
  const { node, app, lan } = site;
  const ways = {
    "other to other": [node.host, app.address],
    "other to LAN": [node.host, lan.address],
    "LAN to other": [lan.host, node.address],
    "other to WAN": [node.host, beacon.ipv4],
    "WAN to other": [internet, node.address],
    "WAN to LAN": [internet, lan.address],
    "LAN to WAN": [lan.host, beacon.ipv4],
  };
  const results = await Promise.all(Object.values(ways).map(([from, to]) => pings(from, to)));
  return Object.keys(ways).filter((_, index) => results[index]);
}

async function routedHost(t) {
  const built = await plainHost(t);
  const { address } = built.site.wan("net1");
  await built.internet.ip(
    ...["10.244.0.0/24", "192.168.10.0/24"].map((subnet) => `route add ${subnet} via ${address}`),
  );
  return built;
}

async function restartWithoutState(site) {
  await site.daemon.stop();
  rmSync(site.files.state, { recursive: true });
  await site.start();
}

test("a host that forwarded goes on doing so for devices with no role, untranslated, and only its LAN is closed", async (t) => {
  const built = await routedHost(t);
  const { internet, site } = built;
  await Promise.all([site.pod.sysctl(forwarding), serve(internet, 80)]);
  const before = await openWays(built);
  t.is(before.length, 7);
  const expected = before.filter((way) => way !== "WAN to LAN");
  await site.start();
  t.deepEqual(await openWays(built), expected);
  t.is(await connect(site.node.host, beacon.ipv4, 80), site.node.address);
  await restartWithoutState(site);
  t.deepEqual(await openWays(built), expected);

  built.configure({ lans: ["net33"] });
  await afterPass(site);
  t.false(await pings(internet, site.lan.address), "a slip in lans opens no LAN");
  built.configure({ lans: [], release: ["net3"] });
  await afterPass(site);
  t.true(await pings(internet, site.lan.address));

  await site.daemon.stop();
  await site.cli("cleanup", "--state-dir", site.files.state).succeeds();
  await site.pod.sysctl({ "net/ipv4/ip_forward": 0, "net/ipv4/conf/eth0/forwarding": 1 });
  await site.start();
  t.deepEqual([await pings(site.node.host, beacon.ipv4), await pings(internet, site.node.address)], [true, false]);
});

test("a host that did not forward opens nothing for devices with no role, until the settings or a NAT ask for it", async (t) => {
  const built = await routedHost(t);
  const { site, configure } = built;
  await site.start();
  t.deepEqual(codes(await site.status()), []);
  t.deepEqual(await openWays(built), ["LAN to WAN"]);
  await afterPass(site);
  t.deepEqual(codes(await site.status()), ["forwarding-refused"]);
  t.like(await site.get(`/v1/explain?source=${site.node.address}&destination=${site.app.address}`), {
    outcome: "dropped",
  });
  await restartWithoutState(site);
  await site.pod.nft(asDockerDoes('10.244.0.0/24 oifname "net1"'));
  t.deepEqual(await openWays(built), ["other to WAN", "LAN to WAN"]);

  configure({ forwardOthers: true });
  await afterPass(site);
  t.is((await openWays(built)).length, 6);
  t.deepEqual(codes(await site.status()), []);
});

test("a guest on a bridged WAN is only switched, whatever the firewall and NAT say of that WAN", async (t) => {
  const { lab, internet, site } = await plainHost(t);
  const { address, nextHop } = site.wan("net1");
  const guest = await lab.host("guest");
  await lab.link(
    { host: site.pod, device: "vnet0" },
    { host: guest, device: "eth0", addresses: ["192.0.2.5/29"], via: nextHop },
  );
  await site.pod.sysctl({ "net/bridge/bridge-nf-call-iptables": 1 });
  await site.pod.ip(
    "link add br0 address 02:00:00:00:00:01 up type bridge",
    "address flush dev net1",
    ...["net1", "vnet0"].map((port) => `link set ${port} master br0`),
    `address add ${address}/29 dev br0`,
    `route add default via ${nextHop}`,
  );
  site.configure({ wans: { br0: { track } }, lans: ["net3"] });
  writeDocuments(join(site.files.resources, "sdewan.yaml"), [
    sdewan("FirewallZone", "wan", { network: ["br0"], masq: "1", forward: "REJECT" }),
    sdewan("FirewallDNAT", "web", { src: "wan", src_dport: "80", dest_ip: site.lan.address, proto: "tcp" }),
  ]);
  await Promise.all([
    serve(internet, 80),
    serve(guest, 80, "echo guest"),
    serve(site.lan.host, 80, "echo lan"),
    site.start(),
  ]);
  t.is(await connect(guest, beacon.ipv4, 80), "192.0.2.5");
  t.is(await connect(internet, "192.0.2.5", 80), "guest");
  t.is(await connect(internet, address, 80), "lan");
  t.is(await connect(site.lan.host, beacon.ipv4, 80), address);

  // The bridge routes a frame that is addressed to one of its ports.
  const [port] = JSON.parse(await site.pod.run("ip", "-json", "link", "show", "vnet0"));
  await guest.ip(
    `neighbour replace ${address} lladdr ${port.address} dev eth0`,
    `route add 192.168.10.0/24 via ${address}`,
  );
  t.false(await pings(guest, site.lan.address));
});

test("the host's own traffic and its containers' fail over, and a stall or the return ends none of their connections", async (t) => {
  const { internet, site } = await plainHost(t);
  const [first, second] = site.uplinks;
  // This NAT knows only the first WAN.
  await Promise.all([
    site.pod.sysctl(forwarding),
    site.pod.nft(asDockerDoes('10.244.0.0/24 oifname "net1"')),
    serveMirror(internet, 80),
  ]);
  const hosts = [site.pod, site.node.host];
  const seenAs = () => Promise.all(hosts.map(async (host) => (await callAll(host, [{}]))[0]));
  site.configure({ wans: { net1: { track: { ...track, flushAfterMs: 60_000 } }, net2: { track } }, lans: ["net3"] });
  await site.start();
  t.deepEqual(await seenAs(), [first.address, first.address]);
  const early = await Promise.all(hosts.map((host) => openFlow(host, 80)));

  await first.dropSilently();
  await untilActive(site, "net2");
  t.deepEqual(await seenAs(), [second.address, second.address]);
  const late = await Promise.all(hosts.map((host) => openFlow(host, 80)));

  await first.restore();
  await untilActive(site, "net1");
  t.deepEqual(await seenAs(), [first.address, first.address]);
  await Promise.all([...early, ...late].map((flow) => flow.flows()));

  // The only default route goes with its link.
  await site.pod.ip(`route delete default via ${second.nextHop}`, "link set net1 down");
  await untilActive(site, "net2");
  t.deepEqual(await seenAs(), [second.address, second.address]);
  t.like(await site.get("/v1/plan"), { inSync: true });
});

test("the host's own traffic stays on a disabled WAN while that has carrier, and no longer", async (t) => {
  const { internet, site, configure } = await plainHost(t);
  const [first, second] = site.uplinks;
  configure({ wans: { net1: { enabled: false }, net2: { track } } });
  await Promise.all([serveMirror(internet, 80), site.start()]);
  t.deepEqual(await callAll(site.pod, [{}]), [first.address]);
  await first.loseCarrier();
  await until(
    "the host to leave by net2",
    async () => (await callAll(site.pod, [{ waitMs: 500 }]))[0] === second.address,
  );
});

test("a VPN's rule still comes before the failover of the host's own traffic", async (t) => {
  const { site } = await plainHost(t);
  await site.node.host.ip(`address add ${beacon.ipv4}/32 dev lo`);
  await site.pod.ip(`route add default via ${site.node.address} table 51820`, "rule add priority 32765 table 51820");
  await Promise.all([serve(site.node.host, 80, "echo vpn"), site.start()]);
  await site.wan("net1").dropSilently();
  await untilActive(site, "net2");
  t.is(await connect(site.pod, beacon.ipv4, 80), "vpn");
});

test("a route by a dead WAN holds no traffic for the Internet, while narrower and private routes stay", async (t) => {
  const { internet, site } = await plainHost(t);
  const [first, second] = site.uplinks;
  const [resolver, nearby, office] = ["203.0.113.53", "203.0.113.54", "172.16.0.1"];
  await internet.ip(...[resolver, nearby, office].map((address) => `address add ${address}/32 dev lo`));
  await site.node.host.ip(`address add ${nearby}/32 dev lo`);
  await site.pod.ip(
    ...[`${resolver}/32`, "203.0.113.48/28", "172.16.0.0/16"].map((route) => `route add ${route} via ${first.nextHop}`),
    `route add ${nearby}/32 via ${site.node.address}`,
    `route add ${nearby}/32 via ${first.nextHop} metric 100`,
  );
  await Promise.all([serveMirror(internet, 80), serve(site.node.host, 80, "echo nearby"), site.start()]);
  const calls = [resolver, nearby, office].map((to) => ({ to, waitMs: 700 }));
  const seenAs = () => Promise.all([site.pod, site.lan.host].map((host) => callAll(host, calls)));
  const usual = [first.address, "nearby", first.address];
  t.deepEqual(await seenAs(), [usual, usual]);

  await first.dropSilently();
  await untilActive(site, "net2");
  const meanwhile = [second.address, "nearby", "timeout"];
  t.deepEqual(await seenAs(), [meanwhile, meanwhile]);
  t.like(await site.get("/v1/plan"), { inSync: true });

  await first.restore();
  await untilActive(site, "net1");
  t.deepEqual(await seenAs(), [usual, usual]);

  await first.dropSilently();
  await untilActive(site, "net2");
  await site.daemon.stop();
  await site.cli("cleanup", "--state-dir", site.files.state).succeeds();
  t.notRegex(await kernelState(site.pod), /proto 83/);
});

test("other programs' routes and devices of every kind stop neither the daemon nor a pass", async (t) => {
  const { site } = await plainHost(t, { ipv6: true });
  await site.pod.ip(
    "nexthop add id 1 via fe80::1 dev eth0",
    "nexthop add id 2 via fe80::2 dev net0",
    "nexthop add id 3 group 1/2",
    "nexthop add id 4 blackhole",
    "route add 0.0.0.0/0 nhid 3 metric 900",
    "route add 0.0.0.0/0 nhid 4 metric 901",
    "route add 0.0.0.0/0 metric 902 nexthop via inet6 fe80::1 dev eth0 nexthop via 10.244.0.1 dev eth0",
    "route add default via 10.244.0.1 metric 903 mtu lock 1400 congctl cubic realm 7",
    "route add throw 0.0.0.0/0 metric 904",
    "route add ::/0 via fe80::1 dev eth0 metric 905 pref high expires 600",
    `route add 198.51.100.0/24 via inet6 fe80::1 dev net1`,
    "address add 10.9.9.9 peer 10.9.9.8 dev net1 label net1:odd metric 5",
  );
  await site.start();
  await site.wan("net1").dropSilently();
  await untilActive(site, "net2");
  await untilPings(site.lan.host, beacon.ipv4);
  t.deepEqual(codes(await site.status()), ["wan-offline"]);
  await site
    .cli("gather", ...site.inputFlags, "--state-dir", site.files.state, "--out", join(site.folder, "all.tgz"))
    .succeeds();
});

test("a pod that forwards from its start lets no WAN reach the cluster, and its cluster traffic never moves", async (t) => {
  const { internet, site } = await oneSite(t);
  await Promise.all([
    site.pod.sysctl(forwarding),
    site.node.host.ip(`address add ${beacon.ipv4}/32 dev lo`),
    internet.ip(`route add 10.244.0.0/24 via ${site.wan("net1").address}`),
    serve(site.node.host, 80, "echo cluster"),
  ]);
  t.true(await pings(internet, site.node.address));
  const silent = { track: { targets: ["203.0.113.9"] } };
  site.configure({ wans: { eth0: silent, net1: { track }, net2: { track } }, forwardOthers: true });
  await site.start();
  await untilActive(site, "net1");
  t.true(codes(await site.status()).includes("option-unsupported"));
  t.false(await pings(internet, site.node.address));
  t.is(await connect(site.pod, beacon.ipv4, 80), "cluster");
});
