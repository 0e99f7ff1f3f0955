import test from "ava";
import fc from "fast-check";
import { readKubeSliceExport, readMcsExport } from "../../gateway/cluster/services/exports.ts";
import { ExportReader } from "../../gateway/cluster/services/export-reader.ts";
import { exportConfigOf, hubServiceId, readHubImport } from "../../gateway/hub/service-objects.ts";
import { Outbox } from "../../gateway/peers/outbox.ts";
import { servicesTopic } from "../../gateway/peers/service-topics.ts";
import { sitesInUse, targetsOf } from "../../gateway/services/choose.ts";
import { Leases } from "../../gateway/services/leases.ts";
import { mergeOffers } from "../../gateway/services/merge.ts";
import { distancesMs } from "../../gateway/services/model.ts";
import { offer as offerSchema } from "../../gateway/services/offer.ts";
import { rangeOf, toAddress, toNumber } from "../../gateway/services/ranges.ts";
import { part, partsOf, PeerOffers, recordKey } from "../../gateway/services/records.ts";
import { isAliasAllowed, vetOffer } from "../../gateway/services/vetting.ts";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { resolveNamespaces } from "../../gateway/slices/namespaces.ts";
import { stateSaved } from "../../gateway/store/disk.ts";
import { exportsCodec } from "../../gateway/store/services.ts";
import { Store } from "../../gateway/store/store.ts";
import { limits } from "../../native/parsing/limits.ts";
import { exportWith, http, newCatalog, offerFrom, peers, resolve, scopeWith } from "../support/catalog.ts";
import { folderWith } from "../support/offline.ts";

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const addressesFrom = (first, count) => times(count, (index) => toAddress(toNumber(first) + index));
const portsUpTo = (count) => times(count, (index) => ({ name: `p${index}`, protocol: "TCP", port: index + 1 }));
const poolOf = (...ranges) => ({ ranges, isTaken: () => false });
const leaseOne = (leases, owner, pool, nowMs) => leases.hold(owner, ["service"], pool, nowMs).get("service");
const admin = { name: "admin", protocol: "TCP", port: 81 };
const minuteMs = 60_000;

test("a released address waits out the minute for which upstream's DNS lets clients keep it", (t) => {
  const [leases, pool] = [new Leases({}, 0), poolOf([7, 7])];
  t.is(leaseOne(leases, "first", pool, 0), 7);
  t.is(leaseOne(leases, "second", pool, 60 * minuteMs), undefined, "one in use is never taken");
  leases.hold("first", [], pool, 60 * minuteMs);
  t.is(leaseOne(leases, "second", pool, 61 * minuteMs), undefined);
  t.is(leaseOne(leases, "first", pool, 61 * minuteMs), 7, "its own service may have it back at once");
  leases.hold("first", [], pool, 61 * minuteMs);
  t.is(leaseOne(leases, "second", pool, 63 * minuteMs), 7);
  t.is(leaseOne(leases, "first", pool, 63 * minuteMs), undefined);
});

test("a full pool takes nothing from those that have a number, and a later range is used last", (t) => {
  const [leases, pool] = [new Leases({}, 0), { ...poolOf([1, 3], [11, 11]), isTaken: (value) => value === 2 }];
  const held = leases.hold("db", ["a", "b", "c"], pool, 0);
  t.deepEqual([[held.get("a"), held.get("b")].sort(), held.get("c")], [[1, 3], 11]);
  t.deepEqual(leases.hold("db", ["new", "a", "b", "c"], pool, 10 * minuteMs), held);
});

