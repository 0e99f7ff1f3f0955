import { backOffMs } from "../../../native/timers/back-off.ts";
import { opcodes, type ReliablePacket } from "./packet.ts";

/** Messages in flight. Stock OpenVPN buffers more than this out of order, and one ack packet can list them all. */
const sendWindow = 6;
const receiveWindow = 12;
const maxAcks = { alone: 8, withMessage: 4 } as const;
const retransmitBackOff = { firstDelayMs: 500, longestDelayMs: 2000 } as const;

interface Outgoing {
  opcode: number;
  id: number;
  payload: Buffer;
  /** When to send it next. 0 until it has been sent once. */
  dueMs: number;
  timesSent: number;
}

export interface ReliableHost {
  send(packet: ReliablePacket): void;
  /** Called once for each message, in order. */
  deliver(opcode: number, payload: Buffer): void;
  /** All that was sent has been acknowledged. */
  onDrained(): void;
}

/**
 * OpenVPN's reliability layer for one key id: numbers messages, retransmits them until they are acknowledged, and
 * delivers the peer's in order. Acks are not cumulative, so every packet repeats the latest ones.
 */
export class Reliable {
  private outgoing: Outgoing[] = [];
  private nextId: number;
  private expectedId: number;
  private readonly outOfOrder = new Map<number, { opcode: number; payload: Buffer }>();
  /** The message ids to acknowledge, newest first. */
  private received: number[];
  private pendingAcks = 0;
  private timer: NodeJS.Timeout | undefined;
  private stopped = false;

  /** With `skipsResets`, both ends' message 0 (the hard reset) has already been exchanged, and ids start at 1. */
  constructor(
    private readonly host: ReliableHost,
    skipsResets: boolean = false,
  ) {
    this.nextId = skipsResets ? 1 : 0;
    this.expectedId = this.nextId;
    this.received = skipsResets ? [0] : [];
  }

  get isDrained(): boolean {
    return this.outgoing.length === 0;
  }

  /** Queues a message for sending. */
  push(opcode: number, payload: Buffer = Buffer.alloc(0)): void {
    this.outgoing.push({ opcode, id: this.nextId++, payload, dueMs: 0, timesSent: 0 });
    this.scheduleFlush(0);
  }

  /** Handles a packet from the peer: applies its acks, and delivers every message that is now in order. */
  receive({ opcode, acks, message }: ReliablePacket): void {
    const hadUnacked = this.outgoing.length > 0;
    this.outgoing = this.outgoing.filter(({ id, dueMs }) => dueMs === 0 || !acks.includes(id));
    if (message && message.id < this.expectedId + receiveWindow) {
      this.received = [message.id, ...this.received.filter((id) => id !== message.id)].slice(0, maxAcks.alone);
      this.pendingAcks++;
      if (message.id >= this.expectedId) this.outOfOrder.set(message.id, { opcode, payload: message.payload });
    }
    this.deliverInOrder();
    if (hadUnacked && this.isDrained && !this.stopped) this.host.onDrained();
    this.scheduleFlush(0);
  }

  /** Sends the latest acks again. Acks are not acknowledged, so repeating is the only protection against their loss. */
  repeatAcks(): void {
    this.pendingAcks++;
    this.scheduleFlush(0);
  }

  /** Sends what is due now. */
  flush(): void {
    const nowMs = performance.now();
    const firstId = this.outgoing[0]?.id ?? 0;
    const inWindow = this.outgoing.filter(({ id }) => id < firstId + sendWindow);
    const due = inWindow.filter(({ dueMs }) => dueMs <= nowMs);
    for (const message of due) {
      const { opcode, id, payload } = message;
      this.host.send({ opcode, acks: this.received.slice(0, maxAcks.withMessage), message: { id, payload } });
      message.dueMs = nowMs + backOffMs(retransmitBackOff, message.timesSent);
      message.timesSent++;
    }
    const piggybackedAcks = due.length > 0 ? maxAcks.withMessage : 0;
    if (this.pendingAcks > piggybackedAcks) this.host.send({ opcode: opcodes.ack, acks: this.received });
    this.pendingAcks = 0;
    if (inWindow.length > 0) this.scheduleFlush(Math.min(...inWindow.map(({ dueMs }) => dueMs)) - nowMs);
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
  }

  /** `deliver` may stop this object. */
  private deliverInOrder(): void {
    while (!this.stopped) {
      const next = this.outOfOrder.get(this.expectedId);
      if (!next) return;
      this.outOfOrder.delete(this.expectedId);
      this.expectedId++;
      this.host.deliver(next.opcode, next.payload);
    }
  }

  private scheduleFlush(delayMs: number): void {
    clearTimeout(this.timer);
    if (!this.stopped) this.timer = setTimeout(() => this.flush(), delayMs);
  }
}
