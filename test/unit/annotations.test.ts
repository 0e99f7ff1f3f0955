import test from "ava";
import fc from "fast-check";
import { parseDownwardApi, unquoteGo } from "../../cnf/annotations/downward-api.ts";
import { downwardApi } from "../../deploy/lab/site.ts";
import { trimPod } from "../../gateway/cluster/app-pods.ts";
import { networkWith, siteFrom } from "../support/offline.ts";

const nfn = "k8s.plugin.opnfv.org/nfn-network";
const ovn = "k8s.plugin.opnfv.org/ovnInterfaces";
const listing = (...entries) => ({ [nfn]: { type: "ovn4nfv", interface: entries } });
const hops = ({ multiWan }) => multiWan.wans.map(({ name, nextHop, metric }) => `${name} ${nextHop} ${metric}`);
const network = (kind, name, subnet, gateway) => ({
  kind,
  metadata: { name },
  spec: { ipv4Subnets: [{ subnet, gateway }] },
});

test("Go's escapes are undone, also those that JSON lacks", (t) => {
  t.is(unquoteGo(String.raw`"\a\v\x1b\u00a0\U000e0067 \xc3\xa9 \"q\" \\n"`), '\x07\v\x1b\u00a0\u{e0067} é "q" \\n');
  for (const bad of [
    '"',
    '"a',
    '"a"b"',
    String.raw`"\q"`,
    String.raw`"a\"`,
    String.raw`"\x1"`,
    String.raw`"\Uffffffff"`,
  ])
    t.is(unquoteGo(bad), undefined, bad);
  fc.assert(
    fc.property(fc.string({ unit: "grapheme" }), (text) => unquoteGo(JSON.stringify(text)) === text),
    { seed: 1 },
  );
});

test("a key is matched whole, not inside last-applied-configuration", (t) => {
  const annotations = downwardApi({
    "kubectl.kubernetes.io/last-applied-configuration": listing({ name: "old", interface: "net9" }),
    ...listing({ name: "new", interface: "net1" }),
  });
  t.like(siteFrom(t, { annotations }).inventory.podDevices, [{ name: "net1", network: "new" }]);
  t.regex(parseDownwardApi('a="1"\nb={"x":1}', "f").problems[0].message, /^f:2: expected key="value"/);
});

test("every way of writing the nfn-network annotation gives the same WAN", (t) => {
  const forms = [
    {
      type: "ovn4nfv",
      interface: [
        { name: "p", interface: "net1", defaultGateway: "true", ipAddress: "192.0.2.2", gwipaddress: "192.0.2.1" },
      ],
    },
    {
      Type: "OVN4NFV",
      Interface: [
        {
          GWIPADDRESS: "192.0.2.1",
          defaultgateway: true,
          Name: "p",
          Interface: "net1",
          macAddress: "0a:00:00:00:00:01",
          netType: "",
        },
      ],
    },
    {
      type: "ovn4nfv",
      interface: [
        { name: "p", interface: "net1", ipAddress: "192.0.2.2/25", gateway: "192.0.2.1" },
        { name: "ovn4nfvk8s-default-nw" },
      ],
    },
    {
      type: "ovn4nfv",
      interface: [{ name: "p", interface: "net1", ipAddress: "192.0.2.2 2001:db8::2", gwipaddress: "192.0.2.1" }],
    },
    {
      interface: {
        name: "p",
        interface: "net1",
        ipAddress: ["192.0.2.2"],
        gwipaddress: "192.0.2.1/25",
        defaultGateway: "",
      },
    },
  ];
  for (const form of forms) {
    const site = siteFrom(t, { annotations: `\ufeff${downwardApi({ [nfn]: form })}\r\n\r\n` });
    t.deepEqual([hops(site), site.problems], [["net1 192.0.2.1 1"], []]);
  }
});

test("an entry inherits nothing from the one before it, and WANs take the annotation's order", (t) => {
  const annotations = downwardApi(
    listing(
      { name: "b", interface: "net2", gwipaddress: "192.0.2.129" },
      { name: "l", interface: "net0" },
      { name: "a", interface: "net1", gwipaddress: "192.0.2.1" },
    ),
  );
  const site = siteFrom(t, { annotations });
  t.deepEqual([hops(site), site.roles.lans], [["net2 192.0.2.129 1", "net1 192.0.2.1 2"], ["net0"]]);
});

