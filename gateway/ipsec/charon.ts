import { spawn, type ChildProcess } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { ikePorts } from "../../cnf/ipsec/numbers.ts";
import { errnoOf, Failure, reasonOf } from "../../native/errors/failure.ts";
import { programEnvironment } from "../../native/process/environment.ts";
import { charonSettingsText, type CharonSettings } from "./charon-settings.ts";
import { textIn } from "./vici-message.ts";
import { Vici } from "./vici.ts";

/** This build of charon needs no systemd. The plain one has a fixed pid file, so a machine could run only one. */
const program = "charon-systemd";
/** As Debian and Ubuntu name them. */
export const charonPackages = [program, "libstrongswan-standard-plugins", "libcharon-extra-plugins"];
const packages = charonPackages.join(", ");
const startDeadlineMs = 60_000;
const connectPauseMs = 10;
const stopGraceMs = 3000;

/** Returns the path of strongSwan's daemon, if that is installed. */
export function findCharon(): string | undefined {
  const folders = (programEnvironment().PATH ?? "").split(":").filter(Boolean);
  return folders.map((folder) => join(folder, program)).find((path) => existsSync(path));
}

/** charon binds with SO_REUSEADDR, and would take another IKE daemon's packets without a word. */
async function requireFreePort(port: number): Promise<void> {
  const socket = createSocket("udp4");
  try {
    await once(socket.bind(port), "listening");
  } catch (error) {
    if (errnoOf(error) === constants.errno.EADDRINUSE)
      throw new Failure(`another program has UDP port ${port}. Stop it, as with: systemctl disable --now strongswan`);
    const remedy = errnoOf(error) === constants.errno.EACCES ? ". Give the daemon CAP_NET_BIND_SERVICE" : "";
    throw new Failure(`UDP port ${port} cannot be opened: ${reasonOf(error)}${remedy}`);
  } finally {
    await new Promise<void>((resolve) => socket.close(resolve));
  }
}

/** One run of strongSwan's IKE daemon. */
export class Charon {
  /** Resolves to a message that says why the process ended. Never rejects. */
  readonly ended: Promise<string>;
  version: string | undefined;
  private hasEnded = false;
  /** The first line of its log that tells why it cannot start. */
  private complaint: string | undefined;

  private constructor(private readonly child: ChildProcess) {
    if (child.stderr)
      createInterface({ input: child.stderr })
        .on(
          "line",
          (line) => (this.complaint ??= /(?:setpriv: |(?:failed to load \d+ )?critical plugin).*/.exec(line)?.[0]),
        )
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
   * says why it did not start.
   */
  static async start(settings: CharonSettings, prepare: () => void): Promise<{ charon: Charon; vici: Vici }> {
    const path = findCharon();
    if (!path) throw new Failure(`${program} is not installed. Install ${packages}`);
    for (const port of ikePorts) await requireFreePort(port);
    prepare();
    let folder: string | undefined;
    try {
      folder = mkdtempSync(join(tmpdir(), "slicegate-"));
      const [file, socketPath] = [join(folder, "strongswan.conf"), join(folder, "vici")];
      writeFileSync(file, charonSettingsText(settings, socketPath));
      // If the daemon is killed, the kernel sends charon SIGTERM, and charon tells its peers.
      const env = { ...programEnvironment(), STRONGSWAN_CONF: file };
      const charon = new Charon(
        spawn("setpriv", ["--pdeathsig", "TERM", path], { stdio: ["ignore", "ignore", "pipe"], env }),
      );
      return { charon, vici: await charon.connect(socketPath) };
    } catch (error) {
      throw errnoOf(error) === 0 ? error : new Failure(`its files in ${tmpdir()} cannot be made: ${reasonOf(error)}`);
    } finally {
      // With the socket gone, nobody else can ask charon for anything.
      if (folder !== undefined) rmSync(folder, { recursive: true, force: true });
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

  private async connect(socketPath: string): Promise<Vici> {
    const deadlineMs = performance.now() + startDeadlineMs;
    while (!this.hasEnded && performance.now() < deadlineMs) {
      const vici = await Vici.connect(socketPath).catch(() => undefined);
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
