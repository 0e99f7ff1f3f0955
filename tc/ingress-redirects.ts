// Sends what a device receives through an IFB, by nftables' ingress hook. That runs after all tc filters and BPF
// programs, so those of other programs see each packet as before.
import { compare, type Comparison } from "../native/converge/comparison.ts";
import { interfaceSubject, problem, type Problem } from "../native/errors/problem.ts";
import type { DeviceName } from "../native/net/device-name.ts";
import type { Network } from "../native/net/network.ts";
import { deviceIndex } from "../native/netlink/devices.ts";
import { hooksParent, listFilters } from "../native/netlink/redirects.ts";
import type { NetlinkSocket } from "../native/netlink/socket.ts";
import type { TcEntry } from "../native/netlink/traffic-control.ts";
import { deleteIngressTable, listIngressTables, writeIngressTable } from "../native/nftables/ingress-tables.ts";
import { digestOf, type Nft } from "../native/nftables/syntax.ts";
import type { IngressFeed, Tree } from "./tree.ts";

interface Redirect {
  to: DeviceName;
  /** Undefined for a table that is not as planned. */
  feed: IngressFeed | undefined;
}

/** The comment of each of a table's rules. It covers the devices' indexes, which the kernel resolves only once. */
function commentFor({ rules }: IngressFeed, fromIndex: number | undefined, toIndex: number | undefined): Nft {
  return digestOf([rules.map(String), fromIndex, toIndex]);
}

export function describeIngressRedirect({ to, feed }: Redirect): string {
  if (!feed) return `ingress redirect to ${to}`;
  return `${feed.device} ingress redirect to ${to}, digest ${digestOf(feed.rules.map(String)).toString()}`;
}

/** A packet that a tc filter redirects, as SQM's does, never comes to our hook. */
function foreignRedirect(
  socket: NetlinkSocket,
  device: DeviceName,
  index: number,
  qdiscs: readonly TcEntry[],
): Problem[] {
  if (!qdiscs.some(({ parent }) => parent === hooksParent)) return [];
  if (listFilters(socket, index, "ingress").every(({ redirectsTo }) => redirectsTo === undefined)) return [];
  const message =
    `Another program redirects what ${device} receives, so slicegate does not shape those packets. ` +
    `Turn off that program's download shaping, or remove wans.${device}.downloadKbps.`;
  return [problem("qdisc-foreign", interfaceSubject(device), message)];
}

/** What the comparisons and their writes have found, by IFB. */
export interface Arrivals {
  /** Those that a table with rules leads to. */
  redirected: Set<DeviceName>;
  /** Those whose packets another program takes first. */
  overridden: Set<DeviceName>;
}

/**
 * Redirects to the IFBs in `spared` are left out of the comparison. `qdiscs` are by device index. It keeps `arrivals` up
 * to date.
 */
export function compareIngressRedirects(
  socket: NetlinkSocket,
  network: Network,
  trees: readonly Tree[],
  qdiscs: ReadonlyMap<number, TcEntry[]>,
  { redirected, overridden }: Arrivals,
  spared: readonly DeviceName[] = [],
): Comparison & { problems: Problem[] } {
  const wanted = trees.flatMap(({ device: to, feed }) => (feed?.hook === "ingress" ? [{ to, feed }] : []));
  const tables = listIngressTables();
  for (const to of redirected) if (!tables.get(to)?.length) redirected.delete(to);
  const held = [...tables]
    .filter(([to]) => !spared.includes(to))
    .map(([to, comments]): Redirect => {
      const feed = wanted.find((redirect) => redirect.to === to)?.feed;
      const comment =
        feed && commentFor(feed, network.devices.get(feed.device)?.index, network.ifbs?.get(to)?.index).toString();
      const isRight = comments.length === feed?.rules.length && comments.every((one) => one === comment);
      if (isRight) redirected.add(to);
      return { to, feed: isRight ? feed : undefined };
    });
  const comparison = compare<Redirect>(
    {
      name: "chain",
      key: ({ to }) => to,
      describe: describeIngressRedirect,
      async put({ to, feed }) {
        if (!feed) return;
        try {
          const comment = commentFor(feed, deviceIndex(socket, feed.device), deviceIndex(socket, to));
          await writeIngressTable(to, feed.device, feed.rules, comment);
          redirected.add(to);
        } catch (error) {
          redirected.delete(to);
          throw error;
        }
      },
      remove({ to }) {
        redirected.delete(to);
        return deleteIngressTable(to);
      },
    },
    wanted,
    held,
  );
  const problems = wanted.flatMap(({ to, feed: { device } }) => {
    const index = network.devices.get(device)?.index ?? 0;
    const found = foreignRedirect(socket, device, index, qdiscs.get(index) ?? []);
    if (found.length > 0) overridden.add(to);
    else overridden.delete(to);
    return found;
  });
  return { ...comparison, problems };
}
