// Counts the forwarded packets that tell whether a WAN works. The counters are read only while probes leave a doubt.
import { familyOf, networkOf, outermost, prefixFrom } from "../../native/net/address.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import type { RuleCount } from "../../native/nftables/counters.ts";
import type { Chain } from "../../native/nftables/ruleset.ts";
import { device, except, ip, nft, type Nft } from "../../native/nftables/syntax.ts";
import type { NumberedWan } from "../model.ts";
import type { TrafficCounts } from "../tracking/traffic.ts";

/** An IPv6 header, and a TCP header with all of its options. */
const mostAckBytes = 100;

export function requestsChainName({ number }: NumberedWan): Nft {
  return nft`wan_requests_${number}`;
}

export function repliesChainName({ number }: NumberedWan): Nft {
  return nft`wan_replies_${number}`;
}

/** The first is for new connections on their way out by the WAN, the second for all packets that it brings. */
export function planTrafficChains(wan: NumberedWan, network: Network): Chain[] {
  const connected = prefixesOf(network.devices.get(wan.device), wan.family).map(networkOf);
  const near = outermost([...connected, ...(wan.nextHop ? [prefixFrom(wan.nextHop)] : [])]).filter(
    (prefix) => familyOf(prefix) === wan.family,
  );
  const isToFar = nft`oifname ${device(wan.device)} ${except(nft`${ip(wan.family)} daddr`, near)}`;
  const icmp = wan.family === 4 ? nft`icmp` : nft`ipv6-icmp`;
  const requests = [
    nft`${isToFar} meta l4proto { tcp, ${icmp} } counter return`,
    // Only a UDP flow's first packet, as many flows never expect a reply.
    nft`${isToFar} ct status & confirmed == 0 counter`,
  ];
  const replies = [
    // Later rules would return for these too. This is a shortcut, because every packet to a tunnel's server is one.
    nft`meta l4proto udp ct direction original return`,
    nft`ct state != established return`,
    ...near.map((prefix) => nft`${ip(wan.family)} saddr ${prefix} return`),
    nft`tcp flags & (fin | rst | psh | ack) == ack meta length <= ${mostAckBytes} counter return`,
    nft`meta l4proto tcp counter return`,
    nft`ct direction original return`,
    nft`meta l4proto ${icmp} counter return`,
    nft`udp sport { 53, 123 } counter return`,
    // The kernel calls a UDP flow assured once it has been a stream for 2 s at most.
    nft`meta l4proto udp ct status & assured == 0 counter`,
  ];
  return [
    { name: requestsChainName(wan), rules: requests },
    { name: repliesChainName(wan), rules: replies },
  ];
}

/** From the counters of those two chains. Undefined if the kernel does not have them. */
export function trafficCountsOf(requests: RuleCount[], replies: RuleCount[]): TrafficCounts | undefined {
  const [acks, data, echoes, lookups, young] = replies;
  if (!acks || !data || !echoes || !lookups || !young) return undefined;
  return {
    requests: requests.reduce((sum, { packets }) => sum + packets, 0),
    answers: acks.packets + echoes.packets + lookups.packets,
    youngReplies: young.packets,
    streamBytes: data.bytes,
  };
}
