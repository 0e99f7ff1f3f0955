import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { pings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass, codes, kernelState, stoppedSites, twoSites, writeDocuments } from "../support/lab.ts";
import { callAll, routingSite, serveMirror } from "../support/multi-wan.ts";
import { sdewan } from "../support/offline.ts";
import test from "../support/serial.ts";
import { watchDevice } from "../support/wire.ts";

const unset = { src_ip: "", src_port: "", dest_ip: "", dest_port: "", proto: "", family: "", sticky: "", timeout: "" };
const only = (number) =>
  sdewan("Mwan3Policy", `only-${number}`, { members: [{ network: `provider-net${number}`, metric: 1, weight: 1 }] });
const wanZone = (more) => sdewan("FirewallZone", "wan", { network: ["provider-net1", "provider-net2"], ...more });
const lanZone = (more) => sdewan("FirewallZone", "lan", { network: ["office"], ...more });
const brief = { waitMs: 400 };

test("policies and rules are chosen by the pod's purpose, and run in an order that can be set", async (t) => {
  const web = (metadata) =>
    sdewan(
      "Mwan3Rule",
      "web",
      { ...unset, policy: "only-2", proto: "tcp", dest_port: "80", family: "ipv4", sticky: "0" },
      metadata,
    );
  const all = sdewan("Mwan3Rule", "all", { ...unset, policy: "only-1" }, { creationTimestamp: "2026-01-02T00:00:00Z" });
  const others = sdewan(
    "Mwan3Rule",
    "others",
    { ...unset, policy: "unreachable" },
    { labels: { sdewanPurpose: "other" }, creationTimestamp: "2020-01-01T00:00:00Z" },
  );
  const prepare = ({ site }) => writeFileSync(join(site.folder, "labels"), 'app="gateway"\nsdewanPurpose="edge"');
  const { site, apply, wansOf } = await routingSite(t, {
    prepare,
    resources: [others, only(1), only(2), all, web({ creationTimestamp: "2026-01-01T00:00:00Z" })],
  });
  t.deepEqual(await wansOf([{}, { port: 81 }]), ["net2", "net1"]);
  t.like(await site.status(), { purpose: "edge", problems: [] });
  await apply({ resources: [only(1), only(2), web({ creationTimestamp: "2026-01-03T00:00:00Z" }), all] });
  t.deepEqual(await wansOf([{}]), ["net1"]);
  await apply({
    resources: [
      only(1),
      only(2),
      web({ creationTimestamp: "2026-01-03T00:00:00Z", annotations: { "slicegate/order": "-1" } }),
      all,
    ],
  });
  t.deepEqual(await wansOf([{}]), ["net2"]);
});

test("a port forward and a ping answer by the WAN that they arrived on, also with strict reverse-path filtering", async (t) => {
  const prepare = ({ site }) => site.pod.sysctl({ "net/ipv4/conf/all/rp_filter": 1 });
  const forward = sdewan("FirewallDNAT", "web", {
    src: "wan",
    dest: "lan",
    proto: "tcp",
    src_dport: "8000",
    dest_ip: "192.168.10.10",
    dest_port: "80",
  });
  const redirect = sdewan("FirewallDNAT", "to-health", { src: "wan", src_dport: "8001", dest_port: "8701" });
  const { site, internet } = await routingSite(t, { prepare, resources: [wanZone(), lanZone(), forward, redirect] });
  await serveMirror(site.lan.host, 80, 81);
  for (const [asked, other] of [site.uplinks, site.uplinks.toReversed()]) {
    await internet.ip(`route replace 192.168.10.0/24 via ${asked.address}`);
    const astray = await watchDevice(
      internet,
      other.providerDevice,
      other.address,
      `src ${asked.address} or src net 192.168.0.0/16`,
    );
    const calls = [
      { to: asked.address, port: 8000 },
      { to: asked.address, port: 8001, ...brief },
      { to: site.lan.address, port: 80, ...brief },
    ];
    t.deepEqual(
      await callAll(
        internet,
        calls.map((call) => ({ ...call, from: beacon.ipv4 })),
      ),
      [beacon.ipv4, "timeout", "timeout"],
    );
    t.true(await pings(internet, asked.address, "-I", beacon.ipv4));
    t.deepEqual(await astray.finish(), []);
  }
  const explained = await site
    .cli("explain", "--source", beacon.ipv4, "--destination", site.wan("net2").address, "--port", "8000")
    .succeeds();
  t.regex(explained, /arrives on net2[^]*FirewallDNAT\/web sends it to 192\.168\.10\.10, port 80[^]*leaves by net3/);
});

