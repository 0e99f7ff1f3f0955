// The hub's controller is a stand-in here. It refuses what the real one's webhooks do.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { Controller, controllerCrds, hubObject, openCrd } from "../support/controller.ts";
import { doctor, followAsAdmin, outcomes } from "../support/doctor.ts";
import { buildHub, namespace, namespaceObject } from "../support/hub.ts";
import { codes, hasProblem, newLab, readDocuments } from "../support/lab.ts";
import test from "../support/serial.ts";

const cluster = (name) => hubObject("Cluster", name);
const rotation = hubObject("VpnKeyRotation", "red");
const eventually = (what, action) => until(what, () => action().then(() => true));

async function controlledHub(t, names) {
  const hub = await buildHub(newLab(t), { names, crds: controllerCrds(), localNamespace: "kubeslice-system" });
  const controller = new Controller(t, hub);
  await controller.register(...names);
  return { ...hub, controller };
}

/** Secrets of a new CA for every pair. */
async function newSecrets({ lab, sites }, folder) {
  const out = join(lab.folder, folder);
  const flags = sites.flatMap((site) => ["--site", `${site.name}=${site.uplinks[0].address}`]);
  await lab.start(slicegate("pair", "--slice", "red", "--namespace", namespace, "--out", out, ...flags)).succeeds();
  return sites.flatMap(({ name }) => readDocuments(join(out, name, "red.secrets.yaml")));
}

async function serverFaults(t, site, flags) {
  return (await doctor(t, site, flags)).faults.filter(({ check }) => ["hub", "cluster"].includes(check));
}

test("a slice gains a cluster, loses one that is offline, changes keys, and is deleted", async (t) => {
  const hub = await controlledHub(t, ["alpha", "bravo", "charlie"]);
  const { api, controller, sites, config, hubFlags, localFlags } = hub;
  const [alpha, bravo, charlie] = sites;
  await api.create(...["shop", "depot"].map((name) => namespaceObject(name, { "kubeslice.io/slice": "red" })));
  await Promise.all([alpha.start([...hubFlags, ...localFlags]), bravo.start(hubFlags)]);
  await eventually("the slice", () =>
    controller.apply("red", { clusters: ["alpha", "bravo"], applicationNamespaces: ["shop"] }),
  );
  await controller.apply("plain", { clusters: ["alpha", "bravo"], mode: "no-network" });
  await api.until(
    "shop alone",
    config("red-alpha"),
    ({ status }) => status.onboardedAppNamespaces.map(({ name }) => name).join() === "shop",
  );
  await api.until(
    "health",
    hubObject("WorkerSliceConfig", "plain-alpha"),
    ({ status }) => status.sliceHealth.sliceHealthStatus === "Normal",
  );
  const running = await alpha.untilGatewaysUp();
  t.deepEqual([codes(running), running.slices.map(({ name }) => name)], [[], ["red"]]);

  const all = { clusters: ["alpha", "bravo", "charlie"] };
  await t.throwsAsync(controller.apply("red", all), { message: /registration is not completed/ });
  await charlie.wan("net2").dropSilently();
  await charlie.start(hubFlags);
  await charlie.until("a WAN is offline", hasProblem("wan-offline"));
  await eventually("charlie to be added", () => controller.apply("red", all));
  t.true(await untilPings(charlie.app.host, alpha.app.address));
  const entriesOf = ({ status }) =>
    Object.entries(status.currentRotationState)
      .map(([name, entry]) => `${name} ${entry.status}`)
      .sort();
  await api.until("six entries", rotation, (found) => entriesOf(found).length === 6);

  await charlie.daemon.stop("SIGKILL");
  await controller.renew("red", await newSecrets(hub, "second"));
  await api.until("alpha to wait for charlie", rotation, (found) =>
    entriesOf(found).includes("red-alpha-charlie SECRET_UPDATED"),
  );
  const third = await newSecrets(hub, "third");
  await t.throwsAsync(controller.renew("red", third), { message: /not in Complete state/ });
  await controller.apply("red", { clusters: ["alpha", "bravo"] });
  const renewedAt = await until("renewBefore to be taken", () => controller.renew("red", third));
  const renewed = await api.until("the third keys", rotation, ({ status }) =>
    ["red-alpha-bravo", "red-bravo-alpha"].every(
      (name) => status.currentRotationState[name].lastUpdatedTimestamp === renewedAt,
    ),
  );
  t.deepEqual(
    Object.keys(renewed.status.currentRotationState).sort(),
    ["red-alpha-bravo", "red-bravo-alpha", "red-charlie-alpha", "red-charlie-bravo"],
    "charlie's entries are charlie's to drop",
  );
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  await charlie.start(hubFlags);
  await api.until("charlie to drop them", rotation, (found) => entriesOf(found).length === 2);

  await t.throwsAsync(controller.deleteSlice("red"), { message: /deboard the namespaces/ });
  await controller.apply("red", { applicationNamespaces: [] });
  await eventually("the slice to be deleted", () => controller.deleteSlice("red"));
  await alpha.until("its slice has gone", ({ slices }) => slices.length === 0);

  await controller.deleteCluster("charlie");
  await charlie.until("its Cluster is missed", hasProblem("cluster-unregistered"));
  await controller.register("charlie");
  await charlie.until("it is found again", (status) => !hasProblem("cluster-unregistered")(status));
  t.deepEqual(
    api.requests().filter(({ responseStatus }) => responseStatus?.code === 403),
    [],
  );
});

