import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Program, type ProgramOptions } from "./program.ts";

/** Set in each new namespace, which would otherwise inherit some of them from this machine. */
const startingSysctls = {
  "net/ipv4/ip_forward": 0,
  "net/ipv4/conf/all/rp_filter": 0,
  "net/ipv4/conf/default/rp_filter": 0,
  "net/ipv4/icmp_ratelimit": 0,
  "net/ipv6/conf/default/accept_dad": 0,
};

function sysctlScript(settings: Record<string, number>): string {
  return Object.entries(settings)
    .map(([name, value]) => `echo ${value} > /proc/sys/${name}`)
    .join("\n");
}

/** One network namespace. It has no name on this machine, and lasts as long as its processes do. */
export class Host {
  constructor(
    readonly lab: Lab,
    readonly name: string,
    /** Of the process that holds the namespace. */
    readonly pid: number,
  ) {}

  get enter(): string[] {
    return ["nsenter", `--net=/proc/${this.pid}/ns/net`];
  }

  start(command: readonly string[], options?: ProgramOptions): Program {
    // The lab has no use for this machine's extra CA certificates, and Node would read them all at each start.
    const env = { NODE_EXTRA_CA_CERTS: undefined, ...options?.env };
    return this.lab.start([...this.enter, ...command], { ...options, env });
  }

  /** Runs a command to its end, and throws if it fails. */
  run(...command: string[]): Promise<string> {
    return this.start(command).succeeds();
  }

  async ip(...lines: string[]): Promise<void> {
    await this.start(["ip", "-batch", "-"], { input: `${lines.join("\n")}\n` }).succeeds();
  }

  async nft(...lines: string[]): Promise<void> {
    await this.run("nft", lines.join("\n"));
  }

  async sysctl(settings: Record<string, number>): Promise<void> {
    await this.run("sh", "-ec", sysctlScript(settings));
  }
}

export interface LinkEnd {
  host: Host;
  device: string;
  addresses?: string[];
  /** The next hop of a default route by this end. */
  via?: string;
}

/** Hosts and the links between them. Nothing here is joined to this machine's own network. */
export class Lab {
  readonly folder = mkdtempSync(join(tmpdir(), "slicegate-lab-"));
  readonly hosts: Host[] = [];
  private readonly programs = new Set<Program>();
  private closed = false;
  private nextIndex = 1000;
  private readonly sweep = (): void => {
    for (const program of this.programs) program.killWithChildren();
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 3 });
  };

  constructor() {
    process.on("exit", this.sweep);
  }

  start(command: readonly string[], options?: ProgramOptions): Program {
    if (this.closed) throw new Error("the lab is closed");
    const program = new Program(command, { ...options, env: { TMPDIR: this.folder, ...options?.env } });
    this.programs.add(program);
    void program.ended.then(() => this.programs.delete(program));
    return program;
  }

  /** Creates a network namespace with only loopback. */
  async host(name: string): Promise<Host> {
    const script = `${sysctlScript(startingSysctls)}\nip link set lo up; echo ready; exec sleep infinity`;
    const holder = this.start(["unshare", "--net", "sh", "-ec", script]);
    // Until it prints this, the process may still be in this machine's namespace.
    await holder.prints(/^ready/);
    const host = new Host(this, name, holder.pid);
    this.hosts.push(host);
    return host;
  }

  /** Joins two hosts with a veth pair, and sets up both ends. */
  async link(one: LinkEnd, other: LinkEnd): Promise<void> {
    // If both ends have the same interface index, the kernel reports a loss of carrier up to a second late.
    const index = this.nextIndex;
    const peerIndex = index + 1;
    this.nextIndex += 2;
    const setUp = ({ device, addresses = [], via }: LinkEnd): string[] => [
      ...addresses.map((address) => `address add ${address} dev ${device}`),
      `link set dev ${device} up`,
      ...(via ? [`route add default via ${via}`] : []),
    ];
    await one.host.ip(
      `link add name ${one.device} index ${index} type veth peer name ${other.device} index ${peerIndex} netns ${other.host.pid}`,
      ...setUp(one),
    );
    await other.host.ip(...setUp(other));
  }

  /** Kills all of the lab's processes, which ends its namespaces, and removes its folder. */
  async close(): Promise<void> {
    this.closed = true;
    const ending = [...this.programs].map(({ ended }) => ended);
    this.sweep();
    process.off("exit", this.sweep);
    await Promise.all(ending);
    rmSync(this.folder, { recursive: true, force: true });
  }
}
