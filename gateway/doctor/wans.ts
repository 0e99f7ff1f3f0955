import { bytesPerMegabyte } from "../../cnf/metering/budget.ts";
import { totalBytes } from "../../cnf/metering/count.ts";
import type { NumberedWan } from "../../cnf/model.ts";
import { addressesOf, whyUnusable } from "../../cnf/routing/wans.ts";
import { hasNeighbours } from "../../cnf/tracking/next-hop.ts";
import { openProber } from "../../cnf/tracking/probes.ts";
import { parseAddress } from "../../native/net/address.ts";
import { ArpSocket } from "../../native/sockets/arp.ts";
import { EchoSocket } from "../../native/sockets/echo.ts";
import { lookUpByAnyWan } from "../../native/sockets/lookup.ts";
import { NeighbourSocket } from "../../native/sockets/neighbour-discovery.ts";
import type { WanStatus } from "../status/types.ts";
import { outageRemedy } from "../status/wan-problems.ts";
import { kernelOf, siteOf, type DoctorContext } from "./context.ts";
import { findingsOf, Skip, type Finding } from "./finding.ts";
import { layoutOf, type Uplink } from "./layout.ts";
import { answers, bindingTo } from "./probing.ts";

const probeNeeds = ["CAP_NET_ADMIN", "CAP_NET_RAW"];

/**
 * Whether the WAN's next hop answers, or undefined if it cannot be probed. ARP or neighbour discovery is tried too, as
 * a router may drop pings.
 */
async function nextHopAnswers(
  context: DoctorContext,
  { device, nextHop }: Omit<Uplink, "targets">,
): Promise<boolean | undefined> {
  try {
    const binding = nextHop && bindingTo(nextHop, device, kernelOf(context, ...probeNeeds), context.claim);
    if (!binding) return undefined;
    const probers = [
      new EchoSocket(binding, 8),
      ...(hasNeighbours(binding) ? [binding.family === 4 ? new ArpSocket(binding) : new NeighbourSocket(binding)] : []),
    ];
    return (await Promise.all(probers.map((prober) => answers(prober, nextHop)))).includes(true);
  } catch (error) {
    if (error instanceof Skip) return undefined;
    throw error;
  }
}

/**
 * The finding for an offline WAN. `reason` must be worded as in the status, because the remedy is chosen by its text.
 */
async function describeOutage(context: DoctorContext, wan: Omit<Uplink, "targets">, reason: string): Promise<Finding> {
  const { name, device, nextHop = "" } = wan;
  const fault = (more: string, remedy: string, commands?: string[]): Finding =>
    findingsOf("wan", name).error(`It is offline: ${reason}.${more}`, remedy, commands);
  if (reason.includes("is down")) return fault("", "Bring it up:", [`ip link set dev ${device} up`]);
  if (!reason.includes("answer")) return fault("", outageRemedy(device, reason));
  const isNextHopUp = await nextHopAnswers(context, wan);
  if (isNextHopUp === false)
    return fault(
      ` Its next hop, ${nextHop}, is silent too.`,
      `Check the modem or router on ${device}, and that ${nextHop} is its address.`,
    );
  const isTarget = reason.split(/,? /).includes(nextHop);
  const verdict = isTarget
    ? ` The link to ${nextHop} works, so that router drops the probes or is at fault.`
    : ` Its next hop, ${nextHop}, answers, so the fault lies beyond.`;
  return fault(isNextHopUp ? verdict : "", outageRemedy(device, reason));
}

