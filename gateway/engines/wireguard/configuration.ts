// Writes WireGuard's configuration from checked values alone, and gives it to the wg program.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, writeFileSync } from "node:fs";
import { addon } from "../../../native/addon/load.ts";
import { Failure, reasonOf } from "../../../native/errors/failure.ts";
import { prefixFrom, type Address, type Prefix } from "../../../native/net/address.ts";
import { isDescriptorShortage } from "../../../native/process/descriptors.ts";
import { programEnvironment } from "../../../native/process/environment.ts";
import { Semaphore } from "../../../native/timers/semaphore.ts";
import type { WireGuardSpec } from "../engine.ts";
import { RequestNotMade } from "./implementation.ts";

/** As upstream's. Setting it also makes WireGuard send its first handshake at once. */
export const keepaliveSeconds = 25;
/** Only a wireguard-go that hangs takes this long. */
const deadlineMs = 10_000;
/** Starting a program blocks for some milliseconds, so a large site's tunnels take turns. */
const turns = new Semaphore(4);

function peerLines({ profile, remote }: WireGuardSpec, sources: readonly Prefix[]): string[] {
  const allowed = [prefixFrom(remote.vpnIp), ...sources].map((prefix) => `AllowedIPs = ${prefix}`);
  return ["[Peer]", `PublicKey = ${profile.peerPublicKey}`, ...allowed];
}

/** Throws a Failure that says why it did not work. */
async function runWg(command: "setconf" | "addconf", name: string, lines: readonly string[]): Promise<void> {
  let input: number | undefined;
  let complaint = "";
  try {
    // wg opens its input by name, which fails for Node's pipes. This file too keeps the key off disks and command lines.
    input = addon().memoryFile();
    writeFileSync(input, lines.map((line) => `${line}\n`).join(""));
    const child = spawn("wg", [command, name, "/proc/self/fd/0"], {
      stdio: [input, "ignore", "pipe"],
      env: programEnvironment(),
    });
    await once(child, "spawn");
    child.stderr?.on("error", () => undefined).on("data", (bytes: Buffer) => (complaint += bytes.toString()));
    const deadline = setTimeout(() => child.kill("SIGKILL"), deadlineMs);
    await once(child, "close").finally(() => clearTimeout(deadline));
    if (child.exitCode === 0) return;
  } catch (error) {
    const remedy = isDescriptorShortage(error) ? "" : ". It is in the package wireguard-tools";
    throw new RequestNotMade(`wg cannot be run: ${reasonOf(error)}${remedy}`);
  } finally {
    if (input !== undefined) closeSync(input);
  }
  // wg quotes a line that it cannot parse, which may hold the key. Its other complaints begin like this.
  throw new Failure(`wg failed${/^Unable to .*?(: .*)$/m.exec(complaint)?.[1] ?? ""}`);
}

/**
 * Replaces all of the configuration, which ends any session. A client gets a new port, and sends a handshake to
 * `dialled`. `name` is what wg knows the device by.
 */
export function configure(
  name: string,
  spec: WireGuardSpec,
  sources: readonly Prefix[],
  dialled: Address | undefined,
): Promise<void> {
  const { role, port, mark, profile } = spec;
  const lines = [
    "[Interface]",
    `PrivateKey = ${profile.privateKey}`,
    `ListenPort = ${role === "Server" ? port : 0}`,
    `FwMark = ${mark}`,
    ...peerLines(spec, sources),
    ...(dialled ? [`Endpoint = ${dialled}:${port}`, `PersistentKeepalive = ${keepaliveSeconds}`] : []),
  ];
  return turns.take(() => runWg("setconf", name, lines));
}

/** Replaces the addresses that the peer may have, and keeps the session. */
export function configureSources(name: string, spec: WireGuardSpec, sources: readonly Prefix[]): Promise<void> {
  return turns.take(() => runWg("addconf", name, peerLines(spec, sources)));
}

/** Takes the keys and the peer away, and frees a server's port. */
export function unconfigure(name: string): Promise<void> {
  return turns.take(() => runWg("setconf", name, ["[Interface]"]));
}
