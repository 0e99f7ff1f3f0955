import { constants } from "node:os";
import {
  align,
  AttrStream,
  countLength,
  formatMessage,
  getS32,
  getU32,
  HEADER_LENGTH,
  parseMessages,
  putU16,
  putU32,
  readS32,
  readU16,
  readU32,
  type NetlinkMessage,
  type StreamData,
} from "netlink/dist/structs.js";
import { addon, type RawSocket } from "../addon/load.ts";
import { errnoOf, KernelError } from "../errors/failure.ts";
import { decoder } from "./decoder.ts";
import { field, textOf } from "./fields.ts";
import { host16, host32, type Packed } from "./packed.ts";

const AF_NETLINK = 16;
const SOCK_RAW = 3;
const SOL_SOCKET = 1;
const SO = { receiveBuffer: 8, forcedReceiveBuffer: 33 } as const;
const SOL_NETLINK = 270;
const options = { addMembership: 1, capAck: 10, extendedAck: 11, strictCheck: 12 } as const;
const messageTypes = { error: 2, done: 3 } as const;
const NLM_F_REQUEST = 0x1;
const NLM_F_ACK = 0x4;
const NLM_F_DUMP_INTR = 0x10;
const NLM_F_DUMP = 0x300;
const NLM_F_CAPPED = 0x100;
const NLM_F_ACK_TLVS = 0x200;
const NLMSGERR_ATTR_MSG = 1;
const kernelAddress = Buffer.concat([putU16(AF_NETLINK), Buffer.alloc(10)]);

const dumpAttempts = 20;

export const protocols = { route: 0, xfrm: 6, netfilter: 12, generic: 16 } as const;
export const writeFlags = { replace: 0x100, exclusive: 0x200, create: 0x400 } as const;

export interface Request {
  /** Completes "could not …" in an error. */
  operation: string;
  type: number;
  flags?: number;
  body: Body;
  /** Skips unwanted replies before they are copied and parsed. The caller may still get some that it refuses. */
  sieve?: Sieve;
  /** The types and the body of the two messages that enclose the request, where its subsystem wants a batch. */
  batch?: { begin: number; end: number; data: Buffer };
}

export interface PackedRequest {
  type: number;
  flags: number;
  body: Packed;
}

/** If all of so many requests fail, their errors still fit the socket's receive buffer. */
export const requestsPerAttempt = 100;

/** Looks at the reply whose body lies between `start` and `end`. */
export type Sieve = (bytes: Buffer, start: number, end: number) => boolean;

/** Bytes, or attributes, or a header followed by attributes. */
export type Body = StreamData | readonly StreamData[];

export function encode(body: Body): Buffer {
  const stream = new AttrStream();
  for (const part of [body].flat()) stream.emit(part);
  return Buffer.concat(stream.bufs, align(countLength(stream.bufs)));
}

/** A dump's request, encoded once for `scan`. */
export interface PreparedDump {
  operation: string;
  message: Buffer;
}

/** Other requests count from 1. */
const preparedSequence = 0;

export function prepareDump({ operation, type, body }: Pick<Request, "operation" | "type" | "body">): PreparedDump {
  const flags = NLM_F_DUMP | NLM_F_REQUEST;
  return {
    operation,
    message: Buffer.concat(formatMessage({ type, flags, seq: preparedSequence, port: 0, data: encode(body) })),
  };
}

/** Is given the reply whose body lies between `start` and `end`. */
type Look = (bytes: Buffer, start: number, end: number) => void;

interface ScanOutcome {
  /** That of the dump's last message, once it has come. */
  errno: number;
  isInterrupted: boolean;
}

/** Walks the replies to a prepared dump in the first `length` bytes, and notes in `outcome` how the dump ends. */
function scanPart(bytes: Buffer, length: number, look: Look, outcome: ScanOutcome): void {
  for (let start = 0, end = 0; start + HEADER_LENGTH <= length; start = align(end)) {
    const body = start + HEADER_LENGTH;
    end = start + readU32.call(bytes, start);
    if (end < body || end > length) return;
    if (readU32.call(bytes, start + 8) !== preparedSequence) continue;
    outcome.isInterrupted ||= (readU16.call(bytes, start + 6) & NLM_F_DUMP_INTR) !== 0;
    if (readU16.call(bytes, start + 4) > messageTypes.done) look(bytes, body, end);
    else outcome.errno = end < body + 4 ? 0 : -readS32.call(bytes, body);
  }
}

export function attributes(...pairs: [type: number, value: StreamData][]): StreamData {
  return (stream) => pairs.forEach(([type, value]) => stream.push(type, value));
}

/** The error that an acknowledgement or the end of a dump carries, if any. */
const errorIn = decoder(({ type, flags, data }: NetlinkMessage, operation: string): KernelError | undefined => {
  const errno = data.length < 4 ? 0 : -getS32(data.subarray(0, 4));
  if (errno === 0) return undefined;
  let echoed = 0;
  if (type === messageTypes.error) echoed = flags & NLM_F_CAPPED ? HEADER_LENGTH : align(getU32(data.subarray(4, 8)));
  const text = flags & NLM_F_ACK_TLVS ? field(data, NLMSGERR_ATTR_MSG, 4 + echoed) : undefined;
  return new KernelError(operation, errno, text && textOf(text));
});

