import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Host, Lab } from "./lab.ts";
import { until } from "./until.ts";

/** Addresses of the lab's internet itself: something beyond every WAN's next hop to probe and to connect to. */
export const beacon = { ipv4: "203.0.113.1", ipv6: "2001:db8:ffff::1" } as const;

/** The router that every site's WANs lead to. All of its addresses are from the ranges kept for documentation. */
export async function buildInternet(lab: Lab): Promise<Host> {
  const internet = await lab.host("internet");
  await Promise.all([
    internet.sysctl({ "net/ipv4/ip_forward": 1, "net/ipv6/conf/all/forwarding": 1 }),
    internet.ip(`address add ${beacon.ipv4}/32 dev lo`, `address add ${beacon.ipv6}/128 dev lo`),
    internet.nft(`table inet faults {
      set outbound { type ifname; }
      set inbound { type ifname; }
      chain arriving { type filter hook prerouting priority 0; iifname @outbound drop; }
      chain leaving { type filter hook postrouting priority 0; oifname @inbound drop; }
    }`),
  ]);
  return internet;
}

/** As the site sees them. */
const directions = ["outbound", "inbound"] as const;

/** The provider's side of a site's WAN, with methods that inject faults. */
export class Uplink {
  private delayControl: string | undefined;

  constructor(
    readonly internet: Host,
    /** The device at the site. `providerDevice` is its other end. */
    readonly device: string,
    readonly providerDevice: string,
    readonly address: string,
    readonly nextHop: string,
    readonly ipv6: { address: string; nextHop: string },
  ) {}

  /** Drops all packets while the carrier stays up: in both directions, or only in the one that is named. */
  dropSilently(only?: (typeof directions)[number]): Promise<void> {
    return this.internet.nft(...(only ? [only] : directions).map((direction) => `add ${this.element(direction)}`));
  }

  /** Drops this share of what the site sends, at random. 0 ends it. */
  lose(percent: number): Promise<void> {
    const rule = `iifname ${this.routerDevices} meta l4proto != icmpv6 numgen random mod 100 < ${percent} drop`;
    return this.setTable(
      "loss",
      percent > 0 ? `chain arriving { type filter hook prerouting priority 0; ${rule}; };` : "",
    );
  }

  /** The router drops what this nftables expression matches, of all that the site sends. "" ends it. */
  refuse(match: string): Promise<void> {
    const rule = `iifname "${this.providerDevice}" ${match} drop`;
    return this.setTable("refuse", match && `chain arriving { type filter hook prerouting priority 0; ${rule}; };`);
  }

  /** Drops IP packets that are longer, both ways, and sends no ICMP error. */
  narrow(bytes: number): Promise<void> {
    const rules = ["iifname", "oifname"].map((side) => `${side} "${this.providerDevice}" meta length > ${bytes} drop;`);
    return this.setTable("narrow", `chain passing { type filter hook forward priority 0; ${rules.join(" ")} };`);
  }

  /** Puts the site behind its provider's NAT: it is seen from another address and port, and cannot be dialled. */
  translate(seenAs: string): Promise<void> {
    const name = `"${this.providerDevice}"`;
    return this.setTable(
      "nat",
      `chain out { type nat hook postrouting priority 100; iifname ${name} snat ip to ${seenAs} fully-random; };
       chain in { type filter hook forward priority 0; oifname ${name} ct state new drop; };`,
    );
  }

  /** Adds a slow line with a long queue in one direction, like a modem's. Call `delay` first. */
  async queue(direction: (typeof directions)[number], rateKbps: number, queueMs: number): Promise<void> {
    const device = direction === "outbound" ? `a${this.providerDevice}` : this.providerDevice;
    const shape = ["rate", `${rateKbps}kbit`, "burst", "10kb", "latency", `${queueMs}ms`];
    await this.internet.run("tc", "qdisc", "replace", "dev", device, "root", "tbf", ...shape);
  }

  /** Loses this share of the frames each way, in bursts of this mean length. It needs `delay` first. */
  async loseInBursts(percent: number, burstFrames: number): Promise<void> {
    await this.tuneDelayLine(`loss ${percent}`);
    await this.tuneDelayLine(`lostburst ${burstFrames}`);
  }

  /**
   * Sets what is added to the IPv4 round trip, give or take `jitterMs`. It is done in user space, as a kernel may lack
   * netem.
   */
  async delay(roundTripMs: number, jitterMs: number = 0): Promise<void> {
    const { internet, providerDevice } = this;
    const eachWay = `${roundTripMs / 2}${jitterMs > 0 ? `+${jitterMs / 2}` : ""}`;
    if (this.delayControl) return this.tuneDelayLine(`delay ${eachWay}`);
    const near = `a${providerDevice}`;
    const far = `b${providerDevice}`;
    const bridge = `c${providerDevice}`;
    const hub = join(internet.lab.folder, near);
    await internet.ip(
      ...[near, far].map((tap) => `tuntap add dev ${tap} mode tap`),
      `link add ${bridge} type bridge`,
      ...[providerDevice, near].map((port) => `link set ${port} master ${bridge}`),
      `address flush dev ${providerDevice}`,
      `address add ${this.nextHop}/29 dev ${far}`,
      ...[near, far, bridge].map((device) => `link set ${device} up`),
    );
    // The bridge must not answer for the addresses beyond the delay.
    await internet.sysctl({ [`net/ipv4/conf/${bridge}/arp_ignore`]: 8 });
    // Both programs end with their standard input.
    internet.start(["sh", "-c", `sleep infinity | vde_switch --hub --tap ${near} --sock "$0"`, hub]);
    await until("the hub", () => existsSync(join(hub, "ctl")));
    this.delayControl = `${hub}.control`;
    const line = `wirefilter -v "$0":tap://${far} -d ${eachWay} -M "$1"`;
    internet.start(["sh", "-c", `sleep infinity | ${line}`, hub, this.delayControl]);
    await until("the delay line", async () => (await internet.run("ip", "link", "show", far)).includes("LOWER_UP"));
  }

  loseCarrier(): Promise<void> {
    return this.internet.ip(`link set dev ${this.providerDevice} down`);
  }

  /** Undoes `dropSilently` and `loseCarrier`, and no other fault. */
  async restore(): Promise<void> {
    const elements = directions.map((direction) => this.element(direction));
    await this.internet.nft(...elements.flatMap((element) => [`add ${element}`, `delete ${element}`]));
    await this.internet.ip(
      `link set dev ${this.providerDevice} up`,
      `address replace ${this.ipv6.nextHop}/64 dev ${this.providerDevice}`,
    );
  }

  private async tuneDelayLine(command: string): Promise<void> {
    const control = ["socat", "-", `UNIX-CONNECT:${this.delayControl ?? ""}`];
    await this.internet.start(control, { input: `${command}\nlogout\n` }).prints(/1000 Success/);
  }

  private element(direction: (typeof directions)[number]): string {
    return `element inet faults ${direction} ${this.routerDevices}`;
  }

  /** As an nftables set. With a delay, the router is on the far end of the delay line. */
  private get routerDevices(): string {
    return `{ "${this.providerDevice}", "b${this.providerDevice}" }`;
  }

  private setTable(purpose: string, chains: string): Promise<void> {
    const table = `inet ${purpose}_${this.providerDevice.replaceAll("-", "_")}`;
    return this.internet.nft(`add table ${table}`, `delete table ${table}`, `table ${table} { ${chains} }`);
  }
}
