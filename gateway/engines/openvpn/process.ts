import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { reasonOf } from "../../../native/values/failure.ts";
import { programEnvironment } from "../../../native/values/program-path.ts";

/** Time to send a farewell. A client then lingers for seconds unless it is asked again. */
const farewellMs = 50;
const stopGraceMs = 4000;

export interface ProcessListener {
  onManagementLine(line: string): void;
  onLogLine(line: string): void;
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
  private child: ChildProcess | undefined;
  private management: Socket | undefined;

  constructor(configuration: (managementSocket: string) => string, listener: ProcessListener) {
    this.ended = this.run(configuration, listener).catch(
      (error: unknown) => `openvpn did not start: ${reasonOf(error)}`,
    );
  }

  get wasKilled(): boolean {
    return typeof this.child?.signalCode === "string";
  }

  command(...lines: string[]): void {
    this.management?.write(lines.map((line) => `${line}\n`).join(""));
  }

  /** `farewell` is a command that is given time to take effect first. */
  async stop(farewell?: string): Promise<void> {
    this.isStopping = true;
    const ask = (): void => {
      // Asking needs no CAP_KILL, which signalling a process of another user does.
      if (this.management?.writable) this.command("signal SIGTERM");
      else this.child?.kill("SIGTERM");
    };
    if (farewell === undefined) ask();
    else this.command(farewell);
    const reminder = setInterval(ask, farewellMs);
    const deadline = setTimeout(() => this.child?.kill("SIGKILL"), stopGraceMs);
    await this.ended;
    clearInterval(reminder);
    clearTimeout(deadline);
  }

  private async run(configuration: (managementSocket: string) => string, listener: ProcessListener): Promise<string> {
    // Only root can enter this folder, and it is gone as soon as OpenVPN has connected.
    const folder = mkdtempSync(join(tmpdir(), "slicegate-"));
    const path = join(folder, "management");
    // A connection that cannot be accepted is closed, which ends OpenVPN.
    const server = createServer().on("error", () => undefined);
    const stopListening = (): void => {
      server.close();
      rmSync(folder, { recursive: true, force: true });
    };
    server.once("connection", (socket) => {
      stopListening();
      this.management = socket.on("error", () => undefined);
      eachLine(socket, (line) => listener.onManagementLine(line));
    });
    try {
      await once(server.listen(path), "listening");
      if (this.isStopping) return "stopped";
      // The keys go through a pipe, so they are in no file and on no command line.
      const child = spawn("openvpn", ["--config", "stdin"], { stdio: "pipe", env: programEnvironment() });
      this.child = child;
      // With no descriptors left it has no streams, and this throws.
      await once(child, "spawn");
      child.stdin.on("error", () => undefined).end(configuration(path));
      for (const output of [child.stdout, child.stderr]) eachLine(output, (line) => listener.onLogLine(line));
      await once(child, "close");
      return `openvpn ended with ${child.signalCode ?? `status ${child.exitCode ?? 0}`}`;
    } finally {
      stopListening();
      this.management?.destroy();
    }
  }
}
