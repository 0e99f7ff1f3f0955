import test from "ava";
import { defaultClaim, followingMoves, markValues } from "../../native/net/claim.ts";
import { Allocator } from "../../native/net/allocator.ts";
import { avoidForeignRules } from "../../gateway/site/marks.ts";
import { bravoResources, sdewan, siteFrom } from "../support/offline.ts";

const rule = (value, mask, more = {}) => ({
  family: 4,
  priority: 100,
  text: "its words",
  mark: { value, mask },
  inverted: false,
  isSelective: false,
  isForwardOnly: false,
  ...more,
});
const cilium = [rule(0x200, 0xf00), rule(0xa00, 0xf00)];
const wans = (count) => `wans: { ${Array.from({ length: count }, (_, index) => `wan${index}: {}`).join(", ")} }`;
const moves = ({ claim }) => [...(claim.movedMarks ?? [])].map((pair) => pair.map((one) => one.toString(16)).join(">"));
const told = ({ problems }) => problems.filter(({ code }) => code === "rule-foreign");

async function bravo(t, foreignRules, memory) {
  const resources = Object.values(await bravoResources());
  return siteFrom(t, { config: wans(2), resources, cluster: "bravo", foreignRules, memory });
}

test("a mask's values follow each other across its holes", (t) => {
  t.deepEqual(markValues(0x8000_0101), [1, 0x100, 0x101, 0x8000_0000, 0x8000_0001, 0x8000_0100, 0x8000_0101]);
});

test("only the marks that a rule matches move, and no number does", async (t) => {
  const before = await bravo(t, []);
  const cases = [
    [cilium, ["200>3c00"]],
    // Tailscale's shape, for the first slice and the first path.
    [[rule(0x1_0000, 0xff_0000)], ["10000>7ff0000", "2010000>7fe0000"]],
    [[rule(0x1_0000, 0xff_0000, { isSelective: true, isForwardOnly: true })], ["10000>7ff0000"]],
    // Cilium's rules for IPsec match the verdicts' marks.
    [
      [rule(0xd00, 0xf00), rule(0xe00, 0xf00)],
      ["3e00>3c00", "3d00>3b00"],
    ],
    [[rule(0x100, 0xffff_ffff)], ["100>3c00"]],
    [[rule(0x1_0200, 0xffff_ffff)], ["10000>7ff0000"]],
    [[rule(0, 0x200, { inverted: true })], ["200>3c00", "3e00>3900", "3f00>3800"]],
    [[rule(0x200, 0xf00, { family: 6 }), rule(0x80, 0x80), rule(0x201, 0xfff)], []],
  ];
  for (const [rules, expected] of cases) {
    const site = await bravo(t, rules, before.memory);
    const { marks, ...numbers } = site.memory.allocations;
    t.deepEqual([moves(site), told(site), numbers], [expected, [], before.memory.allocations]);
    t.is(Object.keys(marks ?? {}).length, expected.length);
  }
});

test("a moved mark stays when the rule goes, and moves again for another", async (t) => {
  const { memory } = await bravo(t, cilium);
  t.deepEqual(moves(await bravo(t, [], memory)), ["200>3c00"]);
  t.deepEqual(moves(await bravo(t, [...cilium, rule(0xc00, 0xf00)], memory)), ["200>3b00"]);
});

test("a rule that no mark avoids is a problem, and the others are still avoided", async (t) => {
  const cases = [
    [rule(0, 0x3f00, { inverted: true }), /takes the packets of its WANs\./, "error"],
    [rule(0xca6c, 0xffff_ffff, { inverted: true }), /takes the packets of its WANs, slices and tunnels\./, "error"],
    [rule(0, 0x7ff_0000, { isSelective: true }), /takes some packets of its WANs\./, "warning"],
  ];
  for (const [one, message, severity] of cases) {
    const site = await bravo(t, [{ ...one, priority: 7 }, ...cilium]);
    t.deepEqual(moves(site), ["200>3c00"]);
    t.like(told(site), [{ object: "Rule/ipv4/7", severity }]);
    t.regex(told(site)[0].message, message);
    t.is(told(site).length, 1);
  }
});

test("52 WANs fit beside Cilium, and more keep marks of their own, with a problem", (t) => {
  const fitting = siteFrom(t, { config: wans(52), foreignRules: cilium });
  t.deepEqual(told(fitting), []);
  t.not(told(siteFrom(t, { config: wans(53), foreignRules: cilium })).length, 0);
  const full = siteFrom(t, { config: wans(60), foreignRules: cilium, memory: fitting.memory });
  t.is(full.multiWan.wans.length, 60);
  t.is(new Set(full.markUses.map(({ mark }) => mark.value)).size, 63);
  t.is(told(full).length, 2);
});

test("the answers to IPsec peers avoid another program's mark", (t) => {
  const ipsec = [{ isRouteBased: false, families: [4] }];
  const site = { multiWan: { wans: [], exits: [], rules: [] }, slices: [], paths: [], ipsec };
  const avoided = avoidForeignRules(site, defaultClaim, [rule(0x1_0000, 0xff_0000)], new Allocator({}));
  t.deepEqual([moves(avoided), avoided.problems], [["7010000>7ff0000"], []]);
});

test("beside Tailscale, a slice also avoids the mark that it masquerades", (t) => {
  const site = {
    multiWan: { wans: [], exits: [], rules: [] },
    slices: [3, 4, 8].map((number) => ({ number })),
    paths: [],
    ipsec: [],
  };
  const avoided = avoidForeignRules(site, defaultClaim, [rule(0x8_0000, 0xff_0000)], new Allocator({}));
  t.deepEqual([moves(avoided), avoided.problems], [["40000>7ff0000", "80000>7fe0000"], []]);
});

test("users' rules that test a WAN's mark follow it when it moves", (t) => {
  const mark = "0x200/0x3f00";
  const resources = [
    sdewan("FirewallZone", "out", { network: ["wan1"] }),
    sdewan("FirewallRule", "not-by-lte", { src: "*", dest: "*", mark, target: "REJECT" }),
    sdewan("FirewallSNAT", "hide", { dest: "out", src_dip: "192.0.2.7", mark, target: "SNAT" }),
    sdewan("CNFRouteRule", "divert", { fwmark: mark, table: "40" }),
  ];
  const tested = (foreignRules) => {
    const { firewall, usersRouting } = siteFrom(t, { config: wans(2), resources, foreignRules });
    const tests = JSON.stringify([firewall, usersRouting]).matchAll(/"mark":\{"value":([1-9]\d*)/g);
    return [...tests].map(([, value]) => Number(value));
  };
  t.deepEqual(tested([]), [0x200, 0x200, 0x200]);
  t.deepEqual(tested(cilium), [0x3c00, 0x3c00, 0x3c00]);
  const claim = { ...defaultClaim, movedMarks: new Map([[0x200, 0x3c00]]) };
  t.is(followingMoves(claim, { value: 0x8001_0201, mask: 0xffff_ffff }).value, 0x8001_3c01);
});
