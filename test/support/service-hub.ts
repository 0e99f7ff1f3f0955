// A hub with upstream's Role, started before the tests of the file that imports this. Alpha stands for an upstream worker:
// it runs stock OpenVPN as the server, and the tests write its exports. Bravo runs slicegate.
import ava from "ava";
import { Lab } from "../../deploy/lab/lab.ts";
import { connect, serve, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { Controller, controllerCrds, hubObject, openCrd } from "./controller.ts";
import { callService, kubeSlice, objectOf } from "./exports.ts";
import { buildHub, namespaceObject } from "./hub.ts";
import { codes, readDocuments } from "./lab.ts";
import { askerAt } from "./names.ts";
import { ServiceController, upstreamWorkerRules } from "./service-controller.ts";
import { decodeFiles, startStockServer } from "./stock-openvpn.ts";
import { appInFirstBlock } from "./upstream-site.ts";

export const pods = ["10.244.1.11", "10.244.1.12", "10.244.1.13"];
export const upstreamPods = { "web-0": "10.1.9.10", "web-1": "10.1.9.11" };
export const retail = namespaceObject("retail");
export const config = hubObject("WorkerSliceConfig", "red-bravo");
export const fullName = (name) => `${name}.retail.svc.slice.local`;
export const onHub = (name) => hubObject("ServiceExportConfig", `${name}-retail-bravo`);
const inRelease = (apiVersion, kind, more) => objectOf(apiVersion, kind, "slicegate", more, "default");
export const deployment = inRelease("apps/v1", "Deployment", {
  spec: {
    selector: { matchLabels: { app: "slicegate" } },
    template: { metadata: { labels: { app: "slicegate" } }, spec: { containers: [{ name: "c", image: "none" }] } },
  },
});
const endings = [];
export let lab, api, alpha, bravo, controller, services, hubFlags, localFlags, app, pod;

export const startDaemon = (flags = hubFlags) => bravo.start([...flags, ...localFlags, "--release", "slicegate"]);
export const untilNoProblems = () => bravo.until("it has no problem", (status) => codes(status).length === 0);
/** The daemon's writes of ServiceExportConfigs that the hub took, as "VERB NAME". */
export function hubWrites() {
  return api
    .requests()
    .filter(
      ({ objectRef, responseStatus }) => objectRef?.resource === "serviceexportconfigs" && responseStatus.code < 300,
    )
    .flatMap(({ verb, objectRef }) => (["list", "watch"].includes(verb) ? [] : `${verb} ${objectRef.name}`));
}

/** Resolves to the spec that upstream's worker reads, once it has that many endpoints. */
export async function untilUpstreamHas(name, count = 1) {
  const imported = hubObject("WorkerServiceImport", `${name}-retail-red-alpha`);
  const has = ({ spec }) => spec.sourceClusters && (spec.serviceDiscoveryEndpoints ?? []).length === count;
  return (await api.until(`${count} endpoints of ${name}`, imported, has)).spec;
}

/** Upstream's DNS gives only the address, and its clients dial the declared port there. */
export async function untilUpstreamGets(name, answer) {
  return until(`${name} to lead upstream's client to ${answer}`, async () => {
    const { serviceDiscoveryEndpoints: endpoints, serviceDiscoveryPorts: ports } = await untilUpstreamHas(name);
    return (await connect(alpha.app.host, endpoints[0].nsmIp, ports[0].port)) === answer;
  });
}

/** Resolves the name as a pod on the cluster network, and calls it until `answer` comes. */
export function untilPodGets(name, port, answer) {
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
