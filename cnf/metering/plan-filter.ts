// Closes a WAN that is over its budget to all but the tunnels and what keeps them up. With no such WAN, it plans nothing.
import { distinct } from "../../native/collections/diff.ts";
import type { Fragment } from "../../native/converge/state.ts";
import { families, familyOf, networkOf, outermost, prefixFrom, type Prefix } from "../../native/net/address.ts";
import type { Mark } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf } from "../../native/net/network.ts";
import type { Chain } from "../../native/nftables/ruleset.ts";
import { device, devices, hex, ip, markBits, nft, rules, setOf, type Nft } from "../../native/nftables/syntax.ts";
import type { HostSituation } from "../routing/host-traffic.ts";

/** DNS and NTP, which the host may still use: a tunnel needs its server's address, and a month's end the right time. */
export const upkeepPorts = { dns: 53, ntp: 123 } as const;
/** A resolver on this host may ask for a whole LAN. */
const upkeepPacketsPerSecond = 5;

type Situation = Pick<HostSituation, "host" | "network" | "health">;

/** A pod's cluster network is never closed, as the kubelet and the API server are reached by it. */
export function closedDevices({ host, health }: Situation): DeviceName[] {
  return distinct(host.wans.filter((wan) => health(wan).isOverBudget).map((wan) => wan.device));
}

/** The WAN's own link, where its modem is. What stays there is not billed. */
export function linkPrefixes(name: DeviceName, { host, network }: Situation): Prefix[] {
  const nextHops = host.wans.flatMap((wan) => (wan.device === name && wan.nextHop ? prefixFrom(wan.nextHop) : []));
  return outermost([...prefixesOf(network.devices.get(name)).map(networkOf), ...nextHops]);
}

/**
 * `tunnelMarks` gives the marks of the tunnels' sockets. What arrives for this host is not filtered: it has been paid
 * for, and gets no answer.
 */
export function planBudgetFilter(situation: HostSituation, tunnelMarks: () => Mark[]): Fragment {
  const closed = closedDevices(situation);
  if (closed.length === 0) return {};
  const { wanMarkMask, sliceMarkMask } = situation.claim;
  const onLink = (side: Nft, address: Nft): Nft[] =>
    closed.flatMap((name) =>
      families.map((family) => {
        const prefixes = linkPrefixes(name, situation).filter((prefix) => familyOf(prefix) === family);
        return nft`${side} ${device(name)} ${ip(family)} ${address} ${setOf(prefixes)} accept`;
      }),
    );
  const refusal = rules(
    ...onLink(nft`oifname`, nft`daddr`),
    nft`meta l4proto tcp reject with tcp reset`,
    nft`reject with icmpx type admin-prohibited`,
  );
  const limit = nft`limit rate ${upkeepPacketsPerSecond}/second burst 50 packets`;
  const own: Chain = {
    name: nft`over_budget_own`,
    rules: rules(
      nft`${markBits("meta", sliceMarkMask)} ${setOf(tunnelMarks().map(({ value }) => hex(value)))} accept`,
      // Only a probe's socket sets a WAN's mark itself. Any other packet has it from its connection.
      nft`${markBits("meta", wanMarkMask)} != 0 ${markBits("ct", wanMarkMask)} == 0 accept`,
      nft`udp sport . udp dport { 68 . 67, 546 . 547 } accept`,
      nft`ip6 daddr { fe80::/10, ff02::/16 } accept`,
      nft`meta l4proto { tcp, udp } th dport ${upkeepPorts.dns} ${limit} accept`,
      nft`udp dport ${upkeepPorts.ntp} ${limit} accept`,
      nft`goto over_budget`,
    ),
  };
  return {
    chains: [{ name: nft`over_budget`, rules: refusal }, own],
    stages: {
      budgetForward: rules(
        nft`oifname ${devices(closed)} goto over_budget`,
        ...onLink(nft`iifname`, nft`saddr`),
        nft`iifname ${devices(closed)} drop`,
      ),
      budgetOutput: [nft`oifname ${devices(closed)} goto ${own.name}`],
    },
  };
}