test("CNFNAT translates by device and index, also into the cluster", async (t) => {
  const snat = (name, src_dip, more) =>
    sdewan("CNFNAT", name, { target: "SNAT", dest: "#source", src_dip, proto: "tcp", ...more });
  const resources = [
    snat("wide", "192.0.2.3"),
    snat("narrow", "192.0.2.4", { dest_port: "81", index: "1" }),
    sdewan("CNFNAT", "api", {
      target: "DNAT",
      src: "net2",
      proto: "tcp",
      src_dport: "6443",
      dest_ip: "10.96.0.1",
      dest_port: "443",
    }),
    sdewan("CNFNAT", "back", { target: "MASQUERADE", dest: "#default" }),
    wanZone(),
    sdewan("FirewallSNAT", "udp", { dest: "wan", proto: "udp", src_ip: "192.168.10.0/24", src_dip: "192.0.2.5" }),
  ];
  const prepare = ({ site }) => site.pod.ip(...[3, 4, 5].map((host) => `address add 192.0.2.${host}/29 dev net1`));
  const { site, internet, wansOf } = await routingSite(t, { resources, prepare });
  t.deepEqual(await wansOf([{}, { port: 81 }, { udp: true }]), ["192.0.2.3", "192.0.2.4", "192.0.2.5"]);
  await site.node.host.ip("address add 10.96.0.1/32 dev lo");
  await serveMirror(site.node.host, 443);
  const calls = site.uplinks.map(({ address }) => ({
    to: address,
    port: 6443,
    from: beacon.ipv4,
    ...(address === "192.0.2.2" ? brief : {}),
  }));
  t.deepEqual(await callAll(internet, calls), ["timeout", site.addresses.cluster]);
});

test("zones, forwardings and rules filter as in OpenWrt", async (t) => {
  const zones = [
    wanZone({ input: "REJECT", masq: "1", masq_dest: ["!203.0.113.9"], mtu_fix: "1" }),
    lanZone({ input: "DROP", forward: "REJECT", output: "REJECT" }),
  ];
  const prepare = async ({ site, internet }) => {
    await internet.ip("address add 203.0.113.9/32 dev lo", `route add 192.168.10.0/24 via ${site.wan("net1").address}`);
    await site.pod.ip("link set net1 mtu 1400");
    await site.lan.host.ip("link set eth0 address 02:00:00:00:00:07");
    await Promise.all([serveMirror(site.pod, 22, 23), serveMirror(site.lan.host, 80, 81)]);
  };
  const { site, internet, apply, wansOf } = await routingSite(t, { resources: zones, prepare });
  t.deepEqual(await wansOf([{}, { to: site.addresses.lan, port: 22, ...brief }]), ["ECONNREFUSED", "timeout"]);
  t.deepEqual(await callAll(site.pod, [{ to: site.lan.address }]), ["ECONNREFUSED"]);
  t.false(await pings(internet, site.wan("net1").address));

  const rule = (name, spec) => sdewan("FirewallRule", name, spec);
  await apply({
    resources: [
      ...zones,
      sdewan("FirewallForwarding", "out", { src: "lan", dest: "wan" }),
      rule("no-81", { src: "lan", dest: "wan", dest_port: "81", target: "REJECT" }),
      rule("ssh", { src: "lan", src_mac: "02:00:00:00:00:07", proto: "tcp", dest_port: "22", target: "ACCEPT" }),
      rule("other-mac", { src: "lan", src_mac: "02:00:00:00:00:08", proto: "tcp", dest_port: "23", target: "ACCEPT" }),
      rule("ping", { src: "wan", proto: "icmp", icmp_type: ["echo-request"], target: "ACCEPT" }),
      rule("health", { src: "wan", proto: "tcp", dest_port: "8701", target: "ACCEPT" }),
      rule("in", { src: "wan", dest: "lan", proto: "tcp", dest_port: "80", target: "ACCEPT" }),
      sdewan("NetworkFirewallRule", "no-82", { src: "office", dest: "provider-net1", dest_port: "82", target: "DROP" }),
    ],
  });
  const syns = await Capture.start(internet, "alpha-net1", "tcp[tcpflags] == tcp-syn");
  const own = site.addresses.lan;
  t.deepEqual(
    await wansOf([
      {},
      { port: 81 },
      { port: 81, udp: true },
      { port: 82, ...brief },
      { to: "203.0.113.9" },
      { to: own, port: 22 },
      { to: own, port: 23, ...brief },
    ]),
    [...["net1", "ECONNREFUSED", "ECONNREFUSED", "timeout"], ...[site.lan.address, site.lan.address, "timeout"]],
  );
  t.is((await until("a SYN", () => syns.packets[0])).bytes.readUInt16BE(42), 1360);
  t.true(await pings(internet, site.wan("net1").address));
  const inbound = [
    { to: site.lan.address },
    { to: site.lan.address, port: 81, ...brief },
    { to: site.wan("net1").address, port: 8701, ...brief },
  ];
  t.deepEqual(await callAll(internet, inbound), ["192.0.2.1", "timeout", "timeout"]);
  t.like(await site.status(), { problems: [], wans: [{ state: "online" }, { state: "online" }] });
});

