// What is probed, and where traffic goes given the probes' verdicts.
import type { Tracking } from "../../cnf/model.ts";
import { wanMark } from "../../cnf/routing/numbers.ts";
import { planPolicy, rankWans, type WanHealth } from "../../cnf/routing/policy.ts";
import { wanKey, whyUnusable } from "../../cnf/routing/wans.ts";
import type { WatchedLink } from "../../cnf/tracking/monitor.ts";
import type { Steering } from "../../native/converge/state.ts";
import type { Network } from "../../native/values/network.ts";
import { classIds } from "../../tc/tree.ts";
import type { Path } from "../slices/model.ts";
import { activePaths, planPathRules, planSliceRoutes, type PathHealth } from "../slices/steering.ts";
import type { Site } from "./site.ts";

export interface Health {
  wan: WanHealth;
  path: PathHealth;
}

/** Slower to condemn than a WAN's, so that a failed WAN moves its path before the path is given up. */
const pathTracking: Omit<Tracking, "targets"> = { reliability: 1, intervalMs: 300, down: 4, up: 2 };

export function watchedLinks(site: Site, network: Network, isConnected: (path: Path) => boolean): WatchedLink[] {
  const wans = site.wans.map((wan): WatchedLink => ({
    key: wanKey(wan),
    usable: whyUnusable(wan, network) === undefined,
    binding: {
      family: wan.family,
      device: wan.device,
      mark: wanMark(site.claim, wan.number).value,
      priority: classIds.fast,
    },
    deviceIndex: network.devices.get(wan.device)?.index,
    tracking: wan.tracking,
  }));
  const paths = site.paths.map((path): WatchedLink => ({
    key: path.key,
    usable: isConnected(path),
    binding: { family: 4, device: path.device },
    deviceIndex: network.devices.get(path.device)?.index,
    tracking: { ...pathTracking, targets: [path.linkLocal.peer] },
  }));
  return [...wans, ...paths];
}

export function planSteering({ claim, wans, paths }: Site, network: Network, health: Health): Steering {
  const ranked = wans.some(({ family }) => family === 4) ? rankWans(wans, 4, health.wan) : undefined;
  return {
    policies: planPolicy(wans, claim, health.wan),
    rules: planPathRules(paths, ranked, claim),
    routes: planSliceRoutes(activePaths(paths, health.path), claim, network),
  };
}
