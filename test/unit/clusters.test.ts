// What differs between clusters: Services' names and endpoints, clouds' annotations, and kubeconfigs' plugins.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import test from "ava";
import { downwardApi } from "../../deploy/lab/site.ts";
import { until } from "../../deploy/lab/until.ts";
import { annotationsFor } from "../../gateway/cluster/service-options.ts";
import { ExecPlugin } from "../../gateway/kube/exec-plugin.ts";
import { destinationOf } from "../../gateway/slices/endpoints.ts";
import { serviceKeyOf } from "../../gateway/sources/exposed-services.ts";
import { codes } from "../support/lab.ts";
import { cli, folderWith, networkWith, siteFrom } from "../support/offline.ts";

test("a host name stands for a Service only in the forms that the cluster's DNS has", (t) => {
  const keys = (hosts, namespace) => hosts.map((host) => serviceKeyOf(host, ["cluster.local"], namespace));
  const full = ["web.shop.svc", "WEB.shop.svc.cluster.local."];
  const others = ["web.shop.svc.other.example", "pod-0.web.shop.svc", "www.shop.example"];
  t.deepEqual(keys([...full, "web", "web.shop"], "net"), ["shop/web", "shop/web", "net/web", "shop/web"]);
  t.deepEqual(keys(others, "net").filter(Boolean), []);
  t.deepEqual(keys([...full, "web", "web.shop"]).filter(Boolean), ["shop/web", "shop/web"]);
});

function destination(port, { ready = ["10.244.0.5"], ...changes } = {}) {
  const service = {
    name: "shop/web",
    clusterIp: "10.96.0.5",
    ports: [{ name: "http", protocol: "tcp", port: 80 }],
    endpointSlices: [{ ports: [{ name: "http", protocol: "tcp", port: 8080 }], ready, draining: [] }],
    ...changes,
  };
  const { endpoints, fault } = destinationOf(
    { protocol: "tcp", to: { host: "web.shop.svc", port } },
    {
      service,
      resolved: [],
      isOwn: (address) => address === "10.244.0.2",
      isAllowed: (address) => !address.startsWith("10.1."),
    },
  );
  return fault ?? endpoints.map(({ address, port }) => `${address}:${port}`);
}

test("a Service's port is mapped to its endpoints', where that can work", (t) => {
  t.deepEqual(destination(80), ["10.244.0.5:8080"]);
  t.regex(destination(8080), /has no port 8080\/tcp\. It has 80\/tcp/);
  t.deepEqual(destination(9000, { clusterIp: undefined }), ["10.244.0.5:9000"], "a headless Service maps no port");
  t.deepEqual(destination(80, { endpointSlices: undefined }), ["10.96.0.5:80"], "the account may not list endpoints");
  t.deepEqual(destination(80, { ready: ["10.244.0.2"] }), ["10.96.0.5:80"], "a reach leads back to this pod");
  t.regex(destination(80, { ready: ["10.1.0.7"] }), /no ready IPv4 endpoint outside the slices/);
  t.is(destination(80, { ready: Array.from({ length: 200 }, (_, host) => `10.244.1.${host}`) }).length, 64);
});

test("AWS's annotations go only on a load balancer that lacks them, and none of another program's is removed", (t) => {
  const aws = "service.beta.kubernetes.io/aws-load-balancer-";
  const set = (...args) =>
    Object.entries(annotationsFor(...args))
      .filter(([key]) => key !== "slicegate/annotations")
      .map(([key, value]) => `${key.replace(aws, "")}=${value}`);
  const [type, target, scheme] = ["type=external", "nlb-target-type=ip", "scheme=internet-facing"];
  const working = (annotations) => ({
    metadata: { annotations },
    status: { loadBalancer: { ingress: [{ hostname: "balancer.test" }] } },
  });
  t.deepEqual(set({}, true), [type, target, scheme]);
  t.deepEqual(set({}, false), []);
  t.deepEqual(set({ loadBalancerClass: "example.com/other" }, true), []);
  t.deepEqual(set({ serviceAnnotations: { [`${aws}scheme`]: "internal" } }, true), [type, target, "scheme=internal"]);
  t.deepEqual(set({ serviceAnnotations: { [`${aws}internal`]: "true" } }, true), [type, target, "internal=true"]);
  t.deepEqual(set({}, true, working({})), []);
  const made = { ...annotationsFor({ serviceAnnotations: { pool: "edge" } }, true), theirs: "kept" };
  t.deepEqual(set({}, true, working(made)).sort(), [type, target, scheme, "pool=null"].sort());
});

