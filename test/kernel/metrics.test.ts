import { rmSync } from "node:fs";
import { join } from "node:path";
import { beacon } from "../../deploy/lab/internet.ts";
import { saturateKbps } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { seriesLabels } from "../../gateway/api/metrics/catalogue.ts";
import { oneSite, twoSites, writeDocuments } from "../support/lab.ts";
import { parseMetrics, valuesOf } from "../support/metrics.ts";
import { askerAt } from "../support/names.ts";
import { addSettings, untilSettled } from "../support/paths.ts";
import { request } from "../support/requests.ts";
import test from "../support/serial.ts";
import { setOptions } from "../support/chain.ts";
import { qosFlags } from "../support/slices.ts";

/** As Prometheus does it: from the cluster's network, with no token. */
async function scrape(site, from = site.node.host, address = site.addresses.cluster) {
  return parseMetrics((await request(from, `http://${address}:8701/metrics`)).body);
}

function untilScraped(site, what, holds) {
  return until(what, async () => {
    const series = await scrape(site);
    return holds((name, labels) => valuesOf(series, `slicegate_${name}`, labels)[0]) && series;
  });
}

test("the metrics follow traffic, a failover and the removal of a slice", async (t) => {
  const { alpha, bravo } = await twoSites(t, qosFlags(8000, 4000));
  // Some series exist only with these settings.
  const expose = [{ name: "web.shop", port: 80, to: `${bravo.node.address}:8080` }];
  const allow = [{ from: "alpha", to: bravo.app.address }];
  addSettings(bravo, ({ wans }) => Object.assign(wans.net1, { monthlyMegabytes: 1000, metered: false }));
  addSettings(bravo, ({ wans }) => (wans.net2.adaptive = true));
  const classes = [{ name: "backups", destinationPort: 873, onMetered: "never" }];
  await setOptions(bravo, { allow, isolationEnabled: true, expose, classes }, { dns: { interfaces: ["net0"] } });
  await askerAt(bravo.app.host, bravo.addresses.slice).untilAddresses("web.shop.svc.slice.local");
  await untilSettled([bravo]);
  await untilScraped(bravo, "the line's delay", (value) => value("line_added_delay_seconds") !== undefined);
  // UDP far above the ceiling, so that the queue must drop.
  await Promise.all([
    saturateKbps(bravo.app.host, alpha.app, 1),
    bravo.app.host.run("sh", "-c", `head -c 3000000 /dev/zero | socat -u -b 1200 - UDP-SENDTO:${alpha.app.address}:9`),
  ]);
  // The flood can cost a failover, and the figures below are those of traffic on the first path.
  await untilSettled([bravo]);
  const loaded = await untilScraped(bravo, "the tunnel's bytes", (value) => value("path_sent_bytes_total") > 200_000);
  const values = (name, labels) => valuesOf(loaded, `slicegate_${name}`, labels);
  t.deepEqual(
    new Map(loaded.map(({ name, labels }) => [name, Object.keys(labels)])),
    new Map(
      [...seriesLabels]
        .filter(([name]) => name !== "slicegate_problems" || values("problems").length > 0)
        // test/kernel/two-gateways.test.ts and ipsec-peers.test.ts have these.
        .filter(([name]) => !/^slicegate_(ha|ipsec)_/.test(name)),
    ),
  );
  t.deepEqual(values("ready"), [1]);
  t.deepEqual(values("wan_budget_bytes"), [1e9]);
  t.true(values("wan_month_bytes", { wan: "net1" })[0] > 200_000);
  t.deepEqual(values("gateway_up", { gateway: "red-bravo-alpha", slice: "red", peer: "alpha" }), [1]);
  t.deepEqual(values("slice_ceiling_bytes_per_second", { slice: "red" }), [1_000_000]);
  t.deepEqual(values("slice_guarantee_bytes_per_second", { slice: "red" }), [500_000]);
  t.deepEqual(
    ["isolated", "services", "exported_services", "unavailable_services"].flatMap((name) => values(`slice_${name}`)),
    [1, 1, 1, 0],
  );
  t.deepEqual(values("dns_listeners"), [1]);
  t.true(values("dns_responses_total", { code: "NOERROR" })[0] > 0);
  t.true(values("queue_sent_bytes_total", { device: "net1", slice: "red" })[0] > 200_000);
  t.true(values("queue_dropped_packets_total", { class: "bulk", gateway: "red-bravo-alpha", device: "slgup1" })[0] > 0);
  t.deepEqual(values("class_path_ratio", { class: "backups" }), [1, 0]);
  t.true(values("interface_received_bytes_total", { device: "net0" })[0] > 2_000_000);
  t.true(values("interface_sent_bytes_total", { device: "net0" })[0] < 500_000);
  t.true(values("wan_round_trip_seconds").every((seconds) => seconds > 0 && seconds < 1));
  t.is(Math.round((values("certificate_expiry_timestamp_seconds")[0] - Date.now() / 1000) / 86_400), 825);
  const buckets = values("reconcile_duration_seconds_bucket");
  t.deepEqual(
    buckets,
    buckets.toSorted((one, other) => one - other),
  );
  t.deepEqual(buckets.slice(-2), Array(2).fill(values("reconcile_duration_seconds_count")[0]));
  t.true(values("reconcile_duration_seconds_sum")[0] > 0);

  await untilSettled([bravo]);
  const [failovers] = valuesOf(await scrape(bravo), "slicegate_gateway_failovers_total");
  await bravo.wan("net1").dropSilently();
  const cut = await untilScraped(
    bravo,
    "the failover",
    (value) => value("wan_up", { wan: "net1" }) === 0 && value("gateway_failovers_total") > failovers,
  );
  t.deepEqual(valuesOf(cut, "slicegate_wan_active"), [0, 1]);
  t.deepEqual(valuesOf(cut, "slicegate_wan_round_trip_seconds", { wan: "net1" }), []);
  t.deepEqual(valuesOf(cut, "slicegate_interface_up", { device: "net1" }), [1]);
  t.deepEqual(valuesOf(cut, "slicegate_problems", { code: "wan-offline", severity: "warning" }), [1]);
  await bravo.wan("net1").loseCarrier();
  await untilScraped(bravo, "the loss of carrier", (value) => value("interface_up", { device: "net1" }) === 0);

  addSettings(bravo, { peers: ["charlie"] });
  const disabled = await untilScraped(bravo, "no gateway", (value) => value("gateway_state", { state: "disabled" }));
  t.deepEqual(valuesOf(disabled, "slicegate_gateway_up"), []);

  for (const file of ["red.yaml", "red.secrets.yaml"]) rmSync(join(bravo.files.resources, file));
  bravo.configure({ wans: { net2: { track: { targets: [beacon.ipv4] } } } });
  await until("the series of the slice and the WAN to go", async () =>
    (await scrape(bravo)).every(({ labels }) => !labels.slice && !labels.gateway && labels.wan !== "net1"),
  );
});

test("odd and repeated names leave the metrics valid, and the implicit uplink has its own", async (t) => {
  const { site } = await oneSite(t, { wans: 0 });
  const odd = 'a"b\\c\nslicegate_ready 0';
  const gateway = (namespace, name) => ({
    apiVersion: "worker.kubeslice.io/v1alpha1",
    kind: "WorkerSliceGateway",
    metadata: { namespace, name },
    spec: { sliceName: "red", localGatewayConfig: { clusterName: "alpha" } },
  });
  writeDocuments(join(site.files.resources, "odd.yaml"), [
    gateway("a", odd),
    gateway("b", "twin"),
    gateway("c", "twin"),
  ]);
  await site.start();
  const series = await scrape(site, site.pod, "127.0.0.1");
  t.deepEqual(
    series.filter(({ name }) => name === "slicegate_gateway_up").map(({ labels, value }) => [labels.gateway, value]),
    [odd, "b/twin", "c/twin"].map((name) => [name, 0]),
  );
  t.deepEqual(valuesOf(series, "slicegate_ready"), [1]);
  t.deepEqual(valuesOf(series, "slicegate_interface_up", { device: "eth0", role: "uplink" }), [1]);
});
