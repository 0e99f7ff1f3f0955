// Removing, emptying or mistyping an input opens nothing. test/kernel/removal.test.ts looks at the wire.
import test from "ava";
import fc from "fast-check";
import { matches } from "../../cnf/match/evaluate.ts";
import { downwardApi } from "../../deploy/lab/site.ts";
import { healthOf } from "../../gateway/daemon/health.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { siteCodec } from "../../gateway/store/site.ts";
import { contains, without } from "../../native/net/address.ts";
import { runs } from "../support/mutations.ts";
import { bravoResources, networkWith, sdewan, siteFrom, yamlOf } from "../support/offline.ts";

const devices = {
  eth0: ["10.244.1.2/24"],
  net0: ["10.1.16.1/20"],
  net1: ["192.0.2.2/29"],
  net3: ["192.168.11.1/24"],
};
const network = networkWith(devices, [{ family: 4, device: "eth0", via: "10.244.1.1" }]);
const wans = { net1: { nextHop: "192.0.2.1" } };
const annotationsOf = (names) =>
  downwardApi({
    "k8s.plugin.opnfv.org/nfn-network": { interface: names.map((name) => ({ name: `for-${name}`, interface: name })) },
  });

const codes = ({ problems }) => [...new Set(problems.map(({ code }) => code))];
const restarted = (memory) => siteCodec.schema.parse(JSON.parse(JSON.stringify(siteCodec.serialise(memory))));
const isUnreachable = ({ slices, closedSlices }, address) =>
  [...slices, ...closedSlices].some(({ closedRanges }) => closedRanges.some((range) => contains(range, address)));

/** What the firewall says of a new TCP connection. */
function verdict({ firewall }, chain, packet) {
  const whole = { protocol: 6, sourcePort: 50_000, destinationPort: 80, mark: 0, connectionMark: 0, ...packet };
  return firewall[chain].find(({ match }) => matches(match, whole))?.verdict ?? "accept";
}

/** Gives a function that resolves the site again and again, each time with what the last left in the state directory. */
function history(t) {
  let memory;
  return (settings, resources = [], more = {}) => {
    const inputs = { config: JSON.stringify(settings), resources, cluster: "bravo", network, memory, ...more };
    const site = siteFrom(t, inputs);
    memory = restarted(site.memory);
    return site;
  };
}

const red = Object.values(await bravoResources());
const plain = { wans, lans: ["net0", "net3"] };

const edits = ["config", "client", "server", "clientSecret", "serverSecret"]
  .concat(["wans", "lans", "interface", "annotations"])
  .concat(["onlySlices", "peers", "cluster"]);

test("no order of removals and slips opens an attachment, a slice's subnet or a WAN", async (t) => {
  const objects = await bravoResources();
  const start = fc.record({ inPod: fc.boolean(), isChosen: fc.boolean() });
  const property = fc.property(start, fc.shuffledSubarray(edits, { minLength: 4 }), ({ inPod, isChosen }, order) => {
    const next = history(t);
    for (let count = 0; count <= order.length; count++) {
      const has = (name) => !order.slice(0, count).includes(name);
      const settings = {
        wans: has("wans") ? wans : undefined,
        lans: has("lans") && !inPod ? plain.lans : undefined,
        slices: has("interface") && isChosen ? { red: { interface: "net0" } } : undefined,
        onlySlices: has("onlySlices") ? undefined : ["blue"],
        peers: has("peers") ? undefined : [],
      };
      const resources = Object.entries(objects).flatMap(([name, object]) => (has(name) ? object : []));
      const site = next(settings, resources, {
        cluster: has("cluster") ? "bravo" : "brvo",
        annotations: inPod && has("annotations") ? annotationsOf(["net0", "net1", "net3"]) : "",
      });
      const holders = [...site.slices, ...site.closedSlices].filter(({ attachment }) => attachment === "net0");
      const [intruder, office] = [{ source: "198.51.100.9" }, { source: "192.168.11.5" }];
      t.deepEqual(
        {
          attachments: site.roles.attachments,
          holders: holders.map(({ subnet }) => subnet),
          open: ["10.1.0.5", "10.1.16.5", "10.1.200.5"].filter((address) => !isUnreachable(site, address)),
          wanToLan: verdict(site, "forward", { ...intruder, destination: "192.168.11.5", from: "net1", to: "net3" }),
          toCluster:
            inPod && verdict(site, "forward", { ...office, destination: "10.96.0.1", from: "net3", to: "eth0" }),
        },
        { attachments: ["net0"], holders: ["10.1.0.0/16"], open: [], wanToLan: "drop", toCluster: inPod && "drop" },
        `after ${order.slice(0, count)}`,
      );
      planSite(site, network, healthOf(undefined, network));
    }
  });
  fc.assert(property, runs(40));
});

