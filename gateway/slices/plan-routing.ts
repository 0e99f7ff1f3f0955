// The first of a slice's two guards: its traffic is routed by its own table, which leads to a tunnel or nowhere.
import { distinct } from "../../native/collections/diff.ts";
import { incremental } from "../../native/collections/incremental.ts";
import type { Fragment, HostSetting } from "../../native/converge/state.ts";
import { anyOverlap, type Prefix } from "../../native/net/address.ts";
import { groupPriority, pathGroupMarks, rulePriority, type Claim } from "../../native/net/claim.ts";
import { isTunnelDeviceName, loopback, type DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import { mainTable, routeMetrics, unreachableRoute, type Route, type Rule } from "../../native/net/routing.ts";
import type { NumberedSlice, Path } from "./model.ts";
import { linkLocalRange, pathMark, sliceMark, sliceTable } from "./numbers.ts";
import type { TranslationContext } from "./plan-translation.ts";
import { carriesAnything, type Translation } from "./translation.ts";

const family = 4;

function sliceRoutes(slice: NumberedSlice, claim: Claim, network: Network): Route[] {
  const table = sliceTable(claim, slice);
  const { attachment: device, localSubnet: destination } = slice;
  const end = unreachableRoute(table, slice.subnet);
  if (!device || !destination || !network.devices.get(device)?.up) return [end];
  return [
    end,
    {
      table,
      destination,
      device,
      via: slice.via,
      onLink: slice.via !== undefined,
      metric: routeMetrics.fixed,
      type: "unicast",
    },
  ];
}

/** Whether this host itself can send into the slice. */
function hasOwnAddress({ attachment, topology }: NumberedSlice): boolean {
  return attachment !== undefined || (topology?.ownAddresses.length ?? 0) > 0;
}

function sliceRules(slice: NumberedSlice, isUsed: boolean, claim: Claim): Rule[] {
  const action = sliceTable(claim, slice);
  // If two slices have the same subnet, this host's own traffic uses the first slice that it has an address in.
  const fromHost = rulePriority(claim, "sliceFromHost") + slice.number;
  // For replies from a WAN or the cluster, and for the kernel's own ICMP errors, only the mark identifies the slice.
  const byMark: Rule = { family, priority: rulePriority(claim, "sliceByMark"), mark: sliceMark(claim, slice), action };
  const own = slice.closedRanges.map((to): Rule => ({ family, priority: fromHost, inputDevice: loopback, to, action }));
  if (!slice.attachment) return isUsed ? [...(hasOwnAddress(slice) ? own : []), byMark] : [];
  return [
    ...own,
    { family, priority: rulePriority(claim, "sliceByDevice"), inputDevice: slice.attachment, action },
    byMark,
  ];
}

/**
 * Lets the kernel answer ARP on an attachment whose addresses an earlier slice has too. It answers only if it has a
 * route back to the asker, and would look for that in the earlier slice's table.
 */
function arpRules(slice: NumberedSlice, slices: readonly NumberedSlice[], claim: Claim): Rule[] {
  const { attachment, localSubnet, number } = slice;
  if (!attachment || !localSubnet) return [];
  const rivals = slices.filter((other) => other.number < number && anyOverlap(other.closedRanges, [localSubnet]));
  const [first] = rivals.filter(hasOwnAddress).sort((one, other) => one.number - other.number);
  // An attachment with the same addresses gives a route back, which is enough.
  const isShadowed = first && !(first.attachment && first.localSubnet === localSubnet);
  const within = { from: localSubnet, to: localSubnet, inputDevice: loopback };
  const priority = rulePriority(claim, "sliceFromHost");
  return isShadowed ? [{ family, priority, ...within, action: sliceTable(claim, slice) }] : [];
}

/**
 * Makes an attachment's unmarked packets unreachable. nftables marks all that an attachment may send; if nftables is
 * gone, those packets would follow the default route in clear text.
 */
function unfilteredRule(inputDevice: DeviceName, claim: Claim): Rule {
  const mark = { value: 0, mask: claim.sliceMarkMask };
  return { family, priority: rulePriority(claim, "unfiltered"), inputDevice, mark, action: "unreachable" };
}

function pathRules(path: Path, claim: Claim): Rule[] {
  const inputDevice = path.device;
  const action = sliceTable(claim, path.slice);
  const toTable: Rule = { family, priority: rulePriority(claim, "sliceByTunnel"), inputDevice, action };
  const mark = pathMark(claim, path);
  const unpinned: Rule = { family, priority: groupPriority(claim, "pathEnd", mark), mark, action: "unreachable" };
  return [
    // With a topology, only the mark leads from a tunnel to the slice's table. If nftables is gone, and `allow` and the
    // checks of transit with it, nothing is forwarded.
    ...(path.slice.topology ? [] : [toTable]),
    { family, priority: rulePriority(claim, "tunnelEnd"), inputDevice, action: "unreachable" },
    // Only a client is pinned to a WAN. A server answers through the WAN that it was reached on.
    ...(path.pairing.role === "Client" ? [unpinned] : []),
  ];
}

const planPathRules = incremental(pathRules, ({ key }) => key);

/**
 * Returns the rules that lead past the blocks of rules for single paths. A rule cannot match a group of devices, so
 * each known device has its own. A `goto` needs a rule at its target, and these two targets exist while any slice does.
 */
function skipRules({ roles, network, claim }: TranslationContext): Rule[] {
  const { wans, lans, attachments, retired } = roles;
  const known = [...wans, ...lans, ...attachments, ...retired, ...network.defaultRoutes.map(({ device }) => device)];
  const unmarkedSkip = rulePriority(claim, "unmarkedSkip");
  const action = { goto: rulePriority(claim, "linkLocal") };
  return [
    { family, priority: rulePriority(claim, "hostSkip"), inputDevice: loopback, action: { goto: unmarkedSkip } },
    ...distinct(known)
      .filter((name) => name !== loopback && !isTunnelDeviceName(name))
      .map((inputDevice): Rule => ({ family, priority: rulePriority(claim, "deviceSkip"), inputDevice, action })),
    { family, priority: unmarkedSkip, mark: { value: 0, mask: claim.sliceMarkMask }, action },
  ];
}

/**
 * Returns the rules that lead past the other groups of client paths. An empty group has one too, so that no target ever
 * changes: the kernel cannot tell two rules apart by their targets.
 */
function groupSkipRules({ paths, claim }: TranslationContext): Rule[] {
  if (!paths.some(({ pairing }) => pairing.role === "Client")) return [];
  return pathGroupMarks(claim).map((mark, group, marks) => {
    const next = marks[group + 1];
    const goto = next ? groupPriority(claim, "groupSkip", next) : rulePriority(claim, "linkLocal");
    return { family, priority: groupPriority(claim, "groupSkip", mark), inverted: true, mark, action: { goto } };
  });
}

/**
 * Returns the rules by which translated packets that miss their slice's table use the main table, unless they are for a
 * closed range. Only nftables sets their mark, so the rules match nothing if it is gone.
 */
function translatedRules(translations: readonly Translation[], closed: readonly Prefix[], claim: Claim): Rule[] {
  if (translations.length === 0) return [];
  const at = (place: Parameters<typeof rulePriority>[1]): Pick<Rule, "family" | "priority"> => ({
    family,
    priority: rulePriority(claim, place),
  });
  const action = { goto: rulePriority(claim, "translatedClosed") };
  return [
    ...translations.map(({ slice }): Rule => ({ ...at("translated"), mark: sliceMark(claim, slice), action })),
    { ...at("translatedSkip"), action: { goto: rulePriority(claim, "unmarkedSkip") } },
    ...[linkLocalRange, ...closed].map((to): Rule => ({ ...at("translatedClosed"), to, action: "unreachable" })),
    { ...at("translatedMain"), action: mainTable },
    { ...at("translatedEnd"), action: "unreachable" },
  ];
}

/** Returns the sysctls and device options that routing by slice needs. */
function sliceSettings(slices: readonly NumberedSlice[], { paths, network, roles }: TranslationContext): HostSetting[] {
  const attached = slices.filter(({ attachment }) => attachment && network.devices.has(attachment));
  const attachments = attached.flatMap(({ attachment }) => attachment ?? []);
  const members = [...attachments, ...paths.map(({ device }) => device)];
  const egressDevices = [
    ...network.defaultRoutes.map(({ device }) => device),
    ...roles.lans.filter((name) => network.devices.has(name)),
  ];
  const carrying = slices.filter((slice) => attached.includes(slice) || slice.topology);
  const rangesOf = ({ subnet, topology }: NumberedSlice): Prefix[] => topology?.ranges ?? [subnet];
  const shareSubnet = carrying.some((one, index) =>
    carrying.slice(index + 1).some((other) => anyOverlap(rangesOf(one), rangesOf(other))),
  );
  return [
    // Loose reverse-path filtering: traffic may arrive on any path, not only on the one that the route back takes.
    ...members.map((device) => ({ device, option: "rp_filter", value: 2 }) as const),
    // Reverse-path checks must use the packet's mark. Without it, the check of a reply to a slice's app hits
    // `unfilteredRule`, and that of a translated packet from a tunnel finds no route back.
    ...[...members, ...(attachments.length > 0 ? egressDevices : [])].map(
      (device) => ({ device, option: "src_valid_mark", value: 1 }) as const,
    ),
    // Two slices share addresses. Without these, an ICMP "fragmentation needed" or this host's own reply for one slice
    // could go to the host with that address in the other.
    ...(shareSubnet
      ? ["fwmark_reflect", "tcp_fwmark_accept"].map((name) => ({ sysctl: `net/ipv4/${name}`, value: 1 }))
      : []),
  ];
}

/**
 * Plans the slices' tunnel devices, routing tables, routing rules and sysctls. Routes into the tunnels follow path
 * health, and are planned in `steering.ts`.
 */
export function planSliceRouting(
  slices: readonly NumberedSlice[],
  translations: readonly Translation[],
  context: TranslationContext,
): Fragment {
  const { paths, claim, network, roles } = context;
  const unfiltered = roles.attachments.map((device) => unfilteredRule(device, claim));
  if (slices.length === 0) return { rules: unfiltered };
  const closed = distinct(slices.flatMap(({ closedRanges }) => closedRanges));
  return {
    tunDevices: paths.map(({ device, pairing, mtu, linkLocal }) => ({
      name: device,
      kind: pairing.kind.device,
      mtu,
      ...linkLocal,
    })),
    settings: sliceSettings(slices, context),
    routes: slices.flatMap((slice) => sliceRoutes(slice, claim, network)),
    rules: [
      ...slices.flatMap((slice) => sliceRules(slice, carriesAnything(slice, translations), claim)),
      ...slices.flatMap((slice) => arpRules(slice, slices, claim)),
      ...unfiltered,
      ...skipRules(context),
      ...groupSkipRules(context),
      ...translatedRules(translations, closed, claim),
      ...paths.flatMap((path) => planPathRules(path, claim)),
      ...closed.map((to): Rule => ({
        family,
        priority: rulePriority(claim, "sliceClosed"),
        to,
        action: "unreachable",
      })),
      {
        family,
        priority: rulePriority(claim, "linkLocal"),
        to: linkLocalRange,
        action: mainTable,
        suppressedLength: 0,
      },
      // Without its device, a path's probe address would follow the default route.
      { family, priority: rulePriority(claim, "linkLocalEnd"), to: linkLocalRange, action: "unreachable" },
    ],
  };
}
