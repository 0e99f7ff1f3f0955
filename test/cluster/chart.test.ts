// What the chart renders. test/long/pod.test.ts installs it.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import test from "ava";
import { parse, parseAllDocuments, stringify } from "yaml";
import { downwardApi } from "../../deploy/lab/site.ts";
import { haAddressesFlag } from "../../gateway/settings/ha.ts";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { ApiServer, toolsEnv } from "../support/api-server.ts";
import { addNetwork } from "../support/cni.ts";
import { newLab, readDocuments } from "../support/lab.ts";
import { cli, folderWith, siteFrom } from "../support/offline.ts";

const run = (command, args, cwd) =>
  spawnSync(command, args, { encoding: "utf8", env: { ...process.env, ...toolsEnv }, cwd });

function helmTemplate(t, values, chart = "deploy/chart", flags = []) {
  const folder = folderWith(t, { "values.yaml": typeof values === "string" ? values : stringify(values) });
  return run("helm", [
    "template",
    "edge",
    chart,
    "--namespace",
    "net",
    "--values",
    join(folder, "values.yaml"),
    ...flags,
  ]);
}

function render(t, values, chart, flags) {
  const { status, stdout, stderr } = helmTemplate(t, values, chart, flags);
  t.is(status, 0, stderr);
  const objects = parseAllDocuments(stdout).map((document) => document.toJS());
  return { objects, find: (kind) => objects.find((object) => object?.kind === kind) };
}

test("the daemon understands the annotations and the inputs that the chart renders", (t) => {
  const awkward = '# "{{ .Release.Name }}"\r\n  ---\r\n';
  const { find } = render(t, {
    networks: ["fibre", "other/lte@wan9", { name: "dsl", "default-route": ["192.0.2.1"] }],
    nfn: [{ name: "office", interface: "net0", ipAddress: "192.168.1.1", defaultGateway: false }],
    settings: { wans: { net1: { metric: 1, nextHop: "192.0.2.9", uploadKbps: 10_000_000 }, net3: { metric: 2 } } },
    mwan3: awkward,
    podAnnotations: { note: awkward },
  });
  const { annotations, labels } = find("Deployment").spec.template.metadata;
  const networks = Object.entries(annotations).filter(([key]) => key.startsWith("k8s."));
  const { data } = find("ConfigMap");
  const { problems, roles, multiWan } = siteFrom(t, {
    annotations: downwardApi(Object.fromEntries(networks.map(([key, text]) => [key, JSON.parse(text)]))),
    config: data["settings.yaml"],
    resources: data["objects.yaml"],
  });
  t.deepEqual([problems, roles.wans, roles.lans], [[], ["net1", "net3"], ["net0", "wan9"]]);
  t.like(multiWan.wans, [{ uploadKbps: 10_000_000 }, { nextHop: "192.0.2.1" }]);
  t.notRegex(annotations["k8s.v1.cni.cncf.io/networks"], /default-route/, "Multus would move the pod's own route");
  t.deepEqual([data.mwan3, annotations.note, labels.sdewanPurpose], [awkward, awkward, "edge-slicegate"]);
});

// Alone, because the other tests block the event loop while Helm runs, and this one has deadlines.
test.serial(
  "with Multus, the pod's first network turns forwarding off, and the others keep their devices",
  async (t) => {
    const values = { networks: ["fibre", "other/lte@wan9", "dsl"] };
    const multus = ["--api-versions", "k8s.cni.cncf.io/v1"];
    const { find } = render(t, values, undefined, multus);
    const key = "k8s.v1.cni.cncf.io/networks";
    const networks = JSON.parse(find("Deployment").spec.template.metadata.annotations[key]);
    const { metadata, spec } = find("NetworkAttachmentDefinition");
    t.is(networks[0].name, metadata.name);
    const status = [{ name: `net/${metadata.name}`, interface: "lo", ips: ["127.0.0.1"] }];
    const annotations = downwardApi({ [key]: networks, "k8s.v1.cni.cncf.io/network-status": status });
    t.deepEqual(siteFrom(t, { annotations }).roles.annotated, ["net1", "wan9", "net3"]);

    const lab = newLab(t);
    const [node, pod] = await Promise.all([lab.host("node"), lab.host("pod")]);
    await pod.sysctl({ "net/ipv4/ip_forward": 1 });
    await addNetwork(node, pod, networks[0].interface, JSON.parse(spec.config));
    t.is(await pod.run("cat", "/proc/sys/net/ipv4/ip_forward"), "0\n");
    for (const [others, flags] of [[values], [{}, multus], [{ ...values, security: { startClosed: false } }, multus]])
      t.is(render(t, others, undefined, flags).find("NetworkAttachmentDefinition"), undefined);
  },
);

