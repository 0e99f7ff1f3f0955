import { beacon } from "../../deploy/lab/internet.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { writeWhole } from "../../deploy/lab/site.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass, codes, stoppedSites } from "../support/lab.ts";
import { callAll, connectionsOn, openFlow, routingSite, serveMirror, uciInterface } from "../support/multi-wan.ts";
import test from "../support/serial.ts";

const named = { wans: { net1: { name: "wan" }, net2: { name: "wanb" } } };
const member = (name, wan, metric, weight = 1) =>
  `config member ${name}\n option interface ${wan}\n option metric ${metric}\n option weight ${weight}\n`;
const policy = (name, members, more = "") =>
  `config policy ${name}\n${members.map((one) => ` list use_member ${one}\n`).join("")}${more}\n`;
const rule = (name, use, options = {}) =>
  `config rule ${name}\n option use_policy ${use}\n${Object.entries(options)
    .map(([key, value]) => ` option ${key} '${value}'\n`)
    .join("")}`;
const members = member("a3", "wan", 1, 3) + member("b2", "wanb", 1, 2) + member("b_spare", "wanb", 2);
const policies =
  policy("balanced", ["a3", "b2"]) +
  policy("only_a", ["a3"]) +
  policy("only_b", ["b2"]) +
  policy("a_then_b", ["a3", "b_spare"]);
const base = uciInterface("wan") + uciInterface("wanb") + members + policies;
const times = (count, call = {}) => Array(count).fill(call);

async function addLanAddresses(site, count) {
  const addresses = Array.from({ length: count }, (_, index) => `192.168.10.${20 + index}`);
  await site.lan.host.ip(...addresses.map((address) => `address add ${address}/24 dev eth0`));
  return addresses;
}

test("weights of 3 and 2 split connections 3:2", async (t) => {
  const { site, wansOf } = await routingSite(t, {
    settings: named,
    mwan3: `\ufeff${base}${rule("all", "balanced")}`.replaceAll("\n", "\r\n"),
  });
  const wans = await wansOf(times(3000));
  const share = wans.filter((wan) => wan === "net1").length / wans.length;
  t.deepEqual([...new Set(wans)].sort(), ["net1", "net2"]);
  // Five standard deviations.
  t.true(Math.abs(share - 0.6) < 0.045, `net1 got ${share}`);
  t.deepEqual(codes(await site.status()), []);
  t.regex(await site.cli("status").succeeds(), /balanced +wan 60 %, wanb 40 % +- +unreachable/);
});

test("rules match in order, by protocol, ports, masks with holes, interface and address set", async (t) => {
  const rules = [
    rule("refused", "unreachable", { proto: "tcp", dest_port: 82 }),
    rule("silent", "blackhole", { proto: "udp", dest_port: 82 }),
    rule("ports", "only_b", { proto: "tcp", dest_port: "443,8000:8999" }),
    rule("source_ports", "only_b", { proto: "udp", src_port: "4000:4010" }),
    rule("odd", "only_b", { src_ip: "0.0.0.1/0.0.0.1" }),
    rule("by_interface", "only_b", { src_iface: "net0" }),
    rule("by_set", "only_b", { ipset: "video" }),
    rule("cluster", "default", { dest_ip: "10.96.0.0/12" }),
    rule("rest", "only_a", { dest_ip: "0.0.0.0/0" }),
  ];
  const { site, internet, wansOf } = await routingSite(t, {
    settings: { ...named, addressSets: { video: ["203.0.113.8/30", "203.0.113.9"] } },
    mwan3: base + rules.join(""),
  });
  const [even, odd] = await addLanAddresses(site, 2);
  await internet.ip("address add 203.0.113.9/32 dev lo");
  await site.node.host.ip("address add 10.96.0.1/32 dev lo");
  await serveMirror(site.node.host, 80);
  const expected = [
    [{}, "net1"],
    [{ port: 82 }, "ENETUNREACH"],
    [{ port: 82, udp: true, waitMs: 300 }, "timeout"],
    [{ port: 443 }, "net2"],
    [{ port: 8080 }, "net2"],
    [{ port: 443, udp: true }, "net1"],
    [{ udp: true, sourcePort: 4010 }, "net2"],
    [{ udp: true, sourcePort: 4011 }, "net1"],
    [{ from: even }, "net1"],
    [{ from: odd }, "net2"],
    [{ to: "203.0.113.9" }, "net2"],
    [{ to: "10.96.0.1" }, site.addresses.cluster],
  ];
  t.deepEqual(
    await wansOf(expected.map(([call]) => call)),
    expected.map(([, wan]) => wan),
  );
  t.deepEqual(await wansOf([{}], site.app.host), ["net2"]);
});

