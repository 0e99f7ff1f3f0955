import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import type { Status } from "../../gateway/status/types.ts";
import type { Host } from "./lab.ts";
import type { Site } from "./site.ts";

export interface TwinsShape {
  /** Each gateway has an address of its own on every network, beside the shared one. */
  ownAddresses?: boolean;
  /** The WANs that have only those, as with DHCP. */
  unsharedWans?: string[];
}

/** One of a site's networks: a device of both gateways, and its shared address. */
interface Segment {
  device: string;
  address: string;
  length: number;
}

/** The network that only the two gateways are on. */
const linkDevice = "ha0";

/** Returns the host's devices with their IPv4 addresses, but for loopback and the cluster network. */
async function segmentsOf(host: Host): Promise<Segment[]> {
  const listing = await host.run("ip", "-4", "-oneline", "address");
  return [...listing.matchAll(/^\d+: (?!lo |eth0 )(\S+) +inet ([\d.]+)\/(\d+)/gm)].map(
    ([, device = "", address = "", length]) => ({ device, address, length: Number(length) }),
  );
}

function nextAddress(address: string, step: number): string {
  return address.replace(/\d+$/, (last) => String(Number(last) + step));
}

/** A site with two gateways. Each of its networks is a bridge in `switches`, which is where faults are made. */
export class Twins {
  readonly keyFile: string;
  /** Those that the site had with one gateway. */
  private readonly siteSettings: object;

  private constructor(
    readonly gateways: readonly [Site, Site],
    readonly switches: Host,
    private readonly segments: readonly Segment[],
    private readonly shape: TwinsShape,
  ) {
    this.siteSettings = parse(readFileSync(gateways[0].files.settings, "utf8")) as object;
    this.keyFile = join(gateways[0].folder, "ha.key");
    writeFileSync(this.keyFile, `${randomBytes(32).toString("base64")}\n`);
  }

  /**
   * Gives a site whose daemon has not started a second gateway. The site's addresses become the shared ones, and it is
   * itself the first gateway.
   */
  static async build(site: Site, shape: TwinsShape = {}): Promise<Twins> {
    const { lab } = site.pod;
    const [switches, pod] = await Promise.all([lab.host(`${site.name}-switches`), lab.host(`${site.name}-2`)]);
    const segments = await segmentsOf(site.pod);
    const twins = new Twins([site, site.twinOn(pod)], switches, segments, shape);
    await twins.wire();
    for (const gateway of twins.gateways) {
      gateway.annotate([
        { name: "red", interface: "net0" },
        ...site.uplinks.map(({ device, nextHop }) => ({
          name: `provider-${device}`,
          interface: device,
          gwipaddress: nextHop,
        })),
        { name: "office", interface: "net3" },
      ]);
    }
    twins.configure();
    return twins;
  }

  /** The settings of one gateway, with these on top. */
  settingsOf(gateway: Site, more: object = {}, ha: object = {}): object {
    const place = this.gateways.indexOf(gateway);
    const shared = this.segments.filter(({ device }) => !this.shape.unsharedWans?.includes(device));
    return {
      ...this.siteSettings,
      ha: {
        address: `192.168.99.${1 + place}`,
        peer: `192.168.99.${2 - place}`,
        keyFile: this.keyFile,
        addresses: Object.fromEntries(shared.map(({ device, address, length }) => [device, `${address}/${length}`])),
        ...ha,
      },
      ...more,
    };
  }

  configure(more: object = {}, ha: object = {}): void {
    for (const gateway of this.gateways) gateway.configure(this.settingsOf(gateway, more, ha));
  }

  otherThan(gateway: Site): Site {
    return this.gateways[gateway === this.gateways[0] ? 1 : 0];
  }

  /** Starts the first gateway and then the second, and resolves when that is a ready standby. */
  async start(flags: readonly string[] = []): Promise<void> {
    for (const gateway of this.gateways) await gateway.start(flags);
    await this.untilSettled();
  }

  /** Resolves to the active gateway, once there is exactly one and the other is ready to take over. */
  async untilSettled(): Promise<Site> {
    const isSettled = ({ ha }: Status): boolean => ha?.standbyReady === true && ha.role !== ha.partner?.role;
    const [first] = await Promise.all(this.gateways.map((one) => one.until("a standby is ready", isSettled)));
    return this.gateways[first?.ha?.role === "active" ? 0 : 1];
  }

  /** Takes the carrier from these devices of a gateway, or from all. */
  cut(gateway: Site, devices: readonly string[] = this.devices): Promise<void> {
    return this.switches.ip(...devices.map((device) => `link set ${this.portOf(gateway, device)} down`));
  }

  /** The same, but the carrier stays. */
  cutSilently(gateway: Site, devices: readonly string[] = this.devices): Promise<void> {
    return this.switches.ip(...devices.map((device) => `link set ${this.portOf(gateway, device)} nomaster`));
  }

  /** Both gateways reach all else, but not each other. */
  partition(): Promise<void> {
    return this.switches.ip(...this.ports.map(({ port }) => `link set ${port} type bridge_slave isolated on`));
  }

  /** Undoes all three. */
  restore(): Promise<void> {
    return this.switches.ip(
      ...this.ports.flatMap(({ port, device }) => [
        `link set ${port} master br-${device} up`,
        `link set ${port} type bridge_slave isolated off`,
      ]),
    );
  }

  private get devices(): string[] {
    return [...this.segments.map(({ device }) => device), linkDevice];
  }

  private get ports(): { port: string; device: string }[] {
    return this.gateways.flatMap((gateway) =>
      this.devices.map((device) => ({ port: this.portOf(gateway, device), device })),
    );
  }

  private portOf(gateway: Site, device: string): string {
    return `gw${this.gateways.indexOf(gateway) + 1}-${device}`;
  }

  /** Moves the first gateway's end of each link into a bridge, and joins both gateways to that. */
  private async wire(): Promise<void> {
    const { switches, segments, gateways, shape } = this;
    const [site] = gateways;
    await site.pod.ip(...segments.map(({ device }) => `link set ${device} netns ${switches.pid}`));
    // The bridges must only switch: no host of the lab may learn their addresses, nor have its frames filtered.
    await switches.sysctl({ "net/ipv6/conf/all/disable_ipv6": 1, "net/ipv6/conf/default/disable_ipv6": 1 });
    await switches.run("sh", "-c", "for one in /proc/sys/net/bridge/bridge-nf-call-*; do echo 0 >$one; done; true");
    await switches.ip(
      ...this.devices.map((device) => `link add br-${device} up type bridge`),
      ...segments.map(({ device }) => `link set ${device} master br-${device} up`),
    );
    await Promise.all(
      gateways.flatMap((gateway, place) => {
        const ownOn = ({ device, address, length }: Segment): string[] =>
          (shape.ownAddresses ?? shape.unsharedWans?.includes(device))
            ? [`${nextAddress(address, 1 + place)}/${length}`]
            : [];
        const ends = [
          ...segments.map((segment) => ({ device: segment.device, addresses: ownOn(segment) })),
          { device: linkDevice, addresses: [`192.168.99.${1 + place}/24`] },
        ];
        return ends.map(async (end) => {
          const port = { host: switches, device: this.portOf(gateway, end.device) };
          await site.pod.lab.link({ host: gateway.pod, ...end }, port);
        });
      }),
    );
    await this.restore();
  }
}
