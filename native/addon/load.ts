import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { Failure, messageOf } from "../errors/failure.ts";
import { shellWord } from "../process/quoting.ts";

export interface RawSocket {
  setOption(level: number, name: number, value: Buffer): void;
  /** A classic BPF program, which replaces the one before it. */
  attachFilter(program: Buffer): void;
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
  /** Has the kernel finish checksums, and so also split large packets, before the device gets them. */
  endOffloads(name: string): void;
}

/** The nearest with a manifest, which is also where Node looks up `#addon`. */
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
    return (loaded ??= createRequire(import.meta.url)("#addon") as Addon);
  } catch (error) {
    throw explain(error);
  }
}
