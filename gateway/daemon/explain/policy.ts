// What marks and policies do with the packet.
import { matches } from "../../../cnf/match/evaluate.ts";
import type { NumberedWan, Policy, PolicyRule, Verdict } from "../../../cnf/model.ts";
import { verdictMark, wanMark } from "../../../cnf/routing/numbers.ts";
import { exitGuardOf } from "../../../cnf/routing/plan-exit-guard.ts";
import { stickySetName } from "../../../cnf/routing/plan-marks.ts";
import { familyOf } from "../../../native/net/address.ts";
import { packetMark } from "../../../native/net/claim.ts";
import { type DeviceName } from "../../../native/net/device-name.ts";
import { setHolds } from "../../../native/nftables/program.ts";
import { exitTunnels } from "../../site/topology.ts";
import { sliceMark } from "../../slices/numbers.ts";
import { sharesOf } from "../../status/wans.ts";
import { isFromIpsecGuest } from "./ipsec.ts";
import type { Trace } from "./trace.ts";

export function markOnArrival(trace: Trace, from: DeviceName): void {
  const { packet, slice } = trace;
  const { claim, firewall, multiWan } = trace.parts.site;
  trace.isTracked = !firewall.untracked.some((match) => matches(match, packet));
  if (!trace.isTracked) trace.addStep("A NOTRACK rule matches, so no policy steers it and no NAT applies.");
  if (slice && familyOf(packet.source) === 4) packet.mark = sliceMark(claim, slice).value;
  for (const { match, mark, xor } of firewall.marks) {
    if (matches(match, packet))
      packet.mark = (xor ? (packet.mark & ~mark.mask) ^ mark.value : (packet.mark & ~mark.mask) | mark.value) >>> 0;
  }
  const wan = multiWan.wans.find(({ device, family }) => device === from && family === familyOf(packet.source));
  if (wan && trace.isTracked) trace.setMark(wanMark(claim, wan.number));
}

/** Gives a packet that no policy has steered the mark that `planExitGuard` gives it. Call it after NAT. */
export function passExitGuard(trace: Trace, from: DeviceName): void {
  const { packet, parts } = trace;
  const { claim, multiWan, roles } = parts.site;
  const { lans, uplinks } = exitGuardOf(multiWan, roles, parts.network);
  if (lans.length === 0 || familyOf(packet.source) !== 4 || (packet.mark & claim.wanMarkMask) !== 0) return;
  const onward = trace.route({ destination: packet.destination });
  const isToLan = uplinks.includes(from) && onward.type === "unicast" && lans.some((name) => name === onward.device);
  if (lans.includes(from) || isToLan)
    packet.mark = (packet.mark | packetMark(claim, verdictMark(claim, "default")).value) >>> 0;
}

/** Replaces the packet's mark as `planClusterForwards` does. */
export function leaveToMainTable({ packet, parts }: Trace): void {
  const { claim } = parts.site;
  const { value, mask } = packetMark(claim, verdictMark(claim, "default"));
  packet.mark = ((packet.mark & ~mask) | value) >>> 0;
}

/** Applies the first policy rule that matches, or else the default policy, and marks the packet. */
export async function steer(trace: Trace, from: DeviceName): Promise<void> {
  const { multiWan, roles, paths } = trace.parts.site;
  const family = familyOf(trace.packet.source);
  if (!multiWan.families.includes(family)) return;
  const rule = multiWan.rules.find(({ match }) => matches(match, trace.packet));
  const byDefault =
    ([...roles.lans, ...roles.attachments, ...exitTunnels(paths)].includes(from) || isFromIpsecGuest(trace)) &&
    multiWan.wans.some((wan) => wan.family === family);
  const target = rule?.target ?? (byDefault ? multiWan.defaultPolicy : undefined);
  if (!target) {
    trace.addStep("No rule matches, and only LANs and slices fall to the default policy.");
    return;
  }
  trace.report.rule = rule?.name;
  trace.report.policy = typeof target === "string" ? target : target.name;
  trace.addStep(
    rule
      ? `The first rule that matches is ${rule.name} (${rule.place}), which uses ${trace.report.policy}.`
      : "No rule matches, so the WANs' metrics decide.",
  );
  const verdict = typeof target === "string" ? target : await choose(trace, target, rule);
  if (verdict) trace.setMark(verdictMark(trace.parts.site.claim, verdict));
}

/** Chooses among a policy's WANs and marks the packet. Returns the policy's last resort if no member is left. */
async function choose(trace: Trace, policy: Policy, rule: PolicyRule | undefined): Promise<Verdict | undefined> {
  const { site, health } = trace.parts;
  const family = familyOf(trace.packet.source);
  let shares = [...sharesOf(site.multiWan, policy, { family }, health)];
  for (const { wan, metric } of policy.members.filter(
    (member) => member.wan.family === family && !shares.some(([used]) => used === member.wan),
  )) {
    const { online, isHeld, faultBeyond, isOverBudget, isDrained } = health(wan);
    const unfit = health(wan).faultBy(policy.thresholds);
    const whyOut =
      faultBeyond ?? (isHeld ? "it keeps failing, and has not worked for long enough yet" : "it is offline");
    const whyPassed = isDrained ? "it is drained" : (unfit ?? `its metric is ${metric}`);
    const why = online ? whyPassed : whyOut;
    trace.addStep(`${wan.name} is not used: ${isOverBudget ? "it has used up its monthlyMegabytes" : why}.`);
  }
  const isPinned = (wan: NumberedWan): Promise<boolean> | false =>
    rule?.sticky !== undefined &&
    setHolds(site.claim.nftTable, stickySetName(rule.sticky.number, wan), trace.packet.source);
  for (const [wan] of shares) {
    if (!(await isPinned(wan))) continue;
    shares = [[wan, 100]];
    trace.addStep(`The rule is sticky, and this source was last sent to ${wan.name}.`);
  }
  const [first] = shares;
  if (!first) {
    trace.addStep(`No member is left, so the last resort applies: ${policy.lastResort}.`);
    return policy.lastResort;
  }
  if (health(first[0]).isDrained) trace.addStep(`${first[0].name} is drained, but no other member works.`);
  trace.report.wans = shares.map(([{ name, device }, percent]) => ({ name, device, percent }));
  trace.setMark(wanMark(site.claim, first[0].number));
  return undefined;
}
