// The refusals that come before all other rules: no resource can lift them, and they end connections that are open.
import type { Address, Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { forwardGuards } from "../ipsec/guards.ts";
import type { Ipsec } from "../ipsec/model.ts";
import type { AddressClause } from "../match/match.ts";
import { termOf } from "../match/terms.ts";
import type { Roles } from "../roles.ts";
import type { FilterRule } from "./model.ts";

export interface Closures {
  ipsec: Ipsec;
  /** The slices' servers and the probes' targets, which may answer from inside an IPsec tunnel's subnets. */
  endpoints: readonly Address[];
  /** LANs that may turn out to be attachments, with the subnets that their slices would have. */
  undecided: ReadonlyMap<DeviceName, readonly Prefix[]>;
  /** The networks that the WANs are on. */
  wanNetworks: readonly Prefix[];
  tunnels: readonly DeviceName[];
  /** Some slice exposes a port or shares a LAN. */
  hasExposed: boolean;
}

function clause(wanted: readonly Prefix[], unwanted: readonly Prefix[]): AddressClause {
  return [...wanted.map((prefix) => termOf(prefix)), ...unwanted.map((prefix) => termOf(prefix, true))];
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
  return [...undecided, ...forwardGuards(closures.ipsec, roles, closures.tunnels)];
}
