import { constants } from "node:os";
import { isSameData } from "../native/collections/incremental.ts";
import {
  combine,
  compare,
  dropped,
  nothingCompared,
  type Comparison,
  type ObjectKind,
  type Write,
} from "../native/converge/comparison.ts";
import { errnoOf, messageOf } from "../native/errors/failure.ts";
import { interfaceSubject, problem, type Problem } from "../native/errors/problem.ts";
import type { DeviceName } from "../native/net/device-name.ts";
import type { Network } from "../native/net/network.ts";
import type { NetlinkSocket } from "../native/netlink/socket.ts";
import {
  describeHandle,
  listClasses,
  listQdiscs,
  writeTcEntry,
  type TcEntry,
} from "../native/netlink/traffic-control.ts";
import { decodeQueueing, encodeNode } from "./codec.ts";
import { withDefaultQueue } from "./default-queue.ts";
import { Ifbs } from "./ifb.ts";
import { describeIngressRedirect } from "./ingress-redirects.ts";
import { LineShares } from "./line-shares.ts";
import { isOurHandle, rootHandle, rootParent, type Tree, type TreeNode } from "./tree.ts";

function describeNode(device: DeviceName, { handle, parent, queueing }: TreeNode): string {
  const place = parent === rootParent ? "root" : `under ${describeHandle(parent)}`;
  if (queueing.kind === "stock") return [device, describeHandle(handle), place, queueing.name].join(" ");
  const words = [device, describeHandle(handle), place, queueing.kind];
  const fields: Record<string, string | number> = queueing;
  for (const name of Object.keys(fields).sort()) if (name !== "kind") words.push(name, String(fields[name]));
  return words.join(" ");
}

function describeNodes({ device, nodes }: Tree): string[] {
  return nodes.map((node) => describeNode(device, node));
}

function toNode(entry: TcEntry): TreeNode {
  // A class at the top is added under its qdisc, but is reported as under the root.
  const parent = entry.type === "class" && entry.parent === rootParent ? rootHandle : entry.parent;
  return { handle: entry.handle, parent, queueing: decodeQueueing(entry) };
}

function nodesFor({ isShared, nodes }: Tree, qdiscs: readonly TcEntry[]): TreeNode[] {
  return isShared ? withDefaultQueue(nodes, qdiscs) : nodes;
}

/** Returns the nodes that differ, or undefined if the trees differ in more than their nodes' numbers. */
function retunedNodes(
  { nodes: old, ...before }: Tree,
  { nodes, ...after }: Tree,
): Record<"before" | "after", TreeNode[]> | undefined {
  const isInPlace = ({ handle, parent, queueing }: TreeNode, index: number): boolean =>
    handle === old[index]?.handle && parent === old[index].parent && queueing.kind === old[index].queueing.kind;
  if (
    !isSameData({ ...before, line: undefined }, { ...after, line: undefined }) ||
    nodes.length !== old.length ||
    !nodes.every(isInPlace)
  )
    return undefined;
  const differs = nodes.map(({ queueing }, index) => !isSameData(queueing, old[index]?.queueing));
  const differing = (list: TreeNode[]): TreeNode[] => list.filter((_, index) => differs[index]);
  // The kernel may have another kind in the place of a WAN's fq_codel.
  const isFair = (node: TreeNode): boolean => node.queueing.kind === "fq_codel";
  return after.isShared && differing(nodes).some(isFair)
    ? undefined
    : { before: differing(old), after: differing(nodes) };
}

/** What a comparison of the trees has found, apart from their differences. */
export interface QueueFindings {
  problems: Problem[];
  /** False if some tree cannot be made now. */
  isComplete: boolean;
}

/** Keeps the devices' queueing trees as planned, changing them in place. */
export class Shaper {
  /** Unknown until the kernel has been asked for one. */
  private hasFairQueue: boolean | undefined;
  private readonly ifbs: Ifbs;
  readonly lines: LineShares;

