import type { Host, Lab } from "./lab.ts";

/** Addresses of the lab's internet itself: something beyond every WAN's next hop to probe and to connect to. */
export const beacon = { ipv4: "203.0.113.1", ipv6: "2001:db8:ffff::1" } as const;

/** The router that every site's WANs lead to. All of its addresses are from the ranges kept for documentation. */
export async function buildInternet(lab: Lab): Promise<Host> {
  const internet = await lab.host("internet");
  await Promise.all([
    internet.sysctl({ "net/ipv4/ip_forward": 1, "net/ipv6/conf/all/forwarding": 1 }),
    internet.ip(`address add ${beacon.ipv4}/32 dev lo`, `address add ${beacon.ipv6}/128 dev lo`),
    internet.nft(`table inet faults {
      set cut { type ifname; }
      chain arriving { type filter hook prerouting priority 0; iifname @cut drop; }
      chain leaving { type filter hook postrouting priority 0; oifname @cut drop; }
    }`),
  ]);
  return internet;
}

/** A site's WAN, as its provider sees it. */
export class Uplink {
  constructor(
    readonly internet: Host,
    /** At the site, and at the provider. */
    readonly device: string,
    readonly providerDevice: string,
    readonly address: string,
    readonly nextHop: string,
    readonly ipv6: { address: string; nextHop: string },
  ) {}

  /** The carrier stays, and nothing gets through in either direction. */
  dropSilently(): Promise<void> {
    return this.internet.nft(`add element inet faults cut { "${this.providerDevice}" }`);
  }

  loseCarrier(): Promise<void> {
    return this.internet.ip(`link set dev ${this.providerDevice} down`);
  }

  async restore(): Promise<void> {
    const element = `element inet faults cut { "${this.providerDevice}" }`;
    await this.internet.nft(`add ${element}`, `delete ${element}`);
    await this.internet.ip(
      `link set dev ${this.providerDevice} up`,
      `address replace ${this.ipv6.nextHop}/64 dev ${this.providerDevice}`,
    );
  }
}
