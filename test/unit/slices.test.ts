import test from "ava";
import { healthOf } from "../../gateway/daemon/health.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { bravoResources, editSecretText, networkWith, siteFrom, yamlOf } from "../support/offline.ts";

const network = networkWith({ eth0: ["10.244.1.2/24"], net0: ["10.1.16.1/20"], net3: ["192.168.11.1/24"] });
const config = "lans: [net0, net3]";

async function bravo(t, edit = () => undefined, more = {}) {
  const objects = await bravoResources();
  edit(objects);
  return siteFrom(t, { resources: Object.values(objects), cluster: "bravo", config, network, ...more });
}

const states = ({ gateways }) => gateways.map(({ readiness }) => readiness.state);
const codes = ({ problems }) => [...new Set(problems.map(({ code }) => code))];

test("a site has a path for each port, each with its own device and link-local pair", async (t) => {
  const site = await bravo(t);
  t.deepEqual(site.problems, []);
  t.like(site.slices, [{ name: "red", attachment: "net0", closedRanges: ["10.1.0.0/16"] }]);
  t.deepEqual(
    site.paths.map(({ port, pairing }) => `${pairing.role} ${port}`),
    ["Client 30001", "Client 30002", "Server 30005", "Server 30006"],
  );
  t.is(new Set(site.paths.flatMap(({ device, linkLocal }) => [device, linkLocal.local, linkLocal.peer])).size, 12);
});

test("numbers stay put when another gateway goes or comes back", async (t) => {
  const serverDevices = ({ paths }) =>
    paths.filter(({ pairing }) => pairing.role === "Server").map(({ device }) => device);
  const first = await bravo(t);
  const second = await bravo(t, (objects) => delete objects.client, { memory: first.memory });
  const third = await bravo(t, undefined, { memory: second.memory });
  t.deepEqual([serverDevices(second), serverDevices(third)], [serverDevices(first), serverDevices(first)]);
});

test("the 2022 spelling, empty addresses and a load balancer are all understood", async (t) => {
  const dials = async (spec, remote) => {
    const { paths } = await bravo(t, ({ client }) => {
      Object.assign(client.spec, spec);
      Object.assign(client.spec.remoteGatewayConfig, remote);
    });
    return paths
      .filter(({ pairing }) => pairing.role === "Client")
      .map(({ pairing, port }) => `${pairing.addresses}:${port}`);
  };
  t.deepEqual(
    await dials(
      { gatewayProtocol: undefined, gatewayConnectivityType: undefined },
      { nodeIps: undefined, nodePorts: undefined },
    ),
    ["192.0.2.1:30001"],
  );
  t.deepEqual(await dials({}, { nodeIp: undefined, nodeIps: [""] }), []);
  t.deepEqual(
    await dials({ gatewayConnectivityType: "loadbalancer" }, { loadBalancerIps: ["192.0.2.77"], nodePorts: ["31000"] }),
    ["192.0.2.77:31000"],
  );
});

const badClients = {
  "subnet-refused": [
    ({ client }) => (client.spec.remoteGatewayConfig.gatewaySubnet = "192.168.11.0/24"),
    ({ client }) => (client.spec.remoteGatewayConfig.gatewaySubnet = "0.0.0.0/0"),
    ({ client }) => (client.spec.remoteGatewayConfig.gatewaySubnet = "10.1.17.0/24"),
    ({ client }) => {
      client.spec.localGatewayConfig.vpnIp = "10.244.1.2";
      client.spec.remoteGatewayConfig.vpnIp = "10.244.1.1";
    },
  ],
  "address-refused": ["127.0.0.1", "169.254.1.1", "0.0.0.0", "224.0.0.1", "::1"]
    .map(
      (address) =>
        ({ client }) =>
          client.spec.remoteGatewayConfig.nodeIps.push(address),
    )
    .concat(({ client }) => Object.assign(client.spec.remoteGatewayConfig, { nodeIp: "10.1.0.9", nodeIps: [] })),
  "value-invalid": [
    ({ client }) => (client.spec.remoteGatewayConfig.gatewayName = "x\nup /bin/sh"),
    ({ client }) => (client.spec.remoteGatewayConfig.nodeIps = ["192.0.2.1 1194\nup /bin/sh"]),
    ({ client }) => (client.spec.gatewayType = "IPsec"),
    ({ client }) => delete client.spec,
  ],
  "key-unknown": [({ client }) => (client.spec.gatewayProtocl = "TCP")],
  "limit-exceeded": [({ client }) => (client.spec.remoteGatewayConfig.nodePorts = [2001, 2002, 2003, 2004, 2005])],
  "secret-invalid": [
    ({ clientSecret }) => (clientSecret.data.ovpnConfigFile = "client\n<key>"),
    ({ clientSecret }) => (clientSecret.data = {}),
    ({ clientSecret }) => editSecretText(clientSecret, "ovpnConfigFile", (text) => text.slice(0, 900)),
    ({ clientSecret }) => editSecretText(clientSecret, "ovpnConfigFile", (text) => text.replace("SHA256", "none")),
    ({ clientSecret, serverSecret }) =>
      editSecretText(clientSecret, "ovpnConfigFile", (text) =>
        text.replace(/(?<=<key>\n)[^<]*/, atob(serverSecret.data.pkiPrivateKeyFile)),
      ),
    ({ clientSecret, serverSecret }) =>
      editSecretText(clientSecret, "ovpnConfigFile", (text) =>
        text.replace(/(?<=<ca>\n)[^<]*/, atob(serverSecret.data.pkiCACertFile)),
      ),
  ],
  "certificate-unfit": [({ clientSecret, serverSecret }) => (clientSecret.data = serverSecret.data)],
};

