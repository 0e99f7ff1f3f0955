// One valid input of each kind, with as many of its forms as fit.
import { downwardApi } from "../../deploy/lab/site.ts";
import { sdewan } from "./offline.ts";

export const settings = `# A site.
wans:
  net1: &wan
    nextHop: [192.0.2.1, "2001:db8:1::1"]
    uploadKbps: 100000
    track: { targets: [203.0.113.1, probe.example], method: tcp, quality: { lossPercent: 20 } }
  net2: { <<: *wan, nextHop: 192.0.2.129, metric: 2, name: lte }
lans: [net3]
slices:
  red:
    interface: net0
    expose: [{ address: 10.1.16.10, port: 80, to: 'web.shop.svc:8080' }]
    reach: [{ service: db, port: 5432, to: "10.1.0.10:5432" }]
policies:
  voice: { members: [{ wan: net1 }, { wan: lte, metric: 2 }], failback: true }
addressSets:
  backups: >-
    198.51.100.0/24
    2001:db8:2::/48
rules:
  - { name: sip, protocol: udp, destinationPort: "5060,10000:20000", policy: voice, sticky: true }
  - { source: "!192.168.1.0/255.255.255.0", destinationSet: backups, policy: default }
allowInput:
  - port: 22
`;

export const annotationValues = {
  "k8s.plugin.opnfv.org/nfn-network": {
    type: "ovn4nfv",
    interface: [
      { name: "fibre", interface: "net1", ipAddress: "192.0.2.2 2001:db8:1::2", gwipaddress: "192.0.2.1" },
      { name: "red", interface: "net0", ipAddress: "10.1.16.1", defaultGateway: "false" },
    ],
  },
  "k8s.plugin.opnfv.org/ovnInterfaces": [{ interface: "net1", ip_address: ["192.0.2.2/25"], gateway_ip: "192.0.2.1" }],
  "k8s.v1.cni.cncf.io/network-status": [{ name: "a/lte", interface: "net2", ips: ["192.0.2.130"], gateway: [] }],
};

export const annotations = `${downwardApi(annotationValues)}
k8s.v1.cni.cncf.io/networks="shop/lte@net2, office@net3"
note="\\a\\xc3\\xa9\\u00e9\\U0001f600\\\\"`;

export const mwan3 = `package network
config interface 'wanb'
\toption device "net2" # the modem
\toption gateway 192.0.2.129
package mwan3
config globals 'globals'
\toption mmx_mask '0x3F00'; list rt_table_lookup 220
config interface 'wanb'
\toption enabled '1'
\tlist track_ip '203.0.113.1'
\toption interval 0.5
config member 'wanb_m1'
\toption interface 'wa'"nb"
config policy 'spare'
\tlist use_member 'wanb_m1'
config ipset 'far'
\tlist entry 198.51.100.0/24
config rule 'web'
\toption proto tcp
\toption dest_port '80,443 1024:2048'
\toption src_ip 192.168.1.0/\\
24
\toption ipset far
\toption use_policy 'spare'
`;

export const sdewanResources = [
  sdewan("Mwan3Policy", "even", { members: [{ network: "fibre", metric: 1, weight: 2 }] }),
  sdewan("Mwan3Rule", "mail", { policy: "even", proto: "tcp", dest_port: "25", dest_ip: "198.51.100.0/24" }),
  sdewan("FirewallZone", "out", { network: ["fibre"], input: "REJECT", masq: "1" }),
  sdewan("FirewallZone", "in", { network: ["net3"], input: "ACCEPT" }),
  sdewan("FirewallForwarding", "leave", { src: "in", dest: "out" }),
  sdewan("FirewallRule", "ping", { src: "out", proto: "icmp", icmp_type: ["echo-request"], target: "ACCEPT" }),
  sdewan("FirewallDNAT", "www", { src: "out", src_dport: "80", proto: "tcp", dest: "in", dest_ip: "192.168.1.5" }),
  sdewan("CNFRoute", "back", { dst: "192.168.77.0/24", gw: "192.168.1.9", dev: "net3" }),
  sdewan("CNFRouteRule", "aside", { src: "192.168.1.0/24", table: "40" }),
];

export const managementLines = [
  ">HOLD:Waiting for hold release:0",
  ">STATE:1700000000,CONNECTED,SUCCESS,10.1.255.2,192.0.2.2,30001,,",
  "CLIENT_LIST,red,198.51.100.2:40000,10.1.255.2,,4096,8192,2023-11-14 22:13:20,1700000000,UNDEF,0,0,AES-256-GCM",
  ">CLIENT:ESTABLISHED,0",
  ">CLIENT:ENV,IV_GUI_VER=slicegate",
  ">BYTECOUNT_CLI:0,4096,8192",
];

export const logLines = [
  "PUSH_REPLY,ping 1,peer-id 0,cipher AES-256-GCM",
  "Data Channel: cipher 'AES-256-GCM', peer-id: 0",
  "[red] Peer Connection Initiated with [AF_INET]198.51.100.2:40000 (via [AF_INET]192.0.2.2%net1)",
  "peer 0 (red) floated from 198.51.100.2:40000 to [AF_INET]198.51.100.10:40000 (via [AF_INET]192.0.2.2%net1)",
  "peer 0 (red) floated from udp4:[AF_INET]198.51.100.2:40000 to udp4:[AF_INET]198.51.100.10:40000",
  "VERIFY X509NAME ERROR: CN=blue, must be red",
];

export const iptables = `*filter
:INPUT ACCEPT [0:0]
:FORWARD DROP [0:0]
:DOCKER-USER - [0:0]
-A FORWARD -m comment --comment "a \\"quoted\\" -j DROP" -j DOCKER-USER
-A FORWARD ! -i docker+ -s 10.0.0.0/8 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A DOCKER-USER -p tcp -m multiport --dports 22,80:90 -m addrtype --dst-type LOCAL -g DOCKER-USER
-A DOCKER-USER -j RETURN
COMMIT
`;

const own = { family: "inet", table: "other" };
const match = (left, right, op = "==") => ({ match: { op, left, right } });
const rule = (chain, ...expr) => ({ rule: { ...own, chain, expr } });

export const nftables = {
  nftables: [
    { table: { family: "inet", name: "other" } },
    { set: { ...own, name: "trusted", elem: ["lo", "eth9"] } },
    { chain: { ...own, name: "passing", hook: "forward", policy: "drop" } },
    { chain: { ...own, name: "zones" } },
    rule("passing", { vmap: { key: { ct: { key: "state" } }, data: { set: [["established", { accept: null }]] } } }),
    rule("passing", { xt: { type: "match", name: "conntrack" } }, { jump: { target: "zones" } }),
    rule("zones", match({ meta: { key: "iifname" } }, "@trusted", "!="), { return: null }),
    rule("zones", match({ payload: { protocol: "tcp", field: "dport" } }, { set: [22, { range: [80, 90] }] }), {
      accept: null,
    }),
    rule("zones", match({ payload: { protocol: "ip", field: "saddr" } }, { prefix: { addr: "10.0.0.0", len: 8 } }), {
      drop: null,
    }),
  ],
};
