// Random sites, and random edits of them. A site is one choice for each of many inputs, and an edit is a new choice
// for a few. Many choices are invalid alone or together, so last good versions and closed slices come up too.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { downwardApi } from "../../deploy/lab/site.ts";
import { toResources } from "../../gateway/kube/resources.ts";
import { InputFiles } from "../../gateway/sources/inputs.ts";
import { noSourceMemory } from "../../gateway/store/memory.ts";
import { sdewan } from "./offline.ts";

export const siteOptions = { cluster: "bravo", purpose: "edge", restPort: 8700, healthPort: 8701 };

/** Each device's network, address and next hop. */
export const siteDevices = {
  net0: ["red", "10.1.16.1/20"],
  net4: ["blue", "10.2.16.1/20"],
  net1: ["fibre", "198.51.100.2/29", "198.51.100.1"],
  net2: ["lte", "198.51.100.10/29", "198.51.100.9"],
  net3: ["office", "192.168.11.1/24"],
};

const oneOf = fc.constantFrom;
const usually = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 6 });
const some = (fields) => fc.record(fields, { requiredKeys: [] });
const each = (prefix, count, arbitrary) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`${prefix}${index}`, arbitrary]));

const destination = oneOf("198.18.0.0/24", "198.18.1.7", "10.1.0.0/20", "0.0.0.0/0", "2001:db8::/32", "nonsense");
const rule = fc.record({
  policy: oneOf("policy0", "policy0", "policy1", "absent"),
  proto: oneOf("tcp", "udp"),
  dest_ip: destination,
  dest_port: oneOf("80", "443", "8000:8010"),
  sticky: oneOf("0", "1"),
  timeout: oneOf("60", "600"),
});
const member = (network) => fc.record({ network: fc.constant(network), metric: oneOf(1, 2), weight: oneOf(1, 3) });
const policy = fc.record({ members: fc.oneof(fc.tuple(member("fibre"), member("lte")), fc.tuple(member("lte"))) });
const firewallRule = fc.record({
  src: fc.constant("*"),
  dest: fc.constant("*"),
  proto: oneOf("tcp", "icmp"),
  dest_ip: destination,
  target: oneOf("ACCEPT", "DROP", "REJECT"),
});
const qos = fc.record({
  bandwidthCeilingKbps: oneOf(0, 20_000, 20_000, 300_000),
  bandwidthGuaranteedKbps: oneOf(0, 5000, 10_000),
  priority: oneOf(0, 1),
  dscpClass: oneOf("AF11", "EF"),
});
const gateway = fc.record({
  gatewayProtocol: oneOf("UDP", "UDP", "TCP", "UDP", "SCTP"),
  ports: oneOf([0, 1], [0], [1, 2], [0, 1, 2]),
  secret: oneOf("good", "good", "good", "good", "absent", "broken"),
});
const sliceSettings = (net) =>
  fc.oneof(
    some({
      mtu: oneOf(1200, 1280),
      expose: oneOf(80, 81).map((port) => [{ address: `${net}.16.10`, port, to: "10.96.0.20:8080" }]),
      reach: fc.constant([{ service: `db-${net.at(-1)}`, port: 5432, to: `${net}.0.5:5432` }]),
      multipath: oneOf("failover", "balance"),
      classes: oneOf(5060, 873).map((port) => [{ name: "calls", destinationPort: port, fastLane: true }]),
    }),
    some({
      share: fc.constant([{ subnet: "192.168.11.0/24", as: `${net}.17.0/24` }]),
      routes: fc.constant({ charlie: ["172.21.0.0/16"] }),
      relay: fc.constant("alpha"),
      transit: fc.boolean(),
      exit: fc.boolean(),
      allow: oneOf(22, 5432).map((port) => [{ from: "alpha", to: `${net}.16.10`, protocol: "tcp", port }]),
    }),
  );
