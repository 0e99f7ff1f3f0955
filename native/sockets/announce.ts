import { putU32 } from "netlink/dist/structs.js";
import { addon, type RawSocket } from "../addon/load.ts";
import { KernelError } from "../errors/failure.ts";
import { familyOf, hostOf, toBytes, type Address } from "../net/address.ts";
import { ownPrefixesOf, type Device } from "../net/network.ts";
import { addressFamilies } from "../netlink/socket.ts";
import { AF_PACKET, arpRequest, broadcastOn } from "./arp.ts";
import { ignoringErrno, openBound, socketAddress, socketTypes, type Binding } from "./binding.ts";

/**
 * When to send announcements. They repeat because a switch port may not forward yet, and Linux ignores updates to a
 * neighbour entry that is under a second old.
 */
export const announcementDelaysMs = [0, 250, 1250, 3000];
const IPPROTO_IPV6 = 41;
const IPPROTO_ICMPV6 = 58;
const IPV6_MULTICAST_HOPS = 18;
const allNodes = "ff02::1" as Address;
/** A neighbour advertisement with the flags Router and Override, and the head of its link-layer option. */
const advertisementHead = Buffer.from("88000000a0000000", "hex");
const macOptionHead = Buffer.from("0201", "hex");

function advertise(binding: Binding, address: Address, mac: string): void {
  const socket = openBound(binding, [addressFamilies[6], socketTypes.raw, IPPROTO_ICMPV6], (opened) =>
    opened.setOption(IPPROTO_IPV6, IPV6_MULTICAST_HOPS, putU32(255)),
  );
  const packet = Buffer.concat([advertisementHead, toBytes(address), macOptionHead, Buffer.from(mac, "hex")]);
  ignoringErrno(() => socket.send(packet, socketAddress(allNodes)));
  socket.close();
}

/** It is never bound, and so receives nothing. It stays open: closing a packet socket blocks for 10 ms or more. */
let arpSender: RawSocket | undefined;

/** Tells the neighbours that the address is on this device, by a gratuitous ARP or a neighbour advertisement. */
export function announce({ name, index, mac }: Pick<Device, "name" | "index" | "mac">, address: Address): void {
  const binding = { family: familyOf(address), device: name, deviceIndex: index, source: { address, mac } };
  try {
    if (binding.family === 6) return advertise(binding, address, mac);
    ignoringErrno(() => {
      arpSender ??= new (addon().Socket)(AF_PACKET, socketTypes.datagram, 0);
      arpSender.send(arpRequest(binding.source, address), broadcastOn(index));
    });
  } catch (error) {
    // The device has gone, and there is nothing left to announce.
    if (!(error instanceof KernelError)) throw error;
  }
}

/**
 * Announces the devices' addresses to their neighbours. A replacement pod has a new MAC address, and they would
 * otherwise use the old one for about 30 s.
 */
export class Announcer {
  private told = new Set<string>();

  follow(devices: readonly Device[]): void {
    const former = this.told;
    this.told = new Set();
    for (const device of devices.filter(({ carrier, mac }) => carrier && mac !== ""))
      for (const address of ownPrefixesOf(device).map(hostOf)) {
        const key = `${device.index} ${device.mac} ${address}`;
        this.told.add(key);
        for (const delayMs of former.has(key) ? [] : announcementDelaysMs)
          setTimeout(() => this.told.has(key) && announce(device, address), delayMs).unref();
      }
  }
}
