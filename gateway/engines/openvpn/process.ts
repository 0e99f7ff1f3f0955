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

/** Time to send a farewell. A client then lingers for seconds unless it is asked again. */
const farewellMs = 50;
const stopGraceMs = 4000;

export interface ProcessListener {
  onManagementLine(line: string): void;
  onLogLine(line: string): void;
}

/** Gives the configuration's text. `confined` is there if AppArmor confines the process. */
type Configure = (managementSocket: string, confined: ConfinedFiles | undefined) => string;

/** Only root may connect, from the moment that the socket is there. */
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
  /** Resolves to how it ended. */
  readonly ended: Promise<string>;
  isStopping = false;
  /** Its files, while it runs under an AppArmor profile. */
  confined: ConfinedFiles | undefined;
  private child: ChildProcess | undefined;
  private management: Socket | undefined;
  /** Set until OpenVPN has answered the farewell. */
  private onFarewellTaken: (() => void) | undefined;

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

  /** `farewell` is a `client-kill`. Its time to take effect counts from OpenVPN's answer, which is late on a busy host. */
  async stop(farewell?: string): Promise<void> {
    this.isStopping = true;
    const ask = (): void => {
      // Asking needs no CAP_KILL, which signalling a process of another user does.
      if (!this.management?.writable) this.child?.kill("SIGTERM");
      else if (!this.onFarewellTaken) this.command("signal SIGTERM");
    };
    const reminder = setInterval(ask, farewellMs);
    if (farewell === undefined) ask();
    else {
      this.onFarewellTaken = (): void => {
        this.onFarewellTaken = undefined;
        reminder.refresh();
      };
      this.command(farewell);
    }
    const deadline = setTimeout(() => this.child?.kill("SIGKILL"), stopGraceMs);
    await this.ended;
    this.onFarewellTaken = undefined;
    clearInterval(reminder);
    clearTimeout(deadline);
  }

  private async run(device: DeviceName, configure: Configure, listener: ProcessListener): Promise<string> {
    // The keys go through a pipe, so they are in no file and on no command line.
    const child = spawn("openvpn", ["--config", "stdin"], { stdio: "pipe", env: programEnvironment() });
    this.child = child;
    // With no descriptors left it has no streams, and this throws.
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
        if (/^(SUCCESS|ERROR): client-kill/.test(line)) this.onFarewellTaken?.();
        listener.onManagementLine(line);
      });
    });
    try {
      // It waits for its configuration, and has by now got the profile that it runs under.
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
