// Services by name on a real kubelet, with kube-proxy and CoreDNS. The cluster alpha is set up by the quick start's own
// commands. Bravo and charlie are gateways outside it. The tests run in order.
import { readFileSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import ava from "ava";
import { parse, stringify } from "yaml";
import { slicegate } from "../../deploy/lab/cli.ts";
import { buildInternet } from "../../deploy/lab/internet.ts";
import { Lab } from "../../deploy/lab/lab.ts";
import { Site } from "../../deploy/lab/site.ts";
import { serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { setOptions, writeOptions } from "../support/chain.ts";
import { importOf, objectOf, serviceOf, untilGone } from "../support/exports.ts";
import { namespaceObject, startHub } from "../support/hub.ts";
import { buildImage, Cluster, image, whyNoKubelet } from "../support/kubelet.ts";
import { askerAt } from "../support/names.ts";
import { gatewayPod } from "../support/pod-site.ts";

const reason = process.env.CI ? undefined : whyNoKubelet();
const test = reason ? (title, body) => ava.skip(`${title} (skipped: ${reason})`, body) : ava.serial;
const resolverIp = "10.96.0.10";
const orders = "orders.shop.svc.clusterset.local";
const guide = /## Kubernetes[^]*?(?=### With a KubeSlice hub)/.exec(readFileSync("docs/quick-start.md", "utf8"))[0];
/** The guide's block that has these words. */
const blockWith = (words) => [...guide.matchAll(/```\w+\n([^`]*)```/g)].find(([, block]) => block.includes(words))[1];
let lab, api, cluster, bravo, charlie, member, stranger, values;

const shell = (script) => cluster.run(["bash", "-ec", script], lab.folder);
const ordersAt = ({ node }) => ({ expose: [{ name: "orders.shop", port: 80, to: `${node.address}:8080` }] });
/** Calls by the C library's resolver, and resolves to what the server says, or to nothing. */
const call = (pod, name) =>
  cluster.exec(pod, "bash", "-c", `timeout 2 bash -c 'cat </dev/tcp/${name}/80' 2>/dev/null; true`);
const untilGets = (pod, name, answer) =>
  until(`${name} to lead to ${answer}`, async () => (await call(pod, name)).trim() === answer, 60_000);

async function install(change = () => undefined) {
  change(values);
  writeFileSync(join(lab.folder, "values.yaml"), stringify(values));
  await shell("helm upgrade slicegate deploy/chart -n slicegate --values values.yaml");
}

/** As kubeadm sets it up, but that it rereads its file sooner. */
async function startCoreDns() {
  const inSystem = (kind, name, more) => objectOf("v1", kind, name, more, "kube-system");
  const ports = ["UDP", "TCP"].map((protocol) => ({ name: protocol.toLowerCase(), protocol, port: 53 }));
  await shell(
    "kubectl create clusterrolebinding coredns --clusterrole cluster-admin --serviceaccount kube-system:default",
  );
  await api.create(
    inSystem("ConfigMap", "coredns", {
      data: { Corefile: ".:53 {\n    reload 2s 1s\n    kubernetes cluster.local\n}\n" },
    }),
    inSystem("Service", "kube-dns", { spec: { clusterIP: resolverIp, selector: { app: "coredns" }, ports } }),
  );
  const volumes = [
    { name: "program", hostPath: { path: realpathSync((await shell("command -v coredns")).trim()) } },
    { name: "config", configMap: { name: "coredns" } },
  ];
  const volumeMounts = volumes.map(({ name }) => ({ name, mountPath: `/${name}` }));
  const container = { args: ["/program", "-conf", "/config/Corefile"], volumeMounts };
  await cluster.startPod("coredns", { namespace: "kube-system" }, container, { volumes });
}

if (!reason)
  ava.before(async (t) => {
    t.timeout(15 * 60_000);
    lab = new Lab();
    const internet = await buildInternet(lab);
    const sites = await Promise.all(
      ["alpha", "bravo", "charlie"].map((name, index) => Site.build(internet, name, index)),
    );
    const [{ pod: node, uplinks }] = sites;
    [, bravo, charlie] = sites;
    const [images, server] = await Promise.all([
      buildImage(lab),
      startHub(lab, [sites[0]], { crds: [], forPods: true }),
    ]);
    ({ api } = server);
    await node.ip("link delete eth0", "link delete net0", `route add default via ${uplinks[0].nextHop}`);
    cluster = new Cluster(api, node);
    await cluster.start(images, { clusterDNS: [resolverIp], clusterDomain: "cluster.local" });
    await api.create(namespaceObject("shop"), namespaceObject("other"));
    await api.create(serviceOf("web", { selector: { app: "web" }, ports: [{ port: 80, targetPort: 8080 }] }, "shop"));
    [member, stranger] = await Promise.all([
      cluster.startPod("web", { namespace: "shop" }),
      cluster.startPod("stranger", { namespace: "other" }),
      startCoreDns(),
    ]);

    const [, ...pair] = blockWith("slicegate pair").trim().split(" ");
    await lab
      .start(slicegate(...pair, "--site", `charlie=${charlie.uplinks[0].address}`), { cwd: lab.folder })
      .succeeds();
    for (const site of [bravo, charlie]) {
      site.files.resources = join(lab.folder, "sites", site.name);
      writeOptions(site, {}, { dns: { interfaces: ["net0"] } });
      await Promise.all([site.start(), serve(site.node.host, 8080, `echo ${site.name}`)]);
    }
  });
ava.afterEach.always(async (t) => {
  if (!t.passed && cluster) t.log(await shell("kubectl logs -n slicegate deploy/slicegate --tail 30").catch(String));
});
ava.after.always(() => (cluster ?? lab)?.close());

test("after the quick start, another site calls the cluster's Service by name", async (t) => {
  values = { ...parse(blockWith("# values.yaml")), image };
  writeFileSync(join(lab.folder, "values.yaml"), stringify(values));
  writeFileSync(join(lab.folder, "export.yaml"), blockWith("# export.yaml"));
  symlinkSync(resolve("deploy"), join(lab.folder, "deploy"));
  // Its last command is `status`, which may come before the peers have dialled.
  await shell(`${blockWith("create namespace")}${blockWith("helm install").trimEnd()} || true`);
  await shell("kubectl apply -f export.yaml");
  await askerAt(bravo.app.host, bravo.addresses.slice).untilAnswered("web.shop.svc.clusterset.local", 80, "web");
  t.regex(await shell("kubectl get serviceexports -n shop"), /^web +True +True +False /m);
});

test("a pod calls another site's service with no change to DNS, and by the standard names after one step", async (t) => {
  await setOptions(bravo, ordersAt(bravo));
  await untilGets(member, "orders-slice.shop", "bravo");
  t.is(await call(member, orders), "");
  await shell(blockWith("slicegate dns"));
  await untilGets(member, orders, "bravo");
  await untilGets(member, "orders.shop.svc.slice.local", "bravo");
  await untilGets(member, "web.shop.svc.clusterset.local", "web");
  await untilGets(member, "web.shop.svc.cluster.local", "web");
  const pod = await cluster.untilPod(gatewayPod);
  const { findings } = JSON.parse(await cluster.exec(pod, "sh", "-c", "slicegate doctor --json; true"));
  t.deepEqual(
    findings.filter(({ outcome }) => outcome !== "ok").map(({ check, outcome }) => `${check} ${outcome}`),
    ["hub skipped"],
  );
});

test("the app moves to a third site, and its name follows, also through a new pod", async (t) => {
  const { spec } = await api.get(importOf("orders", "shop"));
  await setOptions(charlie, ordersAt(charlie));
  await api.until("both exporters", importOf("orders", "shop"), ({ status }) => status.clusters.length === 2);
  await setOptions(bravo, {});
  await untilGets(member, orders, "charlie");

  const first = await cluster.untilPod(gatewayPod);
  await install(() => (values.logLevel = "debug"));
  await cluster.untilPod(gatewayPod, ({ metadata }) => metadata.uid !== first.metadata.uid);
  await untilGets(member, orders, "charlie");
  t.deepEqual((await api.get(importOf("orders", "shop"))).spec.ips, spec.ips);
});

test("with isolation, a pod outside the slice's namespaces is refused", async (t) => {
  await untilGets(stranger, orders, "charlie");
  await install(({ settings }) => (settings.slices.red.isolationEnabled = true));
  // This cluster enforces no NetworkPolicy, so it is the gateway that refuses.
  await until("the refusal", async () => (await call(stranger, orders)) === "", 60_000);
  await untilGets(member, orders, "charlie");
  t.deepEqual([await call(stranger, orders), await call(stranger, "orders-slice.shop")], ["", ""]);
  await untilGets(await cluster.startPod("newcomer", { namespace: "shop" }), orders, "charlie");
});

test("uninstalling takes the imports and the policy with it", async (t) => {
  const policy = objectOf("networking.k8s.io/v1", "NetworkPolicy", "red-shop", {}, "shop");
  const written = [importOf("orders", "shop"), serviceOf("orders-slice", {}, "shop"), policy];
  await Promise.all(written.map((object) => api.get(object)));
  await shell("helm uninstall slicegate -n slicegate");
  // The garbage collector looks for new kinds every 30 s.
  for (const object of written) await untilGone(api, object);
  t.truthy(await api.get(serviceOf("web", {}, "shop")));
});
