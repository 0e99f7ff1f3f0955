// No kube-proxy runs here, so nothing answers at a Service's own address. The node has the pods' addresses.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Capture } from "../../deploy/lab/capture.ts";
import { connect, serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { buildHub, namespaceObject } from "../support/hub.ts";
import { afterPass, codes, hasProblem, newLab, writeDocuments } from "../support/lab.ts";
import { sdewan } from "../support/offline.ts";
import { addSettings } from "../support/paths.ts";
import test from "../support/serial.ts";

const [clusterIp, exposedAt] = ["10.96.0.50", "10.1.0.200"];
const [first, second, third] = ["10.244.0.11", "10.244.0.12", "10.244.0.13"];
const service = {
  apiVersion: "v1",
  kind: "Service",
  metadata: { name: "web", namespace: "shop" },
  spec: {
    clusterIP: clusterIp,
    ports: [
      { name: "http", port: 80, targetPort: "http" },
      { name: "stream", port: 81, targetPort: 8081 },
      { name: "log", port: 80, protocol: "UDP", targetPort: 5140 },
    ],
  },
};
const endpointsOf = (conditions) =>
  Object.entries(conditions).map(([address, conditions]) => ({ addresses: [address], conditions }));
const endpointSlice = {
  apiVersion: "discovery.k8s.io/v1",
  kind: "EndpointSlice",
  metadata: { name: "web-1", namespace: "shop", labels: { "kubernetes.io/service-name": "web" } },
  addressType: "IPv4",
  ports: [
    { name: "log", port: 5140, protocol: "UDP" },
    { name: "http", port: 8080 },
    { name: "stream", port: 8081 },
  ],
  endpoints: endpointsOf({ [first]: { ready: true }, [second]: {}, [third]: { ready: false } }),
};

/** Flags for a kubeconfig whose token comes from a plugin, and the number of times that it has run. */
function byPlugin(api) {
  const runs = join(api.folder, "runs");
  writeFileSync(runs, "");
  const answer = JSON.stringify({ kind: "ExecCredential", status: { token: "local-token" } });
  const exec = { command: "sh", args: ["-c", `printf x >>${runs}; echo '${answer}'`] };
  return {
    flags: ["--kubeconfig", api.kubeconfig("plugin", { exec }, "default")],
    runs: () => readFileSync(runs).length,
  };
}

test("with no kube-proxy, an exposed Service's connections go to its ready endpoints, and follow them", async (t) => {
  const { api, sites, objects, hubFlags } = await buildHub(newLab(t));
  const [alpha, bravo] = sites;
  const node = alpha.node.host;
  await node.ip(...[first, second, third].map((address) => `address add ${address}/24 dev eth0`));
  await serve(node, 8080, "echo $SOCAT_SOCKADDR");
  await api.create(...objects, namespaceObject("shop"), service, endpointSlice);
  const expose = [
    { address: exposedAt, port: 1080, to: "web.shop.svc:80" },
    { address: exposedAt, port: 1081, to: `${clusterIp}:80` },
    { address: exposedAt, port: 1082, protocol: "udp", to: "Web.shop.svc.cluster.local:80" },
  ];
  addSettings(alpha, { slices: { red: { expose } } });
  const plugin = byPlugin(api);
  await Promise.all([alpha.start([...hubFlags, ...plugin.flags]), bravo.start(hubFlags)]);
  await Promise.all(sites.map((site) => site.untilGatewaysUp()));

  const untilListed = async (...addresses) => {
    const wanted = String(addresses.map((address) => `${address}:8080`));
    await alpha.until(`its endpoints are ${wanted}`, ({ slices }) => String(slices[0].expose[0].endpoints) === wanted);
    await afterPass(alpha);
  };
  const setEndpoints = (conditions) => api.patch(endpointSlice, { endpoints: endpointsOf(conditions) });
  const answering = async (port, calls = 30) => {
    const answers = await Promise.all(Array.from({ length: calls }, () => connect(bravo.app.host, exposedAt, port)));
    return [...new Set(answers)].filter(Boolean).sort();
  };
  await untilListed(first, second);
  t.deepEqual(await answering(1080), [first, second]);
  t.deepEqual(await answering(1081), [first, second]);
  t.like(await alpha.get("/v1/plan"), { inSync: true });
  t.regex(await alpha.cli("status").succeeds(), /web\.shop\.svc:80 \(2 endpoints\)/);
  t.deepEqual(codes(await alpha.status()), []);

  const rules = join(alpha.files.resources, "rules.yaml");
  writeDocuments(rules, [sdewan("FirewallRule", "web", { src: "*", dest: "*", dest_ip: clusterIp, dest_port: 80 })]);
  await afterPass(alpha);
  t.deepEqual(await answering(1080, 3), [], "a rule that names the Service's own address and port still closes it");
  writeDocuments(rules, [sdewan("FirewallRule", "web", { src: "*", dest: "*", dest_ip: clusterIp, dest_port: 99 })]);
  await api.patch(service, { spec: { sessionAffinity: "ClientIP" } });
  await until("one client to get one pod", async () => (await answering(1080)).length === 1);

  await api.patch(service, { spec: { sessionAffinity: "None", sessionAffinityConfig: null } });
  await setEndpoints({ [first]: {} });
  addSettings(alpha, ({ slices }) => slices.red.expose.push({ address: exposedAt, port: 1083, to: "web.shop.svc:81" }));
  await untilListed(first);
  const target = (port, dialled) => ({ host: node, address: "0.0.0.0", port, dialled: [exposedAt, dialled] });
  const arrivals = await Capture.start(node, "eth0", "udp dst port 5140");
  const stream = await tcpFlow(bravo.app.host, target(8081, 1083));
  const datagrams = await udpFlow(bravo.app.host, { ...target(5140, 1082), address: first }, { intervalMs: 10 });
  await setEndpoints({ [first]: { ready: false }, [third]: {} });
  await untilListed(third);
  await until("the UDP flow to move", () => arrivals.packets.at(-1).destination === third);
  await datagrams.stop();
  await stream.flows();
  t.like(await stream.stop(), { whole: true }, "a TCP connection stays with its pod");
  t.deepEqual(await answering(1080, 5), [third]);
  t.is(plugin.runs(), 1);

  await alpha.daemon.stop();
  await alpha.start([...hubFlags, "--kubeconfig", api.kubeconfig("expired", { token: "expired-token" }, "default")]);
  await Promise.all([untilListed(third), ...sites.map((site) => site.untilGatewaysUp())]);
  t.deepEqual(await answering(1080, 5), [third], "the endpoints outlast a restart with the API server away");
  api.kubeconfig("expired", { token: "local-token" }, "default");

  await setEndpoints({ [second]: { ready: false, serving: true, terminating: true }, [third]: { ready: false } });
  await untilListed(second);
  await setEndpoints({ [third]: { ready: false } });
  await untilListed();
  t.deepEqual(await answering(1080, 1), []);
  const { problems } = await alpha.until("nothing answers", hasProblem("target-unanswering"));
  t.regex(problems.map(({ message }) => message).join(), /the Service shop\/web has no ready IPv4 endpoint/);

  const range = { metadata: { name: "more" }, spec: { cidrs: ["10.1.240.0/24"] } };
  await api.create({ apiVersion: "networking.k8s.io/v1", kind: "ServiceCIDR", ...range });
  await alpha.until("a slice may not overlap a Service range", hasProblem("subnet-refused"));
});
