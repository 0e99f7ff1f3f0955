// An input that can have no effect is a problem that says so.
import test from "ava";
import { fromProblem } from "../../gateway/doctor/finding.ts";
import { filteredSlices } from "../../gateway/slices/plan-refusals.ts";
import { problemCodes } from "../../native/errors/problem.ts";
import { bravoResources, networkWith, sdewan, siteFrom } from "../support/offline.ts";

const network = networkWith({ net0: ["10.1.16.1/20"], net1: ["192.0.2.2/29"], net3: ["192.168.11.1/24"] });
const base = { wans: { net1: { nextHop: "192.0.2.1" } }, lans: ["net0", "net3"] };
const zones = Object.entries({ wan: "net1", lan: "net3", red: "net0" }).map(([name, device]) =>
  sdewan("FirewallZone", name, { network: [device] }),
);

async function siteWith(t, { settings, resources = [], edit }) {
  const objects = await bravoResources();
  edit?.(objects);
  const config = JSON.stringify({ ...base, ...settings });
  return siteFrom(t, { config, resources: [...Object.values(objects), ...zones, ...resources], network });
}

const rule = (spec, name = "r") => sdewan("FirewallRule", name, { src: "*", dest: "*", ...spec });
const rules = (...list) => ({ settings: { rules: list.map((one) => ({ policy: "blackhole", ...one })) } });
const having = (...resources) => ({ resources });
const configured = (spec) => ({ edit: ({ config }) => Object.assign(config.spec, spec) });

const reported = [
  [rules({ destination: "10.1.0.0/20" }), "rule-ineffective", /settings\.yaml:1: rules\[0\]: .*slice red/],
  [rules({ source: "10.1.32.5" }), "rule-ineffective", /slice red/],
  [rules({ family: "ipv6", destination: "203.0.113.0/24" }), "rule-ineffective", /family/],
  [rules({ name: "all" }, { protocol: "tcp" }), "rule-ineffective", /the rule all comes first/],
  [having(sdewan("Mwan3Rule", "m", { policy: "default", dest_ip: "10.1.0.0/16" })), "rule-ineffective", /slice red/],
  [having(rule({ src: "lan", dest_ip: "10.1.0.5", target: "ACCEPT" })), "rule-ineffective", /no rule can open/],
  [having(rule({ src_ip: "10.1.0.0/20", target: "ACCEPT" })), "rule-ineffective", /open anyway/],
  [having(rule({ src: "wan", src_ip: "10.1.0.0/20" })), "rule-ineffective", /Set src to "\*"/],
  [having(rule({ dest: undefined, src_ip: "10.1.0.0/20", dest_port: 5432 })), "rule-ineffective", /Set both/],
  [having(rule({ src: undefined, src_ip: "10.1.0.0/20" })), "rule-ineffective", /Set both/],
  [having(rule({ dest: "lan", src_ip: "10.1.0.0/20" })), "rule-ineffective", /Set dest to "\*"/],
  [having(sdewan("FirewallForwarding", "f", { src: "lan", dest: "red" })), "rule-ineffective", /no rule can open/],
  [
    having(sdewan("FirewallDNAT", "d", { src: "wan", src_dport: 80, dest_ip: "10.1.16.5" })),
    "rule-ineffective",
    /into slice red/,
  ],
  [
    having(sdewan("CNFNAT", "s", { target: "MASQUERADE", dest: "net1", dest_ip: "10.1.0.0/20" })),
    "rule-ineffective",
    /NAT never/,
  ],
  [having(sdewan("CNFRoute", "c", { dst: "10.1.0.0/20", dev: "net1" })), "rule-ineffective", /own routes/],
  [having(sdewan("CNFRouteRule", "c", { dst: "10.1.0.0/20", table: "40" })), "rule-ineffective", /own routes/],
  [{ settings: { allowInput: [{ port: 8700 }] } }, "rule-ineffective", /allowInput\[0\].*REST port/],
  [{ settings: { allowInput: [{ port: 22 }] } }, "rule-ineffective", /not filtered/],
  [having(rule({ dest: undefined, set_mark: "0x1" })), "option-unsupported", /set_mark.*MARK/],
  [
    having(sdewan("FirewallZone", "z", { network: ["net1"], masq_src: "192.168.0.0/16" })),
    "option-unsupported",
    /masq/,
  ],
  [{ settings: { slices: { red: { address: "10.1.16.9" } } } }, "option-unsupported", /without reach/],
  [configured({ externalGatewayConfig: { egress: { enabled: true } } }), "option-unsupported", /egress/],
  [configured({ overlayNetworkDeploymentMode: "multi-network" }), "option-unsupported", /multi-network/],
  [{ edit: (objects) => delete objects.client && delete objects.server }, "gateway-missing", /list net0 under release/],
  [
    { settings: { slices: { red: { interface: "net3" } } } },
    "attachment-outside",
    /net3 has no address in 10\.1\.16\.0\/20/,
  ],
];

