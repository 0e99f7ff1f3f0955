// The election's sockets: UDP between the two gateways' own addresses, and Ethernet frames and ARP on each network.
import { createSocket, type Socket } from "node:dgram";
import type { RawSocket } from "../../../native/addon/load.ts";
import { KernelError, reasonOf } from "../../../native/errors/failure.ts";
import { familyOf, parseAddress, type Address } from "../../../native/net/address.ts";
import { AF_PACKET, ArpSocket, linkAddress } from "../../../native/sockets/arp.ts";
import { drainSocket, ignoringErrno, openBound, socketTypes, type Binding } from "../../../native/sockets/binding.ts";
import { classIds } from "../../../tc/tree.ts";
import type { HaNetwork } from "../fitness.ts";
import { deviceLink, udpLink, type Destination } from "../links.ts";
import type { MemberInput, UdpLink } from "../model.ts";

/** IEEE 802's first EtherType for local use. Frames need no address, so a standby can send them where it has none. */
const etherType = Buffer.from("88b5", "hex");
const header = { source: 6, type: 12, bytes: 14 } as const;

type Listener = (link: string, from: string, bytes: Buffer) => void;

interface Link {
  /** What it was opened for. It is opened anew when this changes. */
  identity: string;
  failure?: string;
  send(to: string, bytes: Buffer): void;
  close(): void;
}

class EthernetLink implements Link {
  private readonly socket: RawSocket;
  private readonly binding: Binding;
  private readonly address: Buffer;
  private arp: ArpSocket | undefined;
  private readonly questions = new Map<Address, () => void>();

  /** Throws a KernelError if the socket cannot be opened. */
  constructor(
    readonly identity: string,
    { name: device, index: deviceIndex, mac }: HaNetwork,
    listener: Listener,
  ) {
    const source = { address: "0.0.0.0" as Address, mac };
    const buffer = Buffer.alloc(512);
    this.binding = { family: 4, device, deviceIndex, priority: classIds.fast, source };
    this.address = linkAddress(deviceIndex, etherType);
    const onFrame = (frame: Buffer): void =>
      listener(deviceLink(device), frame.toString("hex", header.source, header.type), frame.subarray(header.bytes));
    this.socket = openBound(this.binding, [AF_PACKET, socketTypes.raw, 0], (socket) => {
      socket.bind(this.address);
      socket.onReady("read", () => drainSocket(socket, buffer, onFrame));
    });
  }

  send(to: string, bytes: Buffer): void {
    const addresses = Buffer.from(`${to}${this.binding.source?.mac ?? ""}`, "hex");
    ignoringErrno(() => this.socket.send(Buffer.concat([addresses, etherType, bytes]), this.address));
  }

  ask(address: Address, onAnswer: () => void): void {
    this.arp ??= new ArpSocket(this.binding);
    this.questions.get(address)?.();
    this.questions.set(address, this.arp.send(address, "", onAnswer));
  }

  close(): void {
    this.socket.close();
    this.arp?.close();
  }
}

class DatagramLink implements Link {
  failure: string | undefined;
  private readonly socket: Socket;
  private isBound = false;

  constructor(
    readonly identity: string,
    private readonly link: UdpLink,
    listener: Listener,
  ) {
    const { address, port } = link;
    this.socket = createSocket(familyOf(address) === 4 ? { type: "udp4" } : { type: "udp6", ipv6Only: true })
      .on("message", (bytes, sender) => listener(udpLink(link), parseAddress(sender.address) ?? "", bytes))
      .on("error", (error) => {
        if (!this.isBound) this.failure = `listen for heartbeats on ${address}, UDP port ${port}: ${reasonOf(error)}`;
      })
      .bind(port, address, () => (this.isBound = true));
  }

  send(to: string, bytes: Buffer): void {
    if (this.isBound) this.socket.send(bytes, this.link.port, to, () => undefined);
  }

  close(): void {
    this.socket.close();
  }
}

export class HeartbeatSockets {
  private readonly links = new Map<string, Link>();
  /** By link. A failure stays until its socket has been open for one call of `follow`, as a UDP socket fails later. */
  private readonly refused = new Map<string, string>();

  constructor(private readonly listener: Listener) {}

  get failures(): string[] {
    return [...this.refused.values()];
  }

  /** Opens and closes sockets to match. Call it again now and then, to try again those that have failed. */
  follow({ udpLinks, networks }: MemberInput): void {
    const devices = networks.filter(({ role, mac }) => role !== "none" && mac !== "");
    const wanted = new Map<string, { identity: string; open(identity: string): Link }>();
    for (const link of udpLinks)
      wanted.set(udpLink(link), { identity: "", open: (identity) => new DatagramLink(identity, link, this.listener) });
    for (const network of devices)
      wanted.set(deviceLink(network.name), {
        identity: `${network.index} ${network.mac}`,
        open: (identity) => new EthernetLink(identity, network, this.listener),
      });
    this.refused.clear();
    for (const [name, link] of this.links) {
      if (link.failure && wanted.has(name)) this.refused.set(name, link.failure);
      if (!link.failure && link.identity === wanted.get(name)?.identity) continue;
      link.close();
      this.links.delete(name);
    }
    for (const [name, link] of wanted)
      try {
        if (!this.links.has(name)) this.links.set(name, link.open(link.identity));
      } catch (error) {
        if (!(error instanceof KernelError)) throw error;
        this.refused.set(name, `send heartbeats on ${name}: ${reasonOf(error)}`);
      }
  }

  send({ link, to }: Destination, bytes: Buffer): void {
    this.links.get(link)?.send(to, bytes);
  }

  askNeighbour({ name }: HaNetwork, address: Address, onAnswer: () => void): void {
    const link = this.links.get(deviceLink(name));
    try {
      if (link instanceof EthernetLink) link.ask(address, onAnswer);
    } catch (error) {
      // A shortage of sockets says nothing of the network.
      if (!(error instanceof KernelError)) throw error;
      onAnswer();
    }
  }

  close(): void {
    for (const link of this.links.values()) link.close();
    this.links.clear();
  }
}
