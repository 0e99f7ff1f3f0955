import { createRequire } from "node:module";
import { Failure, messageOf } from "../values/failure.ts";

export interface RawSocket {
  setOption(level: number, name: number, value: Buffer): void;
  bind(address: Buffer): void;
  send(data: Buffer, address: Buffer): void;
  /** The datagram's whole length, which may exceed the buffer's, or -1 when nothing waits. */
  receive(into: Buffer): number;
  /** Returns at once. When the socket turns writable, a second call throws if the connection failed. */
  connect(address: Buffer): void;
  onReady(wanted: "read" | "write", listener: () => void): void;
  /** Gives the descriptor away, open and no longer watched. */
  release(): number;
  close(): void;
}

interface Addon {
  Socket: new (domain: number, type: number, protocol: number) => RawSocket;
  /** Makes a TUN device that outlives this process. */
  createTun(name: string): void;
}

let loaded: Addon | undefined;

/** Loads on first use, so that commands which never touch the kernel work without a compiler. */
export function addon(): Addon {
  try {
    return (loaded ??= createRequire(import.meta.url)("#addon") as Addon);
  } catch (error) {
    const reason = messageOf(error).split("\n", 1).join();
    throw new Failure(`The native addon did not load (${reason}). Run "npm run install" in slicegate's folder.`);
  }
}
