// The trees of a line whose rates are stated: that of its download, and either tree at a share of its rate.
import { ifbName, type DeviceName } from "../native/net/device-name.ts";
import type { Nft } from "../native/nftables/syntax.ts";
import {
  guaranteeScale,
  mostBurstBytes,
  nodesOf,
  planUplinkTree,
  shares,
  type ClassSpec,
  type SliceShare,
} from "./plan.ts";
import { classIds, type Line, type Tree, type TreeNode } from "./tree.ts";

/** What arrives has already passed the provider's queue. That queue stays empty only if ours is a little slower. */
const downloadShare = 0.95;
/** Shorter than an upload's queue, as a tunnel's packets have no fast lane here: they must not be reordered. */
const downloadQueueMs = 5;
/** Of what other traffic is sure of, the part for its small packets. */
const interactiveShare = 0.25;
const leastQueuePackets = 3;
const ethernetHeaderBytes = 14;

/** The rate of a line's tree at this share of the stated figure. */
export function shapedKbps({ direction, statedKbps }: Pick<Line, "direction" | "statedKbps">, share: number): number {
  return Math.round(statedKbps * share * (direction === "download" ? downloadShare : 1));
}

/** The slice with its guarantee scaled to a line that runs at this share of its stated rate. Its ceiling stays. */
function sliceAt(slice: SliceShare, share: number): SliceShare {
  return share === 1 ? slice : { ...slice, qos: { ...slice.qos, guaranteedKbps: slice.qos.guaranteedKbps * share } };
}

/** `mostBurstBytes` for an upload that runs at this share of its stated rate. */
export function mostBurstBytesAt(
  slice: SliceShare,
  slices: readonly SliceShare[],
  uploadKbps: number | undefined,
  share: number = 1,
): number {
  const scaled = share === 1 ? slices : slices.map((one) => sliceAt(one, share));
  return mostBurstBytes(sliceAt(slice, share), scaled, uploadKbps && uploadKbps * share);
}

/** Ceilings are left out: they limit what a site sends, and the peer has applied its own. */
function downloadNodes(mtu: number, kbps: number, slices: readonly SliceShare[]): TreeNode[] {
  const unlimited = slices.map((slice) => ({ ...slice, qos: { ...slice.qos, ceilingKbps: 0 } }));
  const leaves = shares(kbps, unlimited, guaranteeScale(kbps, slices)).flatMap((leaf): ClassSpec[] => {
    if (leaf.id === classIds.fast) return [leaf];
    // The receiving device may have joined packets (GRO), so every queue splits them first.
    const short = { ...leaf, queueKbps: kbps, queueMs: downloadQueueMs, mixed: true };
    if (leaf.id !== classIds.bulk) return [short];
    const interactiveKbps = leaf.rateKbps * interactiveShare;
    return [
      { ...short, rateKbps: leaf.rateKbps - interactiveKbps },
      { ...short, id: classIds.interactive, rateKbps: interactiveKbps },
    ];
  });
  return nodesOf({ mtu, overheadBytes: 0 }, kbps, leaves);
}

export interface ShapedDownload {
  /** The WAN's. */
  device: DeviceName;
  ifbNumber: number;
  mtu: number;
  downloadKbps: number;
}

/** `rules` put the packets that arrive into classes. */
export function planDownloadTree(
  { device, ifbNumber, mtu, downloadKbps }: ShapedDownload,
  slices: readonly SliceShare[],
  rules: Nft[],
): Tree {
  const line: Line = { wan: device, direction: "download", statedKbps: downloadKbps, mtu, slices };
  return {
    device: ifbName("down", ifbNumber),
    isShared: false,
    feed: { hook: "ingress", device, rules },
    line,
    nodes: downloadNodes(mtu, shapedKbps(line, 1), slices),
  };
}

/** Halves a queue. While the rate is lowered, the provider's queue adds to the delay at each try of a higher one. */
function shortened(node: TreeNode, mtu: number): TreeNode {
  const { queueing } = node;
  if (!("limitBytes" in queueing)) return node;
  const leastBytes = Math.min(queueing.limitBytes, leastQueuePackets * (mtu + ethernetHeaderBytes));
  return { ...node, queueing: { ...queueing, limitBytes: Math.max(leastBytes, Math.round(queueing.limitBytes / 2)) } };
}

/**
 * Returns a line's tree at a share of its stated rate. It has the same nodes, and only their rates and byte limits
 * differ. fq_codel keeps its limit, as lowering that would drop packets.
 */
export function treeAt(tree: Tree, share: number): Tree {
  const { device, line } = tree;
  if (!line || share === 1) return tree;
  const { mtu } = line;
  const kbps = shapedKbps(line, share);
  const slices = line.slices.map((slice) => sliceAt(slice, share));
  const nodes =
    line.direction === "download"
      ? downloadNodes(mtu, kbps, slices)
      : planUplinkTree({ device, mtu, uploadKbps: kbps }, slices).tree?.nodes;
  const scaled = new Map(
    nodes?.map((node) => [node.handle, line.direction === "upload" ? shortened(node, mtu) : node]),
  );
  return { ...tree, nodes: tree.nodes.map((node) => (hasRate(node) ? (scaled.get(node.handle) ?? node) : node)) };
}

/** Whether a node follows the line's rate. */
export function hasRate({ queueing: { kind } }: TreeNode): boolean {
  return kind === "htb-class" || kind === "bfifo" || kind === "segmenter";
}
