// Two clusters with no hub, each with a real API server. A site's node has its pods' addresses. The tests share them,
// and run in order. The first ones are the required cases of the Multi-Cluster Services conformance suite.
import { rmSync } from "node:fs";
import { join } from "node:path";
import ava from "ava";
import { Lab } from "../../deploy/lab/lab.ts";
import { buildTwoSites, untilPaired } from "../../deploy/lab/topology.ts";
import { connect, pings, serve, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { toolsEnv } from "../support/api-server.ts";
import { explain, setOptions, writeOptions } from "../support/chain.ts";
import { openCrd } from "../support/controller.ts";
import {
  behindService,
  callService,
  conditionsOf,
  endpointSliceOf,
  endpointSlicesWith,
  endpointsIn,
  exportOf,
  importOf,
  kubeSlice,
  objectOf,
  podOf,
  serviceOf,
  untilGone,
} from "../support/exports.ts";
import { udpFlow } from "../support/flows.ts";
import { namespaceObject, startHub } from "../support/hub.ts";
import { afterPass, codes, hasProblem, readDocuments } from "../support/lab.ts";
import { askerAt, serviceAt } from "../support/names.ts";
import { pairOnce } from "../support/pair-once.ts";
import test from "../support/serial.ts";

const http = { name: "http", protocol: "TCP", port: 80 };
const pods = { alpha: ["10.244.0.11", "10.244.0.12"], bravo: ["10.244.1.11", "10.244.1.12"] };
const namespaces = ["retail"];
const fullName = (name) => `${name}.retail.svc.clusterset.local`;
let lab, alpha, bravo, both;

const startDaemon = (site, flags = site.localFlags) => site.start([...flags, "--release", "slicegate"]);
const podAt = (site) => askerAt(site.node.host, site.addresses.cluster);
const appAt = (site) => askerAt(site.app.host, site.addresses.slice);
const untilImported = (site, name, holds = () => true) =>
  site.api.until(
    `the import ${name}`,
    importOf(name),
    (found) => conditionsOf(found).Ready === "True Ready" && holds(found),
  );
const untilCondition = (site, name, type, wanted) =>
  site.api.until(`${type} to be ${wanted}`, exportOf(name), (found) => conditionsOf(found)[type] === wanted);

/** Exports a Service whose pods say their own address on port 8080. */
function exportAt(site, name, spec = {}, { endpoints = pods[site.name].slice(0, 1), ...more } = {}) {
  const { ports = [http] } = spec;
  const slice = endpointSliceOf(
    name,
    ports.map((port) => ({ ...port, port: 8080 })),
    endpoints,
  );
  return site.api.create(serviceOf(name, { ports, ...spec }), slice, exportOf(name, more));
}

/** Ages are in whole seconds, and this one must be the younger. */
async function exportLaterAt(site, name, ...rest) {
  const { metadata } = await alpha.api.get(exportOf(name));
  await until("the next second", () => Date.now() >= Date.parse(metadata.creationTimestamp) + 1000);
  await exportAt(site, name, ...rest);
}

/** Resolves the name as a pod, and calls it until `answer` comes. */
async function untilPodGets(site, name, answer, port = 80) {
  return until(`${name} to lead to ${answer}`, async () => {
    const [clusterIp] = await podAt(site).untilAddresses(fullName(name));
    return (await callService(site.api, site.node.host, clusterIp, port)) === answer;
  });
}

ava.before(async () => {
  lab = new Lab();
  ({ alpha, bravo } = await buildTwoSites(lab, [], {}, pairOnce));
  both = [alpha, bravo];
  const crds = [
    ...readDocuments("deploy/crds/services.yaml"),
    ...["ServiceExport", "ServiceImport"].map((kind) => openCrd(kubeSlice, kind)),
  ];
  await Promise.all(
    both.map(async (site) => {
      Object.assign(site, await startHub(lab, [site], { crds, name: `${site.name}-api` }));
      await site.api.create(namespaceObject("retail"), namespaceObject("other"));
      await site.node.host.ip(...pods[site.name].map((address) => `address add ${address}/24 dev eth0`));
      await serve(site.node.host, 8080, "echo $SOCAT_SOCKADDR");
      writeOptions(site, { namespaces });
    }),
  );
  for (const site of both) await startDaemon(site);
  await untilPaired(...both);
});
ava.after.always(() => lab.close());

test("a Service is reachable from another cluster only while it is exported, and its import is as it is", async (t) => {
  const spec = {
    ports: [
      { ...http, appProtocol: "http" },
      { name: "log", protocol: "UDP", port: 514 },
    ],
    sessionAffinity: "ClientIP",
    sessionAffinityConfig: { clientIP: { timeoutSeconds: 10 } },
    internalTrafficPolicy: "Cluster",
    trafficDistribution: "PreferClose",
  };
  const metadata = { labels: { unshared: "yes" } };
  const slice = endpointSliceOf("hello", [{ ...http, port: 8080 }], pods.alpha.slice(0, 1));
  await alpha.api.create(
    { ...serviceOf("hello", spec), metadata: { ...serviceOf("hello").metadata, ...metadata } },
    slice,
  );
  await exportAt(alpha, "witness");
  await untilPodGets(bravo, "witness", pods.alpha[0]);
  t.is((await podAt(bravo).ask(fullName("hello"))).status, "NXDOMAIN");
  await t.throwsAsync(bravo.api.get(importOf("hello")), { message: /NotFound/ });

  const exported = {
    exportedLabels: { tier: "gold", "kubernetes.io/service-name": "taken" },
    exportedAnnotations: { note: "shared" },
  };
  await alpha.api.create(exportOf("hello", { spec: exported }));
  const ready = await untilCondition(alpha, "hello", "Ready", "True Exported");
  t.deepEqual(conditionsOf(ready), { Valid: "True Valid", Ready: "True Exported", Conflict: "False NoConflicts" });
  for (const site of both) {
    const found = await untilImported(site, "hello");
    const { clusterIP } = (await site.api.get(serviceOf("hello-slice"))).spec;
    t.deepEqual(found.spec, { ...spec, type: "ClusterSetIP", ips: [clusterIP], ipFamilies: ["IPv4"] });
    t.like(found, {
      metadata: {
        labels: { tier: "gold", unshared: undefined, "kubernetes.io/service-name": undefined },
        annotations: { note: "shared" },
      },
    });
    t.deepEqual(found.status.clusters, [{ cluster: "alpha" }]);
    t.deepEqual(await podAt(site).untilAddresses(fullName("hello")), [clusterIP]);
    t.deepEqual((await podAt(site).ask(`_log._udp.${fullName("hello")}`, "SRV")).answers, [
      `0 1 514 ${fullName("hello")}.`,
    ]);
    t.is(await callService(site.api, site.node.host, clusterIP, 80), pods.alpha[0]);
    const [listed] = await endpointSlicesWith(site.api, "multicluster.kubernetes.io/service-name=hello");
    t.like(listed.metadata.labels, {
      "multicluster.kubernetes.io/source-cluster": "alpha",
      "endpointslice.kubernetes.io/managed-by": "slicegate",
    });
  }
  await alpha.api.patch(exportOf("hello"), { spec: { exportedLabels: null } });
  await untilImported(bravo, "hello", ({ metadata }) => !metadata.labels.tier);

  const [address] = await appAt(bravo).untilAddresses(fullName("hello"));
  t.is(await connect(bravo.app.host, address, 80), pods.alpha[0]);
  await alpha.api.delete(exportOf("hello"));
  for (const { api } of both) {
    await Promise.all([untilGone(api, importOf("hello")), untilGone(api, serviceOf("hello-slice"))]);
    t.deepEqual(await endpointSlicesWith(api, "slicegate/import=hello"), []);
  }
  t.falsy(await connect(bravo.app.host, address, 80));
  t.deepEqual((await Promise.all(both.map((site) => site.status()))).flatMap(codes), []);
});

test("an import lasts while any cluster exports it, has the union of the ports, and prefers its own cluster", async (t) => {
  const [admin, sctp] = [
    { name: "admin", protocol: "TCP", port: 81 },
    { name: "signal", protocol: "SCTP", port: 142 },
  ];
  await exportAt(alpha, "union", { ports: [http, admin] });
  await exportLaterAt(bravo, "union", { ports: [http, sctp] });
  await Promise.all(both.map((site) => untilCondition(site, "union", "Conflict", "True PortConflict")));
  const { spec } = await untilImported(bravo, "union", ({ status }) => status.clusters.length === 2);
  t.deepEqual(spec.ports, [http, admin, sctp]);
  await Promise.all([untilPodGets(alpha, "union", pods.alpha[0]), untilPodGets(bravo, "union", pods.bravo[0])]);
  await untilPodGets(bravo, "union", pods.alpha[0], 81);

  await alpha.api.delete(exportOf("union"));
  await untilCondition(bravo, "union", "Conflict", "False NoConflicts");
  await untilPodGets(alpha, "union", pods.bravo[0]);
  t.deepEqual((await bravo.api.get(importOf("union"))).spec.ips, spec.ips);
  await bravo.api.delete(exportOf("union"));
  await Promise.all(both.map(({ api }) => untilGone(api, importOf("union"))));
});

test("the oldest export wins a conflict of ports or of type, and both are told", async (t) => {
  await exportAt(alpha, "rival");
  await exportLaterAt(bravo, "rival", { ports: [{ ...http, port: 81 }], clusterIP: "None" });
  for (const site of both) {
    await untilCondition(site, "rival", "Conflict", "True PortConflict,TypeConflict");
    const { spec } = await untilImported(site, "rival", ({ spec, status }) => status.clusters.length === 2 && spec.ips);
    t.deepEqual([spec.type, spec.ports], ["ClusterSetIP", [http]]);
  }
  await alpha.api.delete(exportOf("rival"));
  await alpha.api.until("it to be headless", serviceOf("rival-slice"), ({ spec }) => spec.clusterIP === "None");
  await bravo.api.delete(exportOf("rival"));
});

test("an export with no Service, of an ExternalName, or outside the slice's namespaces is not valid", async (t) => {
  const foreign = {
    type: "Valid",
    status: "True",
    reason: "Valid",
    message: "by another",
    lastTransitionTime: "2026-01-01T00:00:00Z",
  };
  const refused = [exportOf("lonely"), exportOf("outside"), exportOf("stranger", {}, "other")];
  await alpha.api.create(
    serviceOf("outside", { type: "ExternalName", externalName: "db.example" }),
    serviceOf("stranger", { ports: [http] }, "other"),
    ...refused,
  );
  const reasons = refused.map(
    async (one) => conditionsOf(await alpha.api.until("its conditions", one, ({ status }) => status)).Valid,
  );
  t.deepEqual(await Promise.all(reasons), ["False NoService", "False InvalidServiceType", "False NotInSlice"]);
  t.deepEqual(codes(await alpha.status()), ["export-refused", "export-refused", "export-refused"]);
  t.deepEqual(
    (await alpha.get("/v1/services")).services.filter(({ name }) => /lonely|outside|stranger/.test(name)),
    [],
  );

  await alpha.api.patch(refused[2], { status: { conditions: [foreign] } }, "/status");
  await Promise.all(refused.slice(0, 2).map((one) => alpha.api.delete(one)));
  await alpha.until("it leaves another implementation's export alone", ({ problems }) => problems.length === 0);
  t.deepEqual((await alpha.api.get(refused[2])).status.conditions, [foreign]);
});

test("a headless Service has no address, and a name for each ready pod", async (t) => {
  const endpoints = [
    { address: pods.alpha[0], hostname: "db-0" },
    { address: pods.alpha[1], hostname: "db-1", ready: false },
  ];
  await exportAt(alpha, "db", { clusterIP: "None" }, { endpoints });
  for (const site of both) t.like((await untilImported(site, "db")).spec, { type: "Headless", ips: undefined });
  await untilPodGets(bravo, "db-0.alpha.db", pods.alpha[0], 8080);
  await appAt(bravo).untilAnswered(fullName("db-0.alpha.db"), 8080, pods.alpha[0]);
  t.is((await podAt(bravo).ask(fullName("db-1.alpha.db"))).status, "NXDOMAIN");
  t.deepEqual(
    await podAt(alpha).untilAddresses(fullName("db")),
    [pods.alpha[0]],
    "its own cluster calls the pod itself",
  );

  const slice = endpointSliceOf("db", [], []);
  await alpha.api.patch(slice, { endpoints: endpointsIn([endpoints[0], { ...endpoints[1], ready: true }]) });
  await untilPodGets(bravo, "db-1.alpha.db", pods.alpha[1], 8080);
  const addresses = await podAt(bravo).untilAddresses(fullName("db"), 2);
  t.deepEqual(
    (await podAt(bravo).ask(`_http._tcp.${fullName("db")}`, "SRV")).answers,
    ["db-0", "db-1"].map((pod) => `0 1 8080 ${fullName(`${pod}.alpha.db`)}.`),
  );
  const listed = await until("what CoreDNS would answer from", async () => {
    const [found] = await endpointSlicesWith(bravo.api, "multicluster.kubernetes.io/service-name=db");
    return found.endpoints.length === 2 && found.endpoints;
  });
  t.deepEqual(
    [listed.map(({ hostname }) => hostname), listed.flatMap((one) => one.addresses).sort()],
    [["db-0", "db-1"], addresses],
  );

  await alpha.api.patch(slice, { endpoints: [] });
  await until("the name to go", async () => (await podAt(bravo).ask(fullName("db"))).status === "NXDOMAIN");
  await alpha.api.delete(exportOf("db"));
  await Promise.all(both.map(({ api }) => untilGone(api, importOf("db"))));
});

test("only ready endpoints get calls, a UDP flow follows them, and none of that starts a pass", async (t) => {
  const log = { name: "log", protocol: "UDP", port: 514 };
  await exportAt(alpha, "churn", { ports: [http, log] }, { endpoints: pods.alpha });
  await untilPodGets(bravo, "churn", pods.alpha[0]);
  await untilPodGets(bravo, "churn", pods.alpha[1]);
  const [clusterIp] = await podAt(bravo).untilAddresses(fullName("churn"));
  const setReady = (ready) =>
    alpha.api.patch(endpointSliceOf("churn", [], []), {
      endpoints: endpointsIn(pods.alpha.map((address) => ({ address, ready: address === ready }))),
    });
  const dialled = await behindService(bravo.api, clusterIp, 80);
  const allGet = async (answer) =>
    (await Promise.all(Array.from({ length: 8 }, () => connect(bravo.node.host, ...dialled)))).every(
      (said) => said === answer,
    );
  const passes = async () => (await Promise.all(both.map((site) => site.status()))).map(({ kernel }) => kernel.passes);

  await Promise.all(both.map(afterPass));
  const before = await passes();
  for (const address of [1, 0, 1, 0, 1, 0].map((index) => pods.alpha[index])) {
    await setReady(address);
    await until(`only ${address} to answer`, () => allGet(address));
  }
  // One may be the periodic pass, or the last of `afterPass`.
  t.true((await passes()).every((count, index) => count - before[index] <= 2));

  const to = (address) => ({ host: alpha.node.host, address, port: 8080 });
  const flow = await udpFlow(
    bravo.node.host,
    { ...to(pods.alpha[0]), dialled: await behindService(bravo.api, clusterIp, 514, "UDP") },
    { intervalMs: 10, lingerMs: 0 },
  );
  const second = alpha.node.host.start(["socat", "-u", `UDP-RECV:8080,bind=${pods.alpha[1]}`, "-"]);
  await setReady(pods.alpha[1]);
  await second.prints(/\d+/);
  await Promise.all([flow.stop(), second.stop()]);
});

test("a KubeSlice export selects pods: one with a slice address goes as it is, and an alias needs the admin's leave", async (t) => {
  await serve(alpha.app.host, 8080, "echo attached");
  const labels = { app: "till" };
  const spec = {
    slice: "red",
    selector: { matchLabels: labels },
    ports: [{ name: "http", containerPort: 8080 }],
    aliases: ["till.shop.internal", "hello.retail.svc.slice.local"],
  };
  const exported = objectOf(kubeSlice, "ServiceExport", "till", { spec });
  const attached = podOf("till-a", "10.244.0.50", { labels: { ...labels, "kubeslice.io/nsmIP": alpha.app.address } });
  await alpha.api.create(attached, podOf("till-b", pods.alpha[1], { labels, ready: false }), exported);
  const name = "till.retail.svc.slice.local";
  t.deepEqual(await appAt(bravo).untilAddresses(name), [alpha.app.address]);
  t.deepEqual((await appAt(bravo).ask(`till-a.alpha.${name}`)).answers, [alpha.app.address]);
  await untilPodGets(bravo, "till", "attached", 8080);
  const { status } = await alpha.api.until("its status", exported, (found) => found.status?.availableEndpoints === 1);
  t.like(status, {
    exportStatus: "READY",
    dnsName: name,
    exposedPorts: "8080/TCP",
    pods: [{ name: "till-a", nsmIp: alpha.app.address }],
  });
  const imported = await bravo.api.until(
    "KubeSlice's kind of import",
    objectOf(kubeSlice, "ServiceImport", "till"),
    (found) => found.status,
  );
  t.like(imported, {
    spec: { slice: "red", dnsName: name },
    status: { endpoints: [{ ip: alpha.app.address, clusterId: "alpha", port: 8080 }] },
  });

  t.is((await appAt(bravo).ask("till.shop.internal")).status, "REFUSED");
  t.deepEqual(codes(await bravo.status()), ["alias-refused"]);
  await setOptions(bravo, { namespaces, aliases: ["shop.internal", "slice.local"] });
  t.deepEqual((await appAt(bravo).ask("till.shop.internal")).answers, [alpha.app.address]);
  t.is((await appAt(bravo).ask("hello.retail.svc.slice.local")).status, "NXDOMAIN");

  await alpha.api.delete(attached);
  await alpha.api.patch(podOf("till-b"), { status: podOf("till-b", pods.alpha[1]).status }, "/status");
  await appAt(bravo).untilAnswered(name, 8080, pods.alpha[1]);
});

test("the command that `dns` prints adds one block to CoreDNS's file, however often it is run", async (t) => {
  const { api } = bravo;
  const corefile = objectOf(
    "v1",
    "ConfigMap",
    "coredns",
    { data: { Corefile: ".:53 {\n    kubernetes cluster.local\n}\n", other: "kept" } },
    "kube-system",
  );
  await api.create(corefile, serviceOf("slicegate-dns", { clusterIP: "10.96.0.53", ports: [{ port: 53 }] }, "default"));
  const env = { ...toolsEnv, HOME: api.folder, KUBECONFIG: api.kubeconfig("admin", { token: "admin-token" }) };
  const print = (...flags) => bravo.cli("dns", "--release", "slicegate", "--namespace", "default", ...flags).succeeds();
  const script = await print();
  await api.host.start(["sh", "-ec", script + script + (await print("--custom"))], { env }).succeeds();
  const block =
    "# slicegate begins\nslice.local:53 clusterset.local:53 till.shop.internal:53 {\n    errors\n    forward . 10.96.0.53\n}\n# slicegate ends\n";
  t.deepEqual((await api.get(corefile)).data, { Corefile: corefile.data.Corefile + block, other: "kept" });
  t.deepEqual((await api.get(objectOf("v1", "ConfigMap", "coredns-custom", {}, "kube-system"))).data, {
    "slicegate.server": `\n${block}`,
  });
  await alpha.api.delete(objectOf(kubeSlice, "ServiceExport", "till"));
});

test("an import overwrites nothing that is not ours, and puts back what is", async (t) => {
  const theirs = serviceOf("taken-slice", { ports: [{ port: 99 }], selector: { app: "theirs" } });
  await bravo.api.create(theirs);
  const { metadata } = await bravo.api.get(theirs);
  await exportAt(alpha, "taken");
  const { problems } = await bravo.until("the name is taken", hasProblem("import-refused"));
  t.like(
    problems.find(({ code }) => code === "import-refused"),
    { object: "Service/taken-slice", namespace: "retail" },
  );
  t.is((await bravo.api.get(theirs)).metadata.resourceVersion, metadata.resourceVersion);
  t.deepEqual(await endpointSlicesWith(bravo.api, "kubernetes.io/service-name=taken-slice"), []);
  await alpha.api.delete(exportOf("taken"));
  await untilGone(bravo.api, importOf("taken"));
  t.truthy(await bravo.api.get(theirs));

  await bravo.api.delete(objectOf("discovery.k8s.io/v1", "EndpointSlice", "witness-slice"));
  await untilPodGets(bravo, "witness", pods.alpha[0]);
});

test("with isolation, only pods of the slice's namespaces and of the allowed ones pass the gateway", async (t) => {
  const { api } = bravo;
  const [member, stranger] = pods.bravo;
  await serve(alpha.app.host, 5432, "echo db");
  const reach = [{ service: "db", port: 5432, to: `${alpha.app.address}:5432` }];
  await api.create(
    podOf("member", member),
    podOf("stranger", stranger, { labels: { "kubeslice.io/nsmIP": bravo.app.address } }, "other"),
  );
  const [clusterIp] = await podAt(bravo).untilAddresses(fullName("witness"));
  const imported = await behindService(api, clusterIp, 80);
  await setOptions(bravo, { namespaces, reach });
  const reached = [bravo.addresses.cluster, (await bravo.status()).slices[0].reach[0].podPort];
  const passesFrom = async (source) => {
    const calls = [imported, reached].map(([address, port]) =>
      bravo.node.host
        .start(["socat", "-u", `TCP:${address}:${port},bind=${source},connect-timeout=1`, "-"])
        .ended.then((status) => status === 0),
    );
    const answered = podAt(bravo)
      .ask(fullName("witness"), "A", "-b", source)
      .then(({ status }) => status === "NOERROR");
    return Promise.all([...calls, answered]);
  };
  t.deepEqual([await passesFrom(stranger), await pings(bravo.app.host, alpha.app.address)], [[true, true, true], true]);

  await setOptions(bravo, { namespaces, reach, isolationEnabled: true });
  await until("the member to pass", async () => (await passesFrom(member)).every(Boolean));
  t.deepEqual(await Promise.all([passesFrom(stranger), pings(bravo.app.host, alpha.app.address)]), [
    [false, false, false],
    false,
  ]);
  t.like(await explain(bravo, stranger, clusterIp), { outcome: "dropped" });
  t.like(await explain(bravo, member, clusterIp), { outcome: "slice", slice: "red" });
  t.true((await bravo.status()).slices[0].isolatedPackets > 0);
  const policy = objectOf("networking.k8s.io/v1", "NetworkPolicy", "red-retail");
  const admitted = ({ spec }) =>
    [spec.ingress[0].from, spec.egress[0].to].map(([peer]) =>
      peer.namespaceSelector.matchExpressions[0].values.join(" "),
    );
  const usual = "default istio-system kube-system kubeslice-system retail";
  t.deepEqual(admitted(await api.until("the policy", policy, () => true)), [usual, usual]);

  await setOptions(bravo, { namespaces, reach, allowedNamespaces: ["other"] });
  t.deepEqual(
    codes(await bravo.status()).filter((code) => code.startsWith("isolation")),
    ["isolation-removed"],
  );
  await until("the guest to pass", async () => (await passesFrom(stranger)).every(Boolean));
  await untilPings(bravo.app.host, alpha.app.address);
  await api.until("the guest in the policy", policy, (found) => admitted(found)[0].includes("other"));
  t.deepEqual(await passesFrom(bravo.node.address), [false, false, false], "removing the setting has opened nothing");
  await setOptions(bravo, { namespaces, isolationEnabled: false });
  await untilGone(api, policy);
});

test("names and translations outlast a restart with the API server away, and a daemon that lost its state", async (t) => {
  const [clusterIp] = await podAt(bravo).untilAddresses(fullName("witness"));
  const { uid } = (await bravo.api.get(importOf("witness"))).metadata;
  for (const site of both) {
    await site.daemon.stop();
    await startDaemon(site, ["--kubeconfig", site.api.kubeconfig("expired", { token: "expired-token" }, "default")]);
  }
  t.true(await untilPodGets(bravo, "witness", pods.alpha[0]));

  // Alpha now knows none of its exports, and bravo must not take that for their end.
  await alpha.daemon.stop();
  rmSync(alpha.files.state, { recursive: true });
  // As in a new pod. Beside an earlier run's table, a daemon with no state would wait for the API server.
  await alpha.pod.nft("delete table inet slicegate");
  await startDaemon(alpha, ["--kubeconfig", join(alpha.api.folder, "expired")]);
  await bravo.daemon.stop();
  await startDaemon(bravo);
  await bravo.until("it has read alpha", ({ gateways }) => gateways[0].peerVersion);
  await afterPass(bravo);
  t.truthy(await serviceAt(bravo, "witness.retail"));
  alpha.api.kubeconfig("expired", { token: "local-token" }, "default");
  await untilPodGets(bravo, "witness", pods.alpha[0]);
  t.like(await bravo.api.get(importOf("witness")), { metadata: { uid }, spec: { ips: [clusterIp] } });
});

test("a namespace that leaves the slice loses its imports and its exports", async (t) => {
  await setOptions(alpha, {});
  await untilCondition(alpha, "witness", "Valid", "False NotInSlice");
  for (const { api } of both)
    await Promise.all([untilGone(api, importOf("witness")), untilGone(api, serviceOf("witness-slice"))]);
  const forbidden = both
    .flatMap(({ api }) => api.requests())
    .filter(({ responseStatus, objectRef }) => responseStatus?.code === 403 && !/bindings$/.test(objectRef.resource));
  t.deepEqual(forbidden, []);
});
