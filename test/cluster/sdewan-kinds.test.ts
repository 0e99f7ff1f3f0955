// CNFService, CNFLocalService, CNFHubSite and SdewanApplication on an API server. The node has the Services' and the
// pods' addresses, and a veth stands for an IPsec tunnel's device.
import { join } from "node:path";
import { connect, serve } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { daemonFlags, doctor, followAsAdmin, outcomes } from "../support/doctor.ts";
import { namespaceObject, startHub } from "../support/hub.ts";
import { afterPass, codes, hasProblem, oneSite, readDocuments, writeDocuments } from "../support/lab.ts";
import { callAll, serveMirror } from "../support/multi-wan.ts";
import { sdewan } from "../support/offline.ts";
import test from "../support/serial.ts";
import { serveNames, withClusterDns } from "../support/services.ts";

const [web, newWeb, oldWeb] = ["10.96.0.10", "10.96.0.11", "10.96.0.12"];
const [till, camera] = ["10.244.0.11", "10.244.0.12"];
const [hubIp, virtualIp, farServer, remoteServer] = ["10.9.0.1", "10.9.0.2", "172.20.0.5", "198.18.0.7"];

const inShop = (kind, name, spec, finalizer) =>
  sdewan(kind, name, spec, {
    namespace: "shop",
    finalizers: finalizer && [`${finalizer}.finalizers.sdewan.akraino.org`],
  });
const podOf = (name, address, spec = {}) => ({
  apiVersion: "v1",
  kind: "Pod",
  metadata: { name, namespace: "shop", labels: { app: name.split("-")[0] } },
  spec: { containers: [{ name: "app", image: "app" }], ...spec },
  status: { phase: "Running", podIP: address, podIPs: [{ ip: address }] },
});

