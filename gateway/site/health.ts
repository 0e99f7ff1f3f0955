// What is probed, and where traffic goes given the probes' verdicts.
import type { NumberedWan } from "../../cnf/model.ts";
import { wanMark } from "../../cnf/routing/numbers.ts";
import { planPolicies, policiesInUse, rankWans, type WanHealth } from "../../cnf/routing/policy.ts";
import { routedFamilies } from "../../cnf/routing/plan-tables.ts";
import { wanKey, whyUnusable } from "../../cnf/routing/wans.ts";
import { presumedHealth, type Monitor, type WatchedLink } from "../../cnf/tracking/monitor.ts";
import { completeTracking } from "../../cnf/tracking/options.ts";
import type { Steering } from "../../native/converge/state.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { hostOf } from "../../native/values/address.ts";
import { prefixesOf, type Network } from "../../native/values/network.ts";
import { classIds } from "../../tc/tree.ts";
import type { Path } from "../slices/model.ts";
import { activePaths, planPathRules, planSliceRoutes, type PathHealth } from "../slices/steering.ts";
import type { Site } from "./site.ts";

export interface Health {
  wan: WanHealth;
  path: PathHealth;
}

/** Slower to condemn than a WAN's, so that a failed WAN moves its path before the path is given up. */
const pathTracking = { intervalMs: 300, down: 4, up: 2 } as const;

/** The monitor's verdicts. A link that it does not know yet, or all of them without one, is judged by its device. */
export function healthOf(monitor: Monitor | undefined, network: Network): Health {
  return {
    wan: (wan) => monitor?.health(wanKey(wan)) ?? presumedHealth(whyUnusable(wan, network) === undefined, wan.tracking),
    path: (path) => monitor?.health(path.key) ?? presumedHealth(false, completeTracking({ targets: [] })),
  };
}

function wanBinding(wan: NumberedWan, { claim }: Site, network: Network): Binding | undefined {
  const live = network.devices.get(wan.device);
  const [prefix] = prefixesOf(live, wan.family);
  if (!live || !prefix || whyUnusable(wan, network)) return undefined;
  return {
    family: wan.family,
    device: wan.device,
    deviceIndex: live.index,
    mark: wanMark(claim, wan.number).value,
    priority: classIds.fast,
    source: { address: hostOf(prefix), mac: live.mac },
  };
}

export function watchedLinks(site: Site, network: Network, isConnected: (path: Path) => boolean): WatchedLink[] {
  const policies = policiesInUse(site.multiWan);
  const wans = site.multiWan.wans.map((wan) => ({
    key: wanKey(wan),
    binding: wanBinding(wan, site, network),
    tracking: wan.tracking,
    thresholds: policies.flatMap(({ members, thresholds }) =>
      thresholds && members.some((member) => member.wan === wan) ? [thresholds] : [],
    ),
  }));
  const paths = site.paths.map((path): WatchedLink => {
    const deviceIndex = network.devices.get(path.device)?.index;
    return {
      key: path.key,
      binding: deviceIndex && isConnected(path) ? { family: 4, device: path.device, deviceIndex } : undefined,
      tracking: completeTracking({ ...pathTracking, targets: [path.linkLocal.peer] }),
      thresholds: [],
    };
  });
  return [...wans, ...paths];
}

/** Undefined at a site with no IPv4 WAN, where tunnels follow the main table. */
export function tunnelWans({ multiWan }: Site, health: Health): NumberedWan[] | undefined {
  return multiWan.wans.some(({ family, enabled }) => family === 4 && enabled)
    ? rankWans(multiWan, 4, health.wan)
    : undefined;
}

export function planSteering(site: Site, network: Network, health: Health): Steering {
  const { claim, multiWan, paths } = site;
  return {
    policies: routedFamilies(multiWan).length > 0 ? planPolicies(multiWan, claim, health.wan) : [],
    rules: planPathRules(paths, tunnelWans(site, health), claim),
    routes: planSliceRoutes(activePaths(paths, health.path), claim, network),
  };
}
