import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { connect, serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { tcpFlow } from "../support/flows.ts";
import { buildHub, namespace, reportOf } from "../support/hub.ts";
import { codes, newLab, tunnelsOf } from "../support/lab.ts";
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
  await node.ip(`route replace default via ${nextHop}`, "address add 10.96.0.10/32 dev lo");
  await node.sysctl({ "net/ipv4/ip_forward": 1 });
  await node.nft(
    `table ip balancer { chain in { type nat hook prerouting priority -100; udp dport 30000-32767 iifname "out*" dnat to ${cloud.addresses.cluster}; }; }`,
  );
}

test("the example: three shops behind NAT, with DHCP and no way out but their WANs, call an app in the cloud", async (t) => {
  const hub = await buildHub(newLab(t), { names: ["cloud", "shop1", "shop2", "shop3"] });
  const { api, internet, sites, objects, gateway, config, localFlags } = hub;
  const [cloud, ...shops] = sites;
  const [balancer, nextBalancer] = cloud.uplinks;
  await behindLoadBalancer(cloud);
  await serveNames(cloud.node.host, { "orders.retail.svc": "10.96.0.10", "balancer.test": balancer.address });
  const server = await serve(cloud.node.host, 8080, "echo an order");
  const publicDns = await serveNames(internet, { "hub.test": hubAddress, "balancer.test": balancer.address });
  const credentials = await api.publish(internet, hubAddress, namespace);
  for (const [index, shop] of shops.entries()) {
    await shop.pod.ip("link delete net0", "link delete net3");
    await Promise.all(
      shop.uplinks.flatMap((uplink, place) => [
        serveLease(uplink),
        uplink.translate(`203.0.113.${10 + 2 * index + place}`),
      ]),
    );
    await leaseAddresses(shop);
  }
  for (const site of sites) {
    copyFileSync(`deploy/examples/shops/${site === cloud ? "cloud" : "shop"}.yaml`, site.files.settings);
    writeFileSync(join(site.folder, "labels"), `app="slicegate-${site.name}"`);
  }
  for (const { spec } of objects.filter(
    ({ kind, metadata }) => kind === "WorkerSliceGateway" && metadata.name.includes("cloud"),
  ))
    spec.gatewayConnectivityType = "LoadBalancer";
  await api.create(...objects);
  await cloud.start([...hub.hubFlags, ...localFlags], withClusterDns(cloud));
  // All share one API server, where only one can have a Service called orders.
  for (const shop of shops)
    await shop.start(["--hub-credentials", credentials, ...(shop === shops[0] ? localFlags : [])]);
  for (const { name } of shops) {
    const service = serviceNamed(`slicegate-red-cloud-${name}`);
    await api.until("the cloud's Service", service, ({ spec }) => spec.type === "LoadBalancer");
    await api.patch(service, { status: { loadBalancer: { ingress: [{ hostname: "balancer.test" }] } } }, "/status");
  }

  for (const { name } of sites)
    await api.until(
      `${name} to be healthy`,
      config(`red-${name}`),
      ({ status }) => status?.sliceHealth?.sliceHealthStatus === "Normal",
    );
  const [shop] = shops;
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

  const { spec } = await api.until("the shop's Service", serviceNamed("orders"), (found) => found.spec.ports);
  t.like(spec, { selector: { app: "slicegate-shop1" }, ports: [{ port: 80, protocol: "TCP" }] });
  const orders = (from) => ({
    host: cloud.node.host,
    address: "10.96.0.10",
    port: 8080,
    dialled: [from.addresses.cluster, spec.ports[0].targetPort],
  });
  for (const one of shops) t.is(await connect(one.node.host, ...orders(one).dialled), "an order");
  await server.stop();

  const flow = await tcpFlow(shop.node.host, orders(shop));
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
  addSettings(shop, { slices: {} });
  await until("the Service to go", () =>
    api.get(serviceNamed("orders")).then(
      () => false,
      (error) => /NotFound/.test(error.message),
    ),
  );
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
