import { messageOf } from "../../native/values/failure.ts";
import { checkClock, checkCluster, checkHub, membershipOf } from "./api-servers.ts";
import { checkCertificates } from "./certificates.ts";
import { serversOf } from "./contact.ts";
import { checkDaemon, otherProblems } from "./daemon.ts";
import { checkNames, findingsOf, Skip, type CheckName, type Finding } from "./finding.ts";
import { checkFirewall } from "./firewall.ts";
import { checkHost } from "./host.ts";
import { checkKernelFeatures } from "./kernel-features.ts";
import { checkMtu } from "./mtu.ts";
import { checkPeers } from "./peers.ts";
import { checkRules } from "./rules.ts";
import type { Scene } from "./scene.ts";
import { checkSysctls } from "./sysctls.ts";
import { checkWans } from "./wans.ts";

export interface Examination {
  /** No check found an error. */
  ok: boolean;
  findings: Finding[];
}

type Check = (scene: Scene) => Finding[] | Promise<Finding[]>;

async function run(name: CheckName, check: Check, scene: Scene): Promise<Finding[]> {
  try {
    return await check(scene);
  } catch (error) {
    // This runs where things are broken, and one check that breaks with them must not hide what the others found.
    return [findingsOf(name).skipped(error instanceof Skip ? error.message : `It failed: ${messageOf(error)}`)];
  }
}

/** All checks run at once, so their timeouts do not add up. */
export async function examine(scene: Scene): Promise<Examination> {
  const servers = serversOf(scene);
  const membership = membershipOf(scene, servers);
  const checks: Record<CheckName, Check> = {
    daemon: checkDaemon,
    host: checkHost,
    kernel: checkKernelFeatures,
    sysctls: checkSysctls,
    firewall: checkFirewall,
    rules: checkRules,
    hub: () => checkHub(scene, servers, membership),
    cluster: () => checkCluster(scene, servers, membership),
    clock: () => checkClock(servers),
    certificate: checkCertificates,
    wan: checkWans,
    peer: checkPeers,
    mtu: checkMtu,
    problem: otherProblems,
  };
  const findings = (await Promise.all(checkNames.map((name) => run(name, checks[name], scene)))).flat();
  return { ok: findings.every(({ outcome }) => outcome !== "error"), findings };
}
