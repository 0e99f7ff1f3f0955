// Services as a hub's imports and exports.
import test from "ava";
import fc from "fast-check";
import { exportConfigOf, hubServiceId, readHubImport } from "../../gateway/hub/service-objects.ts";
import { offer as offerSchema } from "../../gateway/services/offer.ts";
import { limits } from "../../native/parsing/limits.ts";
import { addressesFrom, admin, exportWith, http, portsUpTo, resolve, times } from "../support/catalog.ts";

const hubImport = (spec) => readHubImport({ spec: { serviceDiscoveryPorts: [http], ...spec } }, "bravo");
const hubEndpoint = (cluster, nsmIp, more) => ({ cluster, nsmIp, ...more });

test("a hub's import gives each other site's endpoints, with the port that each says", (t) => {
  const { offers, isWhole } = hubImport({
    sourceClusters: ["alpha", "bravo", "charlie", "delta"],
    serviceDiscoveryPorts: [{ name: "http", port: 8080, protocol: "tcp", servicePort: 80 }],
    serviceDiscoveryEndpoints: [
      hubEndpoint("alpha", "10.1.0.5", { podName: "web-0" }),
      hubEndpoint("bravo", "10.1.16.5"),
      hubEndpoint("charlie", "10.1.32.5", { podName: "slicegate-10-1-32-5", port: 9090 }),
    ],
  });
  t.true(isWhole);
  t.deepEqual(offers.alpha.ports, [
    { ...http, port: 8080 },
    { ...http, name: "tcp-80" },
  ]);
  t.deepEqual(
    Object.entries(offers).map(([site, { endpoints }]) => [site, endpoints]),
    [
      ["alpha", [{ address: "10.1.0.5", hostname: "web-0", ports: [8080, 8080] }]],
      ["charlie", [{ address: "10.1.32.5", hostname: undefined, ports: [9090, 9090] }]],
      ["delta", []],
    ],
  );
});

test("what is invalid or over a limit in a hub's import is left out, and that is told", (t) => {
  const many = (count) => addressesFrom("10.1.0.1", count).map((address) => hubEndpoint("alpha", address));
  const sized = (extra) => [
    { serviceDiscoveryEndpoints: many(limits.endpointsPerService + extra) },
    { serviceDiscoveryPorts: portsUpTo(limits.portsPerService + extra) },
    { aliases: times(limits.aliasesPerService + extra, (index) => `a${index}.example`) },
    { sourceClusters: times(limits.gateways + extra, (index) => `site${index}`) },
  ];
  const invalid = [
    { serviceDiscoveryEndpoints: [hubEndpoint("alpha", ""), hubEndpoint("alpha", "10.1.0.5/32")] },
    { serviceDiscoveryPorts: [{ ...http, protocol: "QUIC" }] },
    { aliases: ["not a name"] },
  ];
  const isWhole = (spec) => hubImport({ sourceClusters: ["alpha"], ...spec }).isWhole;
  t.deepEqual([sized(0).map(isWhole), [...sized(1), ...invalid].filter(isWhole)], [Array(4).fill(true), []]);
  t.is(hubServiceId({ spec: { sliceName: "red", serviceNamespace: "a/b", serviceName: "web" } }), undefined);
});

test("whatever a hub's import holds, its offers are ones that the state directory takes back", (t) => {
  const or = (...usual) => fc.oneof({ arbitrary: fc.constantFrom(...usual), weight: 5 }, fc.jsonValue({ maxDepth: 1 }));
  const listOf = (fields) => fc.array(fc.record(fields, { requiredKeys: [] }), { maxLength: 6 });
  const number = or(0, 80, 8080, 65_536, "80");
  const specs = fc.record({
    sourceClusters: fc.array(or("alpha", "constructor", "__proto__")),
    aliases: fc.array(or("Shop.Example.")),
    serviceDiscoveryPorts: listOf({ name: or("", "tcp-80"), port: number, servicePort: number, protocol: or("UDP") }),
    serviceDiscoveryEndpoints: listOf({ cluster: or("alpha"), nsmIp: or("10.1.0.5"), podName: or("a"), port: number }),
  });
  fc.assert(
    fc.property(specs, (spec) => {
      const offers = Object.values(hubImport(spec).offers);
      t.true(offers.every((offer) => offerSchema.safeParse(offer).success));
    }),
  );
});

test("each endpoint that the hub is given takes the declared ports, and has a name of its own", (t) => {
  const attached = (last, ports, hostname) => ({ address: `10.1.17.${last}`, ports, hostname });
  const backends = [attached(1, [8080, 0], "web"), attached(2, [8080, 9090], "web"), attached(3, [7070, 0])];
  const { service } = resolve({ exported: exportWith(backends, { ports: [http, admin] }) });
  const { spec } = exportConfigOf(service, service.placement, "bravo");
  t.like(spec.serviceDiscoveryPorts, [
    { port: 8080, servicePort: 80 },
    { port: 9090, servicePort: 81 },
  ]);
  t.deepEqual(
    spec.serviceDiscoveryEndpoints.map(({ podName, dnsName }) => `${podName} ${dnsName}`),
    ["web web.bravo.web.retail.svc.slice.local", "slicegate-10-1-17-2 10-1-17-2.bravo.web.retail.svc.slice.local"],
  );
});
