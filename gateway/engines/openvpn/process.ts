import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { reasonOf } from "../../../native/errors/failure.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { programEnvironment } from "../../../native/process/environment.ts";
import { ignoringErrno } from "../../../native/sockets/binding.ts";
import { ConfinedFiles, isConfined } from "./confinement.ts";

/** The time that OpenVPN gets to send its exit notification. Without a second SIGTERM, a client would stay for seconds. */
const exitNotifyMs = 50;
const stopGraceMs = 4000;

export interface ProcessListener {
  onManagementLine(line: string): void;
  onLogLine(line: string): void;
}

/** Gives the configuration's text. `confined` is there if AppArmor confines the process. */
type Configure = (managementSocket: string, confined: ConfinedFiles | undefined) => string;

/** Listens on a Unix socket that only its owner can connect to. The umask leaves no moment in which others could. */
async function listenPrivately(server: Server, path: string): Promise<void> {
  const umask = process.umask(0o077);
  try {
    server.listen(path);
  } finally {
    process.umask(umask);
  }
  await once(server, "listening");
}

function eachLine(input: Readable, listener: (line: string) => void): void {
  // A reset stream means that the process is ending, which `ended` reports.
  createInterface({ input })
    .on("line", listener)
    .on("error", () => undefined);
}

/** One run of the openvpn program, with its management connection. */
export class OpenVpnProcess {
  /** Resolves to a message that says why the process ended. Never rejects. */
  readonly ended: Promise<string>;
  isStopping = false;
  /** It has sent a line on the management socket. */
  hasManagement = false;
  /** Its files, while it runs under an AppArmor profile. */
  confined: ConfinedFiles | undefined;
  private child: ChildProcess | undefined;
  private management: Socket | undefined;
  /** Set while `stop` waits for the answer to its `client-kill`. */
  private onKillAnswered: (() => void) | undefined;

  constructor(device: DeviceName, configure: Configure, listener: ProcessListener) {
    this.ended = this.run(device, configure, listener).catch(
      (error: unknown) => `openvpn did not start: ${reasonOf(error)}`,
    );
  }

  get wasKilled(): boolean {
    return typeof this.child?.signalCode === "string";
  }

  command(...lines: string[]): void {
    this.management?.write(lines.map((line) => `${line}\n`).join(""));
  }

  /**
   * Ends the process: SIGTERM, repeated, and SIGKILL after a grace time. A server first gets `killCommand`, a
   * `client-kill`. SIGTERM then waits for OpenVPN's answer and `exitNotifyMs` more, so that the client is told.
   */
  async stop(killCommand?: string): Promise<void> {
    this.isStopping = true;
    const requestExit = (): void => {
      // Prefer the management command. OpenVPN runs as another user, so a real signal needs CAP_KILL.
      if (!this.management?.writable) this.child?.kill("SIGTERM");
      else if (!this.onKillAnswered) this.command("signal SIGTERM");
    };
    const retry = setInterval(requestExit, exitNotifyMs);
    if (killCommand === undefined) requestExit();
    else {
      this.onKillAnswered = (): void => {
        this.onKillAnswered = undefined;
        retry.refresh();
      };
      this.command(killCommand);
    }
    const deadline = setTimeout(() => this.child?.kill("SIGKILL"), stopGraceMs);
    await this.ended;
    this.onKillAnswered = undefined;
    clearInterval(retry);
    clearTimeout(deadline);
  }

  private async run(device: DeviceName, configure: Configure, listener: ProcessListener): Promise<string> {
    // The keys go through a pipe, so they are in no file and on no command line.
    const child = spawn("openvpn", ["--config", "stdin"], { stdio: "pipe", env: programEnvironment() });
    this.child = child;
    // This throws if the daemon is out of file descriptors, in which case the child has no streams.
    await once(child, "spawn");
    // An error here is a signal that could not be sent. Closing the management connection then ends it.
    const closed = once(child, "close").catch(() => undefined);
    child.stdin.on("error", () => undefined);
    for (const output of [child.stdout, child.stderr]) eachLine(output, (line) => listener.onLogLine(line));

    let folder: string | undefined;
    // A connection that cannot be accepted is closed, which ends OpenVPN.
    const server = createServer().on("error", () => undefined);
    // This also removes the socket, as soon as OpenVPN has connected.
    const stopListening = (): void => {
      server.close();
      if (folder !== undefined) rmSync(folder, { recursive: true, force: true });
    };
    server.once("connection", (socket) => {
      stopListening();
      this.management = socket.on("error", () => undefined);
      eachLine(socket, (line) => {
        this.hasManagement = true;
        if (/^(SUCCESS|ERROR): client-kill/.test(line)) this.onKillAnswered?.();
        listener.onManagementLine(line);
      });
    });
    try {
      // The process is waiting for its configuration, and its AppArmor profile is already applied.
      if (child.pid !== undefined && isConfined(child.pid)) this.confined = new ConfinedFiles(device);
      else folder = mkdtempSync(join(tmpdir(), "slicegate-"));
      const path = this.confined?.managementSocket ?? join(folder ?? "", "management");
      await listenPrivately(server, path);
      child.stdin.end(configure(path, this.confined));
      await closed;
      return `openvpn ended with ${child.signalCode ?? `status ${child.exitCode ?? 0}`}`;
    } catch (error) {
      child.kill("SIGTERM");
      await closed;
      throw error;
    } finally {
      stopListening();
      this.management?.destroy();
      ignoringErrno(() => this.confined?.remove());
    }
  }
}
