import { unlessRefused } from "../../../native/errors/failure.ts";
import type { Address } from "../../../native/net/address.ts";
import { prefixesOf, type Device } from "../../../native/net/network.ts";
import { ProxyArp } from "../../../native/sockets/proxy-arp.ts";
import { isWithin, rangeOf, toNumber } from "../../services/ranges.ts";

/** Answers ARP on each attachment for the services' addresses that lie on it, and notices if a host has one of them. */
export class Neighbours {
  /** By slice. */
  private readonly responders = new Map<string, ProxyArp>();
  /** Undefined at a site with one gateway. */
  private isActive: boolean | undefined;

  constructor(private readonly onTaken: (slice: string, address: Address) => void) {}

  get slices(): string[] {
    return [...this.responders.keys()];
  }

  /** `device` is the slice's attachment, if it has one. */
  follow(slice: string, device: Device | undefined, addresses: readonly Address[]): void {
    const links = prefixesOf(device, 4).map(rangeOf);
    const own = prefixesOf(device, 4).map(toNumber);
    const onLink = addresses.filter(
      (address) => isWithin(links, toNumber(address)) && !own.includes(toNumber(address)),
    );
    let responder = this.responders.get(slice);
    const isWanted = device?.carrier === true && device.mac !== "" && onLink.length > 0;
    if (responder && (!isWanted || responder.device.index !== device.index || responder.device.mac !== device.mac)) {
      responder.close();
      responder = undefined;
    }
    if (isWanted) responder ??= unlessRefused(() => new ProxyArp(device, (address) => this.onTaken(slice, address)));
    if (this.isActive !== undefined) responder?.setActive(this.isActive);
    responder?.follow(new Set(onLink));
    if (responder) this.responders.set(slice, responder);
    else this.responders.delete(slice);
  }

  setActive(isActive: boolean): void {
    this.isActive = isActive;
    for (const responder of this.responders.values()) responder.setActive(isActive);
  }

  stop(): void {
    for (const responder of this.responders.values()) responder.close();
    this.responders.clear();
  }
}
