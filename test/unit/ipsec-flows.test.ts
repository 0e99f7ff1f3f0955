// What IPsec routes and closes. test/kernel/ipsec-guards.test.ts looks at the wire.
import test from "ava";
import { flowOf } from "../../cnf/ipsec/flows.ts";
import { downwardApi } from "../../deploy/lab/site.ts";
import { ipsecSecretWatches } from "../../gateway/cluster/ipsec-secrets.ts";
import { parseResourceFile } from "../../gateway/kube/resources.ts";
import { planStartGuard } from "../../gateway/site/start-guard.ts";
import { isWithin } from "../../native/net/address.ts";
import { ipsecProposal, ipsecSite, sharedKey } from "../support/ipsec-resources.ts";
import { networkWith, sdewan, yamlOf } from "../support/offline.ts";
import {
  base64,
  devices,
  everything,
  fromSecret,
  resolve,
  routesOf,
  ruleFor,
  secret,
  stored,
  subnets,
  verdict,
} from "../support/ipsec-offline.ts";

test("only the Secrets that our resources name, and that no file has, are watched", (t) => {
  const named = (namespace, labels = { sdewanPurpose: "edge" }) =>
    ipsecSite("a", subnets, {}, { ...fromSecret, namespace, labels });
  const inFile = { ...secret({}), metadata: { name: "keys", namespace: "filed" } };
  const documents = [named("ours"), named("theirs", { sdewanPurpose: "hub" }), named("filed"), inFile, named("../x")];
  const watches = ipsecSecretWatches(parseResourceFile(yamlOf(documents), "f").resources, "edge");
  t.deepEqual(
    [...watches.values()].map(({ namespace, name }) => `${namespace}/${name}`),
    ["ours/keys"],
  );
});

test("a bad edit of a tunnel, its proposal or its Secret changes nothing that runs, and closes what it adds", (t) => {
  const office = (connection) =>
    ipsecSite(
      "office",
      { ...subnets, ...connection },
      { crypto_proposal: "strong", pre_shared_key: undefined },
      fromSecret,
    );
  const [strong, keys] = [
    ipsecProposal("strong", "aes256", "sha256", "x25519"),
    secret({ pre_shared_key: base64(`${sharedKey}\n`) }),
  ];
  const good = resolve(t, [strong, keys, office()]);
  t.like([good.told.length, good.ipsec.tunnels], [0, [{ credentials: { sharedKey } }]]);
  const edits = [
    [strong, keys, office({ mode: "stat", remote_subnet: "172.20.0.0/24, 172.21.0.0/16" })],
    [ipsecProposal("strong", "aes256", "md5", "x25519"), keys, office()],
    [keys, office()],
    [strong, secret({ pre_shared_key: "not base64!" }), office()],
    [strong, office()],
  ];
  for (const resources of edits) {
    const site = resolve(t, resources, { memory: stored(resolve(t, resources, { memory: stored(good) })) });
    t.deepEqual(site.ipsec.tunnels, good.ipsec.tunnels);
    t.regex(site.told.join(), /The last good version stays in use/);
    t.deepEqual(
      routesOf(site).filter((route) => !routesOf(good).includes(route)),
      resources === edits[0] ? ["unreachable 172.21.0.0/16 table 21900 metric 4000"] : [],
    );
  }
});

test("a bad edit cuts off neither the LANs nor a running tunnel", (t) => {
  const guests = { local_subnet: "192.168.11.128/25", remote_subnet: "0.0.0.0/0" };
  const edits = [
    [ipsecSite("a", everything, { type: "VTI-based" }), ipsecSite("a", everything, { type: "VTl" })],
    [ipsecSite("a", guests), ipsecSite("a", { ...guests, local_subnet: "192.168.11.128/52" })],
    [ipsecSite("a", guests), ipsecSite("a", { ...subnets, mode: "stat" })],
    [
      ipsecSite("a", { conn_type: "transport", remote_subnet: "198.18.0.2" }),
      ipsecSite("a", { conn_type: "transport", remote_subnet: "198.18.0.2", mode: "stat" }),
    ],
  ];
  for (const [before, after] of edits) {
    const good = resolve(t, [before]);
    const site = resolve(t, [after], { memory: stored(good) });
    t.regex(site.told.join(), /The last good version stays in use/);
    t.deepEqual(site.ipsec.flows, good.ipsec.flows);
  }
});

