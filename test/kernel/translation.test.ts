import { join } from "node:path";
import { parseAllDocuments } from "yaml";
import { Capture } from "../../deploy/lab/capture.ts";
import { startSites, untilPaired } from "../../deploy/lab/topology.ts";
import { connect, pings, serve, transfersWhole } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { addNetwork } from "../support/cni.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { afterPass, codes, hasProblem, stoppedSites } from "../support/lab.ts";
import { addSettings, untilCarriedBy } from "../support/paths.ts";
import { untilActive } from "../support/plain-host.ts";
import test from "../support/serial.ts";
import { detachSlice, serveNames, withClusterDns } from "../support/services.ts";
import { addSlice } from "../support/slices.ts";
import { clientOfUpstream } from "../support/upstream-site.ts";
import { watchDevice, watchForClearText } from "../support/wire.ts";

const [web, newWeb, exposedAt] = ["10.96.0.10", "10.96.0.11", "10.1.16.10"];

/** Bravo has no second network; its node stands for its cluster, with the Services' addresses and DNS. */
async function oneEndTranslated(t, { expose = [], reach = [] }, prepare) {
  const sites = await stoppedSites(t, ["--dscp", "AF21"]);
  const { alpha, bravo } = sites;
  await detachSlice(bravo);
  await bravo.pod.sysctl({ "net/ipv4/conf/all/rp_filter": 1 });
  await bravo.node.host.ip(...[web, newWeb].map((address) => `address add ${address}/32 dev lo`));
  const dns = await serveNames(bravo.node.host, { "web.shop.svc": web });
  const exposed = expose.map(([protocol, port, targetPort]) => ({
    address: exposedAt,
    port,
    protocol,
    to: `web.shop.svc:${targetPort}`,
  }));
  const reached = reach.map(([protocol, port]) => ({
    service: "db",
    port,
    protocol,
    to: `${alpha.app.address}:${port}`,
  }));
  addSettings(bravo, { slices: { red: { expose: exposed, reach: reached } } });
  await prepare?.(sites);
  await alpha.start();
  await bravo.start([], withClusterDns(bravo));
  await untilPaired(alpha, bravo);
  const { slices } = await bravo.until("its names resolve", (status) =>
    status.slices[0].expose.every(({ target }) => target),
  );
  await afterPass(bravo);
  return { ...sites, dns, podPorts: slices[0].reach.map(({ podPort }) => podPort) };
}

test("TCP and UDP pass both ways with one end translated, in the slice's class and through a WAN cut", async (t) => {
  const both = (port, ...more) => ["tcp", "udp"].map((protocol) => [protocol, port, ...more]);
  const { internet, alpha, bravo, podPorts } = await oneEndTranslated(t, {
    expose: [...both(80, 8080), ["tcp", 7100, 7100]],
    reach: both(5432),
  });
  const watch = await watchForClearText(bravo);
  const outer = await Capture.start(internet, bravo.wan("net1").providerDevice, "udp", 64);
  const service = { host: bravo.node.host, address: web, port: 8080, dialled: [exposedAt, 80] };
  const remote = (podPort) => ({ ...alpha.app, port: 5432, dialled: [bravo.addresses.cluster, podPort] });
  t.true(await transfersWhole(alpha.app.host, { host: bravo.node.host, address: exposedAt }));
  await outer.stop();
  t.deepEqual([...new Set(outer.packets.map(({ dscp }) => dscp))], [18]);
  t.true((await bravo.status()).queues.find(({ device, slice }) => device === "net1" && slice).sentBytes > 20_000);

  const streams = await Promise.all([tcpFlow(alpha.app.host, service), tcpFlow(bravo.node.host, remote(podPorts[0]))]);
  const datagrams = await Promise.all([
    udpFlow(alpha.app.host, service, { intervalMs: 10 }),
    udpFlow(bravo.node.host, remote(podPorts[1]), { intervalMs: 10 }),
  ]);
  await bravo.wan("net1").dropSilently();
  await untilCarriedBy(bravo, "net2");
  for (const flow of [...streams, ...datagrams]) await flow.flows();
  t.like(await Promise.all([...streams, ...datagrams].map((flow) => flow.stop())), [{ whole: true }, { whole: true }]);
  // The plan is compared below, and differs from the kernel while a WAN's failure or return is being written.
  await untilActive(bravo, "net2");
  await bravo.wan("net1").restore();
  await untilActive(bravo, "net1");
  t.deepEqual(await watch.finish(), []);

  await Promise.all([serve(bravo.node.host, 8080), serve(alpha.app.host, 5432)]);
  t.is(await connect(alpha.app.host, exposedAt, 80), bravo.addresses.cluster);
  t.is(await connect(bravo.node.host, bravo.addresses.cluster, podPorts[0]), "10.1.16.1");
  t.like(await bravo.get("/v1/plan"), { inSync: true });
  t.regex(await bravo.cli("status").succeeds(), /red +10\.1\.16\.10:80\/tcp +web\.shop\.svc:8080 \(10\.96\.0\.10\)/);
  const explain = (source, destination, port) =>
    bravo.get(`/v1/explain?source=${source}&destination=${destination}&port=${port}`);
  t.like(await explain(alpha.app.address, exposedAt, 80), { outcome: "slice", slice: "red" });
  t.like(await explain(alpha.app.address, exposedAt, 81), { outcome: "dropped" });
  t.like(await explain(bravo.node.address, bravo.addresses.cluster, podPorts[0]), { outcome: "slice", slice: "red" });
});

