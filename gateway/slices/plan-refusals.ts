// Applies users' firewall rules to a slice's traffic. To tell replies from new connections, a slice that they can
// refuse is tracked, in its own conntrack zone for both directions. Other slices stay untracked.
import type { FilterRule, Firewall } from "../../cnf/firewall/model.ts";
import { renderFilter } from "../../cnf/firewall/plan.ts";
import { admitsAny } from "../../cnf/firewall/slice-rules.ts";
import { protocolNumbers } from "../../cnf/match/match.ts";
import { renderMatch } from "../../cnf/match/render.ts";
import { mayMatchWithin } from "../../cnf/match/terms.ts";
import type { Fragment } from "../../native/converge/state.ts";
import { devices, nft, rules, setOf, type Nft } from "../../native/nftables/syntax.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { NumberedSlice, Path } from "./model.ts";
import { linkLocalRange } from "./numbers.ts";
import type { Topology } from "./topology/model.ts";

export function transitZone({ number }: NumberedSlice): number {
  return limits.slices + number;
}

/** Whether the slice needs tracking, whatever the firewall rules are. */
export function isAlwaysTracked({ permits, shares }: Topology): boolean {
  return permits !== undefined || shares.length > 0;
}

/**
 * Returns the slices that must be tracked: those with `allow` or `share`, and those in which a drop or reject rule can
 * match a packet between a tunnel and the attachment or, with `transit`, another tunnel.
 */
export function filteredSlices(
  slices: readonly NumberedSlice[],
  paths: readonly Path[],
  { sliceForward }: Firewall,
): NumberedSlice[] {
  const refusals = sliceForward.filter(({ verdict, match }) => verdict !== "accept" && match.family !== 6);
  return slices.filter((slice) => {
    const { attachment, subnet, topology } = slice;
    if (topology && isAlwaysTracked(topology)) return true;
    if (refusals.length === 0) return false;
    const tunnels = paths.filter((path) => path.slice === slice).map(({ device }) => device);
    const others = [...(attachment ? [attachment] : []), ...(topology?.transit ? tunnels : [])];
    const ranges = topology?.ranges ?? [subnet];
    return refusals.some(
      ({ match: { from, to, sources = [], destinations = [] } }) =>
        ((admitsAny(from, tunnels) && admitsAny(to, others)) || (admitsAny(from, others) && admitsAny(to, tunnels))) &&
        [...sources, ...destinations].every((clause) => ranges.some((range) => mayMatchWithin(clause, range))),
    );
  });
}

function renderRefusal(rule: FilterRule): Nft[] {
  const { match, verdict } = rule;
  if (verdict === "accept") return renderMatch(match, nft`return`);
  // A TCP connection from before the slice was tracked looks new, in either direction. Drop such packets instead of
  // rejecting them, as a reset would end a connection that is allowed.
  const { protocols = [] } = match;
  const hasTcp = !match.icmp && (protocols.length === 0 || protocols.includes(protocolNumbers.tcp));
  const tcp = { ...match, protocols: [protocolNumbers.tcp] };
  const midStream = verdict === "reject" && hasTcp ? renderMatch(tcp, nft`tcp flags & (syn | ack) != syn drop`) : [];
  return [...midStream, ...renderFilter(rule)];
}

/** Plans the chains that apply users' drop and reject rules to new connections through tunnels, and to peers' pings. */
export function planSliceRefusals(
  filtered: readonly NumberedSlice[],
  paths: readonly Path[],
  firewall: Firewall,
): Fragment {
  const tunnels = devices(paths.map(({ device }) => device));
  const forward = { name: nft`refuse_in_slices`, rules: firewall.sliceForward.flatMap(renderRefusal) };
  const input = { name: nft`refuse_from_peers`, rules: firewall.sliceInput.flatMap(renderRefusal) };
  const isNew = nft`ct state new,invalid`;
  // Neither a WAN policy nor NAT may touch what stays in a slice.
  const spared = rules(nft`ct zone ${setOf(filtered.map(transitZone))} accept`);
  const jumps = [nft`iifname`, nft`oifname`].map((side) => nft`${isNew} ${side} ${tunnels} jump ${forward.name}`);
  // Without `allow`, all but pings of this host are dropped anyway.
  const only = filtered.some(({ topology }) => topology?.permits) ? nft`` : nft`meta l4proto icmp`;
  const pings = nft`${isNew} iifname ${tunnels} ip daddr != ${linkLocalRange} ${only} jump ${input.name}`;
  return {
    chains: [forward, input].filter((chain) => chain.rules.length > 0),
    stages: {
      sliceForwardRefusals: forward.rules.length > 0 ? rules(...jumps) : [],
      sliceInputRefusals: input.rules.length > 0 ? rules(pings) : [],
      transitSteer: spared,
      transitIn: spared,
      transitOut: spared,
    },
  };
}
