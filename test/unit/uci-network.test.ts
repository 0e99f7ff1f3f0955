// OpenWrt's `network` package, in the same file as mwan3's.
import test from "ava";
import { networkWith, siteFrom } from "../support/offline.ts";

/** "type name: key value, key value" for each section. A key with + is a list's. */
const sections = (...lines) =>
  lines
    .map((line) => {
      const [head, options] = line.split(": ");
      const body = (options?.split(", ") ?? []).map((option) =>
        option.replace(
          /^(\+?)(\w+) (.*)/,
          (_, isList, key, value) => `\t${isList ? "list" : "option"} ${key} '${value}'\n`,
        ),
      );
      return `config ${head}\n${body.join("")}`;
    })
    .join("");
const tracked = (name, family = 4) =>
  `interface ${name}: enabled 1, family ipv${family}, +track_ip ${family === 4 ? "203.0.113.1" : "2001:db8::1"}`;

function read(t, network, mwan3, more = {}) {
  const text = `package network\n${sections(...network)}package mwan3\n${sections(...mwan3)}`;
  const site = siteFrom(t, { mwan3: text, ...more });
  const problems = site.problems.filter(({ code }) => !code.startsWith("tracking"));
  const wans = site.multiWan.wans.map(({ name, device }) => `${name} ${device}`);
  return { ...site.multiWan, devices: wans, problems };
}

test("an interface is on the device that netifd gives its addresses", (t) => {
  const others = [
    "device: name br-lan, type bridge, +ports lan1",
    "bridge-vlan: device br-lan, vlan 30, +alias uplink",
    "interface dsl: device eth1.7, proto pppoe, password secret",
    "interface second: device @dsl, proto static",
    "interface trunk: ifname eth3, proto none",
  ];
  const cases = {
    "device eth0.2, proto dhcp": "eth0.2",
    "ifname eth0, proto static": "eth0",
    "device eth1, ifname eth0": "eth1",
    "device br-lan.uplink": "br-lan.30",
    "type bridge, ifname eth0 eth1, proto dhcp": "br-wan",
    "type Bridge, +ifname eth0, +ifname eth1": "br-wan",
    "type bridge, device br-lan": "br-lan",
    "type bridge, ifname eth0, proto pppoe": "pppoe-wan",
    "device eth1, proto PPPoE": "pppoe-wan",
    "device eth1, proto pppoe, pppname ppp3": "ppp3",
    "device @trunk, proto pppoe": "pppoe-wan",
    "proto pppoa": "pppoa-wan",
    "proto l2tp": "l2tp-wan",
    "device /dev/ttyUSB0, proto 3g": "3g-wan",
    "device /dev/cdc-wdm0, ifname wwan3, proto qmi": "wwan3",
    "proto wireguard": "wan",
    "proto dslite": "ds-wan",
    "proto gre": "gre4-wan",
    "device @dsl": "pppoe-dsl",
    "ifname @second": "pppoe-dsl",
    "device @trunk.12": "eth3.12",
  };
  for (const [options, device] of Object.entries(cases))
    t.like(
      read(t, [...others, `interface wan: ${options}`], [tracked("wan")]),
      { devices: [`wan ${device}`], problems: [] },
      options,
    );
  t.deepEqual(read(t, [...others, "alias wan: interface dsl"], [tracked("wan")]).devices, ["wan pppoe-dsl"]);
  t.deepEqual(read(t, ["interface wan_telekom: proto pppoe"], [tracked("wan_telekom")]).devices, [
    "wan_telekom pppoe-wan_telek",
  ]);
});

