// The lab of the scale benchmark: one measured site, three peers, and an API server that is its hub and its cluster.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beacon, buildInternet } from "../../../deploy/lab/internet.ts";
import { Site, writeWhole } from "../../../deploy/lab/site.ts";
import { until } from "../../../deploy/lab/until.ts";
import { startHub, namespaceObject } from "../../support/hub.ts";
import { addressIn, appPod, policies, rule, sliceName, sliceObjects } from "./objects.ts";

/** `most` has the targets. */
export const sizes = {
  usual: {
    wans: 2,
    slices: 2,
    gateways: 6,
    rules: 100,
    pods: 500,
    most: { startMs: 1000, residentMiB: 110, idlePercent: 2 },
  },
  tenfold: {
    wans: 20,
    slices: 20,
    gateways: 60,
    rules: 1000,
    pods: 5000,
    most: { residentMiB: 160, changeMs: 50, cutMs: 600 },
  },
};

const names = ["alpha", "bravo", "charlie", "delta"];

export const range = (count) => Array.from({ length: count }, (_, index) => index);

/** A site comes with the first slice's attachment. This adds the others, all to its one app host. */
async function attach(site, siteIndex, sliceCount) {
  const more = range(sliceCount).slice(1);
  for (const slice of more) {
    const [gateway, app] = [1, 10].map((nth) => addressIn(slice, siteIndex, nth));
    await site.pod.lab.link(
      { host: site.pod, device: `slice${slice}`, addresses: [`${gateway}/20`] },
      { host: site.app.host, device: `slice${slice}`, addresses: [`${app}/20`] },
    );
    await site.app.host.ip(`route add ${addressIn(slice, 0, 0)}/16 via ${gateway}`);
  }
  site.annotate([
    { name: sliceName(0), interface: "net0" },
    ...more.map((slice) => ({ name: sliceName(slice), interface: `slice${slice}` })),
    ...site.uplinks.map(({ device, nextHop }) => ({
      name: `provider-${device}`,
      interface: device,
      gwipaddress: nextHop,
    })),
    { name: "office", interface: "net3" },
  ]);
  const wan = { uploadKbps: 100_000, track: { flapHoldMs: 0, targets: [beacon.ipv4] } };
  site.configure({
    wans: Object.fromEntries(site.uplinks.map(({ device }) => [device, wan])),
    // Cuts this close together are flaps, and the wait before each return would double. It has no part in any figure.
    paths: { returnAfterMs: 0 },
  });
}

export async function createAll(api, objects) {
  const lanes = 16;
  await Promise.all(range(lanes).map((lane) => api.create(...objects.filter((_, index) => index % lanes === lane))));
}

export class Estate {
  /** No daemon is started. */
  static async build(lab, size) {
    const internet = await buildInternet(lab);
    const sites = await Promise.all(
      names.map((name, index) => Site.build(internet, name, index, { wans: index === 0 ? size.wans : 2 })),
    );
    const [site, ...peers] = sites;
    const [{ api, hubFlags, localFlags }, slices] = await Promise.all([
      startHub(lab, [site]),
      Promise.all(range(size.slices).map((slice) => sliceObjects(slice, sites))),
      ...sites.map((one, index) => attach(one, index, size.slices)),
    ]);
    const [own, ...theirs] = sites.map((_, index) => slices.flatMap((objects) => objects[index]));
    for (const [index, { files }] of peers.entries())
      writeWhole(join(files.resources, "slices.json"), JSON.stringify({ kind: "List", items: theirs[index] }));

    const rules = range(size.rules).map((index) => rule(index, size.wans));
    await api.create(
      ...range(size.slices).map((slice) =>
        namespaceObject(sliceName(slice), { "kubeslice.io/slice": sliceName(slice) }),
      ),
    );
    await createAll(api, [
      ...own,
      ...theirs.flat().filter(({ kind }) => kind === "WorkerSliceGateway"),
      ...policies(site.uplinks),
      ...rules,
      ...range(size.slices).flatMap((slice) => range(size.pods / size.slices).map((index) => appPod(slice, index))),
    ]);
    const configs = own.filter(({ kind }) => kind === "WorkerSliceConfig");
    const flags = [...hubFlags, ...localFlags, "--purpose", "edge"];
    return Object.assign(new Estate(), { size, api, site, peers, rules, configs, flags });
  }

  /** Resolves once all that was given is in use and reported, so that a figure cannot come from a part of it. */
  async untilWhole() {
    const { site, size, api, rules } = this;
    await site.until(
      "all is up",
      ({ gateways, wans, slices, problems }) =>
        gateways.filter(({ state }) => state === "up").length === size.gateways &&
        wans.filter(({ state }) => state === "online").length === size.wans &&
        slices.flatMap(({ appPods }) => appPods).length === size.pods &&
        problems.length === 0,
      180_000,
    );
    const isInSync = ({ status }) => status?.state === "In Sync";
    await until(
      "every rule to be in sync",
      async () => (await api.call("GET", api.path(rules[0], false))).items.every(isInSync),
      120_000,
    );
  }

  /** Resolves once nothing has been written to the API server for 1.5 s. Its work would take the peers' core. */
  async untilReported() {
    const { api, configs } = this;
    const revision = async () => (await api.call("GET", api.path(configs[0], false))).metadata.resourceVersion;
    const isQuiet = async () => {
      const before = await revision();
      await sleep(1500);
      return (await revision()) === before;
    };
    await until("the site's reports to end", isQuiet, 120_000);
  }
}