test("services, hub sites and applications carry traffic, and replace what the old controller made", async (t) => {
  const { lab, internet, site } = await oneSite(t);
  const node = site.node.host;
  const names = { "web.shop.svc": web, "remote.example.test": remoteServer };
  const [{ api, localFlags }, dns, far] = await Promise.all([
    startHub(lab, [site], { crds: readDocuments("deploy/crds/sdewan.yaml") }),
    serveNames(node, names),
    lab.host("far"),
    node.ip(
      ...[web, newWeb, oldWeb].map((address) => `address add ${address}/32 dev lo`),
      ...[till, camera].map((address) => `address add ${address}/24 dev eth0`),
    ),
    internet.ip(`address add ${farServer}/32 dev lo`),
    serve(node, 80, "echo $SOCAT_SOCKADDR from $SOCAT_PEERADDR"),
    serveMirror(internet, 80, 8866),
  ]);
  const start = () => site.start([...localFlags, "--purpose", "edge"], withClusterDns(site));
  const untilAnswer = (what, call, expected) =>
    until(what, async () => {
      const answer = await call();
      if (answer !== expected) throw new Error(`the answer is ${answer}`);
      return true;
    });
  const statusOf = async (object, holds) =>
    (await api.until(`the status of ${object.kind}`, object, ({ status }) => status && holds(status))).status;

  // The old controller's CNFNAT is out of date, so the wire shows which of the two is in use.
  const service = inShop("CNFService", "web", { fullname: "web.shop.svc", port: "80", dport: "8866" }, "cnfservice");
  const made = { dest_ip: oldWeb, dest_port: "80", src_dport: "8866", index: "2", proto: "tcp", target: "DNAT" };
  const leftover = inShop("CNFNAT", "webnat", made, "cnfnat");
  await api.create(namespaceObject("shop"), service, leftover);
  await start();
  const callService = () => connect(internet, site.wan("net2").address, 8866);
  const from = `from ${site.addresses.cluster}`;
  t.deepEqual(await statusOf(service, ({ message }) => !message), { sip: web, port: "80", dport: "8866" });
  await untilAnswer("the Service to answer a WAN", callService, `${web} ${from}`);
  t.regex((await statusOf(leftover, ({ message }) => /not used/.test(message))).message, /CNFService\/web/);
  t.is(await connect(site.lan.host, site.addresses.lan, 8866), `${web} ${from}`);
  const explainCall = (to) => site.cli("explain", "--source", site.lan.address, "--destination", to, "--port", "8866");
  t.regex(await explainCall(site.addresses.lan).succeeds(), /CNFService\/web sends it/);
  t.notRegex(await explainCall(farServer).succeeds(), /CNFService/);
  await untilAnswer(
    "the same port on another host to answer",
    () => connect(site.lan.host, farServer, 8866),
    site.wan("net1").address,
  );
  dns.change({ ...names, "web.shop.svc": newWeb });

  const local = { localservice: web, localport: 80, remoteservice: "remote.example.test", remoteport: "443" };
  const localService = inShop("CNFLocalService", "cache", local);
  await api.create(localService);
  t.deepEqual((await statusOf(localService, ({ message }) => !message)).remoteips, [remoteServer]);
  await untilAnswer("the local Service", () => connect(site.lan.host, remoteServer, 443), `${web} ${from}`);
  t.regex(
    await site.cli("explain", "--source", site.lan.address, "--destination", remoteServer, "--port", "443").succeeds(),
    /CNFLocalService\/cache sends it to 10\.96\.0\.10, port 80[^]*masqueraded[^]*leaves by eth0/,
  );
  await api.patch(localService, { spec: { remoteport: "https" } });
  t.like(await statusOf(localService, ({ message }) => /remoteport: expected/.test(message)), { remoteport: "443" });
  t.is(await connect(site.lan.host, remoteServer, 443), `${web} ${from}`);
  await api.delete(localService);

  const lost = [8867, 8868].map((dport) => inShop("CNFService", `lost-${dport}`, { fullname: "lost.shop.svc", dport }));
  await api.create(...lost);
  await site.until(
    "each user of the name is reported",
    (status) => codes(status).filter((code) => code === "name-unresolved").length === 2,
  );
  await Promise.all(lost.map((one) => api.delete(one)));

  const callFar = async (host, address) => (await callAll(host, [{ to: farServer, from: address, waitMs: 500 }]))[0];
  await untilAnswer("a WAN to carry it", () => callFar(site.lan.host), site.wan("net1").address);
  const hubSite = inShop("CNFHubSite", "far", { type: "Hub", subnet: "172.20.0.0/16", hubip: hubIp });
  await api.create(hubSite);
  await statusOf(hubSite, ({ message }) => /no device vti_10\.9\.0\.1/.test(message));
  await untilAnswer("the site to be closed", () => callFar(site.lan.host), "EHOSTUNREACH");
  await lab.link(
    { host: site.pod, device: `vti_${hubIp}`, addresses: [`${virtualIp}/30`] },
    { host: far, device: "eth0", addresses: [`${hubIp}/30`, `${farServer}/32`], via: virtualIp },
  );
  await serveMirror(far, 80);
  await untilAnswer("the tunnel to carry it", () => callFar(site.lan.host), site.lan.address);

  // As a Device, only the selected pods use the tunnel. The application is in a file, and its pods in the cluster.
  await api.patch(hubSite, { spec: { type: "Device", devicepip: virtualIp } });
  const selection = { appNamespace: "shop", podSelector: { matchLabels: { app: "till" } } };
  const file = join(site.files.resources, "apps.yaml");
  writeDocuments(file, [sdewan("SdewanApplication", "tills", selection)]);
  await site.until("the application selects no pod", hasProblem("rule-ineffective"));
  const tillPod = podOf("till-1", till);
  await api.create(podOf("till-agent", site.node.address, { hostNetwork: true }), podOf("camera-1", camera), tillPod);
  await untilAnswer("the selected pod to use the tunnel", () => callFar(node, till), virtualIp);
  const routedPods = async () => (await site.pod.run("ip", "rule", "list", "table", "40")).match(/10\.[\d.]+/g);
  t.deepEqual([await callFar(node, camera), await routedPods()], ["timeout", [till]]);

  const others = { podSelector: { matchExpressions: [{ key: "app", operator: "NotIn", values: ["till"] }] } };
  const application = inShop("SdewanApplication", "others", others, "rule");
  await api.create(application);
  await untilAnswer("the other pod to use it", () => callFar(node, camera), virtualIp);
  t.like(await statusOf(application, ({ message }) => !message), { state: "In Sync", appliedGeneration: 1 });
  await api.patch(tillPod, { status: { phase: "Succeeded" } }, "/status");
  await until("the ended pod's rule to go", async () => String(await routedPods()) === camera);
  writeDocuments(file, []);

  await untilAnswer("the Service's new address to answer", callService, `${newWeb} ${from}`);
  await api.delete(service);
  await until("the deleted Service to close", async () => (await callService()) === undefined);

  // Neither the pods nor the reason to ignore the leftover are forgotten while the API server is away.
  await site.until("only the leftover is reported", (status) => String(codes(status)) === "resource-superseded");
  await afterPass(site);
  t.like(await site.get("/v1/plan"), { inSync: true });
  await site.daemon.stop();
  await site.pod.ip("link set api0 down");
  await start();
  await afterPass(site);
  t.deepEqual([await routedPods(), await callService()], [[camera], undefined]);
  await site.daemon.stop();
  await site.pod.ip("link set api0 up", "route replace 172.31.255.1 via 172.31.0.1");

  const webhook = {
    name: "validate-label.akraino.org",
    admissionReviewVersions: ["v1"],
    sideEffects: "None",
    clientConfig: { service: { name: "sdewan-webhook-service", namespace: "sdewan-system" } },
    rules: [{ apiGroups: ["batch.sdewan.akraino.org"], apiVersions: ["*"], operations: ["UPDATE"], resources: ["*"] }],
  };
  const apiVersion = "admissionregistration.k8s.io/v1";
  await api.create({
    apiVersion,
    kind: "ValidatingWebhookConfiguration",
    metadata: { name: "old" },
    webhooks: [webhook],
  });
  const { faults } = await doctor(t, site, [...daemonFlags(site), ...localFlags], withClusterDns(site));
  const [ofWebhook, ofFinalizers] = faults.filter(({ check }) => check === "cluster");
  t.deepEqual(outcomes([ofWebhook, ofFinalizers]), [
    "error cluster sdewan-webhook",
    "warning cluster sdewan-finalizers",
  ]);
  await followAsAdmin({ api }, [ofWebhook]);
  await until("the webhook to be forgotten", () => api.patch(hubSite, { metadata: { labels: { probe: "1" } } }));
  await followAsAdmin({ api }, [ofFinalizers]);
  await t.throwsAsync(api.get(service), { message: /not found/ });
  t.is((await api.get(application)).metadata.finalizers, undefined);
});
