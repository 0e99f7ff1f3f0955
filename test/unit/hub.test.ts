import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import test from "ava";
import { hubLeftovers } from "../../gateway/doctor/hub-leftovers.ts";
import { admitCluster } from "../../gateway/hub/admission.ts";
import { onboardedNamespaces } from "../../gateway/hub/namespaces.ts";
import { clusterOfCredentials, registrationProblems } from "../../gateway/hub/registration.ts";
import { endsOfEntry, entriesToDrop } from "../../gateway/hub/stale-entries.ts";
import { Takeover } from "../../gateway/hub/takeover.ts";
import { fromHubSecret } from "../../gateway/kube/credentials.ts";
import { siteFrom } from "../support/offline.ts";

const named = (name, more) => ({ metadata: { name, ...more } });

test("a rotation's entry is a cluster's only if its name cannot as well be another's", (t) => {
  const owner = (name, clusters, others = []) => {
    const currentRotationState = Object.fromEntries([name, ...others].map((key) => [key, {}]));
    return endsOfEntry({ spec: { sliceName: "red", clusters }, status: { currentRotationState } }, name)?.cluster;
  };
  t.is(owner("red-edge-cloud", []), "edge");
  t.is(owner("red-edge-shop-1", ["edge"]), "edge");
  t.is(owner("red-edge-2-cloud", ["cloud"]), "edge-2");
  t.is(owner("red-edge-2-cloud", ["edge", "cloud"], ["red-cloud-edge-2"]), "edge-2");
  t.is(owner("red-edge-old-cloud", ["edge", "cloud"], ["red-old-cloud-edge"]), "edge");
  t.is(owner("red-edge-2-cloud", ["edge", "cloud"]), undefined);
  t.is(owner("blue-edge-cloud", ["edge"]), undefined);
});

test("a cluster drops its stale entries, and those of a former peer that would refuse the next rotation", (t) => {
  const statuses = {
    "red-alpha-bravo": "IN_PROGRESS",
    "red-bravo-alpha": "IN_PROGRESS",
    "red-alpha-charlie": "COMPLETE",
    "red-charlie-alpha": "IN_PROGRESS",
    "red-charlie-bravo": "ERROR",
    "red-delta-alpha": "COMPLETE",
  };
  const currentRotationState = Object.fromEntries(Object.entries(statuses).map(([name, status]) => [name, { status }]));
  const dropped = (clusterGatewayMapping) =>
    entriesToDrop({ spec: { sliceName: "red", clusterGatewayMapping }, status: { currentRotationState } }, "alpha");
  t.deepEqual(dropped({ alpha: ["red-alpha-bravo"], bravo: ["red-bravo-alpha"] }), [
    "red-alpha-charlie",
    "red-charlie-alpha",
  ]);
  t.deepEqual(dropped(undefined), []);
});

test("a name that the hub does not know is a problem, with a controller or without", (t) => {
  const found = (registry) =>
    registrationProblems({ cluster: "alpha", namespace: "demo", served: [], ...registry }).map(({ code }) => code);
  t.deepEqual(found({ clusters: [named("alpha")], issuedTo: "alpha" }), []);
  t.deepEqual(found({ clusters: [] }), ["cluster-unregistered"]);
  t.deepEqual(found({ clusters: [named("bravo")], served: ["alpha"] }), ["cluster-unregistered"]);
  t.deepEqual(found({ clusters: [named("alpha", { deletionTimestamp: "2026-01-01T00:00:00Z" })] }), [
    "cluster-unregistered",
  ]);
  t.deepEqual(found({ clusters: [named("alpha")], issuedTo: "bravo" }), ["cluster-mismatch"]);
  t.deepEqual([found({}), found({ served: ["alpha"] }), found({ clusters: [], served: ["alpha"] })], [[], [], []]);
  t.deepEqual(found({ served: ["bravo"] }), ["cluster-unknown"]);
});

test("the credentials' cluster comes from the Secret, or from the account in its token", (t) => {
  const issuedTo = (keys) => {
    const folder = mkdtempSync(join(process.env.TEST_RUN_FOLDER, "credentials-"));
    for (const [key, text] of Object.entries({ endpoint: "hub.test", "ca.crt": "", ...keys }))
      writeFileSync(join(folder, key), text);
    return clusterOfCredentials(fromHubSecret(folder), folder);
  };
  const tokenOf = (account) =>
    `e30.${Buffer.from(JSON.stringify({ sub: `system:serviceaccount:demo:${account}` })).toString("base64url")}.c2ln`;
  t.is(issuedTo({ token: "opaque", clusterName: "alpha\r\n" }), "alpha");
  t.is(issuedTo({ token: tokenOf("kubeslice-rbac-worker-edge-2") }), "edge-2");
  t.deepEqual([{ token: tokenOf("fleet") }, { token: "opaque" }, {}].map(issuedTo), [undefined, undefined, undefined]);
});