test("no two services ever hold one number, and none is handed on within a minute", (t) => {
  const step = fc.tuple(fc.nat(3), fc.subarray(["a", "b", "c"]), fc.nat(2 * minuteMs), fc.boolean());
  fc.assert(
    fc.property(fc.array(step, { maxLength: 40 }), (steps) => {
      const [leases, pool, owned, last] = [new Leases({}, 0), poolOf([1, 5]), new Map(), new Map()];
      let nowMs = 0;
      for (const [owner, names, waitMs, saves] of steps) {
        nowMs += waitMs;
        for (const held of owned.values()) for (const value of held.values()) last.get(value).ms = nowMs;
        if (saves) leases.stored(nowMs);
        const held = leases.hold(`service${owner}`, names, pool, nowMs);
        for (const [name, value] of owned.get(owner) ?? []) if (names.includes(name)) t.is(held.get(name), value);
        for (const [name, value] of held) {
          const [key, former] = [`${owner} ${name}`, last.get(value)];
          t.true(!former || former.key === key || nowMs - former.ms > minuteMs);
          last.set(value, { key, ms: nowMs });
        }
        owned.set(owner, held);
      }
    }),
  );
});

test("after a restart each service has its number, whichever asks first, and those long gone are forgotten", (t) => {
  const [before, pool] = [new Leases({}, 0), poolOf([1, 3])];
  const numbers = ["a", "b", "c"].map((owner) => leaseOne(before, owner, pool, 0));
  const after = new Leases(before.stored(0), 0);
  t.deepEqual(
    ["new", "c", "b"].map((owner) => leaseOne(after, owner, pool, 1000)),
    [undefined, numbers[2], numbers[1]],
  );
  t.deepEqual(Object.keys(after.stored(60 * minuteMs)), ["b service", "c service"]);
  t.is(leaseOne(after, "b", poolOf([20, 20]), 1000), 20, "a number outside a new pool is not kept");
  const [once, again] = times(2, () => leaseOne(new Leases({}, 0), "a", poolOf([1, 10_000]), 0));
  t.is(once, again, "with no state it chooses as before");
});

test("an export that gets no address says so, and gets one once one is free", (t) => {
  const [catalog, exported] = [newCatalog(), exportWith(["10.244.1.11"])];
  const scope = scopeWith({ addresses: { ranges: [rangeOf("10.1.16.0/30")], taken: [rangeOf("10.1.16.1")] } });
  const place = (name, nowMs) => resolve({ name, scope, exported, nowMs }, catalog);
  const [first, second, third] = ["a", "b", "c"].map((name) => place(name, 0));
  t.deepEqual([first, second].flatMap(({ service }) => service.placement.leased).sort(), ["10.1.16.2", "10.1.16.3"]);
  t.deepEqual([third.codes, third.service.placement.offer.endpoints], [["export-refused"], []]);
  t.regex(third.problems[0].message, /slices\.red\.serviceAddresses/);
  resolve({ name: "a", scope }, catalog);
  t.like(place("c", 2 * minuteMs), { codes: [], service: { placement: { leased: first.service.placement.leased } } });
});

test("an export leads only to ready backends, and never to the gateway or into another site's part", (t) => {
  const backends = ["10.244.1.11", { address: "10.244.1.12", isReady: false }, "127.0.0.1", "10.244.1.2", "10.1.0.5"];
  const { placement } = resolve({ exported: exportWith([...backends, "10.1.16.1", "10.1.17.5"]) }).service;
  t.deepEqual(
    placement.forwards.flatMap(({ targets }) => targets.map(({ address }) => address)),
    ["10.244.1.11"],
  );
  t.deepEqual(
    placement.offer.endpoints.map(({ address }) => address),
    ["10.1.17.5", ...placement.leased],
  );
});

test("a namespace outside the slice neither exports nor imports", (t) => {
  const inputs = { exported: exportWith(["10.244.1.11"]), remote: [offerFrom("alpha", ["10.1.0.5"])] };
  t.is(resolve({ ...inputs, namespace: "other" }).service, undefined);
  t.is(resolve({ exported: { ...inputs.exported, slice: "blue" } }).service, undefined);
});

