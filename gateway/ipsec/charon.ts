import { spawn, type ChildProcess } from "node:child_process";
import { existsSync, mkdtempSync, rmdirSync, unlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { errnoOf, Failure, reasonOf } from "../../native/errors/failure.ts";
import { programEnvironment } from "../../native/process/environment.ts";
import { charonSettingsText, type CharonSettings } from "./charon-settings.ts";
import { requireFreePorts } from "./ports.ts";
import { textIn } from "./vici-message.ts";
import { Vici } from "./vici.ts";

/** This build of charon needs no systemd. The plain one has a fixed pid file, so a machine could run only one. */
const program = "charon-systemd";
/** As Debian and Ubuntu name them. */
export const charonPackages = [program, "libstrongswan-standard-plugins", "libcharon-extra-plugins"];
const packages = charonPackages.join(", ");
export const charonMissingText = `${program} is not installed. Install ${packages}`;
const files = { settings: "strongswan.conf", socket: "vici" } as const;
const startDeadlineMs = 60_000;
const connectPauseMs = 10;
const stopGraceMs = 3000;

/** Returns the path of strongSwan's daemon, if that is installed. */
export function findCharon(): string | undefined {
  const folders = (programEnvironment().PATH ?? "").split(":").filter(Boolean);
  return folders.map((folder) => join(folder, program)).find((path) => existsSync(path));
}

/** Uses no file descriptor and never throws, as a charon that was started must not be lost over a file. */
function removeFolder(folder: string): void {
  const removals = [
    ...Object.values(files).map((name) => () => unlinkSync(join(folder, name))),
    () => rmdirSync(folder),
  ];
  for (const remove of removals) {
    try {
      remove();
    } catch {
      // It was never made.
    }
  }
}

/** One run of strongSwan's IKE daemon. */
export class Charon {
  /** Resolves to a message that says why the process ended. Never rejects. */
  readonly ended: Promise<string>;
  version: string | undefined;
  /** Is given each line of its log. */
  onLogLine: ((line: string) => void) | undefined;
  private hasEnded = false;
  /** The first line of its log that tells why it cannot start. */
  private complaint: string | undefined;

  private constructor(private readonly child: ChildProcess) {
    if (child.stderr)
      createInterface({ input: child.stderr })
        .on("line", (line) => {
          this.complaint ??= /(?:setpriv: |(?:failed to load \d+ )?critical plugin).*/.exec(line)?.[0];
          this.onLogLine?.(line);
        })
        .on("error", () => undefined);
    this.ended = new Promise((resolve) => {
      const end = (message: string): void => {
        this.hasEnded = true;
        resolve(message);
      };
      child.on("error", (error) => end(`setpriv, of util-linux, cannot be run: ${reasonOf(error)}`));
      child.on("close", (status, signal) => end(`${program} ended with ${signal ?? `status ${status ?? 0}`}`));
    });
  }

  /**
   * Starts charon and connects to it. `prepare` is called once no other IKE daemon can be running. Throws a Failure that
   * says why it did not start. `signal` ends the wait for it, and later the connection.
   */
  static async start(
    settings: CharonSettings,
    prepare: () => void,
    signal: AbortSignal,
  ): Promise<{ charon: Charon; vici: Vici }> {
    const path = findCharon();
    if (!path) throw new Failure(charonMissingText);
    await requireFreePorts();
    prepare();
    let folder: string | undefined;
    try {
      folder = mkdtempSync(join(tmpdir(), "slicegate-"));
      const [file, socketPath] = [join(folder, files.settings), join(folder, files.socket)];
      writeFileSync(file, charonSettingsText(settings, socketPath));
      // If the daemon is killed, the kernel sends charon SIGTERM, and charon tells its peers.
      const env = { ...programEnvironment(), STRONGSWAN_CONF: file };
      const charon = new Charon(
        spawn("setpriv", ["--pdeathsig", "TERM", path], { stdio: ["ignore", "ignore", "pipe"], env }),
      );
      return { charon, vici: await charon.connect(socketPath, signal) };
    } catch (error) {
      throw errnoOf(error) === 0 ? error : new Failure(`its files in ${tmpdir()} cannot be made: ${reasonOf(error)}`);
    } finally {
      // With the socket gone, nobody else can ask charon for anything.
      if (folder !== undefined) removeFolder(folder);
    }
  }

  get wasKilled(): boolean {
    return this.child.signalCode !== null;
  }

  /** On SIGTERM charon tells its peers, and takes its states, policies and addresses out of the kernel. */
  async stop(): Promise<string> {
    this.child.kill("SIGTERM");
    const deadline = setTimeout(() => this.child.kill("SIGKILL"), stopGraceMs);
    const message = await this.ended;
    clearTimeout(deadline);
    return message;
  }

  private async connect(socketPath: string, signal: AbortSignal): Promise<Vici> {
    const deadlineMs = performance.now() + startDeadlineMs;
    while (!this.hasEnded && !signal.aborted && performance.now() < deadlineMs) {
      const vici = await Vici.connect(socketPath, signal).catch(() => undefined);
      // charon listens before it knows whether all of its plugins load, and answers only after.
      const answer = await vici?.call("version").catch(() => vici.close());
      if (vici && answer) {
        this.version = textIn(answer, "version");
        return vici;
      }
      await sleep(connectPauseMs);
    }
    const message = this.hasEnded ? await this.ended : `${program} does not answer`;
    await this.stop();
    throw new Failure(this.complaint ? `${message}: ${this.complaint}. It needs ${packages}` : message);
  }
}
