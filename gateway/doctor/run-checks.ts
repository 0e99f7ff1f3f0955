import { messageOf } from "../../native/errors/failure.ts";
import { checkClock, checkCluster, checkHub, membershipOf } from "./api-servers.ts";
import { checkApps } from "./apps.ts";
import { checkCertificates } from "./certificates.ts";
import { connectServers } from "./api-connections.ts";
import type { DoctorContext } from "./context.ts";
import { checkDaemon, otherProblems } from "./daemon.ts";
import { checkNames, findingsOf, Skip, type CheckName, type Finding } from "./finding.ts";
import { checkFirewall } from "./firewall.ts";
import { checkHost } from "./host.ts";
import { checkIpsec } from "./ipsec.ts";
import { checkKernelFeatures } from "./kernel-features.ts";
import { checkLines } from "./lines.ts";
import { checkMtu } from "./mtu.ts";
import { checkPeers } from "./peers.ts";
import { checkRules } from "./rules.ts";
import { checkServices } from "./services.ts";
import { checkSysctls } from "./sysctls.ts";
import { checkWans } from "./wans.ts";
import { checkWireGuard } from "./wireguard.ts";

export interface DoctorReport {
  /** No check found an error. */
  ok: boolean;
  findings: Finding[];
}

type Check = (context: DoctorContext) => Finding[] | Promise<Finding[]>;

async function runCheck(name: CheckName, check: Check, context: DoctorContext): Promise<Finding[]> {
  try {
    return await check(context);
  } catch (error) {
    // Doctor runs on broken hosts, so a check may throw. That must not hide what the others found.
    return [findingsOf(name).skipped(error instanceof Skip ? error.message : `It failed: ${messageOf(error)}`)];
  }
}

/**
 * Runs all checks, and returns their findings in the order of `checkNames`. They run concurrently, so their timeouts do
 * not add up. A check that throws is reported as skipped.
 */
export async function runChecks(context: DoctorContext): Promise<DoctorReport> {
  const servers = connectServers(context);
  const membership = membershipOf(context, servers);
  const checks: Record<CheckName, Check> = {
    daemon: checkDaemon,
    host: async () => [...checkHost(context), ...(await checkWireGuard(context))],
    kernel: checkKernelFeatures,
    sysctls: checkSysctls,
    firewall: checkFirewall,
    rules: checkRules,
    hub: () => checkHub(context, servers, membership),
    cluster: () => checkCluster(context, servers, membership),
    clock: () => checkClock(servers),
    certificate: checkCertificates,
    wan: async () => [...(await checkWans(context)), ...checkLines(context)],
    peer: checkPeers,
    ipsec: checkIpsec,
    mtu: checkMtu,
    apps: checkApps,
    names: checkServices,
    problem: otherProblems,
  };
  const findings = (await Promise.all(checkNames.map((name) => runCheck(name, checks[name], context)))).flat();
  return { ok: findings.every(({ outcome }) => outcome !== "error"), findings };
}