test("a firewall rule that cannot be honoured is reported, and never leaves more open than it asked", async (t) => {
  const { site, internet, apply, wansOf } = await routingSite(t);
  await serveMirror(site.pod, 22);
  const allow = { src: "wan", proto: "tcp", dest_port: "22", target: "ACCEPT" };
  const deny = { src: "lan", dest: "wan", proto: "tcp", dest_port: "81", target: "REJECT" };
  const outcome = async (resources) => {
    await apply({ resources });
    const [[inbound], outbound] = await Promise.all([
      callAll(internet, [{ to: site.wan("net1").address, port: 22, ...brief }]),
      wansOf([{}, { port: 81 }]),
    ]);
    return [inbound, ...outbound, [...new Set(codes(await site.status()))].join()];
  };
  let serial = 0;
  const rules = (both, name = serial++) => [
    sdewan("FirewallRule", `allow-${name}`, { ...allow, ...both }),
    sdewan("FirewallRule", `deny-${name}`, { ...deny, ...both }),
  ];
  const zones = [wanZone(), lanZone()];
  t.deepEqual(await outcome([...zones, ...rules({}, "kept")]), ["192.0.2.1", "net1", "ECONNREFUSED", ""]);
  t.deepEqual(
    await outcome([...zones, ...rules({ dest_port: "8l" }, "kept")]),
    ["192.0.2.1", "net1", "ECONNREFUSED", "value-invalid"],
    "the last good versions",
  );
  const closed = ["timeout", "net1", "ECONNREFUSED"];
  t.deepEqual(await outcome([...zones, ...rules({ extra: "-m time --timestart 09:00" }, "kept")]), [
    ...closed,
    "field-unsupported",
  ]);
  t.deepEqual(await outcome([...zones, ...rules({ src_ip: "192.0.2.1 accept; flush ruleset" })]), [
    ...closed,
    "value-invalid",
  ]);
  t.deepEqual(await outcome([...zones, ...rules({ limit: "1/s" })]), [...closed, "key-unknown"]);
  t.deepEqual(await outcome([...zones, ...rules({ src: 'x" accept' })]), [...closed, "reference-unknown"]);
  t.deepEqual(
    await outcome([wanZone({ extra_src: "-m policy --dir in --pol ipsec", input: "ACCEPT" }), lanZone(), ...rules({})]),
    [...closed, "field-unsupported"],
  );
});

test("routes, route rules and marks steer traffic, follow their device, and go with their resources", async (t) => {
  const resources = [
    sdewan("CNFRoute", "service", { dst: "10.96.0.0/12", gw: "10.244.0.1", dev: "#default", table: "default" }),
    sdewan("CNFRoute", "second", { dst: "default", gw: "192.0.2.9", dev: "#192.0.2.10", table: "cnf" }),
    sdewan("CNFRouteRule", "by-source", { src: "192.168.10.20", prio: "888", table: "40" }),
    sdewan("CNFRouteRule", "by-mark", { dst: "203.0.113.0/24", fwmark: "0x10", table: "40" }),
    lanZone(),
    sdewan("FirewallRule", "mark", { src: "lan", proto: "tcp", dest_port: "81", target: "MARK", set_mark: "0x10" }),
  ];
  const { site, apply, wansOf, untilWans } = await routingSite(t);
  await site.lan.host.ip("address add 192.168.10.20/24 dev eth0");
  await site.node.host.ip("address add 10.96.0.1/32 dev lo");
  await serveMirror(site.node.host, 80);
  await afterPass(site);
  const before = await kernelState(site.pod);
  await apply({ resources });
  const calls = [{}, { from: "192.168.10.20" }, { port: 81 }, { to: "10.96.0.1" }];
  t.deepEqual(await wansOf(calls), ["net1", "net2", "net2", site.lan.address]);
  t.like(await site.get("/v1/plan"), { inSync: true, problems: [] });
  await apply({ resources: [] });
  t.is(await kernelState(site.pod), before);

  await apply({ resources });
  await site.pod.ip("link set net2 down");
  await untilWans("online,offline");
  await site.pod.ip("link set net2 up");
  await untilWans("online,online");
  t.deepEqual(await wansOf(calls.slice(0, 2)), ["net1", "net2"]);
});

