import { unlessRefused } from "../native/errors/failure.ts";
import type { DeviceName } from "../native/net/device-name.ts";
import type { NetlinkSocket } from "../native/netlink/socket.ts";
import { writeTcEntry } from "../native/netlink/traffic-control.ts";
import { encodeNode } from "./codec.ts";
import { hasRate, treeAt } from "./line.ts";
import type { Direction, Tree } from "./tree.ts";

/**
 * The share of its stated rate that each line's tree runs at. A plan has the stated rates. The shaper compares the
 * kernel with the plan at these shares, so a change of rate needs no pass, and no pass undoes one.
 */
export class LineShares {
  private readonly shares = new Map<string, number>();
  /** As they were at the last call of `takeMoves`. */
  private takenShares = new Map<string, number>();
  private readonly treeless = new Set<DeviceName>();
  private trees = new Map<string, Tree>();

  constructor(private readonly socket: NetlinkSocket) {}

  /** Returns a plan's trees as the kernel should hold them now. */
  follow(planned: readonly Tree[]): Tree[] {
    this.trees = new Map();
    return planned.map((tree) => {
      if (!tree.line) return tree;
      const key = keyOf(tree.line.wan, tree.line.direction);
      this.trees.set(key, tree);
      return treeAt(tree, this.shares.get(key) ?? 1);
    });
  }

  /** Returns a tree as the kernel should hold it now. */
  atShare(tree: Tree): Tree {
    return treeAt(tree, shareOf(tree, this.shares));
  }

  /** Returns the trees whose share has changed since the last call, as they were then and as they are now. */
  takeMoves(trees: readonly Tree[]): Record<"before" | "after", Tree>[] {
    const { takenShares, shares } = this;
    this.takenShares = new Map(shares);
    return trees
      .filter((tree) => shareOf(tree, takenShares) !== shareOf(tree, shares))
      .map((tree) => ({ before: treeAt(tree, shareOf(tree, takenShares)), after: this.atShare(tree) }));
  }

  /** Says whether a device has our root qdisc. */
  setInstalled(device: DeviceName, isInstalled: boolean): void {
    if (isInstalled) this.treeless.delete(device);
    else this.treeless.add(device);
  }

  isLowered({ line }: Tree): boolean {
    return line !== undefined && this.shares.has(keyOf(line.wan, line.direction));
  }

  /** The device that has the line's tree, or undefined if none is planned or it is not installed. */
  deviceOf(wan: DeviceName, direction: Direction): DeviceName | undefined {
    const device = this.trees.get(keyOf(wan, direction))?.device;
    return device && this.treeless.has(device) ? undefined : device;
  }

  /** Changes the tree's rates in place, which drops no packet. It makes nothing: what is missing is left to a pass. */
  set(wan: DeviceName, direction: Direction, share: number): void {
    const key = keyOf(wan, direction);
    if (share === 1) this.shares.delete(key);
    else this.shares.set(key, share);
    const tree = this.trees.get(key);
    if (!tree) return;
    for (const node of treeAt(tree, share).nodes.filter(hasRate))
      unlessRefused(() => writeTcEntry(this.socket, "change", tree.device, encodeNode(node)));
  }
}

function shareOf({ line }: Tree, shares: ReadonlyMap<string, number>): number {
  return (line && shares.get(keyOf(line.wan, line.direction))) ?? 1;
}

function keyOf(wan: DeviceName, direction: Direction): string {
  return `${wan} ${direction}`;
}