test("nothing but the exposed port can be reached, and only the cluster can use a reach", async (t) => {
  const { internet, alpha, bravo, podPorts } = await oneEndTranslated(
    t,
    { expose: [["tcp", 80, 8080]], reach: [["tcp", 5432]] },
    (sites) => addSettings(sites.bravo, { lans: ["net3"] }),
  );
  await Promise.all([
    ...[8080, 81, 22].map((port) => serve(bravo.node.host, port)),
    serve(alpha.app.host, 5432),
    serve(alpha.app.host, 22),
  ]);
  t.truthy(await connect(alpha.app.host, exposedAt, 80));
  t.truthy(await connect(bravo.node.host, bravo.addresses.cluster, podPorts[0]));
  const outsiders = [
    connect(internet, bravo.wan("net1").address, podPorts[0]),
    connect(bravo.lan.host, bravo.addresses.lan, podPorts[0]),
    ...[5432, 22].map((port) => connect(bravo.node.host, alpha.app.address, port)),
  ];
  t.deepEqual((await Promise.all(outsiders)).filter(Boolean), []);

  // The peer does no filtering of its own, and routes the cluster's addresses into the tunnel.
  const { device } = (await untilCarriedBy(alpha, "net1")).gateways[0].paths[0];
  alpha.daemon.signal("SIGSTOP");
  await alpha.pod.nft(
    "flush chain inet slicegate filter_forward",
    "insert rule inet slicegate leave iifname net0 accept",
  );
  await alpha.pod.ip("rule add priority 10 iif net0 lookup 10", `route add default dev ${device} table 10`);
  t.truthy(await connect(alpha.app.host, exposedAt, 80));
  // The daemon's own probes of the target come from the last ports, which no translated connection gets here.
  const probes = `host ${web} and tcp port 8080 and tcp portrange 65501-65535`;
  const watch = await watchDevice(
    bravo.node.host,
    "eth0",
    bravo.addresses.cluster,
    `not udp port 53 and not (${probes})`,
  );
  const attempts = [
    ...[81, 8080].map((port) => connect(alpha.app.host, exposedAt, port)),
    ...[web, bravo.node.address, "10.1.16.11", "10.1.16.1"].flatMap((address) => [
      connect(alpha.app.host, address, 8080),
      pings(alpha.app.host, address),
    ]),
    pings(alpha.app.host, exposedAt),
    alpha.app.host.start(["socat", "-u", "-", `UDP4:${exposedAt}:80`], { input: "x" }).ended,
  ];
  t.deepEqual((await Promise.all(attempts)).filter(Boolean), []);
  t.deepEqual(await watch.finish(), []);
});