const finalizers = {
  Cluster: "worker.kubeslice.io/cluster-deregister-finalizer",
  WorkerSliceConfig: "controller.kubeslice.io/hubSpokeSlice-finalizer",
  WorkerSliceGateway: "controller.kubeslice.io/sliceGw-finalizer",
  WorkerServiceImport: "controller.kubeslice.io/hubWorkerServiceImport-finalizer",
};

function exportOf(sourceCluster, serviceName, nsmIp, name = `${serviceName}-shop-${sourceCluster}`) {
  return hubObject("ServiceExportConfig", name, {
    metadata: { labels: { "worker-cluster": sourceCluster } },
    spec: {
      sliceName: "red",
      sourceCluster,
      serviceName,
      serviceNamespace: "shop",
      serviceDiscoveryEndpoints: [{ nsmIp }],
    },
  });
}

/** What upstream's operator leaves on the hub for a cluster. Resolves to the objects that have its finalizers. */
async function leaveOnHub({ api, config, gateway }, name, peer) {
  const imported = hubObject("WorkerServiceImport", `web-shop-red-${name}`, {
    metadata: { labels: { "worker-cluster": name } },
    spec: { sliceName: "red" },
  });
  await api.create(imported, exportOf(name, "web", "10.1.0.99"));
  const objects = [cluster(name), config(`red-${name}`), gateway(`red-${name}-${peer}`), imported];
  for (const object of objects) await api.patch(object, { metadata: { finalizers: [finalizers[object.kind]] } });
  const failed = (component) => ({ component, componentHealthStatus: "Error" });
  const status = {
    clusterHealth: { clusterHealthStatus: "Warning", componentStatuses: [failed("nsmgr")] },
    namespaces: [{ name: "kube-public" }, { name: "shop", sliceName: "red" }],
  };
  await api.patch(cluster(name), { status }, "/status");
  const sliceHealth = { sliceHealthStatus: "Warning", componentStatuses: ["dns", "slice-router"].map(failed) };
  await api.patch(
    config(`red-${name}`),
    { status: { sliceHealth, onboardedAppNamespaces: [{ name: "shop" }] } },
    "/status",
  );
  return objects;
}