test("a controller's list of namespaces bounds the report, also where this cluster's are not known", (t) => {
  const labelled = ["shop", "depot"].map((name) => named(name, { labels: { "kubeslice.io/slice": "red" } }));
  const status = { onboardedAppNamespaces: [{ name: "depot" }, { name: "shop" }] };
  const config = (namespaceIsolationProfile) => ({
    ...named("red-alpha"),
    spec: { sliceName: "red", namespaceIsolationProfile },
    status,
  });
  t.deepEqual(onboardedNamespaces(config(undefined), labelled), status.onboardedAppNamespaces);
  t.deepEqual(onboardedNamespaces(config({}), labelled), []);
  t.deepEqual(onboardedNamespaces(config({ applicationNamespaces: ["shop"] }), undefined), [{ name: "shop" }]);
  t.is(onboardedNamespaces(config({ applicationNamespaces: ["shop", "depot"] }), undefined), undefined);
});

test("doctor names the gateways of a rotation that has stalled, and gives a new one time", (t) => {
  const [before, createdAt] = ["2026-01-01T00:00:00Z", "2026-02-01T00:00:00Z"];
  const currentRotationState = {
    "red-alpha-bravo": { status: "COMPLETE", lastUpdatedTimestamp: createdAt },
    "red-alpha-charlie": { status: "SECRET_UPDATED", lastUpdatedTimestamp: before },
    "red-charlie-alpha": { status: "COMPLETE", lastUpdatedTimestamp: before },
  };
  const rotation = [
    { ...named("red"), spec: { certificateCreationTime: createdAt }, status: { currentRotationState } },
  ];
  const after = (minutes) => hubLeftovers({ rotation }, "alpha", Date.parse(createdAt) + minutes * 60_000);
  t.deepEqual(after(5), []);
  t.regex(after(60)[0].message, /not finished for red-alpha-charlie, red-charlie-alpha\./);
});

test("an export of the operator's is deleted only once it has been known to be unused for ten minutes", (t) => {
  const minute = 60_000;
  const spec = { sliceName: "red", sourceCluster: "alpha", serviceName: "web", serviceNamespace: "shop" };
  const objects = {
    config: [
      {
        ...named("red-alpha"),
        spec: { sliceName: "red", namespaceIsolationProfile: { applicationNamespaces: ["shop"] } },
      },
    ],
    serviceExport: [
      {
        ...named("web-shop-alpha", { uid: "1" }),
        spec: { ...spec, serviceDiscoveryEndpoints: [{ nsmIp: "10.1.0.9" }] },
      },
    ],
  };
  const hub = { namespace: "demo", isSynced: true, collections: {}, own: (kind) => objects[kind] ?? [] };
  const snapshot = (appPods, expose) => ({
    inputs: { settings: { slices: new Map([["red", { expose }]]) } },
    status: { slices: [{ name: "red", appPods }] },
  });
  const served = [{ address: "10.1.0.9" }];
  const deletedAt = (local, rounds) => {
    let isDeleted = false;
    const takeover = new Takeover(hub, local, { send: () => (isDeleted = true) }, () => undefined);
    return rounds.find(([minutes, appPods = [], expose = []]) => {
      takeover.round(snapshot(appPods, expose), minutes * minute);
      return isDeleted;
    })?.[0];
  };
  const knowing = { knowsPods: true };
  t.is(deletedAt(knowing, [[0], [9], [10]]), 10);
  t.is(deletedAt(knowing, [[0], [9, served], [10], [19, [], served], [20], [29], [30]]), 30);
  for (const local of [undefined, { knowsPods: false }]) t.is(deletedAt(local, [[0], [60]]), undefined);
});

test("a cluster that finds no address of its own is admitted by the admin's, and is a problem without one", (t) => {
  const site = siteFrom(t, {});
  const snapshot = {
    site,
    network: site.inventory.network,
    inputs: { settings: { advertise: [], clusterSubnets: [] } },
  };
  const admit = (spec) => {
    const written = [];
    const hub = { cluster: "alpha", namespace: "demo", collections: {}, object: () => ({ ...named("alpha"), spec }) };
    const publisher = { stamp: () => "now", patch: (...args) => void written.push(args.at(-1).status) };
    const problems = admitCluster(snapshot, hub, undefined, publisher);
    return [problems.map(({ code }) => code), written.map((status) => [status.registrationStatus, status.nodeIPs])];
  };
  t.deepEqual(admit({}), [["address-unknown"], []]);
  t.deepEqual(admit({ nodeIPs: ["192.0.2.1"] }), [[], [["Registered", undefined]]]);
});