test("its roles are those of rbac.yaml, and may patch one Secret and read one Deployment", (t) => {
  const { find } = render(t, {});
  const [clusterRole, role] = readDocuments("deploy/rbac.yaml");
  const secret = { apiGroups: [""], resources: ["secrets"], resourceNames: ["edge-slicegate-state"], verbs: ["patch"] };
  const own = { apiGroups: ["apps"], resources: ["deployments"], resourceNames: ["edge-slicegate"], verbs: ["get"] };
  t.deepEqual([find("ClusterRole").rules, find("Role").rules], [clusterRole.rules, [...role.rules, secret, own]]);
  t.deepEqual(find("Deployment").spec.strategy, { type: "Recreate" });
});

test("ipsecSecrets lets the daemon read those Secrets and no others", (t) => {
  const { rules } = render(t, { ipsecSecrets: ["office"] }).find("Role");
  t.deepEqual(
    rules.filter(({ resources, verbs }) => resources.includes("secrets") && !verbs.includes("patch")),
    [{ apiGroups: [""], resources: ["secrets"], resourceNames: ["office"], verbs: ["list", "watch"] }],
  );
});

test("historyVolume is mounted where the daemon keeps its history", (t) => {
  const historyVolume = { persistentVolumeClaim: { claimName: "logs" } };
  const { volumes, containers } = render(t, { historyVolume }).find("Deployment").spec.template.spec;
  const named = (list, name) => list.find((one) => one.name === name);
  t.deepEqual(named(volumes, "history"), { name: "history", ...historyVolume });
  t.like(named(containers[0].volumeMounts, "history"), {
    mountPath: named(containers[0].env, "SLICEGATE_HISTORY_DIR").value,
    subPathExpr: "net.edge-slicegate",
  });
});

test("a wrong value is refused by its name", (t) => {
  for (const [values, message] of [
    [{ hubs: {} }, /hubs/],
    [{ security: { profile: "root" } }, /security.profile/],
    [{ security: { sysctls: { "kernel.panic": 1 } } }, /kernel\.panic/],
    [{ dhcp: ["net1; reboot"] }, /dhcp/],
    [{ spec: { replicas: 3 } }, /spec\.replicas: a site has one active gateway/],
    [{ replicas: 2, spec: { replicas: 1 } }, /replicas is 2 and spec\.replicas is 1/],
    [{ replicas: 2, networks: [{ name: "fibre", mac: "02:00:00:00:00:01" }] }, /the mac of fibre/],
    [{ replicas: 2, nfn: [{ name: "office", macAddress: "02:00:00:00:00:01" }] }, /the macAddress of office/],
    [{ replicas: 2, settings: "HA: { Peer: 192.0.2.9 }" }, /settings\.ha\.peer: both pods/],
    [{ hub: { secret: "a", kubeconfigSecret: "b" } }, /Give one/],
    [{ hub: { kubeconfigSecret: "b" } }, /needs cluster/],
    [{ service: { annotations: { "a b": "c" } } }, /a b/],
    [{ service: { ports: ["30101-30100"] } }, /service\.ports: expected a port, or a range/],
    [{ defaultCIDR: "10.0.0.0/8; reboot" }, /defaultCIDR/],
    [{ settings: { wans: { wan0: null, lte0: {} } } }, /would rank as lte0, wan0/],
    [{ settings: { WANs: { wan0: { Metric: 1 }, lte0: {} } } }, /Give a metric to lte0 /],
  ])
    t.regex(helmTemplate(t, values).stderr, message);
});

test("two replicas share the static addresses, and their Services select the active pod", (t) => {
  const values = {
    networks: ["lte", { name: "fibre", ips: ["192.0.2.2/29", "2001:db8::2/64"] }],
    nfn: [{ name: "office", interface: "net0", IPAddress: "192.168.1.1" }],
    service: { ports: [30100] },
    settings: { ha: { finishSeconds: "30" }, slices: { red: { namespaces: ["shop"] } } },
    ha: { keySecret: "own-key" },
    affinity: { nodeAffinity: {} },
  };
  const { objects, find } = render(t, { ...values, replicas: "2" });
  t.deepEqual(render(t, { ...values, spec: { replicas: 2 } }).objects, objects);
  const { metadata, spec } = find("Deployment").spec.template;
  const { value } = spec.containers[0].env.find(({ name }) => name === "SLICEGATE_HA_ADDRESSES");
  t.deepEqual(Object.fromEntries(haAddressesFlag.parse(value)), {
    net2: ["192.0.2.2/29", "2001:db8::2/64"],
    net0: ["192.168.1.1/32"],
  });
  t.notRegex(JSON.stringify(metadata.annotations), /192\.|2001:/);
  t.is(spec.terminationGracePeriodSeconds, 55);
  t.is(spec.volumes.find(({ name }) => name === "ha").secret.secretName, "own-key");

  const ofKind = (wanted) => objects.filter((object) => object?.kind === wanted);
  t.deepEqual(
    ofKind("Secret").map((secret) => secret.metadata.name),
    ["edge-slicegate-state"],
  );
  const { matchLabels } = find("PodDisruptionBudget").spec.selector;
  const active = { ...matchLabels, "slicegate/role": "active" };
  t.deepEqual(
    ofKind("Service").map((service) => service.spec.selector),
    [active, active],
  );
  t.like(metadata.labels, { ...matchLabels, "slicegate/role": "standby" });
  const apart = [{ labelSelector: { matchLabels }, topologyKey: "kubernetes.io/hostname" }];
  t.like(spec.affinity, { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: apart } });
  t.deepEqual(spec.affinity.nodeAffinity, {});
  const affinity = { podAntiAffinity: {} };
  t.deepEqual(render(t, { replicas: 2, affinity }).find("Deployment").spec.template.spec.affinity, affinity);
});

