// Services by name on a hub, with upstream's Role. Alpha stands for an upstream worker: it runs stock OpenVPN as the
// server, and the test writes its exports. Bravo runs slicegate. The tests share them, and run in order.
import { copyFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import ava from "ava";
import { Lab } from "../../deploy/lab/lab.ts";
import { connect, serve, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { address as apiAddress } from "../support/api-server.ts";
import { setOptions } from "../support/chain.ts";
import { Controller, controllerCrds, hubObject, openCrd } from "../support/controller.ts";
import {
  behindService,
  callService,
  conditionsOf,
  endpointSliceOf,
  endpointsIn,
  exportOf,
  importOf,
  kubeSlice,
  objectOf,
  podOf,
  serviceOf,
  untilGone,
} from "../support/exports.ts";
import { buildHub, namespace, namespaceObject } from "../support/hub.ts";
import { afterPass, codes, hasProblem, readDocuments } from "../support/lab.ts";
import { askerAt, serviceAt } from "../support/names.ts";
import { addSettings } from "../support/paths.ts";
import test from "../support/serial.ts";
import { labelsOfExport, ServiceController, upstreamWorkerRules, workerExport } from "../support/service-controller.ts";
import { decodeFiles, startStockServer } from "../support/stock-openvpn.ts";
import { appInFirstBlock } from "../support/upstream-site.ts";

const http = { name: "http", protocol: "TCP", port: 80 };
const pods = ["10.244.1.11", "10.244.1.12", "10.244.1.13"];
const upstreamPods = { "web-0": "10.1.9.10", "web-1": "10.1.9.11" };
const retail = namespaceObject("retail");
const config = hubObject("WorkerSliceConfig", "red-bravo");
const fullName = (name) => `${name}.retail.svc.slice.local`;
const onHub = (name) => hubObject("ServiceExportConfig", `${name}-retail-bravo`);
const inRelease = (apiVersion, kind, more) => objectOf(apiVersion, kind, "slicegate", more, "default");
const deployment = inRelease("apps/v1", "Deployment", {
  spec: {
    selector: { matchLabels: { app: "slicegate" } },
    template: { metadata: { labels: { app: "slicegate" } }, spec: { containers: [{ name: "c", image: "none" }] } },
  },
});
const endings = [];
let lab, api, alpha, bravo, controller, services, hubFlags, localFlags, app, pod;

const startDaemon = (flags = hubFlags) => bravo.start([...flags, ...localFlags, "--release", "slicegate"]);
const untilNoProblems = () => bravo.until("it has no problem", (status) => codes(status).length === 0);
const ourExports = async () =>
  (await controller.list("ServiceExportConfig")).filter(({ spec }) => spec.sourceCluster === "bravo");

/** The daemon's writes of ServiceExportConfigs that the hub took, as "VERB NAME". */
function hubWrites() {
  return api
    .requests()
    .filter(
      ({ objectRef, responseStatus }) => objectRef?.resource === "serviceexportconfigs" && responseStatus.code < 300,
    )
    .flatMap(({ verb, objectRef }) => (["list", "watch"].includes(verb) ? [] : `${verb} ${objectRef.name}`));
}

/** Exports a Service of bravo, whose pods say their own address on port 8080. */
function exportService(name, spec = { ports: [http] }, endpoints = pods.slice(0, 1)) {
  const ports = (spec.ports ?? []).map((port) => ({ ...port, port: 8080 }));
  return api.create(serviceOf(name, spec), endpointSliceOf(name, ports, endpoints), exportOf(name));
}

/** Resolves to the spec that upstream's worker reads, once it has that many endpoints. */
async function untilUpstreamHas(name, count = 1) {
  const imported = hubObject("WorkerServiceImport", `${name}-retail-red-alpha`);
  const has = ({ spec }) => spec.sourceClusters && (spec.serviceDiscoveryEndpoints ?? []).length === count;
  return (await api.until(`${count} endpoints of ${name}`, imported, has)).spec;
}

/** Upstream's DNS gives only the address, and its clients dial the declared port there. */
async function untilUpstreamGets(name, answer) {
  return until(`${name} to lead upstream's client to ${answer}`, async () => {
    const { serviceDiscoveryEndpoints: endpoints, serviceDiscoveryPorts: ports } = await untilUpstreamHas(name);
    return (await connect(alpha.app.host, endpoints[0].nsmIp, ports[0].port)) === answer;
  });
}

/** Resolves the name as a pod on the cluster network, and calls it until `answer` comes. */
function untilPodGets(name, port, answer) {
  return until(`${name} to lead a pod to ${answer}`, async () => {
    const [clusterIp] = await pod.untilAddresses(fullName(name));
    return (await callService(api, bravo.node.host, clusterIp, port)) === answer;
  });
}

async function startUpstream({ gateway, secret }) {
  await api.patch(gateway("red-alpha-bravo"), {
    spec: { localGatewayConfig: { nodePort: 11194, nodePorts: [11194] } },
  });
  await startStockServer(alpha, decodeFiles(secret("red-alpha-bravo")));
  await alpha.app.host.ip(`address add ${upstreamPods["web-1"]}/20 dev eth0`);
  await serve(alpha.app.host, 8080, "echo $SOCAT_SOCKADDR");
}

/** Gives bravo what the chart would: its Deployment, and leave to read that. */
function installRelease() {
  const rbac = "rbac.authorization.k8s.io/v1";
  const rules = [{ apiGroups: ["apps"], resources: ["deployments"], resourceNames: ["slicegate"], verbs: ["get"] }];
  const binding = { roleRef: { kind: "Role", name: "release" }, subjects: [{ kind: "User", name: "local" }] };
  return api.create(
    deployment,
    objectOf(rbac, "Role", "release", { rules }, "default"),
    objectOf(rbac, "RoleBinding", "release", binding, "default"),
  );
}

ava.before(async () => {
  lab = new Lab();
  const crds = [
    ...controllerCrds(),
    ...readDocuments("deploy/crds/services.yaml"),
    ...["ServiceExport", "ServiceImport"].map((kind) => openCrd(kubeSlice, kind)),
  ];
  const hub = await buildHub(lab, { crds, workerRules: upstreamWorkerRules });
  ({ api, hubFlags, localFlags } = hub);
  [alpha, bravo] = hub.sites;
  const file = { teardown: (end) => endings.push(end) };
  controller = new Controller(file, hub);
  services = new ServiceController(file, controller);
  await controller.register("alpha", "bravo");
  for (const site of hub.sites) {
    const nodeIPs = [site.wan("net1").address];
    const status = { registrationStatus: "Registered", networkPresent: true, nodeIPs, cniSubnet: ["10.244.0.0/16"] };
    await api.patch(hubObject("Cluster", site.name), { status }, "/status");
  }
  await controller.apply("red", { clusters: ["alpha", "bravo"] });
  await api.create(...["retail", "monitor", "other"].map((name) => namespaceObject(name)));
  await Promise.all([startUpstream(hub), installRelease()]);
  await bravo.node.host.ip(...pods.map((address) => `address add ${address}/24 dev eth0`));
  await serve(bravo.node.host, 8080, "echo $SOCAT_SOCKADDR");
  app = askerAt((await appInFirstBlock(bravo)).host, bravo.addresses.slice);
  pod = askerAt(bravo.node.host, bravo.addresses.cluster);
  await startDaemon();
  await untilPings(bravo.app.host, alpha.app.address);
});
ava.after.always(async () => {
  await Promise.allSettled(endings.map((end) => end()));
  await lab.close();
});

test("applicationNamespaces onboards a namespace, and only then does it export and import", async (t) => {
  const serviceDiscoveryPorts = [
    { name: "http", port: 8080, protocol: "TCP", servicePort: 80, serviceProtocol: "HTTP" },
  ];
  await api.create(workerExport("alpha", "web", upstreamPods, { port: 8080, serviceDiscoveryPorts }));
  await exportService("orders");
  await api.until("the refusal", exportOf("orders"), (found) => conditionsOf(found).Valid === "False NotInSlice");
  const imported = hubObject("WorkerServiceImport", "web-retail-red-bravo");
  await api.until("the import", imported, ({ spec }) => spec.sourceClusters);
  await afterPass(bravo);
  t.deepEqual([await ourExports(), (await app.ask(fullName("web"))).status], [[], "NXDOMAIN"]);

  await controller.apply("red", { applicationNamespaces: ["retail"] });
  await api.until("the label", retail, ({ metadata }) => metadata.labels["kubeslice.io/slice"] === "red");
  const { status } = await api.until("the report", config, (found) => found.status.onboardedAppNamespaces.length > 0);
  t.deepEqual(status.onboardedAppNamespaces, [{ name: "retail" }]);
  await api.until("the export", exportOf("orders"), (found) => conditionsOf(found).Ready === "True Exported");
  await api.until("the import", importOf("web"), (found) => conditionsOf(found).Ready === "True Ready");
  await untilNoProblems();
});

test("our export is on the hub as upstream's workers need it, and has only ready endpoints", async (t) => {
  const [{ nsmIp }] = (await untilUpstreamHas("orders")).serviceDiscoveryEndpoints;
  t.regex(nsmIp, /^10\.1\.16\.\d+$/, "upstream's server passes only the first /24");
  const label = nsmIp.replaceAll(".", "-");
  const exported = await api.get(onHub("orders"));
  t.deepEqual(exported.spec, {
    serviceName: "orders",
    serviceNamespace: "retail",
    sourceCluster: "bravo",
    sliceName: "red",
    serviceDiscoveryPorts: [http],
    serviceDiscoveryEndpoints: [
      { podName: `slicegate-${label}`, cluster: "bravo", nsmIp, dnsName: fullName(`${label}.bravo.orders`), port: 80 },
    ],
  });
  await untilUpstreamGets("orders", pods[0]);

  const setEndpoints = (...list) => api.patch(endpointSliceOf("orders", [], []), { endpoints: endpointsIn(list) });
  await setEndpoints({ address: pods[0], ready: false });
  await untilUpstreamHas("orders", 0);
  await setEndpoints(pods[1]);
  await untilUpstreamGets("orders", pods[1]);
  const { metadata, spec } = await api.get(onHub("orders"));
  t.deepEqual([metadata.uid, spec], [exported.metadata.uid, exported.spec]);
  t.like(metadata, { labels: labelsOfExport(exported), finalizers: exported.metadata.finalizers });

  await api.delete(onHub("orders"));
  await api.until("it to be put back", onHub("orders"), (found) => found.metadata.uid !== metadata.uid);
});

test("a KubeSlice export and a named expose entry reach upstream too, and are withdrawn when they go", async (t) => {
  await serve(bravo.app.host, 8080, "echo attached");
  const labels = { app: "till" };
  const ports = [{ name: "http", containerPort: 8080, servicePort: 80, serviceProtocol: "HTTPS" }];
  const spec = { slice: "red", selector: { matchLabels: labels }, ports, aliases: ["till.shop.internal"] };
  const exported = objectOf(kubeSlice, "ServiceExport", "till", { spec });
  const attached = podOf("till-a", "10.244.1.50", { labels: { ...labels, "kubeslice.io/nsmIP": "10.1.16.10" } });
  await api.create(attached, exported);
  await setOptions(bravo, { expose: [{ name: "printer.retail", port: 80, to: `${pods[2]}:8080` }] });
  t.like(await untilUpstreamHas("till"), {
    aliases: spec.aliases,
    serviceDiscoveryPorts: [{ name: "http", port: 8080, protocol: "TCP", servicePort: 80, serviceProtocol: "HTTPS" }],
    serviceDiscoveryEndpoints: [
      { podName: "till-a", nsmIp: "10.1.16.10", dnsName: fullName("till-a.bravo.till"), port: 8080 },
    ],
  });
  await Promise.all([untilUpstreamGets("till", "attached"), untilUpstreamGets("printer", pods[2])]);

  await Promise.all([api.delete(exported), api.delete(attached), setOptions(bravo, {})]);
  await Promise.all([untilGone(api, onHub("till")), untilGone(api, onHub("printer"))]);
  await untilNoProblems();
});

test("the export that upstream's operator left is taken over, and another's of the same name is not", async (t) => {
  const left = workerExport("bravo", "left", { gone: "10.1.16.99" });
  const rival = { ...workerExport("alpha", "rival", upstreamPods), metadata: onHub("clash").metadata };
  await api.create(left, rival);
  const hasLabels = ({ metadata }) => metadata.labels;
  const [before, theirs] = await Promise.all([left, rival].map((one) => api.until("its labels", one, hasLabels)));
  await Promise.all([exportService("left"), exportService("clash")]);
  await Promise.all([untilUpstreamGets("left", pods[0]), untilUpstreamGets("clash", pods[0])]);
  t.is((await api.get(left)).metadata.uid, before.metadata.uid);

  await Promise.all([api.delete(exportOf("left")), api.delete(exportOf("clash"))]);
  await until("both to be withdrawn", async () => (await ourExports()).length === 1);
  t.deepEqual(await api.get(rival), theirs);
  await api.delete(rival);
});

test("an export with no port is kept from upstream's workers, which cannot read it", async (t) => {
  await exportService("bare", { clusterIP: "None" });
  const { problems } = await bravo.until("it is not on the hub", hasProblem("export-refused"));
  t.like(problems, [{ object: "Service/bare", namespace: "retail" }]);
  await t.throwsAsync(api.get(onHub("bare")), { message: /NotFound/ });
  await api.delete(exportOf("bare"));
  await bravo.until("the problem goes with the export", (status) => codes(status).length === 0, 15_000);
});

test("an upstream worker's export is called by its name, and by each pod's", async (t) => {
  t.deepEqual(await app.untilAddresses(fullName("web"), 2), Object.values(upstreamPods));
  for (const [name, address] of Object.entries(upstreamPods)) {
    await app.untilAnswered(fullName(`${name}.alpha.web`), 8080, address);
    await untilPodGets(`${name}.alpha.web`, 8080, address);
  }
  t.like(await serviceAt(bravo, "web.retail"), {
    ports: ["8080/TCP", "80/TCP"],
    sites: [{ name: "alpha", source: "hub", state: "up" }],
  });

  const { spec, ...web } = workerExport("alpha", "web", { "web-1": upstreamPods["web-1"] }, { port: 8080 });
  await api.patch(web, { spec: { serviceDiscoveryEndpoints: spec.serviceDiscoveryEndpoints } });
  t.deepEqual(await app.untilAddresses(fullName("web")), [upstreamPods["web-1"]]);
  for (const port of [8080, 80]) await untilPodGets("web", port, upstreamPods["web-1"]);
});

test("an address outside its source's part is refused, and an exporter chooses no other name", async (t) => {
  const strays = { ours: "10.1.16.10", unowned: "10.1.32.10", lan: bravo.lan.address, good: upstreamPods["web-0"] };
  const stray = workerExport("alpha", "stray", strays, { port: 8080, aliases: [fullName("web"), "bank.example"] });
  stray.spec.serviceDiscoveryEndpoints[3].dnsName = fullName("web");
  await api.create(stray, workerExport("alpha", "system", upstreamPods, { namespace: "kube-system" }));
  t.deepEqual(await app.untilAddresses(fullName("stray")), [strays.good]);
  const status = await bravo.until("it refuses them", hasProblem("import-refused"));
  t.deepEqual(codes(status).sort(), ["alias-refused", "import-refused"]);
  t.regex(status.problems.find(({ code }) => code === "import-refused").message, /^alpha exports it at 10\.1\.16\.10,/);
  t.deepEqual((await app.ask(fullName("web"))).answers, [upstreamPods["web-1"]]);
  t.is((await app.ask("bank.example")).status, "REFUSED");
  await untilPodGets("stray", 8080, strays.good);
  t.deepEqual((await api.call("GET", "/api/v1/namespaces/kube-system/services")).items, []);

  await Promise.all([api.delete(stray), api.delete(hubObject("ServiceExportConfig", "system-kube-system-alpha"))]);
  await Promise.all([untilGone(api, importOf("stray")), untilGone(api, serviceOf("stray-slice"))]);
  t.is((await app.ask(fullName("stray"))).status, "NXDOMAIN");
  await untilNoProblems();
});

test("the hub's isolationEnabled and allowedNamespaces decide which pods pass the gateway", async (t) => {
  await api.create(...["retail", "monitor", "other"].map((space, index) => podOf("caller", pods[index], {}, space)));
  const [address, port] = await behindService(api, (await pod.untilAddresses(fullName("web")))[0], 80);
  const passes = (source) =>
    bravo.node.host
      .start(["socat", "-u", `TCP:${address}:${port},bind=${source},connect-timeout=1`, "-"])
      .ended.then((status) => status === 0);
  const untilPassing = (...wanted) =>
    until(`the pods that pass to be ${wanted}`, async () => `${await Promise.all(pods.map(passes))}` === `${wanted}`);
  const policy = objectOf("networking.k8s.io/v1", "NetworkPolicy", "red-retail");
  const admitted = ({ spec }) => spec.ingress[0].from[0].namespaceSelector.matchExpressions[0].values;
  const isolation = ({ status }) =>
    status.sliceHealth.componentStatuses.find(({ component }) => component === "namespace-isolation");
  await untilPassing(true, true, true);

  await controller.apply("red", { isolationEnabled: true });
  await untilPassing(true, false, false);
  t.false(admitted(await api.until("the policy", policy, () => true)).includes("monitor"));
  t.is(isolation(await api.until("the report", config, isolation)).componentHealthStatus, "Normal");
  await untilUpstreamGets("orders", pods[1]);

  await controller.apply("red", { allowedNamespaces: ["monitor"] });
  await untilPassing(true, true, false);
  await api.until("the guest in the policy", policy, (found) => admitted(found).includes("monitor"));

  await controller.apply("red", { isolationEnabled: false });
  await Promise.all([untilPassing(true, true, true), untilGone(api, policy)]);
  await api.until("the report to go", config, (found) => !isolation(found));
});

test("Istio's gateways are reported as unsupported, and the services go on", async (t) => {
  await api.patch(config, { spec: { externalGatewayConfig: { gatewayType: "istio", ingress: { enabled: true } } } });
  const { problems } = await bravo.until("it has no Istio gateway", hasProblem("option-unsupported"));
  t.like(problems, [{ object: "WorkerSliceConfig/red-bravo", namespace }]);
  t.regex(problems[0].message, /spec\.externalGatewayConfig: no Istio ingress or egress gateway is made/);
  await untilUpstreamGets("orders", pods[1]);
  await api.patch(config, { spec: { externalGatewayConfig: null } });
  await untilNoProblems();
});

test("a slice that onlySlices gives back to this pod has its imports again", async (t) => {
  const { uid } = (await api.get(onHub("orders"))).metadata;
  const { spec, ...web } = workerExport("alpha", "web", upstreamPods, { port: 8080 });
  const setEndpoints = async (serviceDiscoveryEndpoints) => {
    await api.patch(web, { spec: { serviceDiscoveryEndpoints } });
    const has = (found) => found.spec.serviceDiscoveryEndpoints.length === serviceDiscoveryEndpoints.length;
    await api.until("the import", hubObject("WorkerServiceImport", "web-retail-red-bravo"), has);
  };
  addSettings(bravo, { onlySlices: ["blue"] });
  await bravo.until("it runs no slice", ({ slices }) => slices.length === 0);
  await setEndpoints(spec.serviceDiscoveryEndpoints);
  await afterPass(bravo);
  addSettings(bravo, (settings) => delete settings.onlySlices);
  await app.untilAddresses(fullName("web"), 2);
  t.is((await api.get(onHub("orders"))).metadata.uid, uid, "meanwhile the export was another pod's to keep");
  await setEndpoints(spec.serviceDiscoveryEndpoints.slice(1));
  await untilPodGets("web", 80, upstreamPods["web-1"]);
});

test("on a hub of 2022, an endpoint needs no port, and what is pruned is not written again", async (t) => {
  await Promise.all(["ServiceExportConfig", "WorkerServiceImport"].map((kind) => services.pruneAs2022(kind)));
  const old = workerExport("alpha", "old", { "old-5d4f8-x7k2p": upstreamPods["web-0"] });
  const ports = [{ name: "http", containerPort: 8080, servicePort: 80, serviceProtocol: "HTTP" }];
  const spec = { slice: "red", selector: { matchLabels: { app: "till" } }, ports, aliases: ["till.shop.internal"] };
  const exported = objectOf(kubeSlice, "ServiceExport", "till", { spec });
  await api.create(old, podOf("till-b", pods[2], { labels: { app: "till" } }), exported);
  await app.untilAnswered(fullName("old"), 8080, upstreamPods["web-0"]);
  await Promise.all([untilPodGets("old", 8080, upstreamPods["web-0"]), untilUpstreamGets("till", pods[2])]);
  const kept = (await api.get(onHub("till"))).spec;
  t.deepEqual([kept.aliases, kept.serviceDiscoveryPorts], [undefined, [{ name: "http", port: 8080, protocol: "TCP" }]]);

  // One watch brings both changes in order, so the repair of the second shows that the daemon has had the first.
  const since = hubWrites().length;
  for (const round of ["1", "2", "3"]) {
    await api.patch(onHub("till"), { metadata: { annotations: { round } } });
    await api.patch(onHub("orders"), { spec: { serviceDiscoveryEndpoints: null } });
    await api.until("the repair", onHub("orders"), (found) => found.spec.serviceDiscoveryEndpoints);
  }
  await until("the audit log", () => hubWrites().length >= since + 3);
  t.deepEqual(hubWrites().slice(since), Array(3).fill("patch orders-retail-bravo"));
  await Promise.all([api.delete(old), api.delete(exported)]);
  await Promise.all([untilGone(api, onHub("till")), untilGone(api, importOf("old"))]);
});

test("a restart withdraws nothing, and names outlast it with the hub away or the state lost", async (t) => {
  const [clusterIp] = await pod.untilAddresses(fullName("web"));
  const since = hubWrites().length;
  const untilAllWorks = async () => {
    await app.untilAnswered(fullName("web"), 8080, upstreamPods["web-1"]);
    await Promise.all([untilPodGets("web", 8080, upstreamPods["web-1"]), untilUpstreamGets("orders", pods[1])]);
  };
  const away = api.credentials("away", namespace);
  writeFileSync(join(away, "endpoint"), `https://${apiAddress}:6444`);
  await bravo.daemon.stop();
  // A new pod gets all but this file.
  rmSync(join(bravo.files.state, "exports.json"));
  await startDaemon(["--hub-credentials", away]);
  await bravo.until("the hub is away", ({ problems }) => problems.some(({ object }) => object === "Hub"));
  await untilAllWorks();
  copyFileSync(join(hubFlags[1], "endpoint"), join(away, "endpoint"));
  await untilNoProblems();

  await bravo.daemon.stop();
  rmSync(bravo.files.state, { recursive: true });
  await startDaemon();
  await untilAllWorks();
  t.deepEqual([hubWrites().slice(since), await pod.untilAddresses(fullName("web"))], [[], [clusterIp]]);
});

test("when the release goes, its exports go from the hub, and upstream's stay", async (t) => {
  await api.delete(deployment);
  await bravo.daemon.stop();
  await untilGone(api, onHub("orders"));
  t.deepEqual(
    (await controller.list("ServiceExportConfig")).map(({ metadata }) => metadata.name),
    ["web-retail-alpha"],
  );
  await api.create(deployment);
  await startDaemon();
  await untilUpstreamGets("orders", pods[1]);
});

test("a namespace that is offboarded loses its label, exports and imports, and the slice can be deleted", async (t) => {
  await controller.apply("red", { applicationNamespaces: [] });
  await api.until("the label to go", retail, ({ metadata }) => !metadata.labels["kubeslice.io/slice"]);
  const gone = [onHub("orders"), importOf("orders"), importOf("web"), serviceOf("web-slice")];
  await Promise.all(gone.map((object) => untilGone(api, object)));
  t.is((await app.ask(fullName("web"))).status, "NXDOMAIN");
  await api.until("the report", config, ({ status }) => status.onboardedAppNamespaces.length === 0);

  await t.throwsAsync(controller.deleteSlice("red"), { message: /service export configs/ });
  await api.delete(hubObject("ServiceExportConfig", "web-retail-alpha"));
  await until("the slice to be deleted", () => controller.deleteSlice("red").then(() => true));
  await bravo.until("its slice has gone", ({ slices }) => slices.length === 0);
  const forbidden = api
    .requests()
    .filter(({ responseStatus, objectRef }) => responseStatus?.code === 403 && !/bindings$/.test(objectRef.resource));
  t.deepEqual([forbidden, [...services.refused]], [[], []]);
});