for (const [code, edits] of Object.entries(badClients)) {
  test(`a gateway with ${code} is stopped alone, or keeps its last good version`, async (t) => {
    const { memory } = await bravo(t);
    for (const edit of edits) {
      const fresh = await bravo(t, edit);
      t.deepEqual([states(fresh), codes(fresh)], [["invalid", "ready"], [code]], String(edit));
      t.like(fresh.problems[0], { object: "WorkerSliceGateway/red-bravo-alpha", namespace: "demo", severity: "error" });
      t.regex(fresh.problems[0].message, /resources\/all\.yaml:\d+/);
      t.deepEqual(states(await bravo(t, edit, { memory })), ["ready", "ready"]);
    }
  });
}

const clientKeys = ({ gateways }) => gateways[0].readiness.pairing?.profile;
const mark = (secret, value) => (secret.metadata.annotations = { "slicegate/revoked-at": value });
const changeKeys = (secret) => editSecretText(secret, "ovpnConfigFile", (text) => `${text}\nauth SHA512\n`);
const spoil = (secret) => editSecretText(secret, "ovpnConfigFile", () => "client");

test("a gateway on its last good version takes a new Secret and its mark, and keeps them if the Secret goes", async (t) => {
  const { memory } = await bravo(t);
  const refusals = [
    ({ client }) => (client.spec.remoteGatewayConfig.gatewaySubnet = "0.0.0.0/0"),
    ({ client }) => Object.assign(client.spec.remoteGatewayConfig, { nodeIp: undefined, nodeIps: [] }),
    ({ client }) => (client.spec.gatewayCredentials = { secretName: "absent" }),
    ({ client, clientSecret }) => {
      client.spec.gatewayCredentials = { secretName: (clientSecret.metadata.name = "renamed") };
      client.spec.remoteGatewayConfig.gatewaySubnet = "0.0.0.0/0";
    },
  ];
  for (const refuse of refusals) {
    const revoke = (objects) => [refuse(objects), changeKeys(objects.clientSecret), mark(objects.clientSecret, "x")];
    const revoked = await bravo(t, revoke, { memory });
    t.is(clientKeys(revoked).digest, "SHA512", String(refuse));
    t.truthy(clientKeys(revoked).revocationId);
    const remove = (objects) => [refuse(objects), delete objects.clientSecret];
    t.deepEqual(clientKeys(await bravo(t, remove, { memory: revoked.memory })), clientKeys(revoked));
  }
});

test("a new mark on a Secret that is refused stops its gateway, and one that is carried on does not", async (t) => {
  const { memory } = await bravo(t, ({ clientSecret }) => mark(clientSecret, "x"));
  const spoilt = (value) =>
    bravo(t, ({ clientSecret }) => [spoil(clientSecret), mark(clientSecret, value)], { memory });
  t.deepEqual(states(await spoilt("x")), ["ready", "ready"]);
  const stopped = await spoilt("y");
  t.deepEqual([states(stopped), codes(stopped)], [["invalid", "ready"], ["secret-invalid"]]);
  const after = async (edit) => states(await bravo(t, edit, { memory: stopped.memory }));
  t.deepEqual(await after((objects) => delete objects.clientSecret), ["invalid", "ready"]);
  t.deepEqual(await after(({ clientSecret }) => mark(clientSecret, "y")), ["ready", "ready"]);
});

test("naming another gateway's marked Secret by mistake stops nothing", async (t) => {
  const first = await bravo(t);
  const slip = ({ client, serverSecret }) => {
    client.spec.gatewayCredentials = { secretName: serverSecret.metadata.name };
    mark(serverSecret, "x");
  };
  t.deepEqual(clientKeys(await bravo(t, slip, { memory: first.memory })), clientKeys(first));
});

