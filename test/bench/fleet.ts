// A cloud and its shops, each a real daemon. One shop is added and removed while the cloud pings all the others.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { slicegate } from "../../deploy/lab/cli.ts";
import { buildInternet } from "../../deploy/lab/internet.ts";
import { downwardApi, Site, writeWhole } from "../../deploy/lab/site.ts";
import { pings, PingStream, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { addressAt, lengthOf } from "../../native/net/address.ts";
import { fleetIn } from "../support/fleet.ts";
import { addSettings } from "../support/paths.ts";
import { atMost } from "./figures.ts";

/** BENCH_SITES tries it at another size. */
const siteCount = Number(process.env.BENCH_SITES ?? 50);
const rounds = 3;
const pingIntervalMs = 50;
/** A loss could come after the change itself, as from the pass that follows a removal. */
const settleMs = 3000;
/** At the default pace, the probes of fifty daemons would fill a small machine. */
const paths = { probeIntervalMs: 1000, silenceMs: 5000 };

/** A site with one uplink and one app. The lab's `Site` has addresses for only four. */
async function buildShop(internet, { name, subnet }, index) {
  const { lab } = internet;
  const [pod, app] = await Promise.all([lab.host(name), lab.host(`${name}-app`)]);
  const [gateway, address] = [1, 10].map((offset) => addressAt(subnet, offset));
  await lab.link(
    { host: pod, device: "eth0", addresses: [`198.18.${index}.2/30`] },
    { host: internet, device: name, addresses: [`198.18.${index}.1/30`] },
  );
  await pod.ip(`route add default via 198.18.${index}.1`);
  await lab.link(
    { host: pod, device: "net0", addresses: [`${gateway}/${lengthOf(subnet)}`] },
    { host: app, device: "eth0", addresses: [`${address}/${lengthOf(subnet)}`], via: gateway },
  );
  const [resources, annotations, state, config] = ["resources", "annotations", "state", "settings.yaml"].map((part) =>
    join(lab.folder, name, part),
  );
  mkdirSync(resources, { recursive: true });
  const nfn = { type: "ovn4nfv", interface: [{ name: "red", interface: "net0", ipAddress: gateway }] };
  writeWhole(annotations, downwardApi({ "k8s.plugin.opnfv.org/nfn-network": nfn }));
  writeWhole(config, JSON.stringify({ paths }));
  const run = slicegate(
    "run",
    "--config",
    config,
    "--resources",
    resources,
    "--annotations",
    annotations,
    "--state-dir",
    state,
  );
  return { name, address, files: { resources }, start: () => pod.start(run).prints(/"started"/) };
}

export async function* fleetFigures(newLab) {
  const lab = await newLab();
  const internet = await buildInternet(lab);
  const cloud = await Site.build(internet, "cloud", 0);
  const { pair, giveTo } = fleetIn(lab);
  const names = Array.from({ length: siteCount - 2 }, (_, index) => `shop${index + 1}`);
  const { sites } = await pair(
    ...["--site", `cloud=${cloud.uplinks.map(({ address }) => address).join()}`],
    ...names.flatMap((name) => ["--site", name]),
  );
  giveTo(cloud);
  addSettings(cloud, { paths });
  await cloud.start();
  const others = [];
  for (const [index, site] of sites.slice(1).entries()) {
    others.push(await buildShop(internet, site, index));
    giveTo(others[index]);
    await others[index].start();
  }
  const isSettled = ({ state, paths }) => state === "up" && paths.every(({ standing }) => standing !== "returning");
  const areUp = ({ gateways }) => gateways.filter(isSettled).length === others.length;
  await cloud.until("all shops are up", areUp, 180_000);
  for (const { address } of others) await untilPings(cloud.app.host, address);

  const lostDuring = async (change) => {
    const streams = others.map(({ address }) => new PingStream(cloud.app.host, address, pingIntervalMs));
    await Promise.all(streams.map((stream) => stream.flows()));
    await change();
    await sleep(settleMs);
    await Promise.all(streams.map((stream) => stream.flows()));
    return (await Promise.all(streams.map((stream) => stream.stop()))).reduce((sum, { lost }) => sum + lost, 0);
  };
  const timedMs = async (action) => {
    const startMs = Date.now();
    await action();
    return Date.now() - startMs;
  };

  const samples = { idle: [], added: [], removed: [], pairMs: [], cutMs: [] };
  let last;
  for (let round = 0; round < rounds; round++) {
    samples.idle.push(await lostDuring(() => sleep(settleMs)));
    // `pair` runs on another machine, so it is kept out of the counted time.
    let added;
    samples.pairMs.push(await timedMs(async () => (added = (await pair("--add", "last")).sites.at(-1))));
    if (last) giveTo(last);
    else {
      last = await buildShop(internet, added, others.length);
      giveTo(last);
      await last.start();
    }
    const untilJoined = async () => {
      giveTo(cloud);
      await until("the new shop to answer", () => pings(cloud.app.host, last.address), 180_000);
    };
    samples.added.push(await lostDuring(untilJoined));

    await pair("--remove", "last");
    const untilCutOff = async () => {
      const startMs = Date.now();
      let answeredMs = startMs;
      giveTo(cloud);
      await until("the removed shop to stop answering", async () => {
        if (!(await pings(cloud.app.host, last.address))) return true;
        answeredMs = Date.now();
      });
      samples.cutMs.push(answeredMs - startMs);
    };
    samples.removed.push(await lostDuring(untilCutOff));
  }
  yield atMost(`pings lost at ${others.length} shops with no change`, samples.idle, "packets");
  yield atMost(`the same, while site ${siteCount} is added`, samples.added, "packets", 0);
  yield atMost("the same, while it is removed", samples.removed, "packets", 0);
  yield atMost("from the cloud's new files to that site's last answer", samples.cutMs, "ms");
  yield atMost("a run of pair --add", samples.pairMs, "ms");
}
