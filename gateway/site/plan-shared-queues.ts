// The queues that several paths share, so that a ceiling holds over all of them together. Each is on an IFB device.
import type { NumberedWan } from "../../cnf/model.ts";
import { incremental } from "../../native/collections/incremental.ts";
import { ifbName, type DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { EgressTable } from "../../native/nftables/egress-tables.ts";
import { classId, nft, setOf, type Nft } from "../../native/nftables/syntax.ts";
import { planTunnelTree, planUplinkTree, type ShapedTunnel, type SliceShare } from "../../tc/plan.ts";
import { lowerCeiling } from "../../tc/profile.ts";
import { classIds, type Tree } from "../../tc/tree.ts";
import type { Path } from "../slices/model.ts";
import { pathsByGateway } from "../slices/numbers.ts";
import { hasMode, usesOf } from "../slices/path-uses.ts";
import type { Site } from "./site.ts";

/** Has a class for each slice that can send by several WANs at once. */
export const allWansIfb = ifbName("up", 0);
/** A tunnel is shaped this far under its WAN, so that the queue stands in the tunnel, which has the lanes. */
const tunnelShare = 0.97;

/** Has the lanes of a gateway whose traffic can take several paths at once. */
export function gatewayIfb(paths: readonly Path[]): DeviceName {
  return ifbName("up", Math.min(...paths.map(({ number }) => number)));
}

export function hasFastClass({ slice }: Path): boolean {
  return slice.classes.some(({ fastLane }) => fastLane);
}

/** By path key: the WAN that a path with a fast class was last up on. */
export type PathWans = ReadonlyMap<string, DeviceName | undefined>;

/**
 * Returns the rate of a tunnel's own tree, or 0 for none. For a fast class it is held to its WAN's rate too. A path that
 * has not been up is taken to be at its home.
 */
export function tunnelRateKbps(path: Path, wans: readonly NumberedWan[], placed: PathWans): number {
  if (!hasFastClass(path)) return path.ceilingKbps;
  const ranked = wans
    .filter(({ family, enabled }) => family === 4 && enabled)
    .toSorted((one, other) => one.metric - other.metric);
  const wan = ranked.find(({ device }) => device === placed.get(path.key)) ?? ranked[path.id % ranked.length];
  return lowerCeiling(path.ceilingKbps, Math.round((wan?.uploadKbps ?? 0) * tunnelShare));
}

/** It comes before encryption, so the fast lane and the peer's ceiling work as they do on one path. */
const planGatewayTree = incremental(
  (shaped: ShapedTunnel, devices: DeviceName[]): Tree[] => {
    const tree = planTunnelTree(shaped);
    return tree ? [{ ...tree, feed: { hook: "egress", devices } }] : [];
  },
  ({ device }) => device,
);

/** nftables feeds it, and not a filter, so that other traffic does not pass it. */
const planAllWansTree = incremental((mtu: number, devices: DeviceName[], slices: readonly SliceShare[]): Tree[] => {
  const { tree } = planUplinkTree({ device: allWansIfb, mtu }, slices);
  return tree ? [{ ...tree, isShared: false, feed: { hook: "egress", devices, isByRules: true } }] : [];
});

/**
 * Sends the packets that `match` to `allWansIfb`, but only from paths that have lately sent more than probes. Otherwise
 * a flood on one WAN would drop the probes of a standby on another, and take it down. A path's packets all go the same
 * way for a second at a time, as a peer's replay window allows little reordering.
 */
function planCeilingsTable(wans: readonly DeviceName[], match: Nft): EgressTable {
  const byMark = (timeout: Nft): Nft => nft`type mark; size 4096; flags dynamic, timeout; timeout ${timeout};`;
  const isOverProbes = nft`update @rates { meta mark limit rate over 8 kbytes/second burst 8 kbytes }`;
  const redirects = [
    { match: nft`${match} ${isOverProbes} update @busy { meta mark }` },
    { match: nft`${match} meta mark @busy`, to: allWansIfb },
  ];
  return {
    purpose: "ceilings",
    sets: [
      { name: nft`rates`, declaration: byMark(nft`60s`) },
      { name: nft`busy`, declaration: byMark(nft`1s`) },
    ],
    chains: wans.map((device) => ({ device, redirects })),
  };
}

function planGatewayTrees(all: readonly Path[]): Tree[] {
  return [...pathsByGateway(all).values()].flatMap((paths) => {
    const [first, second] = paths;
    if (!first || !second || usesOf(first.slice).length === 0) return [];
    const { mtu, pairing, ceilingKbps } = first;
    const tunnels = paths.map(({ device }) => device);
    return planGatewayTree(
      { device: gatewayIfb(paths), mtu, overheadBytes: pairing.kind.overheadBytes, ceilingKbps },
      tunnels,
    );
  });
}

/**
 * Plans the IFBs' trees, and the redirect of the tunnels' outer packets to `allWansIfb`. That one comes after encryption,
 * so it counts the engine's copies. A slice with one gateway and no copies is held by that gateway's tree, and is left out.
 * A peer can ask for copies of the replies, so a slice also has copies once one of its paths is in `copying`.
 */
export function planSharedQueues(
  { roles, slices, paths }: Pick<Site, "roles" | "slices" | "paths">,
  network: Network,
  copying: readonly string[] = [],
): { trees: Tree[]; egressTables: EgressTable[] } {
  const trees = planGatewayTrees(paths);
  const wans = roles.wans.flatMap((name) => network.devices.get(name) ?? []);
  const gateways = [...pathsByGateway(paths).values()];
  const spread = slices.filter((slice) => {
    if (slice.qos.ceilingKbps === 0 || wans.length < 2) return false;
    const count = gateways.filter(([first]) => first?.slice.number === slice.number).length;
    const hasCopied = paths.some((path) => path.slice.number === slice.number && copying.includes(path.key));
    return count > (hasCopied || hasMode(slice, "duplicate", "resend") ? 0 : 1);
  });
  if (spread.length === 0) return { trees, egressTables: [] };
  const mtu = Math.max(...wans.map((wan) => wan.mtu));
  const names = wans.map(({ name }) => name);
  const shares = spread.map(({ number, qos }) => ({ number, qos }));
  const match = nft`meta priority ${setOf(spread.map(({ number }) => classId(classIds.slice(number))))}`;
  return {
    trees: [...trees, ...planAllWansTree(mtu, names, shares)],
    egressTables: [planCeilingsTable(names, match)],
  };
}
