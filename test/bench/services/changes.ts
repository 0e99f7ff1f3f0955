// How soon an export, a change of an endpoint and a site's death take effect.
import { setTimeout as sleep } from "node:timers/promises";
import { Capture } from "../../../deploy/lab/capture.ts";
import { beacon } from "../../../deploy/lab/internet.ts";
import { untilPaired } from "../../../deploy/lab/topology.ts";
import { until } from "../../../deploy/lab/until.ts";
import { behindService, endpointsIn, podOf, serviceOf } from "../../support/exports.ts";
import { addSettings } from "../../support/paths.ts";
import { atMost, repeat } from "../figures.ts";
import { awaitNames, hostAt, podAt, stallsDuring, startClient, untilCalm } from "./clusters.ts";
import { appOf, fullName, http } from "./objects.ts";

const probeIntervalMs = 200;
/** All that a plain host may expose. */
const mostStandingBy = 250;

/** Calls an import as a pod does, at the address and port that kube-proxy would send it to. */
async function dialImport({ api, node }, name) {
  const [address, port] = await until(`the import ${name}`, async () =>
    behindService(api, (await api.get(serviceOf(`${name}-slice`))).spec.clusterIP, http.port),
  );
  return startClient(node.host, "dial", { address, port });
}

function isBy({ address, sliceAddress }, answer) {
  return answer !== undefined && [address, sliceAddress].includes(answer.by);
}

function untilAnswered(dialler, server, sinceMs) {
  return dialler.untilLine(`an answer by ${server.address}`, (line) => isBy(server, line) && line.atMs > sinceMs);
}

/** Writes what the kubelet and then the EndpointSlice controller would, so that only this pod of the app is ready. */
async function readyOnly(api, { pods, slice }, chosen) {
  const setReady = (pod, ready) =>
    api.patch(pod.object, { status: podOf("", pod.address, { ready }).status }, "/status");
  for (const pod of pods.filter((one) => (one.ready ?? true) !== (one === chosen))) {
    pod.ready = pod === chosen;
    await setReady(pod, pod.ready);
  }
  const startMs = Date.now();
  await api.patch(slice, { endpoints: endpointsIn(pods) });
  return { startMs, writtenMs: Date.now() };
}

/** Gives two of the app's pods a server, and leaves one ready, so that each call shows which that is. */
export async function bringToLife({ exporter }, app) {
  for (const { address, sliceAddress } of app.pods.slice(0, 2)) {
    await exporter.node.host.ip(`address add ${address}/32 dev eth0`);
    if (sliceAddress) await exporter.app.host.ip(`address add ${sliceAddress}/32 dev eth0`);
  }
  await readyOnly(exporter.api, app, app.pods[0]);
}

export async function* exportFigures({ exporter, importer }, firstIndex, runs) {
  const apps = Array.from({ length: runs }, (_, index) => appOf(firstIndex + index, false));
  const names = apps.map(({ name }) => name);
  await exporter.api.create(...apps.flatMap(({ service, slice }) => [service, slice]));
  const askers = await Promise.all([hostAt, podAt].map((at) => awaitNames(at(importer), names)));
  const samples = [[], []];
  for (const { name, exported } of apps) {
    await sleep(300 + Math.random() * 200);
    const startMs = Date.now();
    await exporter.api.create(exported);
    for (const [index, answeredMs] of askers.entries()) samples[index].push((await answeredMs(name)) - startMs);
  }
  yield atMost("an export to its name answering a host elsewhere", samples[0], "ms", 2000);
  yield atMost("the same, a pod", samples[1], "ms", 2000);
}

/** Resolves to how much later than its interval each of a WAN's probes left each site while `work` ran. */
async function lateProbesDuring(sites, work) {
  const captures = await Promise.all(
    sites.map((site) => {
      const { internet, providerDevice, address } = site.wan("net1");
      return Capture.start(internet, providerDevice, `icmp and src ${address} and dst ${beacon.ipv4}`, 64);
    }),
  );
  await work();
  return (await Promise.all(captures.map((capture) => capture.stop()))).map((probes) =>
    probes.slice(1).map(({ timeMs }, index) => Math.max(0, timeMs - probes[index].timeMs - probeIntervalMs)),
  );
}