test("a resource that has never run closes the Internet only if it may have taken that", (t) => {
  const toInternet = (...parts) =>
    verdict(resolve(t, [ipsecSite("a", ...parts)]), "forward", "net3 192.168.11.5 > net1 203.0.113.1");
  for (const type of ["route-based", "VIT-based"]) t.is(toInternet(everything, { type }), "accept", type);
  t.is(toInternet({ remote_subnet: "0.0.0.0/0" }, {}, fromSecret), "accept");
  t.is(toInternet(everything, {}, fromSecret), "reject");
  t.is(toInternet({ ...everything, local_subnet: "192.168.11.0/52" }), "reject");
});

test("a peer's own address is closed while its tunnel is down or refused, also if it has a name", (t) => {
  const names = new Map([["peer.example", ["198.18.0.2"]]]);
  for (const remote of ["198.18.0.2", "peer.example"]) {
    for (const metadata of [{}, fromSecret]) {
      const site = resolve(t, [ipsecSite("host", {}, { remote }, metadata)], { names });
      t.is(verdict(site, "output", "- 192.0.2.2 > net1 198.18.0.2"), "reject", `${remote} ${site.told.join()}`);
      t.is(site.wantedNames.length, Number(names.has(remote)));
    }
  }
  const withSubnets = resolve(t, [ipsecSite("office", subnets, {}, fromSecret)]);
  t.is(verdict(withSubnets, "output", "- 192.0.2.2 > net1 198.18.0.2"), "accept");
});

test("what is meant for a tunnel stays closed if its route, its tunnel or its indentation is wrong", (t) => {
  const route = (dev, more) => sdewan("CNFRoute", "office", { dst: "172.22.0.0/16", dev, ...more });
  const edge = (metadata) => ipsecSite("edge", { local_sourceip: "%config", remote_subnet: "0.0.0.0/0" }, {}, metadata);
  const cloud = (metadata) => ipsecSite("cloud", everything, { type: "VTI-based" }, metadata);
  const live = { "site-edge": { localAddress: "192.0.2.2", peerAddresses: [], virtualAddresses: ["10.9.0.6"] } };
  const cases = {
    "a refused tunnel with a virtual address": [edge(fromSecret), route("#10.9.0.5")],
    "another virtual address": [edge(), route("#10.9.0.5")],
    "the device's own name": [cloud(fromSecret), route("vti_slg1")],
    "a refused route": [cloud(), route("vti_198.18.0.2", { metric: 5 })],
    indentation: [ipsecSite("office", {}, { remote_subnet: "172.22.0.0/16" })],
  };
  for (const [what, resources] of Object.entries(cases)) {
    const site = resolve(t, resources, { live });
    t.is(verdict(site, "forward", "net3 192.168.11.5 > net1 172.22.0.5"), "reject", what);
    t.true(routesOf(site).includes("unreachable 172.22.0.0/16 table 21900 metric 4000"), what);
  }
});

test("a default route is closed while its tunnel is down or it is refused, and left out if it is a lost WAN's", (t) => {
  const route = (dev, more) => sdewan("CNFRoute", "all", { dst: "0.0.0.0/0", dev, ...more });
  const edge = (remote_subnet) => ipsecSite("edge", { local_sourceip: "%config", remote_subnet });
  const toInternet = (...resources) =>
    verdict(resolve(t, resources), "forward", "net3 192.168.11.5 > net1 203.0.113.1");
  for (const more of [{}, { gw: "10.9.0.1" }]) {
    t.is(toInternet(edge("0.0.0.0/0"), route("#10.9.0.5", more)), "reject");
    t.is(toInternet(edge("172.20.0.0/16"), route("#10.9.0.5", more)), "accept");
  }
  t.is(toInternet(edge("0.0.0.0/0"), route("#192.0.2.5", { gw: "192.0.2.1" })), "accept");
  const cloud = ipsecSite("cloud", everything, { type: "VTI-based" });
  t.is(toInternet(cloud, route("vti_198.18.0.2", { metric: 5 })), "reject");
});

