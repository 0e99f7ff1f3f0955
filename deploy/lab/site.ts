import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import type { Status } from "../../gateway/status/types.ts";
import { slicegate } from "./cli.ts";
import { beacon, Uplink } from "./internet.ts";
import type { Host } from "./lab.ts";
import type { Program } from "./program.ts";
import { getJson, relayRest } from "./rest-relay.ts";
import { until } from "./until.ts";

/** A host behind the gateway. */
export interface Endpoint {
  host: Host;
  address: string;
}

export interface SiteShape {
  /** How many WANs: net1, net2, then net4 and up. With none, eth0 leads to the internet. */
  wans?: number;
  /** Gives the WANs and the LAN IPv6 as well. */
  ipv6?: boolean;
}

const wanBlocks = [
  ["192.0.2", 0],
  ["198.51.100", 0],
  ["203.0.113", 64],
  ["203.0.113", 160],
] as const;

/** Replaces a file atomically, so that the daemon never reads half of it. */
export function writeWhole(file: string, text: string): void {
  writeFileSync(`${file}.new`, text);
  renameSync(`${file}.new`, file);
}

/**
 * The annotations in the format of the kubelet's Downward API file. For the plain ASCII that the lab writes, Go quotes
 * as JSON does.
 */
export function downwardApi(annotations: Record<string, unknown>): string {
  return Object.entries(annotations)
    .map(([key, value]) => `${key}=${JSON.stringify(JSON.stringify(value, undefined, 1))}`)
    .join("\n");
}

/** A gateway pod as a CNI would leave it, with what surrounds it: WANs, a node, an app in the slice and a LAN host. */
export class Site {
  readonly folder: string;
  readonly files: { settings: string; annotations: string; mwan3: string; resources: string; state: string };
  daemon: Program | undefined;
  private relay: Promise<string> | undefined;

  private constructor(
    readonly name: string,
    readonly pod: Host,
    readonly uplinks: Uplink[],
    readonly app: Endpoint,
    readonly lan: Endpoint,
    readonly node: Endpoint,
    /** The pod's own, on eth0, net0 and net3. */
    readonly addresses: { cluster: string; slice: string; lan: string },
  ) {
    this.folder = join(pod.lab.folder, pod.name);
    this.files = {
      settings: join(this.folder, "settings.yaml"),
      annotations: join(this.folder, "annotations"),
      mwan3: join(this.folder, "mwan3"),
      resources: join(pod.lab.folder, "resources", name),
      state: join(this.folder, "state"),
    };
    for (const folder of [this.folder, this.files.resources]) mkdirSync(folder, { recursive: true });
    writeWhole(this.files.mwan3, "");
  }

  /**
   * Builds a site's hosts, links and input files, and does not start its daemon. `index` picks its /20 of the slice
   * 10.1.0.0/16. Its app lies beyond the first /24 of that.
   */
  static async build(
    internet: Host,
    name: string,
    index: number,
    { wans = 2, ipv6 = false }: SiteShape = {},
  ): Promise<Site> {
    const { lab } = internet;
    const [pod, node, app, lan] = await Promise.all([
      lab.host(name),
      lab.host(`${name}-node`),
      lab.host(`${name}-app`),
      lab.host(`${name}-lan`),
    ]);
    const [block, first] = wanBlocks[index] ?? wanBlocks[0];
    const uplinks = Array.from({ length: Math.max(1, wans) }, (_, number) => {
      const device = wans === 0 ? "eth0" : `net${number < 2 ? number + 1 : number + 2}`;
      const ipv4 = first + 8 * number;
      const prefix6 = `2001:db8:${index + 1}:${number + 1}:`;
      const pair6 = { address: `${prefix6}:2`, nextHop: `${prefix6}:1` };
      return new Uplink(internet, device, `${name}-${device}`, `${block}.${ipv4 + 2}`, `${block}.${ipv4 + 1}`, pair6);
    });
    const own = { cluster: `10.244.${index}.2`, slice: `10.1.${16 * index}.1`, lan: `192.168.${10 + index}.1` };
    const site = new Site(
      name,
      pod,
      uplinks,
      { host: app, address: `10.1.${16 * index + 9}.10` },
      { host: lan, address: `192.168.${10 + index}.10` },
      { host: node, address: `10.244.${index}.1` },
      own,
    );

    const behind = (device: string, via: string, length: number, { host, address }: Endpoint): Promise<void> =>
      lab.link(
        { host: pod, device, addresses: [`${via}/${length}`] },
        { host, device: "eth0", addresses: [`${address}/${length}`], via },
      );
    await Promise.all([
      ...uplinks.map((uplink) => site.connect(uplink, ipv6)),
      behind("net0", own.slice, 20, site.app),
      behind("net3", own.lan, 24, site.lan),
      wans > 0 && behind("eth0", own.cluster, 24, site.node),
    ]);
    await pod.ip(`route add default via ${wans > 0 ? site.node.address : site.wan("eth0").nextHop}`);
    if (ipv6) {
      await pod.ip(`address add fd00:${index + 1}::1/64 dev net3`);
      await lan.ip(`address add fd00:${index + 1}::10/64 dev eth0`, `route add ::/0 via fd00:${index + 1}::1`);
    }

    const annotated = wans > 0 ? uplinks : [];
    site.annotate([
      { name: "red", interface: "net0", ipAddress: own.slice },
      ...annotated.map(({ device, address, nextHop }) => ({
        name: `provider-${device}`,
        interface: device,
        ipAddress: address,
        gwipaddress: nextHop,
      })),
      { name: "office", interface: "net3", ipAddress: own.lan },
    ]);
    const options = { uploadKbps: 100_000, track: { targets: [beacon.ipv4] } };
    site.configure(wans > 0 ? { wans: Object.fromEntries(annotated.map(({ device }) => [device, options])) } : {});
    return site;
  }

