// How the WANs are probed, and where traffic goes given the probes' verdicts.
import { steerIpsec } from "../../cnf/ipsec/steering.ts";
import type { NumberedWan } from "../../cnf/model.ts";
import { steerHostTraffic } from "../../cnf/routing/host-traffic.ts";
import { wanMark } from "../../cnf/routing/numbers.ts";
import { planSharedSources } from "../../cnf/routing/overlaps.ts";
import { planPolicies, type WanHealth } from "../../cnf/routing/policy.ts";
import { presentAddressOf, wanKey, whyUnusable } from "../../cnf/routing/wans.ts";
import type { WatchedLink } from "../../cnf/tracking/link.ts";
import { presumedHealth, type Monitor } from "../../cnf/tracking/monitor.ts";
import type { Steering } from "../../native/converge/state.ts";
import { unlessRefused } from "../../native/errors/failure.ts";
import { packetMark } from "../../native/net/claim.ts";
import { ownPrefixesOf, type Network, type StaticRoute } from "../../native/net/network.ts";
import { listRoutesBy } from "../../native/netlink/routes.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { classIds } from "../../tc/tree.ts";
import type { Site } from "../site/site.ts";

/**
 * Returns the WANs' health as the monitor has it. A WAN that the monitor does not know yet is judged by the state of
 * its device, as all are if there is no monitor.
 */
export function healthOf(monitor: Monitor | undefined, network: Network): WanHealth {
  return (wan) => monitor?.health(wanKey(wan)) ?? presumedHealth(whyUnusable(wan, network) === undefined, wan.tracking);
}

/**
 * Returns the health to use for placing paths, in which a fault beyond the next hop does not make a WAN offline. The
 * paths are what detects such a fault, so they must keep trying the WAN to see it end.
 */
export function withoutFaultsBeyond(health: WanHealth): WanHealth {
  return (wan) => {
    const own = health(wan);
    return own.faultBeyond ? { ...own, online: !own.isHeld, faultBeyond: undefined } : own;
  };
}

/** Returns what a probe socket needs to send through this WAN, or undefined if the WAN is unusable. */
export function wanBinding(wan: NumberedWan, { claim }: Site, network: Network): Binding | undefined {
  const live = network.devices.get(wan.device);
  const address = presentAddressOf(wan, network);
  if (!live || !address || whyUnusable(wan, network)) return undefined;
  return {
    family: wan.family,
    device: wan.device,
    deviceIndex: live.index,
    mark: packetMark(claim, wanMark(claim, wan.number)).value,
    priority: classIds.fast,
    source: { address, mac: live.mac },
  };
}

/** Whether the WAN has only shared addresses, and answers to those do not come here. */
export function isProbedByPartner(wan: NumberedWan, network: Network, isStandby: boolean): boolean {
  const hasOwn = ownPrefixesOf(network.devices.get(wan.device), wan.family).length > 0 || wan.borrowedAddress;
  return !hasOwn && !whyUnusable(wan, network) && (isStandby || !presentAddressOf(wan, network));
}

/** Returns what the monitor must probe: each WAN, with the thresholds of the policies that use it. */
export function watchedLinks(site: Site, network: Network, isStandby: boolean): WatchedLink[] {
  const policies = site.multiWan.policiesInUse;
  return site.multiWan.wans
    .filter((wan) => !isProbedByPartner(wan, network, isStandby))
    .map((wan) => ({
      key: wanKey(wan),
      binding: wanBinding(wan, site, network),
      nextHop: wan.nextHop,
      tracking: wan.tracking,
      thresholds: policies.flatMap(({ members, thresholds }) =>
        thresholds && members.some((member) => member.wan === wan) ? [thresholds] : [],
      ),
    }));
}

function routesBy({ device, family }: NumberedWan, network: Network, socket: NetlinkSocket): StaticRoute[] {
  const live = network.devices.get(device);
  // The device may have gone since it was listed, and its routes with it.
  return (live && unlessRefused(() => listRoutesBy(socket, live, family, limits.detours))) ?? [];
}

/**
 * Plans what follows the WANs' health: the policy chains, and the rules and routes of this host's own traffic and of
 * IPsec. `socket` is only read from, and only while a WAN is dead.
 */
export function planWanSteering(
  { claim, multiWan, host, ipsec }: Site,
  network: Network,
  health: WanHealth,
  socket: NetlinkSocket,
): Steering {
  const own = steerHostTraffic({ multiWan, host, claim, network, health }, (wan) => routesBy(wan, network, socket));
  // The route outlasts the last tunnel's SAs. Without it they would try another way, and could not tell their peers.
  const hasIpsec = ipsec.tunnels.length > 0 || ipsec.facts.tunnels.size > 0;
  const tunnels = hasIpsec ? steerIpsec(multiWan, claim, network, health) : { routes: [], rules: [] };
  return {
    ...own,
    routes: [...own.routes, ...tunnels.routes],
    policies: [...(multiWan.families.length > 0 ? planPolicies(multiWan, claim, health) : []), ...own.policies],
    rules: [...planSharedSources(multiWan, claim, network, health), ...own.rules, ...tunnels.rules],
  };
}