export async function* endpointFigures({ exporter, importer }, app) {
  const sites = [exporter, importer];
  const diallers = await Promise.all(sites.map((site) => dialImport(site, app.name)));
  await Promise.all(diallers.map((dialler) => untilAnswered(dialler, app.pods[0], 0)));
  const [samples, writesMs] = [[[], []], []];
  const change = async (pod) => {
    await sleep(300 + Math.random() * 200);
    const { startMs, writtenMs } = await readyOnly(exporter.api, app, pod);
    writesMs.push(writtenMs - startMs);
    for (const [index, dialler] of diallers.entries())
      samples[index].push((await untilAnswered(dialler, pod, startMs)).atMs - startMs);
  };
  const calm = await lateProbesDuring(sites, () => sleep(3000));
  const late = await lateProbesDuring(sites, async () => {
    for (let run = 1; run <= 14; run++) await change(app.pods[run % 2]);
  });
  await Promise.all(diallers.map(({ program }) => program.stop()));
  yield atMost("an endpoint's change to a call, at the exporter", samples[0], "ms", 200);
  yield atMost("the same, at the importer", samples[1], "ms", 200);
  yield atMost("the API server's write alone", writesMs, "ms");
  yield atMost("probes late meanwhile, at the exporter", late[0], "ms", 50);
  yield atMost("the same, at the importer", late[1], "ms", 50);
  yield atMost("probes late at both, with no change", calm.flat(), "ms");
}

/**
 * The standby exports the last of `apps` too, and the very last is called. One more cut comes first, while the importer
 * is still writing those exports to its API server.
 */
export async function* deathFigures({ sites, exporter, importer, standby }, apps, runs) {
  const app = apps.at(-1);
  const { port } = http;
  const to = `${standby.node.address}:${port}`;
  const expose = apps.slice(-mostStandingBy).map(({ name }) => ({ name: `${name}.retail`, port, to }));
  addSettings(standby, ({ slices }) => Object.assign(slices.red, { expose }));
  await until("the standby's exports", async () => {
    const { services } = await importer.get("/v1/services");
    return services.find(({ name }) => name === `${app.name}.retail`).sites.length === 2;
  });
  const { host, server } = hostAt(importer);
  const diallers = await Promise.all([
    startClient(host, "dial", { server, name: fullName(app.name), port }),
    dialImport(importer, app.name),
  ]);
  const setWans = (action) => Promise.all(exporter.uplinks.map((uplink) => uplink[action]()));
  let gapsMs;
  const [stallMs] = await stallsDuring([importer], async () => {
    let isFirst = true;
    gapsMs = await repeat(1 + runs, async () => {
      await untilPaired(...sites);
      if (!isFirst) await untilCalm([importer]);
      isFirst = false;
      await sleep(1000 + Math.random() * 500);
      const isBack = ({ lines }) => isBy(app.pods[0], lines().at(-1));
      await until("calls to reach the exporter", () => diallers.every(isBack));
      const cutMs = Date.now();
      await setWans("dropSilently");
      const moves = await Promise.all(diallers.map((dialler) => untilAnswered(dialler, standby.node, cutMs)));
      await setWans("restore");
      return moves.map(({ atMs, formerMs }) => atMs - formerMs);
    });
  });
  await Promise.all(diallers.map(({ program }) => program.stop()));
  const [byName, byImport] = [0, 1].map((index) => gapsMs.slice(1).map((gaps) => gaps[index]));
  yield atMost("a silent death to a call elsewhere, by name", byName, "ms", 1000);
  yield atMost("the same, through an import", byImport, "ms", 1000);
  yield atMost("the same, just after the standby's exports", [gapsMs[0][1]], "ms", 1000);
  yield { title: "the importer's longest stall meanwhile", measured: `${stallMs.toFixed(0)} ms` };
}
