import { spawn, spawnSync, type ChildProcess } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { closeSync } from "node:fs";
import { createRequire } from "node:module";
import { addon } from "../addon/load.ts";
import { Failure, reasonOf } from "../errors/failure.ts";
import type { Address } from "../net/address.ts";
import { addressTo, commands, decodeEvents, instanceBytes, slots, type PathEvent } from "./messages.ts";
import type { PathDescriptors } from "./path-descriptors.ts";

const stopGraceMs = 2000;

/** Why a path has closed. */
export interface PathEnding {
  reason: string;
  /** Its process was killed by a signal. */
  wasKilled: boolean;
}

/** The daemon's end of one path in a data channel process. */
export interface ChannelPath {
  /** Resolves once the process has let go of the device and the socket. Never rejects. */
  readonly closed: Promise<PathEnding>;
  /** Sends one of `commands`, unless the path has closed. The buffer is then wiped, as it may hold a key. */
  send(command: Buffer): void;
  /** Closes the path, and ends the process if it was the last. A process that does not answer is killed. */
  close(): Promise<void>;
}

interface OpenPath {
  onEvent(event: PathEvent): void;
  onClosed(ending: PathEnding): void;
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

/**
 * One gateway's data channel process. It ends with its last path. It also exits when its standard input closes, so even
 * kill -9 of the daemon leaves no orphan.
 */
export class ChannelProcess {
  /** Names this process to the peer, which numbers packets for each process anew. */
  readonly instance = randomBytes(instanceBytes);
  /** Resolves when the process has ended. Never rejects. */
  readonly ended: Promise<void>;
  /** False once it is ending. A new path then needs a new process. */
  isServing = true;
  private readonly child: ChildProcess;
  private readonly descriptorSocket: number;
  private readonly paths = new Map<number, OpenPath>();

  /** Throws if the daemon is out of file descriptors. */
  constructor(program: string) {
    const [ours, theirs] = addon().socketPair();
    this.descriptorSocket = ours;
    try {
      this.child = spawn(program, ["serve"], { env: {}, stdio: ["pipe", "pipe", "pipe", theirs] });
    } catch (error) {
      closeSync(ours);
      throw error;
    } finally {
      closeSync(theirs);
    }
    this.ended = this.run()
      .catch((error: unknown) => `the data channel did not start: ${reasonOf(error)}`)
      .then((reason) => this.onEnded(reason));
  }

  /** Gives the process copies of a path's descriptors. `peerAddress` is the peer's tunnel address. May throw. */
  open(descriptors: PathDescriptors, peerAddress: Address, onEvent: OpenPath["onEvent"]): ChannelPath {
    const slot = slots.find((candidate) => !this.paths.has(candidate));
    if (slot === undefined) throw new Failure("the data channel has no room for another path");
    try {
      addon().sendDescriptors(this.descriptorSocket, descriptors.device, descriptors.socket);
    } catch (error) {
      this.stopIfIdle();
      throw error;
    }
    const path: OpenPath = { onEvent, onClosed: () => undefined };
    const closed = new Promise<PathEnding>((resolve) => (path.onClosed = resolve));
    this.paths.set(slot, path);
    const send = (command: Buffer): void => {
      const stdin = this.paths.get(slot) === path ? this.child.stdin : undefined;
      if (stdin) stdin.write(addressTo(slot, command), () => command.fill(0));
      else command.fill(0);
    };
    send(commands.openPath(peerAddress, descriptors.offloads));
    const close = async (): Promise<void> => {
      send(commands.closePath());
      // After a stall of the daemon, the timer runs before the answer is read. The process may hold other paths.
      const killIfStuck = (): unknown =>
        (this.paths.get(slot) === path || !this.isServing) && this.child.kill("SIGKILL");
      const deadline = setTimeout(() => setImmediate(killIfStuck), stopGraceMs);
      await closed;
      if (!this.isServing) await this.ended;
      clearTimeout(deadline);
    };
    return { closed, send, close };
  }

  /** Resolves to why the process has ended. */
  private async run(): Promise<string> {
    const { child } = this;
    let unread: Buffer = Buffer.alloc(0);
    let stderr = "";
    // A broken pipe means that the process is ending. If the daemon is out of file descriptors, the streams are missing.
    for (const stream of [child.stdin, child.stdout, child.stderr]) stream?.on("error", () => undefined);
    child.stdout?.on("data", (bytes: Buffer) => {
      const { events, rest } = decodeEvents(Buffer.concat([unread, bytes]));
      unread = rest;
      for (const { slot, event } of events)
        if (event.type === "closed") this.onPathClosed(slot, event.reason);
        else this.paths.get(slot)?.onEvent(event);
    });
    child.stderr?.on("data", (bytes: Buffer) => (stderr = (stderr + bytes.toString()).slice(0, 200)));
    await once(child, "close");
    return stderr.trim() || `the data channel ended with ${child.signalCode ?? `status ${child.exitCode ?? 0}`}`;
  }

  private onPathClosed(slot: number, reason: string): void {
    this.paths.get(slot)?.onClosed({ reason, wasKilled: false });
    this.paths.delete(slot);
    this.stopIfIdle();
  }

  private stopIfIdle(): void {
    if (this.paths.size > 0) return;
    this.isServing = false;
    this.child.stdin?.end();
  }

  private onEnded(reason: string): void {
    this.isServing = false;
    closeSync(this.descriptorSocket);
    for (const path of this.paths.values()) path.onClosed({ reason, wasKilled: this.child.signalCode !== null });
    this.paths.clear();
  }
}
