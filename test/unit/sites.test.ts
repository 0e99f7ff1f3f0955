import { readFileSync } from "node:fs";
import { join } from "node:path";
import test from "ava";
import { parseAllDocuments } from "yaml";
import { parseSettings } from "../../gateway/settings/settings.ts";
import { sliceProblems } from "../../gateway/status/slices.ts";
import { bravoResources, cli, folderWith, siteFrom, yamlOf } from "../support/offline.ts";

const inPod = 'k8s.plugin.opnfv.org/nfn-network="{\\"type\\":\\"ovn4nfv\\",\\"interface\\":[]}"';
const states = ({ gateways }) => gateways.map(({ peer, readiness }) => `${peer} ${readiness.state}`);
const codes = ({ problems }) => problems.map(({ code }) => code);

test("an unwanted pair is disabled and lacks nothing, and a dial-only server says what to change", async (t) => {
  const { config, client, clientSecret, server } = await bravoResources();
  const siteWith = (settings) => siteFrom(t, { config: settings, resources: [config, client, clientSecret, server] });
  const wanted = siteWith("dialOnly: true\npeers: [alpha]");
  t.deepEqual([states(wanted), codes(wanted), wanted.paths.length], [["alpha ready", "charlie disabled"], [], 2]);
  const undialable = siteWith("dialOnly: true");
  t.deepEqual([states(undialable), codes(undialable)], [["alpha ready", "charlie invalid"], ["server-undialable"]]);
  t.regex(undialable.problems[0].message, /list the reachable cluster first in slice red/);
  t.regex(siteWith("peers: [alpah]").problems[0].message, /no gateway leads there\. Did you mean "alpha"/);
});

test("an address that may not be dialled is passed over when a server's name resolves to it", async (t) => {
  const { config, client, clientSecret } = await bravoResources();
  Object.assign(client.spec.remoteGatewayConfig, { nodeIp: undefined, nodeIps: ["lb.example.test"] });
  const names = new Map([["lb.example.test", ["169.254.0.1", "192.0.2.1"]]]);
  const site = siteFrom(t, { resources: [config, client, clientSecret], names });
  t.like(site.problems, [{ code: "address-refused", severity: "warning" }]);
  t.deepEqual(site.paths[0].pairing.addresses, ["192.0.2.1"]);
});

test("a translation that does not fit its slice is left out alone", async (t) => {
  const { config, client, clientSecret } = await bravoResources();
  const expose = [
    ["10.1.16.10", "10.96.0.1:80"],
    ["10.1.0.10", "10.96.0.1:80"],
    ["10.1.16.11", "169.254.0.1:80"],
    ["10.1.16.12", "10.1.0.5:80"],
  ];
  const red = {
    expose: expose.map(([address, to]) => ({ address, port: 80, to })),
    reach: ["10.1.0.10:80", "10.1.16.10:80", "10.96.0.1:80"].map((to, index) => ({
      service: "db",
      port: 80 + index,
      to,
    })),
  };
  const site = siteFrom(t, {
    config: yamlOf([{ slices: { red } }]),
    annotations: inPod,
    resources: [config, client, clientSecret],
  });
  t.deepEqual(
    site.problems.map(({ code, message }) => `${code} ${message.split(":")[0]}`),
    ["expose[1]", "expose[2]", "expose[3]", "reach[1]", "reach[2]"].map(
      (place) => `translation-refused slices.red.${place}`,
    ),
  );
  t.deepEqual(
    site.translations.map(({ exposed, reached }) => [exposed.length, reached.length]),
    [[1, 1]],
  );
});

test("the example's settings read the same with any line ending", (t) => {
  const text = readFileSync("deploy/examples/shops/shop.yaml", "utf8");
  for (const ending of ["\n", "\r\n", "\r"])
    t.like(parseSettings(text.replaceAll("\n", ending), "shop.yaml"), { value: { peers: ["cloud"] }, problems: [] });
});

