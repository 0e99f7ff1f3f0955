import { once } from "node:events";
import { lstat, mkdir, rm } from "node:fs/promises";
import { connect, createServer, type Socket } from "node:net";
import { constants } from "node:os";
import { dirname, resolve } from "node:path";
import { errnoOf, Failure, reasonOf } from "../../native/errors/failure.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { everySecond } from "../../native/timers/beat.ts";
import { Loop } from "../../native/timers/loop.ts";
import { socketAddress, socketName } from "./protocol.ts";

const maxConnections = 16;

async function inodeOf(path: string): Promise<number | undefined> {
  return (await lstat(path).catch(() => undefined))?.ino;
}

/** Removes what a killed daemon left. Throws if a daemon still listens there. */
async function removeStale(path: string): Promise<void> {
  const probe = connect(path);
  const errno = await once(probe, "connect").then(() => 0, errnoOf);
  probe.destroy();
  if (errno === 0) throw new Failure("another daemon listens there");
  if (errno === constants.errno.ECONNREFUSED) await rm(path, { force: true });
}

/**
 * The control socket's file in the state directory, which only its owner can open. It is checked every second, and made
 * again if it is lost. A failure is reported in `problems`, and never stops the gateway.
 */
export class SocketFile {
  readonly path: string;
  private listening: { inode: number | undefined; close: () => Promise<void> } | undefined;
  private fault: string | undefined;
  private stopChecks: (() => void) | undefined;
  private readonly checks = new Loop(() => this.check());

  constructor(
    folder: string,
    private readonly accept: (socket: Socket) => void,
  ) {
    this.path = resolve(folder, socketName);
  }

  get problems(): Problem[] {
    if (this.fault === undefined) return [];
    const message = `${this.path} cannot be made: ${this.fault}. Commands that act, such as drain, do not work. Give --state-dir a writable folder of its own.`;
    return [problem("state-unusable", { object: `File/${this.path}` }, message)];
  }

  /** Resolves after the first try. */
  start(): Promise<void> {
    this.stopChecks = everySecond(() => this.checks.request());
    return this.checks.settle();
  }

  /** Removes the file. It does not wait for a check, as the disk may hang. */
  stop(): void {
    this.stopChecks?.();
    void this.checks.stop().then(() => this.close());
  }

  private async close(): Promise<void> {
    const { listening } = this;
    this.listening = undefined;
    await listening?.close();
  }

  private async check(): Promise<void> {
    if (this.listening && this.listening.inode === (await inodeOf(this.path))) return;
    try {
      await this.close();
      await this.listen();
      this.fault = undefined;
    } catch (error) {
      this.fault = reasonOf(error);
    }
  }

  private async listen(): Promise<void> {
    const folder = dirname(this.path);
    await mkdir(folder, { recursive: true, mode: 0o700 });
    const { path, release } = await socketAddress(folder);
    const server = createServer(this.accept).unref();
    server.maxConnections = maxConnections;
    const close = (): Promise<void> => {
      // Closing unlinks the short path, so the folder must still be open.
      server.close();
      return release();
    };
    try {
      await removeStale(path);
      // The file is made within `listen`. A chmod after it would leave a moment in which others can connect.
      const umask = process.umask(0o077);
      server.listen(path);
      process.umask(umask);
      await once(server, "listening");
    } catch (error) {
      await close();
      throw error;
    }
    // A failed accept, as when file descriptors run out, must lose only that connection.
    server.on("error", () => undefined);
    this.listening = { inode: await inodeOf(this.path), close };
  }
}
