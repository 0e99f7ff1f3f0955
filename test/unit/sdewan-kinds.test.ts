import test from "ava";
import { resolveSite } from "../../gateway/site/site.ts";
import { InputFiles } from "../../gateway/sources/inputs.ts";
import { noSiteMemory, noSourceMemory } from "../../gateway/store/memory.ts";
import { describeRoute } from "../../native/net/routing.ts";
import { times } from "../support/excesses.ts";
import { folderWith, networkWith, sdewan, siteFrom } from "../support/offline.ts";

const network = networkWith({ eth0: ["10.244.0.2/24"], "vti_10.9.0.1": ["10.9.0.2/32"] }, [
  { family: 4, device: "eth0", via: "10.244.0.1", metric: 0 },
]);
const known = { "web.shop": ["10.96.0.10", "10.96.0.11"], "far.example": ["198.18.0.1", "198.18.0.2"] };
const siteOf = (t, resources, { names = known, memory } = {}) =>
  siteFrom(t, { resources, network, memory, names: new Map(Object.entries(names)) });

const faultsOf = ({ problems }) =>
  problems
    .filter(({ object }) => object !== "Site")
    .map(({ code, message }) => `${code} ${message.replace(/^\S+ /, "")}`);
const natsOf = ({ firewall }, list = "destinationNat") =>
  firewall[list].filter(({ origin }) => origin).map(({ reason, type, address }) => `${reason} ${address ?? type}`);
const routesOf = ({ usersRouting }) => usersRouting.routes.map(describeRoute);

const service = sdewan("CNFService", "web", { fullname: "web.shop", port: "80", dport: "8866" });
const localService = sdewan("CNFLocalService", "cache", { localservice: "web.shop", remoteservice: "far.example" });
const hubSite = (spec) => sdewan("CNFHubSite", "far", { subnet: "172.20.0.9/16", ...spec });
const nat = (name, spec, metadata) =>
  sdewan("CNFNAT", name, { target: "DNAT", proto: "tcp", dest_ip: "10.96.0.99", ...spec }, metadata);

test("a derived rule takes its place among the CNFNATs by upstream's index", (t) => {
  const site = siteOf(t, [nat("first"), localService, nat("last"), service]);
  t.deepEqual(natsOf(site), [
    "CNFNAT/first 10.96.0.99",
    "CNFService/web 10.96.0.10",
    "CNFLocalService/cache 10.96.0.10",
    "CNFNAT/last 10.96.0.99",
  ]);
  t.deepEqual(natsOf(site, "sourceNat"), ["CNFLocalService/cache masquerade", "CNFService/web masquerade"]);
  t.deepEqual(faultsOf(site), []);
});

test("a resource of another purpose than the inferred one is named, and one of another than the given one is not", (t) => {
  const { memory } = siteOf(t, [service]);
  const resources = [service, { ...localService, metadata: { name: "cache", labels: { sdewanPurpose: "shop" } } }];
  const said = (purpose) =>
    siteFrom(t, { resources, network, memory, purpose }).problems.filter(({ code }) => code === "purpose-unknown");
  t.regex(said(undefined)[0].message, /for the purpose shop are not used, as this site has run those for edge/);
  t.deepEqual(said("edge"), []);
});

test("other letter case and plain numbers give the same rules", (t) => {
  const typed = sdewan("CNFService", "web", { FullName: "Web.Shop", port: 80, DPort: 8866, cidr: "" });
  const rulesOf = (resource) => JSON.stringify(siteOf(t, [resource]).firewall);
  t.is(rulesOf(typed), rulesOf(service));
});