/** The same in its own cluster. */
async function leaveInCluster({ api }) {
  const named = (apiVersion, kind, name, space, more) => ({
    apiVersion,
    kind,
    metadata: { name, namespace: space, ...more },
  });
  const exported = named("networking.kubeslice.io/v1beta1", "ServiceExport", "web", "shop", {
    finalizers: ["networking.kubeslice.io/serviceexport-finalizer"],
  });
  const policy = { ...named("networking.k8s.io/v1", "NetworkPolicy", "red-shop", "shop"), spec: { podSelector: {} } };
  const service = {
    ...named("v1", "Service", "svc-red-alpha-bravo-0-0", "kubeslice-system", {
      labels: { "kubeslice.io/slicegw": "red-alpha-bravo" },
    }),
    spec: { type: "NodePort", ports: [{ port: 11194, protocol: "UDP" }] },
  };
  const webhook = {
    name: "webhook.kubeslice.io",
    admissionReviewVersions: ["v1"],
    sideEffects: "None",
    failurePolicy: "Fail",
    clientConfig: { service: { name: "kubeslice-webhook-service", namespace: "kubeslice-system" } },
    rules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["pods"] }],
    namespaceSelector: { matchExpressions: [{ key: "kubeslice.io/slice", operator: "Exists" }] },
  };
  await api.create(
    namespaceObject("shop", { "kubeslice.io/slice": "red", "kubeslice.io/inject": "true" }),
    openCrd(exported.apiVersion, exported.kind),
    exported,
    policy,
    service,
    {
      ...named(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "kubeslice-mutating-webhook-configuration",
      ),
      webhooks: [webhook],
    },
  );
  const system = "kubeslice-system";
  const mounting = {
    containers: [{ name: "c", image: "none" }],
    volumes: [{ name: "hub", secret: { secretName: "kubeslice-hub" } }],
  };
  await api.create(
    { ...named("v1", "Service", "kubeslice-webhook-service", system), spec: { ports: [{ port: 443 }] } },
    {
      ...named("v1", "Secret", "kubeslice-hub", system, { labels: { "app.kubernetes.io/managed-by": "Helm" } }),
      stringData: { token: "kept" },
    },
    { ...named("v1", "Pod", "slicegate", system), spec: mounting },
  );
  const pod = { ...named("v1", "Pod", "web", "shop"), spec: { containers: [{ name: "c", image: "none" }] } };
  return { policy, startPod: () => api.create(pod) };
}

