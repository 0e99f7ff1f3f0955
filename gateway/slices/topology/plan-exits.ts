// Internet traffic through a slice: for peers if this site is an exit, and through a peer if a policy says so.
import type { NumberedWan } from "../../../cnf/model.ts";
import { wanMark } from "../../../cnf/routing/numbers.ts";
import type { HostSetting } from "../../../native/converge/state.ts";
import { contains } from "../../../native/net/address.ts";
import { packetMark, rulePriority } from "../../../native/net/claim.ts";
import { mainTable, type Rule } from "../../../native/net/routing.ts";
import { sharedSources } from "../../../native/net/shared-addresses.ts";
import { device, devices, except, hasMark, ip, nft, setMark, setOf } from "../../../native/nftables/syntax.ts";
import type { NumberedSlice, Path } from "../model.ts";
import { sliceConnectionMark, sliceMark } from "../numbers.ts";
import type { TranslationContext } from "../plan-translation.ts";
import type { Topology } from "./model.ts";
import { listedPermits } from "./permits.ts";
import { anyOf, exitReplies } from "./plan-tunnels.ts";
import type { TopologyPart } from "./plan.ts";

/** A reverse-path check finds the route back to a tunnel only with the packet's mark. */
function markedReversePaths({ roles, network }: TranslationContext): HostSetting[] {
  return [...network.defaultRoutes.map((route) => route.device), ...roles.lans]
    .filter((name) => network.devices.has(name))
    .map((name) => ({ device: name, option: "src_valid_mark", value: 1 }));
}

/**
 * Plans this site as an exit. Its peers' connections are steered and masqueraded as a LAN's are. `plan-allow.ts` has
 * what it refuses.
 */
export function planOwnExit(slice: NumberedSlice, topology: Topology, context: TranslationContext): TopologyPart {
  const { exit, ranges } = topology;
  if (!exit) return {};
  const { claim, roles, paths } = context;
  const tunnels = devices(paths.filter((path) => path.slice === slice).map((path) => path.device));
  const isOurs = hasMark("ct", sliceConnectionMark(claim, slice));
  const untranslated = nft`ct status & dnat == 0`;
  const outbound = nft`iifname ${tunnels} ${isOurs} ct direction original ${untranslated}`;
  const closed = [...roles.attachments, ...roles.retired, ...paths.map((path) => path.device)];
  const listed = listedPermits(topology).flatMap(({ destinations }) => destinations);
  const opened = exit.ownAddresses.filter(
    (address) => listed.some((range) => contains(range, address)) && !ranges.some((range) => contains(range, address)),
  );
  return {
    stages: {
      topologySteer: [
        // No policy may steer the slice's own traffic, such as that to an exposed port.
        nft`iifname ${tunnels} ip daddr ${setOf(ranges)} ip saddr ${setOf(ranges)} ct direction original accept`,
        nft`iifname ${tunnels} ct state new ${setMark("ct", sliceConnectionMark(claim, slice))}`,
      ],
      // What an exit refuses is judged before NAT, so neither our port forwards nor another program's may apply.
      exitIn: [nft`${outbound} ip daddr != ${setOf(ranges)} accept`],
      topologyInput: [nft`iifname ${tunnels} ip daddr ${setOf(opened)} ${untranslated} accept`],
      topologyForward: [
        nft`${outbound} oifname ${devices([...roles.wans, ...roles.implicitUplinks])} accept`,
        nft`${outbound} ip daddr ${setOf(exit.refused)} ${except(nft`oifname`, closed.map(device))} accept`,
        nft`oifname ${tunnels} ${isOurs} ct direction reply accept`,
      ],
      topologyOut: [
        ...sharedSources(context.network).map(
          ({ device: name, address }) =>
            nft`iifname ${tunnels} ${isOurs} oifname ${device(name)} snat ${ip(address)} to ${address}`,
        ),
        nft`iifname ${tunnels} ${isOurs} masquerade`,
      ],
    },
    // This skips the rule that ends a tunnel's lookup, and not those that keep the slices' subnets closed.
    rules: [
      {
        family: 4,
        priority: rulePriority(claim, "exit"),
        mark: sliceMark(claim, slice),
        action: { goto: rulePriority(claim, "linkLocal") },
      },
    ],
    settings: markedReversePaths(context),
  };
}

/** Plans the use of one peer as an exit. `paths` are those of its gateway, and `exit` is the policies' member for it. */
export function planPeersExit(
  paths: readonly [Path, ...Path[]],
  topology: Topology,
  exit: NumberedWan,
  context: TranslationContext,
): TopologyPart {
  const { claim, roles, network } = context;
  const uplinks = [...roles.wans, ...network.defaultRoutes.map((route) => route.device)];
  const [{ slice, allowed }] = paths;
  const tunnels = devices(paths.map((path) => path.device));
  const mark = wanMark(claim, exit.number);
  const isOurs = hasMark("ct", mark);
  const barred = [
    ...roles.wans,
    ...roles.retired,
    ...roles.attachments.filter((name) => name !== slice.attachment),
    ...context.paths.map((path) => path.device),
  ];
  const answers = {
    name: nft`exit_${exit.number}_answers`,
    rules: [nft`${isOurs} ct direction reply return`, nft`drop`],
  };
  return {
    chains: [answers],
    stages: {
      exitAnswers: exitReplies(topology).map((match) => nft`iifname ${tunnels} ${match} jump ${answers.name}`),
      topologyForward: [
        nft`oifname ${tunnels} ${isOurs} ${except(nft`iifname`, barred.map(device))} accept`,
        nft`iifname ${tunnels} ${isOurs} ct direction reply accept`,
        // Without its routing rules, an open connection would follow the default route with its address in the slice.
        // One that a static route has led elsewhere from the start has lost this mark by now.
        nft`${isOurs} ct direction original oifname ${devices(uplinks)} drop`,
      ],
      topologyOut: [
        nft`oifname ${tunnels} ${isOurs} ip saddr != ${anyOf(allowed.local)} snat ip to ${topology.source}`,
      ],
    },
    rules: paths.map(({ device: inputDevice }): Rule => ({
      family: 4,
      priority: rulePriority(claim, "exitReplies"),
      inputDevice,
      mark: packetMark(claim, mark),
      action: mainTable,
    })),
    settings: markedReversePaths(context),
  };
}