test("no route rule, NAT or firewall resource leads a slice astray or opens it", async (t) => {
  const { internet, alpha, bravo } = await twoSites(t);
  const all = sdewan("FirewallZone", "all", {
    network: ["red", "office", "provider-net1"],
    input: "ACCEPT",
    forward: "ACCEPT",
    masq: "0",
  });
  writeDocuments(join(bravo.files.resources, "sdewan.yaml"), [
    all,
    sdewan("CNFRoute", "out", { dst: "default", gw: bravo.wan("net1").nextHop, dev: "net1", table: "cnf" }),
    sdewan("CNFRouteRule", "nearly-all", { src: "192.168.99.0/24", not: true, prio: "1", table: "40" }),
    sdewan("FirewallDNAT", "in", { src: "all", src_dport: "8000", dest_ip: bravo.app.address, dest_port: "80" }),
  ]);
  await Promise.all([afterPass(bravo), serveMirror(bravo.app.host, 80), serveMirror(internet, 80)]);
  t.like(await bravo.get("/v1/plan"), { inSync: true });
  t.deepEqual(await callAll(alpha.app.host, [{ to: bravo.app.address }]), [alpha.app.address]);
  t.deepEqual(await callAll(bravo.app.host, [{}]), [bravo.wan("net1").address]);
  t.false(await pings(bravo.lan.host, bravo.app.address));
  t.regex((await callAll(internet, [{ to: bravo.wan("net1").address, port: 8000, ...brief }]))[0], /timeout|UNREACH/);
  for (const site of [alpha, bravo]) t.is((await site.status()).gateways[0].state, "up");
});

test("a forward of every port leaves the tunnels' ports to the tunnels", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t);
  writeDocuments(join(alpha.files.resources, "sdewan.yaml"), [
    wanZone(),
    sdewan("FirewallDNAT", "exposed", { src: "wan", dest_ip: alpha.lan.address }),
  ]);
  await Promise.all([startSites(alpha, bravo), serveMirror(alpha.lan.host, 80), serveMirror(alpha.app.host, 80)]);
  t.deepEqual(await callAll(bravo.app.host, [{ to: alpha.app.address }]), [bravo.app.address]);
  t.deepEqual(await callAll(internet, [{ to: alpha.wan("net1").address, from: beacon.ipv4 }]), [beacon.ipv4]);
});

test("explain knows that no policy steers an untracked packet", async (t) => {
  const untracked = sdewan("FirewallRule", "untracked", { src: "lan", dest_port: "81", target: "NOTRACK" });
  const { site, wansOf } = await routingSite(t, { resources: [lanZone(), untracked] });
  const outcomeAt = async (port) =>
    (await site.get(`/v1/explain?source=${site.lan.address}&destination=${beacon.ipv4}&port=${port}`)).outcome;
  t.deepEqual(await wansOf([{}, { port: 81, ...brief }]), ["net1", "timeout"]);
  t.deepEqual([await outcomeAt(80), await outcomeAt(81)], ["wan", "dropped"]);
});

test("a slip in a zone's network opens nothing, and a wide SNAT spares the probes", async (t) => {
  const snat = sdewan("FirewallSNAT", "all", { dest: "wan", proto: "all", src_dip: "192.0.2.2" });
  const { site, apply, wansOf } = await routingSite(t, {
    resources: [wanZone(), snat, lanZone({ network: ["ofice"], forward: "REJECT" })],
  });
  t.deepEqual(await wansOf([{}]), ["ECONNREFUSED"]);
  const { wans } = await site.until("the WANs have been probed", (status) => status.wans[1].tracker.turn > 10);
  t.deepEqual(
    wans.map(({ state }) => state),
    ["online", "online"],
  );

  const out = sdewan("FirewallForwarding", "out", { src: "lan", dest: "wan" });
  for (const network of ["office", "ofice"])
    await apply({ resources: [wanZone(), out, lanZone({ network, forward: "REJECT" })] });
  t.deepEqual([await wansOf([{}]), codes(await site.status())], [["net1"], ["reference-unknown"]]);
});
