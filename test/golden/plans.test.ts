// What the kernel is given for some typical sites, as text. A change to a planner shows here as a diff to review.
// After an intended change:  npx ava test/golden --update-snapshots
import test from "ava";
import { planPolicies } from "../../cnf/routing/policy.ts";
import { presumedHealth } from "../../cnf/tracking/monitor.ts";
import { downwardApi } from "../../deploy/lab/site.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { describeRoute, describeRule } from "../../native/net/routing.ts";
import { ipsecSite } from "../support/ipsec-resources.ts";
import { bravoResources, networkWith, sdewan, siteFrom } from "../support/offline.ts";

const inWords = (object) =>
  Object.entries(object)
    .map(([key, value]) => `${key} ${value}`)
    .join(" ");
const chainLines = ({ name, hook, rules }) => [
  `chain ${name}${hook ? ` (${inWords(hook)})` : ""}`,
  ...rules.map((rule) => `  ${rule}`),
];
const treeLines = ({ device, nodes }) =>
  nodes.map(
    ({ handle, parent, queueing }) =>
      `${device} ${handle.toString(16)} under ${parent.toString(16)} ${inWords(queueing)}`,
  );

/** The plan with all WANs working, and then the policies with the first WAN dead. */
function planText(site) {
  const { multiWan, claim, inventory } = site;
  const healthWithout = (dead) => (wan) => presumedHealth(wan.device !== dead?.device, wan.tracking);
  const { state, trees, forwarding, problems } = planSite(site, inventory.network, healthWithout(undefined));
  const sections = {
    problems: [...site.problems, ...problems].map(({ code, object }) => `${code} ${object}`),
    devices: [...state.tunDevices, ...state.xfrmDevices].map(inWords),
    sysctls: [...state.settings, ...forwarding].map(inWords),
    routes: state.routes.map(describeRoute),
    rules: state.rules.map(describeRule),
    nftables: [
      ...state.sets.map(({ name, declaration }) => `set ${name} ${declaration}`),
      ...state.chains.flatMap(chainLines),
    ],
    queues: trees.flatMap(treeLines),
    "policies after a failover": planPolicies(multiWan, claim, healthWithout(multiWan.wans[0])).flatMap(chainLines),
  };
  return Object.entries(sections)
    .flatMap(([title, lines]) => [`# ${title}`, ...lines, ""])
    .join("\n");
}

const podNetwork = networkWith(
  {
    eth0: ["10.244.0.2/24"],
    net0: ["10.1.16.1/20"],
    net1: ["198.51.100.2/29"],
    net2: ["198.51.100.10/29"],
    net3: ["192.168.11.1/24"],
  },
  [{ family: 4, device: "eth0", via: "10.244.0.1", metric: 0 }],
);
const annotations = downwardApi({
  "k8s.plugin.opnfv.org/nfn-network": {
    type: "ovn4nfv",
    interface: [
      { name: "red", interface: "net0", ipAddress: "10.1.16.1" },
      { name: "fibre", interface: "net1", ipAddress: "198.51.100.2", gwipaddress: "198.51.100.1" },
      { name: "lte", interface: "net2", ipAddress: "198.51.100.10", gwipaddress: "198.51.100.9" },
      { name: "office", interface: "net3", ipAddress: "192.168.11.1" },
    ],
  },
});
const wans = `
wans:
  net1: { uploadKbps: 100000, track: { targets: [203.0.113.1] } }
  net2: { metered: true, track: { targets: [203.0.113.1] } }
`;
const pod = { annotations, network: podNetwork, config: wans, cluster: "bravo" };

test("a pod with two WANs, in a slice as a client and as a server, with expose and reach", async (t) => {
  const config = `${wans}
slices:
  red:
    expose: [{ address: 10.1.16.10, port: 80, to: "10.96.0.20:8080" }]
    reach: [{ service: db, port: 5432, to: "10.1.0.5:5432" }]
`;
  t.snapshot(planText(siteFrom(t, { ...pod, config, resources: Object.values(await bravoResources()) })));
});

