// One server with 250 peers in one slice, on the built-in engine. A few client daemons stand in for the peers.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { slicegate } from "../../../deploy/lab/cli.ts";
import { beacon, buildInternet } from "../../../deploy/lab/internet.ts";
import { Site, writeWhole } from "../../../deploy/lab/site.ts";
import { until } from "../../../deploy/lab/until.ts";
import { gatewayOf, secretOf, sliceConfigOf } from "../../../gateway/pair/resources.ts";
import { namespace, startHub } from "../../support/hub.ts";
import { tunnelsOf } from "../../support/lab.ts";
import { atMost } from "../figures.ts";
import { cpuSeconds, proportionalMiB } from "../processes.ts";
import { changeFigures } from "./change.ts";
import { withOwnCore } from "./cores.ts";
import { createAll, range } from "./estate.ts";
import { keysOf } from "./keys.ts";
import { policies, rule } from "./objects.ts";
import { allUpAtMs } from "./start.ts";

/** BENCH_PEERS tries it at another size. */
export const peerCount = Number(process.env.BENCH_PEERS ?? 250);
export const peersPerStandIn = 50;
const most = { upMs: 30_000, proportionalMiB: 600, changeMs: 100 };
export const engineFlags = ["--engine", "builtin"];
const idleSeconds = 10;

export function layoutOf(server) {
  const peers = range(peerCount).map((index) => ({
    name: `shop${index}`,
    addresses: [],
    block: `10.1.${index + 1}.0/24`,
  }));
  return {
    slice: "red",
    namespace,
    subnet: "10.1.0.0/16",
    protocol: "udp",
    qos: { ceilingKbps: 20_000, guaranteedKbps: 2000, priority: 1, dscpClass: "Default" },
    sites: [
      { name: server.name, addresses: server.uplinks.map(({ address }) => address), block: "10.1.0.0/24" },
      ...peers,
    ],
    pairs: peers.map(({ name }, index) => ({ server: server.name, client: name, port: 30_000 + 2 * index })),
  };
}

/** A daemon is one site of each slice, so a stand-in has each peer in a slice of its own. The server cannot tell. */
function standInObjects(layout, { pair, keys }, cluster) {
  const config = sliceConfigOf(
    layout,
    layout.sites.find(({ name }) => name === pair.client),
  );
  const gateway = gatewayOf(layout, pair, "Client");
  for (const { metadata, spec } of [config, gateway]) {
    Object.assign(metadata.labels, { "original-slice-name": pair.client, "worker-cluster": cluster });
    spec.sliceName = pair.client;
  }
  config.spec.qosProfileDetails = undefined;
  gateway.spec.localGatewayConfig.clusterName = cluster;
  return [config, gateway, secretOf(layout, pair, "Client", keys)];
}

/** It has one uplink and no app. Its probes are slow, as it pays for those of many sites. */
export async function startStandIn(internet, layout, peers, index) {
  const name = `stand-in${index}`;
  const pod = await internet.lab.host(name);
  await pod.lab.link(
    { host: pod, device: "eth0", addresses: [`198.18.${index}.2/30`] },
    { host: internet, device: name, addresses: [`198.18.${index}.1/30`] },
  );
  await pod.ip(`route add default via 198.18.${index}.1`);
  const [resources, state, config] = ["resources", "state", "settings.yaml"].map((part) =>
    join(pod.lab.folder, name, part),
  );
  mkdirSync(resources, { recursive: true });
  const items = peers.flatMap((peer) => standInObjects(layout, peer, name));
  writeWhole(join(resources, "slices.json"), JSON.stringify({ kind: "List", items }));
  writeWhole(config, JSON.stringify({ paths: { probeIntervalMs: 200, idleIntervalMs: 10_000, silenceMs: 5000 } }));
  const flags = ["--config", config, "--resources", resources, "--state-dir", state, "--cluster", name];
  const daemon = pod.start(slicegate("run", ...flags, ...engineFlags));
  const dials = () => tunnelsOf(daemon).length >= peers.length || Promise.reject(new Error(daemon.output.slice(-2000)));
  await until(`${name} to dial`, dials);
  return pod;
}

async function buildServer(lab) {
  const internet = await buildInternet(lab);
  const site = await Site.build(internet, "cloud", 0);
  await site.pod.ip("address flush dev net0", `address add ${site.addresses.slice}/24 dev net0`);
  const wan = { uploadKbps: 1_000_000, track: { targets: [beacon.ipv4] } };
  site.configure({ wans: { net1: wan, net2: wan }, slices: { red: { transit: true } } });
  const layout = layoutOf(site);
  const peers = [];
  for (const pair of layout.pairs) peers.push({ pair, keys: await keysOf(layout, pair) });

  const { api, hubFlags, localFlags } = await startHub(lab, [site]);
  const configs = [sliceConfigOf(layout, layout.sites[0])];
  const rules = range(100).map((index) => rule(index, site.uplinks.length));
  // The gateways are in files, or the API server would take the stand-ins' processor to store their reports.
  const items = peers.flatMap(({ pair, keys }) => [
    gatewayOf(layout, pair, "Server"),
    secretOf(layout, pair, "Server", keys),
  ]);
  writeWhole(join(site.files.resources, "gateways.json"), JSON.stringify({ kind: "List", items }));
  await createAll(api, [...configs, ...policies(site.uplinks), ...rules]);
  for (const index of range(Math.ceil(peerCount / peersPerStandIn)))
    await startStandIn(internet, layout, peers.slice(index * peersPerStandIn, (index + 1) * peersPerStandIn), index);
  return { site, api, rules, configs, flags: [...hubFlags, ...localFlags, "--purpose", "edge", ...engineFlags] };
}

/** A status of this size takes the daemon a while, so it is seldom asked for. */
function untilWhole(site) {
  const isWhole = ({ state, paths }) => state === "up" && paths.every(({ engine }) => engine === "builtin");
  return until("all gateways to be up at once", async () => {
    await sleep(3000);
    const { gateways } = await site.status();
    return gateways.filter(isWhole).length === peerCount;
  });
}

async function* serverFigures(lab, onOwnCore) {
  const server = await buildServer(lab);
  const startMs = Date.now();
  const daemon = server.site.launch(server.flags, onOwnCore);
  const upAtMs = await until("every gateway to be up", () => allUpAtMs(daemon, peerCount), 120_000);
  yield atMost(`first start to all ${peerCount} gateways up`, [upAtMs - startMs], "ms", most.upMs);

  const processes = [daemon.pid, ...tunnelsOf(daemon)];
  const sum = (read) => processes.reduce((total, pid) => total + read(pid), 0);
  const memory = (when) =>
    atMost(`PSS of its ${processes.length} processes, ${when}`, [sum(proportionalMiB)], "MiB", most.proportionalMiB);
  yield atMost("CPU time of that start", [sum(cpuSeconds)], "s");
  yield memory("after the start");
  await untilWhole(server.site);
  const before = sum(cpuSeconds);
  await sleep(idleSeconds * 1000);
  yield atMost("idle CPU of those processes", [(100 * (sum(cpuSeconds) - before)) / idleSeconds], "%");
  yield* changeFigures({ ...server, size: { most } });
  yield memory("after the changes");
}

export async function* manyPeerFigures(newLab) {
  const lab = await newLab();
  yield* withOwnCore((onOwnCore) => serverFigures(lab, onOwnCore));
}