test("an IPv6 side follows its interface, also to the device that the settings name", (t) => {
  const pppoe = "interface wan: device wan, proto pppoe";
  const cases = [
    [[pppoe], "wan_6", "pppoe-wan"],
    [[pppoe], "wan6", "pppoe-wan"],
    [[pppoe, "interface wan6: device @wan, proto dhcpv6"], "wan6", "pppoe-wan"],
    [["interface wan: device eth1", "interface wan6: device eth1"], "wan6", "eth1"],
  ];
  for (const [network, name, device] of cases) {
    const mwan3 = [tracked("wan"), tracked(name, 6)];
    // A switch's port may be called wan too.
    const plain = read(t, network, mwan3, { network: networkWith({ wan: [] }) });
    t.deepEqual([plain.devices, plain.problems], [[`wan ${device}`, `${name} ${device}`], []]);
    t.deepEqual(read(t, network, mwan3, { config: "wans: { ppp0: { name: wan } }" }).devices, [
      "wan ppp0",
      `${name} ppp0`,
    ]);
  }
});

test("a device that the file does not tell is a problem that says why", (t) => {
  const modem = (name, number) => `interface ${name}: proto qmi, device /dev/cdc-wdm${number}`;
  const network = networkWith({ wwan0: [], wwan1: [] });
  t.like(read(t, [modem("lte", 1)], [tracked("lte_4")], { network }), { devices: ["lte_4 wwan0"], problems: [] });
  const cases = [
    [[modem("wan", 0)], {}, /wwan0 is tried.*the qmi modem at mwan3:2/],
    [[modem("wan", 1), modem("other", 0)], { network }, /wwan1 is tried/],
    [["interface wan: ifname eth0 eth1"], {}, /"eth0 eth1" at mwan3:2 is not one device/],
    [["interface wan: device @b", "interface b: device @wan"], {}, /leads in a circle/],
    [["interface wan: proto dhcp"], {}, /In the network package, it has no device/],
  ];
  for (const [sections, more, message] of cases) {
    const { problems } = read(t, sections, [tracked("wan")], more);
    t.deepEqual(
      problems.map(({ code }) => code),
      ["interface-unknown"],
    );
    t.regex(problems[0].message, message);
  }
  t.regex(read(t, ["interface wan: type bridge, device eth1"], [tracked("wan")]).problems[0].message, /not on br-wan/);
});

test("next hops, metrics and disabled interfaces are those that netifd would use", (t) => {
  const { wans, defaultPolicy, problems } = read(
    t,
    [
      "interface a: device eth1, proto static, gateway 192.0.2.1, metric 30",
      "interface a6: device eth1, proto static, ip6gw fe80::1",
      "interface b: device eth2, proto dhcp, gateway 192.0.2.9, metric 10",
      "interface c: device eth3, proto static, gateway 192.0.2.17, defaultroute 0, metric 20",
      "route: interface c, target 10.0.0.0/8, gateway 192.0.2.18",
      "route: interface c, target 0.0.0.0, netmask 0.0.0.0, gateway 192.0.2.19",
      "interface d: device eth4, proto static, gateway 192.0.2.25, disabled 1, metric 40",
      "interface e: device eth5, proto static, gateway 192.0.2.333, metric 50",
      "interface f: device eth6, proto static, gateway 192.0.2.33, defaultroute 0, metric 60",
      "interface g: device eth7, proto none, gateway 192.0.2.41, metric 70",
    ],
    [tracked("a6", 6), ...["a", "b", "c", "d", "e", "f", "g"].map((name) => tracked(name))],
  );
  t.deepEqual(
    defaultPolicy.members.map(({ wan }) => `${wan.name} ${wan.nextHop}`),
    ["b undefined", "c 192.0.2.19", "a 192.0.2.1", "a6 fe80::1", "e undefined", "f 192.0.2.33", "g 192.0.2.41"],
  );
  t.false(wans.some(({ name, enabled }) => name === "d" && enabled));
  t.like(problems, [{ object: "network/interface/e", severity: "error" }]);
  t.regex(problems[0].message, /gateway: expected an IPv4 address/);
});

