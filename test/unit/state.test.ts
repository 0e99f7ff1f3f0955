import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { brotliDecompressSync } from "node:zlib";
import test from "ava";
import { until } from "../../deploy/lab/until.ts";
import { Keyring } from "../../gateway/credentials/keyring.ts";
import { packCopy, packWithinSecret, readCopy } from "../../gateway/store/copy.ts";
import { DiskWork, diskTimeoutMs, stateSaved } from "../../gateway/store/disk.ts";
import { Store } from "../../gateway/store/store.ts";
import { folderWith } from "../support/offline.ts";

const config = {
  kind: "WorkerSliceConfig",
  metadata: { name: "red-alpha", namespace: "demo" },
  spec: { sliceName: "red", sliceSubnet: "10.1.0.0/16" },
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
  const { identity, members, objects, nextHops, allocations } = store.site.value;
  t.deepEqual(store.problems, []);
  t.deepEqual(
    [store.sources.value.texts.get("settings"), store.sources.value.files.get("api:Hub/own/configs")[0].body],
    ["lans: [net3]", config],
  );
  t.deepEqual(
    [identity, members.find(({ slice }) => slice === "red").device, nextHops.get("net1/ipv4"), allocations],
    [format1.site.identity, "net0", "192.0.2.1", format1.site.allocations],
  );
  t.deepEqual(objects.get("WorkerSliceConfig/demo/red-alpha")[0].body, config);
  t.deepEqual(store.host.value, { claim, formerSettings: format1.host.formerSettings });
  t.deepEqual(store.failingWans.value, ["net1/ipv4"]);
  const sets = keys.sets.map((set) => ({ ...set, profile: { type: "OpenVPN", ...profile } }));
  t.deepEqual([...store.keys.value.values()], [{ ...keys, sets }]);
  t.deepEqual([...store.names.value], [["web.shop.svc", ["10.96.0.10"]]]);
});

// A pod of a later release starts from the Secret that this one wrote.
test("a copy of format 1 opens whole, and today's copy is packed the same way", async (t) => {
  const packed = Buffer.from(
    "G6MAAESpbalyyy+Ip8oQa+o6OaOD3/ltCbeDZi0QyCGPsZwjIdd4MZR9u6qFNcR4iRPMKjcitgQJRcQvfLaVyktqPWoiTr60TBX5ylSWSaT/D4F13JdaEVt7bWnzRsREVw5rbCRDuzkp8QtEw2L7//ED",
    "base64",
  );
  const store = new Store(folderWith(t), readCopy(folderWith(t, { "state.json.br": packed })));
  t.deepEqual(store.problems, []);
  t.deepEqual([...store.names.value], [["web.shop.svc", ["10.96.0.10"]]]);
  t.deepEqual([...store.sources.value.texts], [["settings", "lans: [net3]"]]);
  // The bytes are the compressor's choice, and may differ between its versions.
  const unpacked = (bytes) => JSON.parse(brotliDecompressSync(bytes).toString());
  t.deepEqual(unpacked(await packCopy(store.copy)), unpacked(packed));
  t.is(readCopy(folderWith(t, { "state.json.br": packed.subarray(0, 60) })), undefined);
});

test("peers' services cannot crowd the keys out of the Secret, and stay in it while they compress", async (t) => {
  const kept = async (imports) => {
    const { packed, leftOut } = await packWithinSecret({
      "keys.json": "{}",
      "leases.json": "{}",
      "imports.json": imports,
    });
    return [Object.keys(readCopy(folderWith(t, { "state.json.br": packed }))), leftOut];
  };
  t.deepEqual(await kept("10.1.0.5 ".repeat(300_000)), [["keys.json", "leases.json", "imports.json"], []]);
  t.deepEqual(await kept(randomBytes(1_100_000).toString("base64")), [["keys.json", "leases.json"], ["imports.json"]]);
});

/** The file of names in a new state directory. */
function namesFile(t, text, seed) {
  const folder = folderWith(t, text === undefined ? {} : { "names.json": text });
  const { names } = new Store(folder, { "names.json": seed });
  t.teardown(() => names.remove());
  return names;
}

