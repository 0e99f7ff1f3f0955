// A WAN's tree takes the place of the kernel's default qdisc. Traffic outside the slices keeps a queue of that kind.
import type { TcEntry } from "../native/netlink/traffic-control.ts";
import { otherTrafficHandles, rootHandle, type TreeNode } from "./tree.ts";

/** The kinds that `net.core.default_qdisc` can name, but for fq_codel and those that are never better than it. */
const keptKinds = ["cake", "fq", "fq_pie", "sfq"];
/** These do not limit delay, so they are worse than fq_codel where our shaper makes the queue build up. */
const unmanagedKinds = ["fq", "sfq"];

/**
 * The planned nodes, with other traffic's fq_codel changed to the kind that it has now. `qdiscs` are the device's. A
 * default has no handle and no options of its own, and under `mq` it is on each transmit queue. Once it is replaced,
 * only our own tree tells what it was.
 */
export function withDefaultQueue(planned: TreeNode[], qdiscs: readonly TcEntry[]): TreeNode[] {
  const isOurs = qdiscs.some(({ handle }) => handle === rootHandle);
  const present = qdiscs.filter(({ handle }) => (isOurs ? isOtherTraffics(handle) : handle === 0));
  const name = present.find(({ kind }) => keptKinds.includes(kind))?.kind;
  if (name === undefined) return planned;
  const keeps = (handle: number): boolean =>
    handle === otherTrafficHandles.unshaped ||
    (handle === otherTrafficHandles.shaped && !unmanagedKinds.includes(name));
  return planned.map((node) => (keeps(node.handle) ? { ...node, queueing: { kind: "stock", name } } : node));
}

function isOtherTraffics(handle: number): boolean {
  return handle === otherTrafficHandles.shaped || handle === otherTrafficHandles.unshaped;
}
