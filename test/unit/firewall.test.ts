import test from "ava";
import { matches } from "../../cnf/match/evaluate.ts";
import { sdewan, siteFrom } from "../support/offline.ts";

const config = "wans: { net1: { nextHop: 192.0.2.1 } }\nlans: [net3]";
const zones = [
  sdewan("FirewallZone", "wan", { network: ["net1"] }),
  sdewan("FirewallZone", "lan", { network: ["net3"] }),
];
const outbound = {
  source: "192.168.1.2",
  destination: "203.0.113.1",
  protocol: 6,
  destinationPort: 23,
  from: "net3",
  to: "net1",
};

function forwardVerdict(t, spec, packet) {
  const { firewall } = siteFrom(t, { config, resources: [...zones, sdewan("FirewallRule", "rule", spec)] });
  return firewall.forward.find(({ match }) => matches(match, packet))?.verdict ?? "accept";
}

test("a refusal whose zone or ICMP type cannot be read still refuses what it was written for", (t) => {
  const ends = [
    { src: "lan", dst: "wan" },
    { source: "lan", destination: "wan" },
    { src: ["lan"], dest: "wan" },
  ];
  for (const written of ends)
    t.is(forwardVerdict(t, { ...written, dest_port: "23", target: "DROP" }, outbound), "drop", JSON.stringify(written));
  t.is(forwardVerdict(t, { src: "lan", dst_port: "23", target: "DROP" }, outbound), "accept", "a rule for input");

  const noPing = { src: "lan", dest: "wan", icmp_type: ["echo-reqest"], target: "DROP" };
  t.deepEqual(
    [forwardVerdict(t, noPing, { ...outbound, protocol: 1 }), forwardVerdict(t, noPing, outbound)],
    ["drop", "accept"],
  );
});

test("a rule for ICMPv6 types opens nothing in IPv4", (t) => {
  const spec = { src: "wan", dest: "lan", proto: "icmpv6", icmp_type: ["echo-request"], target: "ACCEPT" };
  const ping = { source: "203.0.113.1", destination: "192.168.1.2", protocol: 1, from: "net1", to: "net3" };
  const ping6 = { ...ping, source: "2001:db8::1", destination: "fd00::2", protocol: 58 };
  t.deepEqual([forwardVerdict(t, spec, ping), forwardVerdict(t, spec, ping6)], ["drop", "accept"]);
});

test("accepting all but an IPv4 subnet opens nothing in IPv6", (t) => {
  const spec = { src: "wan", dest: "lan", src_ip: "!198.51.100.0/24", target: "ACCEPT" };
  const call = { source: "203.0.113.1", destination: "192.168.1.2", protocol: 6, from: "net1", to: "net3" };
  const call6 = { ...call, source: "2001:db8::1", destination: "fd00::2" };
  t.deepEqual([forwardVerdict(t, spec, call), forwardVerdict(t, spec, call6)], ["accept", "drop"]);
});

test("a route rule's negated mark is refused, and not read as its opposite", (t) => {
  const resources = [sdewan("CNFRouteRule", "rule", { fwmark: "!0x10", table: "40" })];
  const { usersRouting, problems } = siteFrom(t, { config, resources });
  t.deepEqual(usersRouting.rules, []);
  t.true(problems.some(({ message }) => /fwmark: expected a mark .* with no !/.test(message)));
});
