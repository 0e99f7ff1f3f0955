// What this site takes of upstream's exports, and which pods may call them.
import { until } from "../../../deploy/lab/until.ts";
import { hubObject } from "../../support/controller.ts";
import { behindService, importOf, objectOf, podOf, serviceOf, untilGone } from "../../support/exports.ts";
import { codes, hasProblem } from "../../support/lab.ts";
import { serviceAt } from "../../support/names.ts";
import test from "../../support/serial.ts";
import { workerExport } from "../../support/service-controller.ts";
import {
  api,
  app,
  bravo,
  config,
  controller,
  fullName,
  pod,
  pods,
  untilNoProblems,
  untilPodGets,
  untilUpstreamGets,
  upstreamPods,
} from "../../support/service-hub.ts";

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
  // A connection that is made just before the rules change gets no answer, and would wait for ever.
  const passes = (source) =>
    bravo.node.host
      .start(["socat", "-T", "1", "-u", `TCP:${address}:${port},bind=${source},connect-timeout=1`, "-"])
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
