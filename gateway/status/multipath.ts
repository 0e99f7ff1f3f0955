// How a gateway's traffic uses its paths now, and why that is not as the settings ask.
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import type { BalanceObstacle } from "../paths/gateway-assignments.ts";
import type { GatewayState, PathState } from "../paths/state.ts";
import type { Site } from "../site/site.ts";
import { fallbackProblem } from "../site/tunnel-advice.ts";
import type { MeteredUse, MultipathMode } from "../slices/classes.ts";
import type { Path, Slice } from "../slices/model.ts";
import { useOf, usesOf } from "../slices/path-uses.ts";
import { refusalChainName } from "../slices/plan-classes.ts";
import { tunnelKinds } from "../slices/tunnel-kinds.ts";
import { withDropCounts } from "./drop-counts.ts";
import type { GatewayStatus, SliceStatus } from "./types.ts";

export type TrafficStatus = NonNullable<GatewayStatus["traffic"]>[number];

const alsoSpreads = "That also spreads the LANs' Internet connections, unless a rule gives them another policy";

const balanceObstacles: Record<BalanceObstacle, string> = {
  kernel:
    "this host cannot move a packet between tunnels. That needs Linux 5.17 with nft_fwd_netdev, and nftables 1.0.1",
  noHash: "this host's kernel cannot hash flows. Load its module nft_hash",
  stockPeer: "the peer is not a slicegate. Run slicegate there",
  onePath: "the gateway has one port, and so one path. Give it two",
  sameWans: "its paths run by the same WAN at both ends. Add a WAN, or mend the one that is out",
  ownMetrics: `its paths' WANs here differ in metric, or only one is metered. Give them the same metric. ${alsoSpreads}`,
  peerMetrics: `the peer prefers one of its WANs. Set balance there too, and give its WANs the same metric. ${alsoSpreads}`,
};

/** Why the engines cannot send copies. Undefined if they can, or if no path is connected to tell. */
function whyNoCopies({ paths }: GatewayState, tunnels: Pick<Tunnels, "report" | "engineStatus">): string | undefined {
  const ofKind = paths[0]?.path.pairing.kind.whyNoCopies;
  if (ofKind) return ofKind;
  if (paths.length === 1) return balanceObstacles.onePath;
  const reasons = paths.flatMap(({ path }) => {
    const report = tunnels.report(path.key);
    if (report.state !== "connected") return [];
    const { fallback } = tunnels.engineStatus(path);
    const stock = fallback ? `it runs on stock OpenVPN: ${fallback}` : "it needs --engine builtin at both ends";
    const multipath = report.multipath ?? stock;
    return multipath === "ready" ? [] : multipath;
  });
  return reasons[0];
}

function sharesOf(buckets: readonly (number | undefined)[], { paths }: GatewayState): TrafficStatus["paths"] {
  return paths.flatMap(({ path: { id, number } }) => {
    const count = buckets.filter((bucket) => bucket === number).length;
    return count > 0 ? { id, percent: Math.round((100 * count) / buckets.length) } : [];
  });
}

/** The path that the engine takes for copies and repairs. This must agree with `Multipath::MayCarry` there. */
function secondPathOf(
  firstId: number,
  onMetered: MeteredUse | undefined,
  { paths, standbys }: GatewayState,
): Pick<TrafficStatus, "secondPath" | "noSecondPath"> {
  const barOf = ({ isMetered, isOverBudget }: PathState): TrafficStatus["noSecondPath"] => {
    if (isMetered && onMetered === "never") return "metered";
    return isOverBudget && onMetered !== "always" ? "overBudget" : undefined;
  };
  const others = standbys.flatMap((number) =>
    paths.filter(({ path }) => path.number === number && path.id !== firstId),
  );
  const second = others.find((other) => !barOf(other));
  return second ? { secondPath: second.path.id } : { noSecondPath: others[0] ? barOf(others[0]) : "down" };
}

/** Takes one of the slice's classes, or the slice itself for the traffic that is in none. */
export function trafficStatus(
  traffic: { multipath: MultipathMode; onMetered?: MeteredUse },
  state: GatewayState,
  tunnels: Pick<Tunnels, "report" | "engineStatus">,
): TrafficStatus {
  const { multipath: wanted } = traffic;
  const obstacle = state.balanceObstacle && balanceObstacles[state.balanceObstacle];
  const whyNot = wanted === "balance" ? obstacle : wanted === "failover" ? undefined : whyNoCopies(state, tunnels);
  const buckets = state.assignments.find(({ use }) => use.number === useOf(traffic).number)?.buckets ?? [state.routed];
  const paths = sharesOf(buckets, state);
  const isRefused = paths.length === 0 && state.paths.some(({ isUp }) => isUp);
  const whyRefused = traffic.onMetered === "never" ? "metered" : "overBudget";
  const isProtected = !whyNot && (wanted === "duplicate" || wanted === "resend");
  return {
    multipath: whyNot ? "failover" : wanted,
    ...(whyNot ? { wanted, reason: whyNot } : {}),
    paths,
    ...(isProtected && paths[0] ? secondPathOf(paths[0].id, traffic.onMetered, state) : {}),
    refused: isRefused ? whyRefused : undefined,
  };
}

