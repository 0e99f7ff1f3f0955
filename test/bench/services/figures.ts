import { untilPaired } from "../../../deploy/lab/topology.ts";
import { afterPass } from "../../support/lab.ts";
import { memoryMiB } from "../processes.ts";
import { bringToLife, deathFigures, endpointFigures, exportFigures } from "./changes.ts";
import {
  awaitNames,
  buildClusters,
  hostAt,
  podAt,
  stallsDuring,
  startClient,
  startDaemon,
  untilCalm,
} from "./clusters.ts";
import { appOf, fullName, restorePods } from "./objects.ts";

/** BENCH_SERVICES tries it at another size, up to 1,400. */
const serviceCount = Number(process.env.BENCH_SERVICES ?? 1000);
const queriesPerSecond = 10_000;
const echoPort = 5300;

const atBoth = (title, values, unit, most) => ({
  title: `${title}, exporter and importer`,
  measured: `${values.map((value) => value.toFixed(0)).join(" and ")} ${unit}`,
  ...(most ? { target: `at most ${most} ${unit}`, met: Math.max(...values) <= most } : {}),
});

/** The exporter starts in a cluster that is full of exports, and the importer has none of them yet. */
async function* firstImportFigures({ exporter, importer }, apps) {
  const { api } = exporter;
  await exporter.daemon.stop();
  await restorePods(
    api,
    apps.flatMap(({ pods }) => pods.map(({ object }) => object)),
  );
  const objects = apps.flatMap(({ service, slice, exported }) => [service, slice, exported]);
  const createAll = async () => {
    while (objects.length > 0) await api.create(objects.pop());
  };
  await Promise.all(Array.from({ length: 8 }, createAll));

  const names = apps.map(({ name }) => name);
  const askers = await Promise.all([hostAt, podAt].map((at) => awaitNames(at(importer), names)));
  let timesMs;
  const stallsMs = await stallsDuring([exporter, importer], async () => {
    const startMs = Date.now();
    startDaemon(exporter);
    timesMs = await Promise.all(askers.map(async (answeredMs) => (await answeredMs()) - startMs));
    await untilCalm([exporter, importer]);
  });
  const [hostSeconds, podSeconds] = timesMs.map((timeMs) => (timeMs / 1000).toFixed(1));
  yield {
    title: "a first import, until all names answer",
    measured: `${hostSeconds} s for hosts, ${podSeconds} s for pods`,
  };
  yield atBoth("longest stall meanwhile", stallsMs, "ms");
}

async function* queryFigures({ exporter, importer }, apps) {
  const names = apps.map(({ name }) => fullName(name));
  const echo = await startClient(importer.node.host, "echo", { port: echoPort });
  const cases = {
    "a host at the exporter": hostAt(exporter),
    "a host at the importer": hostAt(importer),
    "a pod at the importer": podAt(importer),
    "a bare Node echo": { host: importer.pod, server: importer.node.address, port: echoPort, isEcho: true },
  };
  for (const [who, { host, ...target }] of Object.entries(cases)) {
    const load = async (more) => (await startClient(host, "load", { port: 53, names, ...target, ...more })).lines()[0];
    const { answered: most } = await load({ seconds: 1 });
    const { sent, answered, slowMs } = await load({ seconds: 2, perSecond: queriesPerSecond });
    yield {
      title: `10,000 queries a second, ${who}`,
      measured: `${sent - answered} of ${sent} lost, 99 % in ${slowMs.toFixed(1)} ms; ${most} a second at most`,
      ...(target.isEcho ? {} : { target: "none lost", met: answered === sent && most >= queriesPerSecond }),
    };
  }
  await echo.program.stop();
}

async function* passFigures(sites) {
  const stallsMs = await stallsDuring(sites, async () => {
    for (const site of sites) await afterPass(site);
  });
  yield atBoth("longest stall in a pass", stallsMs, "ms");
}

async function* restartFigures({ sites, exporter, importer }, { name }) {
  const [timesMs, stallsMs, writes] = [[], [], []];
  for (const site of [exporter, importer]) {
    const countWrites = () => site.api.requests().filter(({ verb }) => !["get", "list", "watch"].includes(verb)).length;
    await site.daemon.stop();
    const [answeredMs, before] = [await awaitNames(podAt(site), [name]), countWrites()];
    const restart = async () => {
      const startMs = Date.now();
      startDaemon(site);
      timesMs.push((await answeredMs()) - startMs);
      await untilPaired(...sites);
      await untilCalm([site]);
    };
    stallsMs.push(...(await stallsDuring([site], restart)));
    writes.push(countWrites() - before);
  }
  yield atBoth("a restart to the first answer", timesMs, "ms");
  yield atBoth("longest stall after it", stallsMs, "ms");
  yield atBoth("API writes after it", writes, "requests");
}

/** A few services on a plain CNI. */
export async function* nameFigures(newLab) {
  const clusters = await buildClusters(await newLab());
  const app = appOf(0, false);
  await clusters.exporter.api.create(...app.pods.map(({ object }) => object), app.service, app.slice, app.exported);
  await bringToLife(clusters, app);
  yield* exportFigures(clusters, 1, 10);
  yield* deathFigures(clusters, [app], 5);
}

/** On a plain CNI the importer sees one address for each service. With `isAttached` it sees every pod. */
export async function* serviceFigures(newLab, isAttached) {
  const clusters = await buildClusters(await newLab());
  const both = [clusters.exporter, clusters.importer];
  const apps = Array.from({ length: serviceCount }, (_, index) => appOf(index, isAttached));
  const called = apps.at(-1);
  await untilCalm(both);
  const emptyMiB = both.map(({ daemon }) => memoryMiB(daemon.pid));
  const gainedMiB = (field) => both.map(({ daemon }, index) => memoryMiB(daemon.pid, field) - emptyMiB[index]);

  yield* firstImportFigures(clusters, apps);
  await bringToLife(clusters, called);
  yield* endpointFigures(clusters, called);
  yield* queryFigures(clusters, apps);
  yield* passFigures(both);
  yield atBoth("RSS with no service", emptyMiB, "MiB");
  yield atBoth("RSS gained", gainedMiB("VmRSS"), "MiB", 60);
  yield atBoth("RSS gained at the peak", gainedMiB("VmHWM"), "MiB");
  yield* exportFigures(clusters, serviceCount, 4);
  yield* deathFigures(clusters, apps, 4);
  yield* restartFigures(clusters, called);
}
