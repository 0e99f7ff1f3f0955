// The image and the chart on a real kubelet. The tests share one cluster, and each uninstalls what it installed.
import { readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import ava from "ava";
import { parse } from "yaml";
import { beacon } from "../../deploy/lab/internet.ts";
import { slicegate } from "../../deploy/lab/cli.ts";
import { Lab } from "../../deploy/lab/lab.ts";
import { connect, serve, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { reportOf } from "../support/hub.ts";
import { lanConnection, loadPeer, startPeer, tunnelTo } from "../support/ipsec-peers.ts";
import { whyNoKubelet } from "../support/kubelet.ts";
import { codes, readDocuments } from "../support/lab.ts";
import { sdewan } from "../support/offline.ts";
import { buildPodSite, core, definitionOf, gatewayPod, memberAddress } from "../support/pod-site.ts";
import { hasUpstream, upstreamPath } from "../support/upstream.ts";

const reason = process.env.CI ? undefined : whyNoKubelet();
const skipping = (why) => (title, body) => ava.skip(`${title} (skipped: ${why})`, body);
const test = reason ? skipping(reason) : ava.serial;
let site, cluster, web, translations;

if (!reason)
  ava.before(async (t) => {
    t.timeout(15 * 60_000);
    site = await buildPodSite(new Lab(), (made) => (cluster = made));
    [web] = await Promise.all([site.startApp("web"), site.startApp("member", [{ name: "red" }])]);
    await site.api.create(core("Service", "web", { spec: { selector: { app: "web" }, ports: [{ port: 8080 }] } }));
    const { clusterIP } = (await site.api.get(core("Service", "web"))).spec;
    await serve(site.bravo.app.host, 5432, "echo db");
    translations = {
      red: {
        expose: [{ address: "10.1.0.10", port: 80, to: `${clusterIP}:8080` }],
        reach: [{ service: "db", port: 5432, to: `${site.bravo.app.address}:5432` }],
      },
    };
  });
ava.afterEach.always(async (t) => {
  if (t.passed || !site) return;
  t.log(await site.api.kubectl("logs", "--selector", gatewayPod, "--tail", "30").catch(String), cluster.logs());
  await cluster.helm("uninstall", "slicegate", "--ignore-not-found");
});
ava.after.always(() => cluster?.close());

const statusOf = async (pod) => JSON.parse(await cluster.exec(pod, "sh", "-c", "slicegate status --json; true"));
const untilStatus = (pod, what, holds) =>
  until(what, async () => {
    const status = await statusOf(pod);
    if (holds(status)) return status;
    throw new Error(JSON.stringify(status));
  });
const untilAnswers = (address, port, answer) =>
  until(`${address} to answer`, async () => (await connect(site.bravo.app.host, address, port)) === answer, 60_000);
const untilOnHub = (state) =>
  site.api.until(
    `the hub to say ${state}`,
    site.gateway("red-alpha-bravo"),
    (found) => reportOf(found).state === state,
  );

async function passesOverPlainCni() {
  await untilAnswers("10.1.0.10", 80, "web");
  const { spec } = await site.api.until("the Service", core("Service", "db"), () => true);
  const call = () => cluster.exec(web, "busybox", "nc", "-w", "1", spec.clusterIP, "5432");
  await until("the app to reach bravo's", async () => (await call()).trim() === "db");
}

async function uninstallLeavingNothing() {
  await cluster.helm("uninstall", "slicegate");
  const left = () => site.api.kubectl("get", "pods,services,secrets,configmaps", "--output", "name");
  await until(
    "all of it to go",
    async () => {
      const names = await left();
      if (/slicegate|sdewan|service\/db/.test(names)) throw new Error(names);
      return true;
    },
    60_000,
  );
}

test("on a plain cluster, it serves a peer through a Service, and uninstalling removes what it made", async (t) => {
  const settings = { advertise: [site.nodeUplink.address], slices: translations };
  await site.install({ cluster: "alpha", hub: { secret: "kubeslice-hub" }, settings });
  const pod = await cluster.untilPod(gatewayPod);
  await Promise.all([passesOverPlainCni(), untilOnHub("up")]);
  t.like(await site.api.get(core("Service", "slicegate-red-alpha-bravo")), { spec: { type: "NodePort" } });

  const [, major] = /BASE=node:(\d+)/.exec(readFileSync("Dockerfile", "utf8"));
  t.regex(await cluster.exec(pod, "node", "--version"), new RegExp(`^v${major}\\.`));
  t.is(await cluster.exec(pod, "sh", "-c", "command -v cc gcc g++ make; cat /proc/1/comm"), "tini\n");
  await uninstallLeavingNothing();
});

test("with no hub, it serves a peer from pair's files, as the quick start has it", async (t) => {
  const { lab, api, bravo, nodeUplink } = site;
  const out = join(lab.folder, "sites");
  const flags = `--slice blue --subnet 10.2.0.0/16 --site alpha=${nodeUplink.address} --site bravo --port 30100`;
  await lab.start(slicegate("pair", ...flags.split(" "), "--out", out)).succeeds();
  const atBravo = join(bravo.files.resources, "blue");
  renameSync(join(out, "bravo"), atBravo);
  t.teardown(() => rmSync(atBravo, { recursive: true }));
  await api.kubectl("create", "secret", "generic", "slices", "--from-file", join(out, "alpha"));
  const settings = { slices: { blue: { expose: [{ ...translations.red.expose[0], address: "10.2.0.10" }] } } };
  await site.install({ pairSecret: "slices", settings });
  const isUp = ({ gateways }) => gateways[0]?.state === "up";
  t.like(await untilStatus(await cluster.untilPod(gatewayPod), "its gateway is up", isUp), {
    gateways: [{ name: "blue-alpha-bravo" }],
    problems: [],
  });
  await uninstallLeavingNothing();
});

test("as net-admin, the image's WireGuard and strongSwan bring up tunnels, and a CNFService is called", async (t) => {
  const { lab, api, bravo, internet, nodeUplink } = site;
  const out = join(lab.folder, "wireguard-sites");
  const flags = `--slice green --subnet 10.3.0.0/16 --site alpha=${nodeUplink.address} --site bravo --port 30200`;
  await lab.start(slicegate("pair", ...flags.split(" "), "--type", "wireguard", "--out", out)).succeeds();
  const atBravo = join(bravo.files.resources, "green");
  renameSync(join(out, "bravo"), atBravo);
  t.teardown(() => rmSync(atBravo, { recursive: true }));
  await api.kubectl("create", "secret", "generic", "green", "--from-file", join(out, "alpha"));

  const peer = await startPeer(internet, "vpn", 0);
  const pools = { sites: { addrs: "172.22.0.7/32" } };
  await loadPeer(peer, { connection: { pools: "sites" }, child: { remote_ts: undefined }, pools });
  await serve(peer.lan.host, 7000);
  const asking = lanConnection(peer, {
    local_subnet: undefined,
    local_sourceip: "%config",
    crypto_proposal: undefined,
  });
  const [fullname, port] = translations.red.expose[0].to.split(":");
  const objects = [
    tunnelTo(
      peer,
      { crypto_proposal: undefined, force_crypto_proposal: undefined, connections: [asking] },
      "IpsecHost",
    ),
    sdewan("CNFService", "web", { fullname, port, dport: "8866" }),
  ];
  await site.install({ pairSecret: "green", purpose: "edge", objects, security: { profile: "net-admin" } });
  const pod = await cluster.untilPod(gatewayPod);
  // The slice has no apps, so the gateway as a whole is degraded.
  const areUp = ({ gateways, ipsec }) => gateways[0]?.paths[0]?.state === "up" && ipsec?.tunnels[0]?.state === "up";
  t.regex((await untilStatus(pod, "both tunnels are up", areUp)).gateways[0].paths[0].engine, /^wireguard-/);
  const callPeer = () => cluster.exec(pod, "busybox", "nc", "-w", "1", peer.lan.address, "7000");
  await until("the peer to see the virtual address", async () => (await callPeer()).trim() === "172.22.0.7");
  t.is(await connect(cluster.host, pod.status.podIP, 8866), "web");
  await uninstallLeavingNothing();
});

test("the Multus example makes two WANs, and its pod holds up neither a drain nor an eviction", async (t) => {
  const { api, sites } = site;
  const [fibre, lte] = sites[0].uplinks;
  const [, example] = /((?:# {3}- .*\n)+)networks: \[\]/.exec(readFileSync("deploy/chart/values.yaml", "utf8"));
  const networks = parse(example.replaceAll("#", "").replace("192.0.2.129", lte.nextHop));
  const ipam = { type: "static", addresses: [{ address: `${lte.address}/29` }] };
  cluster.defineNetwork("lte", { type: "bridge", bridge: "lte", ipam });
  t.teardown(() => cluster.defineNetwork("lte", { type: "bridge", bridge: "lte", ipam: {} }));
  await site.install({ networks });
  const pod = await cluster.untilPod(gatewayPod);
  const areOnline = ({ wans }) => wans.filter(({ state }) => state === "online").length === 2;
  const status = await untilStatus(pod, "both WANs are online", areOnline);
  t.like(status.wans, [{ nextHop: fibre.nextHop }, { nextHop: lte.nextHop }]);
  t.deepEqual([...new Set(codes(status))], ["tracking-next-hop"]);

  t.regex(await api.kubectl("drain", "node", "--pod-selector", gatewayPod, "--dry-run=server"), /evicting pod/);
  // The API server adds 300 s for each of these taints that the pod does not name.
  t.deepEqual(
    pod.spec.tolerations.map(({ key, tolerationSeconds }) => `${key} ${tolerationSeconds}`),
    ["node.kubernetes.io/not-ready 5", "node.kubernetes.io/unreachable 5"],
  );
  await uninstallLeavingNothing();
});

test("the chart's load balancer gets AWS's annotations where a node is AWS's", async (t) => {
  const values = { service: { ports: [30100], type: "LoadBalancer" } };
  const node = { apiVersion: "v1", kind: "Node", metadata: { name: "aws" }, spec: { providerID: "aws:///zone/i-1" } };
  t.notRegex(await site.install(values, "--dry-run=server"), /aws-load-balancer/);
  await site.api.create(node);
  t.teardown(() => site.api.delete(node));
  t.regex(await site.install(values, "--dry-run=server"), /aws-load-balancer-type":"external"/);
});

for (const [profile, hub] of [
  ["privileged", { secret: "kubeslice-hub" }],
  ["net-admin", { kubeconfigSecret: "hub-kubeconfig" }],
])
  test(`as ${profile}, it carries apps' traffic through a restart, and through an upgrade with the hub away`, async (t) => {
    const { twoWans, bravo } = site;
    const values = { ...twoWans, cluster: "alpha", hub, security: { profile } };
    values.settings = { ...twoWans.settings, slices: translations };
    const passes = async () => {
      await Promise.all([untilAnswers(memberAddress, 8080, "member"), passesOverPlainCni()]);
      await bravo.untilGatewaysUp();
    };
    await site.install(values);
    const first = await cluster.untilPod(gatewayPod);
    t.is(JSON.parse(first.metadata.annotations["k8s.v1.cni.cncf.io/networks"])[0].name, "slicegate-closed");
    await Promise.all([passes(), untilOnHub("up")]);
    const isWhole = ({ gateways: [{ paths }] }) =>
      paths.map(({ state, wan }) => state + wan).join() === "upnet1,upnet2";
    t.deepEqual(codes(await untilStatus(first, "a path on each WAN", isWhole)), []);
    const { findings } = JSON.parse(await cluster.exec(first, "sh", "-c", "slicegate doctor --json; true"));
    t.deepEqual(
      findings.filter(({ outcome }) => outcome !== "ok"),
      [],
    );
    const canWrite = await cluster.exec(
      first,
      "sh",
      "-c",
      "for file in /opt /proc/sys/net/ipv4/ip_forward; do test -w $file; echo $?; done",
    );
    t.is(canWrite, profile === "privileged" ? "0\n0\n" : "1\n1\n");

    t.is((await site.restartDaemon(first)).lastState.terminated.exitCode, 0, "SIGTERM reached the daemon");
    await passes();

    values.settings.allowInput = [{ port: 2222 }];
    await site.install(values);
    await until("the settings to apply live", async () =>
      /2222/.test(await cluster.exec(first, "nft", "list", "ruleset")),
    );

    await site.setHubAway(true);
    const second = await site.replace(first, { ...values, logLevel: "debug" });
    const ports = JSON.parse(await cluster.host.run("ip", "-json", "link", "show", "master", "fibre"));
    t.is(ports.length, 2, "the WAN has only its provider and the new pod");
    await passes();
    // Both paths can be up on net1 before net2 has its lease. After two outages in a minute, they are slow to part again.
    const missesHub = (status) => status.wans.every(({ state }) => state === "online") && codes(status).length > 0;
    t.deepEqual(codes(await untilStatus(second, "it misses only the hub", missesHub)), ["api-unreachable"]);
    await site.setHubAway(false);
    await untilOnHub("up");
    await uninstallLeavingNothing();
  });

(hasUpstream ? test : skipping("set UPSTREAM_DATA to a folder of upstream's files"))(
  "from each of upstream's values files and its ProviderNetwork, it passes a LAN's traffic to the WAN",
  async (t) => {
    const { api, lab, internet, sites } = site;
    const [network] = readDocuments(upstreamPath("sdewan/networks/ovn-provnet.yaml"));
    await api.create(
      definitionOf(network.apiVersion, network.kind, "providernetworks"),
      // Upstream's two samples are from different set-ups, and this is the subnet that the values file uses.
      JSON.parse(
        JSON.stringify({ ...network, metadata: { ...network.metadata, namespace: "default" } }).replaceAll(
          "10.10.70.",
          "10.10.10.",
        ),
      ),
    );
    const office = await lab.host("office");
    const [{ pod: node }] = sites;
    await lab.link(
      { host: node, device: "provider" },
      { host: internet, device: "provider", addresses: ["10.10.10.1/24"] },
    );
    await lab.link({ host: node, device: "office" }, { host: office, device: "eth0", addresses: ["172.16.30.20/24"] });
    await Promise.all([
      cluster.bridge("pnetwork", "provider"),
      cluster.bridge("ovn-network", "office"),
      serve(internet, 80),
    ]);
    await office.ip("route add default via 172.16.30.10");
    await api.kubectl("label", "node", "node", "node-role.kubernetes.io/master=");

    const notes = await site.install({}, "--values", upstreamPath("sdewan/chart-values.yaml"));
    t.regex(notes, /no longer apply:\s+containers\.image[^]*need a look:\s+labelName/);
    t.is((await cluster.untilPod(gatewayPod)).metadata.labels.sdewanPurpose, "sdewan-cnf");
    await untilPings(office, beacon.ipv4);
    t.is(await connect(office, beacon.ipv4, 80), "10.10.10.15");

    // That release now stands for the CNF, which is still there during the guide's dry run.
    const guide = readFileSync("docs/migrating.md", "utf8");
    const [, dryRun] = /helm install slicegate deploy\/chart .*?(--dry-run.*)/.exec(guide);
    const icn = ["--values", upstreamPath("sdewan/chart-values-icn.yaml")];
    const sameName = ["--set", "metadata.name=sdewan-cnf"];
    const tried = await cluster.helm("install", "next", "deploy/chart", ...icn, ...sameName, ...dryRun.split(" "));
    for (const key of "passwdSecret passwd cert publicIpAddress nodeSelector defaultCIDR providerCIDR".split(" "))
      t.regex(tried.split("NOTES:")[1], new RegExp(`[ .]${key}: `));
    await uninstallLeavingNothing();

    await api.patch({ ...network, metadata: { ...network.metadata, namespace: "default" } }, { spec: network.spec });
    await internet.ip("address add 10.10.70.1/24 dev provider");
    await office.ip("address add 172.16.70.20/24 dev eth0", "route replace default via 172.16.70.39");
    await site.install(parse(/```yaml\n(objects:[^`]*)```/.exec(guide)[1]), ...icn);
    const pod = await cluster.untilPod(gatewayPod);
    await untilPings(office, beacon.ipv4);
    t.is(await connect(office, beacon.ipv4, 80), "10.10.70.39");
    t.deepEqual(codes(await statusOf(pod)), ["tracking-next-hop"]);
    t.regex(
      await cluster.exec(pod, "ip", "rule"),
      new RegExp(`from ${pod.status.podIP} lookup main[^]*from 10.233.84.0/24 lookup 40`),
    );
    t.regex(await connect(internet, "10.10.70.39", 6443, "GET / HTTP/1.0\r\n\r\n"), /HTTP request to an HTTPS server/);
    await uninstallLeavingNothing();
  },
);
