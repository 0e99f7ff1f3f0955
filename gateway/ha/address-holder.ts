import { familyOf, hostOf, type Address, type Prefix } from "../../native/net/address.ts";
import type { HaNetwork } from "./fitness.ts";
import { silenceTicks, ticksIn } from "./ticks.ts";

/**
 * How long the kernel keeps an address that is not renewed. The short time frees it when this daemon is killed or frozen
 * and a standby takes over. The long one lets a gateway that is alone forward through a restart.
 */
export const leaseSeconds = { withStandby: 2, alone: 10, forGood: 0xffff_ffff } as const;
const renewalTicks = ticksIn(500);
/** Announcements repeat, as a switch port may not forward yet, and a killed daemon's kernel answers until its lease ends. */
const announcementTicks = [0, 50, 250, 1000, 2000, 3000, 4000].map(ticksIn);

export interface AddressPorts {
  /** Adds the address or renews it. Returns why the kernel has refused, if it has. */
  lease(network: HaNetwork, prefix: Prefix, seconds: number): string | undefined;
  remove(network: HaNetwork, prefix: Prefix): void;
  announce(network: HaNetwork, address: Address): void;
}

interface Lease {
  network: HaNetwork;
  prefix: Prefix;
  seconds: number;
  ageTicks: number;
  failure?: string;
}

export interface Holding {
  /** `wans` is only their IPv4 addresses, which the tunnels need. */
  scope: "all" | "wans" | "none";
  seconds: number;
  mayAnnounce: boolean;
}

/** Keeps the shared addresses on their devices, or off them, and announces them. */
export class AddressHolder {
  private readonly leases = new Map<string, Lease>();
  private announcingTicks = Infinity;
  private mayAnnounce = false;

  constructor(private readonly ports: AddressPorts) {}

  get failures(): string[] {
    return [...this.leases.values()].flatMap(({ failure }) => failure ?? []);
  }

  /** Adds what is missing and removes what is no longer wanted. A device that has got its carrier back is announced. */
  follow(networks: readonly HaNetwork[], { scope, seconds, mayAnnounce }: Holding): void {
    const unwanted = new Map(this.leases);
    let hasNews = mayAnnounce && !this.mayAnnounce;
    let hasReturned = false;
    this.mayAnnounce = mayAnnounce;
    for (const network of networks.filter(({ index }) => index > 0))
      for (const { prefix } of network.shared) {
        if (scope === "none" || (scope === "wans" && (network.role !== "wan" || familyOf(prefix) === 6))) continue;
        const key = `${network.index} ${prefix}`;
        const former = this.leases.get(key);
        unwanted.delete(key);
        hasNews ||= former?.network.mac !== network.mac;
        hasReturned ||= network.carrier && former?.network.carrier === false;
        const lease = { ageTicks: 0, ...former, network, prefix, seconds };
        this.leases.set(key, lease);
        if (former?.seconds !== seconds) this.renew(lease);
      }
    for (const [key, { network, prefix }] of unwanted) {
      this.leases.delete(key);
      this.ports.remove(network, prefix);
    }
    if (hasNews) this.announce();
    // Another may have taken over meanwhile, and must be heard first.
    else if (hasReturned) this.announcingTicks = -silenceTicks;
  }

  /** Removes the shared addresses that are on their devices, and that this run has not put there. */
  removeLeftovers(networks: readonly HaNetwork[]): void {
    for (const network of networks)
      for (const { prefix, isPresent } of network.shared)
        if (isPresent && !this.leases.has(`${network.index} ${prefix}`)) this.ports.remove(network, prefix);
  }

  tick(): void {
    for (const lease of this.leases.values()) if (++lease.ageTicks >= renewalTicks) this.renew(lease);
    if (announcementTicks.includes(++this.announcingTicks)) this.announceOnce();
  }

  /** Renews every lease now, as after a stall that they may not have outlived. */
  renewAll(seconds?: number): void {
    for (const lease of this.leases.values()) this.renew(Object.assign(lease, { seconds: seconds ?? lease.seconds }));
  }

  /** Announces now, and a few more times. */
  announce(): void {
    this.announcingTicks = 0;
    this.announceOnce();
  }

  announceOnce(): void {
    if (!this.mayAnnounce) return;
    for (const { network, prefix } of this.leases.values())
      if (network.carrier && network.mac !== "") this.ports.announce(network, hostOf(prefix));
  }

  private renew(lease: Lease): void {
    lease.ageTicks = 0;
    lease.failure = this.ports.lease(lease.network, lease.prefix, lease.seconds);
  }
}
