import test from "ava";
import fc from "fast-check";
import { exitGuardOf } from "../../cnf/routing/plan-exit-guard.ts";
import { healthOf } from "../../gateway/daemon/health.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { allowedSources } from "../../gateway/slices/topology/allowed.ts";
import { portBlocks } from "../../gateway/slices/topology/permits.ts";
import { planSliceRoutes } from "../../gateway/slices/steering.ts";
import { decodeReport, encodeReport } from "../../gateway/paths/report.ts";
import { siteCodec } from "../../gateway/store/site.ts";
import { contains } from "../../native/net/address.ts";
import { bravoResources, networkWith, siteFrom } from "../support/offline.ts";

const devices = { eth1: ["198.51.100.2/29"], lan0: ["192.168.1.1/24"], lan1: ["172.16.0.1/24"] };
const uplink = [{ family: 4, device: "eth1", via: "198.51.100.1", metric: 0 }];
const base = `lans: [lan0, lan1]
wans: { eth1: {} }
clusterSubnets: [10.96.0.0/12]
slices:
  red:
`;

/** Bravo on a plain host. `lines` are its slice's options, from line 6 on. `before` is the site that ran until now. */
async function bravo(t, lines, { before, edit = (objects) => objects, more = "", network } = {}) {
  const config = `${base}${lines.map((line) => `    ${line}\n`).join("")}${more}`;
  // Through the stored form, as after a restart.
  const memory = before && siteCodec.schema.parse(JSON.parse(JSON.stringify(siteCodec.serialise(before.memory))));
  const resources = Object.values(edit(await bravoResources()));
  return siteFrom(t, { config, resources, cluster: "bravo", network: network ?? networkWith(devices, uplink), memory });
}

const share = "share: [{ subnet: 192.168.1.0/24, as: 10.1.17.0/24 }]";
const topologyOf = ({ slices }) => slices[0].topology;
const messages = ({ problems }) => problems.map(({ message }) => message);
const isClosed = ({ slices, closedSlices }, address) =>
  [...slices, ...closedSlices].some(({ closedRanges }) => closedRanges.some((range) => contains(range, address)));
const sourcesOf = ({ paths }, peer) => allowedSources(paths.find(({ gatewayKey }) => gatewayKey.endsWith(peer)));

