// When heartbeats are sent on each link, and to whom. It does no I/O.
import type { DeviceName } from "../../native/net/device-name.ts";
import type { HaRole } from "./election.ts";
import type { MemberInput, UdpLink } from "./model.ts";
import { heardLinks, type Partner } from "./partners.ts";
import { ticksIn } from "./ticks.ts";

export const broadcastMac = "ffffffffffff";
/** How often a link is tried on which no partner is heard. */
const searchTicks = { usual: ticksIn(200), metered: ticksIn(10_000) } as const;
/** A partner that has been silent for longer is also called on the metered WANs. */
const doubtTicks = 2;

export function deviceLink(name: DeviceName): string {
  return `device ${name}`;
}

export function udpLink({ address, port }: Pick<UdpLink, "address" | "port">): string {
  return `udp ${address} ${port}`;
}

export interface Destination {
  link: string;
  /** An IP or a MAC address. */
  to: string;
}

/** Chooses the destinations of each heartbeat. */
export class Destinations {
  /** By link, the addresses that partners were last heard from. One that restarts listens there, and may not know ours. */
  private readonly known = new Map<string, string[]>();

  /** With no `tick`, the heartbeat has news, and goes out on every link that costs nothing. */
  of({ udpLinks, networks }: MemberInput, role: HaRole, partners: readonly Partner[], tick?: number): Destination[] {
    const heard = partners.flatMap((partner) => heardLinks(partner));
    const heardOn = (link: string): string[] => heard.flatMap((one) => (one.link === link ? one.from : []));
    const isDue = (ticks: number): boolean => (tick ?? 0) % ticks === 0;
    const devices = networks.filter(({ role, mac, carrier }) => role !== "none" && mac !== "" && carrier);
    const metered = devices.flatMap(({ name, isMetered }) => (isMetered ? deviceLink(name) : []));
    const isInDoubt = partners.some((one) => heardLinks(one, doubtTicks).every(({ link }) => metered.includes(link)));
    // A standby that calls on a metered WAN no longer hears us elsewhere, and is about to take over.
    const isCalled = (one: Partner): boolean =>
      role === "active" && !one.latest.isActive && heardLinks(one, 1).some(({ link }) => metered.includes(link));

    const byUdp = udpLinks.flatMap((one) => {
      const link = udpLink(one);
      if (heardOn(link).length > 0) this.known.set(link, heardOn(link));
      const others = isDue(searchTicks.usual) ? [...one.peers, ...(this.known.get(link) ?? [])] : [];
      return [...new Set([...heardOn(link), ...others])].map((to) => ({ link, to }));
    });
    const byEthernet = devices.flatMap(({ name, isMetered }) => {
      const link = deviceLink(name);
      const isSearching = partners.length === 0 && tick !== undefined && isDue(searchTicks.metered);
      if (isMetered && !isInDoubt && !isSearching && !partners.some(isCalled)) return [];
      const lacksOne = heardOn(link).length < Math.max(1, partners.length);
      const broadcasts = lacksOne && (isMetered || isDue(searchTicks.usual));
      return (broadcasts ? [broadcastMac] : heardOn(link)).map((to) => ({ link, to }));
    });
    return [...byUdp, ...byEthernet];
  }
}