/** The gateway's mode. `traffic` is left out if it would say no more than the active path does. */
export function multipathStatus(
  path: Path | undefined,
  state: GatewayState | undefined,
  tunnels: Tunnels,
): Pick<GatewayStatus, "multipath" | "traffic"> {
  if (!path || !state) return {};
  const { multipath, classes } = path.slice;
  const rest = trafficStatus({ multipath }, state, tunnels);
  if (multipath === "failover" && classes.length === 0 && !rest.refused) return { multipath };
  const classified = classes.map((one) => ({ class: one.name, ...trafficStatus(one, state, tunnels) }));
  return { multipath: rest.multipath, traffic: [...classified, rest] };
}

export function classStatuses({ multipath, classes }: Slice): Pick<SliceStatus, "multipath" | "classes"> {
  return {
    multipath,
    classes: classes.map((one) => {
      const { name, fastLane, onMetered } = one;
      return { name, multipath: one.multipath, fastLane, onMetered };
    }),
  };
}

/** Adds how many packets `onMetered` has dropped, for the slices that have such classes. */
export function withMeteredCounts(statuses: readonly SliceStatus[], { slices, claim }: Site): SliceStatus[] {
  const counting = slices.filter((slice) => usesOf(slice).length > 0);
  return withDropCounts(statuses, "meteredRefusedPackets", counting, refusalChainName, claim);
}

/** The problems of a gateway that fails over where it should do more, or has no unmetered path for a class. */
export function multipathProblems({
  name,
  namespace,
  type,
  peer = "the peer",
  traffic = [],
}: GatewayStatus): Problem[] {
  const subject = { object: `WorkerSliceGateway/${name}`, namespace };
  // What its kind of tunnel can never do is among the site's own problems.
  const ofKind = type && tunnelKinds[type].udp.whyNoCopies;
  const fallbacks = distinct(
    traffic.flatMap(({ wanted, reason }) => (wanted && reason !== ofKind ? `${wanted}, because ${reason ?? ""}` : [])),
  );
  const refused = traffic.flatMap((one) => (one.refused === "metered" ? `class ${one.class ?? ""}` : []));
  // Only when needed: the first use of Intl loads its data, which takes about 20 ms.
  const refusal = (): string =>
    `Every path that is up is metered, here or at ${peer}, so nothing of ${new Intl.ListFormat("en-GB").format(refused)} ` +
    "is sent. Bring another WAN back, or change onMetered.";
  return [
    ...fallbacks.map((why) => fallbackProblem(subject, peer, why)),
    ...(refused.length > 0 ? [problem("metered-refused", subject, refusal())] : []),
  ];
}

/** All engines but the built-in one have lanes only where a rate gives its tunnel a queue. */
export function fastLaneProblems({ slices, multiWan }: Site, gateways: readonly GatewayStatus[]): Problem[] {
  return slices.flatMap(({ name, subject, classes }) => {
    const fast = classes.find(({ fastLane }) => fastLane);
    if (!fast) return [];
    const unshaped = gateways
      .flatMap(({ slice, ceilingKbps, paths }) => (slice === name && !ceilingKbps ? paths : []))
      .filter(({ state, engine }) => state === "up" && engine !== "builtin")
      .find(({ wan }) => !multiWan.wans.some(({ device, uploadKbps }) => device === wan && uploadKbps));
    if (!unshaped) return [];
    const message =
      `The fast lane of class ${fast.name} has no effect on ${unshaped.wan ?? "the uplink"}, as no rate is known there. ` +
      "Set that WAN's uploadKbps, or give the slice a ceiling.";
    return problem("rule-ineffective", subject, message);
  });
}

/** For a host that cannot send the tunnels' packets through an IFB. */
export const ceilingsApartProblem = problem(
  "ceiling-per-wan",
  { object: "Kernel" },
  "A slice's ceiling holds on each WAN apart, and not over all together. That needs Linux 5.17 with nft_fwd_netdev, and nftables 1.0.1.",
);
