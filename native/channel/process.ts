import { spawn, spawnSync, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { reasonOf } from "../errors/failure.ts";
import type { DeviceName } from "../net/device-name.ts";
import { decodeEvents, type ChannelEvent } from "./messages.ts";

const stopGraceMs = 2000;

export interface ChannelOptions {
  device: DeviceName;
  /** The UDP port to listen on. Undefined for a client. */
  port: number | undefined;
  /** The firewall mark of the socket. */
  mark: number;
}

/** The program's path, if it was built and runs on this machine. */
export function findChannel(): string | undefined {
  try {
    const program = createRequire(import.meta.url).resolve("#channel");
    // With no arguments it prints this message. If a shared library is missing, the loader prints another.
    return spawnSync(program, { encoding: "utf8" }).stderr.includes("for slicegate to run") ? program : undefined;
  } catch {
    return undefined;
  }
}

/** One data channel process. It exits when its standard input closes, so even kill -9 of the daemon leaves no orphan. */
export class ChannelProcess {
  /** Resolves to a message that says why the process ended. Never rejects. */
  readonly ended: Promise<string>;
  private child: ChildProcess | undefined;

  constructor(program: string, options: ChannelOptions, onEvent: (event: ChannelEvent) => void) {
    this.ended = this.run(program, options, onEvent).catch(
      (error: unknown) => `the data channel did not start: ${reasonOf(error)}`,
    );
  }

  get wasKilled(): boolean {
    return typeof this.child?.signalCode === "string";
  }

  /** Sends one of `commands`. The buffer is wiped once it is written, as it may hold a key. */
  send(command: Buffer): void {
    if (this.child?.stdin) this.child.stdin.write(command, () => command.fill(0));
    else command.fill(0);
  }

  async stop(): Promise<void> {
    this.child?.stdin?.end();
    const deadline = setTimeout(() => this.child?.kill("SIGKILL"), stopGraceMs);
    await this.ended;
    clearTimeout(deadline);
  }

  private async run(program: string, options: ChannelOptions, onEvent: (event: ChannelEvent) => void): Promise<string> {
    const { device, port = 0, mark } = options;
    // If the daemon is out of file descriptors, the child's streams are missing.
    const child: ChildProcess = spawn(program, [device, port, mark].map(String), { env: {} });
    this.child = child;
    let unread: Buffer = Buffer.alloc(0);
    let stderr = "";
    // A broken pipe means that the process is ending, which `ended` reports.
    for (const stream of [child.stdin, child.stdout, child.stderr]) stream?.on("error", () => undefined);
    child.stdout?.on("data", (bytes: Buffer) => {
      const { events, rest } = decodeEvents(Buffer.concat([unread, bytes]));
      unread = rest;
      events.forEach(onEvent);
    });
    child.stderr?.on("data", (bytes: Buffer) => (stderr = (stderr + bytes.toString()).slice(0, 200)));
    await once(child, "close");
    return stderr.trim() || `the data channel ended with ${child.signalCode ?? `status ${child.exitCode ?? 0}`}`;
  }
}
