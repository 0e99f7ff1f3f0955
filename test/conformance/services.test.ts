// What is read and written for services by name, against other projects' own objects and CRDs.
import { isDeepStrictEqual } from "node:util";
import { kubeSliceExportStatus, mcsExportStatus } from "../../gateway/cluster/services/conditions.ts";
import { readKubeSliceExport } from "../../gateway/cluster/services/exports.ts";
import {
  kubeSliceImportStatus,
  mcsImportStatus,
  wantedKubeSliceImport,
  wantedMcsImport,
} from "../../gateway/cluster/services/import-objects.ts";
import { serviceKinds, trimMemberPod } from "../../gateway/cluster/services/kinds.ts";
import { writeNamespace } from "../../gateway/cluster/services/namespace-writer.ts";
import { hubKinds } from "../../gateway/hub/hub-source.ts";
import { exportConfigOf, exportNames, hubServiceId, readHubImport } from "../../gateway/hub/service-objects.ts";
import { ObjectWriter } from "../../gateway/kube/object-writer.ts";
import { ApiServer } from "../support/api-server.ts";
import { exportWith, http, offerFrom, resolve, scopeWith } from "../support/catalog.ts";
import { podOf } from "../support/exports.ts";
import { namespaceObject } from "../support/hub.ts";
import { newLab, readDocuments } from "../support/lab.ts";
import { siteFrom } from "../support/offline.ts";
import { labelsOfExport, mergeExports, upstreamWorkerRules } from "../support/service-controller.ts";
import { conformance, crdsIn, upstreamPath } from "../support/upstream.ts";

const dayTwo = (name) => readDocuments(upstreamPath(`kubeslice/day-two/${name}.yaml`));
const asJson = (value) => JSON.parse(JSON.stringify(value));
const scope = scopeWith({ namespaces: ["shop"], aliases: ["example.internal"] });

/** The ServiceExport for which upstream's worker would write that ServiceExportConfig, and what bravo makes of it. */
function exportLike({ spec: { serviceDiscoveryPorts, serviceDiscoveryEndpoints, aliases } }, serviceProtocol) {
  const ports = serviceDiscoveryPorts.map(({ port, ...rest }) => ({ ...rest, containerPort: port, serviceProtocol }));
  const spec = { slice: "red", selector: { matchLabels: { app: "web" } }, ports, aliases };
  const pods = serviceDiscoveryEndpoints.map(({ podName, nsmIp }) =>
    trimMemberPod(podOf(podName, "10.244.1.11", { labels: { app: "web", "kubeslice.io/nsmIP": nsmIp } }, "shop")),
  );
  const reading = readKubeSliceExport({ metadata: { name: "web", namespace: "shop" }, spec }, scope, pods);
  return { spec, reading, service: resolve({ scope, namespace: "shop", exported: reading.exported }).service };
}

conformance("our ServiceExportConfig is the one that upstream's controller took, name and labels too", (t) => {
  const [real] = dayTwo("serviceexport-and-imports");
  const { service } = exportLike(real, "http");
  const { metadata, spec } = asJson(exportConfigOf(service, service.placement, "bravo"));
  t.deepEqual([exportNames(service, "bravo")[0], spec], [real.metadata.name, real.spec]);
  t.like(metadata.labels, real.metadata.labels);
});

conformance("the controller's imports are read whole, and the exporter's own gives nothing", (t) => {
  const [, ...imports] = dayTwo("serviceexport-and-imports");
  const offer = {
    ports: [
      { ...http, port: 8080 },
      { ...http, name: "tcp-80" },
    ],
    endpoints: [{ address: "10.1.16.5", hostname: "web-0", ports: [8080, 8080] }],
    aliases: ["web.example.internal"],
  };
  t.deepEqual(
    imports.map((one) => [hubServiceId(one), readHubImport(one, one.metadata.labels["worker-cluster"])]),
    [{ bravo: offer }, {}, { bravo: offer }].map((offers) => ["red/shop/web", { offers, isWhole: true }]),
  );
});

