// What keeps a slice's namespaces apart when inputs go wrong. test/cluster/services.test.ts looks at the wire.
import test from "ava";
import { wantedPolicy } from "../../gateway/cluster/services/namespace-writer.ts";
import { siteCodec } from "../../gateway/store/site.ts";
import { bravoResources, siteFrom } from "../support/offline.ts";

const isolated = { isolationEnabled: true, applicationNamespaces: ["retail"] };

/** Resolves to a function that gives the slice's group for each next WorkerSliceConfig, with a restart between. */
async function history(t) {
  const { config, client, clientSecret } = await bravoResources();
  let memory;
  return (spec, gateway = [client, clientSecret]) => {
    const configs = spec ? [{ ...config, spec: { ...config.spec, ...spec } }] : [];
    const site = siteFrom(t, { resources: [...configs, ...gateway], cluster: "bravo", memory });
    memory = siteCodec.schema.parse(JSON.parse(JSON.stringify(siteCodec.serialise(site.memory))));
    return { ...site.namespaceGroups[0], codes: site.problems.map(({ code }) => code) };
  };
}

test("isolation ends only when a config says false", async (t) => {
  const next = await history(t);
  t.like(next({ namespaceIsolationProfile: isolated }), { isIsolated: true, members: ["retail"], isPartial: false });
  const removed = next({ namespaceIsolationProfile: { applicationNamespaces: ["retail"] } });
  t.deepEqual([removed.isIsolated, removed.codes.includes("isolation-removed")], [true, true]);
  t.like(next(undefined), { isIsolated: true, members: [], isPartial: true });
  t.like(next(undefined, []), { slice: undefined });
  t.like(next(undefined), { isIsolated: true }, "the gateway has returned before its config");
  t.like(next({ namespaceIsolationProfile: { isolationEnabled: false } }), { isIsolated: false, isPartial: false });
});

test("a first config with a slip in it still isolates", async (t) => {
  const elsewhere = { namespaceIsolationProfile: isolated, qosProfileDetails: { dscpClass: "AF99" } };
  t.like((await history(t))(elsewhere), { isIsolated: true, members: ["retail"] });
  const inProfile = { namespaceIsolationProfile: { ...isolated, isolationEnabled: "ture" } };
  t.like((await history(t))(inProfile), { isIsolated: true, members: [], isPartial: true });
  t.like((await history(t))({ qosProfileDetails: { dscpClass: "AF99" } }), { isIsolated: false });
});

test("the policy of the gateway's own namespace leaves its pod out", (t) => {
  const group = { slice: "red", members: ["retail", "edge"], allowed: [] };
  const home = { namespace: "edge", label: ["app", "gateway"] };
  const selectorIn = (namespace) => wantedPolicy(group, namespace, "bravo", home).fields.spec.podSelector;
  t.deepEqual(selectorIn("edge").matchExpressions, [{ key: "app", operator: "NotIn", values: ["gateway"] }]);
  t.is(selectorIn("retail").matchExpressions, null);
});
