// Resets both ends of TCP connections whose sequence numbers it does not know.
//
// An end answers a SYN on an open connection with an ACK that has both numbers (RFC 5961, section 4). Other hosts'
// connection tracking lets a SYN from the client or a SYN-ACK from the server pass, where it would drop a stray ACK.
// nftables notes the answer in a set, which is read here. So no packet socket has to look at all traffic.
import { setTimeout as sleep } from "node:timers/promises";
import { host32, type Packed } from "../../../native/netlink/packed.ts";
import { ElementSocket, type SetChange } from "../../../native/nftables/elements.ts";
import { SegmentSender } from "../../../native/sockets/segment-sender.ts";
import { tcpFlags } from "../../../native/sockets/tcp-segment.ts";
import { Loop } from "../../../native/timers/loop.ts";
import { TimeSlice } from "../../../native/timers/time-slice.ts";
import { elementOf, type End, type Ends } from "./ends.ts";
import { additions, removeTable, resetSets, resetTable, segmentPriority, writeResetTable } from "./tables.ts";

const roundMs = 25;
/** Their answers must fit the set, and be read before they expire. */
const maxAskedPerRound = 1000;
/** An end is asked again after a quarter of the time so far, within these bounds. Its tunnel may still be coming up. */
const askAgainMs = { least: 100, most: 2000 } as const;
const giveUpMs = 30_000;

/** The connections whose near ends send the same tuple. There are several only if slices have the same addresses. */
interface Target {
  connections: Ends[];
  firstAskedMs: number | undefined;
  dueMs: number;
  hasAnswered: boolean;
}

export class Resetter {
  /** By the number that the table gives their packets. */
  private readonly targets = new Map<Packed, Target>();
  /** An element keeps its number for as long as the table lasts. */
  private readonly numbers = new Map<Packed, Packed>();
  private lastAnswers: ReadonlyMap<Packed, unknown> = new Map();
  private making: Promise<void> | undefined;
  private isMade = false;
  private readonly writer = new ElementSocket();
  private readonly reader = new ElementSocket();
  private readonly segments = new SegmentSender(segmentPriority);
  private readonly rounds = new Loop(() => this.runRounds());

  /** `onDone` is called when no end is left to reset, with the error if it had to give up. */
  constructor(private readonly onDone: (error?: unknown) => void) {}

  get isIdle(): boolean {
    return this.targets.size === 0;
  }

  /** Whether each end has been sent its reset. It is still asked until it shows that it has closed. */
  get hasResetAll(): boolean {
    return [...this.targets.values()].every(({ hasAnswered }) => hasAnswered);
  }

  /** Makes the table. After that, `hold` and `watch` take effect for their first 2,000 ends before they return. */
  prepare(): Promise<void> {
    return (this.making ??= writeResetTable().then(
      () => void (this.isMade = true),
      (error: unknown) => {
        this.making = undefined;
        throw error;
      },
    ));
  }

  /** Drops the ends' packets for a few seconds. */
  hold(ends: readonly End[]): Promise<void> {
    return this.write(() => additions(ends, resetSets.held));
  }

  /** Takes the near ends' packets out of the traffic, unless conntrack knows them. Call it before `reset`. */
  watch(connections: readonly Ends[]): Promise<void> {
    const ends = connections.map(({ near }) => near);
    return this.write(() => additions(ends, resetSets.ends, (end) => this.numberOf(end)));
  }

  /** Asks each near end for its numbers, and resets both ends with them. */
  async reset(connections: readonly Ends[], isWanted: () => boolean): Promise<void> {
    const slice = new TimeSlice();
    for (const connection of connections) {
      if (!isWanted()) return;
      const number = this.numberOf(connection.near);
      const others = this.targets.get(number)?.connections.filter(({ near }) => near.mark !== connection.near.mark);
      const all = [...(others ?? []), connection];
      this.targets.set(number, { connections: all, firstAskedMs: undefined, dueMs: 0, hasAnswered: false });
      this.rounds.request();
      await slice.pause();
    }
  }