conformance("the stand-in controller has the real one's Role, labels and imports", (t) => {
  const [exported, imported] = dayTwo("serviceexport-and-imports");
  const [{ rules }] = readDocuments(upstreamPath("kubeslice/hub-2025/role-worker.yaml"));
  t.deepEqual(upstreamWorkerRules, rules);
  t.deepEqual([labelsOfExport(exported), mergeExports([exported])], [exported.metadata.labels, imported.spec]);
  const [old] = readDocuments(upstreamPath("kubeslice/hub-2022/role-worker.yaml"));
  const verbsOn = (list) =>
    ["serviceexportconfigs", "workerserviceimports"].map(
      (kind) => list.find((one) => one.resources.includes(kind)).verbs,
    );
  t.deepEqual(verbsOn(old.rules), verbsOn(rules));
});

conformance("the controller's isolation profile is read, and the operator's NetworkPolicy is taken over", async (t) => {
  const [, config] = dayTwo("workersliceconfig-isolation");
  const [group] = siteFrom(t, { resources: [config], cluster: "alpha" }).namespaceGroups;
  t.like(group, { slice: "red", members: ["shop"], allowed: ["kube-system"], isIsolated: true });

  const left = dayTwo("upstream-worker-objects");
  const [namespace, policy] = ["Namespace", "NetworkPolicy"].map((kind) => left.find((one) => one.kind === kind));
  const calls = [];
  const writer = new ObjectWriter({ call: async (...call) => (calls.push(call), policy) });
  const job = {
    namespace,
    group,
    policies: [policy],
    cluster: "alpha",
    home: { namespace: "kubeslice-system" },
    mayUndo: () => true,
  };
  t.deepEqual((await writeNamespace(writer, job)).problems, []);
  t.deepEqual(
    calls.map(([method, path]) => `${method} ${path}`),
    ["PATCH /apis/networking.k8s.io/v1/namespaces/shop/networkpolicies/red-shop"],
  );
  const theirs = policy.spec.ingress[0].from.map(
    ({ namespaceSelector }) => namespaceSelector.matchLabels["kubeslice.io/namespace"] ?? "shop",
  );
  const { ingress, egress, policyTypes } = calls[0][2].spec;
  for (const [peer] of [ingress[0].from, egress[0].to])
    t.deepEqual(peer.namespaceSelector.matchExpressions[0].values, theirs.sort());
  t.deepEqual(policyTypes, policy.spec.policyTypes);
});

/** The paths of the fields that were sent and not kept. */
function prunedFrom(sent, kept, path = "") {
  if (sent === null || isDeepStrictEqual(sent, kept)) return [];
  if (typeof sent !== "object" || kept === undefined) return [path.slice(1)];
  return Object.entries(sent).flatMap(([key, value]) => prunedFrom(value, kept[key], `${path}.${key}`));
}

/** Writes objects as the daemon does, and notes in `pruned` what the server dropped. A second write must send nothing. */
function writerOn(t, api, prefix = "") {
  const writer = new ObjectWriter(api);
  const pruned = [];
  const renamed = (kind) => ({ ...kind, apiVersion: prefix + kind.apiVersion });
  const check = async (kind, fields, write, held) => {
    const object = await write(held);
    pruned.push(...prunedFrom(asJson(fields), object).map((path) => `${kind.kind} ${path}`));
    t.is(await write(object), object, `${kind.kind} is written once`);
    return object;
  };
  return {
    pruned,
    put: ({ kind, namespace = "shop", name, fields }) =>
      check(kind, fields, (held) => writer.put({ kind: renamed(kind), namespace, name, fields }, held)),
    report: (kind, object, status) =>
      check(kind, { status }, (held) => writer.patch(renamed(kind), held, "/status", { status }), object),
  };
}

