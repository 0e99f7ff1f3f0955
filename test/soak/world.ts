// The lab of a chaos run. Bravo is in every slice, as a server and as a client, and its daemon is never restarted.
import { join } from "node:path";
import { slicegate } from "../../deploy/lab/cli.ts";
import { buildInternet } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import { addSettings } from "../support/paths.ts";
import { qosFlags } from "../support/slices.ts";
import { stateVolume } from "../support/state-volume.ts";
import { ownWallClock } from "../support/wall-clock.ts";
import { addTopology, dropDirectGateway, relayedSlice } from "./topology.ts";
import { startTraffic } from "./traffic.ts";

/** The first of its sites is a slice's server. Red and blue have the same addresses, so only the gateway parts them. */
const slices = [
  { name: "red", net: "10.1", port: 31_000, device: "net0", sites: ["alpha", "bravo"], protocol: "udp" },
  { name: "blue", net: "10.1", port: 31_010, device: "app1", sites: ["alpha", "bravo"], protocol: "udp" },
  { name: "green", net: "10.3", port: 31_020, device: "app2", sites: ["bravo", "charlie"], protocol: "tcp" },
];

/** Writes a slice's resources, with new keys, to a folder for each of its sites under `out`. */
export function pairSlice(lab, { name, net, port, sites, protocol }, out) {
  const flags = [
    ...sites.flatMap((site) => ["--site", `${site.name}=${site.uplinks.map(({ address }) => address).join()}`]),
    ...["--slice", name, "--subnet", `${net}.0.0/16`, "--port", String(port), "--protocol", protocol],
    ...qosFlags(20_000, 5000),
  ];
  return lab.start(slicegate("pair", ...flags, "--out", out, "--force")).succeeds();
}

export async function attachApp(site, slice) {
  const { name, net, device, sites } = slice;
  const [gateway, address] = [1, 10].map((last) => `${net}.${16 * sites.indexOf(site)}.${last}`);
  const { lab } = site.pod;
  const host = await lab.host(`${name}-${site.name}`);
  // The lab has given each site a device for red, which keeps its name.
  if (device === "net0") await site.pod.ip("link delete net0");
  await lab.link(
    { host: site.pod, device, addresses: [`${gateway}/20`] },
    { host, device: "eth0", addresses: [`${address}/20`] },
  );
  await host.ip(`route add default via ${gateway}`);
  addSettings(site, (settings) => (settings.slices = { ...settings.slices, [name]: { interface: device } }));
  return { site, slice, host, address };
}

async function buildSite(internet, name, index) {
  const site = await Site.build(internet, name, index);
  const [volume, clock] = await Promise.all([stateVolume(site), ownWallClock(site)]);
  return Object.assign(site, {
    volume,
    clock,
    boot: () => site.start([], [...volume.wrapper, ...clock.wrapper]),
    /** What the steps have done to it, from which follows what must work. */
    faults: { isStopped: false, hasNoInputs: false, deadWans: new Set(), removedSlices: new Set() },
  });
}

export async function buildWorld(lab) {
  const internet = await buildInternet(lab);
  const sites = await Promise.all(["alpha", "bravo", "charlie"].map((name, index) => buildSite(internet, name, index)));
  const placed = slices.map((slice) => ({ ...slice, sites: sites.filter(({ name }) => slice.sites.includes(name)) }));
  const relayed = { ...relayedSlice, sites };
  const [apps, spokes] = await Promise.all([
    Promise.all(placed.flatMap((slice) => slice.sites.map((site) => attachApp(site, slice)))),
    Promise.all(sites.slice(1).map((site) => attachApp(site, relayed))),
    ...[...placed, relayed].map((slice) => pairSlice(lab, slice, join(lab.folder, "resources"))),
  ]);
  dropDirectGateway(sites);
  const topology = await addTopology(sites);
  await Promise.all(sites.map((site) => site.boot()));
  const traffic = await startTraffic({ internet, sites, apps: [...apps, ...spokes], topology });
  return { lab, sites, steady: sites[1], slices: placed, topology, traffic };
}