test("a sticky source stays on its WAN through edits and restarts, until its timeout or its WAN's failure", async (t) => {
  const sticky = (timeout) => rule("stick", "balanced", { sticky: 1, timeout, proto: "tcp", dest_port: 443 });
  const { site, apply, wansOf, untilWans } = await routingSite(t, { settings: named, mwan3: base + sticky(600) });
  const calls = (await addLanAddresses(site, 40)).map((from) => ({ from, port: 443 }));
  const first = await wansOf(calls);
  t.is(new Set(first).size, 2);
  t.deepEqual(await wansOf([...calls, ...calls]), [...first, ...first]);

  await apply({
    mwan3: base.replace("option weight 3", "option weight 1") + rule("newer", "only_a", { proto: "udp" }) + sticky(900),
  });
  t.deepEqual(await wansOf(calls), first);
  await site.daemon.stop();
  await site.start();
  t.deepEqual(await wansOf(calls), first);
  const pinned = await site.get(`/v1/explain?source=${calls[0].from}&destination=${beacon.ipv4}&port=443`);
  t.like(pinned, { rule: "stick", wans: [{ device: first[0], percent: 100 }] });

  const entries = async (wan) =>
    (await site.pod.run("nft", "list", "set", "inet", "slicegate", `sticky_1_wan_${wan}_ipv4`)).match(/192\.168/g)
      ?.length ?? 0;
  await site.wan("net1").dropSilently();
  await untilWans("offline,online");
  await until("net1's entries to be flushed", async () => (await entries(1)) === 0);
  t.is(await entries(2), first.filter((wan) => wan === "net2").length);
  await apply({ mwan3: base + sticky(1) });
  t.deepEqual([...new Set(await wansOf(calls))], ["net2"]);
  await site.wan("net1").restore();
  await untilWans("online,online");
  await until("the entries to expire", async () => (await entries(2)) === 0);
  t.is(new Set(await wansOf(calls)).size, 2);
});

test("with both WANs cut the last resort refuses, and traffic returns with either", async (t) => {
  const { site, wansOf, untilWans } = await routingSite(t, { settings: named, mwan3: base + rule("all", "a_then_b") });
  await Promise.all(site.uplinks.map((uplink) => uplink.dropSilently()));
  await untilWans("offline,offline");
  t.deepEqual(await wansOf([{}]), ["ENETUNREACH"]);
  await site.wan("net2").restore();
  await untilWans("offline,online");
  t.deepEqual(await wansOf([{}]), ["net2"]);
});

test("of three WANs with a flow each, one fails and the other two flows are untouched", async (t) => {
  const devices = ["net1", "net2", "net4"];
  const settings = {
    wans: Object.fromEntries(devices.map((device) => [device, { track: { targets: beacon.ipv4 } }])),
    policies: Object.fromEntries(
      devices.map((device) => [device, { members: devices.map((wan) => ({ wan, metric: wan === device ? 1 : 2 })) }]),
    ),
    rules: devices.map((device, index) => ({ protocol: "tcp", destinationPort: 80 + index, policy: device })),
  };
  const { site, apply, untilWans } = await routingSite(t, { settings, shape: { wans: 3 } });
  const flows = await Promise.all([80, 81, 82].map((port) => openFlow(site.lan.host, port)));
  t.deepEqual(
    flows.map(({ seenAs }) => seenAs),
    site.uplinks.map(({ address }) => address),
  );
  const kept = () => Promise.all(["net1", "net4"].map((device) => connectionsOn(site, device)));
  const before = await kept();

  await site.wan("net2").dropSilently();
  await untilWans("online,offline,online");
  await flows[1].broken();
  // An edit that sends all new connections elsewhere leaves these too, and the trackers' verdicts.
  await apply({ settings: { ...settings, rules: [{ policy: "unreachable" }] } });
  t.is((await site.status()).wans[1].state, "offline");
  await Promise.all([flows[0].flows(), flows[2].flows()]);
  t.deepEqual(
    (await kept()).map((ids, index) => ids.filter((id) => before[index].includes(id))),
    before,
  );
  t.deepEqual(await connectionsOn(site, "net2"), []);
});

