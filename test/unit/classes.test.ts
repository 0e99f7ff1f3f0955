import test from "ava";
import fc from "fast-check";
import { matches } from "../../cnf/match/evaluate.ts";
import { hasPorts } from "../../cnf/match/match.ts";
import { healthOf } from "../../gateway/daemon/health.ts";
import { fromProblem } from "../../gateway/doctor/finding.ts";
import { assignBuckets, balanceWeights } from "../../gateway/paths/balance.ts";
import { decodeReport, encodeReport } from "../../gateway/paths/report.ts";
import { uplinksOf } from "../../gateway/paths/uplinks.ts";
import { filterOf } from "../../gateway/settings/classes.ts";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { classOf } from "../../gateway/slices/classes.ts";
import { tunnelKinds } from "../../gateway/slices/tunnel-kinds.ts";
import { fastLaneProblems, multipathProblems, trafficStatus } from "../../gateway/status/multipath.ts";
import { budgetProblems } from "../../gateway/status/usage.ts";
import { ipv4Address, ipv4Number } from "../../native/net/ranges.ts";
import { bravoResources, networkWith, siteFrom } from "../support/offline.ts";

const network = networkWith({
  net0: ["10.1.16.1/24"],
  net1: ["198.51.100.2/29"],
  net2: ["198.51.100.10/29"],
  lan0: ["192.168.1.1/24"],
});
const health = healthOf(undefined, network);

/** Bravo, with two gateways and a ceiling of 20 Mbit/s. */
async function bravo(t, red, { net1 = {}, net2 = {}, edit = (objects) => objects } = {}) {
  const wans = { net1: { nextHop: "198.51.100.1", ...net1 }, net2: { nextHop: "198.51.100.9", ...net2 } };
  const config = JSON.stringify({ wans, lans: ["net0", "lan0"], slices: { red } });
  return siteFrom(t, { config, resources: Object.values(edit(await bravoResources())), cluster: "bravo", network });
}

const parseClasses = (classes, more = "") => parseSettings(`slices:\n  red:\n    classes: ${classes}\n${more}`, "f");

