import type { NumberedWan } from "../../cnf/model.ts";
import { policyWithoutWan } from "../../cnf/routing/policy-problems.ts";
import { hasEgress } from "../../cnf/routing/wans.ts";
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import { families } from "../../native/net/address.ts";
import type { Site } from "../site/site.ts";
import type { PolicyStatus, WanStatus } from "./types.ts";

/**
 * A sentence that says what to do about an offline WAN. It is chosen by the text of `reason`, which must be worded as
 * in the status.
 */
export function outageRemedy(device: string, reason: string): string {
  if (reason.includes("missing")) return `Attach ${device}, or correct its name in the settings or the annotations.`;
  if (reason.includes("is down")) return `Bring it up: ip link set dev ${device} up.`;
  if (reason.includes("carrier")) return `Check the cable of ${device}, and the modem or switch port at its far end.`;
  if (/no IPv\d address/.test(reason)) return `Check the DHCP client or the CNI that gives ${device} its address.`;
  if (reason.includes("no next hop")) return `Set wans.${device}.nextHop.`;
  if (reason.includes(" reached ")) return `Check the line with its provider, or raise wans.${device}.track.quality.`;
  if (reason.includes("probes"))
    return `Check the line with its provider, and that wans.${device}.track.targets answer probes.`;
  return `Check the modem or router on ${device}, and the line with its provider.`;
}

function unprobedRemedy({ device }: NumberedWan, reason: string): string {
  if (reason.includes("socket")) return "Check that the daemon has CAP_NET_RAW and spare file descriptors.";
  if (reason.includes("resolve")) return `Add an address to wans.${device}.track.targets, or set nameservers.`;
  return `Set wans.${device}.track.targets to hosts beyond it that answer probes.`;
}

function problemsOf(wan: NumberedWan, status: WanStatus | undefined): Problem[] {
  const { name, device, tracking, nextHop } = wan;
  const subject = interfaceSubject(device);
  if (!wan.enabled) return [];
  // A missing device may be a PPP link that has not been dialled yet, and that needs no next hop.
  if (!hasEgress(wan) && !status?.reason?.includes("missing"))
    return [problem("next-hop-missing", subject, `WAN ${name} has no next hop. Set wans.${device}.nextHop.`)];
  const { reason, unprobed, flapping, tracker } = status ?? {};
  const problems = (tracker?.targets ?? [])
    .filter(({ state }) => state === "unresolved")
    .map(({ target }) => {
      const message = `The target ${target} of WAN ${name} does not resolve, and is not probed. Check the name and DNS, or set nameservers.`;
      return problem("target-unresolved", subject, message);
    });
  if (unprobed) {
    const message = `WAN ${name} cannot be probed: ${unprobed}. A failure takes seconds to show, and may not show without traffic. ${unprobedRemedy(wan, unprobed)}`;
    problems.push(problem("wan-unprobed", subject, message));
  }
  if (tracking.targets.every((target) => target === nextHop)) {
    const probed = tracking.targets.length === 0 ? "Nothing is probed" : "Only the next hop is probed";
    const message = `${probed} on WAN ${name}, so a failure beyond it may go unseen. Set wans.${device}.track.targets.`;
    problems.push(problem("tracking-next-hop", subject, message));
  }
  if (reason && !flapping?.isHeld)
    problems.push(
      problem("wan-offline", subject, `WAN ${name} is offline: ${reason}. ${outageRemedy(device, reason)}`),
    );
  if (flapping) {
    const message = `WAN ${name} keeps failing, and must work for ${flapping.holdMs / 1000} s before traffic leaves another WAN for it. Check the line with its provider, or raise wans.${device}.track.down if its short stalls are normal.`;
    problems.push(problem("wan-flapping", subject, message));
  }
  return problems;
}

/** A problem for each policy in use whose members of one address family are all out of use. */
function strandedPolicies(
  { multiWan }: Site,
  statuses: readonly WanStatus[],
  policies: readonly PolicyStatus[],
): Problem[] {
  const statusOf = (wan: NumberedWan): WanStatus | undefined => statuses[multiWan.wans.indexOf(wan)];
  return multiWan.policiesInUse.flatMap((policy) => {
    const shares = policies.find(({ name }) => name === policy.name)?.members ?? [];
    const isUsed = (wan: NumberedWan): boolean | undefined =>
      wan.peer
        ? shares.some((share) => share.wan === wan.name && share.percent > 0)
        : statusOf(wan)?.policies.includes(policy.name);
    const out = families.flatMap((family) => {
      const wans = distinct(policy.members.map(({ wan }) => wan)).filter((wan) => wan.family === family);
      return wans.some(isUsed) ? [] : wans.map(({ name }) => name);
    });
    const hasSpent = statuses.some(({ name, usage }) => out.includes(name) && usage.budget?.state === "over");
    const state = hasSpent ? (out.length > 1 ? "offline or over budget" : "over budget") : "offline";
    const why = `${out.join(", ")} ${out.length > 1 ? "are" : "is"} ${state}`;
    const remedy = policy.isDefault ? "Bring a WAN back." : "Bring a member back, or add another WAN to its members.";
    return out.length > 0 ? policyWithoutWan(policy, why, remedy) : [];
  });
}

/** The WANs' and policies' problems. `statuses` must be in the order of the site's WANs. */
export function wanProblems(site: Site, statuses: readonly WanStatus[], policies: readonly PolicyStatus[]): Problem[] {
  const { multiWan, roles } = site;
  if (multiWan.wans.length === 0 && roles.annotated.length > 0) {
    const message =
      "No annotated device has a next hop, so there is no WAN: tunnels use the default route, and nothing else " +
      "is forwarded out. To make a device a WAN, set wans.<device>.nextHop.";
    return [problem("no-wan", { object: "Site" }, message)];
  }
  return [
    ...multiWan.wans.flatMap((wan, index) => problemsOf(wan, statuses[index])),
    ...strandedPolicies(site, statuses, policies),
  ];
}
