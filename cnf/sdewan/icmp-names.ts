import type { IcmpKind } from "../match/match.ts";

/** iptables' names: the IPv4 `type/code`, then the IPv6 one. A dash is none. */
const table = `
  echo-reply 0 129, pong 0 129, destination-unreachable 3 1, network-unreachable 3/0 -, host-unreachable 3/1 -,
  protocol-unreachable 3/2 -, port-unreachable 3/3 1/4, fragmentation-needed 3/4 -, source-route-failed 3/5 -,
  network-unknown 3/6 -, host-unknown 3/7 -, network-prohibited 3/9 -, host-prohibited 3/10 -,
  tos-network-unreachable 3/11 -, tos-host-unreachable 3/12 -, communication-prohibited 3/13 1/1,
  host-precedence-violation 3/14 -, precedence-cutoff 3/15 -, source-quench 4 -, redirect 5 137,
  network-redirect 5/0 -, host-redirect 5/1 -, tos-network-redirect 5/2 -, tos-host-redirect 5/3 -,
  echo-request 8 128, ping 8 128, router-advertisement 9 134, router-solicitation 10 133, time-exceeded 11 3,
  ttl-exceeded 11 3, ttl-zero-during-transit 11/0 3/0, ttl-zero-during-reassembly 11/1 3/1, parameter-problem 12 4,
  ip-header-bad 12/0 -, required-option-missing 12/1 -, timestamp-request 13 -, timestamp-reply 14 -,
  address-mask-request 17 -, address-mask-reply 18 -, no-route - 1/0, address-unreachable - 1/3, packet-too-big - 2,
  bad-header - 4/0, unknown-header-type - 4/1, unknown-option - 4/2, neighbour-solicitation - 135,
  neighbor-solicitation - 135, neighbour-advertisement - 136, neighbor-advertisement - 136`;

const byName = new Map(
  table
    .split(",")
    .map((row) => row.trim().split(" "))
    .map(([name, ...numbers]) => [name, numbers]),
);

/** A name, a type or `type/code`. `any` gives no kinds. */
export function parseIcmpKinds(word: string): IcmpKind[] | undefined {
  if (word.toLowerCase() === "any") return [];
  const kinds = (byName.get(word.toLowerCase()) ?? [word, word]).flatMap((text, index): IcmpKind[] => {
    const [type, code] = /^\d{1,3}(\/\d{1,3})?$/.test(text) ? text.split("/").map(Number) : [];
    return type !== undefined && type < 256 && (code ?? 0) < 256 ? [{ family: index === 0 ? 4 : 6, type, code }] : [];
  });
  return kinds.length > 0 ? kinds : undefined;
}