test("a bad edit of a route into a tunnel leaves the version that runs whole", (t) => {
  const cloud = ipsecSite("cloud", everything, { type: "VTI-based" });
  const route = (more) => sdewan("CNFRoute", "office", { dst: "172.22.0.0/16", dev: "vti_198.18.0.2", ...more });
  const before = resolve(t, [cloud, route()]);
  for (const dst of ["172.22.0.0/17", "0.0.0.0/0"])
    t.deepEqual(routesOf(resolve(t, [cloud, route({ dst, metric: 5 })], { memory: stored(before) })), routesOf(before));
});

test("all tunnels together have a limit of subnets, past which the later ones are closed", (t) => {
  const large = (number) => {
    const connections = Array.from({ length: 32 }, (_, index) => ({
      name: `c${index}`,
      local_subnet: subnets.local_subnet,
      remote_subnet: Array.from({ length: 63 }, (__, last) => `10.${number}.${index}.${2 * last + 1}`),
    }));
    return ipsecSite(`large${number}`, {}, { connections });
  };
  const site = resolve(t, [0, 1, 2].map(large));
  t.is(site.ipsec.tunnels.length, 2);
  t.regex(site.told.join(), /^limit-exceeded .*4,096 subnets/);
  t.is(verdict(site, "forward", "net3 192.168.11.5 > net1 10.2.31.125"), "reject");
});

test("a remote subnet passes only the tunnel's device, unmasqueraded, and leaves this site's networks alone", (t) => {
  const site = resolve(t, [ipsecSite("office", { ...subnets, remote_subnet: "172.16.0.0/12" })]);
  const cases = [
    ["forward", "net3 192.168.11.5 > ipsec_slg 172.20.0.5", "accept"],
    ["forward", "ipsec_slg 172.20.0.5 > net3 192.168.11.5", "accept"],
    ["forward", "net3 192.168.11.5 > net1 172.20.0.5", "reject"],
    ["forward", "net1 172.20.0.5 > net3 192.168.11.5", "drop", { translated: true }],
    ["forward", "ipsec_slg 172.20.0.5 > net1 203.0.113.1", "drop"],
    ["forward", "net1 203.0.113.1 > ipsec_slg 172.20.0.5", "drop"],
    ["output", "- 192.0.2.2 > net1 172.20.0.5", "reject"],
    ["output", "- 192.0.2.2 > net1 172.20.0.99", "accept", { mark: 0x100, protocol: 1 }],
    ["output", "- 172.17.0.1 > docker0 172.17.0.5", "accept"],
    ["input", "net1 172.20.0.5 > - 192.0.2.2", "drop"],
    ["input", "net1 172.20.0.5 > - 192.0.2.2", "accept", { protocol: 17, destinationPort: 4500 }],
    ["input", "ipsec_slg 172.20.0.5 > - 192.168.11.1", "accept"],
    ["input", "ipsec_slg 172.20.0.5 > - 192.168.11.1", "drop", { destinationPort: 8700 }],
  ];
  for (const [chain, way, expected, more] of cases) t.is(verdict(site, chain, way, more), expected, `${chain} ${way}`);
  t.is(ruleFor(site, "sourceNat", cases[0][1]), undefined);
  const { subnets: atBoot } = planStartGuard(site);
  t.deepEqual(
    ["172.20.0.5", "172.17.0.5"].map((address) => isWithin(atBoot, address)),
    [true, false],
  );
});

test("a tunnel for everything takes only its local subnets' traffic", (t) => {
  const site = resolve(t, [ipsecSite("all", { local_subnet: "192.168.11.0/25", remote_subnet: "0.0.0.0/0" })]);
  const ways = ["5", "200"].map((host) => `net3 192.168.11.${host} > net1 203.0.113.1`);
  t.deepEqual(
    ways.map((way) => verdict(site, "forward", way)),
    ["reject", "accept"],
  );
  t.is(verdict(site, "output", "- 192.0.2.2 > net1 203.0.113.1"), "accept");
});

test("a default route into a tunnel takes the LANs' traffic, and not this host's", (t) => {
  const cloud = ipsecSite("cloud", everything, { type: "VTI-based" });
  for (const dst of ["0.0.0.0/0", "128.0.0.0/1"]) {
    const site = resolve(t, [cloud, sdewan("CNFRoute", "all", { dst, dev: "vti_198.18.0.2" })]);
    t.is(verdict(site, "forward", "net3 192.168.11.5 > net1 203.0.113.1"), "reject");
    t.deepEqual(
      routesOf(site).filter((route) => route.includes("vti_") || route.includes("table 254")),
      [`${dst} dev vti_198.18.0.2 table 21902 metric 20`],
    );
  }
});