test("a closed device opens when it leaves the subnet, and not while it has no address or is away", (t) => {
  const next = history(t);
  next(plain, red);
  t.regex(next(plain).problems[0].message, /net0 was attached to slice red.* list net0 under release/);
  const having = (net0) => ({ network: networkWith({ ...devices, net0 }) });
  t.deepEqual(next(plain, [], having([])).roles.attachments, ["net0"]);
  t.deepEqual(next(plain, [], having(["169.254.7.7/16"])).roles.attachments, ["net0"]);
  t.deepEqual(next({ wans }, [], { network: networkWith({ net1: devices.net1 }) }).problems, []);
  t.deepEqual(next(plain, [], having(["172.20.0.1/24", "10.1.16.1/20"])).roles.attachments, ["net0"]);
  const left = next(plain, [], having(["172.20.0.1/24"]));
  t.deepEqual([left.roles.lans, left.problems, isUnreachable(left, "10.1.0.5")], [["net0", "net3"], [], false]);
});

test("its network stays closed under another device name", (t) => {
  const next = history(t);
  next(plain, red);
  const renamed = networkWith({ net1: devices.net1, net7: devices.net0 });
  t.deepEqual(next({ wans, lans: ["net7"] }, [], { network: renamed }).roles.attachments, ["net7"]);
});

test("release opens a device once, and an entry that is left behind opens nothing later", (t) => {
  const next = history(t);
  const releasing = { ...plain, release: ["net0"] };
  next(plain, red);
  t.deepEqual(codes(next(releasing, red)), ["release-pending"]);
  const released = next(releasing);
  t.deepEqual([released.roles.lans, released.problems, released.closedSlices], [["net0", "net3"], [], []]);
  t.deepEqual(codes(next(releasing, red)), []);
  t.regex(next(releasing).problems[0].message, /take net0 out of release/);
  t.deepEqual(next(plain).roles.attachments, ["net0"]);
  t.deepEqual(next(releasing).roles.attachments, []);
});

test("a device is closed as soon as any resource shows that it is about to be in a slice", async (t) => {
  const { config, client } = await bravoResources();
  const bare = { ...config, spec: { sliceName: "red", sliceSubnet: "10.1.0.0/16" } };
  const misnamed = { ...client, spec: { ...client.spec, sliceName: "Red!" } };
  const twoAddresses = networkWith({ ...devices, net0: ["10.1.16.1/20", "172.20.0.1/24"] });
  const wideMask = networkWith({ ...devices, net0: ["10.1.16.1/16"] });
  for (const [resources, more] of [
    [[config]],
    [[bare]],
    [[client]],
    [[misnamed]],
    [red, { network: twoAddresses }],
    [red, { network: wideMask }],
  ]) {
    const next = history(t);
    for (const site of [next(plain, resources, more), next(plain, [], more)])
      t.deepEqual([site.roles.attachments, isUnreachable(site, "10.1.0.5")], [["net0"], true]);
  }
});

test("a LAN that was only taken for a slice's opens when the slice turns out to lie elsewhere", async (t) => {
  const { config } = await bravoResources();
  const next = history(t);
  const withSubnet = (sliceSubnet) => [{ ...config, spec: { sliceName: "red", sliceSubnet } }];
  t.deepEqual(next(plain, withSubnet("192.168.0.0/16")).roles.attachments, ["net3"]);
  t.deepEqual(next(plain, red).roles.attachments, ["net0"]);
});

test("a refused subnet that covers several known LANs closes none of them", async (t) => {
  const { config } = await bravoResources();
  const settings = { wans, lans: ["net3", "net4"] };
  const more = { network: networkWith({ ...devices, net4: ["192.168.12.1/24"] }) };
  const next = history(t);
  next(settings, [], more);
  const site = next(settings, [{ ...config, spec: { sliceName: "red", sliceSubnet: "192.168.0.0/16" } }], more);
  t.deepEqual([site.roles.lans, codes(site)], [settings.lans, ["subnet-refused"]]);
});

test("a device that is given to a slice with another subnet keeps the first closed", (t) => {
  const moved = JSON.parse(JSON.stringify(red).replaceAll('"10.1.', '"10.2.'));
  const chosen = { ...plain, slices: { red: { interface: "net0" } } };
  const next = history(t);
  next(chosen, red);
  for (const site of [next(chosen), next(chosen, moved), next(chosen, moved), next(chosen), next(plain)]) {
    t.deepEqual([site.roles.attachments, isUnreachable(site, "10.1.0.5")], [["net0"], true]);
    t.true(codes(site).includes("device-closed"));
    planSite(site, network, healthOf(undefined, network));
  }
});