  cancel(): void {
    this.targets.clear();
  }

  /** Removes the table, whose hooks cost every packet a little. */
  async remove(): Promise<void> {
    if (!this.isMade) return;
    this.forgetTable();
    this.numbers.clear();
    this.segments.close();
    await removeTable(resetTable, "inet");
  }

  async stop(): Promise<void> {
    this.cancel();
    await Promise.allSettled([this.rounds.stop(), this.making]);
    for (const socket of [this.writer, this.reader, this.segments]) socket.close();
  }

  private forgetTable(): void {
    this.isMade = false;
    this.making = undefined;
  }

  private numberOf(end: End): Packed {
    const element = elementOf(end);
    const number = this.numbers.get(element) ?? host32(this.numbers.size + 1);
    this.numbers.set(element, number);
    return number;
  }

  private async write(changes: () => Iterable<SetChange>): Promise<void> {
    const writeAll = async (): Promise<void> => {
      if (!this.isMade) await this.prepare();
      for (const change of changes()) await this.writer.write(resetTable, [change]);
    };
    const { making } = this;
    try {
      await writeAll();
    } catch {
      // Another program may have flushed the ruleset since the table was made.
      if (this.making === making) this.forgetTable();
      await writeAll();
    }
  }

  private async runRounds(): Promise<void> {
    try {
      while (this.targets.size > 0) {
        await this.ask();
        await sleep(roundMs);
        if (this.targets.size > 0) await this.answer();
      }
    } catch (error) {
      this.cancel();
      this.onDone(error);
      return;
    }
    this.onDone();
  }

  private async ask(): Promise<void> {
    const nowMs = performance.now();
    const slice = new TimeSlice();
    const due: [Packed, Target][] = [];
    for (const one of this.targets) if (one[1].dueMs <= nowMs && due.push(one) === maxAskedPerRound) break;
    for (const [number, target] of due) {
      const ageMs = nowMs - (target.firstAskedMs ??= nowMs);
      target.dueMs = nowMs + Math.min(askAgainMs.most, Math.max(askAgainMs.least, ageMs / 4));
      // It goes to the back of the line, so that silent ends cannot keep others waiting.
      if (!this.targets.delete(number) || ageMs > giveUpMs) continue;
      this.targets.set(number, target);
      for (const { near } of target.connections) this.send(near, tcpFlags.syn | (near.isClient ? tcpFlags.ack : 0), 0);
      await slice.pause();
    }
  }

  private async answer(): Promise<void> {
    const answers = await this.reader.list(resetTable, resetSets.answers.toString());
    const slice = new TimeSlice();
    const closed: Packed[] = [];
    for (const answer of answers.keys()) {
      const number = answer.slice(0, 4);
      const target = this.targets.get(number);
      if (!target || this.lastAnswers.has(answer)) continue;
      const bytes = Buffer.from(answer, "latin1");
      const [sequence, acknowledged, flags] = [bytes.readUInt32BE(4), bytes.readUInt32BE(8), bytes.readUInt8(12)];
      // A closed end answers with a reset, or with a SYN-ACK if it listens on the port.
      const isOpen = (flags & (tcpFlags.reset | tcpFlags.syn)) === 0;
      for (const { near, far } of target.connections) {
        if ((flags & tcpFlags.reset) === 0) this.send(near, tcpFlags.reset, acknowledged);
        if (isOpen) this.send(far, tcpFlags.reset, sequence);
      }
      target.hasAnswered = true;
      if (!isOpen) closed.push(number);
      await slice.pause();
    }
    for (const number of closed) this.targets.delete(number);
    this.lastAnswers = answers;
  }

  private send({ tuple, mark }: End, flags: number, sequence: number): void {
    this.segments.send({ answers: tuple, mark, flags, sequence });
  }
}