test("the oldest export wins, in whatever order the sites come, and the ports are a union", (t) => {
  const traits = { isHeadless: false };
  const sites = [
    offerFrom("zulu", [], { createdMs: 1, traits }),
    offerFrom("alpha", [], { createdMs: 2, traits: { isHeadless: true }, ports: [{ ...http, port: 8080 }, admin] }),
    offerFrom("ageless", [], { ports: [{ ...admin, name: "other" }] }),
  ];
  const merged = { ports: [http, admin], traits, conflicts: ["PortConflict", "TypeConflict"], winner: "zulu" };
  t.deepEqual([mergeOffers(sites), mergeOffers(sites.toReversed())], [merged, merged]);
  t.is(mergeOffers(["b", "a"].map((site) => offerFrom(site, [], { createdMs: 1 }))).winner, "a");
});

test("each disagreement has its reason, and what cannot be compared is no conflict", (t) => {
  const traits = { isHeadless: false, affinitySeconds: 10 };
  const against = (more) => mergeOffers([offerFrom("a", [], { traits }), offerFrom("b", [], more)]).conflicts.join();
  const changed = (change) => ({ traits: { ...traits, ...change } });
  const cases = [
    [changed({ affinitySeconds: undefined }), "SessionAffinityConflict,SessionAffinityConfigConflict"],
    [changed({ affinitySeconds: 20 }), "SessionAffinityConfigConflict"],
    [changed({ labels: { tier: "gold" } }), "LabelsConflict"],
    [changed({ annotations: { note: "x" } }), "AnnotationsConflict"],
    [changed({ internalTrafficPolicy: "Local" }), "InternalTrafficPolicyConflict"],
    [changed({ trafficDistribution: "PreferClose" }), "TrafficDistributionConflict"],
    [{ traits, ports: [{ ...http, name: "web" }] }, "PortConflict"],
    [changed({ internalTrafficPolicy: "Cluster", labels: {} }), ""],
    [{ ports: [{ ...http, name: "tcp-80" }] }, ""],
    [{ ports: [admin], source: "hub" }, ""],
  ];
  for (const [offer, reasons] of cases) t.is(against(offer), reasons);
});

test("calls go to the local site, else the nearest that has an endpoint, and never to one that is down", (t) => {
  const chosen = (alphaMs, charlieMs, { charlie = ["10.1.32.5"], ...inputs } = {}) => {
    const remote = [
      offerFrom("alpha", ["10.1.0.5"], { distanceMs: alphaMs }),
      offerFrom("charlie", charlie, { distanceMs: charlieMs }),
    ];
    const { service } = resolve({ remote, ...inputs });
    return [sitesInUse(service).map(({ site }) => site), targetsOf(service, http).map(({ address }) => address)].join(
      " ",
    );
  };
  const { down, unknown } = distancesMs;
  const [alpha, charlie, scope] = ["alpha 10.1.0.5", "charlie 10.1.32.5", scopeWith({ spread: ["web.retail"] })];
  t.is(chosen(20, 10, { exported: exportWith(["10.244.1.11"]) }), "bravo 10.244.1.11");
  t.is(chosen(20, 10, { exported: exportWith([{ address: "10.244.1.11", isReady: false }]) }), charlie);
  t.deepEqual([chosen(10, 10), chosen(20, 10, { charlie: [] }), chosen(unknown, down)], [alpha, alpha, alpha]);
  t.is(chosen(down, down), " ");
  t.is(chosen(20, 10, { scope }), "charlie,alpha 10.1.32.5,10.1.0.5");
  t.is(chosen(unknown, 10, { scope }), charlie, "a site in doubt gets no share");
});

test("a port's calls go only to sites that have it, and spread calls weigh each site alike", (t) => {
  const remote = [
    offerFrom("alpha", addressesFrom("10.1.0.1", 100), { distanceMs: 5 }),
    offerFrom("charlie", [{ address: "10.1.32.5", ports: [8080, 9090] }], { ports: [http, admin] }),
  ];
  const { service } = resolve({ remote });
  t.deepEqual(targetsOf(service, admin), [{ address: "10.1.32.5", port: 9090 }]);
  t.is(targetsOf(service, http).length, limits.endpoints);
  t.like(sitesInUse(service), [{ site: "charlie" }], "one address must do for both ports");
  const spread = targetsOf({ ...service, isSpread: true }, http);
  t.deepEqual([spread.length, spread.filter(({ port }) => port === 8080).length], [64, 32]);
});