test("hosts behind a router stay closed when via goes before their slice", (t) => {
  const more = { network: networkWith({ ...devices, net0: ["172.20.0.1/24"] }) };
  const next = history(t);
  next({ ...plain, slices: { red: { interface: "net0", via: "172.20.0.2" } } }, red, more);
  next({ ...plain, slices: { red: { interface: "net0" } } }, red, more);
  const site = next(plain, [], more);
  t.deepEqual([site.roles.attachments, isUnreachable(site, "10.1.0.5")], [["net0"], true]);
});

test("a LAN that is without its address for a moment is no WAN for an advertisement, which is reported", (t) => {
  const next = history(t);
  const advert = { family: 6, device: "net3", via: "fe80::1", isFromNeighbour: true };
  const having = (net3) => ({
    annotations: annotationsOf(["net1", "net3"]),
    network: networkWith({ ...devices, net3 }, [advert]),
  });
  for (const addresses of [["fd00::1/64"], [], [], ["fd00::1/64"]]) {
    const site = next({ wans }, [], having(addresses));
    t.deepEqual([site.roles.lans, codes(site)], [["net3"], ["wan-unlisted"]]);
  }
});

test("a slice that onlySlices excludes closes nothing, unless it has run here", (t) => {
  const excluded = { ...plain, onlySlices: ["blue"], slices: { red: { interface: "net0" } } };
  const next = history(t);
  const never = next(excluded, red);
  t.deepEqual([never.roles.lans, never.closedSlices, never.problems], [["net0", "net3"], [], []]);
  next(plain, red);
  t.deepEqual(next(excluded, red).roles.attachments, ["net0"]);
});

test("a slice with no device keeps its subnet closed while the settings reach into it", (t) => {
  const reach = [{ service: "db", port: 5432, to: "10.1.0.10:5432" }];
  const more = { network: networkWith({ eth0: devices.eth0 }) };
  const next = history(t);
  next({ slices: { red: { reach } } }, red, more);
  t.true(isUnreachable(next({ slices: { red: { reach } } }, [], more), "10.1.0.10"));
  t.false(isUnreachable(next({}, [], more), "10.1.0.10"));
});

test("while a slice's file has never been read, a new device reaches only the Internet, and a known LAN is left alone", (t) => {
  const fromApp = (site, destination, to) =>
    verdict(site, "forward", { source: "10.1.16.5", destination, from: "net0", to });
  const broken = yamlOf(red).replaceAll("  name", "\tname");
  const next = history(t);
  next({ wans, lans: ["net3"] });
  for (const site of [next(plain, broken), next(plain, broken)]) {
    t.deepEqual(
      [fromApp(site, "10.1.0.5", "net1"), fromApp(site, "192.168.11.5", "net3"), fromApp(site, "203.0.113.1", "net1")],
      ["drop", "drop", "accept"],
    );
    t.like(
      site.problems.filter(({ code }) => code === "device-closed"),
      { length: 1, 0: { object: "Interface/net0" } },
    );
  }
  t.is(fromApp(next({ ...plain, release: ["net0"] }, broken), "192.168.11.5", "net3"), "accept");
});

test("a WAN whose next hop's source is deleted does not become a LAN, until the settings say so", (t) => {
  const provider = {
    kind: "ProviderNetwork",
    metadata: { name: "for-net1" },
    spec: { ipv4Subnets: [{ subnet: "192.0.2.0/29", gateway: "192.0.2.1" }] },
  };
  const more = { annotations: annotationsOf(["net1", "net3"]) };
  const next = history(t);
  t.deepEqual(next({}, [provider], more).roles.wans, ["net1"]);
  for (const site of [next({}, [], more), next({}, [], more)])
    t.like(site, { roles: { lans: ["net3"], retired: ["net1"] }, problems: [{ code: "device-closed" }] });
  t.deepEqual(next({ lans: ["net1"] }, [], more).roles.lans, ["net1", "net3"]);
});

test("a neighbour's default route makes no WAN of a device with an address, also from a stored next hop", (t) => {
  const annotations = annotationsOf(["net1", "net3", "net6"]);
  const routed = (...routes) => networkWith({ ...devices, net6: [] }, routes);
  const advert = (device) => ({ family: 6, device, via: "fe80::1", isFromNeighbour: true });
  const wansBy = (more) => siteFrom(t, { annotations, ...more }).multiWan.wans.map(({ name }) => name);
  t.deepEqual(wansBy({ network: routed(advert("net3"), { ...advert("net3"), family: 4, via: "192.168.11.9" }) }), []);
  t.deepEqual(wansBy({ network: routed(advert("net6")) }), ["net6"]);
  t.deepEqual(wansBy({ network: routed(advert("net1"), { family: 4, device: "net1", via: "192.0.2.1" }) }), [
    "net1",
    "net1_6",
  ]);
  const stored = { objects: {}, identity: {}, nextHops: { "net3/ipv6": "fe80::1" }, attachments: {}, allocations: {} };
  t.deepEqual(wansBy({ network: routed(), memory: siteCodec.schema.parse(stored) }), []);
});