test("a server's address inside the slice is left out, and its others are dialled", async (t) => {
  const site = await bravo(t, ({ client }) => client.spec.remoteGatewayConfig.nodeIps.unshift("10.1.0.9"));
  t.deepEqual(site.paths[0].pairing.addresses, ["192.0.2.1"]);
  t.like(site.problems, [{ code: "address-refused", severity: "warning" }]);
});

test("a directive that could run a program, name a file or add a route is refused by name", async (t) => {
  const lines = [
    "up /bin/sh",
    "--down x",
    "plugin x.so",
    "script-security 2",
    "config /etc/passwd",
    "log /etc/motd",
    '"tls-verify" x',
    "  route 0.0.0.0 0.0.0.0",
    "setenv opt up x",
    "management 0.0.0.0 1",
    "<connection>\n</connection>",
  ];
  for (const line of lines) {
    for (const [secret, key] of [
      ["clientSecret", "ovpnConfigFile"],
      ["serverSecret", "ccdFile"],
    ]) {
      const { problems } = await bravo(t, (objects) =>
        editSecretText(objects[secret], key, (text) => `# a comment\r${line}\n${text}`),
      );
      t.is(problems[0].code, "directive-refused");
      t.true(
        problems[0].message.includes(`${key}: line 2: the directive "${/\w[\w-]*/.exec(line)[0]}" is refused`),
        problems[0].message,
      );
    }
  }
});

test("text hidden in a key block does not survive into the profile", async (t) => {
  const { paths } = await bravo(t, ({ serverSecret }) =>
    editSecretText(serverSecret, "pkiCACertFile", (text) => `</ca>\nup /bin/sh\n${text}</ca>\nup /bin/sh\n<ca>\n`),
  );
  t.is(paths.length, 4);
  t.notRegex(JSON.stringify(paths[2].pairing.profile), /bin\/sh|<\/ca>/);
});

test("a Secret as stringData, with CRLF and a BOM, gives the same profile", async (t) => {
  const plain = await bravo(t, ({ clientSecret }) => {
    clientSecret.stringData = {
      ovpnConfigFile: `\ufeff${atob(clientSecret.data.ovpnConfigFile).replaceAll("\n", "\r\n")}`,
    };
    delete clientSecret.data;
  });
  t.deepEqual(plain.paths[0].pairing.profile, (await bravo(t)).paths[0].pairing.profile);
});

test("a broken file's error does not quote the key in it", async (t) => {
  const { clientSecret } = await bravoResources();
  const key = clientSecret.data.ovpnConfigFile;
  for (const text of [
    `a: |${key}\n`,
    `a: *${key}\n`,
    `{"a": 1} ${key}`,
    `a: "${key}`,
    `kind: [${key}]`,
    `kind: Secret\nmetadata: ${key}`,
    key,
  ]) {
    const { problems } = siteFrom(t, { resources: text });
    t.true(problems.length > 0);
    t.false(JSON.stringify(problems).includes(key.slice(0, 20)));
  }
});

test("a server's port may be neither reserved nor taken, and the gateway that runs keeps it", async (t) => {
  t.deepEqual(codes(await bravo(t, ({ server }) => (server.spec.localGatewayConfig.nodePorts = [22]))), [
    "port-refused",
  ]);
  t.deepEqual(
    codes(
      await bravo(t, ({ server }) =>
        Object.assign(server.spec, {
          gatewayProtocol: "TCP",
          localGatewayConfig: { ...server.spec.localGatewayConfig, nodePorts: [8701] },
        }),
      ),
    ),
    ["port-refused"],
  );
  const { memory } = await bravo(t);
  const site = await bravo(
    t,
    (objects) => {
      objects.rival = structuredClone(objects.server);
      objects.rival.metadata.name = "a-first";
      objects.rival.spec.remoteGatewayConfig.gatewaySubnet = "10.1.48.0/20";
    },
    { memory },
  );
  t.deepEqual([states(site), codes(site)], [["invalid", "ready", "ready"], ["port-refused"]]);
});

test("a slice that is public or overlaps another network here is refused, and closes nothing of that network", async (t) => {
  for (const start of ["10.244", "198.51"]) {
    const resources = yamlOf(Object.values(await bravoResources())).replaceAll("10.1.", `${start}.`);
    const site = siteFrom(t, { resources, cluster: "bravo", config, network });
    t.deepEqual([states(site), codes(site)], [["invalid", "invalid"], ["subnet-refused"]]);
    t.notRegex(
      planSite(site, network, healthOf(undefined, network).wan)
        .state.rules.map(({ to }) => to)
        .join(),
      new RegExp(start),
    );
  }
});