const wan = some({
  uploadKbps: oneOf(12_000, 100_000),
  downloadKbps: oneOf(8000, 50_000),
  adaptive: oneOf(true, false, { minPercent: 30 }),
  metered: fc.boolean(),
});

const choices = {
  ...each("rule", 4, usually(rule)),
  ...each("policy", 2, usually(policy)),
  ...each("firewall", 2, usually(firewallRule)),
  // Past 128, the rules are cut into pieces.
  moreRules: oneOf(0, 0, 0, 140),
  route: usually(oneOf("172.20.0.0/16", "172.22.0.0/16")),
  routeRule: usually(oneOf("40", "41")),
  service: usually(fc.record({ fullname: oneOf("10.96.0.20", "web.shop.invalid"), dport: oneOf("8080", "8081", "") })),
  localService: usually(
    fc.record({ localservice: oneOf("10.96.0.21"), remoteservice: destination, remoteport: oneOf("443", "") }),
  ),
  hubSite: usually(
    fc.record({
      type: oneOf("Hub", "Device"),
      subnet: oneOf("172.20.0.0/16", "172.23.0.0/16", ""),
      hubip: oneOf("10.9.0.1"),
      devicepip: oneOf("192.168.11.1", "10.9.0.2"),
    }),
  ),
  // What SDEWAN's controller would have made of `service`.
  leftover: usually(oneOf("10.96.0.20", "10.96.0.22")),
  application: usually(oneOf("till", "camera")),
  tillPods: oneOf([], [7], [7, 8], [8, 9]),
  redConfig: usually(qos),
  blueConfig: usually(qos),
  redClient: usually(gateway),
  redServer: usually(gateway),
  blueClient: usually(gateway),
  blueServer: usually(gateway),
  red: sliceSettings("10.1"),
  blue: sliceSettings("10.2"),
  net1: wan,
  net2: wan,
  usesExit: fc.boolean(),
};

/** The first edit makes a whole site. `more` has the caller's own choices, which only it acts on. */
export function editSequences(length, more = {}) {
  const all = { ...choices, ...more };
  const change = fc.oneof(...Object.entries(all).map(([name, choice]) => choice.map((value) => [name, value])));
  const edit = fc.array(change, { minLength: 1, maxLength: 2 }).map(Object.fromEntries);
  return fc
    .tuple(fc.record(all), fc.array(edit, { minLength: 1, maxLength: length, size: "max" }))
    .map(([first, edits]) => [first, ...edits]);
}

