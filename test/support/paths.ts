import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { afterPass, editResources } from "./lab.ts";

/** Adds to the settings that the site has. `edit` is an object of top-level settings, or a function that changes them. */
export function addSettings(site, edit) {
  const settings = parse(readFileSync(site.files.settings, "utf8"));
  if (typeof edit === "function") edit(settings);
  else Object.assign(settings, edit);
  site.configure(settings);
}

export function pathsOf({ gateways }) {
  return gateways[0]?.paths ?? [];
}

export function activePath(status) {
  return pathsOf(status).find(({ active, state }) => active && state === "up");
}

export function untilCarriedBy(site, wan) {
  return site.until(`its slice is on ${wan}`, (status) => activePath(status)?.wan === wan);
}

/** Each path is on the WAN named for it and trusted, and the first carries the traffic. */
export function untilSettled(sites, wans = "net1,net2") {
  const isSettled = (status) =>
    pathsOf(status)
      .map(({ wan, standing }) => standing === "good" && wan)
      .join() === wans && activePath(status)?.id === 0;
  return Promise.all(sites.map((site) => site.until(`its paths are settled on ${wans}`, isSettled)));
}

export function keepOnePort(...sites) {
  for (const site of sites)
    editResources(site, "WorkerSliceGateway", ({ spec }) => {
      for (const end of [spec.localGatewayConfig, spec.remoteGatewayConfig]) end.nodePorts?.splice(1);
    });
}

/** Resolves to a function that gives what has since gone wrong at the sites: failovers, and paths and WANs that fell. */
export async function watchForFailovers(...sites) {
  const read = async (site) => ({ ...(await site.status()), ...(await site.get("/v1/events")) });
  // The events of the start may still be to come.
  await Promise.all(sites.map(afterPass));
  const before = await Promise.all(sites.map(read));
  return async () =>
    (await Promise.all(sites.map(read))).flatMap(({ cluster, gateways, events }, index) => [
      ...gateways
        .filter(({ failovers }, place) => failovers !== before[index].gateways[place].failovers)
        .map(({ name }) => `${name} failed over`),
      ...events
        .filter(
          ({ id, type, message }) =>
            id > before[index].events.at(-1).id && (["path", "interface"].includes(type) || /path-poor/.test(message)),
        )
        .map(({ time, message }) => `${time} ${cluster}: ${message}`),
    ]);
}

export function secretsFile(site) {
  return join(site.files.resources, "red.secrets.yaml");
}
