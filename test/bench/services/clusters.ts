// An exporter and an importer, each a cluster with its own API server, and a plain host further away that stands by.
import { setTimeout as sleep } from "node:timers/promises";
import { buildInternet } from "../../../deploy/lab/internet.ts";
import { Site } from "../../../deploy/lab/site.ts";
import { pairSites, untilPaired } from "../../../deploy/lab/topology.ts";
import { until } from "../../../deploy/lab/until.ts";
import { writeOptions } from "../../support/chain.ts";
import { namespaceObject, startHub } from "../../support/hub.ts";
import { readDocuments } from "../../support/lab.ts";
import { withoutFlapHold } from "../../support/multi-wan.ts";
import { cpuSeconds } from "../processes.ts";
import { fullName, http } from "./objects.ts";

const standbyRoundTripMs = 40;

/** Starts one of the programs of clients.ts. `lines` gives what it has printed since. */
export async function startClient(host, name, options) {
  const file = new URL("clients.ts", import.meta.url).pathname;
  const program = host.start([process.execPath, "--import", "tsx", file, name, JSON.stringify(options)]);
  await program.prints(/\n/);
  const lines = () =>
    program.stdout
      .split("\n")
      .filter((line) => line.endsWith("}"))
      .map((line) => JSON.parse(line));
  const untilLine = (what, holds, deadlineMs) =>
    until(what, () => lines().find(holds) ?? Promise.reject(new Error(program.output.slice(-500))), deadlineMs);
  return { program, lines, untilLine };
}

/** Resolves once the daemons have used under a tenth of a core each for half a second. */
export function untilCalm(sites) {
  const used = () => sites.reduce((sum, { daemon }) => sum + cpuSeconds(daemon.pid), 0);
  const isCalm = async () => {
    const before = used();
    await sleep(500);
    return used() - before < 0.05 * sites.length;
  };
  return until("the daemons to be calm", isCalm, 180_000);
}

/** The two kinds of DNS client at a site. */
export const hostAt = (site) => ({ host: site.app.host, server: site.addresses.slice });
export const podAt = (site) => ({ host: site.node.host, server: site.addresses.cluster });

/** Starts to ask for the names. Resolves to a function that resolves to when one of them, by default the last, answered. */
export async function awaitNames({ host, server }, names) {
  const { untilLine } = await startClient(host, "await", { server, names: names.map(fullName) });
  return async (name = names.at(-1)) =>
    (await untilLine(`${name} to answer`, (line) => line.name === fullName(name), 300_000)).atMs;
}

/** Resolves to the longest that a query waited at each site while `work` ran. */
export async function stallsDuring(sites, work) {
  const clients = await Promise.all(
    sites.map(hostAt).map(({ host, server }) => startClient(host, "wait", { server, name: fullName("none") })),
  );
  await sleep(200);
  const startMs = Date.now();
  await work();
  await Promise.all(clients.map(({ program }) => program.stop()));
  return clients.map(({ lines }) => Math.max(5, ...lines().map(({ atMs, waitMs }) => (atMs > startMs ? waitMs : 0))));
}

/** The lab's sites have a /20 each, which 10,000 pods do not fit. This moves one to its /18. */
async function renumber(site, index) {
  const [own, app] = [`10.1.${64 * index}.1`, `10.1.${64 * index}.10`];
  await site.pod.ip("address flush dev net0", `address add ${own}/18 dev net0`);
  await site.app.host.ip("address flush dev eth0", `address add ${app}/18 dev eth0`, `route add default via ${own}`);
  [site.addresses.slice, site.app.address] = [own, app];
  site.annotate([
    { name: "red", interface: "net0", ipAddress: own },
    ...site.uplinks.map(({ device, address, nextHop }) => ({
      name: device,
      interface: device,
      ipAddress: address,
      gwipaddress: nextHop,
    })),
  ]);
}

export function startDaemon(site) {
  return site.launch(site.api ? [...site.localFlags, "--release", "slicegate"] : []);
}

/** Resolves once the three are paired. Nothing is exported yet. */
export async function buildClusters(lab) {
  const internet = await buildInternet(lab);
  const names = ["alpha", "bravo", "cedar"];
  const sites = await Promise.all(names.map((name, index) => Site.build(internet, name, index)));
  const [exporter, importer, standby] = sites;
  const crds = readDocuments("deploy/crds/services.yaml");
  await Promise.all([
    pairSites(lab, sites, ["--max-clusters", "4"]),
    ...sites.map(renumber),
    ...[exporter, importer].map(async (site) => {
      Object.assign(site, await startHub(lab, [site], { crds, name: `${site.name}-api` }));
      await site.api.create(namespaceObject("retail"));
    }),
    ...[exporter.node, exporter.app, standby.node].map(({ host }) => startClient(host, "serve", { port: http.port })),
  ]);
  for (const uplink of standby.uplinks) await uplink.delay(standbyRoundTripMs);
  for (const [index, site] of sites.entries()) {
    const red = { namespaces: site.api && ["retail"], serviceAddresses: `10.1.${64 * index + 56}.0/21` };
    // Cuts this close together are flaps, and the wait before each return would double. It has no part in any figure.
    writeOptions(site, red, { paths: { returnAfterMs: 0 } });
    withoutFlapHold(site);
    await startDaemon(site).prints(/"started"/);
  }
  await untilPaired(...sites);
  return { sites, exporter, importer, standby };
}