test("bad input is a problem that names its line, and what ran keeps running", async (t) => {
  const good = [share, "routes: { alpha: [172.21.0.0/16] }", "relay: alpha", "allow: [{ from: alpha, to: gateway }]"];
  const before = await bravo(t, good);
  t.deepEqual(messages(before), []);
  const cases = [
    ["share: [{ subnet: 192.168.1.0/24, as: 10.1.1.0/24 }]", /share\[0\]\.as: .*not in this site's part/],
    ["share: [{ subnet: 192.168.7.0/24 }]", /share\[0\]\.subnet: no LAN has an address/],
    ["share: [{ subnet: 10.1.18.0/24 }]", /overlaps the slice's own subnet/],
    ["share: [{ subnet: 10.96.0.0/16, interface: lan0 }]", /of the cluster, which is no LAN/],
    ["share: [{ subnet: 198.51.100.0/29, interface: eth1 }]", /eth1 is not a LAN/],
    ["routes: { alpha: [172.16.0.0/12] }", /routes\.alpha\[0\]: .*the network of lan1/],
    ["routes: { alpha: [198.51.0.0/16] }", /the network of WAN eth1/],
    ["routes: { alpha: [10.100.0.0/16] }", /the cluster's range/],
    ["routes: { alpha: [192.0.2.0/24] }", /which gateway red-bravo-alpha dials/],
    ["routes: { alpha: [10.1.64.0/24] }", /the subnet of slice red/],
    ["routes: { alpha: [0.0.0.0/0] }", /is no site's subnet/],
    ["allow: [{ from: alpha2, to: 10.1.16.5 }]", /leads to alpha2\. If that site was removed/],
    ["routes: { alhpa: [172.21.0.0/16] }", /no gateway of slice red leads to alhpa\. Did you mean "?alpha/],
    ["relay: bravo", /relay: bravo is this site, which would be a loop/],
    ["relay: delta", /leads to delta/],
    ["peerCeilingKbps: { delta: 100 }", /peerCeilingKbps\.delta: no gateway/],
    ["allow: [{ from: delta, to: 10.1.17.10 }]", /allow\[0\]\.from: no gateway/],
  ];
  for (const [line, expected] of cases) {
    const site = await bravo(t, [line], { before });
    const [message] = messages(site).filter((text) => !text.includes("allow has been removed"));
    t.regex(message, /^settings\.yaml:6: slices\.red\./, line);
    t.regex(message, expected, line);
    t.deepEqual(topologyOf(site), topologyOf(before), line);
  }
});

test("what the settings alone show to be wrong refuses the file", async (t) => {
  const many = (count, item) => JSON.stringify(Array.from({ length: count }, (_, index) => item(index)));
  const subnet = (index) => `172.${20 + (index >> 8)}.${index & 255}.0/24`;
  const cases = [
    [
      "share: [{ subnet: 192.168.1.0/24, as: 10.1.17.0/24 }, { subnet: 172.16.0.0/25, as: 10.1.17.128/25 }]",
      /share\[1\]\.as: .* overlaps 10\.1\.17\.0\/24/,
    ],
    ["share: [{ subnet: 192.168.1.0/24, as: 10.1.17.0/25 }]", /a \/24 like the LAN's subnet.*10\.1\.17\.0\/25/],
    [
      `{ ${share}, expose: [{ address: 10.1.17.9, port: 80, to: "10.96.0.9:80" }] }`,
      /expose\[0\]\.address: 10\.1\.17\.9\/32 overlaps 10\.1\.17\.0\/24/,
    ],
    [`{ ${share}, serviceAddresses: 10.1.17.240/28 }`, /serviceAddresses: .* overlaps/],
    ["share: [{ subnet: 192.168.1.0/24, as: }]", /share\[0\]\.as/],
    ["routes: { alpha: [172.21.0.0/16], charlie: [172.21.3.0/24] }", /routes\.charlie\[0\]: .* overlaps/],
    ["allow: [{ from: alpha, to: 10.1.17.10, port: }]", /allow\[0\]\.port/],
    ["allow: [{ from: alpha, to: 10.1.17.10, port: [] }]", /allow\[0\]\.port/],
    ["allow: [{ from: alpha, to: 10.1.17.10, protocol: [] }]", /allow\[0\]\.protocol/],
    ["allow: [{ from: alpha, to: 10.1.17.10, prot: tcp }]", /prot/],
    ["allow: [{ from: alpha, to: 10.1.17.10, protocol: icmp, port: 8 }]", /a protocol that has ports/],
    ["allow: [{ from: alpha, to: 10.1.17.10/24 }]", /host bits zero/],
    ["allow: [{ to: 10.1.17.10 }]", /from/],
    ["alow: []", /Did you mean "?allow/],
    ["{ allow: [], allowAll: true }", /it would undo allow/],
    [`share: ${many(65, (index) => ({ subnet: subnet(index) }))}`, /at most 64 entries/],
    [`routes: { alpha: ${many(1001, subnet)} }`, /at most 1,000 subnets/],
    [`allow: ${many(5001, () => ({ from: "alpha", to: "gateway" }))}`, /at most 5,000 entries/],
  ];
  for (const [line, expected] of cases) {
    const site = await bravo(t, [line]);
    t.regex(messages(site)[0] ?? "", /^settings\.yaml:6: /, line.slice(0, 80));
    t.regex(messages(site)[0] ?? "", expected, line.slice(0, 80));
    t.is(site.slices[0]?.topology, undefined);
  }
});

test("only allowAll opens a slice that has had allow", async (t) => {
  const first = await bravo(t, [share, "allow: [{ from: alpha, to: 10.1.17.10, port: 80 }]"]);
  const removed = await bravo(t, [share], { before: first });
  t.deepEqual(topologyOf(removed).permits, topologyOf(first).permits);
  t.like(removed.problems, [{ code: "allow-removed" }]);
  const absent = await bravo(t, [], { before: removed, edit: () => ({}) });
  t.deepEqual(topologyOf(await bravo(t, [], { before: absent })).permits, topologyOf(first).permits);
  for (const empty of ["allow:", "allow: []"])
    t.deepEqual(topologyOf(await bravo(t, [share, empty], { before: first })).permits, []);
  const opened = await bravo(t, [share, "allowAll: true"], { before: removed });
  t.is(topologyOf(opened).permits, undefined);
  t.deepEqual(messages(await bravo(t, [share], { before: opened })), []);
});

test("a peer that has gone holds back no edit, and with nothing to fall back to only the bad entry is left out", async (t) => {
  const allow = (port) => `allow: [{ from: [alpha, charlie], to: 10.1.17.10, port: ${port} }]`;
  const before = await bravo(t, [share, allow(80)]);
  const edit = ({ config, client, clientSecret }) => ({ config, client, clientSecret });
  for (const site of [
    await bravo(t, [share, allow(443)], { before, edit }),
    await bravo(t, [share, allow(443)], { edit }),
  ]) {
    t.like(topologyOf(site).permits, [{ sources: ["10.1.0.0/20"], ports: [[443, 443]] }]);
    t.like(site.problems, [{ code: "reference-unknown" }]);
  }
});

test("too many combinations in allow are refused from the entry that passes the limit", async (t) => {
  const hosts = (net) => JSON.stringify(Array.from({ length: 200 }, (_, index) => `${net}.${index}`));
  const entry = `{ from: ${hosts("10.1.0")}, to: ${hosts("10.1.17")} }`;
  const site = await bravo(t, [share, `allow: [${entry}, ${entry}]`]);
  t.is(topologyOf(site).permits.length, 1);
  t.regex(messages(site)[0], /allow\[1\]: .* more than 50,000 combinations/);
});

test("an allow entry that can match nothing is a warning", async (t) => {
  const cases = [
    ["{ from: alpha, to: 192.168.1.10 }", /peers see 192\.168\.1\.0\/24 as 10\.1\.17\.0\/24/],
    ["{ from: 192.168.5.0/24, to: 10.1.17.10 }", /no peer has such a source/],
    ["{ from: alpha, to: charlie }", /carries no transit/],
    ["{ from: alpha, to: internet }", /no exit/],
  ];
  for (const [entry, expected] of cases) t.regex(messages(await bravo(t, [share, `allow: [${entry}]`]))[0], expected);
});

test("nothing that the hub says routes beyond the slice's subnet, or gives one peer's permits to another", async (t) => {
  const options = [share, "routes: { charlie: [172.21.0.0/16] }"];
  const flagged = (objects) => ((objects.client.spec.routeEntireSliceSubnet = true), objects);
  const byHub = await bravo(t, options, { edit: flagged });
  t.like(topologyOf(byHub), { relay: { peer: "alpha" }, transit: false, exit: undefined });
  t.deepEqual(sourcesOf(byHub, "alpha"), ["10.1.0.0/20", "10.1.32.0/19", "10.1.64.0/18", "10.1.128.0/17"]);
  t.true(sourcesOf(await bravo(t, [...options, "relay: alpha"]), "alpha").includes("172.21.0.0/16"));

  const overruled = await bravo(t, [...options, "relay: charlie"], { edit: flagged });
  t.deepEqual(sourcesOf(overruled, "alpha"), ["10.1.0.0/20"]);
  t.regex(messages(overruled)[0], /routeEntireSliceSubnet has no effect/);

  const widened = (objects) => ((objects.server.spec.remoteGatewayConfig.gatewaySubnet = "10.1.0.0/16"), objects);
  const site = await bravo(t, [share, "allow: [{ from: charlie, to: 10.1.17.10 }]"], { edit: widened });
  t.deepEqual(topologyOf(site).permits[0].sources, []);
});

test("a route keeps its traffic when a lease or the hub puts an address in it, and stays closed once it is removed", async (t) => {
  const options = [share, "routes: { alpha: [172.21.0.0/16] }"];
  const before = await bravo(t, options);
  const network = networkWith({ ...devices, eth1: ["172.21.9.2/24"] }, [{ ...uplink[0], via: "172.21.9.1" }]);
  const leased = await bravo(t, options, { before, network });
  const reaches = (site, address) => sourcesOf(site, "alpha").some((range) => contains(range, address));
  t.deepEqual(
    ["172.21.9.1", "172.21.9.2", "172.21.9.10"].map((address) => [reaches(leased, address), isClosed(leased, address)]),
    [
      [true, false],
      [true, false],
      [true, true],
    ],
    "only this host's own address and next hop are open, and the slice's traffic for them stays in the tunnel",
  );
  t.like(leased.problems, [{ code: "subnet-refused" }]);
  const edit = (objects) => {
    objects.client.spec.remoteGatewayConfig.nodeIps.push("172.21.0.10");
    return objects;
  };
  const dialled = await bravo(t, options, { before, edit });
  t.deepEqual([reaches(dialled, "172.21.0.10"), dialled.problems.map(({ code }) => code)], [true, ["subnet-refused"]]);
  const withoutPeer = ({ config, server, serverSecret }) => ({ config, server, serverSecret });
  t.true(isClosed(await bravo(t, options, { edit: withoutPeer }), "172.21.8.1"), "also before its peer has come");

  const peerGone = await bravo(t, options, { before, edit: withoutPeer });
  t.true(isClosed(peerGone, "172.21.8.1"));
  const allGone = await bravo(t, [], { before: peerGone, edit: () => ({}) });
  t.deepEqual(
    [isClosed(allGone, "172.21.8.1"), isClosed(allGone, "10.1.0.5"), allGone.roles.lans],
    [true, true, ["lan0", "lan1"]],
  );
  const released = await bravo(t, [], { before: allGone, edit: () => ({}), more: "release: [lan0]\n" });
  t.deepEqual([released.closedSlices, released.memory.guarded], [[], []]);
  t.true(isClosed(await bravo(t, options, { edit: () => ({}) }), "10.1.0.5"), "and before the slice has ever come");
});

test("the hub cannot choose the relay by taking away the one that the settings name", async (t) => {
  const edit = ({ config, server, serverSecret }) => {
    server.spec.routeEntireSliceSubnet = true;
    return { config, server, serverSecret };
  };
  t.is(topologyOf(await bravo(t, [share], { edit })).relay.peer, "charlie");
  t.is(topologyOf(await bravo(t, [share, "relay: alpha"], { edit })).relay, undefined);
});

test("a peer's own routes give way to the relay only while it is down and the relay is up", async (t) => {
  const { paths, claim } = await bravo(t, [share, "relay: alpha", "routes: { charlie: [172.21.0.0/16] }"]);
  const [relay, direct] = ["alpha", "charlie"].map((peer) => paths.find(({ gatewayKey }) => gatewayKey.endsWith(peer)));
  const network = networkWith({ [relay.device]: [], [direct.device]: [] });
  const ways = (isRelayUp, isDirectUp) => {
    const decisions = [
      [relay, isRelayUp],
      [direct, isDirectUp],
    ].map(([path, isUp]) => ({ path, isUp, isActive: true }));
    const routes = planSliceRoutes(decisions, claim, network).toSorted(
      (one, other) => other.destination.split("/")[1] - one.destination.split("/")[1],
    );
    const deviceFor = (address) => routes.find(({ destination }) => contains(destination, address))?.device;
    return ["10.1.32.5", "172.21.0.5", "10.1.200.5", "10.1.16.5"].map(deviceFor);
  };
  const directly = [direct.device, direct.device, relay.device, undefined];
  t.deepEqual(ways(true, true), directly);
  t.deepEqual(ways(true, false), [relay.device, relay.device, relay.device, undefined]);
  t.deepEqual(ways(false, false), directly);
});

test("only the LANs that a rule can send through a peer are closed without nftables", async (t) => {
  const policies = `policies: { out: { members: [{ slice: red, peer: alpha }] }, direct: { members: [{ wan: eth1 }] } }`;
  const guardedBy = async (rules) => {
    const site = await bravo(t, [share], { more: `${policies}\nrules: ${rules}\n` });
    return exitGuardOf(site.multiWan, site.roles, networkWith(devices, uplink)).lans;
  };
  t.deepEqual(await guardedBy("[{ policy: direct }]"), []);
  t.deepEqual(await guardedBy("[{ policy: out }]"), ["lan0", "lan1"]);
  t.deepEqual(await guardedBy("[{ interface: lan1, policy: out }, { policy: direct }]"), ["lan1"]);
});

test("a policy's peer takes no other slice's traffic, and none from this site's own exit", async (t) => {
  const more = `  blue: { interface: lan1 }
policies: { out: { members: [{ slice: red, peer: alpha }, { wan: eth1, metric: 2 }] }, lost: { members: [{ slice: red, peer: delta }] } }
rules: [{ policy: out }]
`;
  const site = await bravo(t, [share, "exit: true"], { more });
  const rules = site.multiWan.rules.map(({ match, target }) => [match.from, target.members.map(({ wan }) => wan.name)]);
  t.deepEqual(rules, [
    [["lan1", ...site.paths.map(({ device }) => device)], ["eth1"]],
    [undefined, ["red/alpha", "eth1"]],
  ]);
  t.regex(
    messages(site).join("\n"),
    /settings\.yaml:9: policies\.lost\.members\[0\]\.peer: no gateway of slice red leads to delta/,
  );
});

test("a new site changes neither the sources nor the chains of the other sites' tunnels", async (t) => {
  const common = [share, "transit: true", "exit: true", "relay: alpha"];
  const edit = ({ config, client, clientSecret }) => ({ config, client, clientSecret });
  const before = await bravo(t, [...common, "allow: [{ from: alpha, to: gateway }]"], { edit });
  const after = await bravo(t, [...common, "allow: [{ from: [alpha, charlie], to: gateway }]"], { before });
  const chainsOf = (site) =>
    planSite(site, site.inventory.network, healthOf(undefined, site.inventory.network))
      .state.chains.filter(({ name }) => /^path_[12]_/.test(String(name)))
      .map(({ rules }) => rules.join("\n"));
  t.deepEqual([before.paths.length, after.paths.length, chainsOf(before).length], [2, 4, 4]);
  t.deepEqual(chainsOf(after), chainsOf(before));
  t.deepEqual(sourcesOf(after, "alpha"), sourcesOf(before, "alpha"));
});

test("a relay whose gateways have not come yet plans no rule that nft would refuse", async (t) => {
  const lines = [share, "transit: true", "exit: true", "allow: [{ from: 10.1.0.0/20, to: gateway }]"];
  const site = await bravo(t, lines, { edit: ({ config }) => ({ config }) });
  const { chains } = planSite(site, site.inventory.network, healthOf(undefined, site.inventory.network)).state;
  t.like(site, { paths: { length: 0 }, slices: [{ topology: { transit: true } }] });
  t.notRegex(chains.flatMap(({ rules }) => rules).join("\n"), /\{\s*\}/);
});

test("check, which sees no device, takes a shared LAN on trust", async (t) => {
  const site = await bravo(t, [share, "allow: [{ from: alpha, to: gateway }]"], { network: networkWith() });
  t.deepEqual(messages(site), []);
  t.like(topologyOf(site).shares, [{ as: "10.1.17.0/24" }]);
});

test("blocks of ports cover a range exactly", (t) => {
  const port = fc.integer({ min: 0, max: 65_535 });
  const covers = (one, other, sample) => {
    const [first, last] = [Math.min(one, other), Math.max(one, other)];
    const blocks = portBlocks([[first, last]]);
    return [sample, first, last, first - 1, last + 1]
      .filter((value) => value >= 0 && value <= 65_535)
      .every(
        (value) => blocks.some((block) => (value & block.mask) === block.first) === (value >= first && value <= last),
      );
  };
  t.notThrows(() => fc.assert(fc.property(port, port, port, covers)));
});

test("offers and the channel's revision extend a report, and leave what the last release reads as it was", (t) => {
  const report = { wanReturns: 0, pairId: 1, paths: [], sender: { instance: 7, hearsDuplicate: false } };
  const extension = { offers: { transit: false, exit: true }, hasStandby: false, channelRevision: 513 };
  const [plain, extended] = [report, { ...report, extension }].map((one) => encodeReport(one, 1));
  t.deepEqual(extended.subarray(0, plain.length), plain);
  t.deepEqual(
    [plain, extended].map((bytes) => decodeReport(bytes).report.extension),
    [undefined, extension],
  );
});

test("a peer's ceiling lies inside the slice's, and makes no slice tracked", async (t) => {
  const ceilings = async (line, bandwidthCeilingKbps) => {
    const edit = (objects) => {
      Object.assign(objects.config.spec.qosProfileDetails, { bandwidthCeilingKbps, bandwidthGuaranteedKbps: 0 });
      return objects;
    };
    const site = await bravo(t, ["interface: lan1", `peerCeilingKbps: ${line}`], { edit });
    t.is(topologyOf(site), undefined);
    return ["alpha", "charlie"].map(
      (peer) => site.paths.find(({ gatewayKey }) => gatewayKey.endsWith(peer)).ceilingKbps,
    );
  };
  t.deepEqual(await ceilings('{ "*": 1000, alpha: "5000" }', 0), [5000, 1000]);
  t.deepEqual(await ceilings('{ "*": 1000, alpha: 5000 }', 2000), [2000, 1000]);
  t.deepEqual(await ceilings('{ "*": 1000, alpha: 0 }', 0), [0, 1000]);
  t.deepEqual(await ceilings("{ charlie: 300 }", 2000), [2000, 300]);
});
