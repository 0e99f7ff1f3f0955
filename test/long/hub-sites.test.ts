import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { connect, serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { behindService, endpointSliceOf, serviceOf, untilGone } from "../support/exports.ts";
import { tcpFlow } from "../support/flows.ts";
import { buildHub, namespace, namespaceObject, reportOf, startHub } from "../support/hub.ts";
import { codes, newLab, readDocuments, tunnelsOf } from "../support/lab.ts";
import { askerAt, serviceAt } from "../support/names.ts";
import { activePath, addSettings, pathsOf, untilCarriedBy } from "../support/paths.ts";
import test from "../support/serial.ts";
import { changeLease, leaseAddresses, serveLease, serveNames, withClusterDns } from "../support/services.ts";

const serviceNamed = (name) => ({ apiVersion: "v1", kind: "Service", metadata: { name, namespace: "default" } });
const hubAddress = "203.0.113.50";

/** Leaves the pod only its cluster network, and puts the first WAN's address on the node, as a load balancer. */
async function behindLoadBalancer(cloud) {
  const [{ internet, providerDevice, address, nextHop }, spare] = cloud.uplinks;
  const node = cloud.node.host;
  await cloud.pod.ip(...["net0", "net1", "net2", "net3"].map((device) => `link delete ${device}`));
  cloud.annotate([]);
  for (const [device, uplink] of [
    ["out0", { providerDevice, address, nextHop }],
    ["out1", spare],
  ])
    await node.lab.link(
      { host: node, device, addresses: [`${uplink.address}/29`] },
      { host: internet, device: uplink.providerDevice, addresses: [`${uplink.nextHop}/29`] },
    );
  await node.ip(`route replace default via ${nextHop}`);
  await node.sysctl({ "net/ipv4/ip_forward": 1 });
  await node.nft(
    `table ip balancer { chain in { type nat hook prerouting priority -100; udp dport 30000-32767 iifname "out*" dnat to ${cloud.addresses.cluster}; }; }`,
  );
}

test("the example: three shops behind NAT, with DHCP and no way out but their WANs, call an app in the cloud by name", async (t) => {
  const hub = await buildHub(newLab(t), { names: ["cloud", "shop1", "shop2", "shop3"] });
  const { api, internet, sites, objects, gateway, config, localFlags } = hub;
  const [cloud, ...shops] = sites;
  const [shop] = shops;
  // The hub's API server is also the cloud's own. Only the first shop has one.
  await shop.pod.ip("link delete api0");
  const local = await startHub(hub.lab, [shop], { crds: [], name: "shop-api" });
  await local.api.create(namespaceObject("retail"));
  const [balancer, nextBalancer] = cloud.uplinks;
  await behindLoadBalancer(cloud);
  await serveNames(cloud.node.host, { "balancer.test": balancer.address });
  const server = await serve(cloud.node.host, 8080, "echo an order");
  const publicDns = await serveNames(internet, { "hub.test": hubAddress, "balancer.test": balancer.address });
  const credentials = await api.publish(internet, hubAddress, namespace);
  for (const [index, one] of shops.entries()) {
    await one.pod.ip("link delete net0", "link delete net3");
    await Promise.all(
      one.uplinks.flatMap((uplink, place) => [
        serveLease(uplink),
        uplink.translate(`203.0.113.${10 + 2 * index + place}`),
      ]),
    );
    await leaseAddresses(one);
  }
  cloud.configure({});
  for (const { files } of shops) copyFileSync("deploy/examples/shops/shop.yaml", files.settings);
  for (const { name, folder } of sites) {
    writeFileSync(join(folder, "labels"), `app="slicegate-${name}"`);
    config(`red-${name}`).spec.namespaceIsolationProfile = { applicationNamespaces: ["retail"] };
  }
  for (const { spec } of objects.filter(
    ({ kind, metadata }) => kind === "WorkerSliceGateway" && metadata.name.includes("cloud"),
  ))
    spec.gatewayConnectivityType = "LoadBalancer";
  await api.create(...objects, namespaceObject("retail"), ...readDocuments("deploy/crds/services.yaml"));
  await api.create(
    serviceOf("orders", { ports: [{ port: 80, targetPort: 8080 }] }),
    endpointSliceOf("orders", [{ port: 8080 }], [cloud.node.address]),
    ...readDocuments("deploy/examples/shops/export.yaml"),
  );
  await cloud.start([...hub.hubFlags, ...localFlags], withClusterDns(cloud));
  await shop.start(["--hub-credentials", credentials, ...local.localFlags, "--release", "slicegate"]);
  for (const one of shops.slice(1)) await one.start(["--hub-credentials", credentials]);
  for (const { name } of shops) {
    const service = serviceNamed(`slicegate-red-cloud-${name}`);
    await api.until("the cloud's Service", service, ({ spec }) => spec.type === "LoadBalancer");
    await api.patch(service, { status: { loadBalancer: { ingress: [{ hostname: "balancer.test" }] } } }, "/status");
  }

  // The other shops have no cluster to import into, and are given the address.
  for (const one of shops.slice(1)) {
    const {
      sites: [{ addresses }],
    } = await until("the export", () => serviceAt(one, "orders.retail"));
    addSettings(one, { slices: { red: { reach: [{ service: "orders", port: 80, to: `${addresses[0]}:80` }] } } });
    const { slices } = await one.until("it reaches the address", (status) => status.slices[0].reach.length > 0);
    await until("its call", () => connect(one.node.host, one.addresses.cluster, slices[0].reach[0].podPort));
  }

  for (const { name } of sites)
    await api.until(
      `${name} to be healthy`,
      config(`red-${name}`),
      ({ status }) => status?.sliceHealth?.sliceHealthStatus === "Normal",
    );
  for (const one of shops) {
    const status = await one.until("it is paired with the cloud", ({ gateways }) => gateways[0]?.state === "up");
    t.deepEqual(
      [status.gateways.map(({ state }) => state), codes(status), tunnelsOf(one.daemon).length],
      [["up", "disabled", "disabled"], one === shop ? [] : ["service-impossible"], 2],
    );
  }
  t.deepEqual(codes(await cloud.untilGatewaysUp()), []);
  await api.until(
    "the balancer's address, as an upstream client takes no name",
    gateway("red-cloud-shop1"),
    (found) => String(found.spec.localGatewayConfig.loadBalancerIps) === balancer.address,
  );
  await api.until(
    "the unwanted pair to say so",
    gateway("red-shop1-shop2"),
    (found) => reportOf(found).state === "disabled",
  );

  const [clusterIp] = await askerAt(shop.node.host, shop.addresses.cluster).untilAddresses(
    "orders.retail.svc.slice.local",
  );
  const dialled = await until("the import's endpoints", () => behindService(local.api, clusterIp, 80));
  t.is(await connect(shop.node.host, ...dialled), "an order");
  await server.stop();

  const flow = await tcpFlow(shop.node.host, { ...cloud.node, port: 8080, dialled });
  await shop.wan("net1").dropSilently();
  await api.until(
    "the hub to hear of it over LTE",
    gateway("red-shop1-cloud"),
    (found) => reportOf(found).activeWan === "net2" && reportOf(found).wans[0].state === "offline",
  );
  await api.patch(config("red-shop1"), { spec: { qosProfileDetails: { bandwidthCeilingKbps: 5000 } } });
  await shop.until("it hears the hub over LTE", ({ slices }) => slices[0].qos.ceilingKbps === 5000);
  await flow.flows();
  await shop.wan("net1").restore();

  publicDns.change({ "hub.test": hubAddress, "balancer.test": nextBalancer.address });
  await cloud.node.host.ip(`route replace default via ${nextBalancer.nextHop}`, "link delete out0");
  await shop.until("it dials the balancer's new address", (status) =>
    pathsOf(status).every(({ state, address }) => state === "up" && address === nextBalancer.address),
  );
  t.like(await flow.stop(), { whole: true });

  addSettings(shops[1], { peers: ["cluod"] });
  await api.patch(config("red-shop1"), { spec: { namespaceIsolationProfile: { applicationNamespaces: null } } });
  await untilGone(local.api, serviceOf("orders-slice"));
  for (const [what, name] of [
    ["a slice that carries nothing", "red-shop1"],
    ["a slice whose every pair a slip has disabled", "red-shop2"],
  ])
    await api.until(
      `${what} to be unhealthy`,
      config(name),
      ({ status }) => status.sliceHealth.sliceHealthStatus === "Warning",
    );
});

test("a server starts with no lease and gets one, and each end follows a new address and router", async (t) => {
  const { api, internet, sites, objects, gateway, hubFlags } = await buildHub(newLab(t));
  const [alpha, bravo] = sites;
  const [fibre, lte] = alpha.uplinks;
  await api.create(...objects);
  const [client] = await leaseAddresses(alpha, [
    { name: "red", interface: "net0" },
    { name: "office", interface: "net3" },
  ]);
  const [bravoClient] = await leaseAddresses(bravo, [{ name: "red", interface: "net0" }]);
  const [bravoServer] = await Promise.all([...bravo.uplinks, lte].map((uplink) => serveLease(uplink)));
  for (const site of sites) addSettings(site, { paths: { returnAfterMs: 100 } });
  for (const site of sites) await site.start(hubFlags);
  await serve(internet, 80);
  const untilPublished = (...addresses) =>
    api.until(
      "its addresses",
      gateway("red-alpha-bravo"),
      ({ metadata }) => String(JSON.parse(metadata.annotations["slicegate/endpoints"]).addresses) === String(addresses),
    );
  const untilSeenAs = (address) =>
    until(`the LAN to leave as ${address}`, async () => (await connect(alpha.lan.host, beacon.ipv4, 80)) === address);

  t.like((await untilCarriedBy(alpha, "net2")).wans[0], { state: "offline", reason: "it has no IPv4 address" });
  await Promise.all([untilPublished(lte.address), untilSeenAs(lte.address)]);
  const flow = await tcpFlow(bravo.app.host, alpha.app);
  const processes = tunnelsOf(alpha.daemon);
  const server = await serveLease(fibre);
  await Promise.all([
    untilPublished(fibre.address, lte.address),
    untilSeenAs(fibre.address),
    untilCarriedBy(alpha, "net1"),
  ]);

  const lease = { address: "192.0.2.42", nextHop: "192.0.2.41" };
  await changeLease(fibre, server, client, lease);
  await Promise.all([untilPublished(lease.address, lte.address), untilSeenAs(lease.address)]);
  await bravo.until("it dials the new address", (status) =>
    pathsOf(status).some(({ active, state, address }) => active && state === "up" && address === lease.address),
  );
  t.like(await alpha.until("all is well", (status) => activeWan(status) === "net1" && status.problems.length === 0), {
    wans: [{ nextHop: lease.nextHop }],
  });

  // The client's new lease lies inside the slice's subnet, as a provider's may.
  await changeLease(bravo.wan("net1"), bravoServer, bravoClient, { address: "10.1.200.2", nextHop: "10.1.200.1" });
  await bravo.wan("net1").translate("203.0.113.10");
  await bravo.until(
    "its slice is back on fibre",
    (status) => status.wans[0].nextHop === "10.1.200.1" && activePath(status)?.wan === "net1",
  );
  t.like(await flow.stop(), { whole: true });
  t.deepEqual(tunnelsOf(alpha.daemon), processes);
});
