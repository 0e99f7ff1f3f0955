import { opcodes, type Parcel } from "./packet.ts";

/** Stock OpenVPN holds more than this out of order, and one ack covers it all. */
const sendWindow = 6;
const receiveWindow = 12;
const mostAcks = { alone: 8, withMessage: 4 } as const;
const resendMs = { first: 500, longest: 2000 } as const;

interface Outgoing {
  opcode: number;
  id: number;
  payload: Buffer;
  dueMs: number;
  waitMs: number;
}

export interface ReliableHost {
  send(parcel: Parcel): void;
  /** Each message once, and in order. */
  deliver(opcode: number, payload: Buffer): void;
  /** All that was sent has been acknowledged. */
  onDrained(): void;
}

/** The messages of one key id. Acks are not cumulative, so the latest are repeated in every packet. */
export class Reliable {
  private outgoing: Outgoing[] = [];
  private nextId: number;
  private expectedId: number;
  private readonly early = new Map<number, { opcode: number; payload: Buffer }>();
  /** Newest first. */
  private received: number[];
  private owedAcks = 0;
  private timer: NodeJS.Timeout | undefined;
  private stopped = false;

  /** `afterResets`: the two messages with id 0 were exchanged before there was any state. */
  constructor(
    private readonly host: ReliableHost,
    afterResets: boolean = false,
  ) {
    this.nextId = this.expectedId = afterResets ? 1 : 0;
    this.received = afterResets ? [0] : [];
  }

  get isDrained(): boolean {
    return this.outgoing.length === 0;
  }

  push(opcode: number, payload: Buffer = Buffer.alloc(0)): void {
    this.outgoing.push({ opcode, id: this.nextId++, payload, dueMs: 0, waitMs: resendMs.first });
    this.wakeIn(0);
  }

  take({ opcode, acks, message }: Parcel): void {
    const { isDrained } = this;
    this.outgoing = this.outgoing.filter(({ id, dueMs }) => dueMs === 0 || !acks.includes(id));
    if (message && message.id < this.expectedId + receiveWindow) {
      this.received = [message.id, ...this.received.filter((id) => id !== message.id)].slice(0, mostAcks.alone);
      this.owedAcks++;
      if (message.id >= this.expectedId) this.early.set(message.id, { opcode, payload: message.payload });
    }
    for (let next; !this.stopped && (next = this.early.get(this.expectedId));) {
      this.early.delete(this.expectedId++);
      this.host.deliver(next.opcode, next.payload);
    }
    if (!isDrained && this.isDrained && !this.stopped) this.host.onDrained();
    this.wakeIn(0);
  }

  /** Nothing acknowledges an ack, so this is the only way to be surer of the last. */
  repeatAcks(): void {
    this.owedAcks++;
    this.wakeIn(0);
  }

  /** Sends what is due now. */
  flush(): void {
    const nowMs = performance.now();
    const firstId = this.outgoing[0]?.id ?? 0;
    const inWindow = this.outgoing.filter(({ id }) => id < firstId + sendWindow);
    const due = inWindow.filter(({ dueMs }) => dueMs <= nowMs);
    for (const one of due) {
      const { opcode, id, payload } = one;
      this.host.send({ opcode, acks: this.received.slice(0, mostAcks.withMessage), message: { id, payload } });
      [one.dueMs, one.waitMs] = [nowMs + one.waitMs, Math.min(resendMs.longest, 2 * one.waitMs)];
    }
    if (this.owedAcks > (due.length > 0 ? mostAcks.withMessage : 0))
      this.host.send({ opcode: opcodes.ack, acks: this.received });
    this.owedAcks = 0;
    if (inWindow.length > 0) this.wakeIn(Math.min(...inWindow.map(({ dueMs }) => dueMs)) - nowMs);
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
  }

  private wakeIn(delayMs: number): void {
    clearTimeout(this.timer);
    if (!this.stopped) this.timer = setTimeout(() => this.flush(), delayMs);
  }
}