test("a name with no usable address forwards nothing, and never everything", (t) => {
  const unresolved = siteOf(t, [localService], { names: { "web.shop": ["10.96.0.10"] } });
  t.deepEqual(natsOf(unresolved), []);
  t.like([...unresolved.derivedStatuses.values()], [{ remoteips: null, message: "far.example has not resolved." }]);
  t.like(unresolved.wantedNames, [
    { name: "web.shop", isOutside: false },
    { name: "far.example", isOutside: true },
  ]);
  const special = siteOf(t, [service], { names: { "web.shop": ["127.0.0.1", "169.254.0.9"] } });
  t.deepEqual([natsOf(special), special.problems.at(-1).code], [[], "address-refused"]);
});

test("a hub site is routed by its tunnel's device, and unreachable without it", (t) => {
  const hub = siteOf(t, [hubSite({ type: "hub", hubip: "10.9.0.1", site: "198.18.0.1" })]);
  t.deepEqual(routesOf(hub), [
    "172.20.0.0/16 dev vti_10.9.0.1 table 254 metric 21",
    "198.18.0.1/32 dev vti_10.9.0.1 table 254 metric 21",
    "unreachable 172.20.0.0/16 table 254 metric 4000",
    "unreachable 198.18.0.1/32 table 254 metric 4000",
  ]);
  const device = siteOf(t, [hubSite({ type: "Device", devicepip: "10.9.0.2" })]);
  t.is(routesOf(device)[0], "172.20.0.0/16 dev vti_10.9.0.1 table 40 metric 21");
  t.deepEqual(natsOf(device, "sourceNat"), ["CNFHubSite/far 10.9.0.2"]);
  const down = siteOf(t, [hubSite({ type: "Device", devicepip: "10.9.0.3" })]);
  t.deepEqual([routesOf(down), natsOf(down, "sourceNat")], [["unreachable 172.20.0.0/16 table 40 metric 4000"], []]);
  t.regex(faultsOf(down).join(), /^device-missing spec.devicepip: no device has the address 10.9.0.3/);
});

