// Which of a gateway's paths carries its traffic, and at what MTU. Pure functions of plain values.
import { isMuchNarrower } from "./mtu-verdict.ts";
import { standings, type Standing } from "./report.ts";

export interface SelectablePath {
  /** The worse of the two ends' standings. */
  standing: Standing;
  /** The sum of the two ends' costs. */
  cost: number;
  /** At either end. */
  isOverBudget: boolean;
  isConnected: boolean;
  /** When anything last arrived on it. */
  heardMs: number;
  /** It carries the traffic now. */
  isActive: boolean;
}

/** The active path counts as heard this much later, so that traffic does not alternate between paths that are down. */
const activeBonusMs = 200;

/** The first of the paths that no other comes before. */
function firstBy<Path>(paths: readonly Path[], compare: (one: Path, other: Path) => number): Path | undefined {
  return paths.toSorted(compare)[0];
}

/**
 * A path that is over its budget comes after all that can carry every class of traffic, however poor. It comes before
 * one that is leaving, whose drain could otherwise never end.
 */
function tierOf({ standing, isOverBudget }: SelectablePath): number {
  return standing === "leaving" || standing === "down" ? 2 : Number(isOverBudget);
}

function byPreference(one: SelectablePath, other: SelectablePath): number {
  const byStanding = standings.indexOf(one.standing) - standings.indexOf(other.standing);
  return tierOf(one) - tierOf(other) || byStanding || one.cost - other.cost;
}

function lastHeardMs({ heardMs, isActive }: SelectablePath): number {
  return isActive ? heardMs + activeBonusMs : heardMs;
}

/**
 * Returns the path that is to carry the traffic: one within its budget, then the best standing, then the lowest cost,
 * then the first in the list. Both ends have the same figures, and so select the same path.
 *
 * If all are down, it returns the connected path that was heard last, as the peer may just not answer probes. If none
 * is connected, it returns undefined.
 */
export function selectPath<Path extends SelectablePath>(paths: readonly Path[]): Path | undefined {
  const best = firstBy(paths, byPreference);
  if (best?.standing !== "down") return best;
  const connected = paths.filter(({ isConnected }) => isConnected);
  return firstBy(connected, (one, other) => lastHeardMs(other) - lastHeardMs(one));
}

/**
 * Returns the least of the paths' MTUs, so that a connection that began on one path fits the others. A standby that is
 * much narrower than the active path is left out.
 */
export function gatewayMtu(mtus: readonly number[], activeMtu: number | undefined): number {
  return Math.min(...mtus.filter((mtu) => !isMuchNarrower(mtu, activeMtu ?? 0)));
}
