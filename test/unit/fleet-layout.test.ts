// How `pair` gives out blocks and ports, and reads its layout. No keys are made here.
import { readFileSync } from "node:fs";
import test from "ava";
import fc from "fast-check";
import { parse, stringify } from "yaml";
import { formatLayout, parseLayout } from "../../gateway/pair/layout-file.ts";
import { layoutFaults } from "../../gateway/pair/layout-rules.ts";
import { applyRequest } from "../../gateway/pair/request.ts";
import { resourcesOf } from "../../gateway/pair/resources.ts";
import { takeUp } from "../../gateway/pair/take-up.ts";
import { overlaps } from "../../native/net/address.ts";

const now = "2026-01-02T03:04:05.670Z";
const site = (name, ...addresses) => ({ name, addresses });
const cloud = site("cloud", "192.0.2.2");
const shops = (count, first = 1) => Array.from({ length: count }, (_, index) => site(`shop${first + index}`));
const after = (held, request, busy) => applyRequest(held, { slice: "red", ...request }, now, busy).layout;
const start = (sites, request) => after(undefined, { sites, firstPort: 30_000, ...request });
const blocksOf = ({ sites }) => sites.map(({ block }) => block);
const portsAt = ({ pairs }, name) => pairs.filter(({ server }) => server === name).map(({ port }) => port);
const from = (first, count) => Array.from({ length: count }, (_, index) => first + 2 * index);

test("250 sites fit, clear of the tunnel addresses and with one range of ports, and the 251st is refused", (t) => {
  const layout = start([cloud, ...shops(249)]);
  t.deepEqual(
    blocksOf(layout),
    layout.sites.map((_, index) => `10.1.${index}.0/24`),
  );
  t.deepEqual(portsAt(layout, "cloud"), from(30_000, 249));
  t.throws(() => after(layout, { add: shops(1, 250) }), { message: /at most 250 sites.*another slice/ });
});

test("a new site gets a /20 while half of the subnet stays free, then a /24, until the subnet is full", (t) => {
  let layout = start([cloud, ...shops(1)]);
  for (const shop of shops(133, 2)) layout = after(layout, { add: [shop] });
  t.deepEqual(blocksOf(layout).slice(6, 10), ["10.1.96.0/20", "10.1.112.0/20", "10.1.128.0/24", "10.1.129.0/24"]);
  t.is(blocksOf(layout).at(-1), "10.1.254.0/24");
  t.throws(() => after(layout, { add: [site("late")] }), { message: /is full.*--remove.*--block 24/ });
});

test("a first run cuts the subnet as KubeSlice does, but leaves room unless --max-clusters says not to", (t) => {
  const sixteen = [cloud, ...shops(15)];
  t.deepEqual(blocksOf(start(sixteen)).slice(-2), ["10.1.224.0/20", "10.1.240.0/24"]);
  t.is(blocksOf(after(start(sixteen), { add: shops(1, 16) })).at(-1), "10.1.241.0/24");
  t.is(blocksOf(start(sixteen, { maxClusters: 16 })).at(-1), "10.1.240.0/20");
  t.deepEqual(blocksOf(start([cloud, ...shops(1)], { maxClusters: 2 })), ["10.1.0.0/17", "10.1.128.0/17"]);
});

test("--block sizes the new sites, stays from a first run, and never covers the tunnel addresses", (t) => {
  const small = start([cloud, ...shops(1)], { blockLength: 24 });
  const grown = after(after(small, { add: [site("big")], blockLength: 18 }), { add: shops(1, 2) });
  t.deepEqual(blocksOf(grown), ["10.1.0.0/24", "10.1.1.0/24", "10.1.64.0/18", "10.1.2.0/24"]);
  t.throws(() => after(small, { add: [site("big")], blockLength: 17 }), { message: /no free \/17.*--block 24/ });
  t.throws(() => after(small, { blockLength: 22 }), { message: /adds no site/ });
});

test("a removed site's block and ports go to another only when no others are free, and return with its name", (t) => {
  const three = start([cloud, ...shops(2)]);
  const replaced = after(three, { remove: ["shop1"], add: shops(1, 3) });
  t.deepEqual([blocksOf(replaced).at(-1), portsAt(replaced, "cloud")], ["10.1.48.0/20", [30_002, 30_004]]);
  const back = after(replaced, { add: shops(1) });
  t.deepEqual([back.sites.at(-1), back.pairs.at(-1)], [three.sites[1], { ...three.pairs[0], revokedAt: now }]);
  t.deepEqual(back.removed, []);

  let full = after(start([cloud, ...shops(249)]), {
    remove: ["shop9", "shop3", ...shops(8, 20).map(({ name }) => name)],
  });
  full = after(full, { add: shops(7, 300) });
  t.deepEqual(blocksOf(full).slice(-3), ["10.1.254.0/24", "10.1.9.0/24", "10.1.3.0/24"]);
  t.deepEqual(portsAt(full, "cloud").slice(-7, -4), [30_498, 30_016, 30_004]);
});

