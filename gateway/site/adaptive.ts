import type { NumberedWan } from "../../cnf/model.ts";
import { isWebMethod } from "../../cnf/tracking/extra-probes.ts";
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";

/** A point-to-point link's next hop lies beyond the line. Any other may be the modem, with no queue before it. */
function mayProbeAcrossLine({ tracking: { targets, implicit, method }, direct }: NumberedWan): boolean {
  return targets.length > 0 && method !== "arp" && (!implicit || direct);
}

/** Of a tracker whose answers are all that the controller gets. */
const longestIntervalMs = 1000;

function isProbedOften({ tracking: { method, intervalMs } }: NumberedWan): boolean {
  return !isWebMethod(method) || intervalMs <= longestIntervalMs;
}

/** Reports each WAN whose `adaptive` has no rate to adapt, or may have no way to see the line's delay. */
export function ineffectiveAdaptives(wans: readonly NumberedWan[]): Problem[] {
  const adaptive = wans.filter(({ leastPercent, enabled }) => enabled && leastPercent !== undefined);
  return distinct(adaptive, ({ device }) => device).flatMap(({ device, uploadKbps, downloadKbps }) => {
    const report = (reason: string): Problem[] => [
      problem("adaptive-ineffective", interfaceSubject(device), `wans.${device}.adaptive ${reason}`),
    ];
    if ((uploadKbps ?? downloadKbps) === undefined)
      return report("has no rate to adapt. Set uploadKbps, downloadKbps or both to the most that the line carries.");
    const across = adaptive.filter((wan) => wan.device === device && mayProbeAcrossLine(wan));
    if (across.some(isProbedOften)) return [];
    if (across.length > 0)
      return report(
        "gets too few answers, as http and https have no extra probes. " +
          `Choose another track.method, or set track.intervalMs to at most ${longestIntervalMs}.`,
      );
    return report(
      "has no probe that is sure to cross the line, as the next hop may be the modem. " +
        "Set track.targets to hosts beyond it, with a method other than arp.",
    );
  });
}
