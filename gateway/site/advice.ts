// Inputs that work, but probably not as their author means them to.
import type { MultiWan } from "../../cnf/model.ts";
import { expectedPrefixes, type DeviceInventory } from "../../cnf/routing/inventory.ts";
import { detectionMs } from "../../cnf/tracking/options.ts";
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import { contains, hostOf } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import type { Settings } from "../settings/settings.ts";
import { ipv4Of } from "../slices/members.ts";
import type { Gateway, Slice } from "../slices/model.ts";
import type { Inputs } from "../sources/inputs.ts";
import { movedDefaultRoutes } from "./default-route.ts";
import { isSelected } from "./roles.ts";
import { tunnelAdvice } from "./tunnel-advice.ts";

const slowDetectionMs = 5000;

/**
 * Warns of slice names in the settings that look like typos. Other unknown names pass here, because a slice's options
 * may be written before the slice exists.
 */
function unknownSlices(settings: Settings, slices: readonly Slice[]): Problem[] {
  const names = slices.map(({ name }) => name);
  return [...settings.slices.keys()].flatMap((name) => {
    const hint = names.includes(name)
      ? ""
      : didYouMean(
          name,
          names.filter((known) => !settings.slices.has(known)),
        );
    return hint
      ? problem(
          "slice-unknown",
          { object: `Slice/${name}` },
          `The settings name a slice ${name}, and there is none.${hint}`,
        )
      : [];
  });
}

/**
 * Warns of names under `peers` that no gateway leads to, if they look like typos or no gateway is left. A typo there
 * would disable a gateway in silence.
 */
function unknownPeers({ peers = [] }: Settings, gateways: readonly Gateway[]): Problem[] {
  const known = gateways.flatMap(({ peer }) => peer ?? []);
  const unlisted = known.filter((name) => !peers.includes(name));
  const wantsNone = unlisted.length > 0 && unlisted.length === known.length;
  return peers.flatMap((name) => {
    const hint = didYouMean(name, unlisted);
    return !known.includes(name) && (hint || wantsNone)
      ? problem(
          "peer-unknown",
          { object: "Site" },
          `The settings name a peer ${name}, and no gateway leads there.${hint}`,
        )
      : [];
  });
}

function wanAdvice(settings: Settings, { wans }: MultiWan): Problem[] {
  return wans.flatMap(({ name, device, enabled, unlisted, tracking }) => {
    const subject = interfaceSubject(device);
    if (unlisted)
      return problem(
        "wan-unlisted",
        subject,
        `${device} has a next hop but is not under wans, so it is closed and not used. List it under wans or lans.`,
      );
    const choseItsPace = settings.wans?.find((wan) => wan.device === device)?.track?.pace !== undefined;
    const ms = detectionMs(tracking);
    if (!enabled || choseItsPace || tracking.pace !== "mwan3" || ms <= slowDetectionMs) return [];
    const message = `With the mwan3 file's timers, a silent failure of ${name} takes up to ${Math.round(ms / 1000)} s to show. For about a second, set wans.${device}.track.pace to steady.`;
    return problem("tracking-slow", subject, message);
  });
}

function budgetAdvice({ wans = [] }: Settings): Problem[] {
  return wans
    .filter(({ monthlyMegabytes, monthlyWarnPercent }) => monthlyWarnPercent && !monthlyMegabytes)
    .map(({ device }) => {
      const message = `wans.${device}.monthlyWarnPercent has no effect without monthlyMegabytes. Set that, or remove it.`;
      return problem("option-unsupported", interfaceSubject(device), message);
    });
}

/**
 * Warns of LANs that may be IPv6 uplinks. A router advertisement alone does not make a device a WAN, so an IPv6 uplink
 * with a static address is taken for a LAN.
 */
function likelyUplinks(settings: Settings, inventory: DeviceInventory, lans: readonly DeviceName[]): Problem[] {
  const hasRouter = (name: DeviceName): boolean =>
    inventory.network.defaultRoutes.some(({ device }) => device === name);
  return lans
    .filter((name) => !settings.lans.includes(name) && hasRouter(name))
    .filter((name) => ipv4Of(expectedPrefixes(name, inventory)).length === 0)
    .map((name) => {
      const message = `A router on ${name} advertises a default route, and ${name} is trusted as a LAN. List it under wans if it is an uplink, or else under lans.`;
      return problem("wan-unlisted", interfaceSubject(name), message);
    });
}