test("each server of a mesh has one range, and no site dials one port at two servers", (t) => {
  const layout = start([...["a", "b", "c", "d"].map((name, index) => site(name, `192.0.2.${index + 1}`)), ...shops(3)]);
  t.deepEqual(
    ["a", "b", "c", "d"].map((name) => portsAt(layout, name)),
    [from(30_000, 6), from(30_004, 5), from(30_008, 4), from(30_012, 3)],
  );
});

test("ports keep clear of another server's at the same address, and of the site's other slices", (t) => {
  const shared = start([cloud, site("twin", "192.0.2.2"), ...shops(3)]);
  t.deepEqual(portsAt(shared, "twin"), from(30_500, 3));
  const beside = after(undefined, { sites: [cloud, ...shops(2)], firstPort: 30_000 }, new Map([["cloud", [30_001]]]));
  t.deepEqual(portsAt(beside, "cloud"), [30_002, 30_004]);
  t.throws(() => start([cloud, ...shops(3)], { firstPort: 65_532 }), { message: /no ports left.*lower --port/ });
});

test("no order of adding and removing moves a block or a port, or gives one out twice", (t) => {
  const step = fc.record({
    number: fc.nat(24),
    isServer: fc.boolean(),
    blockLength: fc.constantFrom(undefined, 21, 22, 24),
  });
  const holds = fc.property(fc.array(step, { minLength: 20, maxLength: 60 }), (steps) => {
    let layout = start([cloud, site("depot")], { blockLength: 22 });
    for (const { number, isServer, blockLength } of steps) {
      const [name, before] = [`s${number}`, layout];
      const add = [isServer ? site(name, `198.51.100.${1 + (number % 20)}`) : site(name)];
      layout = after(layout, before.sites.some((one) => one.name === name) ? { remove: [name] } : { add, blockLength });
      const others = ({ sites, pairs }) => [
        sites.filter((one) => one.name !== name),
        pairs.filter(({ server, client }) => server !== name && client !== name),
      ];
      t.deepEqual(others(layout), others(before));
    }
    t.deepEqual(layoutFaults(layout), []);
    t.false(blocksOf(layout).some((block) => overlaps(block, "10.1.255.0/24")));
    t.is(new Set(layout.pairs.map(({ client, port }) => `${client} ${port}`)).size, layout.pairs.length);
    t.deepEqual(parseLayout(formatLayout(layout), "red.layout", "red").draft, JSON.parse(JSON.stringify(layout)));
  });
  fc.assert(holds, { numRuns: 20 });
});

