import type { Fragment } from "../../native/converge/state.ts";
import { prefixFrom } from "../../native/net/address.ts";
import { packetMark, type Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { setMark } from "../../native/nftables/syntax.ts";
import type { Match } from "../match/match.ts";
import { renderMatch } from "../match/render.ts";
import { termOf } from "../match/terms.ts";
import { verdictMark } from "../routing/numbers.ts";
import type { NatRule } from "./model.ts";

/**
 * Sends the port forwards that are `intoCluster` by the main table. A policy chooses a WAN for a LAN's connection before
 * NAT, and only the main table's default route leads to a Service, so the translated packet would leave by that WAN.
 * What arrives on one of the `wans` uses the main table anyway.
 */
export function planClusterForwards(forwards: readonly NatRule[], wans: readonly DeviceName[], claim: Claim): Fragment {
  const useMainTable = setMark("meta", packetMark(claim, verdictMark(claim, "default")));
  const toCluster = forwards.flatMap(({ intoCluster, address, ports, match: { protocols, destinationPorts } }) => {
    if (!intoCluster || !address) return [];
    const translated: Match = {
      connection: "translated",
      notFrom: wans,
      protocols,
      destinations: [[termOf(prefixFrom(address))]],
      destinationPorts: ports ? { ranges: [ports], negated: false } : destinationPorts,
    };
    return renderMatch(translated, useMainTable);
  });
  return { stages: { toCluster } };
}