function importOf(service) {
  const clusterIps = new Map([[`${service.name}-slice`, "10.96.0.7"]]);
  return { service, cluster: "bravo", podAddress: scope.podAddress, clusterIps };
}

async function checkKubeSlice(t, api, year) {
  // Each generation gets groups of its own, so that one server holds both.
  const prefix = `of${year}.`;
  const hubCrds = crdsIn(`kubeslice/crds-${year}`).filter(({ spec }) => spec.names.kind === "ServiceExportConfig");
  for (const { spec, ...crd } of [...hubCrds, ...crdsIn(`services/kubeslice-${year}`)])
    await api.create({
      ...crd,
      metadata: { name: `${spec.names.plural}.${prefix}${spec.group}` },
      spec: { ...spec, group: prefix + spec.group },
    });
  const { put, report, pruned } = writerOn(t, api, prefix);
  const { spec, reading, service } = exportLike(dayTwo("serviceexport-and-imports")[0], "HTTPS");
  const kind = serviceKinds.kubeSliceExport;
  const exported = await writerOn(t, api, prefix).put({ kind, name: "web", fields: { spec } });
  await report(kind, exported, kubeSliceExportStatus(exported, reading, service));
  await report(kind, await api.get(exported), kubeSliceExportStatus(exported, {}, undefined));
  const idle = resolve({ scope, namespace: "shop", name: "idle", exported: exportWith([]) }).service;
  for (const one of [service, idle]) {
    await put({ kind: hubKinds.serviceExport, name: one.name, fields: exportConfigOf(one, one.placement, "bravo") });
    const imported = await put(wantedKubeSliceImport(importOf(one)));
    await report(serviceKinds.kubeSliceImport, imported, kubeSliceImportStatus(importOf(one)));
  }
  return pruned.sort();
}

async function checkMcs(t, api) {
  await api.create(...crdsIn("services/mcs"));
  const { put, report, pruned } = writerOn(t, api);
  const traits = {
    isHeadless: false,
    affinitySeconds: 10,
    internalTrafficPolicy: "Local",
    trafficDistribution: "PreferClose",
    labels: { tier: "gold" },
    annotations: { note: "shared" },
  };
  const exports = {
    full: exportWith(["10.244.1.11"], { traits, createdMs: 1, ports: [{ ...http, appProtocol: "http" }] }),
    bare: exportWith([], { traits: { isHeadless: true }, createdMs: 1, ports: [] }),
  };
  const remote = [offerFrom("alpha", ["10.1.0.5"], { traits: { isHeadless: true }, ports: [] })];
  for (const [name, exported] of Object.entries(exports)) {
    const { service } = resolve({ scope, namespace: "shop", name, exported, remote });
    const imported = await put(wantedMcsImport(importOf(service), undefined));
    await report(serviceKinds.mcsImport, imported, mcsImportStatus(importOf(service), imported, 0));
    let object = await put({ kind: serviceKinds.mcsExport, name, fields: {} });
    for (const reading of [{ exported }, { fault: { reason: "NoService", message: "There is none." } }])
      object = await report(serviceKinds.mcsExport, object, mcsExportStatus(object, reading, service, 0));
  }
  return pruned;
}

conformance("all that is written fits the real CRDs, and what those of 2022 prune is not sent again", async (t) => {
  const api = await ApiServer.start(newLab(t));
  await api.create(namespaceObject("shop"));
  const [old, current, mcs] = await Promise.all([
    checkKubeSlice(t, api, "2022"),
    checkKubeSlice(t, api, "2025"),
    checkMcs(t, api),
  ]);
  t.deepEqual([current, mcs], [[], []]);
  t.deepEqual(old, [
    "ServiceExportConfig spec.aliases",
    "ServiceExportConfig spec.serviceDiscoveryPorts.0.servicePort",
    "ServiceExportConfig spec.serviceDiscoveryPorts.0.serviceProtocol",
    "ServiceImport spec.aliases",
  ]);
});
