// The chart's two replicas on a real kubelet. The tests share one cluster, and run in order.
import ava from "ava";
import { beacon } from "../../deploy/lab/internet.ts";
import { Lab } from "../../deploy/lab/lab.ts";
import { connect, serve, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { endpointSlicesWith } from "../support/exports.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { namespace, reportOf } from "../support/hub.ts";
import { whyNoKubelet } from "../support/kubelet.ts";
import { codes } from "../support/lab.ts";
import { dig } from "../support/names.ts";
import {
  gatewayPods,
  installOnPlainCni,
  killActive,
  pairValues,
  roleOf,
  statusIn,
  untilPair,
} from "../support/pod-pair.ts";
import { buildPodSite, core, gatewayPod } from "../support/pod-site.ts";

const reason = process.env.CI ? undefined : whyNoKubelet();
const test = reason ? (title, body) => ava.skip(`${title} (skipped: ${reason})`, body) : ava.serial;
/** The one after the four leases. */
const sharedOnLte = "192.0.2.14";
let site, cluster, api, alpha, bravo, fibre, values;

const nameOf = ({ metadata }) => metadata.name;
const isNewerThan = (pair) => (pod) => !Object.values(pair).map(nameOf).includes(nameOf(pod));
const evict = (pod) =>
  api.call("POST", `${api.path(core("Pod", nameOf(pod)))}/eviction`, {
    ...core("Eviction", nameOf(pod)),
    apiVersion: "policy/v1",
  });
const untilPasses = () =>
  Promise.all([untilPings(alpha.lan.host, beacon.ipv4), untilPings(bravo.app.host, alpha.app.address)]);

if (!reason)
  ava.before(async (t) => {
    t.timeout(15 * 60_000);
    site = await buildPodSite(new Lab(), (made) => (cluster = made), { leases: 4 });
    ({ api, bravo } = site);
    [alpha] = site.sites;
    [fibre] = alpha.uplinks;
    await site.lab.link(
      { host: cluster.host, device: "apps" },
      { host: alpha.app.host, device: "eth0", addresses: [`${alpha.app.address}/20`], via: alpha.addresses.slice },
    );
    // As Nodus does, the office gives each pod an address from a pool. The other networks give none.
    const pool = { subnet: "192.168.10.0/24", rangeStart: "192.168.10.100", gateway: "192.168.10.254" };
    await cluster.bridge("office", "net3", { type: "host-local", ranges: [[pool]] });
    await cluster.bridge("red-apps", "apps", {});
    cluster.defineNetwork("fibre", { type: "bridge", bridge: "fibre", ipam: {} });
    await serve(site.internet, 80);
    values = {
      ...pairValues,
      ...site.twoWans,
      networks: [
        { name: "fibre", ips: [`${fibre.address}/29`] },
        // Each pod also has a lease here.
        { name: "lte", ips: [`${sharedOnLte}/29`] },
        { name: "red-apps", interface: "net0", ips: [`${alpha.addresses.slice}/20`] },
      ],
      nfn: [{ name: "office", interface: "net3", ipAddress: alpha.addresses.lan }],
    };
  });
ava.afterEach.always(async (t) => {
  if (t.passed || !site) return;
  for (const pod of await gatewayPods(api)) {
    t.log(nameOf(pod), await api.kubectl("logs", nameOf(pod), "--tail", "40").catch(String));
    t.log(await cluster.exec(pod, "sh", "-c", "slicegate status; ip -4 -o address").catch(String));
  }
  t.log(cluster.logs());
});
ava.after.always(() => cluster?.close());

/** Runs `change` with a masqueraded connection and one in the slice open, and checks that both carry every byte. */
async function withConnections(t, change) {
  const routes = [
    [alpha.lan.host, { host: site.internet, address: beacon.ipv4 }],
    [bravo.app.host, alpha.app],
  ];
  await bravo.untilGatewaysUp();
  const [streams, probes] = await Promise.all(
    [tcpFlow, (from, to) => udpFlow(from, to, { intervalMs: 10 })].map((start) =>
      Promise.all(routes.map((route) => start(...route))),
    ),
  );
  const reports = api.watch("workerslicegateways/red-alpha-bravo", "{.metadata.annotations}", namespace);
  await reports.prints(/heartbeat/);
  const pair = await change();
  await Promise.all([...streams, ...probes].map((flow) => flow.flows()));
  t.like(await Promise.all(streams.map((flow) => flow.stop())), [{ whole: true }, { whole: true }]);
  const gapsMs = await Promise.all(probes.map(async (flow) => (await flow.stop()).longestGapMs));
  t.log(`longest gaps: ${gapsMs[0].toFixed()} ms from the LAN, ${gapsMs[1].toFixed()} ms in the slice`);
  await api.until("the hub to say up", site.gateway("red-alpha-bravo"), (found) => reportOf(found).state === "up");
  await reports.stop();
  t.notRegex(reports.stdout, /stopped/);
  return pair;
}

// It comes first, as the ports that a pod with WANs publishes on the hub would not do as node ports.
test("on a plain CNI, the Services for tunnels, reach, imports and DNS follow the standby when the active one is killed", async (t) => {
  const { reach, imported, dns } = await installOnPlainCni(site);
  const leadsTo = async ({ status }) => {
    await until("the import", async () => (await connect(cluster.host, imported, 80)) === "orders");
    const ask = () => dig(cluster.host, dns, "orders.shop.svc.clusterset.local");
    await until("its name", async () => (await ask()).answers[0] === imported);
    for (const [name, space] of [["slicegate-red-alpha-bravo"], ["db"], ["slicegate-dns"], ["orders-slice", "shop"]]) {
      const slices = await endpointSlicesWith(api, `kubernetes.io/service-name=${name}`, space ?? "default");
      const addresses = slices.flatMap(({ endpoints }) => endpoints ?? []).flatMap((endpoint) => endpoint.addresses);
      t.deepEqual(addresses, [status.podIP], name);
    }
  };
  const before = await untilPair(api);
  await leadsTo(before.active);
  t.log(await killActive(site, before, reach));
  await leadsTo(before.standby);
  t.is(nameOf((await untilPair(api)).active), nameOf(before.standby), "the restarted one leaves the role alone");

  await cluster.helm("uninstall", "slicegate");
  const left = () => api.kubectl("get", "pods,services,secrets,validatingadmissionpolicies", "--output", "name");
  await until("all of it to go", async () => !/slicegate|service\/db/.test(await left()), 60_000);
});

test("from one replica to two, no new pod is active while the old one runs, and the addresses become shared", async (t) => {
  await site.install({ ...values, replicas: 1 });
  const lone = await cluster.untilPod(gatewayPod);
  await untilPasses();
  const seen = api.watch("pods", "{.metadata.name} {.metadata.labels.slicegate/role} {.status.phase}");
  await seen.prints(/Running/);
  await site.install(values);
  const { active, standby } = await untilPair(api);
  await seen.stop();
  const lines = seen.stdout.split("\n");
  t.true(lines.lastIndexOf(`${nameOf(lone)}  Running`) < lines.findIndex((line) => line.includes(" active ")));
  t.deepEqual([...new Set(lines.filter((line) => line.endsWith("  Running")))], [`${nameOf(lone)}  Running`]);

  await untilPasses();
  t.is(await connect(alpha.lan.host, beacon.ipv4, 80), fibre.address);
  const shared = [
    `${fibre.address}/29`,
    `${sharedOnLte}/29`,
    `${alpha.addresses.slice}/20`,
    `${alpha.addresses.lan}/32`,
  ];
  const heldBy = async (pod) => {
    const listed = await cluster.exec(pod, "ip", "-4", "-o", "address");
    return shared.filter((address) => listed.includes(` ${address} `));
  };
  t.deepEqual([await heldBy(active), await heldBy(standby)], [shared, []]);
  const { metadata } = await api.get(site.gateway("red-alpha-bravo"));
  t.deepEqual(JSON.parse(metadata.annotations["slicegate/endpoints"]).addresses, [fibre.address, sharedOnLte]);
  for (const [role, pod] of Object.entries({ active, standby })) {
    const status = await until(`the ${role} pod to have no problem`, async () => {
      const found = await statusIn(cluster, pod);
      if (codes(found).length === 0) return found;
      throw new Error(JSON.stringify(found.problems));
    });
    t.is(status.ha.role, role);
  }
});

test("helm upgrade replaces the standby first, and ends no connection", async (t) => {
  const before = await untilPair(api);
  const leaving = api.watch("pods", "{.metadata.name} {.metadata.deletionGracePeriodSeconds}");
  await leaving.prints(/slicegate/);
  await withConnections(t, async () => {
    await site.install({ ...values, logLevel: "debug" });
    await untilPair(api, isNewerThan(before));
  });
  await leaving.stop();
  const order = [...leaving.stdout.matchAll(/^(\S+) \d+$/gm)].map(([, name]) => name);
  t.deepEqual([...new Set(order)], [before.standby, before.active].map(nameOf));
});

test("evicting the active pod ends no connection, and the other cannot be evicted meanwhile", async (t) => {
  const { active, standby } = await untilPair(api);
  const budget = { ...core("PodDisruptionBudget", "slicegate"), apiVersion: "policy/v1" };
  await api.until("the budget to allow one", budget, ({ status }) => status.disruptionsAllowed === 1);
  const after = await withConnections(t, async () => {
    await evict(active);
    await t.throwsAsync(evict(standby), { message: /disruption budget/ });
    return untilPair(api, isNewerThan({ active }));
  });
  t.is(nameOf(after.active), nameOf(standby));
});

test("back at one replica, the pod has the addresses as its own, and the Services select it", async (t) => {
  await site.install({ ...values, replicas: 1 });
  const { status } = await cluster.untilPod(gatewayPod, (pod) => roleOf(pod) === undefined);
  await untilPasses();
  await until("the Service for DNS to lead there", async () => {
    const [{ endpoints }] = await endpointSlicesWith(api, "kubernetes.io/service-name=slicegate-dns", "default");
    return endpoints.map(({ addresses }) => addresses).join() === status.podIP;
  });
  t.notRegex(await api.kubectl("get", "secrets,poddisruptionbudgets", "--output", "name"), /slicegate-ha|budget/);
});
