// The address that a client has reached a server at, where the tunnel does not tell it.
import { readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { putU32 } from "netlink/dist/structs.js";
import { fromBytes, parseAddress, type Address } from "../../native/net/address.ts";
import { trackedUdpSources } from "../../native/netlink/conntrack.ts";
import { ignoringErrno } from "../../native/sockets/binding.ts";

interface Client {
  address: Address;
  port: number;
}

/** Those of this host's addresses that have a flow with a UDP client in conntrack. Empty if that cannot be read. */
export function udpAddressesFor(port: number, client: Client): Address[] {
  const reached = ignoringErrno(() => {
    const own = Object.values(networkInterfaces()).flatMap((addresses = []) =>
      addresses.flatMap(({ family, address }) => (family === "IPv4" ? (parseAddress(address) ?? []) : [])),
    );
    return trackedUdpSources([...new Set(own)], port, client);
  });
  return reached ?? [];
}

/** Undefined unless exactly one of this host's addresses has a flow with the client. */
export function udpAddressFor(port: number, client: Client): Address | undefined {
  const reached = udpAddressesFor(port, client);
  return reached.length === 1 ? reached[0] : undefined;
}

/** Looks up a TCP client's established connection in /proc/net/tcp. */
export function tcpAddressFor(port: number, clientPort: number): Address | undefined {
  const [own, other] = [port, clientPort].map((number) => number.toString(16).toUpperCase().padStart(4, "0"));
  const established = new RegExp(String.raw`: (\w{8}):${own ?? ""} \w{8}:${other ?? ""} 01 `);
  const digits = established.exec(ignoringErrno(() => readFileSync("/proc/net/tcp", "utf8")) ?? "")?.[1];
  // The kernel prints the four bytes as one number in this machine's order.
  return digits === undefined ? undefined : fromBytes(putU32(parseInt(digits, 16)));
}
