import { familyOf, type Address } from "../../native/net/address.ts";
import type { Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import { sharedSources } from "../../native/net/shared-addresses.ts";
import type { Match } from "../match/match.ts";
import { termOf } from "../match/terms.ts";
import type { Wan } from "../model.ts";
import type { Roles } from "../roles.ts";
import { verdictMark } from "../routing/numbers.ts";
import type { NatRule, UserFirewall } from "./model.ts";

const masquerade = (match: Match): NatRule => ({ match, type: "masquerade", reason: "the default" });

function routedPrefixRules(wans: readonly Wan[]): NatRule[] {
  return wans
    .filter(({ routedPrefixes }) => routedPrefixes.length > 0)
    .map(({ device, routedPrefixes }) => ({
      match: { to: [device], sources: [routedPrefixes.map((prefix) => termOf(prefix))] },
      type: "none",
      reason: "the WAN routes its prefix",
    }));
}

interface FixedSource {
  device: DeviceName;
  address: Address;
}

/**
 * Puts a rule with a fixed source before a rule that masquerades, for each device where the kernel would choose the wrong
 * one: a WAN that borrows its address, and a device with an address that two gateways share.
 */
function withFixedSources(rule: NatRule, sources: readonly FixedSource[]): NatRule[] {
  const { match, type } = rule;
  const fixed = sources.flatMap(({ device, address }): NatRule[] =>
    type === "masquerade" &&
    (match.to?.includes(device) ?? !match.notTo?.includes(device)) &&
    (match.family ?? familyOf(address)) === familyOf(address)
      ? [{ ...rule, match: { ...match, to: [device] }, type: "snat", address }]
      : [],
  );
  return [...fixed, rule];
}

export function sourceNatRules(
  roles: Roles,
  wans: readonly Wan[],
  claim: Claim,
  user: UserFirewall,
  hairpin: readonly NatRule[],
  network: Network,
  ipsecDevices: readonly DeviceName[],
): NatRule[] {
  const borrowed = wans.flatMap(({ device, borrowedAddress: address }) => (address ? { device, address } : []));
  const shared = sharedSources(network);
  // A zone masquerades this host's own packets too. A standby would get no answer at a shared address.
  const ownFirst = (rule: NatRule): NatRule[] =>
    rule.type === "masquerade" && !rule.match.from && shared.length > 0
      ? [{ ...rule, match: { ...rule.match, fromHost: true } }]
      : [];
  const { lans, attachments, annotated } = roles;
  const to = roles.wans;
  const inside = [...lans, ...attachments];
  const askedForMain = {
    connectionMark: verdictMark(claim, "default"),
    from: inside.filter((name) => annotated.includes(name)),
  };
  const spared = [claim.wanMarkMask, claim.sliceMarkMask].map((mask): NatRule => ({
    match: { mark: { value: 0, mask, negated: true }, fromHost: true },
    type: "none",
    reason: "it is a probe or a tunnel",
  }));
  const anyWanMark = { value: 0, mask: claim.wanMarkMask, negated: true };
  return [
    ...(user.sourceNat.length > 0 ? spared : []),
    ...user.sourceNat,
    // A slice's addresses never appear on a WAN, whatever a zone says.
    masquerade({ from: attachments, to }),
    ...hairpin,
    ...routedPrefixRules(wans),
    ...user.ownMasquerade,
    masquerade({ from: [...lans, ...ipsecDevices], to }),
    // What a user's rule steers from another device, such as the cluster network. What is only pinned has no packet mark yet.
    masquerade({ to, connectionMark: anyWanMark, mark: anyWanMark }),
    masquerade({ ...askedForMain, notTo: [...inside, ...ipsecDevices] }),
  ].flatMap((rule) => [
    ...ownFirst(rule).flatMap((own) => withFixedSources(own, borrowed)),
    ...withFixedSources(rule, [...borrowed, ...shared]),
  ]);
}