function absentSlices(settings: Settings, slices: readonly Slice[]): Problem[] {
  const typos = unknownSlices(settings, slices).map(({ object }) => object);
  return distinct([...settings.slices.keys(), ...(settings.onlySlices ?? [])])
    .filter((name) => isSelected(name, settings) && !slices.some((slice) => slice.name === name))
    .filter((name) => !typos.includes(`Slice/${name}`))
    .map((name) => {
      const message = `The settings name a slice ${name}, and there is none. Add its resources, or take it out of the settings.`;
      return problem("slice-unknown", { object: `Slice/${name}` }, message);
    });
}

function hubOnlySettings({ advertise, hubOverWans }: Settings): Problem[] {
  const messages = [
    advertise.length > 0 &&
      "advertise has no effect without a hub, as peers dial the addresses in their own files. Remove it, and give the addresses to pair.",
    hubOverWans && "hubOverWans has no effect without a hub. Remove it.",
  ];
  return messages.flatMap((message) => (message ? problem("option-unsupported", { object: "Site" }, message) : []));
}

/** Returns the warnings that only the daemon can give. `check` cannot, as it does not see a hub. */
export function daemonAdviceOn({ settings, slicesUnread, hasHub }: Inputs, slices: readonly Slice[]): Problem[] {
  return [...(slicesUnread ? [] : absentSlices(settings, slices)), ...(hasHub ? [] : hubOnlySettings(settings))];
}

function sliceAdvice(
  slice: Slice,
  settings: Settings,
  inventory: DeviceInventory,
  gateways: readonly Gateway[],
): Problem[] {
  const { name, subject, attachment, localSubnet, via } = slice;
  const { address, reach = [], expose = [], namespaces = [] } = settings.slices.get(name) ?? {};
  const problems: Problem[] = [];
  if (attachment && localSubnet && !via) {
    const prefixes = expectedPrefixes(attachment, inventory);
    const isKnown = prefixes.length > 0 || inventory.network.devices.has(attachment);
    const message = `${attachment} has no address in ${localSubnet}, this cluster's part of slice ${name}, so its hosts cannot use the slice. Give it one, name another interface, or set slices.${name}.via.`;
    if (isKnown && !prefixes.some((prefix) => contains(localSubnet, hostOf(prefix))))
      problems.push(problem("attachment-outside", subject, message));
  }
  if (
    (attachment ?? expose[0] ?? reach[0] ?? namespaces[0] ?? slice.topology) &&
    !gateways.some((gateway) => gateway.slice === name)
  ) {
    const release = attachment
      ? ` To make ${attachment} a LAN, remove the slice and list ${attachment} under release.`
      : "";
    const message = `Slice ${name} has no gateway, so it reaches no peer. Add a WorkerSliceGateway.${release}`;
    problems.push(problem("gateway-missing", subject, message));
  }
  if (address && reach.length === 0 && !slice.topology?.usesExit)
    problems.push(
      problem("option-unsupported", subject, `slices.${name}.address has no effect without reach. Remove it.`),
    );
  return problems;
}

/** Returns warnings about the WANs, slices and peers that both the daemon and `check` can give. */
export function adviceOn(
  settings: Settings,
  inventory: DeviceInventory,
  multiWan: MultiWan,
  lans: readonly DeviceName[],
  slices: readonly Slice[],
  gateways: readonly Gateway[],
): Problem[] {
  return [
    ...wanAdvice(settings, multiWan),
    ...budgetAdvice(settings),
    ...likelyUplinks(settings, inventory, lans),
    ...movedDefaultRoutes(inventory),
    ...unknownSlices(settings, slices),
    ...unknownPeers(settings, gateways),
    ...slices.flatMap((slice) => sliceAdvice(slice, settings, inventory, gateways)),
    ...tunnelAdvice(settings, slices, gateways),
  ];
}