test("after upstream's operator, the daemon clears this cluster's objects, and doctor's commands clear the rest", async (t) => {
  const hub = await controlledHub(t, ["alpha", "bravo"]);
  const { api, controller, sites, config, hubFlags, localFlags } = hub;
  const [alpha] = sites;
  const flags = [...hubFlags, ...localFlags];
  const registered = {
    registrationStatus: "Registered",
    networkPresent: true,
    nodeIPs: ["192.0.2.99"],
    cniSubnet: ["10.244.0.0/16"],
  };
  for (const { name } of sites) await api.patch(cluster(name), { status: registered }, "/status");
  await controller.apply("red", { clusters: ["alpha", "bravo"], applicationNamespaces: ["shop"] });
  const [ours, theirs] = [await leaveOnHub(hub, "alpha", "bravo"), await leaveOnHub(hub, "bravo", "alpha")];
  const { policy, startPod } = await leaveInCluster(hub);
  await api.patch(cluster("alpha"), { metadata: { finalizers: ["example.test/kept", finalizers.Cluster] } });
  const byHand = exportOf("alpha", "till", "10.1.0.98", "written-by-hand");
  const offboarded = exportOf("alpha", "mail", "10.1.0.80", "mail-depot-alpha");
  offboarded.spec.serviceNamespace = "depot";
  await api.create(offboarded, byHand);
  const finalizersOf = (objects) =>
    Promise.all(objects.map(async (one) => (await api.get(one)).metadata.finalizers?.join() ?? ""));
  const exportNames = async () =>
    (await controller.list("ServiceExportConfig")).map(({ metadata }) => metadata.name).join();

  // With another cluster's credentials, the name may be a slip, so nothing is written.
  const versions = () => Promise.all(ours.map(async (one) => (await api.get(one)).metadata.resourceVersion));
  const untouched = await versions();
  const borrowed = api.credentials("borrowed", namespace);
  writeFileSync(join(borrowed, "clusterName"), "bravo");
  await alpha.start(["--hub-credentials", borrowed]);
  await alpha.until("it doubts its name", hasProblem("cluster-mismatch"));
  await alpha.until("it has read the hub", ({ gateways }) => gateways.length > 0);
  await alpha.daemon.stop();
  t.deepEqual(await versions(), untouched);

  await alpha.start(flags);
  await until("the finalizers to go", async () => (await finalizersOf(ours)).join() === "example.test/kept,,,");
  await until(
    "the export of another namespace to go",
    async () => (await exportNames()) === "web-shop-alpha,web-shop-bravo,written-by-hand",
  );
  const timeOf = (action, kind) =>
    Date.parse(
      api.requests().find(({ verb, objectRef }) => verb === action && objectRef?.resource === kind)
        .requestReceivedTimestamp,
    );
  const waitedMs =
    (await until("the audit log", () => timeOf("delete", "serviceexportconfigs"))) -
    timeOf("patch", "workerserviceimports");
  t.true(waitedMs > 5000, "an operator that still ran would have had time to put its finalizers back");
  const { status } = await api.until(
    "the list of namespaces",
    cluster("alpha"),
    (found) => found.status.namespaces.length === 1,
  );
  t.like(status, { namespaces: [{ name: "shop" }], clusterHealth: { clusterHealthStatus: "Normal" } });
  t.notRegex(JSON.stringify([status, (await api.get(config("red-alpha"))).status]), /nsmgr|dns|slice-router/);
  t.deepEqual(await finalizersOf(theirs), Object.values(finalizers));
  t.is((await api.get(cluster("bravo"))).status.clusterHealth.clusterHealthStatus, "Warning");
  t.false(hasProblem("operator-running")(await alpha.status()));

  await t.throwsAsync(startPod(), { message: /failed calling webhook/ });
  const inCluster = await serverFaults(t, alpha, flags);
  t.deepEqual(outcomes(inCluster), [
    "error cluster webhook",
    "warning cluster finalizers",
    "error cluster gateways",
    "warning cluster secret",
  ]);
  await followAsAdmin(hub, inCluster);
  const copied = await api.get({
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: "slicegate-hub", namespace: "kubeslice-system" },
  });
  t.deepEqual([atob(copied.data.token), copied.metadata.labels], ["kept", undefined]);
  await api.delete({ apiVersion: "v1", kind: "Pod", metadata: { name: "slicegate", namespace: "kubeslice-system" } });
  await eventually("a pod to be admitted", startPod);
  const mistyped = await serverFaults(t, alpha, [...flags, "--cluster", "alfa"]);
  t.notRegex(JSON.stringify(mistyped), /networkpolicy/, "under a wrong name, no namespace is taken for offboarded");

  // Bravo's operator is gone for good, and left in the middle of a rotation.
  await api.patch(
    rotation,
    { status: { currentRotationState: { "red-bravo-delta": { status: "IN_PROGRESS" } } } },
    "/status",
  );
  await controller.apply("red", { applicationNamespaces: [] });
  await until("the offboarded export to go", async () => (await exportNames()) === "web-shop-bravo,written-by-hand");
  await api.until("shop to be free", cluster("alpha"), (found) => found.status.namespaces.length === 0);
  await api.until(
    "shop to be let go",
    config("red-alpha"),
    (found) => found.status.onboardedAppNamespaces.length === 0,
  );
  await api.delete(byHand);
  await t.throwsAsync(controller.deleteSlice("red"), { message: /Deboarding of namespaces is in progress/ });
  const blocking = await serverFaults(t, alpha, flags);
  t.deepEqual(outcomes(blocking), [
    "warning hub rotation red",
    "warning hub slice red-bravo",
    "warning hub exports",
    "warning cluster namespaces",
  ]);
  await followAsAdmin(hub, blocking);
  await t.throwsAsync(api.get(policy), { message: /NotFound/ });
  await controller.renew("red", []);
  await controller.deleteSlice("red");
  const held = await serverFaults(t, alpha, flags);
  t.deepEqual(outcomes(held), ["warning hub finalizers"]);
  t.notRegex(held[0].message, /Cluster|red-alpha/);
  await followAsAdmin(hub, held);
  await controller.deleteCluster("bravo");

  await api.patch(cluster("alpha"), { metadata: { finalizers: [finalizers.Cluster] } });
  await alpha.until("it notices an operator at work", hasProblem("operator-running"));

  await alpha.daemon.stop();
  const [slip] = await serverFaults(t, alpha, [...hubFlags, "--cluster", "alfa"]);
  t.regex(slip.message, /^The hub has no Cluster alfa in kubeslice-demo\. .* Did you mean "alpha"\?$/);
});
