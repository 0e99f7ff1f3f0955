import { beacon } from "../../deploy/lab/internet.ts";
import { until } from "../../deploy/lab/until.ts";
import { buildHub, namespaceObject, reportOf } from "../support/hub.ts";
import { codes, newLab } from "../support/lab.ts";
import { callAll, serveMirror } from "../support/multi-wan.ts";
import { sdewan } from "../support/offline.ts";
import test from "../support/serial.ts";

function pod(namespace, name, labels, annotations, phase = "Running") {
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name, namespace, labels, annotations },
    spec: { containers: [{ name: "c", image: "none" }] },
    status: { phase, podIP: "10.244.0.9" },
  };
}

const multus = (device, address) => ({
  "k8s.v1.cni.cncf.io/network-status": JSON.stringify([
    { name: "k8s", interface: "eth0", ips: ["10.244.0.9"], default: true },
    { name: "shop/red", interface: device, ips: [address] },
  ]),
});
const nsm = (address, more) => ({
  "kubeslice.io/slice": "red",
  "kubeslice.io/pod-type": "app",
  "kubeslice.io/nsmIP": address,
  ...more,
});

test("app pods and SDEWAN resources are read from the cluster and reported back, and an idle daemon is quiet", async (t) => {
  const { api, internet, sites, objects, gateway, config, hubFlags, localFlags } = await buildHub(newLab(t));
  const [alpha, bravo] = sites;
  const web = pod("shop", "web", nsm("10.1.0.5"));
  await api.create(
    ...objects,
    ...["shop", "depot"].map((name) => namespaceObject(name, { "kubeslice.io/slice": "red" })),
    web,
    pod("depot", "web", {}, multus("net1", "10.1.0.6")),
    pod("depot", "virt-launcher-till-x7k2p", { "kubevirt.io": "virt-launcher" }, multus("pod17274e5ba35", "10.1.9.7")),
    pod(
      "default",
      "by-ovn",
      { "kubeslice.io/slice": "red" },
      { "k8s.plugin.opnfv.org/ovnInterfaces": '[{"interface":"net0","ip_address":["10.1.0.8/20"]}]' },
    ),
    pod("shop", "excluded", nsm("10.1.0.9", { "kubeslice.io/exclude": "true" })),
    pod("shop", "done", nsm("10.1.0.10"), {}, "Succeeded"),
    pod("shop", "not-attached"),
  );
  const others = { component: "another-programs", componentHealthStatus: "Normal" };
  await api.patch(config("red-alpha"), { status: { sliceHealth: { componentStatuses: [others] } } }, "/status");
  await api.patch(gateway("red-alpha-bravo"), { metadata: { annotations: { "example.test/note": "kept" } } });
  await alpha.start([...hubFlags, ...localFlags, "--purpose", "edge"]);
  await bravo.start(hubFlags);

  const listed = ({ status }) =>
    (status.connectedAppPods ?? []).map(
      ({ podNamespace, podName, nsmIp, nsmInterface }) => `${podNamespace}/${podName} ${nsmIp} ${nsmInterface}`,
    );
  const found = await api.until("the pods", config("red-alpha"), (object) => listed(object).length >= 4);
  t.deepEqual(listed(found), [
    "default/by-ovn 10.1.0.8 net0",
    "depot/virt-launcher-till-x7k2p 10.1.9.7 pod17274e5ba35",
    "depot/web 10.1.0.6 net1",
    "shop/web 10.1.0.5 nsm0",
  ]);
  t.regex(await alpha.cli("status").succeeds(), /^SLICE +APP POD[^]*^red +depot\/web +10\.1\.0\.6 +net1$/m);
  t.like(found.status, {
    connectedAppPods: [{ podIp: "10.244.0.9" }],
    onboardedAppNamespaces: [{ name: "depot" }, { name: "shop" }],
    sliceHealth: { componentStatuses: [others] },
  });
  await api.patch(web, { metadata: { labels: nsm("10.1.0.55") } });
  await api.until(
    "the new address",
    config("red-alpha"),
    (object) => listed(object).at(-1) === "shop/web 10.1.0.55 nsm0",
  );
  await api.delete(web);
  await api.until("the pod to go", config("red-alpha"), (object) => listed(object).length === 3);
  t.is((await alpha.status()).slices[0].appPods.length, 3);

  const isolation = ({ status }) =>
    status.sliceHealth.componentStatuses.find(({ component }) => component === "namespace-isolation");
  await api.patch(config("red-alpha"), { spec: { namespaceIsolationProfile: { isolationEnabled: true } } });
  const isolated = await api.until("isolation to be reported", config("red-alpha"), isolation);
  t.is(isolation(isolated).componentHealthStatus, "Normal");
  await api.patch(config("red-alpha"), { spec: { namespaceIsolationProfile: { isolationEnabled: false } } });
  await api.until("the report to go", config("red-alpha"), (object) => !isolation(object));

  const policy = sdewan(
    "Mwan3Policy",
    "second",
    { members: [{ network: "provider-net2", metric: 1, weight: 1 }] },
    { namespace: "default" },
  );
  const rule = sdewan("Mwan3Rule", "all", { policy: "second" }, { namespace: "default" });
  await Promise.all([api.create(policy, rule), serveMirror(internet, 80)]);
  await api.until(
    "the rule to apply",
    rule,
    ({ status }) => status?.state === "In Sync" && status.appliedGeneration === 1,
  );
  t.deepEqual(await callAll(alpha.lan.host, [{ to: beacon.ipv4 }]), [alpha.wan("net2").address]);
  await api.patch(rule, { spec: { dest_port: "http" } });
  const refused = await api.until("the edit to be refused", rule, ({ status }) => status.state === "Trying to apply");
  t.is(refused.status.appliedGeneration, 1);
  t.regex(refused.status.message, /spec\.dest_port: expected ports/);
  await api.patch(rule, { spec: { dest_port: null } });
  t.is(
    (await api.until("it to be mended", rule, ({ status }) => status.appliedGeneration === 3)).status.message,
    undefined,
  );

  const settled = await api.until(
    "all to be up",
    gateway("red-alpha-bravo"),
    (object) => reportOf(object).state === "up" && object.status?.state === "up",
  );
  t.is(settled.metadata.annotations["example.test/note"], "kept");
  await Promise.all(
    ["red-alpha", "red-bravo"].map((name) =>
      api.until("health", config(name), ({ status }) => status.sliceHealth?.sliceHealthStatus === "Normal"),
    ),
  );
  await api.until(
    "bravo to be up",
    gateway("red-bravo-alpha"),
    (object) => reportOf(object).state === "up" && object.status?.state === "up",
  );
  t.deepEqual(codes(await alpha.status()), []);

  // Idle from here to the annotation's next heartbeat, two minutes on.
  const sinceMs = Date.now() + 1000;
  await api.until(
    "a heartbeat",
    gateway("red-alpha-bravo"),
    (object) => Date.parse(reportOf(object).heartbeat) > sinceMs + 60_000,
    170_000,
  );
  const writes = await until("the audit log", () =>
    api
      .requests()
      .filter(({ verb, stageTimestamp }) => !["list", "watch"].includes(verb) && Date.parse(stageTimestamp) > sinceMs),
  );
  const last = new Map();
  for (const { objectRef, stageTimestamp } of writes) {
    const [key, ms] = [`${objectRef.resource}/${objectRef.name}`, Date.parse(stageTimestamp)];
    t.true(ms - (last.get(key) ?? 0) >= 60_000, `${key} was written again after ${ms - last.get(key)} ms`);
    last.set(key, ms);
  }
  t.true(last.has("workersliceconfigs/red-alpha"));
});
