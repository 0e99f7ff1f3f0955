// The refusals that come before all other rules: no resource can lift them, and they end connections that are open.
import { lengthOf, prefixFrom, type Prefix } from "../../native/net/address.ts";
import { loopback, type DeviceName } from "../../native/net/device-name.ts";
import type { AddressClause } from "../match/match.ts";
import { termOf } from "../match/terms.ts";
import type { Roles } from "../roles.ts";
import type { UnprotectedSubnets } from "../sdewan/ipsec.ts";
import type { FilterRule } from "./model.ts";

export interface Closures {
  ipsec: readonly UnprotectedSubnets[];
  /** What stays reachable inside those subnets: the tunnels' endpoints, the probes' targets and the cluster. */
  spared: readonly Prefix[];
  /** LANs that may turn out to be attachments, with the subnets that their slices would have. */
  undecided: ReadonlyMap<DeviceName, readonly Prefix[]>;
  /** The networks that the WANs are on. */
  wanNetworks: readonly Prefix[];
  tunnels: readonly DeviceName[];
  /** Some slice exposes a port or shares a LAN. */
  hasExposed: boolean;
}

/** A subnet with a shorter prefix stands for the whole Internet. */
const widestSiteLength = 8;

function clause(wanted: readonly Prefix[], unwanted: readonly Prefix[]): AddressClause {
  return [...wanted.map((prefix) => termOf(prefix)), ...unwanted.map((prefix) => termOf(prefix, true))];
}

/** A route to a router on a LAN still works, as that may be where the tunnel has moved. */
function ipsecRules(roles: Roles, closures: Closures, isClosed: (subnet: Prefix) => boolean): FilterRule[] {
  const { ipsec, spared, tunnels } = closures;
  const open = [...spared, ...ipsec.flatMap(({ endpoints }) => endpoints.map((address) => prefixFrom(address)))];
  const notTo = [loopback, ...roles.lans, ...roles.attachments, ...tunnels];
  return ipsec.flatMap(({ reason, subnets }): FilterRule[] => {
    const closed = subnets.filter(isClosed);
    if (closed.length === 0) return [];
    const match = { connection: "original" as const, notTo, destinations: [clause(closed, open)] };
    return [{ match, verdict: "reject", reason: `${reason} asks for IPsec, which is not supported` }];
  });
}

export function closedForwardRules(roles: Roles, closures: Closures): FilterRule[] {
  const undecided = [...closures.undecided].flatMap(([device, subnets]): FilterRule[] => {
    const reason = `${device} may be in a slice whose resources cannot be read yet`;
    const others = roles.lans.filter((name) => name !== device);
    return [
      { from: [device], notTo: [device], destinations: [clause(subnets, closures.wanNetworks)] },
      { from: [device], to: others },
      { from: others, to: [device] },
    ].map((match) => ({ match, verdict: "drop", reason }));
  });
  return [...undecided, ...ipsecRules(roles, closures, () => true)];
}

/** A tunnel for everything leaves this host's own traffic alone, or it would lose the API that can remove the resource. */
export function closedOutputRules(roles: Roles, closures: Closures): FilterRule[] {
  return ipsecRules(roles, closures, (subnet) => lengthOf(subnet) >= widestSiteLength);
}
