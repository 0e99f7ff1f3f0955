import type { LinkHealth, NumberedWan } from "../../cnf/model.ts";
import { wanTable } from "../../cnf/routing/numbers.ts";
import { contains, hostOf } from "../../native/values/address.ts";
import { rulePriority, type Claim } from "../../native/values/claim.ts";
import { prefixesOf, type Network } from "../../native/values/network.ts";
import { mainTable, routeMetrics, type Route, type Rule } from "../../native/values/routing.ts";
import type { Path } from "./model.ts";
import { pathMark, sliceTable } from "./numbers.ts";

export type PathHealth = (path: Path) => LinkHealth;

/** For each gateway, the path that carries its traffic: the first that answers, else the first that is connected. */
export function activePaths(paths: readonly Path[], health: PathHealth): Path[] {
  const best = new Map<string, Path>();
  for (const path of [...paths.filter((one) => health(one).online), ...paths.filter((one) => health(one).usable)]) {
    if (!best.has(path.gatewayKey)) best.set(path.gatewayKey, path);
  }
  return [...best.values()];
}

/** The first path takes the best WAN and the second the next, so that one is up when either WAN fails. */
export function wanOfPath(path: Path, ranked: readonly NumberedWan[]): NumberedWan | undefined {
  return ranked[path.id % ranked.length];
}

/** `ranked` is undefined at a site with no WAN, where tunnels follow the main table. */
export function planPathRules(
  paths: readonly Path[],
  ranked: readonly NumberedWan[] | undefined,
  claim: Claim,
): Rule[] {
  return paths
    .filter(({ pairing }) => pairing.role === "Client")
    .flatMap((path): Rule[] => {
      const wan = ranked && wanOfPath(path, ranked);
      if (ranked && !wan) return [];
      const action = wan ? wanTable(claim, wan.number) : mainTable;
      return [{ family: 4, priority: rulePriority(claim, "pathToWan"), mark: pathMark(claim, path), action }];
    });
}

export function planSliceRoutes(active: readonly Path[], claim: Claim, network: Network): Route[] {
  return active
    .filter(({ device }) => network.devices.get(device)?.up)
    .map(({ device, slice, pairing }) => ({
      table: sliceTable(claim, slice),
      destination: pairing.remote.subnet,
      metric: routeMetrics.steered,
      type: "unicast",
      device,
      // The peer accepts only our subnet, so this host must speak from its address in the slice.
      source: prefixesOf(slice.attachment && network.devices.get(slice.attachment), 4)
        .map(hostOf)
        .find((address) => contains(pairing.local.subnet, address)),
    }));
}