const storedNames = JSON.stringify(format1.names);
const named = (name) => new Map([[name, ["10.96.0.10"]]]);
const untilHolds = ({ path }, name) => until(name, () => readFileSync(path, "utf8").includes(name));

test("the copy stands in for a damaged file, and the damage is told of after it is mended", async (t) => {
  const names = namesFile(t, storedNames.slice(0, 20), storedNames);
  t.deepEqual(names.value, named("web.shop.svc"));
  names.save(names.value);
  await stateSaved();
  t.is(readFileSync(names.path, "utf8"), storedNames);
  t.regex(names.problem.message, /names\.json was damaged/);
});

test("a newer release's content is replaced neither in the file nor in the copy, whenever it comes", async (t) => {
  const newer = '{"format":2}';
  const [seeded, running] = [namesFile(t, undefined, newer), namesFile(t, storedNames)];
  writeFileSync(running.path, newer);
  for (const names of [seeded, running]) {
    names.save(named("db"));
    await stateSaved();
    t.regex(names.problem.message, /has format 2/);
    t.is(names.text, newer);
  }
  t.is(readFileSync(running.path, "utf8"), newer);
  rmSync(running.path);
  await untilHolds(running, "db");
  t.is(running.problem, undefined);
});

test("a file that cannot be read is left alone, and one that is lost is made again", async (t) => {
  const names = namesFile(t);
  symlinkSync(names.path, names.path);
  names.save(named("db"));
  await stateSaved();
  t.regex(names.problem.message, /cannot be read: .*ELOOP/);
  t.throws(() => statSync(names.path), { code: "ELOOP" });
  for (let round = 0; round < 2; round++) {
    rmSync(names.path);
    await untilHolds(names, "db");
  }
  t.is(names.problem, undefined);
});

test.serial(
  "a job that waits for the disk is blamed on it, and one that waits for a busy main thread is not",
  async (t) => {
    const work = new DiskWork();
    await work.run(async () => {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, diskTimeoutMs + 10);
      t.like(work, { isOverdue: true, isHeldByDisk: false });
      await until("the disk to be blamed", () => work.isHeldByDisk);
    });
    t.false(work.isHeldByDisk);
  },
);

test("a change that could not be written and is taken back leaves no problem, and is not in the copy", async (t) => {
  const names = namesFile(t, storedNames);
  mkdirSync(`${names.path}.new`);
  names.save(named("db"));
  await stateSaved();
  t.regex(names.problem.message, /cannot be written/);
  t.regex(names.text, /db/);
  names.save(named("web.shop.svc"));
  await stateSaved();
  t.deepEqual([names.problem, names.text], [undefined, storedNames]);
});

const hourMs = 3_600_000;

test.serial("old keys have their whole time and no more, whatever the wall clock does", (t) => {
  let steadyMs = 0;
  performance.now = () => steadyMs;
  t.teardown(() => delete performance.now);
  /** How many hours the old set lasts. `stepMs` is what the wall clock gains in the hour of that number. */
  const hoursKept = (stepMs, storedAgeMs) => {
    let wallMs = 1000 * hourMs;
    const sets = [{ profile: { ...profile, ca: "new" } }, { profile, supersededMs: wallMs - storedAgeMs }];
    const ring = new Keyring("", profile, storedAgeMs === undefined ? undefined : { owner: "", sets, ports: {} });
    for (let hour = 0; hour < 100; hour++, steadyMs += hourMs, wallMs += hourMs + (stepMs[hour] ?? 0)) {
      ring.follow(sets[0].profile, [1], wallMs);
      ring.expire(wallMs, 24 * hourMs);
      if (ring.older.length === 0) return hour;
    }
  };
  t.deepEqual(
    [{}, { 3: 500 * hourMs }, { 3: -500 * hourMs }, { 3: 30 * hourMs, 9: -30 * hourMs }].map((steps) =>
      hoursKept(steps),
    ),
    [24, 24, 24, 24],
  );
  // After a restart only the wall clock tells the age. Overdue keys get an hour, and those from the future one day.
  t.deepEqual(
    [10, 500, -500].map((hours) => hoursKept({}, hours * hourMs)),
    [14, 1, 24],
  );
});
