// Two gateways as the pods of a release, with the chart's own account, on an API server that is also their hub. It has
// no node and no controller, so the tests make the pods' objects. They share all this, and run in order.
import { join } from "node:path";
import ava from "ava";
import { stringify } from "yaml";
import { Lab } from "../../deploy/lab/lab.ts";
import { Site, writeWhole } from "../../deploy/lab/site.ts";
import { connect, serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { toolsEnv } from "../support/api-server.ts";
import { separate, writeOptions } from "../support/chain.ts";
import { behindService, objectOf, podOf, serviceOf } from "../support/exports.ts";
import { buildHub, namespace, namespaceObject, reportOf } from "../support/hub.ts";
import { hasProblem } from "../support/lab.ts";
import { core, definitionOf } from "../support/pod-site.ts";
import test from "../support/serial.ts";

const release = "edge-slicegate";
const labels = { "app.kubernetes.io/name": "slicegate", "app.kubernetes.io/instance": "edge" };
const pairLabels = { ...labels, "slicegate/role": "standby" };
let lab, hub, api, bravo, one, two, account, importPort;

function install(values) {
  const file = join(lab.folder, "values.yaml");
  writeWhole(file, stringify({ services: { namespaces: ["retail"] }, ...values }));
  const env = { ...toolsEnv, KUBECONFIG: api.kubeconfig("admin", { token: "admin-token" }), HOME: lab.folder };
  return api.host.start(["helm", "upgrade", "--install", "edge", "deploy/chart", "-f", file], { env }).succeeds();
}

const addressOf = (site) => site.uplinks[0].address;
const createPod = (name, address, podLabels) => api.create(podOf(name, address, { labels: podLabels }, "default"));
const untilRole = (site, role) => site.until(`it is the ${role} one`, ({ ha }) => ha.role === role);
const untilStandbyReady = (site) => site.until("the standby is ready", ({ ha }) => ha.standbyReady);

function startDaemon(site) {
  const flags = ["--cluster", "alpha", "--kubeconfig", account, "--release", release, ...hub.hubFlags];
  const ha = ["--state-secret", `${release}-state`, "--ha-key-file", join(lab.folder, "key")];
  return site.launch([...flags, ...ha], ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', site.name]);
}

/** The writes that the server has taken from a site. Each has a link of its own to it. */
function writesOf(site) {
  const isWrite = ({ verb }) => !["get", "list", "watch"].includes(verb);
  const source = `172.31.${[bravo, one, two].indexOf(site)}.2`;
  const writes = api.requests().filter((request) => isWrite(request) && request.sourceIPs[0] === source);
  return writes.filter(({ responseStatus }) => responseStatus.code < 300).map(({ requestURI }) => requestURI);
}

/** Resolves once the label and the import lead to this site alone, and the hub has a working gateway. */
async function untilAllLeadsTo(site) {
  const labelled = "/api/v1/namespaces/default/pods?labelSelector=slicegate/role=active";
  const names = async () => (await api.call("GET", labelled)).items.map(({ metadata }) => metadata.name).join();
  await until(`the label to be on ${site.name} alone`, async () => (await names()) === site.name);
  const { spec } = await api.until("the import", serviceOf("orders-slice"), Boolean);
  await until(`the import to lead to ${site.name}`, async () => {
    const [address, port] = await behindService(api, spec.clusterIP, 80);
    importPort ??= port;
    return address === addressOf(site) && port === importPort;
  });
  await untilImportWorksAt(site);
  await api.until("the hub to say up", hub.gateway("red-alpha-bravo"), (found) => reportOf(found).state === "up");
}

const untilImportWorksAt = (site) =>
  until("the import to answer", async () => (await connect(hub.internet, addressOf(site), importPort)) === "orders");

ava.before(async () => {
  lab = new Lab();
  hub = await buildHub(lab, { names: ["bravo", "alpha"], shapes: { alpha: { wans: 0 } } });
  ({ api } = hub);
  [bravo, one] = hub.sites;
  two = await Site.build(hub.internet, "second", 2, { wans: 0 });
  await api.connect(two);
  writeWhole(join(lab.folder, "key"), "the key of this test's two gateways");
  for (const site of [one, two]) {
    await site.pod.ip("link delete net0", "link delete net3");
    site.annotate([]);
    const lines = Object.entries(pairLabels).map(([key, value]) => `${key}="${value}"`);
    writeWhole(join(site.folder, "labels"), lines.join("\n"));
    const reach = [{ service: "db", port: 5432, to: `${bravo.app.address}:5432` }];
    // The lab's internet stands for the cluster network, and for a pod on it.
    const clusterSubnets = [`${site.uplinks[0].nextHop}/32`];
    writeOptions(site, { namespaces: ["retail"], reach }, { clusterSubnets });
  }
  writeOptions(bravo, { expose: [{ name: "orders.retail", port: 80, to: `${bravo.node.address}:8080` }] });
  await Promise.all([
    serve(bravo.node.host, 8080, "echo orders"),
    api.create(...hub.objects, namespaceObject("retail")),
  ]);
  bravo.launch(hub.hubFlags);
});
ava.after.always(() => lab.close());

test("a release goes between one replica and two, keeps its key, and refuses an attachment with static IPAM", async (t) => {
  const deployment = { ...core("Deployment", release), apiVersion: "apps/v1" };
  const keyOf = async () => (await api.get(core("Secret", `${release}-ha`))).data.key;
  const config = JSON.stringify({ plugins: [{ type: "macvlan", ipam: { type: "static" } }] });
  const attachment = objectOf("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "fibre", { spec: { config } });
  await api.create(definitionOf(attachment.apiVersion, attachment.kind, "network-attachment-definitions"));
  await api.call("POST", "/apis/k8s.cni.cncf.io/v1/namespaces/retail/network-attachment-definitions", attachment);
  await t.throwsAsync(install({ replicas: 2, networks: ["retail/fibre"] }), { message: /fibre has static IPAM/ });

  await install({ replicas: 2 });
  await install({ replicas: 1 });
  t.deepEqual((await api.get(deployment)).spec.strategy, { type: "Recreate" });
  t.deepEqual((await api.get(core("Service", `${release}-dns`))).spec.selector, labels);
  await install({ replicas: 2 });
  const key = await keyOf();
  await install({ replicas: 2, logLevel: "debug" });
  t.is(await keyOf(), key);
  t.like((await api.get(deployment)).spec.strategy, { rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } });
});

test("the account can label its own pods, and can change neither their images nor another pod", async (t) => {
  const token = (await api.kubectl("create", "token", release)).trim();
  account = api.kubeconfig("account", { token }, "default");
  await Promise.all([createPod("lone", "10.244.9.9", labels), createPod("other", "10.244.9.10", {})]);
  const patch = (name, body) => api.call("PATCH", api.path(core("Pod", name)), body, token).then(() => "done", String);
  const label = { metadata: { labels: { note: "yes" } } };
  const refusal = /only the metadata of its own release's pods/;
  await until("the policy to be in force", async () => refusal.test(await patch("other", label)));
  t.regex(await patch("lone", { spec: { containers: [{ name: "c", image: "another" }] } }), refusal);
  t.is(await patch("lone", label), "done");
});

test("a new pod is ready, and waits as a standby, until the pod of one replica has gone", async (t) => {
  await createPod(one.name, addressOf(one), pairLabels);
  startDaemon(one);
  const { ha, problems } = await one.until("it waits", hasProblem("ha-mismatch"));
  t.is(ha.role, "standby");
  t.regex(JSON.stringify(problems), /the pod lone/i);
  await one.until("it is ready", ({ ready, gateways }) => ready && gateways.length > 0);
  await one.pod.run("curl", "--fail", "--silent", "http://127.0.0.1:8701/readyz");
  t.deepEqual(writesOf(one), []);
  t.is((await one.status()).ha.role, "standby");
  await api.delete(core("Pod", "lone"));
  await untilAllLeadsTo(one);
});

test("a standby writes nothing, and after SIGTERM its predecessor does not report the site as stopped", async (t) => {
  await createPod(two.name, addressOf(two), pairLabels);
  startDaemon(two);
  await untilStandbyReady(two);
  t.deepEqual(writesOf(two), []);
  t.like((await api.get(core("Service", "db"))).spec, {
    selector: { ...labels, "slicegate/role": "active" },
    publishNotReadyAddresses: true,
  });

  const reports = api.watch("workerslicegateways/red-alpha-bravo", "{.metadata.annotations}", namespace);
  await reports.prints(/heartbeat/);
  t.is(await one.daemon.stop(), 0);
  await untilAllLeadsTo(two);
  await until("the state to be copied", () => writesOf(two).some((path) => path.endsWith(`${release}-state`)));
  await reports.stop();
  t.notRegex(reports.stdout, /stopped/);
});

test("with the API server away, a frozen pod's imports work at the other, and it writes nothing when it wakes", async (t) => {
  startDaemon(one);
  await untilStandbyReady(one);
  for (const program of [api.server, two.daemon]) program.signal("SIGSTOP");
  await untilRole(one, "active");
  await untilImportWorksAt(one);
  api.server.signal("SIGCONT");
  await untilAllLeadsTo(one);

  const { length } = writesOf(two);
  two.daemon.signal("SIGCONT");
  await untilRole(two, "standby");
  await untilStandbyReady(two);
  t.deepEqual(writesOf(two).slice(length), []);
});

test("of two pods that cannot hear each other, one writes, and the label follows the winner when they meet", async (t) => {
  const rejoin = await separate(hub.internet, one, two);
  const hasYielded = ({ problems }) => problems.some(({ message }) => message.startsWith("second has become active"));
  await one.until("it has left the writing to the other", hasYielded);
  await api.until(
    "the label",
    core("Pod", one.name),
    ({ metadata }) => metadata.labels["slicegate/role"] === "standby",
  );
  const { length } = writesOf(one);
  await api.delete(core("Service", "db"));
  await api.until("the Service to be made again", core("Service", "db"), Boolean);
  t.deepEqual(writesOf(one).slice(length), []);

  await rejoin();
  const { ha } = await untilStandbyReady(one);
  await untilAllLeadsTo(ha.role === "active" ? one : two);
});