test("an exposed name is followed when it changes, kept while DNS is away, and closed when it is gone", async (t) => {
  const { alpha, bravo, dns } = await oneEndTranslated(t, {
    expose: [
      ["tcp", 80, 8080],
      ["udp", 80, 8080],
    ],
  });
  await serve(bravo.node.host, 8080, "echo $SOCAT_SOCKADDR");
  const answers = () => connect(alpha.app.host, exposedAt, 80);
  t.is(await answers(), web);
  const arrivals = await Capture.start(bravo.node.host, "eth0", "udp dst port 8080");
  const flow = await udpFlow(
    alpha.app.host,
    { host: bravo.node.host, address: web, port: 8080, dialled: [exposedAt, 80] },
    { intervalMs: 20 },
  );
  dns.change({ "web.shop.svc": newWeb });
  await until("the flow to move", () => arrivals.packets.at(-1).destination === newWeb);
  await flow.stop();
  t.is(await answers(), newWeb);

  dns.server.signal("SIGSTOP");
  await bravo.until("the name does not resolve", hasProblem("name-unresolved"));
  await bravo.daemon.stop();
  await bravo.start([], withClusterDns(bravo));
  await untilPaired(alpha, bravo);
  t.is(await answers(), newWeb);

  dns.change({});
  dns.server.signal("SIGCONT");
  await bravo.until("the name is gone", ({ slices }) => slices[0].expose.every(({ target }) => !target));
  t.like((await bravo.status()).gateways, [{ state: "degraded" }]);
  await until("the port to close", async () => (await answers()) === undefined);
});

test("a target that does not answer is a problem until it does, and the app sees no probe", async (t) => {
  const { alpha, bravo } = await oneEndTranslated(t, {
    expose: [
      ["tcp", 80, 8080],
      ["tcp", 81, 8081],
      ["udp", 82, 8082],
    ],
  });
  await bravo.node.host.nft(
    "table ip silent { chain in { type filter hook input priority 0; tcp dport 8081 drop; }; }",
  );
  const datagrams = `while echo x | socat -u - UDP4-SENDTO:${exposedAt}:82; do sleep 0.2; done`;
  alpha.app.host.start(["sh", "-c", datagrams]);
  const faults = ({ problems }) =>
    problems.filter(({ code }) => code === "target-unanswering").map(({ message }) => message);
  const found = faults(await bravo.until("no target answers", (status) => faults(status).length === 3)).join("\n");
  t.regex(found, /as 10\.1\.16\.10:80\/tcp, and 10\.96\.0\.10:8080 refuses connections/);
  t.regex(found, /as 10\.1\.16\.10:81\/tcp, and 10\.96\.0\.10:8081 does not answer/);
  t.regex(found, /as 10\.1\.16\.10:82\/udp, and peers' datagrams come back as unreachable/);

  const [server] = await Promise.all([8080, 8081].map((port) => serve(bravo.node.host, port)));
  await bravo.node.host.nft("delete table ip silent");
  await bravo.until("TCP answers", (status) => !faults(status).join().includes("/tcp"));
  t.notRegex(server.output, /accepting connection/);
  t.truthy(await connect(alpha.app.host, exposedAt, 80));
  await server.prints(/accepting connection/);
});

test("two translated slices with the same addresses and ports stay apart", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  const [blue] = await addSlice(lab, [alpha, bravo], "blue", 1, []);
  await Promise.all([
    detachSlice(bravo),
    bravo.pod.ip("link delete app1"),
    alpha.app.host.ip(`address add ${blue.address}/20 dev eth0`),
  ]);
  await bravo.node.host.ip(...[web, newWeb].map((address) => `address add ${address}/32 dev lo`));
  const options = (target, service) => ({
    expose: [{ address: exposedAt, port: 80, to: `${target}:8080` }],
    reach: [{ service, port: 80, to: `${blue.address}:80` }],
  });
  addSettings(alpha, { slices: { red: { interface: "net0" }, blue: { interface: "app1" } } });
  addSettings(bravo, { lans: [], slices: { red: options(web, "red"), blue: options(newWeb, "blue") } });
  await startSites(alpha, bravo);
  await Promise.all([
    serve(bravo.node.host, 8080, "echo $SOCAT_SOCKADDR; sleep 9"),
    serve(alpha.app.host, 80, "echo red"),
    serve(blue.host, 80, "echo blue"),
  ]);
  const podPorts = (await bravo.status()).slices.map(({ reach }) => reach[0].podPort);
  t.deepEqual(await Promise.all(podPorts.map((port) => connect(bravo.node.host, bravo.addresses.cluster, port))), [
    "blue",
    "red",
  ]);

  // Both stay open, from one address and port. That port is also one that a reach has in the pod.
  const answers = [];
  for (const host of [alpha.app.host, blue.host]) {
    const call = host.start([
      "socat",
      "-u",
      `TCP:${exposedAt}:80,bind=${blue.address}:${podPorts[0]},connect-timeout=3`,
      "-",
    ]);
    await call.prints(/\n/);
    answers.push(call.output.trim());
  }
  t.deepEqual(answers, [web, newWeb]);
});

