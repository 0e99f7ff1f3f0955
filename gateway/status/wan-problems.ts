import { hasWayOut } from "../../cnf/routing/wans.ts";
import { interfaceSubject, problem, type Problem } from "../../native/values/problem.ts";
import type { Site } from "../site/site.ts";
import type { WanStatus } from "./types.ts";

export function wanProblems({ multiWan: { wans }, roles }: Site, statuses: readonly WanStatus[]): Problem[] {
  if (wans.length === 0 && roles.annotated.length > 0) {
    const message =
      "No annotated device has a next hop, so there is no WAN: tunnels use the default route, and nothing else " +
      "is forwarded out. To make a device a WAN, set wans.<device>.nextHop.";
    return [problem("no-wan", { object: "Site" }, message)];
  }
  return wans.flatMap((wan, index) => {
    const { name, device, tracking, nextHop } = wan;
    const subject = interfaceSubject(device);
    if (!wan.enabled) return [];
    if (!hasWayOut(wan))
      return problem("next-hop-missing", subject, `WAN ${name} has no next hop. Set wans.${device}.nextHop.`);
    const reason = statuses[index]?.reason;
    const probed = tracking.targets.length === 0 ? "Nothing is probed" : "Only the next hop is probed";
    const blind = `${probed} on WAN ${name}, so a failure beyond it goes unseen. Set wans.${device}.track.targets.`;
    const unresolved = statuses[index]?.tracker?.targets.filter(({ state }) => state === "unresolved") ?? [];
    return [
      ...unresolved.map(({ target }) =>
        problem(
          "target-unresolved",
          subject,
          `The target ${target} of WAN ${name} does not resolve, and is not probed. Check the name and the pod's DNS.`,
        ),
      ),
      ...(tracking.targets.every((target) => target === nextHop) ? [problem("tracking-next-hop", subject, blind)] : []),
      ...(reason ? [problem("wan-offline", subject, `WAN ${name} is offline: ${reason}.`)] : []),
    ];
  });
}
