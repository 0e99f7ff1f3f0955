import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { untilPaired } from "../../deploy/lab/topology.ts";
import { pings, transfersWhole, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { buildHub, namespace, ownCrds, reportOf } from "../support/hub.ts";
import { afterPass, codes, hasProblem, kernelState, newLab, tunnelsOf } from "../support/lab.ts";
import { untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";

const stateIs = (state) => (gateway) => reportOf(gateway).state === state;

test("with only credentials and a name, three clusters pair and the hub shows the truth", async (t) => {
  const { api, sites, objects, gateway, secret, config, hubFlags } = await buildHub(newLab(t), {
    names: ["alpha", "bravo", "charlie"],
    crds: [],
  });
  const [alpha, bravo, charlie] = sites;
  await alpha.start(hubFlags);
  await bravo.start(["--hub-kubeconfig", api.certificateKubeconfig(), "--hub-namespace", namespace]);
  await charlie.start(hubFlags);
  await until(
    "the hub to have answered each",
    () => new Set(api.requests().map(({ sourceIPs }) => sourceIPs[0])).size === 3,
  );
  t.deepEqual(codes(await alpha.status()), [], "a CRD that is absent is no error");

  const [late, corrupt] = [secret("red-alpha-bravo"), secret("red-charlie-bravo")];
  await api.create(...ownCrds(), ...objects.filter((object) => object !== late && object !== corrupt), {
    ...corrupt,
    data: { ovpnConfigFile: btoa("up /bin/sh") },
  });
  const waiting = await api.until("alpha to wait", gateway("red-alpha-bravo"), stateIs("pending"));
  t.regex(reportOf(waiting).conditions[1].message, /waiting for the Secret red-alpha-bravo/);
  await bravo.until("it waits for the server", ({ gateways }) => /server's address.*ports/.test(gateways[0]?.reason));
  const refused = await api.until("charlie to refuse", gateway("red-charlie-bravo"), stateIs("invalid"));
  t.like(reportOf(refused), {
    problems: ["directive-refused"],
    conditions: [{ type: "Accepted", status: "False", reason: "DirectiveRefused" }],
  });
  t.true(await untilPings(charlie.app.host, alpha.app.address));

  await api.create(late);
  await api.patch(corrupt, { data: corrupt.data });
  await untilPaired(...sites);
  t.true(await transfersWhole(bravo.app.host, alpha.app));
  t.true(await pings(bravo.app.host, charlie.app.address));
  const up = await api.until(
    "the hub to show it",
    gateway("red-alpha-bravo"),
    (found) => found.status?.state === "up" && found.status.activeWan === "net1" && stateIs("up")(found),
  );
  t.like(reportOf(up), {
    observedGeneration: up.metadata.generation,
    peer: "bravo",
    problems: [],
    paths: [
      { state: "up", wan: "net1" },
      { state: "up", wan: "net2" },
    ],
    wans: [{ name: "net1", state: "online" }],
  });
  t.deepEqual(
    reportOf(up).conditions.map(({ type, status, observedGeneration }) => [type, status, observedGeneration]),
    [
      ["Accepted", "True", 2],
      ["Ready", "True", 2],
    ],
  );
  t.is(up.status.connectionState, "Connected");
  const { nodePort, nodePorts } = up.spec.localGatewayConfig;
  t.deepEqual([nodePort, nodePorts.length], [nodePorts[0], 2]);
  const servers = await Promise.all(
    ["red-alpha-bravo", "red-alpha-charlie", "red-bravo-charlie"].map((name) => api.get(gateway(name))),
  );
  t.is(new Set(servers.flatMap(({ spec }) => spec.localGatewayConfig.nodePorts)).size, 6);
  t.regex(
    await api.kubectl("get", "workerslicegateways", "-n", namespace),
    /NAME +ROLE +STATE +PEER +WAN[^]*red-alpha-bravo +Server +up +bravo +net1/,
  );
  await api.until(
    "the slice to be healthy",
    config("red-alpha"),
    ({ status }) => status?.sliceHealth?.sliceHealthStatus === "Normal",
  );

  await alpha.wan("net1").dropSilently();
  await api.until(
    "the failover",
    gateway("red-alpha-bravo"),
    (found) => stateIs("degraded")(found) && reportOf(found).activeWan === "net2",
  );
  t.is(await alpha.daemon.stop(), 0);
  t.like(await api.get(gateway("red-alpha-bravo")), { status: { state: "stopped", connectionState: "NotConnected" } });
  t.is(reportOf(await api.get(gateway("red-alpha-charlie"))).state, "stopped");
  t.is((await api.get(config("red-alpha"))).status.sliceHealth.sliceHealthStatus, "Warning");
  await api.until("bravo to see it", gateway("red-bravo-alpha"), stateIs("down"));
  await api.until(
    "bravo's slice to say so",
    config("red-bravo"),
    ({ status }) => status.sliceHealth.sliceHealthStatus === "Warning",
  );
  const reasons = async () =>
    (await api.call("GET", `/api/v1/namespaces/${namespace}/events`)).items.map(
      ({ involvedObject, reason }) => `${involvedObject.name} ${reason}`,
    );
  await until("the Events", async () => {
    const seen = await reasons();
    return ["red-bravo-alpha GatewayUp", "red-bravo-alpha GatewayDown", "red-charlie-bravo GatewayRefused"].every(
      (event) => seen.includes(event),
    );
  });

  const requests = api.requests();
  t.deepEqual(
    requests.filter(({ responseStatus }) => responseStatus?.code === 403),
    [],
  );
  const secretsOfAlpha = requests.filter(
    ({ objectRef, sourceIPs }) => objectRef?.resource === "secrets" && sourceIPs[0] === "172.31.0.2",
  );
  t.deepEqual([...new Set(secretsOfAlpha.map(({ objectRef }) => objectRef.name))].sort(), [
    "red-alpha-bravo",
    "red-alpha-charlie",
  ]);
  t.false(sites.some(({ daemon }) => daemon.output.includes("worker-token")));
});

test("traffic goes on while the hub is away, also across a restart, and its return restarts nothing", async (t) => {
  const { api, sites, objects, gateway, config, secret, hubFlags } = await buildHub(newLab(t), {
    pairFlags: ["--protocol", "tcp"],
  });
  const [alpha, bravo] = sites;
  await api.create(...objects);
  for (const site of sites) await site.start(hubFlags);
  await untilPaired(...sites);
  const processes = () => sites.map(({ daemon }) => tunnelsOf(daemon));
  const untilBack = () =>
    Promise.all(sites.map((site) => site.until("the hub is back", ({ problems }) => problems.length === 0)));
  await untilSettled(sites);
  const before = processes();

  await api.server.stop("SIGKILL");
  await alpha.until("the hub refuses", hasProblem("api-unreachable"));
  t.true(await pings(bravo.app.host, alpha.app.address));
  api.credentials("credentials", namespace, "expired-token");
  await api.launch();
  t.true((await alpha.until("the token is refused", hasProblem("api-refused"))).ready);
  t.true(await pings(bravo.app.host, alpha.app.address));
  api.credentials("credentials", namespace, "second-token");
  await untilBack();
  await Promise.all(sites.map(afterPass));
  t.deepEqual(processes(), before, "a relist restarts nothing");

  await api.host.nft("table inet away { chain in { type filter hook input priority 0; iifname != lo drop; }; }");
  await api.patch(config("red-bravo"), { spec: { qosProfileDetails: { bandwidthCeilingKbps: 5000 } } });
  const ports = (await alpha.status()).gateways[0].paths.map(({ port }) => port);
  await alpha.daemon.stop();
  await alpha.cli("cleanup", "--state-dir", alpha.files.state).succeeds();
  await alpha.start(hubFlags);
  t.deepEqual(
    (await alpha.untilGatewaysUp()).gateways[0].paths.map(({ port }) => port),
    ports,
  );
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  await bravo.until("the silence is noticed", hasProblem("api-unreachable"));
  // A path that found its server by another address during the restart goes home, which starts a process.
  await untilSettled(sites);
  const restarted = processes();
  await api.host.nft("delete table inet away");
  await untilBack();
  await bravo.until("it has caught up", ({ slices }) => slices[0].qos.ceilingKbps === 5000);
  t.deepEqual(processes(), restarted);

  await bravo.daemon.stop();
  for (const object of [gateway("red-bravo-alpha"), secret("red-bravo-alpha"), config("red-bravo")])
    await api.delete(object);
  await bravo.start(hubFlags);
  await bravo.until("the gateway is gone", ({ gateways, slices }) => gateways.length + slices.length === 0);
  await afterPass(bravo);
  const left = await kernelState(bravo.pod);
  t.notRegex(left, /slg|path_/);
  t.regex(left, /to 10\.1\.0\.0\/16 unreachable/, "its subnet stays closed");
  t.is(await bravo.pod.start(["grep", "-r", "ovpnConfigFile", bravo.files.state]).ended, 1, "nor is its Secret kept");
});

test("a hub edit of the address is followed, and one that points a subnet at our LAN or the cluster is refused", async (t) => {
  const { api, sites, objects, gateway, config, hubFlags, localFlags } = await buildHub(newLab(t));
  const [alpha, bravo] = sites;
  await api.create(...objects, {
    apiVersion: "v1",
    kind: "Node",
    metadata: { name: "one" },
    spec: { podCIDR: "10.42.7.0/24", podCIDRs: ["10.42.7.0/24"] },
  });
  await alpha.start([...hubFlags, ...localFlags]);
  await bravo.start(hubFlags);
  await alpha.untilGatewaysUp();
  const moved = (start) =>
    JSON.parse(JSON.stringify([config("red-alpha"), gateway("red-alpha-bravo")]).replaceAll("10.1.", `${start}.`));
  for (const [start, reason] of [
    ["192.168", /overlaps 192\.168\.10\.1\/24 on net3/],
    ["10.42", /overlaps 10\.42\.7\.0\/24 of this cluster's own network/],
  ]) {
    // With alpha's own block moved off the LAN, as a device inside it would be taken for the slice's.
    const edited = JSON.parse(JSON.stringify(moved(start)).replaceAll(`${start}.0.0/20`, `${start}.32.0/20`));
    for (const object of edited) await api.patch(object, { spec: object.spec });
    await alpha.until("it refuses", ({ problems }) => problems.some(({ message }) => reason.test(message)));
    const shown = await api.until(
      "the refusal",
      gateway("red-alpha-bravo"),
      (found) => reportOf(found).observedGeneration === found.metadata.generation,
    );
    t.like(reportOf(shown), { state: "up", conditions: [{ status: "False", reason: "SubnetRefused" }] });
    t.true(await pings(bravo.app.host, alpha.app.address));
    t.true(await pings(alpha.pod, alpha.lan.address));
  }
  await alpha.daemon.stop();
  await alpha.start([...hubFlags, "--kubeconfig", api.kubeconfig("expired", { token: "expired-token" }, "default")]);
  t.true(codes(await alpha.status()).includes("subnet-refused"), "also while the nodes cannot be read");
  t.true(await untilPings(bravo.app.host, alpha.app.address));
  for (const object of moved("10.1")) await api.patch(object, { spec: object.spec });
  await api.until(
    "the stale condition to go",
    gateway("red-alpha-bravo"),
    (found) => reportOf(found).conditions[0].status === "True",
  );

  const setAddresses = (nodeIps) =>
    api.patch(gateway("red-alpha-bravo"), { spec: { localGatewayConfig: { nodeIps } } });
  const tells = (addresses) => (found) =>
    String(JSON.parse(found.metadata.annotations["slicegate/endpoints"]).addresses) === addresses;
  await setAddresses(["192.0.2.10"]);
  await api.until("an admin's address to outrank the WANs'", gateway("red-alpha-bravo"), tells("192.0.2.10"));
  await alpha.until("both paths come by net2", ({ gateways }) =>
    gateways[0].paths.every(({ wan, state }) => wan === "net2" && state === "up"),
  );
  t.true(await untilPings(bravo.app.host, alpha.app.address));
});

test("a server with no WAN keeps a Service, and publishes the nodes' or the load balancer's address", async (t) => {
  const { api, sites, objects, gateway, hubFlags, localFlags } = await buildHub(newLab(t), {
    shapes: { alpha: { wans: 0 } },
  });
  const [alpha, bravo] = sites;
  // With no kube-proxy here, the node's address is the pod's own; a node port and its target are one number.
  const addresses = [
    { type: "InternalIP", address: "172.30.0.1" },
    { type: "ExternalIP", address: alpha.wan("eth0").address },
  ];
  const node = { metadata: { name: "one" }, spec: { providerID: "aws:///zone/i-1" }, status: { addresses } };
  await api.create(...objects, { apiVersion: "v1", kind: "Node", ...node });
  await alpha.start([...hubFlags, ...localFlags]);
  await bravo.start(hubFlags);
  await alpha.until("it lacks the labels", hasProblem("service-impossible"));
  writeFileSync(join(alpha.folder, "labels"), 'app="slicegate"\npod-template-hash="5d4f"');
  await bravo.untilGatewaysUp();
  t.true(await untilPings(bravo.app.host, alpha.app.address));

  const service = {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name: "slicegate-red-alpha-bravo", namespace: "default" },
  };
  const { nodePorts } = (await api.get(gateway("red-alpha-bravo"))).spec.localGatewayConfig;
  const { spec } = await api.until("its ports", service, (found) => found.spec.ports[0].targetPort === nodePorts[0]);
  t.like(spec, {
    type: "NodePort",
    ipFamilies: ["IPv4"],
    ports: nodePorts.map((port) => ({ protocol: "UDP", nodePort: port, targetPort: port })),
  });
  t.deepEqual(spec.selector, { app: "slicegate" });

  const { uid } = (await api.get(service)).metadata;
  await alpha.daemon.stop();
  await alpha.cli("cleanup", "--state-dir", alpha.files.state).succeeds();
  rmSync(alpha.files.state, { recursive: true, force: true });
  writeFileSync(join(alpha.folder, "labels"), 'name="slicegate"');
  const options = [
    "--service-annotations",
    '{"example.com/pool":"edge"}',
    "--load-balancer-class",
    "service.k8s.aws/nlb",
  ];
  await alpha.start([...hubFlags, ...localFlags, ...options]);
  const adopted = await api.until("the new pod's labels", service, (found) => found.spec.selector.name);
  t.deepEqual(adopted.spec.selector, { name: "slicegate" });
  t.is(adopted.metadata.uid, uid, "a new pod keeps the Service");

  const setPorts = (ports) =>
    api.patch(gateway("red-alpha-bravo"), { spec: { localGatewayConfig: { nodePorts: ports } } });
  await setPorts([31001, 31002, 31003, 31004, 31005]);
  const refused = await api.until("the refusal", gateway("red-alpha-bravo"), (found) =>
    reportOf(found).problems.includes("limit-exceeded"),
  );
  t.deepEqual(JSON.parse(refused.metadata.annotations["slicegate/endpoints"]).ports, nodePorts);
  t.deepEqual(
    (await api.get(service)).spec.ports,
    spec.ports,
    "a refused edit leaves the Service with the running tunnels",
  );
  await setPorts(nodePorts);

  await api.patch(gateway("red-alpha-bravo"), { spec: { gatewayConnectivityType: "LoadBalancer" } });
  t.like(await api.until("a load balancer", service, (found) => found.spec.type === "LoadBalancer"), {
    metadata: {
      annotations: { "example.com/pool": "edge", "service.beta.kubernetes.io/aws-load-balancer-type": "external" },
    },
    spec: { loadBalancerClass: "service.k8s.aws/nlb" },
  });
  await api.patch(service, { status: { loadBalancer: { ingress: [{ ip: "192.0.2.77" }] } } }, "/status");
  await api.until(
    "its address",
    gateway("red-alpha-bravo"),
    (found) => String(found.spec.localGatewayConfig.loadBalancerIps) === "192.0.2.77",
  );
  alpha.configure({ advertise: ["192.0.2.99"] });
  await api.until(
    "the settings' address",
    gateway("red-alpha-bravo"),
    (found) => String(found.spec.localGatewayConfig.loadBalancerIps) === "192.0.2.99",
  );

  await api.delete(gateway("red-alpha-bravo"));
  await until("the Service to go", () =>
    api.get(service).then(
      () => false,
      (error) => /NotFound/.test(error.message),
    ),
  );
});