  /** A second gateway of this site, with the same resources and nothing else in its files. It has no links yet. */
  twinOn(pod: Host): Site {
    return new Site(this.name, pod, this.uplinks, this.app, this.lan, this.node, this.addresses);
  }

  async connect(
    { internet, device, providerDevice, address, nextHop, ipv6: six }: Uplink,
    ipv6: boolean = false,
  ): Promise<void> {
    await this.pod.lab.link(
      { host: this.pod, device, addresses: [`${address}/29`, ...(ipv6 ? [`${six.address}/64`] : [])] },
      { host: internet, device: providerDevice, addresses: [`${nextHop}/29`, `${six.nextHop}/64`] },
    );
    // A veth would carry a batch of datagrams as one packet, which no wire does.
    await this.pod.run("ethtool", "--features", device, "tx-udp-segmentation", "off");
  }

  wan(device: string): Uplink {
    const uplink = this.uplinks.find((candidate) => candidate.device === device);
    if (!uplink) throw new Error(`${this.name} has no WAN ${device}`);
    return uplink;
  }

  annotate(interfaces: object[]): void {
    const nfn = { type: "ovn4nfv", interface: interfaces };
    writeWhole(this.files.annotations, downwardApi({ "k8s.plugin.opnfv.org/nfn-network": nfn }));
  }

  configure(settings: object): void {
    writeWhole(this.files.settings, stringify(settings, { aliasDuplicateObjects: false }));
  }

  get inputFlags(): string[] {
    const { settings, annotations, mwan3, resources } = this.files;
    return [
      "--config",
      settings,
      "--annotations",
      annotations,
      "--mwan3",
      mwan3,
      "--resources",
      resources,
      "--cluster",
      this.name,
    ];
  }

  /** Starts the daemon and waits for nothing. `wrapper` is a command to run it under. */
  launch(flags: readonly string[] = [], wrapper: readonly string[] = []): Program {
    this.daemon = this.pod.start([
      ...wrapper,
      ...slicegate("run", ...this.inputFlags, "--state-dir", this.files.state, ...flags),
    ]);
    return this.daemon;
  }

  /** Starts the daemon and waits until it is ready, and has ended a pass. */
  async start(flags: readonly string[] = [], wrapper: readonly string[] = []): Promise<Program> {
    const daemon = this.launch(flags, wrapper);
    await daemon.prints(/"started"/);
    await this.until("it is ready", ({ ready, kernel }) => ready && kernel.passes > 0);
    return daemon;
  }

  cli(...args: string[]): Program {
    return this.pod.start(slicegate(...args));
  }

  /** A unix socket that leads to the daemon's REST port. */
  restSocket(): Promise<string> {
    this.relay ??= relayRest(this.pod, join(this.folder, "rest"));
    return this.relay;
  }

  async get<Answer>(path: string): Promise<Answer> {
    return (await getJson(await this.restSocket(), path)) as Answer;
  }

  status(): Promise<Status> {
    return this.get("/v1/status");
  }

  /**
   * Polls the daemon until `holds` is true of its status, and returns that. At the deadline, throws with the last
   * status and the end of the log.
   */
  async until(what: string, holds: (status: Status) => unknown, deadlineMs?: number): Promise<Status> {
    return until(
      `${this.pod.name} to say that ${what}`,
      async () => {
        const status = await this.status();
        if (holds(status)) return status;
        throw new Error(
          `its status is ${JSON.stringify(status)}\nand its log ends:\n${this.daemon?.output.slice(-3000) ?? ""}`,
        );
      },
      deadlineMs,
    );
  }

  untilGatewaysUp(): Promise<Status> {
    return this.until(
      "its gateways are up",
      ({ gateways }) => gateways.length > 0 && gateways.every(({ state }) => state === "up"),
    );
  }
}

/** The WAN that new connections take. */
export function activeWan({ interfaces }: Status): string | undefined {
  return interfaces.find(({ active }) => active)?.name;
}
