import type { RawSocket } from "../addon/load.ts";
import { fromBytes, toBytes, type Address } from "../net/address.ts";
import type { Device } from "../net/network.ts";
import { AF_PACKET, arpRequest, broadcastOn, ethernetTypeArp, linkAddress } from "./arp.ts";
import { drainSocket, ignoringErrno, openBound, socketTypes } from "./binding.ts";

/** How long a neighbour has to say that an address is its own. */
const probeMs = 250;
const packetBytes = 28;
const offsets = { operation: 7, senderMac: 8, sender: 14, targetMac: 18, target: 24 } as const;
const operations = { request: 1, reply: 2 } as const;

/**
 * Answers ARP for addresses that no device has, so that neighbours send their packets for those here. As RFC 5227 has
 * it, an address is probed first, and given up for good as soon as a neighbour shows that it has it.
 */
export class ProxyArp {
  private readonly socket: RawSocket;
  private readonly buffer = Buffer.alloc(64);
  private readonly addresses = new Map<Address, "probing" | "ours" | "taken">();

  /** Throws a KernelError if the socket cannot be opened. */
  constructor(
    readonly device: Pick<Device, "name" | "index" | "mac">,
    private readonly onTaken: (address: Address) => void,
  ) {
    const binding = { family: 4, device: device.name, deviceIndex: device.index } as const;
    this.socket = openBound(binding, [AF_PACKET, socketTypes.datagram, 0], (socket) => {
      socket.bind(broadcastOn(device.index));
      socket.onReady("read", () => drainSocket(socket, this.buffer, (packet) => this.hear(packet)));
    });
  }

  /** Sets the addresses to answer for. */
  follow(addresses: ReadonlySet<Address>): void {
    for (const address of this.addresses.keys()) if (!addresses.has(address)) this.addresses.delete(address);
    for (const address of [...addresses].filter((one) => !this.addresses.has(one))) {
      this.addresses.set(address, "probing");
      this.ask("0.0.0.0" as Address, address);
      setTimeout(() => this.adopt(address), probeMs).unref();
    }
  }

  close(): void {
    this.addresses.clear();
    this.socket.close();
  }

  /** The announcement corrects neighbours that have an earlier pod's MAC address. */
  private adopt(address: Address): void {
    if (this.addresses.get(address) !== "probing") return;
    this.addresses.set(address, "ours");
    this.ask(address, address);
  }

  private ask(address: Address, target: Address): void {
    const { index, mac } = this.device;
    ignoringErrno(() => this.socket.send(arpRequest({ address, mac }, target), broadcastOn(index)));
  }

  private hear(packet: Buffer): void {
    if (packet.length < packetBytes) return;
    const { index, mac } = this.device;
    const senderMac = packet.subarray(offsets.senderMac, offsets.sender);
    const sender = fromBytes(packet.subarray(offsets.sender, offsets.targetMac));
    const target = fromBytes(packet.subarray(offsets.target, packetBytes));
    if (senderMac.toString("hex") === mac) return;
    if ((this.addresses.get(sender) ?? "taken") !== "taken") {
      this.addresses.set(sender, "taken");
      this.onTaken(sender);
    }
    if (packet[offsets.operation] !== operations.request || this.addresses.get(target) !== "ours") return;
    const reply = arpRequest({ address: target, mac }, sender);
    reply[offsets.operation] = operations.reply;
    reply.set([...senderMac, ...toBytes(sender)], offsets.targetMac);
    ignoringErrno(() => this.socket.send(reply, linkAddress(index, ethernetTypeArp, senderMac)));
  }
}
