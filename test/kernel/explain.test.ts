import fc from "fast-check";
import { beacon } from "../../deploy/lab/internet.ts";
import { callAll, routingSite } from "../support/multi-wan.ts";
import { sdewan } from "../support/offline.ts";
import test from "../support/serial.ts";

const sources = ["192.168.10.10", "192.168.10.21", "192.168.10.130", "192.168.10.131"];
const destinations = [beacon.ipv4, "203.0.113.6", "203.0.113.9", "192.0.2.9"];
const sometimes = (...choices) => fc.oneof(fc.constant(undefined), fc.constantFrom(...choices));
const source = sometimes(
  "192.168.10.0/25",
  "!192.168.10.128/25",
  "0.0.0.1/0.0.0.1",
  "192.168.10.10,192.168.10.131",
  "fd00::/8",
);
const destination = sometimes("203.0.113.0/29", "!203.0.113.1", "0.0.0.0/0", "203.0.113.8/29,!203.0.113.9,203.0.113.1");
const ports = sometimes("80", "81,443", "82:8080", "!80");

const policyRule = fc.record({
  policy: fc.constantFrom("one", "two", "two", "shared", "dead_then_two", "dead", "unreachable", "blackhole"),
  protocol: fc.constantFrom("tcp", "udp", "tcp udp"),
  family: sometimes("ipv4", "ipv4", "ipv6"),
  interface: sometimes("office", "net3", "net0"),
  destinationSet: sometimes(undefined, "some"),
  sourcePort: sometimes(undefined, "20000:25000"),
  destinationPort: ports,
  sticky: fc.boolean(),
  source,
  destination,
});
const filterRule = fc.record({
  target: fc.constantFrom("ACCEPT", "REJECT", "DROP"),
  proto: sometimes("tcp", "udp", "all"),
  dest: fc.constantFrom("second", "*"),
  src_ip: source,
  dest_ip: destination,
  dest_port: fc.constantFrom("81", "443", "8080"),
});
// The mirror answers UDP only at the beacon.
const flow = fc
  .record({
    from: fc.constantFrom(...sources),
    to: fc.constantFrom(...destinations),
    port: fc.constantFrom(80, 81, 82, 443, 8080),
    udp: fc.boolean(),
    base: fc.constantFrom(20_000, 26_000),
  })
  .map((call) => ({ ...call, udp: call.udp && call.to === beacon.ipv4 }));

const members = (...wans) => ({ members: wans.map((wan, index) => ({ wan, metric: index + 1 })) });
const track = { targets: beacon.ipv4 };
const fixed = {
  wans: { net1: { track }, net2: { track }, net4: { track } },
  addressSets: { some: ["203.0.113.6", "192.0.2.0/24"] },
  policies: {
    one: members("net1"),
    two: members("net2"),
    shared: { members: [{ wan: "net1" }, { wan: "net2" }] },
    dead_then_two: members("net4", "net2"),
    dead: members("net4"),
  },
};

