// Traces one new connection through the same rules that the kernel was given. Routes are looked up in the kernel
// itself.
import type { FilterRule } from "../../../cnf/firewall/model.ts";
import { matches } from "../../../cnf/match/evaluate.ts";
import { hostTable, wanTable } from "../../../cnf/routing/numbers.ts";
import { familyOf } from "../../../native/net/address.ts";
import { isTunnelDeviceName, type DeviceName } from "../../../native/net/device-name.ts";
import { mainTable } from "../../../native/net/routing.ts";
import { type RouteAnswer } from "../../../native/netlink/route-lookup.ts";
import { describeRate } from "../../status/lines.ts";
import type { Explanation } from "../../status/types.ts";
import { refuseOverBudget } from "./budget.ts";
import { intoIpsec, isFromIpsecGuest, refuseForIpsec, refuseFromIpsec } from "./ipsec.ts";
import { leaveToMainTable, markOnArrival, passExitGuard, steer } from "./policy.ts";
import { deliver, serviceCalled, toService } from "./services.ts";
import { fromTunnel, intoTunnel, refuse } from "./slices.ts";
import { Trace, type ExplainParts, type Question } from "./trace.ts";

/**
 * Removes from the report the WANs that the firewall refuses, as it may treat a policy's WANs differently. If it
 * refuses them all, they stay, and the caller reports the first one's refusal.
 */
function leaveOutRefusedWans(trace: Trace): void {
  const { report, packet } = trace;
  const ruleFor = ({ device }: { device: string }): FilterRule | undefined =>
    trace.parts.site.firewall.forward.find(({ match }) => matches(match, { ...packet, to: device as DeviceName }));
  const open = report.wans.filter((wan) => (ruleFor(wan)?.verdict ?? "accept") === "accept");
  if (!open[0]) return;
  for (const wan of report.wans.filter((one) => !open.includes(one))) {
    trace.addStep(`The ${wan.percent} % that draw ${wan.name} are refused: ${ruleFor(wan)?.reason ?? ""}.`);
  }
  report.wans = open;
  packet.to = open[0].device as DeviceName;
  report.device = packet.to;
}

/** Ends the trace of a packet that is routed out of a device: a tunnel, a WAN or any other. */
function send(trace: Trace, { device, via, table }: Extract<RouteAnswer, { type: "unicast" }>): Explanation {
  const { packet, report } = trace;
  const { paths, roles, multiWan, firewall, claim } = trace.parts.site;
  packet.to = device;
  report.device = device;
  const path = paths.find((candidate) => candidate.device === device);
  if (path) return intoTunnel(trace, path);
  const encrypted = intoIpsec(trace);
  if (encrypted) return encrypted;
  const isAttachment = (name: DeviceName | undefined): boolean =>
    name !== undefined && roles.attachments.includes(name);
  const isCrossing =
    isAttachment(device) || (isAttachment(packet.from) && device !== undefined && roles.lans.includes(device));
  if (packet.from && packet.from !== device && isCrossing)
    return trace.end("dropped", "A slice's network is kept apart from all others.");

  const wan = multiWan.wans.find((one) => one.device === device && one.family === familyOf(packet.source));
  const byPolicy = report.wans.length > 0 && wan !== undefined && table === wanTable(claim, wan.number);
  if (byPolicy) leaveOutRefusedWans(trace);
  const refusal =
    refuseOverBudget(trace) ?? (trace.staysInSlice() ? undefined : trace.filter(packet.from ? "forward" : "output"));
  if (refusal) return refusal;
  if (!byPolicy) {
    trace.addStep(
      table === hostTable(claim)
        ? "The main table's way there is out, so it fails over."
        : `A route in ${table === mainTable ? "the main table" : `table ${table ?? 0}`} decides${report.wans.length > 0 ? ", as it outranks the policy" : ""}.`,
    );
    report.wans = wan ? [{ name: wan.name, device: wan.device, percent: 100 }] : [];
  }
  const translation = trace.isTracked
    ? firewall.sourceNat.find(
        ({ match, address }) =>
          matches(match, packet) && familyOf(address ?? packet.source) === familyOf(packet.source),
      )
    : undefined;
  const isTranslated = translation !== undefined && translation.type !== "none";
  if (isTranslated)
    trace.addStep(
      translation.address ? `${translation.reason} gives it the source ${translation.address}.` : "It is masqueraded.",
    );
  else if (translation && packet.from) trace.addStep(`It keeps its source: ${translation.reason}.`);
  const closed =
    packet.from && !isTranslated && !packet.translated
      ? firewall.others.find(({ match }) => matches(match, packet))
      : undefined;
  if (closed?.verdict === "drop")
    return trace.end("dropped", `Unless another program translates it, it is dropped: ${closed.reason}.`);
  for (const line of trace.parts.lines)
    if (report.wans.some((one) => one.device === line.device)) trace.addStep(describeRate(line));
  const ways = report.wans.map(({ name, percent }) => (percent < 100 ? `${name} (${percent} % of connections)` : name));
  const exit = ways.join(" or ") || (device ?? "another device");
  const nextHop = via && report.wans.every(({ percent }) => percent === 100) ? `, via ${via}` : "";
  return trace.end(wan ? "wan" : "routed", `It leaves by ${exit}${nextHop}.`);
}

