// Ubuntu 25.04 and later confine /usr/sbin/openvpn with AppArmor, in a privileged container too. The profile lets it
// run no shell and open nothing in /tmp. It may use /run/openvpn/*.status, so its files get such names.
import {
  chmodSync,
  existsSync,
  mkdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { Failure, reasonOf } from "../../../native/errors/failure.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { ignoringErrno } from "../../../native/sockets/binding.ts";

const runFolder = "/run/openvpn";

function labelOf(pid: number | "self"): string | undefined {
  // The second file is from before Linux 5.8, and may be another security module's.
  return ["apparmor/current", "current"]
    .map((name) => ignoringErrno(() => readFileSync(`/proc/${pid}/attr/${name}`, "utf8").trim()))
    .find((label) => label !== undefined);
}

/** Whether a child runs under an enforced profile of its own. One that it shares with us is a container runtime's. */
export function isConfined(pid: number): boolean {
  const label = labelOf(pid);
  return label !== undefined && / \((enforce|kill)\)$/.test(label) && label !== labelOf("self");
}

/** OpenVPN reads its client's file as `nobody`, whatever our umask is. */
function makeReadableFolder(path: string): void {
  // With `recursive`, Node would report a read-only file system as a missing file.
  if (existsSync(path)) return;
  mkdirSync(path);
  chmodSync(path, 0o755);
}

/** One confined process's files. They are named for its device, so the next process clears what a crash has left. */
export class ConfinedFiles {
  readonly managementSocket: string;
  /** For `client-config-dir`. */
  readonly clientFolder: string;
  private readonly clientFile: string;

  constructor(device: DeviceName) {
    const stem = join(runFolder, `slicegate-${statSync("/proc/self/ns/net").ino}-${device}`);
    this.managementSocket = `${stem}-management.status`;
    this.clientFolder = stem;
    this.clientFile = `${stem}-client.status`;
    try {
      makeReadableFolder(runFolder);
      this.remove();
      makeReadableFolder(this.clientFolder);
      // OpenVPN looks for this name, and AppArmor checks the link's target.
      symlinkSync(this.clientFile, join(this.clientFolder, "DEFAULT"));
    } catch (error) {
      throw new Failure(
        `AppArmor confines it to ${runFolder}, which cannot be written: ${reasonOf(error)}. ` +
          `Under systemd, add ReadWritePaths=-${runFolder} to the unit. With the chart, set security.profile to privileged`,
      );
    }
  }

  /** Sets the options that a server applies to each client that connects from now on. */
  setClientLines(lines: readonly string[]): void {
    const draft = join(this.clientFolder, ".draft");
    writeFileSync(draft, `${lines.join("\n")}\n`);
    chmodSync(draft, 0o644);
    renameSync(draft, this.clientFile);
  }

  remove(): void {
    for (const path of [this.managementSocket, this.clientFolder, this.clientFile])
      rmSync(path, { recursive: true, force: true });
  }
}