/** Copies the messages that the sieve accepts, and those that report an error, the end or an interruption. */
function sift(bytes: Buffer, sieve: Sieve): Buffer {
  const kept: Buffer[] = [];
  let start = 0;
  while (start + HEADER_LENGTH <= bytes.length) {
    const end = start + align(readU32.call(bytes, start));
    if (end < start + HEADER_LENGTH || end > bytes.length) break;
    const type = readU16.call(bytes, start + 4);
    const flags = readU16.call(bytes, start + 6);
    if (type <= messageTypes.done || sieve(bytes, start + HEADER_LENGTH, end) || flags & NLM_F_DUMP_INTR)
      kept.push(bytes.subarray(start, end));
    start = end;
  }
  return Buffer.concat([...kept, bytes.subarray(start)]);
}

const messagesIn = decoder((bytes: Buffer, sieve?: Sieve): NetlinkMessage[] =>
  parseMessages(sieve ? sift(bytes, sieve) : Buffer.from(bytes)),
);

/**
 * The kernel handles a request inside the call that sends it, and a dump's next part inside the call that reads the
 * last. So nothing here waits, one request is in flight at most, and acknowledgements cannot overflow the socket.
 */
export class NetlinkSocket {
  private readonly socket: RawSocket;
  private readonly buffer = Buffer.allocUnsafe(64 * 1024);
  private sequence = 0;
  /** Events that our own requests cause name this as their sender. Known after the first request. */
  port: number | undefined;

  constructor(protocol: number) {
    this.socket = new (addon().Socket)(AF_NETLINK, SOCK_RAW, protocol);
    for (const option of [options.capAck, options.extendedAck, options.strictCheck]) {
      this.socket.setOption(SOL_NETLINK, option, putU32(1));
    }
    this.socket.bind(kernelAddress);
  }

  request(request: Request): Buffer[] {
    return this.exchange(request, NLM_F_ACK).replies;
  }

  /**
   * Sends the requests as one transaction, which takes effect whole or not at all. Together they must fit the socket's
   * send buffer, of about 200 kB.
   */
  transact(
    operation: string,
    batch: NonNullable<Request["batch"]>,
    requests: readonly Omit<Request, "operation">[],
  ): void {
    const seq = (this.sequence = (this.sequence % 0x7fff_ffff) + 1);
    const message = (type: number, flags: number, data: Buffer): Uint8Array[] =>
      formatMessage({ type, flags: flags | NLM_F_REQUEST, seq, port: 0, data });
    const parts = requests.flatMap(({ type, flags = 0, body }) => message(type, flags, encode(body)));
    const whole = [...message(batch.begin, 0, batch.data), ...parts, ...message(batch.end, 0, batch.data)];
    this.socket.send(Buffer.concat(whole), kernelAddress);
    // No acknowledgement is asked for, so only errors come back.
    const replies: NetlinkMessage[] = [];
    for (let part = this.read(); part; part = this.read()) replies.push(...part.filter((reply) => reply.seq === seq));
    const [error] = replies.flatMap((reply) => errorIn(reply, operation) ?? []);
    if (error) throw error;
  }

  /**
   * Sends up to `requestsPerAttempt` requests in one call. Each takes effect or fails by itself. Returns the errno of
   * each, which is 0 for success.
   */
  attempt(requests: readonly PackedRequest[]): number[] {
    const errnos = requests.map(() => 0);
    if (requests.length === 0) return errnos;
    const messages = requests.map(
      ({ type, flags, body }, index) =>
        host32(HEADER_LENGTH + body.length) +
        host16(type) +
        host16(flags | NLM_F_REQUEST) +
        host32(index) +
        host32(0) +
        body,
    );
    this.socket.send(Buffer.from(messages.join(""), "latin1"), kernelAddress);
    // No acknowledgement is asked for, so only errors come back.
    for (let part = this.read(); part; part = this.read())
      for (const { seq, data } of part) errnos[seq] = -getS32(data.subarray(0, 4));
    return errnos;
  }

  /** Returns the whole dump and never a part, as callers compare it with the plan. */
  dump(request: Request): Buffer[] {
    for (let attempt = 0; attempt < dumpAttempts; attempt++) {
      const { replies, interrupted } = this.exchange(request, NLM_F_DUMP);
      if (!interrupted) return replies;
    }
    throw new KernelError(request.operation, constants.errno.EINTR, "the list kept changing while it was read");
  }

  /** Takes the list even if the kernel says that it changed meanwhile. The caller must find out what is missing. */
  dumpUnchecked(request: Request): Buffer[] {
    return this.exchange(request, NLM_F_DUMP).replies;
  }

