import type { RawSocket } from "../addon/load.ts";
import { fromBytes, toBytes, type Address } from "../net/address.ts";
import type { Device } from "../net/network.ts";
import { announcementDelaysMs } from "./announce.ts";
import { AF_PACKET, arpRequest, broadcastOn, ethernetTypeArp, linkAddress } from "./arp.ts";
import { drainSocket, ignoringErrno, openBound, socketTypes } from "./binding.ts";

/** How long a neighbour has to say that an address is its own. */
const probeMs = 250;
/** Two gateways that are both active settle within this time of hearing each other. */
const settlingMs = 2500;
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
  /** The addresses that another has claimed, and that are about to be probed again. */
  private readonly disputed = new Set<Address>();
  /** Undefined unless a second gateway answers for the same addresses in its turn. */
  private isActive: boolean | undefined;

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
      if (this.isActive === false) this.addresses.set(address, "ours");
      else this.probe(address);
    }
  }

  /** A standby is silent. When it becomes active, it announces the addresses at once: its partner has probed them. */
  setActive(isActive: boolean): void {
    const takesOver = isActive && this.isActive === false;
    this.isActive = isActive;
    if (!takesOver) return;
    for (const address of this.addresses.keys()) this.addresses.set(address, "ours");
    for (const delayMs of announcementDelaysMs) setTimeout(() => this.announceAll(), delayMs).unref();
  }

  close(): void {
    this.addresses.clear();
    this.socket.close();
  }

  private announceAll(): void {
    for (const [address, state] of this.addresses) if (state === "ours") this.ask(address, address);
  }

  private probe(address: Address): void {
    this.addresses.set(address, "probing");
    this.ask("0.0.0.0" as Address, address);
    setTimeout(() => this.adopt(address), probeMs).unref();
  }

  /** In a pair, the claim may be the partner's, which is about to yield. Only a host still answers a while later. */
  private onClaimed(address: Address): void {
    if (this.isActive === undefined || this.addresses.get(address) === "probing") {
      this.addresses.set(address, "taken");
      return this.onTaken(address);
    }
    if (this.disputed.has(address)) return;
    this.disputed.add(address);
    setTimeout(() => {
      this.disputed.delete(address);
      if (this.addresses.get(address) === "ours") this.probe(address);
    }, settlingMs).unref();
  }

  /** The announcement corrects neighbours that have an earlier pod's MAC address. */
  private adopt(address: Address): void {
    if (this.addresses.get(address) !== "probing") return;
    this.addresses.set(address, "ours");
    this.ask(address, address);
  }

  private ask(address: Address, target: Address): void {
    if (this.isActive === false) return;
    const { index, mac } = this.device;
    ignoringErrno(() => this.socket.send(arpRequest({ address, mac }, target), broadcastOn(index)));
  }

  private hear(packet: Buffer): void {
    if (packet.length < packetBytes || this.isActive === false) return;
    const { index, mac } = this.device;
    const senderMac = packet.subarray(offsets.senderMac, offsets.sender);
    const sender = fromBytes(packet.subarray(offsets.sender, offsets.targetMac));
    const target = fromBytes(packet.subarray(offsets.target, packetBytes));
    if (senderMac.toString("hex") === mac) return;
    if ((this.addresses.get(sender) ?? "taken") !== "taken") this.onClaimed(sender);
    if (packet[offsets.operation] !== operations.request || this.addresses.get(target) !== "ours") return;
    const reply = arpRequest({ address: target, mac }, sender);
    reply[offsets.operation] = operations.reply;
    reply.set([...senderMac, ...toBytes(sender)], offsets.targetMac);
    ignoringErrno(() => this.socket.send(reply, linkAddress(index, ethernetTypeArp, senderMac)));
  }
}
