import test from "ava";
import { siteCodec } from "../../gateway/store/site.ts";
import { networkWith, siteFrom } from "../support/offline.ts";

const route = (device, metric, more) => ({ family: 6, device, via: "fe80::1", metric, ...more });
const both = [route("net1", 1), route("net2", 2)];

function routed(
  t,
  {
    net1 = ["3fff:1::2/64"],
    net2 = ["3fff:2::2/64"],
    lan = ["2001:db8:a:1::1/64"],
    routes = both,
    wans = "{}",
    memory,
  },
) {
  const config = `wans: { net1: { nextHop: "fe80::1" }, net2: ${wans.replace("{", '{ nextHop: "fe80::1",')} }\nlans: [net0]`;
  const site = siteFrom(t, { config, network: networkWith({ net0: lan, net1, net2 }, routes), memory });
  return { ...site, prefixes: site.multiWan.wans.map(({ routedPrefixes }) => routedPrefixes.join()) };
}

for (const [name, given, prefixes] of [
  ["the best default route, with no other evidence", {}, ["2001:db8:a::/48", ""]],
  ["the WAN of the same provider", { net2: ["2001:db8:ffff::2/64"] }, ["", "2001:db8:a::/48"]],
  [
    "a route for that source",
    { routes: [...both, route("net2", 3, { from: "2001:db8:a::/56" })] },
    ["", "2001:db8:a::/56"],
  ],
  ["the settings", { wans: '{ routedPrefixes: "2001:db8:a::/52" }' }, ["", "2001:db8:a::/52"]],
  ["the WAN that has no address, where there is no default route", { net2: [], routes: [] }, ["", "2001:db8:a::/48"]],
  [
    "a preferred WAN with no address, which has no other",
    { net1: [], net2: ["2001:db8:ffff::2/64"] },
    ["2001:db8:a::/48", ""],
  ],
  [
    "each its own WAN, where the preferred one has no address",
    { net1: [], net2: ["2001:db8:ffff::2/64"], lan: ["3fff:a::1/64", "2001:db8:a::1/64"] },
    ["3fff:a::/48", "2001:db8:a::/48"],
  ],
  ["no WAN, where nothing tells", { routes: [] }, ["", ""]],
  ["no WAN, where the default routes are equal", { routes: [route("net1", 1), route("net2", 1)] }, ["", ""]],
  ["no WAN, where the settings say none", { routes: [route("net2", 1)], wans: "{ routedPrefixes: [] }" }, ["", ""]],
  ["no WAN, where it is a unique local one", { lan: ["fd00::1/64"] }, ["", ""]],
  [
    "each its own WAN, where one provider gives two",
    {
      net1: ["2001:db8:a:1ff::2/64"],
      net2: ["2001:db8:a:2ff::2/64"],
      lan: ["2001:db8:a:100::1/64", "2001:db8:a:200::1/64"],
    },
    ["2001:db8:a:100::/56", "2001:db8:a:200::/56"],
  ],
])
  test(`a LAN's prefix is routed by ${name}`, (t) => t.deepEqual(routed(t, given).prefixes, prefixes));

test("a WAN keeps its prefix while it is away or ranks lower, across a restart", (t) => {
  const memory = siteCodec.schema.parse(JSON.parse(JSON.stringify(siteCodec.serialise(routed(t, {}).memory))));
  t.deepEqual(routed(t, { net1: [], routes: [route("net2", 2)], memory }).prefixes, ["2001:db8:a::/48", ""]);
  t.deepEqual(routed(t, { routes: [route("net2", 2), route("net1", 20001)], memory }).prefixes, [
    "2001:db8:a::/48",
    "",
  ]);
});

test("a state that does not tell what the host forwarded before keeps the WANs from other devices", (t) => {
  const { othersModes } = siteCodec.schema.parse({ objects: {}, identity: {}, nextHops: {}, allocations: {} });
  t.deepEqual(othersModes, { 4: "outbound", 6: "outbound" });
});