test("each mistake is named with its field", (t) => {
  const application = (podSelector, more) => sdewan("SdewanApplication", "a", { podSelector, ...more });
  const cases = [
    [[sdewan("CNFService", "a", { fullname: "web.shop", port: "80" })], /^value-invalid spec.dport: expected a whole/],
    [[sdewan("CNFService", "a", { fullname: "2001:db8::1", dport: 1 })], /spec.fullname: expected a host name or an/],
    [[sdewan("CNFService", "a", { fullname: "10.96.0.300", dport: 1 })], /spec.fullname: expected a host name or an/],
    [[sdewan("CNFService", "a", { ...service.spec, cidr: "10.0.0.0/8" })], /^option-unsupported spec.cidr/],
    [[service, sdewan("CNFService", "b", service.spec)], /^resource-duplicate spec.dport: CNFService\/web already/],
    [[hubSite({ type: "Hub" })], /spec.hubip: the type Hub needs/],
    [[hubSite({ type: "Device" })], /spec.devicepip: the type Device needs/],
    [[hubSite({ type: "Hub", hubip: "10.9.0.1", subnet: "" })], /expected site, subnet or both/],
    [[hubSite({ type: "Hub", hubip: "10.9.0.1", subnet: "0.0.0.0/0" })], /spec.subnet: a default route/],
    [[application(undefined)], /^value-invalid spec.podSelector: expected a mapping/],
    [[application({ matchLabels: { app: "a,b!=c" } })], /matchLabels.app: expected a label's value/],
    [[application({ matchExpressions: [{ key: "app", operator: "In" }] })], /expected values with In and NotIn/],
    [[application({}, { cnfPort: "80" })], /^option-unsupported spec.cnfPort/],
  ];
  for (const [resources, expected] of cases) {
    const faults = faultsOf(siteOf(t, resources));
    t.is(faults.length, 1, faults.join("\n"));
    t.regex(faults[0], expected);
  }
});

test("the old controller's objects give way once their resource works, and do not return when it is deleted", (t) => {
  const parents = [service, localService, hubSite({ type: "Device", devicepip: "10.9.0.2" })];
  const leftovers = [
    nat("webnat", { src_dport: "8866", dest_port: "80", index: "2" }),
    nat("cachenat0", { src_dip: "198.18.0.1" }),
    nat("farsnat0", { target: "SNAT", proto: "", dest: "#source", src_dip: "10.9.0.2", index: "1" }),
    sdewan("CNFRoute", "farroute0", { dst: "172.20.0.0/16", dev: "#10.9.0.2", table: "cnf" }),
  ];
  const allOf = (site) => [...natsOf(site), ...natsOf(site, "sourceNat"), ...routesOf(site)];
  const early = siteOf(t, [service, leftovers[0]], { names: {} });
  t.deepEqual(natsOf(early), ["CNFNAT/webnat 10.96.0.99"]);
  t.regex(faultsOf(early).join(), /from CNFService\/web. It stays in use/);

  const both = siteOf(t, [...leftovers, ...parents]);
  t.deepEqual(allOf(both), allOf(siteOf(t, parents)));
  t.deepEqual(
    faultsOf(both).map((fault) => /^resource-superseded .* from (\S+)\. It is not used/.exec(fault)?.[1]),
    ["CNFHubSite/far", "CNFService/web", "CNFLocalService/cache", "CNFHubSite/far"],
  );
  const deleted = siteOf(t, leftovers, { memory: both.memory });
  t.deepEqual(allOf(deleted), []);
  const edited = siteOf(t, [nat("webnat", { src_dport: "8867", index: "2" })], { memory: deleted.memory });
  t.deepEqual([natsOf(edited), faultsOf(edited)], [["CNFNAT/webnat 10.96.0.99"], []]);
});

test("a user's own CNFNAT with such a name is used", (t) => {
  for (const own of [
    nat("webnat", { src: "eth0", index: "2" }),
    nat("webnat", { index: "2" }, { namespace: "other" }),
  ]) {
    const site = siteOf(t, [service, own]);
    t.deepEqual([natsOf(site).length, faultsOf(site)], [2, []]);
  }
});

test("applications route each pod once, but never the gateway's own, and name their limits", (t) => {
  const application = (app) => sdewan("SdewanApplication", app, { podSelector: { matchLabels: { app } } });
  const withPods = (apps, pods) => {
    const items = apps.map(application);
    const resources = folderWith(t, { "all.json": JSON.stringify({ kind: "List", items }) });
    const inputs = new InputFiles({ resources }, noSourceMemory).read();
    const selectedPods = new Map(Object.entries(pods ?? {}).map(([app, addresses]) => [`/app=${app}`, addresses]));
    const seen = { ...inputs, selectedPods, hasClusterApi: pods !== undefined };
    return resolveSite(seen, { restPort: 8700, healthPort: 8701 }, network, noSiteMemory, 0);
  };
  const site = withPods(["a", "b", "unlisted"], { a: ["10.244.0.2", "10.244.0.7"], b: ["10.244.0.7", "10.244.0.8"] });
  t.deepEqual(
    site.usersRouting.rules.map(({ from, action }) => `${from} ${action}`),
    ["10.244.0.7/32 40", "10.244.0.8/32 40"],
  );
  t.deepEqual(site.daemonAdvice, []);
  t.regex(withPods(["a"]).daemonAdvice[0].message, /no access to a cluster's API/);

  const crowded = withPods(
    times(65, (n) => `a${n}`),
    { a0: times(1001, (n) => `10.245.${n >> 8}.${n & 255}`) },
  );
  t.deepEqual([crowded.usersRouting.rules.length, crowded.podSelections.length], [1000, 64]);
  t.regex(faultsOf(crowded).join("\n"), /^limit-exceeded .*1,000 pods.*\nlimit-exceeded .*64 SdewanApplications.*$/);
  const many = { ...known, "far.example": times(65, (n) => `198.18.0.${n}`) };
  t.regex(faultsOf(siteOf(t, [localService], { names: many })).join(), /^limit-exceeded .*at most 64/);
});
