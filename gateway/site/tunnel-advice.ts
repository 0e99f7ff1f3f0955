// Settings that a gateway's kind of tunnel cannot follow.
import { problem, type Problem, type Subject } from "../../native/errors/problem.ts";
import { defaultRenegotiateSeconds } from "../settings/paths.ts";
import type { Settings } from "../settings/settings.ts";
import type { Gateway, Slice } from "../slices/model.ts";
import { hasMode } from "../slices/path-uses.ts";

/** `why` is the mode, and then the cause. */
export function fallbackProblem(subject: Subject, peer: string, why: string): Problem {
  return problem("multipath-unavailable", subject, `Traffic to ${peer} fails over instead of using ${why}.`);
}

function lostModes({ subject, peer = "the peer", readiness }: Gateway, slice: Slice): Problem[] {
  const reason = readiness.state === "ready" ? readiness.pairing.kind.whyNoCopies : undefined;
  return (["duplicate", "resend"] as const).flatMap((mode) =>
    reason && hasMode(slice, mode) ? fallbackProblem(subject, peer, `${mode}, because ${reason}`) : [],
  );
}

/** Whether some of them run, and none of those with OpenVPN. */
function lackOpenVpn(gateways: readonly Gateway[]): boolean {
  const types = gateways.flatMap(({ readiness }) => (readiness.state === "ready" ? readiness.pairing.kind.type : []));
  return types.length > 0 && !types.includes("OpenVPN");
}

function onlyForOpenVpn(subject: Subject, key: string): Problem {
  return problem("option-unsupported", subject, `${key} has no effect, as it is only for OpenVPN gateways. Remove it.`);
}

export function tunnelAdvice(settings: Settings, slices: readonly Slice[], gateways: readonly Gateway[]): Problem[] {
  const problems = slices.flatMap((slice) => {
    const own = gateways.filter((gateway) => gateway.slice === slice.name);
    return [
      ...own.flatMap((gateway) => lostModes(gateway, slice)),
      ...(slice.shortKeepalive && lackOpenVpn(own)
        ? [onlyForOpenVpn(slice.subject, `slices.${slice.name}.shortKeepalive`)]
        : []),
    ];
  });
  if (settings.keys.renegotiateSeconds !== defaultRenegotiateSeconds && lackOpenVpn(gateways))
    problems.push(onlyForOpenVpn({ object: "Site" }, "keys.renegotiateSeconds"));
  return problems;
}
