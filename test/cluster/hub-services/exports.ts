// What upstream's workers get of this site's exports.
import { serve } from "../../../deploy/lab/traffic.ts";
import { until } from "../../../deploy/lab/until.ts";
import { setOptions } from "../../support/chain.ts";
import { hubObject } from "../../support/controller.ts";
import {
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
} from "../../support/exports.ts";
import { afterPass, codes } from "../../support/lab.ts";
import test from "../../support/serial.ts";
import { labelsOfExport, workerExport } from "../../support/service-controller.ts";
import {
  api,
  app,
  bravo,
  config,
  controller,
  fullName,
  onHub,
  pods,
  retail,
  untilNoProblems,
  untilUpstreamGets,
  untilUpstreamHas,
  upstreamPods,
} from "../../support/service-hub.ts";

const http = { name: "http", protocol: "TCP", port: 80 };
const ourExports = async () =>
  (await controller.list("ServiceExportConfig")).filter(({ spec }) => spec.sourceCluster === "bravo");

/** Exports a Service of bravo, whose pods say their own address on port 8080. */
function exportService(name, spec = { ports: [http] }, endpoints = pods.slice(0, 1)) {
  const ports = (spec.ports ?? []).map((port) => ({ ...port, port: 8080 }));
  return api.create(serviceOf(name, spec), endpointSliceOf(name, ports, endpoints), exportOf(name));
}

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
  // The export itself is refused with the same code, if its watch is ahead of the Services'.
  const { problems } = await bravo.until("it is not on the hub", (status) =>
    status.problems.some(({ code, object }) => code === "export-refused" && object === "Service/bare"),
  );
  t.like(problems, [{ object: "Service/bare", namespace: "retail" }]);
  await t.throwsAsync(api.get(onHub("bare")), { message: /NotFound/ });
  await api.delete(exportOf("bare"));
  await bravo.until("the problem goes with the export", (status) => codes(status).length === 0, 15_000);
});
