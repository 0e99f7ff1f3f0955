// What an import may not touch, and which pods may call one.
import { pings, serve, untilPings } from "../../../deploy/lab/traffic.ts";
import { until } from "../../../deploy/lab/until.ts";
import { explain, setOptions } from "../../support/chain.ts";
import {
  behindService,
  endpointSlicesWith,
  exportOf,
  importOf,
  objectOf,
  podOf,
  serviceOf,
  untilGone,
} from "../../support/exports.ts";
import { codes, hasProblem } from "../../support/lab.ts";
import test from "../../support/serial.ts";
import {
  alpha,
  bravo,
  exportAt,
  fullName,
  namespaces,
  podAt,
  pods,
  untilPodGets,
} from "../../support/service-clusters.ts";

test("an import overwrites nothing that is not ours, and puts back what is", async (t) => {
  const theirs = serviceOf("taken-slice", { ports: [{ port: 99 }], selector: { app: "theirs" } });
  await bravo.api.create(theirs);
  const { metadata } = await bravo.api.get(theirs);
  await exportAt(alpha, "taken");
  const { problems } = await bravo.until("the name is taken", hasProblem("import-refused"));
  t.like(
    problems.find(({ code }) => code === "import-refused"),
    { object: "Service/taken-slice", namespace: "retail" },
  );
  t.is((await bravo.api.get(theirs)).metadata.resourceVersion, metadata.resourceVersion);
  t.deepEqual(await endpointSlicesWith(bravo.api, "kubernetes.io/service-name=taken-slice"), []);
  await alpha.api.delete(exportOf("taken"));
  await untilGone(bravo.api, importOf("taken"));
  t.truthy(await bravo.api.get(theirs));

  await bravo.api.delete(objectOf("discovery.k8s.io/v1", "EndpointSlice", "witness-slice"));
  await untilPodGets(bravo, "witness", pods.alpha[0]);
});

test("with isolation, only pods of the slice's namespaces and of the allowed ones pass the gateway", async (t) => {
  const { api } = bravo;
  const [member, stranger] = pods.bravo;
  await serve(alpha.app.host, 5432, "echo db");
  const reach = [{ service: "db", port: 5432, to: `${alpha.app.address}:5432` }];
  await api.create(
    podOf("member", member),
    podOf("stranger", stranger, { labels: { "kubeslice.io/nsmIP": bravo.app.address } }, "other"),
  );
  const [clusterIp] = await podAt(bravo).untilAddresses(fullName("witness"));
  const imported = await behindService(api, clusterIp, 80);
  await setOptions(bravo, { namespaces, reach });
  const reached = [bravo.addresses.cluster, (await bravo.status()).slices[0].reach[0].podPort];
  const passesFrom = async (source) => {
    const calls = [imported, reached].map(([address, port]) =>
      bravo.node.host
        .start(["socat", "-T", "1", "-u", `TCP:${address}:${port},bind=${source},connect-timeout=1`, "-"])
        .ended.then((status) => status === 0),
    );
    const answered = podAt(bravo)
      .ask(fullName("witness"), "A", "-b", source)
      .then(({ status }) => status === "NOERROR");
    return Promise.all([...calls, answered]);
  };
  t.deepEqual([await passesFrom(stranger), await pings(bravo.app.host, alpha.app.address)], [[true, true, true], true]);

  await setOptions(bravo, { namespaces, reach, isolationEnabled: true });
  await until("the member to pass", async () => (await passesFrom(member)).every(Boolean));
  t.deepEqual(await Promise.all([passesFrom(stranger), pings(bravo.app.host, alpha.app.address)]), [
    [false, false, false],
    false,
  ]);
  t.like(await explain(bravo, stranger, clusterIp), { outcome: "dropped" });
  t.like(await explain(bravo, member, clusterIp), { outcome: "slice", slice: "red" });
  t.true((await bravo.status()).slices[0].isolatedPackets > 0);
  const policy = objectOf("networking.k8s.io/v1", "NetworkPolicy", "red-retail");
  const admitted = ({ spec }) =>
    [spec.ingress[0].from, spec.egress[0].to].map(([peer]) =>
      peer.namespaceSelector.matchExpressions[0].values.join(" "),
    );
  const usual = "default istio-system kube-system kubeslice-system retail";
  t.deepEqual(admitted(await api.until("the policy", policy, () => true)), [usual, usual]);

  await setOptions(bravo, { namespaces, reach, allowedNamespaces: ["other"] });
  t.deepEqual(
    codes(await bravo.status()).filter((code) => code.startsWith("isolation")),
    ["isolation-removed"],
  );
  await until("the guest to pass", async () => (await passesFrom(stranger)).every(Boolean));
  await untilPings(bravo.app.host, alpha.app.address);
  await api.until("the guest in the policy", policy, (found) => admitted(found)[0].includes("other"));
  t.deepEqual(await passesFrom(bravo.node.address), [false, false, false], "removing the setting has opened nothing");
  await setOptions(bravo, { namespaces, isolationEnabled: false });
  await untilGone(api, policy);
});