test("WANs need no metric where their order is kept or does not matter", (t) => {
  for (const settings of [
    "wans: { wan0: {}, lte0: {} }",
    { wans: { wan0: null } },
    { wans: { wan0: {}, lte0: { enabled: false } } },
  ])
    t.deepEqual(parseSettings(render(t, { settings }).find("ConfigMap").data["settings.yaml"], "values").problems, []);
});

test("the chart's Service and the daemon's get the annotations and the class, and on EKS the chart's gets AWS's", (t) => {
  const aws = "service.beta.kubernetes.io/aws-load-balancer-";
  const service = {
    ports: [30100],
    type: "LoadBalancer",
    annotations: { [`${aws}scheme`]: "internal", idle: 4000000 },
  };
  const given = { [`${aws}scheme`]: "internal", idle: "4000000" };
  const onEks = (changes) =>
    render(t, { service: { ...service, ...changes } }, undefined, ["--kube-version", "v1.33.1-eks-1"]).find;
  t.deepEqual(onEks({})("Service").metadata.annotations, {
    ...given,
    [`${aws}type`]: "external",
    [`${aws}nlb-target-type`]: "ip",
  });
  t.deepEqual(onEks({ protocol: "TCP" })("Service").metadata.annotations, given);
  const find = onEks({ loadBalancerClass: "example.com/edge" });
  t.deepEqual(find("Service").metadata.annotations, given);
  t.like(find("Service").spec, { loadBalancerClass: "example.com/edge", ipFamilies: ["IPv4"] });
  const { env } = find("Deployment").spec.template.spec.containers[0];
  const flag = (wanted) => env.find(({ name }) => name === `SLICEGATE_${wanted}`).value;
  t.deepEqual([JSON.parse(flag("SERVICE_ANNOTATIONS")), flag("LOAD_BALANCER_CLASS")], [given, "example.com/edge"]);
});

test("a toleration in the values replaces the chart's own for that taint", (t) => {
  const stays = { key: "node.kubernetes.io/unreachable", operator: "Exists" };
  const tolerationsWith = (tolerations) => render(t, { tolerations }).find("Deployment").spec.template.spec.tolerations;
  const notReady = {
    key: "node.kubernetes.io/not-ready",
    operator: "Exists",
    effect: "NoExecute",
    tolerationSeconds: 5,
  };
  t.deepEqual(tolerationsWith([stays]), [stays, notReady]);
  t.deepEqual(tolerationsWith([{ operator: "Exists" }]), [{ operator: "Exists" }]);
});

test("values as people save them render the same as clean ones", (t) => {
  const saved = '\ufeffhealthPort: "9000"\r\nsecurity:\r\n  sysctls: { net.ipv4.ip_forward: "1" }\r\n';
  t.deepEqual(render(t, saved).objects, render(t, { healthPort: 9000 }).objects);
});

test("the alerts and the dashboard use metrics that are documented, and the node selector the rule's label", (t) => {
  const { objects, find } = render(t, {
    monitoring: { podMonitor: true, alerts: true, dashboard: true },
    nodeFeatures: true,
  });
  const dashboard = JSON.parse(objects.find((object) => object?.data?.["slicegate.json"]).data["slicegate.json"]);
  const queries = [
    ...find("PrometheusRule").spec.groups[0].rules,
    ...dashboard.panels.flatMap(({ targets }) => targets),
  ];
  const used = queries.flatMap(({ expr }) => expr.match(/slicegate_\w+/g)).map((name) => name.replace(/_bucket$/, ""));
  const page = readFileSync("docs/metrics.md", "utf8");
  t.deepEqual(
    used.filter((name) => !page.includes(`\`${name}\``)),
    [],
  );

  const { metadata, spec } = find("Deployment").spec.template;
  const monitor = find("PodMonitor");
  t.like(metadata.labels, monitor.spec.selector.matchLabels);
  t.is(monitor.spec.podMetricsEndpoints[0].port, spec.containers[0].ports[0].name);
  t.true(queries[0].expr.includes(`job="net/${monitor.metadata.name}"`));
  t.like(spec.nodeSelector, find("NodeFeatureRule").spec.rules[0].labels);
});