test("a site's addresses must lie in its own part, or behind a relay in no other's", (t) => {
  const addresses = ["10.1.0.0", "10.1.15.255", "10.1.16.0", "10.1.32.5", "10.1.48.5", "10.2.0.1", "127.0.0.1"];
  const taken = (site, more) =>
    vetOffer(scopeWith(more), site, offerFrom(site, addresses).offer).offer.endpoints.map(({ address }) => address);
  const relay = { relay: peers[0] };
  t.deepEqual([taken("alpha"), taken("alpha", relay)], Array(2).fill(addresses.slice(0, 2)));
  t.deepEqual([taken("delta"), taken("delta", relay)], [[], ["10.1.48.5"]]);
  const claiming = (claimed) => taken("alpha", { peers: [{ ...peers[0], part: claimed }] });
  t.deepEqual([claiming("0.0.0.0/0"), claiming("10.1.16.0/20"), claiming(undefined)], [[], [], []]);
  const { codes, problems } = resolve({ remote: [offerFrom("alpha", ["10.1.0.5", "10.1.32.5"])] });
  t.deepEqual(codes, ["import-refused"]);
  t.regex(problems[0].message, /^alpha exports it at 10\.1\.32\.5,/);
});

test("an alias must be under an allowed name and outside the zones, and the first service keeps it", (t) => {
  const scope = scopeWith({ aliases: ["shop.internal", "local"] });
  const refused = ["myshop.internal", "internal", "a.b.svc.slice.local", "clusterset.local", "a.b.svc.cluster.local"];
  const allowed = ["shop.internal", "till.shop.internal", "printer.local"];
  t.deepEqual(
    [...refused, ...allowed].filter((alias) => isAliasAllowed(scope, alias)),
    allowed,
  );
  const [catalog, remote] = [newCatalog(), [offerFrom("alpha", [], { aliases: ["shop.internal"] })]];
  t.deepEqual(
    ["first", "second", "first"].map((name) => resolve({ name, scope, remote }, catalog).codes),
    [[], ["alias-refused"], []],
  );
  t.is(catalog.byAlias("red", "shop.internal").name, "first");
  resolve({ name: "first", scope }, catalog);
  t.is(catalog.byAlias("red", "shop.internal").name, "second");
});

function recordsOf(site, key, offer) {
  return new Map(partsOf(offer).map((one, index) => [recordKey(site, key, index), one]));
}

test("the largest offer fits the peer channel's records, and arrives whole", (t) => {
  const label = (index) => String(index).padStart(63, "x");
  const escaped = { k: '"'.repeat((limits.exportedBytes - 8) / 2) };
  const ports = times(limits.portsPerService, (index) => 65_535 - index);
  const largest = offerSchema.parse({
    createdMs: Number.MIN_SAFE_INTEGER,
    spread: false,
    ports: ports.map((port) => ({
      name: label(port),
      protocol: "SCTP",
      port,
      appProtocol: `${"x".repeat(36)}/${label(port)}`,
    })),
    traits: {
      isHeadless: false,
      affinitySeconds: 86_400,
      internalTrafficPolicy: "Cluster",
      trafficDistribution: "x".repeat(100),
      labels: escaped,
      annotations: escaped,
    },
    aliases: times(limits.aliasesPerService, (index) =>
      times(4, () => label(index))
        .join(".")
        .slice(2),
    ),
    endpoints: times(limits.endpointsPerService, (index) => ({
      address: "100.100.100.100",
      hostname: label(index),
      ports,
    })),
  });
  const [site, key] = ["s".repeat(253), `${label(0)}/${label(1)}`];
  const [outbox, copy, told] = [new Outbox(), new PeerOffers("red", site), new Map()];
  for (const [name, record] of recordsOf(site, key, largest)) {
    t.notThrows(() => outbox.set(servicesTopic.name, name, record));
    told.set(name, part.parse(JSON.parse(JSON.stringify(record))));
  }
  copy.take(told, told.keys(), () => true);
  t.deepEqual(copy.offersOf(key).get(site), largest);
});

