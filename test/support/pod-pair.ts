// The chart's two replicas on the cluster of pod-site.ts. It has one node, so they do without their anti-affinity.
import { serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { setOptions } from "./chain.ts";
import { endpointSlicesWith, serviceOf } from "./exports.ts";
import { namespaceObject } from "./hub.ts";
import { core, gatewayPod } from "./pod-site.ts";

export const pairValues = {
  replicas: 2,
  affinity: { podAntiAffinity: {} },
  // With the default, the node's own programs can starve two pods that start together.
  resources: { requests: { cpu: "500m" } },
  cluster: "alpha",
  hub: { secret: "kubeslice-hub" },
};
export const roleOf = ({ metadata }) => metadata.labels["slicegate/role"];
const isReady = ({ status }) => status.conditions?.some(({ type, status }) => type === "Ready" && status === "True");

export async function gatewayPods(api) {
  return (await api.call("GET", `/api/v1/pods?labelSelector=${gatewayPod}`)).items;
}

export async function statusIn(cluster, pod) {
  return JSON.parse(await cluster.exec(pod, "sh", "-c", "slicegate status --json; true"));
}

/** Resolves to `{ active, standby }` once those two are the only pods, both are ready, and `holds` is true of each. */
export function untilPair(api, holds = () => true) {
  const find = async () => {
    const pods = await gatewayPods(api);
    const [active, standby] = ["active", "standby"].map((role) => pods.find((pod) => roleOf(pod) === role));
    const isSettled = (pod) => isReady(pod) && !pod.metadata.deletionTimestamp && holds(pod);
    if (pods.length === 2 && active && standby && pods.every(isSettled)) return { active, standby };
    throw new Error(JSON.stringify(pods.map((pod) => [pod.metadata.name, roleOf(pod), pod.status.containerStatuses])));
  };
  return until("an active pod and a ready standby", find, 90_000);
}

/** Makes a new connection every 20 ms. `stop` gives the longest wait between two that were answered. */
async function keepCalling(from, address, port) {
  const script = `setInterval(() => require("net").connect(${port}, "${address}").setTimeout(500, function () { this.destroy(); })
    .on("error", () => {}).once("data", function () { console.log(Date.now()); this.destroy(); }), 20)`;
  const caller = from.start([process.execPath, "-e", script]);
  const timesMs = () => caller.stdout.split("\n").slice(0, -1).map(Number);
  const calls = {
    answered() {
      const sinceMs = Date.now();
      const count = () => timesMs().filter((timeMs) => timeMs > sinceMs).length;
      return until(`calls to ${address}:${port} to be answered`, () => count() >= 10, 60_000);
    },
    async stop() {
      await caller.stop();
      return Math.max(...timesMs().map((timeMs, index, all) => timeMs - (all[index - 1] ?? timeMs)));
    },
  };
  await calls.answered();
  return calls;
}

/**
 * Installs a pair with no second network, as the server of bravo. The node calls bravo's app by a `reach` Service and
 * by an import. Resolves to those Services, and the one for DNS.
 */
export async function installOnPlainCni({ api, bravo, install, nodeUplink }) {
  const { host, address } = bravo.app;
  const server = `require("net").createServer((socket) => socket.on("error", () => {}).end("bravo")).listen(5432, () => console.log("listening"))`;
  await Promise.all([
    host.start([process.execPath, "-e", server]).prints(/listening/),
    serve(bravo.node.host, 8080, "echo orders"),
    setOptions(bravo, { expose: [{ name: "orders.shop", port: 80, to: `${bravo.node.address}:8080` }] }),
    api.create(namespaceObject("shop")),
  ]);
  const red = { namespaces: ["shop"], reach: [{ service: "db", port: 5432, to: `${address}:5432` }] };
  await install({ ...pairValues, settings: { advertise: [nodeUplink.address], slices: { red } } });
  await untilPair(api);
  const addressOf = async (service) => (await api.until("a Service", service, Boolean, 60_000)).spec.clusterIP;
  return {
    reach: await addressOf(core("Service", "db")),
    imported: await addressOf(serviceOf("orders-slice", {}, "shop")),
    dns: await addressOf(core("Service", "slicegate-dns")),
  };
}

/**
 * Kills the active pod's daemon while the node calls through the `reach` Service. Resolves to the calls' longest gap, and
 * to the time from the kill until the successor's label is stored, and from there until kube-proxy has its address in
 * both Services that a call needs. kube-proxy often writes them a second apart.
 */
export async function killActive({ api, cluster }, { active, standby }, reach) {
  const portOf = async (name) =>
    (await endpointSlicesWith(api, `kubernetes.io/service-name=${name}`, "default"))[0].ports[0].port;
  const ports = await Promise.all(["slicegate-red-alpha-bravo", "db"].map(portOf));
  const calls = await keepCalling(cluster.host, reach, 5432);
  const labels = api.watch("pods", `{.metadata.name} {.metadata.labels.slicegate/role}`);
  const rules = cluster.host.start(["stdbuf", "-oL", "nft", "monitor", "rules"]);
  await labels.prints(new RegExp(`${standby.metadata.name} standby`));
  const timeOf = (program, text) => program.prints(new RegExp(text)).then(() => Date.now());
  // The container ends with its daemon, and the exec with it, so the kill comes just after the exec has returned.
  const kill = "(sleep 0.3; echo killed $(date +%s%3N) >/proc/1/fd/1; kill -9 $daemon) >/dev/null 2>&1 &";
  const [labelledMs, routedMs] = await Promise.all([
    timeOf(labels, `${standby.metadata.name} active`),
    Promise.all(ports.map((port) => timeOf(rules, `dnat to ${standby.status.podIP}:${port}\\b`))).then((times) =>
      Math.max(...times),
    ),
    cluster.exec(active, "sh", "-c", `daemon=$(cat /proc/1/task/1/children); ${kill}`),
  ]);
  await calls.answered();
  const [gapMs] = await Promise.all([calls.stop(), labels.stop(), rules.stop()]);
  const log = await until("the killed container's log", () => api.kubectl("logs", "--previous", active.metadata.name));
  return { gapMs, labelMs: labelledMs - Number(/killed (\d+)/.exec(log)[1]), serviceMs: routedMs - labelledMs };
}
