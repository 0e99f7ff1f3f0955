// What the host did before the daemon came, and so must go on.
import {
  modeChainName,
  observedMode,
  othersChainName,
  type OthersMode,
  type OthersModes,
} from "../../cnf/firewall/others.ts";
import type { MultiWan } from "../../cnf/model.ts";
import type { Roles } from "../../cnf/roles.ts";
import { forwardedFamilies } from "../../cnf/routing/forwarding.ts";
import { familiesOnWans, type HostTraffic } from "../../cnf/routing/host-traffic.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";
import { readRuleCounts } from "../../native/nftables/counters.ts";
import type { HeldTable } from "../../native/nftables/listing.ts";
import { families, type Family } from "../../native/values/address.ts";
import { isTunnelDeviceName, loopback } from "../../native/values/device-name.ts";
import { distinct } from "../../native/values/diff.ts";
import { limits } from "../../native/values/limits.ts";
import { prefixesOf, type Network } from "../../native/values/network.ts";
import { problem, type Problem } from "../../native/values/problem.ts";
import type { Inputs } from "../sources/inputs.ts";
import type { SiteMemory } from "../store/memory.ts";
import { activeReleases } from "./roles.ts";
import type { Site } from "./site.ts";

const mostNamed = 5;

export interface ResolvedHost {
  traffic: HostTraffic;
  othersModes: OthersModes;
  problems: Problem[];
  memory: Pick<SiteMemory, "othersModes" | "defaultsOnWans" | "everLans">;
}

export function resolveHost(
  { settings, inPod }: Inputs,
  { wans }: MultiWan,
  roles: Roles,
  network: Network,
  memory: SiteMemory,
): ResolvedHost {
  const { forwardOthers } = settings;
  const isPod = inPod || roles.formerlyAnnotated.length > 0;
  const turnedOn = forwardedFamilies(wans, network);
  // It is decided once, just before we first turn forwarding on.
  const decided = (family: Family): OthersMode | undefined => {
    const seen = isPod ? "outbound" : observedMode(family, network);
    return memory.othersModes[family] ?? (turnedOn.includes(family) ? seen : undefined);
  };
  const modeOf = (family: Family): OthersMode => {
    if (isPod) return "outbound";
    if (forwardOthers !== undefined) return forwardOthers ? "all" : "none";
    return decided(family) ?? (observedMode(family, network) === "all" ? "all" : "outbound");
  };
  const own = wans.filter(({ enabled, device }) => enabled && (!isPod || roles.annotated.includes(device)));
  const defaultsOnWans = familiesOnWans(own, network, memory.defaultsOnWans);
  const released = activeReleases(settings, memory);
  const formerLans = memory.everLans.filter((device) => !released.includes(device));
  const everLans = isPod ? [] : distinct([...roles.lans, ...formerLans]).slice(0, 2 * limits.devices);
  const message = "forwardOthers has no effect in a pod, where no WAN reaches the cluster. Remove it.";
  return {
    traffic: { wans: own, families: defaultsOnWans, forwarded: defaultsOnWans.filter((one) => modeOf(one) !== "none") },
    othersModes: { 4: modeOf(4), 6: modeOf(6) },
    problems: isPod && forwardOthers !== undefined ? [problem("option-unsupported", { object: "Site" }, message)] : [],
    memory: { othersModes: { 4: decided(4), 6: decided(6) }, defaultsOnWans, everLans },
  };
}

/**
 * For the first pass. `hasRun`: the kernel holds an earlier run's work, so that forwarding is on says nothing. Without
 * that, a host that forwards has been set to since we found that it did not.
 */
export function recallOthersModes(
  { othersModes }: SiteMemory,
  held: HeldTable | undefined,
  hasRun: boolean,
  network: Network,
): SiteMemory["othersModes"] {
  const recall = (family: Family): OthersMode | undefined => {
    const known = othersModes[family];
    if (observedMode(family, network) !== "all") return known;
    if (!hasRun) return known === "none" ? "all" : known;
    const isNoted = (mode: "all" | "none"): boolean =>
      held?.chains.some(({ name }) => name === modeChainName(family, mode).toString()) ?? false;
    return known ?? (["all", "none"] as const).find(isNoted) ?? "outbound";
  };
  return { 4: recall(4), 6: recall(6) };
}

/** Says so if traffic is being refused that a program installed since may need. */
export function refusedOthers({ settings }: Inputs, { othersModes, claim, roles, around }: Site): Problem[] {
  if (settings.forwardOthers !== undefined || families.every((family) => othersModes[family] !== "none")) return [];
  const socket = new NetlinkSocket(protocols.netfilter);
  try {
    if (readRuleCounts(socket, claim.nftTable, othersChainName).every(({ packets }) => packets === 0)) return [];
  } finally {
    socket.close();
  }
  const known = [loopback, ...roles.wans, ...roles.lans, ...roles.attachments, ...roles.retired];
  const names = [...around.network.devices.values()]
    .filter(
      (device) => !known.includes(device.name) && !isTunnelDeviceName(device.name) && prefixesOf(device).length > 0,
    )
    .map(({ name }) => name);
  const message =
    `Traffic of a device with no role${names.length > 0 ? ` (${names.slice(0, mostNamed).join(" or ")})` : ""} is being dropped, as this host did not forward before slicegate. ` +
    "List the device under lans to route and masquerade it. Or set forwardOthers: true forwards all such devices without NAT, and false keeps this.";
  return [problem("forwarding-refused", { object: "Site" }, message)];
}
