// Gives the slices' topologies what they need to know of the rest of the site.
import type { MultiWan, Policy, PolicyRule } from "../../cnf/model.ts";
import type { Roles } from "../../cnf/roles.ts";
import { withRules } from "../../cnf/routing/with-rules.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { familyOf, hostOf, networkOf, parseAddress, prefixFrom } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { limits } from "../../native/parsing/limits.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import { resolveClasses } from "../slices/classes.ts";
import type { Gateway, Path, Slice } from "../slices/model.ts";
import type { ResolvedSlices, SliceInputs } from "../slices/resolve.ts";
import { openRanges, reservedAddress, type ReservedRange } from "../slices/topology/check.ts";
import { resolveGuards } from "../slices/topology/guarded.ts";
import { resolveTopologies } from "../slices/topology/resolve.ts";
import type { Inputs } from "../sources/inputs.ts";
import type { SiteMemory } from "../store/memory.ts";
import { howToRelease } from "./closed-devices.ts";
import { activeReleases, isSelected, type RoleInputs } from "./roles.ts";

export interface SiteTopology {
  slices: Slice[];
  gateways: Gateway[];
  /** The placeholders that were given, and those for ranges that no slice carries any more. */
  closedSlices: Slice[];
  problems: Problem[];
  memory: Pick<SiteMemory, "topologies" | "guarded">;
}

/** Returns the ranges that this host needs outside the slices. */
function reservedRanges(
  { networks }: SliceInputs,
  { wans }: MultiWan,
  gateways: readonly Gateway[],
  { clusterResolvers, settings }: Inputs,
): ReservedRange[] {
  const ranges = [
    ...networks.map(({ device, prefix, isWan }) => ({
      prefix: networkOf(prefix),
      what: device ? `the network of ${isWan ? "WAN " : ""}${device}` : "the cluster's range",
      beyondWan: isWan ? prefixFrom(hostOf(prefix)) : undefined,
    })),
    ...[...settings.slices].flatMap(([slice, { share }]) =>
      share.map(({ subnet }) => ({ prefix: subnet, what: `a LAN that slice ${slice} shares` })),
    ),
    ...wans.flatMap(({ name, nextHop, tracking }) => [
      ...(nextHop ? [reservedAddress(nextHop, `the next hop of WAN ${name}`)] : []),
      ...tracking.targets
        .flatMap((target) => parseAddress(target) ?? [])
        .map((target) => reservedAddress(target, `which WAN ${name} probes`)),
    ]),
    ...gateways.flatMap(({ name, readiness }) =>
      readiness.state === "ready"
        ? readiness.pairing.addresses.map((address) => reservedAddress(address, `which gateway ${name} dials`))
        : [],
    ),
    ...[...clusterResolvers, ...settings.nameservers].map((address) =>
      reservedAddress(address, "this host's resolver"),
    ),
  ];
  return ranges.filter(({ prefix }) => familyOf(prefix) === 4);
}

/** Returns a problem for each policy member that names a peer with no gateway. Such a member is never online. */
function unknownExits({ settings }: Inputs, gateways: readonly Gateway[]): Problem[] {
  return settings.routing.policies
    .flatMap(({ members }) => members)
    .flatMap(({ peer, origin, path }) => {
      const known = gateways.flatMap((gateway) => (gateway.slice === peer?.slice ? (gateway.peer ?? []) : []));
      if (!peer || known.includes(peer.name)) return [];
      const message = `no gateway of slice ${peer.slice} leads to ${peer.name}, so the member is not used.${didYouMean(peer.name, known)}`;
      // A slice with no gateway at all may be on a hub that has not been read.
      return problemAt("reference-unknown", origin, path, message, known.length > 0 ? "error" : "warning");
    });
}