/** A copy of one of red's objects for a slice. Blue has red's keys, and so the same `gatewayName`. */
function copyFor(slice, object) {
  const text = JSON.stringify(object);
  if (slice === "red") return JSON.parse(text);
  return JSON.parse(text.replaceAll(/(?<!"gatewayName":)"red\b/g, '"blue').replaceAll('"10.1.', '"10.2.'));
}

function gatewayObjects(objects, slice, role, { gatewayProtocol, ports, secret: state }) {
  const [gateway, secret] = [objects[role], objects[`${role}Secret`]].map((object) => copyFor(slice, object));
  const nodePorts = ports.map((offset) => (slice === "red" ? 30_100 : 30_200) + offset);
  const server = gateway.spec[role === "server" ? "localGatewayConfig" : "remoteGatewayConfig"];
  Object.assign(server, { nodePort: nodePorts[0], nodePorts });
  gateway.spec.gatewayProtocol = gatewayProtocol;
  return { good: [gateway, secret], absent: [gateway], broken: [gateway, { ...secret, data: {} }] }[state];
}

/** The objects that one choice stands for. */
function objectsOf(objects, name, choice) {
  const [, slice, part] = /^(red|blue)(Config|Client|Server)$/.exec(name) ?? [];
  if (part === "Config") {
    const config = copyFor(slice, objects.config);
    Object.assign(config.spec.qosProfileDetails, choice);
    return [config];
  }
  if (part) return gatewayObjects(objects, slice, part.toLowerCase(), choice);
  const kind = { rule: "Mwan3Rule", policy: "Mwan3Policy", firewall: "FirewallRule" }[name.slice(0, -1)];
  if (kind) return [sdewan(kind, name, choice)];
  if (name === "route") return [sdewan("CNFRoute", "depot", { dst: choice, gw: "192.168.11.254", dev: "net3" })];
  if (name === "routeRule") return [sdewan("CNFRouteRule", "guests", { src: "192.168.11.128/25", table: choice })];
  const deriving = { service: "CNFService", localService: "CNFLocalService", hubSite: "CNFHubSite" }[name];
  if (deriving) return [sdewan(deriving, "web", choice)];
  if (name === "leftover")
    return [sdewan("CNFNAT", "webnat", { proto: "tcp", src_dport: "8080", dest_ip: choice, index: "2" })];
  if (name === "application")
    return [
      sdewan("SdewanApplication", "app", { appNamespace: "shop", podSelector: { matchLabels: { app: choice } } }),
    ];
  if (name === "tillPods")
    return choice.map((host) => ({ kind: "Pod", metadata: { name: `till-${host}` }, data: `10.244.0.${host}` }));
  if (name !== "moreRules") return [];
  return Array.from({ length: choice }, (_, index) =>
    sdewan("Mwan3Rule", `more-${index}`, { policy: "policy0", dest_ip: `198.19.0.${index}` }),
  );
}

function settingsOf({ red, blue, net1, net2, usesExit }) {
  const exit = {
    policies: {
      inspected: {
        members: [
          { slice: "red", peer: "alpha" },
          { wan: "net1", metric: 2 },
        ],
      },
    },
    rules: [{ protocol: "tcp", destinationPort: 8443, policy: "inspected" }],
  };
  return JSON.stringify({ wans: { net1, net2 }, slices: { red, blue }, ...(usesExit && exit) });
}

/** Gives a site's inputs as the daemon gets them: what an edit leaves alone stays the same object. */
export class EditedSite {
  chosen = {};
  #resources = new Map();
  #settings;

  /** `objects` are `bravoResources`. */
  constructor(folder, objects) {
    const paths = { config: join(folder, "settings.yaml"), annotations: join(folder, "annotations") };
    const networks = Object.entries(siteDevices).map(([device, [name, , gwipaddress]]) => ({
      name,
      interface: device,
      gwipaddress,
    }));
    const annotation = { type: "ovn4nfv", interface: networks };
    writeFileSync(paths.annotations, downwardApi({ "k8s.plugin.opnfv.org/nfn-network": annotation }));
    const read = () => ({ value: [...this.#resources.values()].flat(), problems: [] });
    const source = { kind: "hub", isPartial: false, lastGood: new Map(), read };
    const watched = () => new Map([["api:LocalCluster/selected/shop/app=till", this.#resources.get("tillPods") ?? []]]);
    const cluster = {
      kind: "cluster",
      isPartial: false,
      read: () => ({ value: [], problems: [] }),
      get lastGood() {
        return watched();
      },
    };
    Object.assign(this, { paths, objects, files: new InputFiles(paths, noSourceMemory, [source, cluster]) });
  }

  /** Returns the inputs after the edit. */
  edit(changes) {
    Object.assign(this.chosen, changes);
    for (const [name, choice] of Object.entries(changes)) {
      const objects = choice === undefined ? [] : objectsOf(this.objects, name, choice);
      const parse = (value) => toResources({ value: structuredClone(value), locate: () => name }, name).value;
      this.#resources.set(name, objects.flatMap(parse));
    }
    const settings = settingsOf(this.chosen);
    if (settings === this.#settings) return (this.inputs = this.files.refresh(this.inputs));
    this.#settings = settings;
    writeFileSync(this.paths.config, settings);
    return (this.inputs = this.files.read());
  }
}
