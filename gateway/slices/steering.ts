import type { NumberedWan } from "../../cnf/model.ts";
import { wanTable } from "../../cnf/routing/numbers.ts";
import { contains, hostOf } from "../../native/net/address.ts";
import { rulePriority, type Claim } from "../../native/net/claim.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import { mainTable, routeMetrics, type Route, type Rule } from "../../native/net/routing.ts";
import type { Path } from "./model.ts";
import { pathMark, sliceTable } from "./numbers.ts";

/** What has been decided for one path. */
export interface PathDecision {
  path: Path;
  /** Undefined while it has no way out, and without `wan` at a site where tunnels follow the main table. */
  uplink?: { wan?: NumberedWan };
  /** It carries its gateway's traffic. */
  isActive: boolean;
  mtu: number;
}

export function planPathRules(decisions: readonly PathDecision[], claim: Claim): Rule[] {
  return decisions.flatMap(({ path, uplink }): Rule[] => {
    if (path.pairing.role !== "Client" || !uplink) return [];
    const action = uplink.wan ? wanTable(claim, uplink.wan.number) : mainTable;
    return [{ family: 4, priority: rulePriority(claim, "pathToWan"), mark: pathMark(claim, path), action }];
  });
}

export function planSliceRoutes(decisions: readonly PathDecision[], claim: Claim, network: Network): Route[] {
  return decisions
    .filter(({ path, isActive }) => isActive && network.devices.get(path.device)?.up)
    .map(({ path: { device, slice, pairing, mtu: deviceMtu }, mtu }) => ({
      table: sliceTable(claim, slice),
      destination: pairing.remote.subnet,
      metric: routeMetrics.steered,
      type: "unicast",
      device,
      // The device keeps its MTU, so that larger probes can find out when the path has widened again.
      mtu: mtu < deviceMtu ? mtu : undefined,
      // The peer accepts only our subnet, so this host must speak from its address in the slice.
      source: prefixesOf(slice.attachment && network.devices.get(slice.attachment), 4)
        .map(hostOf)
        .find((address) => contains(pairing.local.subnet, address)),
    }));
}