  /** `isFedByRules` tells whether an egress table leads to an IFB, which then is not removed. */
  constructor(
    private readonly socket: NetlinkSocket,
    isFedByRules: (ifb: DeviceName) => boolean = () => false,
  ) {
    this.ifbs = new Ifbs(socket, isFedByRules);
    this.lines = new LineShares(socket);
  }

  /** What queues the bulk lane, once there is one. */
  get bulkQueue(): "fq_codel" | "bfifo" | undefined {
    if (this.hasFairQueue === undefined) return undefined;
    return this.hasFairQueue ? "fq_codel" : "bfifo";
  }

  /** Compares the trees with the kernel's. With `only`, it looks at those devices and at the IFBs' redirects. */
  compare(network: Network, trees: readonly Tree[], only?: readonly DeviceName[]): Comparison & QueueFindings {
    const qdiscs = listQdiscs(this.socket);
    const desired = new Map(this.lines.follow(trees).map((tree) => [tree.device, tree]));
    const problems: Problem[] = [];
    const waiting: DeviceName[] = [];
    const comparisons = (only ?? [...new Set([...desired.keys(), ...network.devices.keys()])]).flatMap((device) => {
      const index = (network.devices.get(device) ?? network.ifbs?.get(device))?.index ?? 0;
      const held = qdiscs.get(index) ?? [];
      // The kernel's own default has no handle.
      const root = held.find(({ parent, handle }) => parent === rootParent && handle !== 0);
      const tree = desired.get(device);
      if (tree?.line) this.lines.setInstalled(device, root?.handle === rootHandle);
      if (root?.handle === rootHandle) return this.compareOwnTree(device, tree, index, held);
      if (!tree) return [];
      // A device gets its default when it first comes up, and until then there is no telling what that is.
      if (tree.isShared && held.every(({ parent }) => parent !== rootParent)) {
        waiting.push(device);
        return [];
      }
      if (!root) return this.compareTree(device, nodesFor(tree, held), []);
      const message =
        `${device} has another program's ${root.kind} qdisc, so guarantees do not hold there. ` +
        `To let slicegate shape it, run: tc qdisc del dev ${device} root`;
      problems.push(problem("qdisc-foreign", interfaceSubject(device), message));
      return [];
    });
    const whole = this.ifbs.compareAround(combine(...comparisons), network, trees, qdiscs);
    problems.push(...whole.problems);
    return { ...whole, problems, isComplete: problems.length + waiting.length === 0 };
  }

  /**
   * The same for a kernel that has been brought to `written`. Where only rates and limits change, it reads nothing.
   * Otherwise it reads the devices whose trees change.
   */
  compareChange(
    network: Network,
    written: QueueFindings & { trees: readonly Tree[] },
    trees: readonly Tree[],
  ): Comparison & QueueFindings {
    const { problems, isComplete } = written;
    const before = new Map(written.trees.map((tree) => [tree.device, tree]));
    const after = new Map(trees.map((tree) => [tree.device, tree]));
    const changed = [...new Set([...after.keys(), ...before.keys()])].filter(
      (device) => before.get(device) !== after.get(device),
    );
    if (changed.length === 0) return { ...nothingCompared, problems, isComplete };
    this.lines.follow(trees);
    const retuned = changed.flatMap((device) => {
      const [old, tree] = [before.get(device), after.get(device)];
      // A line at a lowered rate does not have the nodes that were planned.
      const nodes = old && tree && !this.lines.isLowered(tree) && retunedNodes(old, tree);
      return nodes ? this.compareTree(device, nodes.after, nodes.before) : [];
    });
    if (isComplete && retuned.length === changed.length) return { ...combine(...retuned), problems, isComplete };
    const read = this.compare(network, trees, isComplete ? changed : undefined);
    // No entry of `read` names a queue that goes with its class or its device, or a redirect's former rules.
    const former = changed.flatMap((device) => {
      const old = before.get(device);
      const redirects = old?.feed?.hook === "ingress" ? [describeIngressRedirect({ to: device, feed: old.feed })] : [];
      return [...redirects, ...(old ? describeNodes(this.lines.atShare(old)) : [])];
    });
    return { ...read, ...combine(dropped("queue", former), read) };
  }