test("explain agrees with real packets for seeded random rule sets", async (t) => {
  const { site, internet, apply, untilWans } = await routingSite(t, { settings: fixed, shape: { wans: 3 } });
  await site.lan.host.ip(...sources.slice(1).map((address) => `address add ${address}/24 dev eth0`));
  await internet.ip(...destinations.slice(1, 3).map((address) => `address add ${address}/32 dev lo`));
  await site.wan("net4").loseCarrier();
  await untilWans("online,online,offline");
  const zones = [
    sdewan("FirewallZone", "lan", { network: "office" }),
    sdewan("FirewallZone", "second", { network: "provider-net2" }),
  ];
  const seen = new Set();
  let serial = 0;

  for (let seed = 1; seed <= 8; seed++) {
    const rules = fc.sample(policyRule, { seed, numRuns: 14 });
    const filters = fc
      .sample(filterRule, { seed, numRuns: 4 })
      .map((spec, index) => sdewan("FirewallRule", `rule-${index}`, { ...spec, src: "lan" }));
    // Which WAN a shared policy draws decides whether a rule for one of them applies.
    const resources = [
      ...zones,
      ...filters.filter(({ spec }) => spec.dest === "*" || !rules.some(({ policy }) => policy === "shared")),
    ];
    await apply({ settings: { ...fixed, rules }, resources });
    // Of random rules, some can match nothing.
    const { problems } = await site.status();
    t.like(
      problems.filter(({ code }) => code !== "rule-ineffective"),
      [{ code: "wan-offline" }],
    );
    const calls = fc.sample(flow, { seed, numRuns: 25 }).map((call) => ({ ...call, sourcePort: call.base + serial++ }));
    const queries = calls.map(
      ({ from, to, port, udp, sourcePort }) =>
        new URLSearchParams({ source: from, destination: to, port, sourcePort, protocol: udp ? "udp" : "tcp" }),
    );
    const answers = [];
    for (const query of queries) answers.push(await site.get(`/v1/explain?${query}`));
    const results = await callAll(
      site.lan.host,
      calls.map((call, index) => ({
        ...call,
        waitMs: ["wan", "rejected"].includes(answers[index].outcome) ? 3000 : 100,
      })),
    );

    for (const [index, { outcome, wans, steps }] of answers.entries()) {
      // A router limits its "unreachable" answers to a burst of five for each host, which no namespace can change.
      const silent = ["timeout"];
      const expected = {
        wan: wans.map(({ device }) => site.wan(device).address),
        unreachable: ["ENETUNREACH", "timeout"],
        rejected: ["ECONNREFUSED"],
        blackhole: silent,
        dropped: silent,
      };
      t.true(
        expected[outcome].includes(results[index]),
        `seed ${seed}, ${queries[index]}: ${results[index]}, but: ${steps.join(" ")}`,
      );
      seen.add(outcome === "wan" ? `wan ${wans.map(({ device }) => device)}` : outcome);
    }
  }
  t.deepEqual([...seen].sort(), [
    "blackhole",
    "dropped",
    "rejected",
    "unreachable",
    "wan net1",
    "wan net1,net2",
    "wan net2",
  ]);
});

test("explain says why, and refuses a question that makes no sense", async (t) => {
  const { site } = await routingSite(t, {
    settings: {
      ...fixed,
      wans: { net1: { track }, net2: { track } },
      policies: { two: members("net2", "net1") },
      rules: [{ name: "web", protocol: "tcp", destinationPort: 443, policy: "two" }],
    },
  });
  const ask = (source, destination, ...more) =>
    site.cli("explain", "--source", source, "--destination", destination, ...more);
  t.regex(
    await ask(site.lan.address, beacon.ipv4).succeeds(),
    /arrives on net3\.\n2\. The first rule that matches is web \(.*settings\.yaml:\d+\), which uses two\.\n3\. net1 is not used: its metric is 2\.\n4\. It is masqueraded\.\n5\. It leaves by net2, via 192\.0\.2\.9\./,
  );
  t.regex(
    await ask(site.lan.address, site.node.address).succeeds(),
    /drops it: nothing is forwarded into the cluster network unasked/,
  );
  t.regex(await ask(site.addresses.cluster, beacon.ipv4).succeeds(), /this host's own[^]*leaves by eth0/);
  t.regex(
    await ask(beacon.ipv4, site.wan("net1").address, "--port", "8701").succeeds(),
    /a WAN never reaches the daemon's ports/,
  );
  t.is(await ask(site.lan.address, "2001:db8::1").ended, 2);
  await t.throwsAsync(site.get("/v1/explain?source=nonsense"), { message: /400/ });
});

test("explain tells a shared policy's refused WAN from its open one, and an IPv6 rule needs no IPv6 WAN", async (t) => {
  const rules = [{ destination: "2001:db8::/32", policy: "blackhole" }, { policy: "shared" }];
  const resources = [sdewan("NetworkFirewallRule", "not-first", { src: "office", dest: "net1", target: "DROP" })];
  const settings = { wans: { net1: { track }, net2: { track } }, policies: { shared: fixed.policies.shared }, rules };
  const { site } = await routingSite(t, { settings, resources, shape: { ipv6: true } });
  const explain = (source, destination) => site.get(`/v1/explain?source=${source}&destination=${destination}`);
  t.deepEqual((await explain(site.lan.address, beacon.ipv4)).wans, [{ name: "net2", device: "net2", percent: 50 }]);
  t.like(await explain("fd00:1::10", beacon.ipv6), { outcome: "blackhole" });
});
