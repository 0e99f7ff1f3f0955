// Which tunnel gets a packet when several lead to its destination. test/support/ipsec-routing.ts sends real ones.
import test from "ava";
import fc from "fast-check";
import { flowOf } from "../../cnf/ipsec/flows.ts";
import { healthOf } from "../../gateway/daemon/health.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { contains, lengthOf } from "../../native/net/address.ts";
import { everything, resolve, stored } from "../support/ipsec-offline.ts";
import { ipsecSite } from "../support/ipsec-resources.ts";
import { networkWith, sdewan } from "../support/offline.ts";

const guests = "192.168.11.128/25";
const peer = (number) => `198.18.0.${number}`;
const policyBased = (name, number, local_subnet, remote_subnet, spec) =>
  ipsecSite(name, { local_subnet, remote_subnet }, { remote: peer(number), ...spec });
const routeBased = (name, number, ends = everything) =>
  ipsecSite(name, ends, { remote: peer(number), type: "VTI-based" });
const routeBy = (number, dst, more) => sdewan("CNFRoute", `by${number}`, { dst, dev: `vti_${peer(number)}`, ...more });

/** Returns a function that follows IPsec's planned rules and routes for a packet from the LAN. */
function routerOf(site) {
  const { network } = site.inventory;
  const { rules, routes } = planSite(site, network, healthOf(undefined, network)).state;
  const own = rules
    .filter(({ priority }) => [21_396, 21_667, 21_668, 21_669].includes(priority))
    .sort((one, other) => one.priority - other.priority);
  return (source, destination) => {
    for (const { from, to, action } of own) {
      if ((from && !contains(from, source)) || (to && !contains(to, destination))) continue;
      if (action === "unreachable") return action;
      const [best] = routes
        .filter((route) => route.table === action && contains(route.destination, destination))
        .sort((one, other) => lengthOf(other.destination) - lengthOf(one.destination) || one.metric - other.metric);
      if (best) return best.device ?? best.type;
    }
    return "no tunnel";
  };
}

test("a tunnel for some sources' Internet traffic outranks a default route into another, also if it is refused", (t) => {
  for (const dst of ["0.0.0.0/0", "128.0.0.0/1"])
    for (const [spec, expected] of [
      [{}, "ipsec_slg"],
      [{ pre_shared_key: "" }, "unreachable"],
    ]) {
      const site = resolve(t, [
        routeBased("cloud", 2),
        routeBy(2, dst),
        policyBased("guests", 3, guests, "0.0.0.0/0", spec),
      ]);
      const route = routerOf(site);
      t.is(route("192.168.11.5", "203.0.113.1"), "vti_198.18.0.2");
      t.is(route("192.168.11.200", "203.0.113.1"), expected);
      t.notRegex(site.told.join(), /ipsec-overlap/);
    }
});

test("a refused tunnel for the Internet closes only what it states", (t) => {
  const staff = policyBased("staff", 2, "192.168.11.0/25", "0.0.0.0/0");
  const refused = policyBased("guests", 3, guests, "128.0.0.0/1", { pre_shared_key: "" });
  const route = routerOf(resolve(t, [staff, refused]));
  t.is(route("192.168.11.5", "203.0.113.1"), "ipsec_slg");
  t.is(route("192.168.11.200", "203.0.113.1"), "unreachable");
  t.is(route("192.168.11.200", "100.64.0.1"), "no tunnel");

  const halves = [
    routeBased("a", 2),
    routeBy(2, "0.0.0.0/0"),
    routeBased("b", 3),
    routeBy(3, "128.0.0.0/1", { metric: 5 }),
  ];
  const byRoutes = routerOf(resolve(t, halves));
  t.is(byRoutes("192.168.11.5", "203.0.113.1"), "unreachable");
  t.is(byRoutes("192.168.11.5", "100.64.0.1"), "vti_198.18.0.2");
});

test("two tunnels for the same subnet and sources get a warning", (t) => {
  const both = [routeBased("cloud", 2), routeBy(2, "0.0.0.0/0"), policyBased("all", 3, "0.0.0.0/0", "0.0.0.0/0")];
  t.regex(resolve(t, both).told.join(), /^ipsec-overlap .*CNFRoute\/by2 leads to 0.0.0.0\/0 too/);
  const ends = { local_subnet: guests, remote_subnet: "172.16.0.0/12" };
  t.regex(resolve(t, [routeBased("a", 2, ends), routeBased("b", 3, ends)]).told.join(), /IpsecSite\/a leads to 172.16/);
});