test("a device that two slices could claim is attached to neither", async (t) => {
  const red = Object.values(await bravoResources());
  const blue = { ...red[0], metadata: { name: "blue-bravo" }, spec: { ...red[0].spec, sliceName: "blue" } };
  const site = siteFrom(t, { resources: [...red, blue], config, network });
  t.deepEqual(
    [site.slices.map(({ attachment }) => attachment), codes(site)],
    [
      [undefined, undefined],
      ["attachment-conflict", "device-closed"],
    ],
  );
  t.deepEqual(site.slices[1].closedRanges, ["10.1.0.0/20", "10.1.32.0/19", "10.1.64.0/18", "10.1.128.0/17"]);
  t.like(site.closedSlices, [{ attachment: "net0", closedRanges: ["10.1.16.0/20"] }]);
  const chosen = siteFrom(t, {
    resources: [...red, blue],
    config: `${config}\nslices: { blue: { interface: net0 } }`,
    network,
  });
  t.deepEqual(
    [chosen.slices.map(({ attachment }) => attachment), codes(chosen)],
    [["net0", undefined], ["gateway-missing"]],
  );
});

test("without its WorkerSliceConfig a slice runs unshaped, and says so", async (t) => {
  const site = await bravo(t, (objects) => delete objects.config);
  t.deepEqual([states(site), codes(site)], [["ready", "ready"], ["slice-config-missing"]]);
  t.like(site.slices[0], { subnet: "10.1.0.0/16", qos: { ceilingKbps: 0 } });
});

test("a guarantee above the ceiling is a problem, and the ceiling holds", async (t) => {
  const site = await bravo(t, ({ config }) => (config.spec.qosProfileDetails.bandwidthCeilingKbps = 5000));
  t.deepEqual(codes(site), ["guarantee-above-ceiling"]);
  t.like(site.slices[0].qos, { ceilingKbps: 5000, guaranteedKbps: 5000 });
});

test("an unknown field of a newer hub is a warning, and an expired certificate an error", async (t) => {
  const newer = await bravo(t, ({ client }) => (client.spec.fieldOfTomorrow = true));
  t.deepEqual([states(newer), newer.problems.map(({ severity }) => severity)], [["ready", "ready"], ["warning"]]);
  t.deepEqual(codes(await bravo(t, undefined, { nowMs: Date.now() + 31 * 86_400_000 })), ["certificate-unfit"]);
});

test("only this cluster's gateways are ours", async (t) => {
  const site = await bravo(t, undefined, { cluster: "brvo" });
  t.deepEqual([site.gateways, codes(site)], [[], ["cluster-unknown", "device-closed"]]);
});

test("Lists, JSON and blank documents hold the same resources, and one broken document loses only itself", async (t) => {
  const objects = Object.values(await bravoResources());
  const read = (resources) => siteFrom(t, { resources, config, network });
  const expected = read(objects).paths.map(({ key }) => key);
  for (const text of [
    JSON.stringify({ kind: "List", items: objects }, undefined, "\t"),
    `\ufeff---\n---\n${yamlOf(objects)}---\n`.replaceAll("\n", "\r\n"),
  ]) {
    t.deepEqual([read(text).paths.map(({ key }) => key), read(text).problems], [expected, []]);
  }
  const broken = read(`a: b: c\n---\n${yamlOf(objects)}`);
  t.deepEqual([broken.paths.length, codes(broken)], [4, ["syntax-invalid", "device-closed"]]);
  t.regex(read("kind: WorkerSliceGatway\n").problems[0].message, /Did you mean "WorkerSliceGateway"/);
});

test("no slip in a name or a subnet takes a running slice down", async (t) => {
  const slips = [
    ({ client }) => (client.spec.localGatewayConfig.clusterName = "bravp"),
    ({ client }) => (client.spec.localGatewayConfig.clusterName = "Bravo"),
    ({ client }) => (client.spec.sliceName = "Red"),
    ({ config }) => (config.spec.sliceSubnet = "10.1.16.0/20"),
    (objects) =>
      (objects.blue = {
        ...objects.config,
        metadata: { name: "blue-bravo" },
        spec: { ...objects.config.spec, sliceName: "blue" },
      }),
  ];
  for (const cluster of ["bravo", undefined]) {
    const { memory } = await bravo(t, undefined, { cluster });
    for (const slip of slips) {
      const site = await bravo(t, slip, { cluster, memory });
      t.deepEqual(states(site), ["ready", "ready"], String(slip));
      t.like(site.slices.at(-1), { name: "red", attachment: "net0", closedRanges: ["10.1.0.0/16"] });
      // A slip in the name of a cluster that was inferred also gives a warning.
      t.is(site.problems.find(({ object }) => object !== "Site").severity, "error");
    }
  }
});

test("a file of very many mistakes gives a bounded list of them", (t) => {
  t.is(siteFrom(t, { resources: JSON.stringify({ kind: "List", items: Array(5000).fill(1) }) }).problems.length, 100);
});
