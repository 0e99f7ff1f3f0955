import { execFile } from "node:child_process";
import { closeSync, openSync } from "node:fs";
import { promisify } from "node:util";
import { addon, AddonError, addonRemedy } from "../../native/addon/load.ts";
import { Failure, reasonOf } from "../../native/errors/failure.ts";
import { hasCapability } from "../../native/process/capabilities.ts";
import { programEnvironment } from "../../native/process/environment.ts";

export interface Prerequisite {
  name: string;
  /** Only a program has one. */
  version?: string;
  lack?: { fault: string; remedy: string; command?: string };
}

const capabilities = {
  NET_ADMIN: "to set routes, rules, queues and nftables",
  NET_RAW: "to send probes",
  SETUID: "for OpenVPN to give up root",
  SETGID: "for OpenVPN to give up root",
} as const;

function capability(short: keyof typeof capabilities): Prerequisite {
  const purpose = capabilities[short];
  const name = `CAP_${short}`;
  if (hasCapability(short)) return { name };
  const remedy = `Run as root, and in a pod add ${short} to securityContext.capabilities.`;
  return { name, lack: { fault: `${name} is missing; it is needed ${purpose}.`, remedy } };
}

function tun(): Prerequisite {
  const name = "/dev/net/tun";
  try {
    closeSync(openSync(name, "r+"));
    return { name };
  } catch (error) {
    const remedy = 'Run "modprobe tun" on the host, and in a pod be privileged or mount it as a hostPath.';
    return { name, lack: { fault: `${name} cannot be opened: ${reasonOf(error)}.`, remedy } };
  }
}

function builtAddon(): Prerequisite {
  try {
    addon();
    return { name: "addon" };
  } catch (error) {
    if (!(error instanceof AddonError)) throw error;
    return { name: "addon", lack: { fault: error.fault, remedy: addonRemedy, command: error.command } };
  }
}

async function program(name: string, debianPackage: string, minVersion: [number, number]): Promise<Prerequisite> {
  const wanted = minVersion.some(Boolean) ? `version ${minVersion.join(".")} or later` : "it";
  const remedy = `Install ${wanted} (apt-get install ${debianPackage}) and have it on PATH.`;
  try {
    const { stdout } = await promisify(execFile)(name, ["--version"], { env: programEnvironment() });
    const [version = "", major = 0, minor = 0] = /(\d+)\.(\d+)[.\d]*/.exec(stdout) ?? [];
    const [minMajor, minMinor] = minVersion;
    const isRecent = Number(major) > minMajor || (Number(major) === minMajor && Number(minor) >= minMinor);
    return { name, version, lack: isRecent ? undefined : { fault: `${name} ${version} is too old.`, remedy } };
  } catch (error) {
    return { name, lack: { fault: `${name} cannot be run: ${reasonOf(error).trim()}.`, remedy } };
  }
}

/** Checks the programs that only WireGuard gateways need. setpriv has `--pdeathsig` from 2.33. */
export function surveyWireGuard(hasKernelModule: boolean): Promise<Prerequisite[]> {
  const userSpace = (): Promise<Prerequisite>[] => [
    program("wireguard-go", "wireguard-go", [0, 0]),
    program("setpriv", "util-linux", [2, 33]),
  ];
  return Promise.all([program("wg", "wireguard-tools", [1, 0]), ...(hasKernelModule ? [] : userSpace())]);
}

const nft = (): Promise<Prerequisite> => program("nft", "nftables", [1, 0]);

function refuseIfAny(needed: readonly Prerequisite[]): void {
  const lacks = needed.flatMap(({ lack }) => (lack ? [lack.fault, lack.remedy, lack.command].join(" ").trim() : []));
  if (lacks.length > 0) throw new Failure(lacks.join("\n"));
}

/** Checks all that `run` needs: the addon, capabilities, the TUN device, nft and OpenVPN. A missing one has `lack`. */
export async function surveyPrerequisites(): Promise<Prerequisite[]> {
  return [
    builtAddon(),
    ...(["NET_ADMIN", "NET_RAW", "SETUID", "SETGID"] as const).map(capability),
    tun(),
    ...(await Promise.all([nft(), program("openvpn", "openvpn", [2, 6])])),
  ];
}

/** Throws a Failure unless the process can read and remove kernel state, which is all that some commands do. */
export async function requireKernelAccess(): Promise<void> {
  refuseIfAny([builtAddon(), capability("NET_ADMIN"), await nft()]);
}

/** Throws a Failure that lists every missing prerequisite of `run`. */
export async function requireAllToRun(): Promise<void> {
  refuseIfAny(await surveyPrerequisites());
}
