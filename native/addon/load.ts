import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { Failure, messageOf } from "../errors/failure.ts";
import { shellWord } from "../process/quoting.ts";

/** A non-blocking socket of any family. Addresses and options are C structs. A failed call throws an error with `errno`. */
export interface RawSocket {
  setOption(level: number, name: number, value: Buffer): void;
  /** Attaches a classic BPF program, in place of any earlier one. */
  attachFilter(program: Buffer): void;
  bind(address: Buffer): void;
  listen(): void;
  send(data: Buffer, address: Buffer): void;
  /** Reads one datagram. Returns its full length, which may exceed the buffer's, or -1 if none is queued. */
  receive(into: Buffer): number;
  /** Starts to connect, and returns at once. Call it again when the socket is writable: it throws if connecting failed. */
  connect(address: Buffer): void;
  onReady(wanted: "read" | "write", listener: () => void): void;
  /** Stops polling and returns the open descriptor. The caller must close it. */
  release(): number;
  close(): void;
}

interface Addon {
  Socket: new (domain: number, type: number, protocol: number) => RawSocket;
  /** Makes a TUN device that outlives this process. */
  createTun(name: string): void;
  /** Turns off a device's checksum offload, and with it TSO and USO, so that its reader gets ordinary packets. */
  disableOffloads(name: string): void;
  /** Opens a TUN device that exists, with the offloads that the kernel has. They stay on after it is closed. */
  attachTun(name: string): { descriptor: number; hasTso: boolean; hasUso: boolean };
  /** Returns the descriptor of an empty file that has no name and lies on no disk. The caller must close it. */
  memoryFile(): number;
  /** Returns two Unix sockets that are connected to each other. The caller must close both. */
  socketPair(): [number, number];
  /** Sends copies of two descriptors through such a socket. */
  sendDescriptors(socket: number, first: number, second: number): void;
}

/** The nearest folder with a package.json, which is where Node looks up `#addon`. */
function packageFolder(folder: string = dirname(fileURLToPath(import.meta.url))): string {
  return existsSync(join(folder, "package.json")) || folder === "/" ? folder : packageFolder(dirname(folder));
}

export const addonRemedy = "Build it, as the folder's owner and with g++, make and python3 installed:";

export class AddonError extends Failure {
  constructor(
    readonly fault: string,
    readonly command: string,
  ) {
    super(`${fault} ${addonRemedy} ${command}`);
  }
}

function explain(error: unknown): AddonError {
  const folder = packageFolder();
  // Unlike `npm rebuild`, this runs the script even where install scripts are blocked.
  const build = `npm --prefix ${shellWord(folder)} run install`;
  if (error instanceof Error && "code" in error && error.code === "MODULE_NOT_FOUND")
    return new AddonError("The native addon is not built, as happens when npm's install scripts are blocked.", build);
  // The script keeps a build that is newer than its sources, even one that was made for another machine.
  return new AddonError(
    `The native addon did not load (${messageOf(error).split("\n", 1).join()}).`,
    `rm -rf ${shellWord(join(folder, "native/build"))} && ${build}`,
  );
}

let loaded: Addon | undefined;

/** Loads on first use, so that commands which never touch the kernel work without a compiler. */
export function addon(): Addon {
  try {
    loaded ??= createRequire(import.meta.url)("#addon") as Addon;
    return loaded;
  } catch (error) {
    throw explain(error);
  }
}
