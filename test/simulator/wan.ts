export interface WanSetup {
  /** One way. */
  delayMs?: number;
  metered?: boolean;
  /** By default all WANs are alike for `balance`. */
  tier?: number;
  weight?: number;
  uploadKbps?: number;
}

/** What is wrong with a WAN. Several faults can hold at once. */
export interface WanFault {
  noCarrier?: boolean;
  dropsOutbound?: boolean;
  dropsInbound?: boolean;
  /** The WAN's own probes still pass, so only the paths can tell. */
  isHidden?: boolean;
  /** Drops one tunnel's packets. */
  blockedPort?: number;
  /** The share of packets lost, each way. */
  loss?: number;
  delayMs?: number;
  /** Each packet is late by up to this much. */
  jitterMs?: number;
  /** Packets wait in a buffer until the fault ends, as on a cellular link. */
  stalls?: boolean;
  mtu?: number;
}

/** One site's line to the Internet. */
export class Wan {
  readonly name: string;
  readonly metered: boolean;
  isOverBudget = false;
  isDrained = false;
  /** What the daemon knows of it, which follows the truth after a while. */
  readonly tracked = { isUsable: true, isOnline: true };
  /** What its faults add up to. */
  hasCarrier = true;
  sends = true;
  receives = true;
  answersProbes = true;
  blockedPorts: number[] = [];
  loss = 0;
  delayMs: number;
  jitterMs = 0;
  mtu = 1500;
  /** Undefined unless it stalls. */
  buffer: (() => void)[] | undefined;
  private readonly faults = new Set<WanFault>();

  constructor(
    readonly number: number,
    readonly address: string,
    readonly setup: WanSetup,
    private readonly onChange: (what: string) => void,
  ) {
    this.name = `net${number}`;
    this.metered = setup.metered ?? false;
    this.sumFaults();
  }

  get isFaultless(): boolean {
    return this.faults.size === 0;
  }

  /** Returns a function that ends the fault. */
  fail(fault: WanFault): () => void {
    const own = { ...fault };
    this.faults.add(own);
    this.sumFaults();
    this.onChange(`fails: ${JSON.stringify(fault)}`);
    return () => {
      this.faults.delete(own);
      this.sumFaults();
      this.onChange(`heals: ${JSON.stringify(fault)}`);
    };
  }

  cut(): () => void {
    return this.fail({ dropsOutbound: true, dropsInbound: true });
  }

  private sumFaults(): void {
    const faults = [...this.faults];
    const sum = (key: "loss" | "delayMs" | "jitterMs"): number =>
      faults.reduce((total, fault) => total + (fault[key] ?? 0), 0);
    this.hasCarrier = !faults.some(({ noCarrier }) => noCarrier);
    this.sends = this.hasCarrier && !faults.some(({ dropsOutbound }) => dropsOutbound);
    this.receives = this.hasCarrier && !faults.some(({ dropsInbound }) => dropsInbound);
    this.answersProbes =
      this.hasCarrier && !faults.some((one) => !one.isHidden && (one.dropsOutbound || one.dropsInbound || one.stalls));
    this.blockedPorts = faults.flatMap(({ blockedPort }) => blockedPort ?? []);
    this.loss = sum("loss");
    this.delayMs = (this.setup.delayMs ?? 5) + sum("delayMs");
    this.jitterMs = sum("jitterMs");
    this.mtu = Math.min(1500, ...faults.flatMap(({ mtu }) => mtu ?? []));
    const waiting = this.buffer ?? [];
    this.buffer = faults.some(({ stalls }) => stalls) ? waiting : undefined;
    if (!this.buffer) for (const send of waiting) send();
  }
}

/** Whether packets of that size get from one WAN to the other, apart from chance and stalls. */
export function reaches(from: Wan, to: Wan, port: number, bytes: number): boolean {
  if (!from.sends || !to.receives || bytes > from.mtu || bytes > to.mtu) return false;
  return !from.blockedPorts.includes(port) && !to.blockedPorts.includes(port);
}