test("a pod keeps its cluster beside a tunnel, and sends no part of a remote subnet to a WAN", (t) => {
  const interfaces = [
    { name: "wan", interface: "net1", ipAddress: "192.0.2.2", gwipaddress: "192.0.2.1" },
    { name: "lan", interface: "net3", ipAddress: "192.168.11.1" },
  ];
  const pod = {
    config: "clusterSubnets: [10.96.0.0/12, 10.244.0.0/16]",
    clusterResolvers: ["203.0.113.1"],
    annotations: downwardApi({ "k8s.plugin.opnfv.org/nfn-network": { type: "ovn4nfv", interface: interfaces } }),
    network: networkWith({ ...devices, eth0: ["10.244.0.2/24"] }, [
      { family: 4, device: "eth0", via: "10.244.0.1", metric: 0 },
    ]),
  };
  const narrow = resolve(t, [ipsecSite("office", { ...subnets, remote_subnet: "10.0.0.0/8" })], pod);
  t.is(verdict(narrow, "forward", "net3 192.168.11.5 > net1 10.100.0.5"), "reject");
  t.is(verdict(narrow, "output", "- 10.244.0.2 > eth0 10.96.0.1"), "accept");

  const local_subnet = "10.0.0.0/8, 192.168.11.0/24";
  const wide = resolve(t, [ipsecSite("all", { local_subnet, remote_subnet: "0.0.0.0/0" })], pod);
  const ways = ["10.244.0.2 203.0.113.1", "192.168.11.5 10.96.0.1", "192.168.11.5 203.0.113.1"];
  t.deepEqual(
    ways.map((way) => flowOf(wide.ipsec, ...way.split(" "))?.object),
    [undefined, undefined, "IpsecSite/all"],
  );
  const routed = routesOf(wide).flatMap((route) =>
    route.includes("ipsec_slg table 21901") ? route.split(" ", 1) : [],
  );
  t.deepEqual([isWithin(routed, "10.96.0.1"), isWithin(routed, "203.0.113.1")], [false, true]);
});

test("a narrower route to a LAN is left out of a remote subnet, and its addresses never take a WAN", (t) => {
  const innerRoutes = ["172.20.50.0/24", "172.20.0.0/16"].map((destination) => ({ destination, device: "net3" }));
  const site = resolve(t, [ipsecSite("office", subnets)], { innerRoutes });
  t.deepEqual(
    ["172.20.50.5", "172.20.51.5"].map((address) => flowOf(site.ipsec, "192.168.11.5", address)?.device),
    [undefined, "ipsec_slg"],
  );
  t.is(verdict(site, "forward", "net3 192.168.11.5 > net1 172.20.50.5"), "reject");
  t.is(verdict(site, "output", "- 192.0.2.2 > net1 172.20.50.5"), "reject");
});

test("a tunnel that nobody has called opens nothing for the others", (t) => {
  const waiting = ipsecSite("roaming", { local_subnet: "0.0.0.0/0", local_firewall: "yes" }, { remote: "%any" });
  const site = resolve(t, [waiting, ipsecSite("office", subnets)]);
  t.is(verdict(site, "forward", "ipsec_slg 172.20.0.5 > net1 203.0.113.1"), "drop");
});

test("a WAN's rules judge a tunnel's traffic, and its policies only with local_firewall: no", (t) => {
  const zones = [
    sdewan("FirewallZone", "wan", { network: ["net1"], forward: "REJECT" }),
    sdewan("FirewallRule", "ssh", { src: "wan", dest: "*", proto: "tcp", dest_port: 22, target: "DROP" }),
  ];
  const verdicts = (local_firewall) => {
    const site = resolve(t, [...zones, ipsecSite("office", { ...subnets, local_firewall })]);
    return [80, 22].map((destinationPort) =>
      verdict(site, "forward", "ipsec_slg 172.20.0.5 > net3 192.168.11.5", { destinationPort }),
    );
  };
  t.deepEqual([undefined, "yes", "no"].map(verdicts), [
    ["accept", "drop"],
    ["accept", "accept"],
    ["reject", "drop"],
  ]);
});