test("a client that reconnects every 10 ms through a failback leaves nothing on the backup", async (t) => {
  const interfaces = uciInterface("wan", "list flush_conntrack connected") + uciInterface("wanb");
  const rules = rule("own", "only_b", { proto: "tcp", dest_port: 81 }) + rule("all", "a_then_b", { sticky: 1 });
  const { site, untilWans } = await routingSite(t, { settings: named, mwan3: interfaces + members + policies + rules });
  const atHome = await openFlow(site.lan.host, 80);
  await site.wan("net1").dropSilently();
  await atHome.broken();
  await untilWans("offline,online");
  const otherPolicys = await openFlow(site.lan.host, 81);
  const untouched = await connectionsOn(site, "net2");
  const longLived = await openFlow(site.lan.host, 80);
  const script = `setInterval(() => { const socket = require("net").connect(80, "${beacon.ipv4}").on("error", () => {});
    socket.once("data", (data) => { process.stdout.write(data); socket.end(); }); }, 10)`;
  const client = site.lan.host.start([process.execPath, "-e", script]);
  await client.prints(/(192\.0\.2\.10\n){20}/);

  await site.wan("net1").restore();
  await untilWans("online,online");
  await client.prints(/(192\.0\.2\.2\n){20}/);
  await longLived.broken();
  await otherPolicys.flows();
  t.deepEqual(await connectionsOn(site, "net2"), untouched);
});

test("without failback, a flow stays on the backup while new ones go home", async (t) => {
  const { site, wansOf, untilWans } = await routingSite(t, {
    settings: named,
    mwan3: base + rule("all", "a_then_b", { sticky: 1 }),
  });
  await site.wan("net1").dropSilently();
  await untilWans("offline,online");
  const flow = await openFlow(site.lan.host, 80);
  await site.wan("net1").restore();
  await untilWans("online,online");
  t.true(await flow.flows());
  t.deepEqual(await wansOf([{}]), ["net1"]);
});

test("a catch-all rule leaves the pod's cluster traffic, neighbour discovery and slices alone", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t, [], { ipv6: true });
  const { nextHop, ipv6 } = bravo.wan("net2");
  bravo.configure({ wans: { net1: { name: "wan" }, net2: { name: "wanb", nextHop: [nextHop, ipv6.nextHop] } } });
  const six = `config interface wanb6\n option enabled 1\n option family ipv6\n list track_ip ${beacon.ipv6}\n option interval 0.2\n option timeout 0.5\n${member("b6", "wanb6", 1)}`;
  const file = (use) => base + six + policy("dual", ["b2", "b6"]) + rule("all", use);
  writeWhole(bravo.files.mwan3, file("dual"));
  await bravo.node.host.ip("address add 10.96.0.1/32 dev lo");
  await Promise.all([serveMirror(bravo.node.host, 80), serveMirror(internet, 80), startSites(alpha, bravo)]);
  t.deepEqual(await callAll(bravo.lan.host, [{}, { to: beacon.ipv6 }]), [bravo.wan("net2").address, ipv6.address]);

  for (const use of ["dual", "blackhole"]) {
    writeWhole(bravo.files.mwan3, file(use));
    await afterPass(bravo);
    await Promise.all([bravo.pod, bravo.lan.host].map((host) => host.ip("neighbour flush all")));
    t.deepEqual(await callAll(bravo.pod, [{ to: "10.96.0.1" }]), [bravo.addresses.cluster]);
    t.is(
      await bravo.node.host.run("curl", "--noproxy", "*", "-sf", `http://${bravo.addresses.cluster}:8701/healthz`),
      '{"ok":true}',
    );
    t.true(await untilPings(bravo.lan.host, "fd00:2::1"));
    t.true(await untilPings(bravo.pod, ipv6.nextHop));
    t.true(await pings(bravo.app.host, alpha.app.address));
  }
  t.false(await pings(bravo.lan.host, beacon.ipv6));
  t.like(await bravo.get(`/v1/explain?source=${bravo.app.address}&destination=${alpha.app.address}`), {
    outcome: "slice",
    slice: "red",
    gateway: "red-bravo-alpha",
  });
  t.like(await bravo.get(`/v1/explain?source=${alpha.app.address}&destination=${bravo.lan.address}`), {
    outcome: "dropped",
  });
  t.like(await bravo.get(`/v1/explain?source=${bravo.lan.address}&destination=${alpha.app.address}`), {
    outcome: "unreachable",
    slice: "red",
  });
});

