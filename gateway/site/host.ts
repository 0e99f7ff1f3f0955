// Keeps the host's own routing and forwarding working as they did before the daemon started.
import { modeChainName, observedMode, type OthersMode, type OthersModes } from "../../cnf/firewall/others.ts";
import type { MultiWan } from "../../cnf/model.ts";
import type { Roles } from "../../cnf/roles.ts";
import { forwardedFamilies } from "../../cnf/routing/forwarding.ts";
import { familiesOnWans, type HostTraffic } from "../../cnf/routing/host-traffic.ts";
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Family } from "../../native/net/address.ts";
import type { Network } from "../../native/net/network.ts";
import type { HeldTable } from "../../native/nftables/listing.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Inputs } from "../sources/inputs.ts";
import type { SiteMemory } from "../store/memory.ts";
import { activeReleases } from "./roles.ts";

export interface ResolvedHost {
  traffic: HostTraffic;
  othersModes: OthersModes;
  problems: Problem[];
  memory: Pick<SiteMemory, "othersModes" | "defaultsOnWans" | "everLans">;
}

/**
 * Decides which WANs the host's own traffic fails over between, and how to forward for devices that have no role.
 * `forwardOthers` sets the latter on a plain host; without it, the host goes on as it did before.
 */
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
  // The mode is recorded once, just before we first turn forwarding on. After that we would see only our own setting.
  const decided = (family: Family): OthersMode | undefined => {
    const seen = isPod ? "outbound" : observedMode(family, network);
    return memory.othersModes[family] ?? (turnedOn.includes(family) ? seen : undefined);
  };
  const modeOf = (family: Family): OthersMode => {
    if (isPod) return "outbound";
    if (forwardOthers !== undefined) return forwardOthers ? "all" : "none";
    return decided(family) ?? (observedMode(family, network) === "all" ? "all" : "outbound");
  };
  const own = wans.filter(({ device }) => !isPod || roles.annotated.includes(device));
  const defaultsOnWans = familiesOnWans(own, network, memory.defaultsOnWans);
  const released = activeReleases(settings, memory);
  const previousLans = memory.everLans.filter((device) => !released.includes(device));
  const everLans = isPod ? [] : distinct([...roles.lans, ...previousLans]).slice(0, 2 * limits.devices);
  const message = "forwardOthers has no effect in a pod, where no WAN reaches the cluster. Remove it.";
  return {
    traffic: { wans: own, families: defaultsOnWans, forwarded: defaultsOnWans.filter((one) => modeOf(one) !== "none") },
    othersModes: { 4: modeOf(4), 6: modeOf(6) },
    problems: isPod && forwardOthers !== undefined ? [problem("option-unsupported", { object: "Site" }, message)] : [],
    memory: { othersModes: { 4: decided(4), 6: decided(6) }, defaultsOnWans, everLans },
  };
}

/**
 * Returns the forwarding modes for the first pass, from the stored ones and the kernel.
 *
 * `hasRun` says that the kernel holds an earlier run's state. Forwarding may then be on because of us, so a mode that
 * is not stored is read from the chain names in `held`. Without `hasRun`, forwarding that is on was turned on by
 * someone else, so a stored "none" becomes "all".
 */
export function recoverOthersModes(
  { othersModes }: SiteMemory,
  held: HeldTable | undefined,
  hasRun: boolean,
  network: Network,
): SiteMemory["othersModes"] {
  const recover = (family: Family): OthersMode | undefined => {
    const known = othersModes[family];
    if (observedMode(family, network) !== "all") return known;
    if (!hasRun) return known === "none" ? "all" : known;
    const isNoted = (mode: "all" | "none"): boolean =>
      held?.chains.some(({ name }) => name === modeChainName(family, mode).toString()) ?? false;
    return known ?? (["all", "none"] as const).find(isNoted) ?? "outbound";
  };
  return { 4: recover(4), 6: recover(6) };
}
