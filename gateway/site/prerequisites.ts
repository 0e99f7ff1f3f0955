import { execFile } from "node:child_process";
import { closeSync, openSync, readFileSync } from "node:fs";
import { promisify } from "node:util";
import { Failure, reasonOf } from "../../native/values/failure.ts";
import { programEnvironment } from "../../native/values/program-path.ts";

const capabilityBits = { SETGID: 6, SETUID: 7, NET_ADMIN: 12, NET_RAW: 13 } as const;
type Capability = keyof typeof capabilityBits;

const purposes: Record<Capability, string> = {
  NET_ADMIN: "to set routes, rules, queues and nftables",
  NET_RAW: "to send probes",
  SETUID: "for OpenVPN to give up root",
  SETGID: "for OpenVPN to give up root",
};

function lackingCapabilities(needed: readonly Capability[]): string[] {
  const effective = BigInt(`0x${/^CapEff:\s*(\w+)/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1] ?? "0"}`);
  const lacking = needed.filter((name) => ((effective >> BigInt(capabilityBits[name])) & 1n) === 0n);
  return lacking.map(
    (name) =>
      `CAP_${name} is missing; it is needed ${purposes[name]}. Run as root, and in a pod add ${name} to securityContext.capabilities.`,
  );
}

function lackingTun(): string[] {
  try {
    closeSync(openSync("/dev/net/tun", "r+"));
    return [];
  } catch (error) {
    return [
      `/dev/net/tun cannot be opened: ${reasonOf(error)}. Run "modprobe tun" on the host, and in a pod be privileged or mount it as a hostPath.`,
    ];
  }
}

async function lackingProgram(program: string, debianPackage: string, least: [number, number]): Promise<string[]> {
  const remedy = `Install version ${least.join(".")} or later (apt-get install ${debianPackage}) and have it on PATH.`;
  try {
    const { stdout } = await promisify(execFile)(program, ["--version"], { env: programEnvironment() });
    const [found = "", major = 0, minor = 0] = /(\d+)\.(\d+)/.exec(stdout) ?? [];
    return (Number(major) - least[0] || Number(minor) - least[1]) >= 0
      ? []
      : [`${program} ${found} is too old. ${remedy}`];
  } catch (error) {
    return [`${program} cannot be run: ${reasonOf(error).trim()}. ${remedy}`];
  }
}

function refuseIfAny(lacks: string[]): void {
  if (lacks.length > 0) throw new Failure(lacks.join("\n"));
}

/** For commands that only read or remove kernel state. */
export async function requireKernelAccess(): Promise<void> {
  refuseIfAny([...lackingCapabilities(["NET_ADMIN"]), ...(await lackingProgram("nft", "nftables", [1, 0]))]);
}

/** Names everything that is missing at once. */
export async function requireAllToRun(): Promise<void> {
  const programs = await Promise.all([
    lackingProgram("nft", "nftables", [1, 0]),
    lackingProgram("openvpn", "openvpn", [2, 6]),
  ]);
  refuseIfAny([
    ...lackingCapabilities(["NET_ADMIN", "NET_RAW", "SETUID", "SETGID"]),
    ...lackingTun(),
    ...programs.flat(),
  ]);
}