test("src_iface is any interface of the package, and this host's own name where its device is missing", (t) => {
  const network = [
    "interface lan: device br-lan",
    "interface guest: type bridge, ifname eth0.5",
    "interface old: device eth9, disabled 1",
    "interface wifi: proto static",
  ];
  const from = (name, more) => {
    const { rules, problems } = read(t, network, [`rule r: src_iface ${name}, use_policy default`], more);
    return [rules[0]?.match.from, ...problems.map(({ code }) => code)];
  };
  const host = (...devices) => ({
    config: "lans: [net0]",
    network: networkWith(Object.fromEntries(["net0", ...devices].map((device) => [device, []]))),
  });
  t.deepEqual(from("guest"), [["br-guest"]]);
  t.deepEqual(from("lan"), [["br-lan"]]);
  t.deepEqual(from("lan", host("br-lan")), [["br-lan"]]);
  t.deepEqual(from("lan", host()), [["net0"]]);
  t.deepEqual(from("guest", host("guest", "br-guest")), [["br-guest"]]);
  t.deepEqual(from("guest", host("guest")), [["guest"]]);
  t.deepEqual(from("guest", host()), [["br-guest"], "device-missing"]);
  t.deepEqual(from("old")[0], []);
  t.deepEqual(from("wifi"), [undefined, "reference-unknown"]);
});

test("members of one interface add their weights, and a disabled interface on its device adds nothing", (t) => {
  const network = ["interface a: device eth1", "interface b: device eth2", "interface spare: device @a"];
  const rest = [
    "member one: interface a",
    "member two: interface a, weight 2000",
    "member later: interface a, metric 2, weight 7",
    "member other: interface b, metric 0",
    "member aside: interface spare, weight 50",
    "policy p: +use_member one, +use_member other, +use_member two later one aside",
  ];
  const members = ({ policies }) =>
    policies[0].members.map(({ wan, metric, weight }) => `${wan.name} ${metric} ${weight}`);
  const site = read(t, network, [tracked("a"), tracked("b"), "interface spare", ...rest]);
  t.deepEqual([members(site), site.problems], [["a 1 2002", "b 0 1", "a 2 7"], []]);
  const both = read(t, network, [tracked("a"), tracked("b"), tracked("spare"), ...rest]);
  t.is(members(both)[0], "a 1 2052");
  t.regex(both.problems[0].message, /a is on eth1 too/);
});

test("a rule may use a set of the firewall package, whose other sections are not read", (t) => {
  const firewall = sections(
    "rule: name ping",
    "ipset: name video, +entry 198.51.100.0/24",
    "ipset: name macs, +entry x",
  );
  const mwan3 = `package firewall\n${firewall}package mwan3\n${sections("rule r: ipset video, use_policy default")}`;
  const { multiWan, problems } = siteFrom(t, { mwan3 });
  t.deepEqual([multiWan.rules[0].match.destinationSet.prefixes, problems], [["198.51.100.0/24"], []]);
  const joined = siteFrom(t, { mwan3: sections("interface wan: proto dhcp", tracked("wan")) });
  t.regex(joined.problems[0].message, /^mwan3:2: proto: this is an option of \/etc\/config\/network/);
});

test("a pod's device that only carries a WAN is no LAN, also once the file has gone", (t) => {
  const annotations = 'k8s.v1.cni.cncf.io/networks="dsl@net1, office@net2"';
  const network = networkWith({ net1: [], net2: ["192.168.1.1/24"] });
  const rolesOf = ({ roles: { lans, retired }, problems }) => [
    lans,
    retired,
    problems.some(({ code }) => code === "device-closed"),
  ];
  const others = ["interface trunk: device net1, proto none", "interface lan: device net2, proto static"];
  for (const options of ["device net1, proto pppoe", "device @trunk, proto pppoe", "type bridge, ifname net1 net7"]) {
    const mwan3 = `package network\n${sections(...others, `interface wan: ${options}`)}package mwan3\n${sections(tracked("wan"))}`;
    const site = siteFrom(t, { annotations, network, mwan3 });
    t.deepEqual(rolesOf(site), [["net2"], ["net1"], false], options);
    t.deepEqual(rolesOf(siteFrom(t, { annotations, network, memory: site.memory })), [["net2"], ["net1"], true]);
    t.deepEqual(siteFrom(t, { annotations, network, mwan3, config: "lans: [net1]" }).roles.lans, ["net1", "net2"]);
  }
});
