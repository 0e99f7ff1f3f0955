// The status and the problems of a site with two gateways.
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import type { HaRole } from "../ha/election.ts";
import type { Facts } from "../ha/messages.ts";
import type { MemberReport, PartnerReport } from "../ha/model.ts";
import { haSubject } from "../site/ha.ts";
import type { Site } from "../site/site.ts";
import type { Status } from "./types.ts";

/** What passes in every start, edit and handover is a problem only once it has lasted this long. */
const graceMs = 2000;

export interface ObservedHa {
  role: HaRole;
  since: Date;
  takeovers: number;
  isHandingOver: boolean;
  /** The pod of one replica that this standby waits to replace. */
  lonePod?: string;
  report?: MemberReport;
  partner?: PartnerReport;
  facts?: Facts;
  /** What the standby lacks of the active gateway's state, whichever of the two that is. */
  shortfall?: string;
  addresses: string[];
  copiedConnections: number;
  /** The other gateway does not have the key in this one's file. */
  usesFormerKey?: boolean;
  /** Each completes "Could not …". */
  failures: string[];
  problems: Problem[];
}

/** Why the standby could not take over with nothing lost, or undefined if it could. */
function whyUnready({ role, report, partner, shortfall }: ObservedHa): string | undefined {
  if (!report || !partner) return role === "active" ? "none is heard" : "it has not heard an active gateway";
  if (role === "standby") return report.faults > partner.faults ? `it has lost ${report.lost.join(", ")}` : shortfall;
  if (partner.isActive) return "the other gateway is active too";
  if (!partner.isEligible) return "it is starting or stopping, or cannot apply its inputs";
  if (partner.faults > report.faults) return "it has lost a LAN, or all its WANs";
  return partner.isSynced ? undefined : (shortfall ?? "it is still copying the active gateway's state");
}

export function isReadyAsStandby(observed: ObservedHa): boolean {
  // A rolling update ends the pod of one replica only once its successor is ready.
  if (observed.lonePod) return true;
  // It was ready when the handover began, and a Service must not drop it as it takes over.
  return observed.isHandingOver || whyUnready(observed) === undefined;
}

function startProblems({ report, lonePod }: ObservedHa): Problem[] {
  if (lonePod) {
    const message = `The pod ${lonePod} is from before the release had two replicas, and sends no heartbeats. This gateway becomes active when that pod has ended.`;
    return [problem("ha-mismatch", haSubject, message)];
  }
  const { taken, wrongKeyFrom, isDeferring } = report ?? {};
  const texts = [
    taken &&
      `Another host has the shared address ${taken.address} on ${taken.device}, so this gateway does not become active. If that is the other gateway, give it ha and the same key. Otherwise take the address off that host.`,
    wrongKeyFrom &&
      `The heartbeats from ${wrongKeyFrom} are made with another key. Copy the same key into ha.keyFile at both gateways.`,
  ];
  const split =
    "The other gateway cannot be heard, and keeps taking the tunnels, so both were active. This one has stepped down, and tries again within a minute. Mend the links between the two.";
  return [
    ...texts.flatMap((text) => (text ? problem("ha-failed", haSubject, text) : [])),
    ...(isDeferring ? [problem("ha-split", haSubject, split)] : []),
  ];
}

function aloneProblems({ role, report, partner, lonePod }: ObservedHa): Problem[] {
  if (partner || lonePod || !report || report.isStarting || report.isDeferring || report.wrongKeyFrom) return [];
  const message =
    role === "active"
      ? "There is no standby: the other gateway is not heard on any network. If it still runs, both are active. Start it, or mend the links between the two."
      : `No other gateway is heard, and this one does not take over, as it has ${report.lost[0] ? `lost ${report.lost.join(", ")}` : "not applied its inputs, or has no key"}.`;
  return [problem(role === "active" ? "ha-no-standby" : "ha-failed", haSubject, message)];
}