test("the narrowest subnet gets an address, whatever is left out of the wider ones", (t) => {
  // docker0 has 172.17.0.0/16.
  const subnets = [
    "0.0.0.0/0",
    "128.0.0.0/1",
    "160.0.0.0/3",
    "172.0.0.0/8",
    "172.16.0.0/12",
    "172.16.0.0/13",
    "172.20.0.0/14",
    "172.20.0.0/16",
  ];
  const addresses = [
    "100.64.0.1",
    "172.16.0.1",
    "172.19.0.1",
    "172.20.0.1",
    "172.21.0.1",
    "172.24.0.1",
    "173.0.0.1",
    "203.0.113.1",
  ];
  const config = "{ wans: { net1: { nextHop: 192.0.2.1 } }, lans: [net3], clusterSubnets: [172.22.0.0/16] }";
  fc.assert(
    fc.property(fc.shuffledSubarray(subnets, { minLength: 2 }), (chosen) => {
      const resources = chosen.flatMap((subnet, index) => {
        if (lengthOf(subnet) < 8) return [routeBased(`t${index}`, index + 2), routeBy(index + 2, subnet)];
        // The widest site may be called from a part of the narrowest.
        const local_subnet = lengthOf(subnet) === 8 ? "172.20.9.0/24" : guests;
        return [routeBased(`t${index}`, index + 2, { local_subnet, remote_subnet: subnet })];
      });
      const site = resolve(t, resources, { config });
      const route = routerOf(site);
      for (const address of addresses) {
        const narrowest = subnets.findLast((subnet) => chosen.includes(subnet) && contains(subnet, address));
        const device = narrowest && `vti_${peer(chosen.indexOf(narrowest) + 2)}`;
        t.is(route("192.168.11.5", address), device ?? "no tunnel", `${address} among ${chosen}`);
        t.is(flowOf(site.ipsec, "192.168.11.5", address)?.device, device);
      }
    }),
    { numRuns: 40 },
  );
});

test("a LAN whose IPv6 passes its tunnel for the Internet gets a warning", (t) => {
  const more = { net1: ["192.0.2.2/29", "2001:db8::2/64"], net3: ["192.168.11.1/24", "fd00:11::1/64"] };
  const network = networkWith(more, [{ family: 6, device: "net1", via: "fe80::1", metric: 10 }]);
  const told = (...ends) => resolve(t, [policyBased("guests", 2, ...ends)], { network }).told.join();
  t.deepEqual(resolve(t, [policyBased("guests", 2, guests, "0.0.0.0/0")], { more }).told, [], "with no IPv6 WAN");
  t.regex(told(guests, "0.0.0.0/0"), /^ipsec-overlap .*net3 only over IPv4, so that of fd00:11::\/64 leaves by a WAN/);
  t.is(told(`${guests}, fd00:11::/64`, "0.0.0.0/0, ::/0"), "");
  t.is(told(guests, "172.20.0.0/16"), "");
});

test("a NAT rule names the policy-based tunnels alike wherever ESP runs, and a typo keeps it and a route", (t) => {
  const tunnel = policyBased("office", 2, guests, "172.20.0.0/16");
  const naming = (name) => [
    tunnel,
    sdewan("CNFNAT", "web", { target: "DNAT", src: name, proto: "tcp", src_dport: 8080, dest_ip: "192.168.11.10" }),
    sdewan("CNFRoute", "more", { dst: "172.21.0.0/16", dev: name }),
  ];
  const outcome = (site) => [
    site.firewall.destinationNat.find(({ reason }) => reason === "CNFNAT/web")?.match.from,
    flowOf(site.ipsec, "192.168.11.200", "172.21.0.1")?.device,
  ];
  for (const [esp, device] of Object.entries({ kernel: "ipsec_slg", userspace: "ipsec0" })) {
    const good = resolve(t, naming("ipsec_slg"), { esp });
    t.deepEqual(outcome(good), [[device], device]);
    const edited = resolve(t, naming("office"), { esp, memory: stored(good) });
    t.deepEqual(outcome(edited), [[device], device]);
    const hints = edited.told.filter((text) =>
      /^reference-unknown .* is ipsec_slg, .*last good version stays/.test(text),
    );
    t.is(hints.length, 2);
  }
  const never = resolve(t, naming("office"));
  t.deepEqual([...outcome(never), never.told.length], [undefined, undefined, 2]);
});
