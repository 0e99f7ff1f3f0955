// One of a site's two gateways: the product's `Member` on simulated ports, and the kernel that outlasts its daemon.
import { deriveKey } from "../../../gateway/ha/key-file.ts";
import { broadcastMac, deviceLink, udpLink } from "../../../gateway/ha/links.ts";
import { Member } from "../../../gateway/ha/member.ts";
import { tickMs } from "../../../gateway/ha/ticks.ts";

export const siteKey = deriveKey(Buffer.from("the key of the simulated site"));
/** By device. `link` is the network that only the two are on. */
export const networks = {
  lan: { role: "lan", shared: "10.1.0.1/20", witness: "10.1.0.10" },
  wan1: { role: "wan", shared: "192.0.2.2/29", witness: "192.0.2.1" },
  wan2: { role: "wan", shared: "192.0.2.10/29", witness: "192.0.2.9", isMetered: true },
};
export const devices = [...Object.keys(networks), "link"];
/** From its start until its guards are in place, and until its probes have found a WAN dead or alive. */
const takesMs = { ready: 400, verdict: 700 };

export class Gateway {
  member: Member | undefined;
  key = siteKey;
  /** When the kernel drops each shared address that it has, by device. */
  readonly leases = new Map<string, number>();
  /** How often each of its devices is cut now, with its carrier or silently. */
  readonly cuts = new Map(devices.map((device) => [device, { carrier: 0, silent: 0 }]));
  readonly sent = new Map(devices.map((device) => [device, 0]));
  /** Its main thread does not run. */
  hangs = false;
  successor: number | undefined;
  instance = 0;
  private role = "standby";
  private frozenUntilMs = 0;
  private startMs = 0;
  private offline = new Set<string>();

  constructor(
    readonly site,
    readonly place: number,
  ) {}

  get mac(): string {
    return `02000000000${this.place + 1}`;
  }

  get address(): string {
    return `192.168.99.${this.place + 1}`;
  }

  get other(): Gateway {
    return this.site.gateways[1 - this.place];
  }

  get isFrozen(): boolean {
    return this.site.nowMs < this.frozenUntilMs;
  }

  get isRunning(): boolean {
    return this.member !== undefined && !this.isFrozen;
  }

  get isActive(): boolean {
    return this.isRunning && this.role === "active";
  }

  isOn(device: string): boolean {
    const { carrier, silent } = this.cuts.get(device);
    return carrier + silent === 0;
  }

  holds(device: string): boolean {
    return this.site.nowMs < (this.leases.get(device) ?? 0);
  }

  start(): void {
    if (this.member) return;
    const { site } = this;
    site.disturb(`${this.place} starts`);
    this.startMs = site.nowMs;
    this.role = "standby";
    this.instance = 1 + site.random.below(2 ** 32);
    const member = new Member(this.instance, "standby", this.input, this.ports);
    this.member = member;
    const repeat = (everyMs: number, action: () => void): void =>
      this.after(everyMs, member, () => {
        action();
        repeat(everyMs, action);
      });
    repeat(tickMs + site.random.next(), () => member.tick());
    repeat(1000, () => this.hangs || member.onAlive());
    this.after(takesMs.ready, member, () => this.tell());
  }

  /** A kill leaves the addresses to the kernel, and a power cut takes them. */
  stop(how: "in good order" | "by a kill" | "by a power cut"): void {
    this.site.disturb(`${this.place} stops ${how}`);
    if (how === "in good order" && this.isRunning) this.member.stop("for a restart");
    if (how === "by a power cut") this.leases.clear();
    this.member = undefined;
    this.frozenUntilMs = 0;
  }

  freeze(forMs: number): void {
    this.site.disturb(`${this.place} is frozen for ${forMs} ms`, forMs);
    this.frozenUntilMs = Math.max(this.frozenUntilMs, this.site.nowMs + forMs);
  }

  /** Returns a function that ends the cut. */
  cut(how: "carrier" | "silent", cutDevices: string[] = devices): () => void {
    const change = (step: number): void => {
      this.site.disturb(`${this.place}'s ${cutDevices} ${step > 0 ? `are cut (${how})` : "return"}`);
      for (const device of cutDevices) this.cuts.get(device)[how] += step;
      this.after(5, this.member, () => this.tell());
      this.site.scheduler.after(takesMs.verdict, () => {
        this.offline = new Set(devices.filter((device) => !this.isOn(device)));
        for (const one of this.site.gateways) one.after(1, one.member, () => one.tell());
      });
    };
    change(1);
    return () => change(-1);
  }

  tell(): void {
    if (!this.hangs) this.member?.follow(this.input);
  }

  /** Runs something in this run of the daemon: after the delay, or when it wakes. */
  after(delayMs: number, member: Member | undefined, action: () => void): void {
    this.site.scheduler.after(delayMs, () => {
      if (!member || member !== this.member) return;
      if (this.isFrozen) this.after(this.frozenUntilMs - this.site.nowMs, member, action);
      else action();
    });
  }

  receive(device: string, from: Gateway, bytes: Buffer): void {
    const [link, sender] =
      device === "link"
        ? [udpLink({ address: this.address, port: 8703 }), from.address]
        : [deviceLink(device), from.mac];
    this.after(0.2, this.member, () => this.member.hear(link, sender, bytes));
  }

  /** Neither gateway has an address of its own on a WAN, so only the active one can probe. */
  private get input() {
    const prober = this.other.isActive && !this.isActive ? this.other : this;
    return {
      keys: [this.key],
      udpLinks: [{ address: this.address, port: 8703, peers: [this.other.address], acceptsAny: false }],
      awaitsPeers: false,
      networks: Object.entries(networks).map(([name, { role, shared, witness, isMetered = false }], index) => ({
        name,
        index: index + 1,
        mac: this.mac,
        carrier: this.cuts.get(name).carrier === 0,
        role,
        isMetered,
        witnesses: [witness],
        verdict: role === "wan" ? { isOnline: !prober.offline.has(name), isOwn: this.isActive } : undefined,
        shared: [{ prefix: shared, isPresent: this.holds(name) }],
      })),
      isEligible: this.site.nowMs - this.startMs >= takesMs.ready - 1,
      isSynced: this.other.isActive && this.isOn("link") && this.other.isOn("link"),
      arePathsDown: false,
      successor: this.successor,
    };
  }

  private get ports() {
    const { site, other } = this;
    return {
      nowMs: () => site.nowMs - this.startMs + 500,
      send: ({ link, to }, bytes) => {
        const device = link.startsWith("udp") ? "link" : link.split(" ")[1];
        this.sent.set(device, this.sent.get(device) + 1);
        site.onSent?.(this, device, bytes);
        const isForOther = [broadcastMac, other.mac, other.address].includes(to);
        if (isForOther && site.carries(this, device)) other.receive(device, this, bytes);
      },
      askNeighbour: ({ name }, address, onAnswer) => {
        const isWitness = address === networks[name].witness;
        const answers = isWitness ? this.isOn(name) : other.holds(name) && site.carries(this, name);
        if (answers) this.after(0.4, this.member, onAnswer);
      },
      lease: ({ name }, _, seconds) => void this.leases.set(name, site.nowMs + 1000 * seconds),
      remove: ({ name }) => void this.leases.delete(name),
      announce: ({ name }) => this.isOn(name) && site.neighbours.set(name, this),
      onReviewed: () => {
        const { role } = this.member;
        if (role === this.role) return;
        this.role = role;
        this.successor = undefined;
        site.onRole(this, role);
        for (const one of site.gateways) one.after(1, one.member, () => one.tell());
      },
    };
  }
}