test("wrong options for Services are refused by their flag", (t) => {
  for (const [flag, value] of [
    ["--service-annotations", "pool=edge"],
    ["--service-annotations", '{"a b":"c"}'],
    ["--load-balancer-class", "a b"],
  ])
    t.regex(cli(["run", flag, value]).stderr, new RegExp(`${flag}.*Expected`));
});

test("a pod whose default route is on a second network is a problem", (t) => {
  const annotations = downwardApi({ "k8s.v1.cni.cncf.io/networks": [{ name: "fibre", "next-hop": "192.0.2.1" }] });
  const devices = { eth0: ["10.244.0.2/24"], net1: ["192.0.2.2/29"] };
  const routes = {
    eth0: { family: 4, device: "eth0", gateway: "10.244.0.1", metric: 0 },
    net1: { family: 4, device: "net1", gateway: "192.0.2.1", metric: 1003 },
  };
  const isMoved = (inputs) => codes(siteFrom(t, inputs)).includes("default-route-moved");
  t.true(isMoved({ annotations, network: networkWith(devices, [routes.net1]) }));
  t.false(isMoved({ annotations, network: networkWith(devices, [routes.eth0, routes.net1]) }), "a lease's route");
  t.false(isMoved({ config: "wans: { net1: {} }", network: networkWith(devices, [routes.net1]) }), "a plain host");
});

/** A plugin beside its kubeconfig, whose token is the number of its run. */
function plugin(t, status) {
  const folder = folderWith(t, { runs: "" });
  const script = `#!/bin/sh\nprintf x >>"$1"\necho '{"status":{"token":"'$(wc -c <"$1")'"'"$MORE"'}}'\n`;
  writeFileSync(join(folder, "plugin"), script, { mode: 0o755 });
  const spec = { command: "./plugin", args: [join(folder, "runs")], env: [{ name: "MORE", value: status }] };
  const source = new ExecPlugin(join(folder, "kubeconfig"));
  const token = async () => (await source.credential(spec)).token;
  return { source, token, runs: () => readFileSync(join(folder, "runs")).length };
}

test("a kubeconfig's plugin runs once for all requests, and again when its token has expired or was refused", async (t) => {
  const expiring = (time) => `,"expirationTimestamp":"${time}"`;
  const plugins = [expiring("2999-01-01T00:00:00Z"), "", "", expiring("2001-01-01T00:00:00Z")];
  const [valid, lasting, refused, expired] = plugins.map((status) => plugin(t, status));
  for (const { token } of [valid, lasting, refused, expired])
    t.deepEqual(await Promise.all([token(), token()]), ["1", "1"]);
  refused.source.invalidate();
  for (const { token } of [refused, expired]) await until("a second run", async () => (await token()) === "2");
  t.deepEqual([await valid.token(), await lasting.token()], ["1", "1"]);
});

test("a plugin that fails is named, its output is not, and it is not run for every request", async (t) => {
  const { token, runs } = plugin(t, "hunter2");
  const errors = [await t.throwsAsync(token), await t.throwsAsync(token)];
  for (const { message } of errors)
    t.is(message, "the kubeconfig's plugin ./plugin gave no credentials: it failed, or printed no ExecCredential");
  t.is(runs(), 1);
});