test("a pod that shares its LAN, has routes, a relay and allow, and is both an exit and an exit's user", async (t) => {
  const config = `${wans}
slices:
  red:
    share: [{ subnet: 192.168.11.0/24, as: 10.1.17.0/24 }]
    routes: { charlie: [172.21.0.0/16] }
    relay: alpha
    transit: true
    exit: true
    allow:
      - { from: [alpha, charlie], to: 10.1.17.10, protocol: tcp, port: [5432, "8000:8003"] }
      - { from: alpha, to: gateway, port: 8701 }
      - { from: charlie, to: [alpha, 0.0.0.0/0, 192.168.11.53] }
policies:
  inspected: { members: [{ slice: red, peer: alpha }, { wan: net1, metric: 2 }] }
rules: [{ protocol: tcp, destinationPort: 443, policy: inspected }]
`;
  t.snapshot(planText(siteFrom(t, { ...pod, config, resources: Object.values(await bravoResources()) })));
});

test("the same pod once its slice's resources have been deleted", async (t) => {
  const { memory } = siteFrom(t, { ...pod, resources: Object.values(await bravoResources()) });
  t.snapshot(planText(siteFrom(t, { ...pod, memory })));
});

test("a pod with SDEWAN's policies, firewall, NAT and routes", (t) => {
  const members = [
    { network: "fibre", metric: 1, weight: 3 },
    { network: "lte", metric: 1, weight: 1 },
  ];
  const resources = [
    sdewan("Mwan3Policy", "balanced", { members }),
    sdewan("Mwan3Rule", "web", { policy: "balanced", proto: "tcp", dest_port: "443", sticky: "1" }),
    sdewan("FirewallZone", "inside", { network: ["office"], input: "ACCEPT", forward: "REJECT" }),
    sdewan("FirewallZone", "outside", { network: ["fibre", "lte"], input: "DROP", forward: "DROP", masq: "1" }),
    sdewan("FirewallForwarding", "out", { src: "inside", dest: "outside" }),
    sdewan("FirewallRule", "no-mail", {
      src: "inside",
      dest: "outside",
      proto: "tcp",
      dest_port: "25",
      target: "REJECT",
    }),
    sdewan("FirewallDNAT", "camera", {
      src: "outside",
      src_dport: "8443",
      dest_ip: "192.168.11.20",
      dest_port: "443",
      target: "DNAT",
    }),
    sdewan("CNFRoute", "depot", { dst: "172.20.0.0/16", gw: "192.168.11.254", dev: "net3" }),
    sdewan("CNFRouteRule", "guests", { src: "192.168.11.128/25", table: "40" }),
  ];
  t.snapshot(planText(siteFrom(t, { ...pod, resources })));
});

test("a plain host with an mwan3 file, in both families", (t) => {
  const network = networkWith(
    { eth1: ["192.0.2.2/29", "2001:db8:1::2/64"], eth2: ["198.51.100.2/29"], lan0: ["192.168.1.1/24", "fd00:1::1/64"] },
    [
      { family: 4, device: "eth1", via: "192.0.2.1", metric: 10 },
      { family: 4, device: "eth2", via: "198.51.100.1", metric: 20 },
      { family: 6, device: "eth1", via: "fe80::1", metric: 10 },
    ],
  );
  const mwan3 = `
config interface eth1
  option enabled 1
  list track_ip 203.0.113.1
config interface eth1_6
  option enabled 1
  option family ipv6
  list track_ip 2001:db8::1
config interface eth2
  option enabled 1
  list track_ip 203.0.113.1
config member first
  option interface eth1
  option metric 1
config member second
  option interface eth2
  option metric 2
config policy failover
  list use_member first
  list use_member second
config rule everything
  option dest_ip 0.0.0.0/0
  option use_policy failover
`;
  t.snapshot(planText(siteFrom(t, { network, mwan3, config: "lans: [lan0]" })));
});

test("a pod with IPsec: to an office, for all of a guest network, and route-based", (t) => {
  const resources = [
    ipsecSite("office", { local_subnet: "192.168.11.0/24", remote_subnet: "172.20.0.0/16" }),
    ipsecSite("guests", { local_subnet: "192.168.12.0/24", remote_subnet: "0.0.0.0/0" }, { remote: "198.18.1.2" }),
    ipsecSite(
      "cloud",
      { local_subnet: "0.0.0.0/0", remote_subnet: "0.0.0.0/0" },
      { remote: "198.18.2.2", type: "VTI-based" },
    ),
    sdewan("CNFRoute", "cloud", { dst: "172.22.0.0/16", dev: "vti_198.18.2.2" }),
  ];
  t.snapshot(planText(siteFrom(t, { ...pod, resources, ipsec: { esp: "kernel", tunnels: new Map() } })));
});