function partnerProblems(observed: ObservedHa, site: Site): Problem[] {
  const { partner, facts, addresses, report } = observed;
  if (!partner) return [];
  const reason = whyUnready(observed);
  const formerKey = "The two gateways' key files differ, so the former key is still in use. Copy the same key to both.";
  const differing = [...addresses, ...(facts?.addresses ?? addresses)].filter(
    (one) => !addresses.includes(one) || facts?.addresses.includes(one) === false,
  );
  const isWatched = (name: string): boolean =>
    [...site.roles.lans, ...site.roles.attachments].some((one) => one === name) ||
    site.multiWan.wans.some(({ device, enabled, metered }) => device === name && enabled && !metered);
  const unheard = [...(site.ha?.addresses.keys() ?? [])].filter(
    (name) => isWatched(name) && !partner.devices.includes(name) && !report?.lost.includes(name),
  );
  return [
    ...(reason ? [problem("ha-no-standby", haSubject, `The standby is not ready: ${reason}.`)] : []),
    ...(observed.usesFormerKey ? [problem("ha-mismatch", haSubject, formerKey)] : []),
    ...differing
      .slice(0, 1)
      .map((one) =>
        problem(
          "ha-mismatch",
          haSubject,
          `Only one of the two gateways has ${one} under ha.addresses. Give both the same.`,
        ),
      ),
    ...unheard.map((name) =>
      problem(
        "ha-mismatch",
        interfaceSubject(name),
        `The other gateway is not heard on ${name}, so its shared address may not work at both. Check both gateways' links to that network, and that it passes frames between them.`,
      ),
    ),
  ];
}

export class HaReporter {
  /** When each problem that waits for `graceMs` was first seen. */
  private firstSeenMs = new Map<string, number>();

  static beforeStart(role: HaRole): ObservedHa {
    const nothing = { addresses: [], failures: [], problems: [] };
    return { role, since: new Date(), takeovers: 0, isHandingOver: false, copiedConnections: 0, ...nothing };
  }

  status(observed: ObservedHa): NonNullable<Status["ha"]> {
    const { role, since, takeovers, addresses, copiedConnections, partner, facts } = observed;
    const reason = whyUnready(observed);
    return {
      role,
      since: since.toISOString(),
      takeovers,
      standbyReady: reason === undefined,
      reason,
      addresses,
      copiedConnections,
      partner: partner && {
        role: partner.isActive ? "active" : "standby",
        version: facts?.version,
        addresses: partner.addresses.map(({ peer }) => peer),
        interfaces: partner.devices,
      },
    };
  }

  problems(
    observed: ObservedHa,
    { site, keyFault, isRemoved }: { site: Site; keyFault?: string; isRemoved: boolean },
  ): Problem[] {
    const removed =
      "ha has been removed from the settings, but stays in force until a restart, as the site has another gateway. Stop that one and restart this, or put ha back.";
    return [
      ...(keyFault ? [problem("ha-failed", haSubject, keyFault)] : []),
      ...observed.failures.map((failure) =>
        problem("ha-failed", haSubject, `Could not ${failure}. It is tried again.`),
      ),
      ...(isRemoved ? [problem("ha-mismatch", haSubject, removed)] : []),
      ...startProblems(observed),
      ...aloneProblems(observed),
      ...this.lasting(observed.isHandingOver ? [] : partnerProblems(observed, site)),
      ...observed.problems,
    ];
  }

  private lasting(problems: readonly Problem[]): Problem[] {
    const nowMs = performance.now();
    const keyOf = ({ code, object }: Problem): string => `${code} ${object}`;
    const before = this.firstSeenMs;
    this.firstSeenMs = new Map(problems.map((one) => [keyOf(one), before.get(keyOf(one)) ?? nowMs]));
    return problems.filter((one) => nowMs - (before.get(keyOf(one)) ?? nowMs) >= graceMs);
  }
}