test("a record that is no longer told stays until its site has told all, also over a restart", (t) => {
  const { offer } = offerFrom("alpha", addressesFrom("10.1.0.1", 50));
  const [web, db] = ["retail/web", "retail/db"].map((key) => recordsOf("alpha", key, offer));
  const before = new PeerOffers("red", "alpha");
  before.take(new Map([...web, ...db]), [...web.keys(), ...db.keys()], () => true);
  t.deepEqual([...before.take(web, db.keys(), () => false)], []);
  const after = new PeerOffers("red", "alpha", before.stored);
  after.take(web, web.keys(), () => false);
  t.deepEqual(after.offersOf("retail/db").get("alpha"), offer);
  for (const copy of [before, after]) {
    t.deepEqual([...copy.take(web, [], (site) => site === "alpha")], ["retail/db"]);
    t.deepEqual(copy.keys, ["retail/web"]);
  }
});

test("a peer's malformed records are dropped, and one that never completes cannot fill the memory", (t) => {
  const [record] = partsOf(offerFrom("alpha", ["10.1.0.5"]).offer);
  const keys = ["", "alpha/retail/web", "alpha/retail/web/21", "alpha/retail/web/00", "alpha/a.b/web/0", "A/b/c/0"];
  const copy = new PeerOffers("red", "alpha");
  copy.take(new Map(keys.map((key) => [key, record])), keys, () => true);
  t.true(copy.isEmpty);
  const wrong = [
    { endpoints: [{ address: "::1" }] },
    { endpoints: [{ address: "10.1.0.5", hostname: "a.b" }] },
    { endpoints: times(49, () => record.endpoints[0]) },
    { ...record, service: { ports: portsUpTo(limits.portsPerService + 1) } },
    { ...record, service: { ports: [{ ...http, port: 0 }] } },
    { ...record, service: { ports: [], traits: { isHeadless: true, labels: { k: "x".repeat(1024) } } } },
  ];
  for (const one of wrong) t.false(part.safeParse(one).success, JSON.stringify(one));
  t.true(part.safeParse({ ...record, ofALaterRelease: 1 }).success);

  const large = { ...record, endpoints: times(48, () => ({ address: "10.1.0.5", hostname: "x".repeat(63) })) };
  let most = 0;
  for (let round = 0, former = []; round < 20; round++) {
    const names = times(100, (index) => recordKey("alpha", `retail/s${round}-${index}`, 0));
    copy.take(new Map(names.map((name) => [name, large])), [...former, ...names], () => false);
    [former, most] = [names, Math.max(most, copy.keys.length)];
  }
  const keptBytes = (most - 100) * JSON.stringify(large).length;
  t.true(keptBytes > 0 && keptBytes <= servicesTopic.mostBytes, `${keptBytes} bytes`);
});

const hubImport = (spec) => readHubImport({ spec: { serviceDiscoveryPorts: [http], ...spec } }, "bravo");
const hubEndpoint = (cluster, nsmIp, more) => ({ cluster, nsmIp, ...more });

test("a hub's import gives each other site's endpoints, with the port that each says", (t) => {
  const { offers, isWhole } = hubImport({
    sourceClusters: ["alpha", "bravo", "charlie", "delta"],
    serviceDiscoveryPorts: [{ name: "http", port: 8080, protocol: "tcp", servicePort: 80 }],
    serviceDiscoveryEndpoints: [
      hubEndpoint("alpha", "10.1.0.5", { podName: "web-0" }),
      hubEndpoint("bravo", "10.1.16.5"),
      hubEndpoint("charlie", "10.1.32.5", { podName: "slicegate-10-1-32-5", port: 9090 }),
    ],
  });
  t.true(isWhole);
  t.deepEqual(offers.alpha.ports, [
    { ...http, port: 8080 },
    { ...http, name: "tcp-80" },
  ]);
  t.deepEqual(
    Object.entries(offers).map(([site, { endpoints }]) => [site, endpoints]),
    [
      ["alpha", [{ address: "10.1.0.5", hostname: "web-0", ports: [8080, 8080] }]],
      ["charlie", [{ address: "10.1.32.5", hostname: undefined, ports: [9090, 9090] }]],
      ["delta", []],
    ],
  );
});

