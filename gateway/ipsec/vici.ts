import { addAbortListener, once } from "node:events";
import { connect, type Socket } from "node:net";
import { messageOf } from "../../native/errors/failure.ts";
import {
  decodePacket,
  encodePacket,
  packetTypes,
  textIn,
  ViciError,
  type Packet,
  type Request,
  type Section,
} from "./vici-message.ts";

const lengthBytes = 4;
/** No request that we make waits for a peer. */
const answerDeadlineMs = 20_000;
export const stuckText = `charon-systemd has not answered for ${answerDeadlineMs / 1000} s`;

interface Pending {
  resolve(packet: Packet): void;
  reject(error: ViciError): void;
}

/** A connection to strongSwan's control socket. Await each call before the next. All failures are ViciErrors. */
export class Vici {
  /** Resolves when the connection has ended, also because strongSwan has stopped answering. */
  readonly closed: Promise<void>;
  /** The connection was ended because a request had no answer. */
  isStuck = false;
  private received: Buffer = Buffer.alloc(0);
  private pending: Pending | undefined;
  private readonly listeners = new Map<string, (message: Section) => void>();

  private constructor(private readonly socket: Socket) {
    let reason = "the connection has ended";
    socket.on("data", (data: Buffer) => this.read(data));
    socket.on("error", (error) => (reason = messageOf(error)));
    this.closed = new Promise((resolve) =>
      socket.on("close", () => {
        this.pending?.reject(new ViciError(`strongSwan does not answer: ${reason}`));
        resolve();
      }),
    );
  }

  /** Throws the socket's error if nothing listens there. `signal` closes the connection. */
  static async connect(path: string, signal: AbortSignal): Promise<Vici> {
    const socket = connect(path);
    // The socket's own `signal` option leaves a listener behind after each failed attempt.
    const abort = addAbortListener(signal, () => socket.destroy(new Error("the daemon is stopping")));
    socket.on("close", () => abort[Symbol.dispose]());
    await once(socket, "connect");
    return new Vici(socket);
  }

  get isOpen(): boolean {
    return !this.socket.destroyed;
  }

  /** Runs a command, and returns its answer. Throws if that says that it failed. */
  async call(command: string, request?: Request): Promise<Section> {
    const { type, message } = await this.exchange(encodePacket(packetTypes.request, command, request));
    if (type !== packetTypes.response) throw new ViciError(`this strongSwan has no command ${command}`);
    if (textIn(message, "success") === "no") throw new ViciError(textIn(message, "errmsg") ?? `${command} failed`);
    return message;
  }

  /** Runs a command that answers with a stream of events, and returns those. */
  async list(command: string, event: string, request?: Request): Promise<Section[]> {
    const items: Section[] = [];
    await this.subscribe(event, (item) => items.push(item));
    await this.call(command, request);
    return items;
  }

  /** Sets the one listener of an event. */
  async subscribe(event: string, listener: (message: Section) => void): Promise<void> {
    const isRegistered = this.listeners.has(event);
    this.listeners.set(event, listener);
    if (isRegistered) return;
    const { type } = await this.exchange(encodePacket(packetTypes.register, event));
    if (type !== packetTypes.confirm) throw new ViciError(`this strongSwan has no event ${event}`);
  }

  close(): void {
    this.socket.destroy();
  }

  private async exchange(packet: Buffer): Promise<Packet> {
    if (!this.isOpen) throw new ViciError("strongSwan does not answer: the connection has ended");
    // If it is this process that has stalled, the answer is waiting in the socket, and is read first.
    const giveUp = (): void => {
      this.isStuck ||= this.pending === pending;
      if (this.isStuck) this.close();
    };
    const deadline = setTimeout(() => setImmediate(giveUp), answerDeadlineMs);
    const answer = new Promise<Packet>((resolve, reject) => (this.pending = { resolve, reject }));
    const { pending } = this;
    this.socket.write(packet);
    try {
      return await answer;
    } finally {
      clearTimeout(deadline);
      this.pending = undefined;
    }
  }

  private read(data: Buffer): void {
    this.received = Buffer.concat([this.received, data]);
    while (this.isOpen && this.received.length >= lengthBytes) {
      const end = lengthBytes + this.received.readUInt32BE();
      if (this.received.length < end) return;
      const bytes = this.received.subarray(lengthBytes, end);
      this.received = this.received.subarray(end);
      try {
        const packet = decodePacket(bytes);
        if (packet.name === undefined) this.pending?.resolve(packet);
        else this.listeners.get(packet.name)?.(packet.message);
      } catch (error) {
        if (!(error instanceof ViciError)) throw error;
        this.socket.destroy(error);
      }
    }
  }
}