test("each input that cannot act is reported with its place and its remedy", async (t) => {
  for (const [inputs, code, message] of reported) {
    const found = (await siteWith(t, inputs)).problems.filter((problem) => problem.code === code);
    t.is(found.length, 1, String(message));
    t.regex(found[0].message, message);
  }
});

test("inputs that do act are not reported", async (t) => {
  for (const inputs of [
    rules({ source: "10.1.16.0/20" }, { destination: "10.0.0.0/8" }, { family: "ipv4" }, { family: "ipv6" }),
    having(rule({ src_ip: "10.1.0.5", target: "ACCEPT" }, "a"), rule({ src_ip: "10.1.0.0/20" }, "b")),
    having(sdewan("FirewallForwarding", "f", { src: "red", dest: "wan" })),
    having(rule({ dest: undefined, src_ip: "10.1.0.0/20", proto: "icmp" })),
    having(sdewan("FirewallZone", "peer", { subnet: ["10.1.0.0/20"], forward: "REJECT" })),
    having(sdewan("CNFRoute", "c", { dst: "10.0.0.0/8", dev: "net1" })),
    { settings: { allowInput: [{ port: 8701 }] } },
    {
      settings: { allowInput: [{ port: 22 }] },
      ...having(sdewan("FirewallZone", "z", { network: ["net1"], input: "DROP" })),
    },
    configured({ namespaceIsolationProfile: { isolationEnabled: false }, externalGatewayConfig: { egress: {} } }),
  ])
    t.deepEqual((await siteWith(t, inputs)).problems, []);
});

test("a slice is tracked only if some refusal can match its traffic", async (t) => {
  const isTracked = async (...resources) => {
    const { slices, paths, firewall } = await siteWith(t, { resources });
    return filteredSlices(slices, paths, firewall).length > 0;
  };
  const others = [rule({ src: "lan" }, "a"), rule({ dest: "wan" }, "b"), rule({ dest_ip: "203.0.113.0/24" }, "c")];
  t.deepEqual([await isTracked(...others), await isTracked(rule({ dest: "red" }))], [false, true]);
});

test("doctor's remedy for each problem is an instruction, and no pointer to the docs", (t) => {
  for (const [code, severity] of Object.entries(problemCodes))
    t.regex(fromProblem({ code, severity, object: "Site", message: "" }).remedy, /^(?!.*docs\/)[A-Z].*\.$/, code);
});

test("a daemon with no hub reports the settings that need one, and the slices that are not there", async (t) => {
  const settings = { advertise: ["192.0.2.99"], hubOverWans: true, slices: { green: {} } };
  const { problems, daemonAdvice } = await siteWith(t, { settings });
  t.deepEqual(problems, []);
  t.deepEqual(
    daemonAdvice.map(({ code }) => code),
    ["slice-unknown", "option-unsupported", "option-unsupported"],
  );
});

test("a daemon with no cluster's API reports the namespaces and the isolation that need one", async (t) => {
  const settings = { slices: { red: { namespaces: ["retail"], isolationEnabled: true } } };
  const { daemonAdvice } = await siteWith(t, { settings });
  t.deepEqual(
    daemonAdvice.map(({ code }) => code),
    ["option-unsupported", "isolation-unenforced"],
  );
  const asked = await siteWith(t, configured({ namespaceIsolationProfile: { isolationEnabled: "true" } }));
  t.like(asked.namespaceGroups, [{ slice: "red", isIsolated: true }]);
});

test("a ServiceExport among the files is reported, and another program's kind is not", async (t) => {
  const resources = [
    { apiVersion: "networking.kubeslice.io/v1beta1", kind: "ServiceExport", metadata: { name: "orders" } },
    { apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "orders" } },
  ];
  const { problems } = await siteWith(t, { resources });
  t.deepEqual(
    problems.map(({ code }) => code),
    ["kind-unsupported"],
  );
});
