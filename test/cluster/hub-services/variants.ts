// Istio's gateways, a slice that another pod runs, and an older hub.
import { until } from "../../../deploy/lab/until.ts";
import { hubObject } from "../../support/controller.ts";
import { importOf, kubeSlice, objectOf, podOf, untilGone } from "../../support/exports.ts";
import { namespace } from "../../support/hub.ts";
import { afterPass, hasProblem } from "../../support/lab.ts";
import { addSettings } from "../../support/paths.ts";
import test from "../../support/serial.ts";
import { workerExport } from "../../support/service-controller.ts";
import {
  api,
  app,
  bravo,
  config,
  fullName,
  hubWrites,
  onHub,
  pods,
  services,
  untilNoProblems,
  untilPodGets,
  untilUpstreamGets,
  upstreamPods,
} from "../../support/service-hub.ts";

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
