// Keeps what a policy sends through a peer's exit off the default route while nftables is gone.
import { distinct } from "../../native/collections/diff.ts";
import type { Fragment, HostSetting } from "../../native/converge/state.ts";
import { packetMark, rulePriority, type Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { Rule } from "../../native/net/routing.ts";
import { devices, hasMark, isFamily, nft, rules, setMark } from "../../native/nftables/syntax.ts";
import type { MultiWan } from "../model.ts";
import type { Roles } from "../roles.ts";
import { verdictMark, wanMark } from "./numbers.ts";

export interface ExitGuard {
  /** The LANs whose traffic a rule can send through a peer. Attachments have a guard of their own. */
  lans: DeviceName[];
  /** The devices that bring packets from sources that only a default route leads back to. */
  uplinks: DeviceName[];
}

export function exitGuardOf(multiWan: MultiWan, roles: Roles, network: Network): ExitGuard {
  const throughPeers = multiWan.rules.filter(
    ({ match, target }) =>
      match.family !== 6 && typeof target !== "string" && target.members.some(({ wan }) => wan.peer),
  );
  return {
    lans: roles.lans.filter((name) => throughPeers.some(({ match }) => match.from?.includes(name) ?? true)),
    uplinks: distinct([...roles.wans, ...network.defaultRoutes.map(({ device }) => device)]),
  };
}

/**
 * Plans a routing rule that makes those LANs' unmarked packets unreachable, after connected networks and static routes.
 * nftables gives the mark of the verdict `default` to each of their packets that no policy steers, so the rule matches
 * only while nftables is gone.
 */
export function planExitGuard({ lans, uplinks }: ExitGuard, claim: Claim, network: Network): Fragment {
  if (lans.length === 0) return {};
  const none = wanMark(claim, 0);
  const isUnmarked = nft`${isFamily(4)} ${hasMark("meta", none)}`;
  const pass = setMark("meta", packetMark(claim, verdictMark(claim, "default")));
  const outside = uplinks.filter((name) => !lans.includes(name));
  return {
    rules: lans.map((inputDevice): Rule => ({
      family: 4,
      priority: rulePriority(claim, "unsteered"),
      inputDevice,
      mark: none,
      action: "unreachable",
    })),
    stages: {
      // A connection's own mark replaces this one. Both must be set in one base chain: in two, a packet could miss the
      // policies just before a repair, and get this mark just after it.
      guardedLans: [nft`iifname ${devices(lans)} ${isUnmarked} ${pass}`],
      // The reverse-path check of a packet for such a LAN meets the rule too.
      toGuardedLans: rules(nft`iifname ${devices(outside)} ${isUnmarked} fib daddr oifname ${devices(lans)} ${pass}`),
    },
    settings: uplinks
      .filter((name) => network.devices.has(name))
      .map((device): HostSetting => ({ device, option: "src_valid_mark", value: 1 })),
  };
}