test("a route by vti_ADDRESS finds its tunnel, and refuses while that has no device", (t) => {
  const cloud = ipsecSite("cloud", everything, { type: "VTI-based", remote: "198.18.100.200" });
  const routes = ["default", "cnf"].map((table) =>
    sdewan("CNFRoute", table, { dst: "172.22.0.0/16", dev: "vti_198.18.100.200", table }),
  );
  const planned = (resources, options) =>
    routesOf(resolve(t, resources, options)).filter((route) => route.includes("172.22."));
  const closed = ["unreachable 172.22.0.0/16 table 40 metric 22", "unreachable 172.22.0.0/16 table 21900 metric 4000"];
  const by = (device) => [
    closed[0],
    `172.22.0.0/16 dev ${device} table 40 metric 21`,
    closed[1],
    `172.22.0.0/16 dev ${device} src 192.168.11.1 table 21900 metric 20`,
  ];
  t.deepEqual(planned([cloud, ...routes]), by("vti_slg1"));
  t.deepEqual(planned([cloud, ...routes], { esp: "userspace", more: { ipsec0: [] } }), by("ipsec0"));
  t.deepEqual(planned([cloud, ...routes], { esp: "userspace" }), closed);
  t.deepEqual(planned(routes), closed);
});

test("what the CNF's updown scripts did is done once the tunnel has its addresses", (t) => {
  const edge = ipsecSite("localtohub", {
    local_sourceip: "%config",
    remote_subnet: "0.0.0.0/0",
    local_updown: "/etc/updown_oip",
  });
  const hub = ipsecSite("hub", { local_updown: "/etc/updown" }, { type: "VTI-based", remote: "198.18.1.2" });
  const live = {
    "site-localtohub": { localAddress: "192.0.2.2", peerAddresses: ["198.18.0.2"], virtualAddresses: ["10.9.0.5"] },
    "site-hub": { localAddress: "192.0.2.2", peerAddresses: ["198.18.1.2"], virtualAddresses: [] },
  };
  const site = resolve(t, [edge, hub], { live, more: { ipsec_slg: ["10.9.0.5/32"] } });
  t.like(ruleFor(site, "destinationNat", "ipsec_slg 198.18.0.2 > - 10.9.0.5", { destinationPort: 6443 }), {
    address: "10.96.0.1",
    ports: [443, 443],
  });
  t.like(ruleFor(site, "sourceNat", "net3 192.168.11.5 > vti_198.18.1.2 198.18.1.2"), { address: "192.0.2.2" });
  t.true(routesOf(site).includes("198.18.0.2/32 via 192.0.2.1 dev net1 table 40 metric 20"));
  t.is(verdict(site, "forward", "net3 192.168.11.5 > net1 203.0.113.1"), "accept");
  t.is(verdict(site, "output", "- 10.9.0.5 > net1 203.0.113.1"), "reject");
});

test("what user space cannot do is a problem, and stays closed", (t) => {
  const resources = [
    ipsecSite("lazy", { ...subnets, mode: "route" }),
    ipsecSite("cloud", everything, { type: "VTI-based", remote: "198.18.1.2" }),
    ipsecSite("host", { conn_type: "transport" }, { remote: "198.18.2.2" }),
  ];
  t.deepEqual(resolve(t, resources).told, []);
  const site = resolve(t, resources, { esp: "userspace" });
  const expected = [/cannot wait for traffic/, /cannot be told from IpsecSite\/lazy/, /cannot use transport mode/];
  t.deepEqual(
    site.problems.map(({ code, severity }) => `${code} ${severity}`),
    ["warning", "error", "error"].map((severity) => `ipsec-limited ${severity}`),
  );
  expected.forEach((pattern, index) => t.regex(site.told[index], pattern));
  t.deepEqual(
    site.ipsec.tunnels.map(({ name, children }) => [name, children[0].startAction]),
    [["lazy", "start"]],
  );
  t.is(verdict(site, "output", "- 192.0.2.2 > net1 198.18.2.2"), "reject");
});

test("a network that lacks its length is closed as far as its zero bytes go", (t) => {
  const site = resolve(t, [ipsecSite("office", { ...subnets, remote_subnet: "172.20.0.0" })]);
  const verdicts = ["172.20.9.5", "172.21.0.5"].map((to) => verdict(site, "forward", `net3 192.168.11.5 > net1 ${to}`));
  t.deepEqual(verdicts, ["reject", "accept"]);
});