test("a policy cannot make a WAN of a closed device", (t) => {
  const next = history(t);
  const more = { annotations: annotationsOf(["net0", "net1"]) };
  next({ wans }, red, more);
  const site = next({ wans }, [sdewan("Mwan3Policy", "p", { members: [{ network: "net0" }] })], more);
  t.deepEqual([site.roles.wans, site.roles.attachments], [["net1"], ["net0"]]);
});

test("a state that was stored without members closes the attachment of a slice that has gone since", (t) => {
  const { members, roles, translated, spentReleases, ...stored } = siteCodec.serialise(history(t)(plain, red).memory);
  t.true([members, roles, translated, spentReleases].every(Boolean));
  const site = history(t)(plain, [], { memory: siteCodec.schema.parse(stored) });
  t.like(site.closedSlices, [{ attachment: "net0", subnet: "10.1.0.0/16", localSubnet: "10.1.16.0/20" }]);
});

test("the remote subnets of an IPsec resource that is refused stay closed", (t) => {
  const spec = (remote_subnet) => ({
    remote: "172.30.0.1",
    pre_shared_key: "secret",
    connections: [{ remote_subnet }, { remote_sourceip: "172.29.0.10-172.29.0.20" }],
  });
  const settings = { wans, lans: ["net3"] };
  const refused = (site, chain, from) =>
    ["172.30.0.3", "172.31.0.3", "172.29.0.15", "172.29.0.21", "203.0.113.1"].filter(
      (destination) => verdict(site, chain, { source: "192.168.11.5", destination, from, to: "net1" }) === "reject",
    );
  const closed = ["172.30.0.3", "172.31.0.3", "172.29.0.15"];
  for (const [kind, metadata] of [["IpsecSite"], ["IpsecHost", { labels: {} }]]) {
    const next = history(t);
    for (const subnets of ["172.30.0.0/16, 172.31.0.0/24[tcp/80]", "172.30.0.0/61"]) {
      const site = next(settings, [sdewan(kind, "office", spec(subnets), metadata)]);
      t.like(site.problems[0], { code: metadata ? "purpose-unknown" : "value-invalid", severity: "error" });
      t.deepEqual([refused(site, "forward", "net3"), refused(site, "output")], [closed, closed], subnets);
    }
  }
  for (const slip of [{ remote_subent: "172.30.0.0/24" }, { remote_subnet: "172.30.0.3-172.30.0.9" }]) {
    const site = history(t)(settings, [sdewan("IpsecSite", "office", { remote: "172.30.0.1", Conections: [slip] })]);
    t.deepEqual(refused(site, "forward", "net3"), ["172.30.0.3"]);
  }
  const full = history(t)(settings, [sdewan("IpsecSite", "all", spec("0.0.0.0/0"))]);
  t.deepEqual(
    [refused(full, "forward", "net3"), refused(full, "output")],
    [[...closed, "172.29.0.21", "203.0.113.1"], ["172.29.0.15"]],
  );
});

test("a lease inside a slice leaves it running and closed, but for the WAN's own two addresses", (t) => {
  const settings = { ...plain, wans: { ...wans, net2: { nextHop: "10.1.0.1" } } };
  for (const lease of ["10.1.0.77/24", "10.1.0.77/8"]) {
    const site = history(t)(settings, red, { network: networkWith({ ...devices, eth0: [], net2: [lease] }) });
    t.deepEqual([site.problems, site.paths.length], [[], 4]);
    t.deepEqual(
      ["10.1.0.1", "10.1.0.5", "10.1.0.77", "10.1.32.5"].filter((address) => !isUnreachable(site, address)),
      ["10.1.0.1", "10.1.0.77"],
    );
  }
});

test("a prefix without some holes holds just the addresses that are in none of them", (t) => {
  const address = fc.nat(255).map((last) => `10.0.0.${last}`);
  const hole = fc.tuple(address, fc.integer({ min: 23, max: 32 })).map((parts) => parts.join("/"));
  const property = fc.property(fc.array(hole, { maxLength: 4 }), address, (holes, one) => {
    const holders = without("10.0.0.0/24", holes).filter((prefix) => contains(prefix, one));
    t.is(holders.length, holes.some((prefix) => contains(prefix, one)) ? 0 : 1);
  });
  fc.assert(property, runs(300));
});