test("what is invalid or over a limit in a hub's import is left out, and that is told", (t) => {
  const many = (count) => addressesFrom("10.1.0.1", count).map((address) => hubEndpoint("alpha", address));
  const sized = (extra) => [
    { serviceDiscoveryEndpoints: many(limits.endpointsPerService + extra) },
    { serviceDiscoveryPorts: portsUpTo(limits.portsPerService + extra) },
    { aliases: times(limits.aliasesPerService + extra, (index) => `a${index}.example`) },
    { sourceClusters: times(limits.gateways + extra, (index) => `site${index}`) },
  ];
  const invalid = [
    { serviceDiscoveryEndpoints: [hubEndpoint("alpha", ""), hubEndpoint("alpha", "10.1.0.5/32")] },
    { serviceDiscoveryPorts: [{ ...http, protocol: "QUIC" }] },
    { aliases: ["not a name"] },
  ];
  const isWhole = (spec) => hubImport({ sourceClusters: ["alpha"], ...spec }).isWhole;
  t.deepEqual([sized(0).map(isWhole), [...sized(1), ...invalid].filter(isWhole)], [Array(4).fill(true), []]);
  t.is(hubServiceId({ spec: { sliceName: "red", serviceNamespace: "a/b", serviceName: "web" } }), undefined);
});

test("whatever a hub's import holds, its offers are ones that the state directory takes back", (t) => {
  const or = (...usual) => fc.oneof({ arbitrary: fc.constantFrom(...usual), weight: 5 }, fc.jsonValue({ maxDepth: 1 }));
  const listOf = (fields) => fc.array(fc.record(fields, { requiredKeys: [] }), { maxLength: 6 });
  const number = or(0, 80, 8080, 65_536, "80");
  const specs = fc.record({
    sourceClusters: fc.array(or("alpha", "constructor", "__proto__")),
    aliases: fc.array(or("Shop.Example.")),
    serviceDiscoveryPorts: listOf({ name: or("", "tcp-80"), port: number, servicePort: number, protocol: or("UDP") }),
    serviceDiscoveryEndpoints: listOf({ cluster: or("alpha"), nsmIp: or("10.1.0.5"), podName: or("a"), port: number }),
  });
  fc.assert(
    fc.property(specs, (spec) => {
      const offers = Object.values(hubImport(spec).offers);
      t.true(offers.every((offer) => offerSchema.safeParse(offer).success));
    }),
  );
});

test("each endpoint that the hub is given takes the declared ports, and has a name of its own", (t) => {
  const attached = (last, ports, hostname) => ({ address: `10.1.17.${last}`, ports, hostname });
  const backends = [attached(1, [8080, 0], "web"), attached(2, [8080, 9090], "web"), attached(3, [7070, 0])];
  const { service } = resolve({ exported: exportWith(backends, { ports: [http, admin] }) });
  const { spec } = exportConfigOf(service, service.placement, "bravo");
  t.like(spec.serviceDiscoveryPorts, [
    { port: 8080, servicePort: 80 },
    { port: 9090, servicePort: 81 },
  ]);
  t.deepEqual(
    spec.serviceDiscoveryEndpoints.map(({ podName, dnsName }) => `${podName} ${dnsName}`),
    ["web web.bravo.web.retail.svc.slice.local", "slicegate-10-1-17-2 10-1-17-2.bravo.web.retail.svc.slice.local"],
  );
});

