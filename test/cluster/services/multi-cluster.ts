// The required cases of the Multi-Cluster Services conformance suite.
import { connect } from "../../../deploy/lab/traffic.ts";
import { until } from "../../../deploy/lab/until.ts";
import {
  callService,
  conditionsOf,
  endpointSliceOf,
  endpointSlicesWith,
  endpointsIn,
  exportOf,
  importOf,
  serviceOf,
  untilGone,
} from "../../support/exports.ts";
import { codes } from "../../support/lab.ts";
import test from "../../support/serial.ts";
import {
  alpha,
  appAt,
  both,
  bravo,
  exportAt,
  fullName,
  http,
  podAt,
  pods,
  untilCondition,
  untilPodGets,
} from "../../support/service-clusters.ts";

const untilImported = (site, name, holds = () => true) =>
  site.api.until(
    `the import ${name}`,
    importOf(name),
    (found) => conditionsOf(found).Ready === "True Ready" && holds(found),
  );
/** Ages are in whole seconds, and this one must be the younger. */
async function exportLaterAt(site, name, ...rest) {
  const { metadata } = await alpha.api.get(exportOf(name));
  await until("the next second", () => Date.now() >= Date.parse(metadata.creationTimestamp) + 1000);
  await exportAt(site, name, ...rest);
}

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
  // Services and exports come by different watches, so this export may lack its Service for a moment.
  await untilCondition(alpha, "outside", "Valid", "False InvalidServiceType");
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
