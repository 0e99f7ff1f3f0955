import { join } from "node:path";
import { slicegate } from "./cli.ts";
import { buildInternet } from "./internet.ts";
import type { Host, Lab } from "./lab.ts";
import { Site, type SiteShape } from "./site.ts";

/** Runs `slicegate pair` for the sites, into their resource folders. The first of any two is the server. */
export async function pairSites(lab: Lab, sites: readonly Site[], flags: readonly string[] = []): Promise<void> {
  const siteFlags = sites.flatMap(({ name, uplinks }) => [
    "--site",
    `${name}=${uplinks.map(({ address }) => address).join()}`,
  ]);
  await lab
    .start(slicegate("pair", "--slice", "red", ...siteFlags, "--out", join(lab.folder, "resources"), ...flags))
    .succeeds();
}

export interface TwoSites {
  lab: Lab;
  internet: Host;
  /** The server of the slice red. */
  alpha: Site;
  bravo: Site;
}

/** Two paired sites. Their daemons are not started. */
export async function buildTwoSites(
  lab: Lab,
  pairFlags: readonly string[] = [],
  shape: SiteShape = {},
  pair: typeof pairSites = pairSites,
): Promise<TwoSites> {
  const internet = await buildInternet(lab);
  const [alpha, bravo] = await Promise.all([
    Site.build(internet, "alpha", 0, shape),
    Site.build(internet, "bravo", 1, shape),
  ]);
  await pair(lab, [alpha, bravo], pairFlags);
  return { lab, internet, alpha, bravo };
}

/** One after another, so that a client finds its server listening. */
export async function startSites(...sites: Site[]): Promise<void> {
  for (const site of sites) await site.start();
  await Promise.all(sites.map((site) => site.untilGatewaysUp()));
}