test("an export over a limit is refused or cut, with a reason for its condition", (t) => {
  const [metadata, place] = [{ name: "web", namespace: "retail" }, { slice: "red" }];
  const mcs = ({ ports = [http], data = [], spec }) =>
    readMcsExport({ metadata, spec }, place, { spec: { ports } }, [{ spec: { ports }, data }], () => undefined);
  const kubeSlice = (count, more) => {
    const ports = portsUpTo(count).map(({ port }) => ({ containerPort: port }));
    const spec = { slice: "red", selector: { matchLabels: { app: "web" } }, ports, ...more };
    return readKubeSliceExport({ metadata, spec }, place, []);
  };
  const outcome = ({ exported, fault }) => (exported ? (fault?.message ?? "whole") : fault.reason);
  const readings = [
    [mcs({ ports: portsUpTo(32) }), /^whole$/],
    [mcs({ ports: portsUpTo(33) }), /^TooManyPorts$/],
    [mcs({ spec: { exportedLabels: { k: "x".repeat(1024) } } }), /^TooLarge$/],
    [kubeSlice(16), /^whole$/],
    [kubeSlice(17), /^InvalidPorts$/],
    [kubeSlice(1, { selector: {} }), /^InvalidSelector$/],
    [kubeSlice(1, { aliases: times(9, (index) => `a${index}.example`) }), /^Only up to 8 aliases/],
  ];
  for (const [reading, wanted] of readings) t.regex(outcome(reading), wanted);
  const crowded = mcs({
    data: addressesFrom("10.244.0.1", 1001).map((address, index) => ({ address, isReady: index > 0 })),
  });
  t.regex(outcome(crowded), /^Only 1000 of its endpoints are used/);
  t.is(crowded.exported.backends.filter(({ isReady }) => isReady).length, 1000, "the ready ones come first");
});

test("a cluster's exports count as known only once their lists have been read, and not when they come", async (t) => {
  let isSettled = false;
  const watches = { areSettled: () => isSettled, of: () => undefined, podsIn: () => undefined };
  const reader = new ExportReader(watches, exportsCodec.empty, () => undefined);
  await reader.read();
  isSettled = true;
  t.false(reader.hasReadAll);
  await reader.read();
  t.true(reader.hasReadAll);
});

test("a hub cannot give a slice Kubernetes' namespaces, another slice's, or too many", (t) => {
  const profileOf = (name, applicationNamespaces) => ({
    name,
    subject: { object: `WorkerSliceConfig/${name}` },
    profile: { isolationEnabled: false, applicationNamespaces, allowedNamespaces: [] },
  });
  const profiles = [
    profileOf("red", ["retail", "kube-system", "Not A Name"]),
    profileOf("blue", ["retail", "depot"]),
    profileOf(
      "green",
      times(limits.namespacesPerSlice + 1, (index) => `n${index}`),
    ),
  ];
  const { groups, problems } = resolveNamespaces(profiles, new Map(), new Map());
  t.deepEqual(
    [groups[0].members, groups[1].members, groups[2].members.length],
    [["retail"], ["depot"], limits.namespacesPerSlice],
  );
  t.deepEqual(
    problems.map(({ code }) => code),
    [...Array(3).fill("namespace-refused"), "limit-exceeded"],
  );
});

