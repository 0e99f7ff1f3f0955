import { Random } from "../random.ts";
import { Scheduler } from "../scheduler.ts";
import { devices, Gateway, networks } from "./gateway.ts";

/**
 * How long after the last disturbance the two must agree, and all else must be settled. A daemon that starts may wait for
 * a dead one's lease.
 */
const settledMs = { agreement: 2000, rest: 13_000 };

/** A site with two gateways. Its checks watch every run, and throw from it. */
export class TwoGatewaySite {
  readonly scheduler = new Scheduler();
  readonly random: Random;
  readonly gateways = [new Gateway(this, 0), new Gateway(this, 1)];
  /** The gateway that the neighbours on each network send to. */
  readonly neighbours = new Map<string, Gateway>();
  readonly story: string[] = [];
  /** The share of the heartbeats that is lost. */
  loss = 0;
  takeovers = 0;
  onSent: ((from: Gateway, device: string, bytes: Buffer) => void) | undefined;
  /** How often what each gateway sends to the other is blocked now. */
  private readonly blocks = [0, 0];
  private disturbedMs = 0;

  constructor(seed: number = 1) {
    this.random = new Random(seed);
    this.scheduler.every(100, () => this.check());
  }

  get nowMs(): number {
    return this.scheduler.nowMs;
  }

  get actives(): number[] {
    return this.gateways.filter(({ isActive }) => isActive).map(({ place }) => place);
  }

  /** The gateway that the LAN's packets reach, if it has the address that they are for. */
  get serving(): number | undefined {
    const gateway = this.neighbours.get("lan");
    return gateway?.isActive && gateway.isOn("lan") && gateway.holds("lan") ? gateway.place : undefined;
  }

  run(forMs: number): void {
    this.scheduler.run(forMs);
  }

  /** Returns how long it took until the condition held, or Infinity after a minute. */
  timeUntil(holds: () => unknown): number {
    const startMs = this.nowMs;
    while (!holds()) {
      if (this.nowMs - startMs > 60_000) return Infinity;
      this.run(5);
    }
    return this.nowMs - startMs;
  }

  carries(from: Gateway, device: string): boolean {
    return this.joins(from, device) && !this.random.chance(this.loss);
  }

  /** Keeps what these gateways send from reaching the other. Returns a function that ends that. */
  partition(senders: number[] = [0, 1]): () => void {
    const change = (step: number): void => {
      this.disturb(`what ${senders} sends ${step > 0 ? "is blocked" : "passes"}`);
      for (const place of senders) this.blocks[place] += step;
    };
    change(1);
    return () => change(-1);
  }

  disturb(what: string, forMs: number = 0): void {
    this.disturbedMs = Math.max(this.disturbedMs, this.nowMs + forMs);
    this.tell(what);
  }

  onRole({ place }: Gateway, role: string): void {
    this.tell(`    ${place} is ${role}`);
    if (role === "active") this.takeovers++;
    if (this.nowMs - this.disturbedMs > settledMs.rest) this.fail("the role moves with no cause");
  }

  private joins(from: Gateway, device: string): boolean {
    return from.isOn(device) && from.other.isOn(device) && this.blocks[from.place] === 0;
  }

  private tell(text: string): void {
    this.story.push(`${(this.nowMs / 1000).toFixed(3)} ${text}`);
  }

  private fail(what: string): never {
    throw new Error(`At ${this.nowMs / 1000} s ${what}:\n${this.story.slice(-30).join("\n")}`);
  }

  private check(): void {
    const { gateways, actives } = this;
    const quietMs = this.nowMs - this.disturbedMs;
    const unmetered = devices.filter((device) => !networks[device]?.isMetered);
    const hear = gateways.every(
      (one) => one.isRunning && one.key === one.other.key && unmetered.some((device) => this.joins(one, device)),
    );
    if (hear && quietMs > settledMs.agreement && actives.length > 1) this.fail("both are active");
    if (quietMs < settledMs.rest) return;
    const isWhole = (one: Gateway): boolean => one.isRunning && devices.every((device) => one.isOn(device));
    if (gateways.some(isWhole) && actives.length === 0) this.fail("neither is active");
    const idle = gateways.find((one) => !one.isActive && Object.keys(networks).some((device) => one.holds(device)));
    if (idle) this.fail(`${idle.place} has a shared address, and is not active`);
    if (gateways.some(isWhole) && this.serving === undefined) this.fail("the LAN's packets reach no active gateway");
  }
}

/** The first gateway is active, and the second its standby. */
export function settledSite(seed?: number): TwoGatewaySite {
  const site = new TwoGatewaySite(seed);
  for (const gateway of site.gateways) {
    gateway.start();
    site.run(3000 + site.random.below(50));
  }
  return site;
}
