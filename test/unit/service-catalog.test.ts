// How the exports of several sites become one service, and where its calls go.
import test from "ava";
import { sitesInUse, targetsOf } from "../../gateway/services/choose.ts";
import { mergeOffers } from "../../gateway/services/merge.ts";
import { distancesMs } from "../../gateway/services/model.ts";
import { isAliasAllowed, vetOffer } from "../../gateway/services/vetting.ts";
import { limits } from "../../native/parsing/limits.ts";
import {
  addressesFrom,
  admin,
  exportWith,
  http,
  newCatalog,
  offerFrom,
  peers,
  resolve,
  scopeWith,
} from "../support/catalog.ts";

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
