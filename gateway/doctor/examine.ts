import { messageOf } from "../../native/errors/failure.ts";
import { checkClock, checkCluster, checkHub, membershipOf } from "./api-servers.ts";
import { checkCertificates } from "./certificates.ts";
import { serversOf } from "./contact.ts";
import type { DoctorContext } from "./context.ts";
import { checkDaemon, otherProblems } from "./daemon.ts";
import { checkNames, findingsOf, Skip, type CheckName, type Finding } from "./finding.ts";
import { checkFirewall } from "./firewall.ts";
import { checkHost } from "./host.ts";
import { checkKernelFeatures } from "./kernel-features.ts";
import { checkMtu } from "./mtu.ts";
import { checkPeers } from "./peers.ts";
import { checkRules } from "./rules.ts";
import { checkSysctls } from "./sysctls.ts";
import { checkWans } from "./wans.ts";

export interface Examination {
  /** No check found an error. */
  ok: boolean;
  findings: Finding[];
}

type Check = (context: DoctorContext) => Finding[] | Promise<Finding[]>;

async function run(name: CheckName, check: Check, context: DoctorContext): Promise<Finding[]> {
  try {
    return await check(context);
  } catch (error) {
    // This runs where things are broken, and one check that breaks with them must not hide what the others found.
    return [findingsOf(name).skipped(error instanceof Skip ? error.message : `It failed: ${messageOf(error)}`)];
  }
}

/** All checks run at once, so their timeouts do not add up. */
export async function examine(context: DoctorContext): Promise<Examination> {
  const servers = serversOf(context);
  const membership = membershipOf(context, servers);
  const checks: Record<CheckName, Check> = {
    daemon: checkDaemon,
    host: checkHost,
    kernel: checkKernelFeatures,
    sysctls: checkSysctls,
    firewall: checkFirewall,
    rules: checkRules,
    hub: () => checkHub(context, servers, membership),
    cluster: () => checkCluster(context, servers, membership),
    clock: () => checkClock(servers),
    certificate: checkCertificates,
    wan: checkWans,
    peer: checkPeers,
    mtu: checkMtu,
    problem: otherProblems,
  };
  const findings = (await Promise.all(checkNames.map((name) => run(name, checks[name], context)))).flat();
  return { ok: findings.every(({ outcome }) => outcome !== "error"), findings };
}
