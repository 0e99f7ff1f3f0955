// Endpoints that change, KubeSlice's kind of export, and CoreDNS.
import { connect, serve } from "../../../deploy/lab/traffic.ts";
import { until } from "../../../deploy/lab/until.ts";
import { toolsEnv } from "../../support/api-server.ts";
import { setOptions } from "../../support/chain.ts";
import {
  behindService,
  endpointSliceOf,
  endpointsIn,
  kubeSlice,
  objectOf,
  podOf,
  serviceOf,
} from "../../support/exports.ts";
import { udpFlow } from "../../support/flows.ts";
import { afterPass, codes } from "../../support/lab.ts";
import test from "../../support/serial.ts";
import {
  alpha,
  appAt,
  both,
  bravo,
  exportAt,
  fullName,
  http,
  namespaces,
  podAt,
  pods,
  untilPodGets,
} from "../../support/service-clusters.ts";

test("only ready endpoints get calls, a UDP flow follows them, and none of that starts a pass", async (t) => {
  const log = { name: "log", protocol: "UDP", port: 514 };
  await exportAt(alpha, "churn", { ports: [http, log] }, { endpoints: pods.alpha });
  await untilPodGets(bravo, "churn", pods.alpha[0]);
  await untilPodGets(bravo, "churn", pods.alpha[1]);
  const [clusterIp] = await podAt(bravo).untilAddresses(fullName("churn"));
  const setReady = (ready) =>
    alpha.api.patch(endpointSliceOf("churn", [], []), {
      endpoints: endpointsIn(pods.alpha.map((address) => ({ address, ready: address === ready }))),
    });
  const dialled = await behindService(bravo.api, clusterIp, 80);
  const allGet = async (answer) =>
    (await Promise.all(Array.from({ length: 8 }, () => connect(bravo.node.host, ...dialled)))).every(
      (said) => said === answer,
    );
  const passes = async () => (await Promise.all(both.map((site) => site.status()))).map(({ kernel }) => kernel.passes);

  await Promise.all(both.map(afterPass));
  const before = await passes();
  for (const address of [1, 0, 1, 0, 1, 0].map((index) => pods.alpha[index])) {
    await setReady(address);
    await until(`only ${address} to answer`, () => allGet(address));
  }
  // One may be the periodic pass, or the last of `afterPass`.
  t.true((await passes()).every((count, index) => count - before[index] <= 2));

  const to = (address) => ({ host: alpha.node.host, address, port: 8080 });
  const flow = await udpFlow(
    bravo.node.host,
    { ...to(pods.alpha[0]), dialled: await behindService(bravo.api, clusterIp, 514, "UDP") },
    { intervalMs: 10, lingerMs: 0 },
  );
  const second = alpha.node.host.start(["socat", "-u", `UDP-RECV:8080,bind=${pods.alpha[1]}`, "-"]);
  await setReady(pods.alpha[1]);
  await second.prints(/\d+/);
  await Promise.all([flow.stop(), second.stop()]);
});

test("a KubeSlice export selects pods: one with a slice address goes as it is, and an alias needs the admin's leave", async (t) => {
  await serve(alpha.app.host, 8080, "echo attached");
  const labels = { app: "till" };
  const spec = {
    slice: "red",
    selector: { matchLabels: labels },
    ports: [{ name: "http", containerPort: 8080 }],
    aliases: ["till.shop.internal", "hello.retail.svc.slice.local"],
  };
  const exported = objectOf(kubeSlice, "ServiceExport", "till", { spec });
  const attached = podOf("till-a", "10.244.0.50", { labels: { ...labels, "kubeslice.io/nsmIP": alpha.app.address } });
  await alpha.api.create(attached, podOf("till-b", pods.alpha[1], { labels, ready: false }), exported);
  const name = "till.retail.svc.slice.local";
  t.deepEqual(await appAt(bravo).untilAddresses(name), [alpha.app.address]);
  t.deepEqual((await appAt(bravo).ask(`till-a.alpha.${name}`)).answers, [alpha.app.address]);
  await untilPodGets(bravo, "till", "attached", 8080);
  const { status } = await alpha.api.until("its status", exported, (found) => found.status?.availableEndpoints === 1);
  t.like(status, {
    exportStatus: "READY",
    dnsName: name,
    exposedPorts: "8080/TCP",
    pods: [{ name: "till-a", nsmIp: alpha.app.address }],
  });
  const imported = await bravo.api.until(
    "KubeSlice's kind of import",
    objectOf(kubeSlice, "ServiceImport", "till"),
    (found) => found.status,
  );
  t.like(imported, {
    spec: { slice: "red", dnsName: name },
    status: { endpoints: [{ ip: alpha.app.address, clusterId: "alpha", port: 8080 }] },
  });

  t.is((await appAt(bravo).ask("till.shop.internal")).status, "REFUSED");
  t.deepEqual(codes(await bravo.status()), ["alias-refused"]);
  await setOptions(bravo, { namespaces, aliases: ["shop.internal", "slice.local"] });
  t.deepEqual((await appAt(bravo).ask("till.shop.internal")).answers, [alpha.app.address]);
  t.is((await appAt(bravo).ask("hello.retail.svc.slice.local")).status, "NXDOMAIN");

  await alpha.api.delete(attached);
  await alpha.api.patch(podOf("till-b"), { status: podOf("till-b", pods.alpha[1]).status }, "/status");
  await appAt(bravo).untilAnswered(name, 8080, pods.alpha[1]);
});

test("the command that `dns` prints adds one block to CoreDNS's file, however often it is run", async (t) => {
  const { api } = bravo;
  const corefile = objectOf(
    "v1",
    "ConfigMap",
    "coredns",
    { data: { Corefile: ".:53 {\n    kubernetes cluster.local\n}\n", other: "kept" } },
    "kube-system",
  );
  await api.create(corefile, serviceOf("slicegate-dns", { clusterIP: "10.96.0.53", ports: [{ port: 53 }] }, "default"));
  const env = { ...toolsEnv, HOME: api.folder, KUBECONFIG: api.kubeconfig("admin", { token: "admin-token" }) };
  const print = (...flags) => bravo.cli("dns", "--release", "slicegate", "--namespace", "default", ...flags).succeeds();
  const script = await print();
  await api.host.start(["sh", "-ec", script + script + (await print("--custom"))], { env }).succeeds();
  const block =
    "# slicegate begins\nslice.local:53 clusterset.local:53 till.shop.internal:53 {\n    errors\n    forward . 10.96.0.53\n}\n# slicegate ends\n";
  t.deepEqual((await api.get(corefile)).data, { Corefile: corefile.data.Corefile + block, other: "kept" });
  t.deepEqual((await api.get(objectOf("v1", "ConfigMap", "coredns-custom", {}, "kube-system"))).data, {
    "slicegate.server": `\n${block}`,
  });
  await alpha.api.delete(objectOf(kubeSlice, "ServiceExport", "till"));
});