test("a bad class refuses the file, with its place and a remedy", (t) => {
  const many = (count, spell) => Array.from({ length: count }, (_, index) => spell(index)).join();
  for (const [classes, expected] of [
    ["[{ protocol: udp }]", /classes\[0\]\.name: expected a name/],
    ["[{ name: a }, { name: a }]", /classes\[1\]\.name: another class is called a/],
    ["[{ name: a, multipath: balanse }]", /Did you mean "?balance/],
    ["[{ name: a, destinationPort: }]", /destinationPort: expected a value, or no destinationPort at all/],
    ["[{ name: a, source: [] }]", /source: expected a value/],
    ["[{ name: a, protocol: [] }]", /protocol: expected/],
    ["[{ name: a, protocol: icmp, sourcePort: 1 }]", /expected a protocol that has ports/],
    ["[{ name: a, source: '2001:db8::/32' }]", /expected IPv4 addresses or subnets/],
    ["[{ name: a, source: 0.0.0.1/0.0.0.1 }]", /expected IPv4 addresses or subnets/],
    ["[{ name: a, dscp: 64 }]", /a code point from 0 to 63/],
    ["[{ name: a, destinationSet: ofice }]", /there is no set ofice.*office/],
    [`[${many(33, (index) => `{ name: c${index} }`)}]`, /at most 32 classes, got 33/],
    [`[{ name: a, sourcePort: [${many(1025, (index) => 2 * index)}] }]`, /at most 1,024 ranges.*got 1,025/],
  ]) {
    const { value, problems } = parseClasses(classes, "addressSets: { office: [10.1.0.0/24] }");
    t.is(value, undefined, classes);
    t.regex(problems[0].message, expected);
    t.regex(problems[0].message, /^f:3/);
  }
});

test("other letter case and quoted numbers give the same class", (t) => {
  const [clean, other] = [
    "[{ name: a, protocol: udp, destinationPort: 5060, dscp: [46, 34], multipath: duplicate, onMetered: withinBudget }]",
    '[{ Name: a, protocol: UDP, destinationport: "5060", DSCP: "ef, Af41", multipath: Duplicate, onMetered: withinbudget }]',
  ].map((classes) => parseClasses(classes).value.slices.get("red").classes);
  t.deepEqual(other, clean);
});

test("a class matches what a rule with its keys does, and the replies to that", (t) => {
  const address = fc.integer({ min: 0, max: 15 }).map((last) => `10.1.0.${last}`);
  const term = fc.tuple(fc.constantFrom("", "!"), address, fc.constantFrom("", "/29", "/30", "/0"));
  const terms = fc.array(
    term.map((parts) => parts.join("")),
    { minLength: 1, maxLength: 3 },
  );
  const ports = fc.constantFrom("1", "2:3", "!2", "1,4", "!0:2", "3:");
  const keys = fc.record(
    { source: terms, destination: terms, sourcePort: ports, destinationPort: ports },
    { requiredKeys: [] },
  );
  const port = fc.integer({ min: 0, max: 5 });
  const packet = fc.record({
    protocol: fc.constantFrom(1, 6, 17),
    source: address,
    destination: address,
    sourcePort: port,
    destinationPort: port,
  });
  fc.assert(
    fc.property(keys, fc.array(packet, { minLength: 20 }), (written, packets) => {
      const settings = {
        slices: { red: { classes: [{ name: "a", ...written }] } },
        rules: [{ policy: "default", ...written }],
      };
      const { slices, routing } = parseSettings(JSON.stringify(settings), "f").value;
      const classes = [{ filter: filterOf(slices.get("red").classes[0], new Map()) }];
      for (const one of packets) {
        const { source, destination, sourcePort, destinationPort, protocol } = one;
        const reply = {
          protocol,
          source: destination,
          destination: source,
          sourcePort: destinationPort,
          destinationPort: sourcePort,
        };
        const hasWhatIsAsked = hasPorts(protocol) || !(written.sourcePort ?? written.destinationPort);
        const expected = hasWhatIsAsked && [one, reply].some((either) => matches(routing.rules[0].match, either));
        const inner = { ...one, source: ipv4Number(source), destination: ipv4Number(destination), dscp: 0 };
        t.is(classOf(classes, inner) !== undefined, expected);
      }
    }),
  );
});

test("an interface stands for its hosts as peers see them, and a class that can match nothing is a problem", async (t) => {
  const { slices, problems } = await bravo(t, {
    share: [{ subnet: "192.168.1.0/24", as: "10.1.17.0/24" }],
    multipath: "resend",
    classes: [
      { name: "office", interface: "lan0" },
      { name: "apps", interface: "net0", multipath: "failover" },
      { name: "wan", interface: "net1" },
      { name: "real", source: "192.168.1.5" },
    ],
  });
  t.deepEqual(
    slices[0].classes.map(({ name, multipath, filter }) => [
      name,
      multipath,
      filter.sources.flat().map(ipv4Address).join(),
    ]),
    [
      ["office", "resend", "10.1.17.0,10.1.17.255"],
      ["apps", "failover", "10.1.16.0,10.1.16.255,10.1.18.0,10.1.31.255"],
    ],
  );
  const messages = problems.filter(({ code }) => code === "rule-ineffective").map(({ message }) => message);
  t.regex(
    messages.join("\n"),
    /^.*class wan matches nothing, as net1 is neither.*\n.*class real .* as peers see them\.$/,
  );
});

test("a class is a problem if an earlier one takes all its packets, in either direction", async (t) => {
  const { slices, problems } = await bravo(t, {
    classes: [
      { name: "calls", protocol: "udp", destinationPort: "5000:6000" },
      { name: "replies", protocol: "udp", sourcePort: 5060 },
      { name: "wider", destinationPort: 5060 },
      { name: "all" },
      { name: "late", dscp: "EF" },
    ],
  });
  t.is(slices[0].classes.map(({ name }) => name).join(), "calls,wider,all");
  const messages = problems.filter(({ code }) => code === "rule-ineffective").map(({ message }) => message);
  t.regex(
    messages.join("\n"),
    /^.*class replies .* class calls comes first.*\n.*class late .* class all comes first.*$/,
  );
});

const pairing = { kind: tunnelKinds.OpenVPN.udp };
const twoPaths = (other, standbys = [10, 11]) => ({
  paths: [{}, other].map((more, id) => ({ path: { id, number: 10 + id, pairing }, isUp: true, ...more })),
  routed: 10,
  assignments: [],
  standbys,
});
const tunnelsThatAre = (multipath) => ({ report: () => ({ state: "connected", multipath }), engineStatus: () => ({}) });

test("duplicate and resend name their second path, or why they have none", (t) => {
  const [metered, spent] = [{ isMetered: true }, { isMetered: true, isOverBudget: true }];
  for (const [multipath, onMetered, state, expected] of [
    ["duplicate", undefined, twoPaths(metered), 1],
    ["duplicate", undefined, twoPaths(spent), "overBudget"],
    ["duplicate", "always", twoPaths(spent), 1],
    ["resend", "never", twoPaths(metered), "metered"],
    ["resend", "never", twoPaths({}), 1],
    ["resend", "always", twoPaths({ isUp: false }, [10]), "down"],
    ["failover", undefined, twoPaths({}), undefined],
  ]) {
    const { secondPath, noSecondPath } = trafficStatus({ multipath, onMetered }, state, tunnelsThatAre("ready"));
    t.is(secondPath ?? noSecondPath, expected, `${multipath}, ${onMetered}`);
  }
});

test("doctor's remedies fit a missing engine, a fast lane with no rate, and a spent budget", async (t) => {
  const remedyOf = ([problem]) => fromProblem(problem).remedy;
  const traffic = [trafficStatus({ multipath: "duplicate" }, twoPaths({}), tunnelsThatAre(undefined))];
  t.regex(remedyOf(multipathProblems({ name: "g", traffic })), /SLICEGATE_ENGINE=builtin/);
  const site = await bravo(t, { classes: [{ name: "calls", fastLane: true }] });
  const gateway = { slice: "red", paths: [{ state: "up", engine: "openvpn", wan: "net1" }] };
  t.regex(remedyOf(fastLaneProblems(site, [gateway])), /uploadKbps/);
  const usage = { budget: { state: "over", bytes: 1e6 }, monthEnd: "2027-01-01" };
  t.regex(remedyOf(budgetProblems([{ name: "lte", device: "lte0", usage }])), /wans\.lte0\.monthlyMegabytes/);
});

test("to balance, WANs with no metric are alike unless only one is metered", async (t) => {
  for (const [wans, expected] of [
    [{}, [0, 0]],
    [{ net2: { metered: true } }, [0, 1]],
    [{ net1: { metered: true }, net2: { metered: true } }, [0, 0]],
    [{ net2: { metered: true, metric: 1 } }, [0, 0]],
    [{ net2: { metric: 2 } }, [0, 1]],
  ]) {
    const { all } = uplinksOf((await bravo(t, {}, wans)).multiWan, undefined, network, health, () => 0);
    t.deepEqual(
      all.map(({ tier }) => tier),
      expected,
      JSON.stringify(wans),
    );
  }
});

test("a path's weight is the lower of the upload here and the download there", (t) => {
  const path = (wan, own, peer) => ({
    own: { wan, weight: 1, rateKbps: own },
    peer: { wan, weight: 1, rateKbps: peer },
  });
  t.deepEqual(balanceWeights([path(1, 40, 30), path(2, 10, 100)]), [30, 10]);
});

test("buckets follow the weights, and no path both gives and takes", (t) => {
  const weights = fc.dictionary(fc.constantFrom("a", "b", "c", "d"), fc.integer({ min: 1, max: 1e6 }), { minKeys: 1 });
  fc.assert(
    fc.property(weights, weights, (first, second) => {
      const before = assignBuckets([], new Map(Object.entries(first)), 64);
      const after = assignBuckets([before], new Map(Object.entries(second)), 64);
      const total = Object.values(second).reduce((sum, weight) => sum + weight);
      t.true(after.every((key) => key in second));
      for (const [key, weight] of Object.entries(second))
        t.true(Math.abs(after.filter((one) => one === key).length - (64 * weight) / total) < 1);
      const gave = new Set(before.filter((key, bucket) => key !== after[bucket]));
      t.false(after.some((key, bucket) => key !== before[bucket] && gave.has(key)));
    }),
  );
});

test("a report carries each path's end after all that an earlier release reads", (t) => {
  const path = {
    port: 1,
    standing: "good",
    active: true,
    metered: false,
    loaded: false,
    swamped: false,
    oldKeys: false,
    cost: 0,
  };
  const extension = { offers: { transit: true, exit: false }, hasStandby: true, channelRevision: 7 };
  const plain = { wanReturns: 0, pairId: 1, paths: [path], sender: { instance: 1, hearsDuplicate: false }, extension };
  const end = { wan: 60, tier: 59, weight: 1000, rateKbps: 100_000_000, isRateGuessed: true };
  const bytes = encodeReport({ ...plain, paths: [{ ...path, end }] }, 1);
  const heard = decodeReport(bytes).report.paths[0].end;
  t.deepEqual({ ...heard, rateKbps: Math.round(heard.rateKbps / 1e5) * 1e5 }, end);
  t.deepEqual(decodeReport(bytes.subarray(0, encodeReport(plain, 1).length)).report, plain);
});

test("only a slice that needs them gets rules for classes, redirects and shared queues", async (t) => {
  const oneGateway = ({ config, client, clientSecret }) => ({ config, client, clientSecret });
  const partsOf = async (red, edit, hasCopied = false) => {
    const site = await bravo(t, red, { edit });
    const copying = hasCopied ? [site.paths[1].key] : [];
    const { state, trees, egressTables } = planSite(site, network, health, { copying });
    return [
      ...(state.chains.some(({ name }) => /_classes$/.test(name)) ? ["rules"] : []),
      ...egressTables.map(({ purpose }) => purpose),
      ...trees.flatMap(({ device, feed }) => (feed ? device : [])),
    ].join();
  };
  t.is(await partsOf({}, oneGateway), "");
  t.is(await partsOf({}, oneGateway, true), "ceilings,slgup0", "the peer has asked for copies");
  t.is(await partsOf({}), "ceilings,slgup0");
  t.is(await partsOf({ multipath: "duplicate" }, oneGateway), "ceilings,slgup0");
  t.is(await partsOf({ classes: [{ name: "a", dscp: 1, fastLane: true }] }, oneGateway), "rules");
  t.is(await partsOf({ multipath: "balance" }, oneGateway), "rules,paths,slgup1");
});