test("slips in expose and reach name their line", (t) => {
  const faultOf = (text) => parseSettings(`slices:\n  red:\n    ${text}`, "s.yaml").problems[0].message;
  t.regex(
    faultOf("expose: [{ address: 10.1.0.1, port: 80, to: web }]"),
    /^s\.yaml:3: slices\.red\.expose\[0\]\.to: expected a name .* and a port/,
  );
  t.regex(faultOf('expose: [{ address: 10.1.0.1, port: 80, to: "a; drop:80" }]'), /expected a name/);
  t.regex(faultOf('reach: [{ service: Cloud_DB, port: 80, to: "10.1.0.1:80" }]'), /expected a Service's name/);
  const entry = '{ service: db, port: 80, to: "10.1.0.1:80" }';
  t.regex(faultOf(`reach: [${entry}, ${entry}]`), /reach\[1\]: db:80\/tcp is listed twice/);
  t.regex(
    faultOf(`reach: [${entry}]\n  blue: { reach: [${entry}] }`),
    /^s\.yaml:4: .*slice red has a Service of that name/,
  );
});

test("an app pod or an export beyond the first /24 is a problem with an upstream server only", async (t) => {
  const { config, client, clientSecret } = await bravoResources();
  const site = siteFrom(t, {
    config: "slices: { red: { interface: net0 } }",
    resources: [config, client, clientSecret],
  });
  const appPods = ["10.1.16.9", "10.1.17.9"].map((address, index) => ({
    namespace: "shop",
    name: `web${index}`,
    address,
  }));
  const exported = { slice: "red", name: "orders", namespace: "shop", placement: { leased: ["10.1.18.9"] } };
  const services = { catalog: { services: new Map([["red/shop/orders", exported]]) }, sources: new Map() };
  const problemsWith = (role, peerKind) =>
    sliceProblems(
      site,
      [{ appPods, expose: [], reach: [], share: [] }],
      [{ slice: "red", peer: "alpha", role, peerKind }],
      services,
    );
  t.regex(
    problemsWith("Client", "stock")[0].message,
    /leaves out pod shop\/web1 \(10\.1\.17\.9\), export orders\.shop \(10\.1\.18\.9\)\./,
  );
  t.deepEqual([...problemsWith("Client", "slicegate"), ...problemsWith("Server", "stock")], []);
});

test("pair links sites with no address to a host name and not to each other, and attachment prints their networks", (t) => {
  const out = folderWith(t);
  t.is(
    cli(["pair", "--slice", "red", "--site", "cloud=LB.example.test", "--site", "one", "--site", "two", "--out", out])
      .status,
    0,
  );
  const checked = ["cloud", "one", "two"].map((name) =>
    JSON.parse(cli(["check", "--json", "--resources", join(out, name)]).stdout),
  );
  t.deepEqual(
    checked.map(({ problems, sites }) => [problems, sites[0].gateways.map(({ state }) => state).join()]),
    [
      [[], "ready,ready"],
      [[], "ready"],
      [[], "ready"],
    ],
  );

  const print = (...flags) => cli(["attachment", "--resources", join(out, "two"), "--slice", "red", ...flags]);
  const ovn = print("--type", "ovn", "--first-block").stdout;
  t.like(parseAllDocuments(ovn)[0].toJS().spec.ipv4Subnets, [
    { subnet: "10.1.32.0/20", gateway: "10.1.32.2/20", excludeIps: "10.1.32.1..10.1.32.15 10.1.32.255..10.1.47.255" },
  ]);
  t.true(ovn.includes('{"dst":"10.1.0.0/16","gw":"10.1.32.1","dev":"net0"}'));
  const { items } = JSON.parse(print("--type", "macvlan", "--master", "eth1", "--json").stdout);
  t.like(JSON.parse(items[0].spec.config), {
    master: "eth1",
    ipam: { range_start: "10.1.32.16", range_end: "10.1.47.254", routes: [{ dst: "10.1.0.0/16", gw: "10.1.32.1" }] },
  });
  const shared = print("--shared").stdout;
  t.deepEqual(JSON.parse(parseAllDocuments(shared)[1].toJS().spec.config).plugins[0].ipam, {});
  t.true(shared.includes("{ name: red-gateway, ips: [10.1.32.1/20] }"));
  t.deepEqual([print("--type", "macvlan").status, print("--slice", "rde").status], [2, 1]);
});