test("a request that would move something, or names the wrong site, is refused with the reason", (t) => {
  const sites = [cloud, ...shops(2)];
  const layout = start(sites);
  for (const [request, message] of [
    [{ sites, subnet: "10.2.0.0/16" }, /would move the sites' blocks.*has 10\.1\.0\.0\/16/],
    [{ sites, maxClusters: 32 }, /would move the sites' blocks.*\/20s/],
    [{ sites, firstPort: 31_000 }, /would move the servers' ports.*start at 30000/],
    [{ sites: [cloud, sites[2]] }, /leaves out shop1.*--remove/],
    [{ sites: [site("cloud"), site("shop1", "192.0.2.3"), sites[2]] }, /cloud needs an address/],
    [{ add: shops(1) }, /has that site.*--renew shop1/],
    [{ remove: ["clod"] }, /no such site\. Did you mean "cloud"/],
    [{ renew: ["shop7"] }, /no such site/],
    [{ relay: "shop1" }, /relay shop1 has no address, so shop2 cannot reach it/],
    [{ remove: ["cloud"], add: shops(1, 3) }, /have no address/],
    [{ add: [site("x".repeat(60))] }, /longer than a certificate's 64/],
  ])
    t.throws(() => after(layout, request), { message });
  t.deepEqual(after(layout, { sites: sites.toReversed() }), layout, "another order moves nothing");
});

test("only the other sites' gateways to the relay route the whole slice, until it goes", (t) => {
  const routed = (layout) =>
    layout.sites
      .flatMap((one) => resourcesOf(layout, one))
      .filter(({ spec }) => spec.routeEntireSliceSubnet)
      .map(({ metadata, spec }) => `${metadata.name} ${spec.gatewayHostType}`);
  const layout = after(start([site("depot", "192.0.2.9"), cloud], { relay: "cloud" }), { add: shops(1) });
  t.deepEqual(routed(layout), ["red-depot-cloud Client", "red-shop1-cloud Client"]);
  t.deepEqual(routed(after(layout, { relay: "depot" })), ["red-cloud-depot Server", "red-shop1-depot Client"]);
  t.deepEqual([routed(after(layout, { relay: false })), after(layout, { remove: ["cloud"] }).relay], [[], undefined]);
});

test("files with a pair of ports for each place in a full mesh, as the first release wrote them, keep those", (t) => {
  const sites = [...shops(2), cloud, site("depot", "192.0.2.9")];
  const fresh = start(sites, { maxClusters: 32 });
  const released = { ...fresh, pairs: fresh.pairs.map((pair, index) => ({ ...pair, port: 30_002 + 2 * index })) };
  const filesOf = (names) =>
    new Map(
      released.sites
        .filter(({ name }) => names.includes(name))
        .map((one) => {
          const origin = { object: "", locate: () => one.name };
          const resources = resourcesOf(released, one).map((body) => ({ ...body.metadata, ...body, body, origin }));
          return [one.name, { resources: { resources, isDamaged: false } }];
        }),
    );
  const taken = takeUp("red", filesOf(["cloud", "depot"]));
  t.is(formatLayout(taken), formatLayout(released));
  const grown = after(taken, { sites: [...sites, site("shop3")], firstPort: 30_000, maxClusters: 32 });
  t.deepEqual(portsAt(grown, "cloud"), [30_002, 30_004, 30_010, 30_006]);
  t.throws(() => takeUp("red", filesOf(["cloud"])), { message: /No file has the ports of depot and shop1/ });
});

test("the layout in the docs is valid", (t) => {
  const [, example] = /```yaml\n([^`]*)```/.exec(readFileSync("docs/layout.md", "utf8"));
  t.is(parseLayout(example, "docs", "red").draft.sites.length, 2);
});

const sample = after(start([cloud, site("no"), site("007")]), { add: shops(1) });
const text = formatLayout(sample);
const read = (written) => parseLayout(written, "red.layout", "red").draft;

test("a layout that another tool has saved means the same, and comments outlive a change", (t) => {
  for (const saved of [
    text.replaceAll("\n", "\r\n"),
    `---\n${text}---\n`,
    JSON.stringify(parse(text)),
    stringify(parse(text, { version: "1.1" }), { version: "1.1", sortMapEntries: true }),
    text.replace(`"${now}"`, "2026-01-02 03:04:05.670000+00:00").replace("[ 192.0.2.2 ]", "192.0.2.2"),
  ])
    t.deepEqual(read(saved), read(text));
  const noted = text.replace("days: 825", "days: 825 # audit").replace("  - { name: shop1", "  # High Street\n$&");
  const changed = formatLayout(after(read(noted), { remove: ["no"] }), `${noted}---\n`);
  t.regex(changed, /days: 825 # audit\n[^]*# High Street\n {2}- { name: shop1/);
});

test("a wrong edit of the layout is refused with its line", (t) => {
  for (const [before, edited, message] of [
    ["ceilingKbps", "celingKbps", /^red\.layout:\d+: qos\.celingKbps: unknown key\. Did you mean "ceilingKbps"/],
    ["  ceilingKbps: 0\n", "", /^red\.layout:12: qos\.ceilingKbps: expected a whole number/],
    ["slice: red", "slice: blue", /:5: slice: expected red/],
    ["192.0.2.2", "10.1.0.9", /:18: sites\[0\]\.addresses: expected .* outside the slice/],
    ["10.1.48.0/20", "10.1.33.0/24", /:21: sites\[3\]\.block: .* overlaps the block of 007/],
    ["10.1.48.0/20", "10.1.255.0/24", /holds the tunnel addresses/],
    ["10.1.48.0/20", "10.2.0.0/24", /inside 10\.1\.0\.0\/16/],
    ["port: 30004", "port: 30003", /pairs\[2\]\.port: cloud listens there for 007/],
    ["name: shop1", "name: ../shop1", /sites\[3\]\.name: expected a name/],
    [/ {2}- { name: shop1.*\n/, "", /shop1 is not under sites.*--remove/],
    ["sites:", "sites: [", /expected YAML/],
    [/^[^#][^]*/m, "", /it is empty\.\nCorrect the layout\. If you delete it/],
  ])
    t.throws(() => read(text.replace(before, edited)), { message });
});