/** Completes the slices and gateways with their topologies. `closed` are the placeholders of absent slices. */
export function resolveSiteTopology(
  inputs: Inputs,
  roleInputs: RoleInputs,
  sliceInputs: SliceInputs,
  { slices, gateways }: ResolvedSlices,
  closed: readonly Slice[],
  { lans }: Roles,
): SiteTopology {
  const { settings, memory, multiWan, inventory } = roleInputs;
  const reserved = reservedRanges(sliceInputs, multiWan, gateways, inputs);
  const resolved = resolveTopologies(slices, gateways, {
    cluster: sliceInputs.cluster,
    options: settings.slices,
    origin: settings.origin ?? { object: "Site", locate: () => "" },
    previous: memory.topologies,
    formerRoutes: memory.guarded.flatMap(({ slice, ranges }) => ranges.map((range) => ({ slice, range }))),
    lans,
    networks: sliceInputs.networks,
    reserved: [
      ...reserved,
      ...slices.map(({ name, subnet }) => ({ prefix: subnet, what: `the subnet of slice ${name}` })),
    ],
    exits: multiWan.exits,
    network: inventory.network,
  });
  const shared = resolved.slices.flatMap(({ topology }) => topology?.shares.map(({ subnet }) => subnet) ?? []);
  const guards = resolveGuards({
    previous: memory.guarded,
    slices: resolved.slices,
    carried: resolved.carried,
    written: new Map([...settings.slices].filter(([name]) => isSelected(name, settings))),
    closed: closed.flatMap(({ closedRanges }) => closedRanges),
    reserved: [...openRanges(reserved), ...shared],
    released: activeReleases(settings, memory),
    howToRelease: (device) => howToRelease(device, roleInputs),
  });
  const room = limits.slices - slices.length - closed.length;
  const crowded = guards.slices
    .slice(room)
    .map(({ subject }) =>
      problem("limit-exceeded", subject, `There is no room to keep its ranges closed, beside ${limits.slices} slices.`),
    );
  const classified = resolveClasses(resolved.slices, settings);
  return {
    slices: classified.slices,
    gateways: resolved.gateways,
    closedSlices: [...closed, ...guards.slices.slice(0, room)],
    problems: [
      ...resolved.problems,
      ...unknownExits(inputs, gateways),
      ...guards.problems,
      ...crowded,
      ...classified.problems,
    ],
    memory: { topologies: resolved.options, guarded: guards.memory },
  };
}

/** Returns the tunnels whose peers may use this site as an exit. */
export function exitTunnels(paths: readonly Path[]): DeviceName[] {
  return paths.flatMap(({ slice, device }) => (slice.topology?.exit ? device : []));
}

/**
 * Keeps two kinds of traffic from a policy's members that are peers: that of another slice's attachment, which must not
 * cross into this slice, and that of this site's own exit, which could go round in a loop. Each rule with such a policy
 * gets one before it, which gives that traffic the policy's WANs alone.
 */
export function withExitsBarred(
  multiWan: MultiWan,
  slices: readonly Slice[],
  paths: readonly Path[],
  { attachments }: Roles,
): MultiWan {
  if (multiWan.exits.length === 0) return multiWan;
  const tunnels = exitTunnels(paths);
  const narrowed = new Map<Policy, Policy>();
  const rules = multiWan.rules.flatMap((rule): PolicyRule[] => {
    const { target, match } = rule;
    const used = typeof target === "string" ? [] : target.members.flatMap(({ wan }) => wan.peer?.slice ?? []);
    if (typeof target === "string" || used.length === 0) return [rule];
    const own = slices.find(({ name }) => used.every((slice) => slice === name))?.attachment;
    const barred = [...attachments.filter((name) => name !== own), ...tunnels];
    const from = barred.filter((name) => match.from?.includes(name) ?? true);
    if (from.length === 0) return [rule];
    const members = target.members.filter(({ wan }) => !wan.peer);
    const policy = narrowed.get(target) ?? {
      ...target,
      name: `${target.name} (WANs only)`,
      members,
      failbackNumber: undefined,
    };
    narrowed.set(target, policy);
    return [{ ...rule, match: { ...match, from }, target: policy, sticky: undefined }, rule];
  });
  return withRules(multiWan, rules);
}