test("the quick start's values render, with valid settings and a role in their namespace alone", (t) => {
  const [, values] = /```yaml\n( *# values.yaml[^`]*)```/.exec(readFileSync("docs/quick-start.md", "utf8"));
  const { find, objects } = render(t, values);
  t.deepEqual(parseSettings(find("ConfigMap").data["settings.yaml"], "docs").problems, []);
  const bindings = objects.filter((object) => object?.roleRef?.name.endsWith(".imports"));
  t.deepEqual(
    bindings.map(({ kind, metadata }) => `${kind} ${metadata.namespace}`),
    ["RoleBinding shop"],
  );
});

test("the EMCO add-on holds the chart, and a profile with the given values", (t) => {
  const folder = folderWith(t, { "site.yaml": "cluster: alpha\n" });
  t.is(run("npm", ["--prefix", resolve("."), "run", "emco", "--", "site.yaml", "out"], folder).status, 0);
  const inProfile = (name) => run("tar", ["-xzOf", "out/slicegate_profile.tar.gz", name], folder).stdout;
  const manifest = parse(inProfile("manifest.yaml"));
  t.deepEqual(manifest, { version: "v1", type: { values: "override_values.yaml" } });
  const { find } = render(t, inProfile(manifest.type.values), join(folder, "out/slicegate.tar.gz"));
  t.like(find("Deployment").spec.template.spec.containers[0].env, [{ name: "SLICEGATE_CLUSTER", value: "alpha" }]);
});

test("the chart's version is the package's, and its page has every value", (t) => {
  const { version } = JSON.parse(readFileSync("package.json", "utf8"));
  t.like(readDocuments("deploy/chart/Chart.yaml")[0], { version, appVersion: version });
  const page = readFileSync("docs/chart.md", "utf8");
  const keys = Object.keys(readDocuments("deploy/chart/values.yaml")[0]);
  t.deepEqual(
    keys.filter((key) => !new RegExp(`\`${key}[.\`]`).test(page)),
    [],
  );
});

test.serial(
  "the Service has the ports of the pairSecret's servers, unless the pod has a WAN, beside those that are given",
  async (t) => {
    const out = folderWith(t);
    const sites = ["--site", "depot=192.0.2.9", "--site", "cloud=192.0.2.2", "--site", "shop", "--out", out];
    t.is(cli(["pair", "--slice", "red", "--port", "30100", ...sites]).status, 0);
    t.is(cli(["pair", "--slice", "blue", "--port", "30104", "--protocol", "tcp", ...sites.slice(2)]).status, 0);
    const api = await ApiServer.start(newLab(t));
    for (const site of ["cloud", "shop"])
      await api.kubectl("create", "secret", "generic", site, "--from-file", join(out, site));
    const portsWith = async (values) => {
      const folder = folderWith(t, { "values.yaml": stringify({ pairSecret: "cloud", ...values }) });
      const env = { ...toolsEnv, KUBECONFIG: api.kubeconfig("admin", { token: "admin-token" }), HOME: folder };
      const helm = ["helm", "template", "edge", "deploy/chart", "--dry-run=server", "-f", join(folder, "values.yaml")];
      const objects = parseAllDocuments(await api.host.start(helm, { env }).succeeds()).map((one) => one.toJS());
      const ports = objects.find((object) => object?.kind === "Service")?.spec.ports;
      t.is(new Set(ports?.map(({ name }) => name)).size, ports?.length ?? 0);
      return ports?.map(({ protocol, nodePort }) => `${nodePort}/${protocol}`).join();
    };
    const wans = "wans: { net1: { nextHop: 192.0.2.1 } }\n";
    t.is(await portsWith({}), "30104/TCP,30104/UDP,30105/TCP,30105/UDP");
    t.is(await portsWith({ pairSecret: "shop" }), undefined);
    t.is(await portsWith({ settings: wans }), undefined);
    t.is(await portsWith({ settings: `${wans}onlySlices: red`, service: { findPorts: true } }), "30104/UDP,30105/UDP");
    t.is(
      await portsWith({ settings: wans, service: { ports: ["30200-30201", 30300] } }),
      "30200/UDP,30201/UDP,30300/UDP",
    );
    t.is(
      await portsWith({ settings: "onlySlices: red", service: { ports: [30100, 30104] } }),
      "30100/UDP,30104/UDP,30105/UDP",
    );
  },
);