test("another program's marks, rules and tables keep working through start, stop and cleanup", async (t) => {
  const globals = "config globals globals\n option mmx_mask 0x700\n list rt_table_lookup 77\n";
  const prepare = async ({ site: { pod, node } }) => {
    await node.host.ip("address add 203.0.113.77/32 dev lo");
    await pod.ip(
      `route add 203.0.113.77 via ${node.address} table 77`,
      "rule add priority 1001 fwmark 0x2000/0x2000 to 203.0.113.78 prohibit",
      "route add blackhole 203.0.113.79 table 1",
    );
    await pod.nft(
      `table inet other {
      chain early { type filter hook prerouting priority -200; iifname "net3" meta mark set 0x2001 ct mark set 0x2002; }
      chain late { type filter hook postrouting priority 300; iifname "net3" oifname "net*" meta mark & 0x20ff != 0x2001 drop; iifname "net3" oifname "net*" ct mark & 0x20ff != 0x2002 drop; }
    }`.replace(
        "meta mark set 0x2001 ct mark set 0x2002",
        "meta mark set meta mark | 0x2001 ct mark set ct mark | 0x2002",
      ),
    );
  };
  const { site, wansOf } = await routingSite(t, {
    settings: named,
    mwan3: globals + base + rule("all", "only_b"),
    prepare,
  });
  const foreign = () =>
    site.pod.run(
      "sh",
      "-ec",
      "nft list table inet other; ip rule show priority 1001; ip route show table 77; ip route show table 1",
    );
  const before = await foreign();
  t.deepEqual(await wansOf([{}, { to: "203.0.113.78" }]), ["net2", "EHOSTUNREACH"]);
  t.regex(await site.pod.run("ip", "rule"), /fwmark 0x200\/0x700/);
  t.regex(
    await site.pod.run("ip", "route", "get", "203.0.113.77", "from", site.lan.address, "iif", "net3", "mark", "0x200"),
    /dev eth0 table 77/,
  );
  await site.daemon.stop();
  t.deepEqual(await wansOf([{}]), ["net2"]);
  await site.cli("cleanup", "--state-dir", site.files.state).succeeds();
  t.is(await foreign(), before);
  t.regex(before, /prohibit[^]*blackhole/);
});

test("plan --format uci prints a configuration that routes the same", async (t) => {
  const settings = {
    wans: { net1: { name: "fibre", track: { targets: beacon.ipv4 } }, net2: { track: { targets: beacon.ipv4 } } },
    policies: { "a-very-long-name-for-mwan3": { members: [{ wan: "net2" }] } },
    addressSets: { far: [beacon.ipv4] },
    rules: [
      {
        protocol: "tcp udp",
        destinationPort: "81,443",
        destinationSet: "far",
        interface: "office",
        sticky: true,
        policy: "a-very-long-name-for-mwan3",
      },
      { protocol: "tcp", destinationPort: 82, policy: "unreachable" },
    ],
  };
  const { site, apply, wansOf } = await routingSite(t, { settings });
  const calls = [{}, { port: 81 }, { port: 443, udp: true }, { port: 82 }];
  const expected = ["net1", "net2", "net2", "ENETUNREACH"];
  t.deepEqual(await wansOf(calls), expected);
  const uci = await site.cli("plan", "--format", "uci").succeeds();
  t.regex(
    uci,
    /^package network\n\nconfig interface 'fibre'\n\toption device 'net1'\n\toption proto 'static'\n\toption ipaddr '192\.0\.2\.2'\n\toption netmask '255\.255\.255\.248'\n\toption gateway '192\.0\.2\.1'/,
  );
  t.is(await site.cli("plan", "--format", "uci", ...site.inputFlags).succeeds(), uci);
  await apply({ settings: {}, mwan3: uci });
  t.deepEqual([await wansOf(calls), codes(await site.status())], [expected, []]);
});

test("sticky rules of one name each keep their own policy", async (t) => {
  const rule = (destinationPort, policy) => ({ name: "web", protocol: "tcp", destinationPort, sticky: true, policy });
  const policies = { one: { members: [{ wan: "net1" }] }, two: { members: [{ wan: "net2" }] } };
  const { wansOf } = await routingSite(t, { settings: { policies, rules: [rule(80, "one"), rule(81, "two")] } });
  t.deepEqual(await wansOf([{}, { port: 81 }]), ["net1", "net2"]);
});
