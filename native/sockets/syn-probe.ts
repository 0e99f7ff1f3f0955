// Asks whether TCP ports are open, without connecting. The kernel resets each half-open connection, so no application
// sees one. Unlike connect(), a raw packet is not translated by a socket-level load balancer such as Cilium's, and so
// fares as a forwarded packet does.
import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { constants } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { addon } from "../addon/load.ts";
import { errnoOf } from "../errors/failure.ts";
import { fromBytes, parseAddress, type Address } from "../net/address.ts";
import { addressFamilies } from "../netlink/socket.ts";
import { drainSocket, socketAddress, socketTypes } from "./binding.ts";
import { filterFor, IPPROTO_TCP, segmentIn, tcpFlags, tcpHeader, type TcpPort } from "./tcp-segment.ts";

/** `unknown` if this host did not let the probe out. */
export type SynResult = "open" | "refused" | "silent" | "unknown";

/** How long each try waits for its answers. */
const waitsMs = [100, 900, 1000];

/** The address that this host would send from, which the checksum covers. Undefined with no route. Nothing is sent. */
async function sourceFor({ address, port }: TcpPort): Promise<Address | undefined> {
  const socket = createSocket("udp4");
  try {
    socket.connect(port, address);
    await once(socket, "connect");
    return parseAddress(socket.address().address);
  } catch (error) {
    const { syscall } = error as NodeJS.ErrnoException;
    if (syscall === "connect") return undefined;
    throw error;
  } finally {
    socket.close();
  }
}

/** Probes IPv4 ports at once, from a local port that nothing else uses. Throws if no socket can be opened. */
export async function probePorts(targets: readonly TcpPort[], localPort: number): Promise<SynResult[]> {
  const sequence = randomInt(2 ** 31);
  const probes: { to: TcpPort; source?: Address; result: SynResult }[] = [];
  for (const to of targets) probes.push({ to, source: await sourceFor(to), result: "silent" });
  const socket = new (addon().Socket)(addressFamilies[4], socketTypes.raw, IPPROTO_TCP);
  const buffer = Buffer.alloc(128);
  const receive = (): void =>
    drainSocket(socket, buffer, (packet) => {
      const segment = segmentIn(packet);
      if (segment?.readUInt32BE(8) !== sequence + 1) return;
      const address = fromBytes(packet.subarray(12, 16));
      const port = segment.readUInt16BE(0);
      const result = segment.readUInt8(13) & tcpFlags.reset ? "refused" : "open";
      for (const probe of probes) if (probe.to.address === address && probe.to.port === port) probe.result = result;
    });
  const send = (probe: (typeof probes)[number]): void => {
    const { to, source = to.address } = probe;
    const syn = tcpHeader({ address: source, port: localPort }, to, { flags: tcpFlags.syn, sequence, acknowledged: 0 });
    try {
      socket.send(syn, socketAddress(to.address));
    } catch (error) {
      if (errnoOf(error) === 0) throw error;
      if (errnoOf(error) === constants.errno.EPERM) probe.result = "unknown";
    }
  };
  try {
    socket.attachFilter(filterFor(localPort));
    socket.onReady("read", receive);
    for (const waitMs of waitsMs) {
      const waiting = probes.flatMap((probe) => (probe.result === "silent" && probe.source ? probe : []));
      if (waiting.length === 0) break;
      waiting.forEach(send);
      await sleep(waitMs, undefined, { ref: false });
      receive();
    }
  } finally {
    socket.close();
  }
  return probes.map(({ result }) => result);
}
