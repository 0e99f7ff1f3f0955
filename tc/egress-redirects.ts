// Sends what devices transmit through an IFB, by a filter on a clsact qdisc that other programs may share.
import { compare, type Comparison } from "../native/converge/comparison.ts";
import { interfaceSubject, problem, type Problem } from "../native/errors/problem.ts";
import type { DeviceName } from "../native/net/device-name.ts";
import type { Network } from "../native/net/network.ts";
import { deviceIndex } from "../native/netlink/devices.ts";
import {
  addEgressRedirect,
  deleteEgressFilters,
  hooksHandle,
  hooksParent,
  listFilters,
} from "../native/netlink/redirects.ts";
import type { NetlinkSocket } from "../native/netlink/socket.ts";
import { writeTcEntry, type TcEntry } from "../native/netlink/traffic-control.ts";
import type { Tree } from "./tree.ts";

/** Marks the filter as ours. It is late, as other programs' filters do not see a packet that comes back from the IFB. */
const ownPriority = 0xff53;
const clsact: TcEntry = { type: "qdisc", kind: "clsact", handle: hooksHandle, parent: hooksParent };

interface Redirect {
  from: DeviceName;
  /** Undefined if it leads to none of our IFBs. */
  to: DeviceName | undefined;
}

function put(socket: NetlinkSocket, { from, to }: Redirect, hasQdisc: boolean, hasFilter: boolean): void {
  const index = deviceIndex(socket, from);
  if (hasFilter) deleteEgressFilters(socket, index, ownPriority);
  const toIndex = to && deviceIndex(socket, to);
  if (!hasQdisc) writeTcEntry(socket, "put", from, clsact);
  addEgressRedirect(socket, index, ownPriority, toIndex);
}

/** The qdisc goes too, unless another program has a filter there. */
function remove(socket: NetlinkSocket, from: DeviceName): void {
  const index = deviceIndex(socket, from);
  deleteEgressFilters(socket, index, ownPriority);
  if (listFilters(socket, index, "egress").length + listFilters(socket, index, "ingress").length === 0)
    writeTcEntry(socket, "delete", from, clsact);
}

/** Redirects to the IFBs in `spared` are left out of the comparison. `qdiscs` are by device index. */
export function compareEgressRedirects(
  socket: NetlinkSocket,
  network: Network,
  trees: readonly Tree[],
  qdiscs: ReadonlyMap<number, TcEntry[]>,
  spared: readonly DeviceName[] = [],
): Comparison & { problems: Problem[] } {
  const hooksOf = (name: DeviceName): string | undefined =>
    qdiscs.get(network.devices.get(name)?.index ?? 0)?.find(({ parent }) => parent === hooksParent)?.kind;
  const ifbNames = new Map([...(network.ifbs?.values() ?? [])].map(({ index, name }) => [index, name]));
  const held = [...network.devices.values()].flatMap(({ name, index }): Redirect[] => {
    if (hooksOf(name) !== "clsact") return [];
    const own = listFilters(socket, index, "egress").filter(({ priority }) => priority === ownPriority);
    const to = ifbNames.get(own.find(({ redirectsTo }) => redirectsTo)?.redirectsTo ?? 0);
    return own.length === 0 || (to && spared.includes(to)) ? [] : [{ from: name, to }];
  });
  const wanted = trees.flatMap(({ device: ifb, feed }) =>
    feed?.hook === "egress" ? feed.devices.map((from) => ({ from, ifb, to: feed.isByRules ? undefined : ifb })) : [],
  );
  const isBlocked = ({ from }: Redirect): boolean => hooksOf(from) === "ingress";
  const comparison = compare<Redirect>(
    {
      name: "queue",
      key: ({ from }) => from,
      describe: ({ from, to }) => (to ? `${from} egress redirect to ${to}` : `${from} egress filter with no redirect`),
      put: (redirect, former) => put(socket, redirect, hooksOf(redirect.from) !== undefined, former !== undefined),
      remove: ({ from }) => remove(socket, from),
    },
    wanted.filter((redirect) => !isBlocked(redirect)),
    held,
  );
  const problems = wanted.filter(isBlocked).map(({ from, ifb }) => {
    const message =
      `${from} has another program's ingress qdisc, so what it sends cannot pass ${ifb} as it should. ` +
      `Have that program use clsact, or run: tc qdisc del dev ${from} ingress`;
    return problem("qdisc-foreign", interfaceSubject(from), message);
  });
  return { ...comparison, problems };
}