/**
 * Says where a new connection would go and why, step by step, in the kernel's order: marks, policy, DNAT, routing, filter
 * and SNAT. It sends no packet and changes nothing.
 */
export async function explain(parts: ExplainParts, question: Question): Promise<Explanation> {
  const trace = new Trace(parts, question);
  const { packet } = trace;
  const { roles, firewall, ipsec } = trace.parts.site;
  trace.report.interface = packet.from;
  if (parts.isStandby)
    trace.addStep("This gateway is the standby, and runs no tunnel. Ask the active one for what happens now.");
  if (packet.from && isTunnelDeviceName(packet.from)) return fromTunnel(trace);
  trace.addStep(packet.from ? `It arrives on ${packet.from}.` : "It is this host's own, and rules do not steer that.");
  const undelivered = refuseFromIpsec(trace);
  if (undelivered) return undelivered;
  const named = serviceCalled(trace);
  if (named) return toService(trace, named);
  if (packet.from) {
    markOnArrival(trace, packet.from);
    const isSteered =
      trace.isTracked &&
      (![...roles.wans, ...ipsec.devices].includes(packet.from) || isFromIpsecGuest(trace)) &&
      !trace.staysInSlice() &&
      !packet.isToHost;
    if (isSteered) await steer(trace, packet.from);
    const forward =
      trace.staysInSlice() || !trace.isTracked
        ? undefined
        : firewall.destinationNat.find(
            ({ match, address }) =>
              matches(match, packet) && familyOf(address ?? packet.source) === familyOf(packet.source),
          );
    if (forward && forward.type !== "none") {
      trace.translate(forward.address ?? packet.destination, forward.ports?.[0] ?? packet.destinationPort);
      trace.addStep(
        `${forward.reason} sends it to ${forward.address ?? "this host"}${forward.ports ? `, port ${forward.ports[0]}` : ""}.`,
      );
      if (!forward.address) return deliver(trace);
      if (forward.intoCluster && !roles.wans.includes(packet.from)) leaveToMainTable(trace);
    }
    passExitGuard(trace, packet.from);
  }
  const answer = trace.route({
    source: packet.source,
    destination: packet.destination,
    from: packet.from,
    mark: packet.mark,
  });
  if (answer.type === "local") return refuseOverBudget(trace) ?? deliver(trace);
  if (answer.type === "unicast") return send(trace, answer);
  return (trace.staysInSlice() ? undefined : refuseForIpsec(trace)) ?? refuse(trace, answer.type);
}