test("a mistake in the settings of services names its line and its field", (t) => {
  const red = (text) => `slices:\n  blue: { namespaces: [depot] }\n  red:\n    ${text}\n`;
  const entries = (...list) =>
    red(`expose:${list.map((one) => `\n      - { ${one}, to: "192.168.1.20:80" }`).join("")}`);
  const cases = [
    [red("namespaces: [retail, Retail]"), "s:4: slices.red.namespaces[1]: expected a name of up to 63 lower-case"],
    [red("namespaces: [kube-system]"), "s:4: slices.red.namespaces[0]: kube-system is Kubernetes' own."],
    [red("namespaces: [depot]"), "s:4: slices.red.namespaces[0]: depot is already in slice blue."],
    [red(`namespaces: [${times(251, (index) => `n${index}`)}]`), "s:4: slices.red.namespaces: expected at most 250"],
    [red("namespace: [retail]"), 's:4: slices.red.namespace: unknown key. Did you mean "namespaces"?'],
    [red("isolationEnabled: sure"), "s:4: slices.red.isolationEnabled: expected true or false"],
    [red("serviceAddresses: fd00::/64"), "s:4: slices.red.serviceAddresses: expected an IPv4"],
    [red('aliases: ["*.example"]'), "s:4: slices.red.aliases[0]: expected a DNS name"],
    [red("spread: [orders]"), "s:4: slices.red.spread[0]: expected SERVICE.NAMESPACE or *"],
    [entries("name: orders, port: 80"), "s:5: slices.red.expose[0].name: expected SERVICE.NAMESPACE"],
    [entries("port: 80"), "s:5: slices.red.expose[0].address: "],
    [entries("name: a.b, port: 80", "name: a.b, port: 80"), "s:6: slices.red.expose[1]: a.b:80/tcp is listed twice."],
    [
      entries("name: a.b, port: 80", "name: a.b, port: 81, address: 10.1.16.9"),
      "s:6: slices.red.expose[1]: the entries of a.b differ in address.",
    ],
    [
      entries(...times(33, (index) => `name: a.b, port: ${index + 1}`)),
      "s:37: slices.red.expose[32]: a service has at most 32 ports.",
    ],
    ["dns:\n  port: 0", "s:2: dns.port: expected a whole number from 1 to 65535"],
    ['dns:\n  interfaces: ["a b"]', "s:2: dns.interfaces[0]: expected a device name"],
  ];
  for (const [text, message] of cases) {
    const { value, problems } = parseSettings(text, "s");
    t.deepEqual([value, problems[0]?.message.slice(0, message.length)], [undefined, message]);
  }
});

const storeWith = (t, files) =>
  new Store(
    folderWith(
      t,
      Object.fromEntries(Object.entries(files).map(([name, one]) => [name, JSON.stringify({ format: 1, ...one })])),
    ),
  );

test("a state directory from before services opens, with none of them and no slice isolated", (t) => {
  const site = { identity: { cluster: "bravo" }, attachments: {}, objects: {}, nextHops: {}, allocations: {} };
  const store = storeWith(t, { "site.json": site });
  t.deepEqual([store.problems, store.site.value.identity, store.site.value.isolated], [[], site.identity, new Map()]);
  t.deepEqual([store.leases.value.addresses, store.imports.value.hub], [new Map(), new Map()]);
  t.false(store.exports.isRestored, "so the cluster's exports count as unknown, and not as none");
});

// Every later release must open these as they stand.
const servicesFormat1 = {
  "leases.json": { addresses: { red: { "red/retail/web service": toNumber("10.1.16.9") } }, ports: {} },
  "imports.json": {
    peers: {
      "to-alpha": {
        slice: "red",
        peer: "alpha",
        records: { "alpha/retail/db/0": { service: { ports: [http] }, endpoints: [{ address: "10.1.0.5" }] } },
      },
    },
    hub: { "red/retail/mail": { charlie: { ports: [http], endpoints: [{ address: "10.1.32.5", ports: [8080] }] } } },
  },
  "exports.json": {
    exports: { "retail/web": exportWith(["10.244.1.11"]) },
    clusterIps: { "retail/db-slice": "10.96.0.7" },
    podAddresses: { retail: ["10.244.1.11"] },
    hasObjects: true,
  },
};

test("the files of services open whole, and a new pod's copy has the addresses and the imports", async (t) => {
  const store = storeWith(t, servicesFormat1);
  const files = { "leases.json": store.leases, "imports.json": store.imports, "exports.json": store.exports };
  t.deepEqual(store.problems, []);
  const exported = store.exports.value.exports.get("retail/web");
  t.deepEqual(resolve({ exported }, newCatalog(store.leases.value)).service.placement.leased, ["10.1.16.9"]);
  for (const [name, file] of Object.entries(files)) {
    file.save(file.value);
    t.deepEqual(JSON.parse(file.text), { format: 1, ...servicesFormat1[name] });
  }
  await stateSaved();
  const next = new Store(folderWith(t), store.copy);
  t.deepEqual([next.leases.value, next.imports.value], [store.leases.value, store.imports.value]);
  for (const file of Object.values(files)) file.remove();
});
