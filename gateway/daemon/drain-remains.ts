// What still uses a WAN that has been drained.
import { wanMark } from "../../cnf/routing/numbers.ts";
import { distinct } from "../../native/collections/diff.ts";
import { hostOf } from "../../native/net/address.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import { visitConnections, type Connection, type FlushSockets } from "../../native/netlink/conntrack.ts";
import type { Remains } from "../control/drain.ts";
import type { Site } from "../site/site.ts";
import type { GatewayStatus, Status } from "../status/types.ts";

const mostExamples = 3;
/** ICMP and ICMPv6. A monitor's endless ping would hold the WAN for ever, and loses nothing by moving. */
const pingProtocols = [1, 58];

function describe(connection: Connection): string {
  const port = connection.destinationPort();
  return `${connection.source()} to ${connection.destination()}${port === undefined ? "" : ` port ${port}`}`;
}

/** Counts the open connections that are forwarded by the device. This host's own, such as its tunnels, are left out. */
export async function openConnections(
  device: string,
  { multiWan, claim }: Site,
  network: Network,
  sockets: FlushSockets,
): Promise<Pick<Remains, "connections" | "examples">> {
  const own = new Set([...network.devices.values()].flatMap((live) => prefixesOf(live).map(hostOf)));
  const examples = new Set<string>();
  let connections = 0;
  const count = (connection: Connection): void => {
    if (!connection.hasReply || connection.isClosed() || pingProtocols.includes(connection.protocol)) return;
    if (own.has(connection.source()) || (!connection.hasDestinationNat && own.has(connection.destination()))) return;
    connections++;
    if (examples.size < mostExamples) examples.add(describe(connection));
  };
  for (const number of distinct(multiWan.wans.flatMap((wan) => (wan.device === device ? wan.number : []))))
    await visitConnections(wanMark(claim, number), count, sockets);
  return { connections, examples: [...examples] };
}

function whyStaying({ role, peerKind, paths }: GatewayStatus, device: string): string {
  if (peerKind === "stock" && role === "Server")
    return "its client is not a slicegate, and moves only when the WAN fails";
  const hasOther = paths.some(({ wan, state }) => wan !== device && state === "up");
  return hasOther ? "its other path cannot take all of the traffic yet" : "it has no path on another WAN yet";
}

export function gatewaysOn(device: string, { gateways }: Status): Remains["gateways"] {
  // A stock peer sends on every path.
  const isOn = ({ paths, peerKind }: GatewayStatus): boolean =>
    paths.some(({ wan, state, active }) => wan === device && state === "up" && (active || peerKind === "stock"));
  return gateways.filter(isOn).map((gateway) => ({ name: gateway.name, reason: whyStaying(gateway, device) }));
}

export function policiesOn(device: string, { wans }: Status): string[] {
  return distinct(wans.flatMap((wan) => (wan.device === device && wan.active ? wan.policies : [])));
}
