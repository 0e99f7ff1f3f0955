import { join } from "node:path";
import type { GatewayStatus } from "../../gateway/status/types.ts";
import { slicegate } from "./cli.ts";
import { buildInternet } from "./internet.ts";
import type { Host, Lab } from "./lab.ts";
import { Site, type SiteShape } from "./site.ts";

/** `slicegate pair`'s arguments for a slice of these sites. The first of any two is the server. */
export function pairArguments(sites: readonly Site[], slice: string = "red"): string[] {
  const addressesOf = ({ uplinks }: Site): string => uplinks.map(({ address }) => address).join();
  return ["--slice", slice, ...sites.flatMap((site) => ["--site", `${site.name}=${addressesOf(site)}`])];
}

/** Runs `slicegate pair` for the sites, into their resource folders. */
export async function pairSites(lab: Lab, sites: readonly Site[], flags: readonly string[] = []): Promise<void> {
  await lab
    .start(slicegate("pair", ...pairArguments(sites), "--out", join(lab.folder, "resources"), ...flags))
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

function isAgreed({ state, peerKind, paths }: GatewayStatus): boolean {
  return state === "up" && peerKind === "slicegate" && paths.every(({ standing }) => standing !== "returning");
}

/**
 * Resolves once each end has heard that the other finds all paths up. A gateway is `up` sooner, by its own probes, but
 * may send on a path that is not the best until the peer's report arrives.
 */
export async function untilPaired(...sites: Site[]): Promise<void> {
  await Promise.all(
    sites.map((site) =>
      site.until("its peers agree on all paths", ({ gateways }) => gateways.length > 0 && gateways.every(isAgreed)),
    ),
  );
}

/** Starts the daemons in order, so that a client finds its server listening, and waits until they are paired. */
export async function startSites(...sites: Site[]): Promise<void> {
  for (const site of sites) await site.start();
  await untilPaired(...sites);
}