test("a UDP flow to a reach that began before the slice was there is translated once it is", async (t) => {
  const { alpha, bravo, podPorts } = await oneEndTranslated(t, { reach: [["udp", 514]] });
  addSettings(bravo, { onlySlices: [] });
  await bravo.until("the slice has gone", ({ slices }) => slices.length === 0);
  await afterPass(bravo);
  const [sent, arrived] = [
    await Capture.start(bravo.pod, "eth0", "udp"),
    await Capture.start(alpha.app.host, "eth0", "udp"),
  ];
  bravo.node.host.start([
    "sh",
    "-c",
    `for n in $(seq 600); do echo x; sleep 0.05; done | socat -u - UDP4-SENDTO:${bravo.addresses.cluster}:${podPorts[0]}`,
  ]);
  await until("the flow to begin", () => sent.packets.length > 2);
  addSettings(bravo, { onlySlices: ["red"] });
  t.true(await until("the flow to arrive", () => arrived.packets.length > 0));
});

test("a slice that can carry nothing is not healthy, until its printed network is there", async (t) => {
  const { lab, alpha, bravo } = await stoppedSites(t);
  await detachSlice(bravo);
  await alpha.start();
  await bravo.start();
  const idle = await bravo.until(
    "all paths are up",
    ({ gateways }) => gateways.flatMap(({ paths }) => paths).filter(({ state }) => state === "up").length === 2,
  );
  t.like(idle.gateways, [{ state: "degraded" }]);
  t.deepEqual(codes(idle), ["slice-unattached"]);

  // The real CNI plugins, run on the node as Multus would run them.
  const [apps, gateway] = parseAllDocuments(await bravo.cli("attachment", "--slice", "red").succeeds()).map(
    (document) => JSON.parse(document.toJS().spec.config),
  );
  const app = await lab.host("app-pod");
  await bravo.daemon.stop();
  await addNetwork(bravo.node.host, bravo.pod, "net9", gateway);
  t.is(
    await bravo.pod.run("cat", "/proc/sys/net/ipv4/ip_forward"),
    "0\n",
    "nothing is forwarded before the daemon runs",
  );
  const ipam = { ...apps.ipam, dataDir: join(lab.folder, "leases") };
  await addNetwork(bravo.node.host, app, "net9", { ...apps, ipam });
  addSettings(bravo, { lans: ["net9"] });
  await bravo.start();
  t.deepEqual(codes(await bravo.untilGatewaysUp()), []);
  await Promise.all([untilPaired(alpha, bravo), serve(alpha.app.host, 80)]);
  t.is(await connect(app, alpha.app.address, 80), "10.1.16.16");
});

test("an app beyond the first /24 is a problem when the server is upstream's", async (t) => {
  const sites = await stoppedSites(t);
  const { bravo } = sites;
  addSettings(bravo, {
    slices: {
      red: { expose: ["10.1.16.20", "10.1.17.20"].map((address) => ({ address, port: 80, to: `${web}:80` })) },
    },
  });
  await clientOfUpstream(sites);
  const { problems } = await bravo.until("it knows its server", hasProblem("beyond-first-block"));
  t.regex(
    problems[0].message,
    /passes only 10\.1\.16\.0\/24\. That leaves out exposed 10\.96\.0\.10:80 \(10\.1\.17\.20\)\./,
  );
  t.regex(await bravo.cli("attachment", "--slice", "red").succeeds(), /"rangeEnd": "10\.1\.16\.254"/);
});