test("ovnInterfaces gives a next hop only inside the device's prefix, as a string or a list", (t) => {
  const annotations = downwardApi({
    ...listing(...[0, 1, 2].map((number) => ({ name: `n${number}`, interface: `net${number}` }))),
    [ovn]: [
      { interface: "net0", ip_address: "172.16.30.10/24", gateway_ip: "10.154.142.3" },
      { interface: "net1", ip_address: "192.0.2.2/25", gateway_ip: "192.0.2.1" },
      {
        interface: "net2",
        ip_address: ["192.0.2.130/25", "2001:db8::2/64"],
        gateway_ip: ["192.0.2.129", "2001:DB8::1"],
      },
      { interface: "*", ip_address: ["10.154.142.9/18"], gateway_ip: ["10.154.142.3"] },
    ],
  });
  t.deepEqual(hops(siteFrom(t, { annotations })), ["net1 192.0.2.1 1", "net2 192.0.2.129 2", "net2_6 2001:db8::1 2"]);
});

test("Multus's list, JSON and status forms name devices and next hops", (t) => {
  const read = (annotations) => siteFrom(t, { annotations });
  t.like(read('k8s.v1.cni.cncf.io/networks="edge/fibre@wan0, office"').inventory.podDevices, [
    { name: "wan0", network: "fibre" },
    { name: "net2", network: "office" },
  ]);
  t.deepEqual(
    hops(
      read(
        downwardApi({
          "k8s.v1.cni.cncf.io/networks": [{ name: "fibre", interfaceRequest: "wan0", "default-route": ["192.0.2.1"] }],
        }),
      ),
    ),
    ["wan0 192.0.2.1 1"],
  );
  for (const key of ["network-status", "networks-status"]) {
    const status = [
      { name: "cbr0", interface: "eth0", ips: ["10.244.0.2"], default: true, gateway: ["10.244.0.1"] },
      { name: "edge/fibre", interface: "net1", ips: ["192.0.2.2"], gateway: ["192.0.2.1"], dns: {}, mtu: 1500 },
      { name: "edge/no-device" },
    ];
    const site = read(downwardApi({ [`k8s.v1.cni.cncf.io/${key}`]: status }));
    t.deepEqual([hops(site), site.roles.annotated], [["net1 192.0.2.1 1"], ["net1"]]);
  }
});

test("a ProviderNetwork's gateway makes a WAN, and a Network's serves only a device that is one", (t) => {
  const annotations = downwardApi(
    listing({ name: "inside", interface: "net0" }, { name: "outside", interface: "net2" }),
  );
  const resources = [
    network("Network", "inside", "172.16.70.0/24", "172.16.70.1/24"),
    network("ProviderNetwork", "outside", "192.0.2.0/24", "192.0.2.1/24"),
  ];
  t.deepEqual(hops(siteFrom(t, { annotations, resources })), ["net2 192.0.2.1 1"]);
  t.deepEqual(hops(siteFrom(t, { annotations, resources, config: "wans: { net0: , net2: { nextHop: 192.0.2.9 } }" })), [
    "net0 172.16.70.1 1",
    "net2 192.0.2.9 2",
  ]);
  t.deepEqual(hops(siteFrom(t, { annotations, resources, config: "lans: net2" })), []);
  t.deepEqual(
    hops(siteFrom(t, { annotations, resources, network: networkWith({ net2: ["192.0.2.1/24"] }) })),
    [],
    "the pod is the gateway",
  );
});

test("a mistake in an annotation names the line, the field and a near miss", (t) => {
  const cases = [
    [`a="b"\n${nfn}="{ \\"type\\": }"`, /^annotations:2: expected JSON/],
    [
      downwardApi(listing({ name: "p", interface: "net1", gwipadress: "192.0.2.1" })),
      /interface\[0\]\.gwipadress: unknown key\. Did you mean "gwipaddress"/,
    ],
    [downwardApi(listing({ name: "p", interface: 'x" accept' })), /interface\[0\]\.interface: expected a device name/],
    [downwardApi(listing({ name: "p" })), /interface\[0\]\.interface: expected the name of the device/],
    [downwardApi(listing({ name: "p", interface: "net1" }, { name: "q", interface: "net1" })), /net1 is listed twice/],
    [
      downwardApi({ [nfn]: { type: "ovn4nvf" } }),
      /type: expected one of ovn4nfv, got "ovn4nvf"\. Did you mean "ovn4nfv"/,
    ],
    [downwardApi({ [`${nfn}s`]: {} }), /unknown annotation, ignored\. Did you mean/],
  ];
  for (const [annotations, message] of cases) t.regex(siteFrom(t, { annotations }).problems[0].message, message);
});

test("an app pod's OVN-Kubernetes addresses that are no text are passed over", (t) => {
  const networks = { default: { ip_addresses: [{ toString: 1 }, "10.1.0.5/20"] } };
  const metadata = { name: "app", annotations: { "k8s.ovn.org/pod-networks": JSON.stringify(networks) } };
  t.deepEqual(trimPod({ metadata, status: { phase: "Running" } }).data, [{ address: "10.1.0.5" }]);
});
