import test from "ava";
import { Store } from "../../gateway/store/store.ts";
import { folderWith } from "../support/offline.ts";

const config = {
  kind: "WorkerSliceConfig",
  metadata: { name: "red-alpha", namespace: "demo" },
  spec: { sliceName: "red" },
};
const claim = {
  nftTable: "slicegate",
  routeProtocol: 83,
  firstTable: 21000,
  firstRulePriority: 21000,
  wanMarkMask: 0x3f00,
  sliceMarkMask: 0x7ff0000,
  policyMarkMask: 0xf8000000,
};

const pem = (label) => `-----BEGIN ${label}-----\nAAAA\n-----END ${label}-----\n`;
const profile = {
  ca: pem("CERTIFICATE").repeat(2),
  certificate: pem("CERTIFICATE"),
  privateKey: pem("PRIVATE KEY"),
  tlsAuthKey: pem("OpenVPN Static key V1"),
  keyDirection: 0,
  digest: "SHA256",
  mtu: 1300,
  commonName: "red-alpha-bravo",
  validFromMs: 1,
  validUntilMs: 2,
};
const keys = {
  owner: "Server red-alpha-bravo red-bravo-alpha",
  sets: [{ profile }, { profile, supersededMs: 5 }],
  ports: { 30001: 1, 30002: 0 },
};

// Every later release must open these as they stand. Add a newer format's files beside them.
const format1 = {
  sources: { format: 1, texts: { settings: "lans: [net3]" }, files: { "api:Hub/own/configs": [config] } },
  site: {
    format: 1,
    identity: { cluster: "alpha", purpose: "edge" },
    attachments: { red: "net0" },
    objects: { "WorkerSliceConfig/demo/red-alpha": [config] },
    nextHops: { "net1/ipv4": "192.0.2.1" },
    allocations: { wans: { "net1/ipv4": 2 } },
  },
  host: {
    format: 1,
    claim,
    formerSettings: [
      { sysctl: "net/ipv4/ip_forward", value: 0 },
      { device: "net1", option: "rp_filter", value: 1 },
    ],
  },
  health: { format: 1, failing: ["net1/ipv4"] },
  names: { format: 1, names: { "web.shop.svc": ["10.96.0.10"] } },
  keys: { format: 1, gateways: { "WorkerSliceGateway/demo/red-alpha-bravo": keys } },
};

test("a state directory of format 1 opens whole", (t) => {
  const store = new Store(
    folderWith(
      t,
      Object.fromEntries(Object.entries(format1).map(([name, content]) => [`${name}.json`, JSON.stringify(content)])),
    ),
  );
  const { identity, attachments, objects, nextHops, allocations } = store.site.value;
  t.deepEqual(store.problems, []);
  t.deepEqual(
    [store.sources.value.texts.get("settings"), store.sources.value.files.get("api:Hub/own/configs")[0].body],
    ["lans: [net3]", config],
  );
  t.deepEqual(
    [identity, attachments.get("red"), nextHops.get("net1/ipv4"), allocations],
    [format1.site.identity, "net0", "192.0.2.1", format1.site.allocations],
  );
  t.deepEqual(objects.get("WorkerSliceConfig/demo/red-alpha")[0].body, config);
  t.deepEqual(store.host.value, { claim, formerSettings: format1.host.formerSettings });
  t.deepEqual(store.failingWans.value, ["net1/ipv4"]);
  t.deepEqual([...store.keys.value.values()], [keys]);
  t.deepEqual([...store.names.value], [["web.shop.svc", ["10.96.0.10"]]]);
});