  /** Returns the nodes of the written trees that an adaptive rate has changed since the last call, as described then and now. */
  takeRateChanges(written: readonly Tree[]): [before: string, after: string][] {
    return this.lines.takeMoves(written).flatMap(({ before, after }) => {
      const now = describeNodes(after);
      return describeNodes(before).map((text, index): [string, string] => [text, now[index] ?? text]);
    });
  }

  getsArrivals(ifb: DeviceName): boolean {
    return this.ifbs.getsArrivals(ifb);
  }

  /** Returns the writes that let traffic pass the IFBs that are missing or down, or undefined if none is. */
  bypassBrokenIfbs(network: Network): Write[] | undefined {
    return this.ifbs.isAnyBroken(network) ? this.ifbs.bypassBroken(network, listQdiscs(this.socket)) : undefined;
  }

  private compareOwnTree(device: DeviceName, planned: Tree | undefined, index: number, qdiscs: TcEntry[]): Comparison {
    const classes = listClasses(this.socket, index).filter(({ handle }) => isOurHandle(handle));
    const entries = [...qdiscs, ...classes].filter(({ handle }) => handle !== 0);
    const held = entries.map(toNode);
    if (held.some(({ queueing }) => queueing.kind === "fq_codel")) this.hasFairQueue = true;
    return this.compareTree(device, planned && nodesFor(planned, qdiscs), held);
  }

  private compareTree(device: DeviceName, planned: TreeNode[] | undefined, held: TreeNode[]): Comparison {
    const kind: ObjectKind<TreeNode> = {
      name: "queue",
      key: ({ handle }) => String(handle),
      describe: (node) => describeNode(device, node),
      put: (node, former) => {
        // The kernel cannot change a qdisc's kind in place.
        if (former && former.queueing.kind !== node.queueing.kind) this.remove(device, former);
        this.put(device, node);
      },
      remove: (node) => this.remove(device, node),
    };
    // Deleting the root or a class takes the queues under it along, so those are never listed for removal.
    if (!planned)
      return compare(
        kind,
        [],
        held.filter(({ handle }) => handle === rootHandle),
      );
    const nodes = planned.filter(({ queueing }) => queueing.kind !== "fq_codel" || this.hasFairQueue !== false);
    const handles = new Set(nodes.map(({ handle }) => handle));
    const parents = new Set(nodes.map(({ parent }) => parent));
    // A queue is also replaced by the next one in its class. It needs removing only where none is planned.
    const compared = held.filter(
      ({ handle, parent, queueing }) =>
        handles.has(handle) || queueing.kind === "htb-class" || (handles.has(parent) && !parents.has(parent)),
    );
    return compare(kind, nodes, compared);
  }

  /** Another program's filter or child class holds a class in place. Then the tree goes, and the next pass makes it anew. */
  private remove(device: DeviceName, node: TreeNode): void {
    try {
      writeTcEntry(this.socket, "delete", device, encodeNode(node));
    } catch (error) {
      const root: TcEntry = { type: "qdisc", kind: "htb", handle: rootHandle, parent: rootParent };
      if (errnoOf(error) === constants.errno.EBUSY) writeTcEntry(this.socket, "delete", device, root);
      throw error;
    }
  }

  private put(device: DeviceName, node: TreeNode): void {
    const isFairQueue = node.queueing.kind === "fq_codel";
    try {
      writeTcEntry(this.socket, "put", device, encodeNode(node));
      if (isFairQueue) this.hasFairQueue = true;
      if (node.handle === rootHandle) this.lines.setInstalled(device, true);
    } catch (error) {
      // Without fq_codel the parent's own FIFO serves. A missing parent gives the same errno, in other words.
      const isUnknownKind = errnoOf(error) === constants.errno.ENOENT && !messageOf(error).includes("Failed to find");
      if (!isFairQueue || this.hasFairQueue || !isUnknownKind) throw error;
      this.hasFairQueue = false;
    }
  }
}