  /**
   * For a list that is read many times a second. Calls `look` for each reply, in the receive buffer, and copies nothing.
   * If the dump restarts, it sees replies again.
   */
  scan({ operation, message }: PreparedDump, look: Look): void {
    const { buffer, socket } = this;
    for (let attempt = 0; attempt < dumpAttempts; attempt++) {
      const outcome: ScanOutcome = { errno: constants.errno.ENOMSG, isInterrupted: false };
      socket.send(message, kernelAddress);
      for (let length = socket.receive(buffer); length >= 0; length = socket.receive(buffer))
        scanPart(buffer, Math.min(length, buffer.length), look, outcome);
      if (outcome.errno !== 0) throw new KernelError(operation, outcome.errno);
      if (!outcome.isInterrupted) return;
    }
    throw new KernelError(operation, constants.errno.EINTR, "the list kept changing while it was read");
  }

  /**
   * Gives a long list a part at a time, so that the caller can let other work run in between. Use a socket of its own
   * for this. Entries that come or go meanwhile may be missed.
   */
  *dumpInParts({ operation, type, body }: Omit<Request, "sieve">): Generator<Buffer[]> {
    const flags = NLM_F_DUMP | NLM_F_REQUEST;
    this.socket.send(Buffer.concat(formatMessage({ type, flags, seq: 1, port: 0, data: encode(body) })), kernelAddress);
    for (let part = this.read(); part; part = this.read()) {
      const end = part.find((reply) => reply.type <= messageTypes.done);
      const error = end && errorIn(end, operation);
      if (error) throw error;
      yield part.filter((reply) => reply !== end).map(({ data }) => data);
    }
  }

  /**
   * Use a socket of its own for this. `onLoss` means that the kernel dropped events. Returns a function that reads some
   * of the waiting events at once, and tells whether more may wait.
   */
  subscribe(groups: readonly number[], onEvent: (event: NetlinkMessage) => void, onLoss: () => void): () => boolean {
    for (const group of groups) this.socket.setOption(SOL_NETLINK, options.addMembership, putU32(group));
    const readSome = (): boolean => {
      try {
        // A bounded batch lets timers run during a flood; the loop calls again while more waits.
        for (let count = 0; count < 256; count++) {
          const events = this.read();
          if (!events) return false;
          events.forEach(onEvent);
        }
      } catch (error) {
        if (errnoOf(error) === 0) throw error;
        onLoss();
      }
      return true;
    };
    this.socket.onReady("read", readSome);
    return readSome;
  }

  /** Makes room for a burst of events. In a user namespace the host's `net.core.rmem_max` limits it. */
  reserve(bytes: number): void {
    try {
      this.socket.setOption(SOL_SOCKET, SO.forcedReceiveBuffer, putU32(bytes));
    } catch {
      this.socket.setOption(SOL_SOCKET, SO.receiveBuffer, putU32(bytes));
    }
  }

  /** A classic BPF program. The kernel drops the events that it refuses. */
  filter(program: Buffer): void {
    this.socket.attachFilter(program);
  }

  close(): void {
    this.socket.close();
  }

  private read(sieve?: Sieve): NetlinkMessage[] | undefined {
    const length = this.socket.receive(this.buffer);
    if (length > this.buffer.length) throw new KernelError("read a netlink message", constants.errno.EMSGSIZE);
    if (length < 0) return undefined;
    const bytes = this.buffer.subarray(0, length);
    return messagesIn(bytes, sieve);
  }

  private exchange(
    { operation, type, flags = 0, body, sieve, batch }: Request,
    mode: number,
  ): { replies: Buffer[]; interrupted: boolean } {
    const seq = (this.sequence = (this.sequence % 0x7fff_ffff) + 1);
    const message = formatMessage({ type, flags: flags | mode | NLM_F_REQUEST, seq, port: 0, data: encode(body) });
    const edge = (end: "begin" | "end"): Uint8Array[] =>
      batch ? formatMessage({ type: batch[end], flags: NLM_F_REQUEST, seq, port: 0, data: batch.data }) : [];
    this.socket.send(Buffer.concat([...edge("begin"), ...message, ...edge("end")]), kernelAddress);

    const received: NetlinkMessage[] = [];
    for (let part = this.read(sieve); part; part = this.read(sieve))
      received.push(...part.filter((reply) => reply.seq === seq));
    const last = received.at(-1);
    if (last?.type !== messageTypes.error && last?.type !== messageTypes.done) {
      throw new KernelError(operation, constants.errno.ENOMSG);
    }
    this.port = last.port;
    // A batch that fails at its commit is answered twice, and the error comes first.
    const error = errorIn(batch ? (received[0] ?? last) : last, operation);
    if (error) throw error;
    return {
      replies: received.slice(0, -1).map(({ data }) => data),
      interrupted: received.some((reply) => (reply.flags & NLM_F_DUMP_INTR) !== 0),
    };
  }
}

/** Opens a socket for one job, and closes it after. */
export function withSocket<Value>(protocol: number, use: (socket: NetlinkSocket) => Value): Value {
  const socket = new NetlinkSocket(protocol);
  try {
    return use(socket);
  } finally {
    socket.close();
  }
}

export const addressFamilies = { 4: 2, 6: 10 } as const;