function fromDaemon(
  context: DoctorContext,
  wan: Uplink,
  { state, reason = "", active, rttMs, unprobed, flapping, usage, drained }: WanStatus,
): Finding | Promise<Finding> {
  // The problem wan-flapping says more, with its remedy.
  if (flapping?.isHeld) return findingsOf("wan", wan.name).ok("It answers again, after failing repeatedly.");
  if (state !== "online") return describeOutage(context, wan, reason);
  const answering =
    rttMs === undefined || unprobed ? "" : `; ${wan.targets.join(", ")} answered in ${rttMs.toFixed(1)} ms`;
  const megabytes = (bytes: number): number => Math.floor(bytes / bytesPerMegabyte);
  const used = usage.budget
    ? ` It has used ${megabytes(totalBytes(usage))} of its ${megabytes(usage.budget.bytes)} MB this month.`
    : "";
  if (usage.budget?.state === "over")
    return findingsOf("wan", wan.name).warning(
      `It works, but its budget has closed it.${used}`,
      `Raise wans.${wan.device}.monthlyMegabytes, or wait for the month's end.`,
    );
  // The problem wan-drained has the warning, with its remedy.
  const use = drained
    ? `drained${active ? ", but in use as no other works" : ""}`
    : `online${active ? " and active" : ""}`;
  return findingsOf("wan", wan.name).ok(`It is ${use}${answering}.${used}`);
}

async function byProbing(context: DoctorContext, wan: NumberedWan): Promise<Finding> {
  const kernel = kernelOf(context, ...probeNeeds);
  const { name, device, family, tracking, nextHop = "" } = wan;
  const unusable = whyUnusable(wan, kernel.network);
  if (unusable) return describeOutage(context, wan, unusable);
  const wanAddresses = siteOf(context).multiWan.wans.flatMap((one) => addressesOf(one, kernel.network).slice(0, 1));
  const nameservers = context.inputs?.settings.nameservers ?? [];
  const outcomes = await Promise.all(
    tracking.targets.map(async (target) => {
      const address = parseAddress(target) ?? (await lookUpByAnyWan(target, family, wanAddresses, nameservers))[0];
      const binding = address && bindingTo(address, device, kernel, context.claim);
      return binding && answers(openProber(binding, tracking), address, target);
    }),
  );
  const { ok, skipped, warning } = findingsOf("wan", name);
  const targets = (outcome: boolean): string =>
    tracking.targets.filter((_, index) => outcomes[index] === outcome).join(", ");
  if (outcomes.includes(true)) return ok(`${targets(true)} answered.`);
  if (outcomes.includes(false) && !tracking.implicit)
    return describeOutage(context, wan, `${targets(false)} did not answer probes`);
  const isNextHopUp = await nextHopAnswers(context, wan);
  if (isNextHopUp && tracking.implicit) return ok(`Its next hop, ${nextHop}, answers.`);
  if (tracking.implicit && kernel.network.devices.get(device)?.mac === "")
    return warning(
      "It has carrier, but no next hop that answers probes.",
      `Set wans.${device}.track.targets to hosts beyond it that answer probes.`,
    );
  if (isNextHopUp === false) return describeOutage(context, wan, "nothing answers on it");
  const beyond = "Nothing beyond can be probed before the daemon has made its routes.";
  return isNextHopUp ? ok(`Its next hop, ${nextHop}, answers. ${beyond}`) : skipped(`It has carrier. ${beyond}`);
}

/** Checks each enabled WAN: from the daemon's status or, without a daemon, by probing. */
export async function checkWans(context: DoctorContext): Promise<Finding[]> {
  const { status } = context;
  const { wans = [], implicitUplink } = layoutOf(context) ?? {};
  const findings = status
    ? wans.flatMap((wan) =>
        status.wans.filter(({ name }) => name === wan.name).map(async (one) => fromDaemon(context, wan, one)),
      )
    : siteOf(context).multiWan.wans.flatMap((wan) => (wan.enabled ? byProbing(context, wan) : []));
  if (findings.length > 0) return Promise.all(findings);
  const { ok, warning } = findingsOf("wan");
  if (implicitUplink) return [ok(`There is none, and tunnels use the default route, on ${implicitUplink}.`)];
  if (!status) kernelOf(context);
  return [warning("There is none, and no default route for tunnels.", "List an uplink under wans in the settings.")];
}
