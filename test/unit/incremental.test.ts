import test from "ava";
import fc from "fast-check";
import { presumedHealth } from "../../cnf/tracking/monitor.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { resolveSite } from "../../gateway/site/site.ts";
import { noSiteMemory } from "../../gateway/store/memory.ts";
import { incremental, ResultCache } from "../../native/collections/incremental.ts";
import { changeBetween } from "../../native/converge/plan-change.ts";
import { nft } from "../../native/nftables/syntax.ts";
import { bravoResources, folderWith, networkWith } from "../support/offline.ts";
import { EditedSite, editSequences, siteDevices, siteOptions } from "../support/random-sites.ts";

const objects = await bravoResources();
const startMs = Date.now();
const dayMs = 86_400_000;

/** What a site depends on beside its files and resources. */
const surroundings = {
  down: fc.constantFrom("none", "none", "net0", "net2", "net3"),
  redAddress: fc.constantFrom("10.1.16.1/20", "10.1.16.2/20"),
  deadWan: fc.constantFrom("none", "net1"),
  takenMark: fc.constantFrom(0, 0, 0x100, 0x1_0000),
  // The certificates last 30 days.
  day: fc.constantFrom(0, 0, 25, 40),
};

function networkOf({ down, redAddress = siteDevices.net0[1] }) {
  const prefixes = Object.entries(siteDevices).map(([name, [, prefix]]) => [name, [prefix]]);
  const network = networkWith({ eth0: ["10.244.0.2/24"], ...Object.fromEntries(prefixes), net0: [redAddress] }, [
    { family: 4, device: "eth0", via: "10.244.0.1", metric: 0 },
  ]);
  Object.assign(network.devices.get(down) ?? {}, { up: false, carrier: false });
  return network;
}

/** Returns a function that resolves and plans one site's inputs again and again, with or without a cache. */
function passes(cache) {
  let memory = noSiteMemory;
  return (inputs, chosen) => {
    const { deadWan, takenMark: value, day = 0 } = chosen;
    const network = networkOf(chosen);
    const foreignRules = value ? [{ family: 4, priority: 9, text: "", mark: { value, mask: value } }] : [];
    const pass = () => {
      const site = resolveSite(inputs, { ...siteOptions, foreignRules }, network, memory, startMs + day * dayMs);
      memory = site.memory;
      return { site, plan: planSite(site, network, (wan) => presumedHealth(wan.device !== deadWan, wan.tracking)) };
    };
    return cache ? cache.during(pass) : pass();
  };
}

/** All of a value as JSON. nftables' syntax is its text. */
function asText(value) {
  return JSON.stringify(value, (_, part) => {
    if (part instanceof Map || part instanceof Set) return [...part];
    return part?.constructor?.name === "Syntax" ? part.toString() : part;
  });
}

test("after any edits, a pass that reuses results has the same site and plan as one that reuses none", (t) => {
  const folder = folderWith(t);
  const seen = { passes: 0, withPaths: 0, withProblems: 0 };
  const property = fc.property(editSequences(12, surroundings), (edits) => {
    const edited = new EditedSite(folder, objects);
    const [reusing, full] = [passes(new ResultCache()), passes()];
    for (const edit of edits) {
      const inputs = edited.edit(edit);
      const [one, other] = [reusing, full].map((pass) => pass(inputs, edited.chosen));
      for (const part of ["site", "plan"])
        for (const key of Object.keys(other[part]))
          if (asText(one[part][key]) !== asText(other[part][key])) throw new Error(`${part}.${key} differs`);
      seen.passes++;
      if (other.site.paths.length > 0 && inputs.problems.length === 0) seen.withPaths++;
      if (other.site.problems.some(({ message }) => message.includes("last good version"))) seen.withProblems++;
    }
  });
  fc.assert(property, {
    numRuns: Number(process.env.PROPERTY_RUNS ?? 30),
    seed: Number(process.env.PROPERTY_SEED ?? 1),
  });
  t.true(seen.withPaths > seen.passes / 3 && seen.withProblems > 0, JSON.stringify(seen));
});

test("an edit of a rule, a gateway or a QoS profile leaves the other fragments' objects as they were", (t) => {
  const edited = new EditedSite(folderWith(t), objects);
  const pass = passes(new ResultCache());
  const gateway = { gatewayProtocol: "UDP", ports: [0], secret: "good" };
  const rule = { policy: "policy0", proto: "tcp", dest_port: "80", sticky: "1" };
  let last = pass(
    edited.edit({
      ...{ redClient: gateway, redServer: gateway, blueClient: gateway, redConfig: {}, blueConfig: {} },
      ...{ rule0: rule, rule1: rule, policy0: { members: [{ network: "lte", metric: 1, weight: 1 }] } },
      ...{ net1: {}, net2: {} },
    }),
    {},
  );
  /** The chains of single paths, slices, WANs and rules that were planned anew, and the trees. */
  const replanned = (edit) => {
    const before = last.plan;
    last = pass(edited.edit(edit), {});
    const names = changeBetween(before.state, last.plan.state).after.chains.map(({ name }) => name.toString());
    const owners = names.flatMap((name) => /^(path|slice|wan_requests|sticky)_\d+/.exec(name)?.[0] ?? []);
    const trees = last.plan.trees.filter((tree) => !before.trees.includes(tree)).map(({ device }) => device);
    return [...new Set(owners), ...trees];
  };
  const pathOf = (gatewayName) => last.site.paths.find(({ gatewayKey }) => gatewayKey.endsWith(gatewayName));
  const [toAlpha, blue] = ["red-bravo-alpha", "blue-bravo-alpha"].map(pathOf);

  t.deepEqual(replanned({ rule1: { ...rule, dest_port: "81" } }), ["sticky_2"]);
  t.deepEqual(replanned({ redClient: { ...gateway, gatewayProtocol: "TCP" } }), [
    `path_${toAlpha.number}`,
    `slice_${toAlpha.slice.number}`,
    toAlpha.device,
  ]);
  t.deepEqual(replanned({ blueConfig: { bandwidthCeilingKbps: 30_000 } }), [
    `path_${blue.number}`,
    `slice_${blue.slice.number}`,
    ...["net1", "net2", blue.device],
  ]);
});

test("a result is reused only within a cache, and only for arguments that are equal in every way", (t) => {
  const wrap = incremental((value) => ({ value }));
  const isReused = (one, other) => {
    const cache = new ResultCache();
    return cache.during(() => wrap(one)) === cache.during(() => wrap(other));
  };
  const nested = () => ({ list: [1, { text: "a" }], map: new Map([["key", new Set([undefined])]]), rule: nft`drop` });
  t.true(isReused(nested(), nested()));
  t.not(wrap(1), wrap(1));
  const differing = [
    [{ a: 1 }, { a: 1, b: undefined }],
    [
      { a: 1, b: 1 },
      { b: 1, a: 1 },
    ],
    [[1], [1, undefined]],
    [[], {}],
    [new Map([["a", 1]]), new Map([["a", 2]])],
    [new Set([1, 2]), new Set([2, 1])],
    [new Date(1), new Date(2)],
    [() => 1, () => 1],
    [null, {}],
    [nft`accept`, nft`drop`],
  ];
  t.deepEqual(
    differing.filter(([one, other]) => isReused(one, other) || isReused(other, one)),
    [],
  );
});
