import test from "ava";
import dnsPacket from "dns-packet";
import fc from "fast-check";
import { Askers } from "../../gateway/daemon/services/askers.ts";
import { respond, sizes } from "../../gateway/dns/messages.ts";
import { lookUpName } from "../../gateway/dns/zones.ts";
import { distancesMs } from "../../gateway/services/model.ts";
import { toAddress, toNumber } from "../../gateway/services/ranges.ts";
import { newCatalog, offerFrom, resolve, scopeWith } from "../support/catalog.ts";

const longAlias = `${["a", "b", "c"].map((letter) => letter.repeat(63)).join(".")}.${"d".repeat(47)}.shop.internal`;
const traits = { isHeadless: true };
const crowd = Array.from({ length: 1000 }, (_, index) => toAddress(toNumber("10.1.0.1") + index));
const offers = {
  web: offerFrom("alpha", [{ address: "10.1.0.5", ports: [8080] }], { aliases: ["web.shop.internal", longAlias] }),
  db: offerFrom("alpha", [{ address: "10.1.0.6", hostname: "db-0" }, "10.1.0.7"], { traits }),
  dead: offerFrom("alpha", ["10.1.0.8"], { distanceMs: distancesMs.down }),
  crowd: offerFrom("alpha", crowd, { traits }),
};
const catalog = newCatalog();
const scope = scopeWith({ aliases: ["shop.internal"] });
for (const [name, offer] of Object.entries(offers)) resolve({ name, scope, remote: [offer] }, catalog);
const records = { catalog, clusterIp: (key) => (key === "retail/web-slice" ? "10.96.0.7" : undefined) };
const member = { slices: ["red"], isCluster: false };
const fullName = (name) => `${name}.retail.svc.slice.local`;

function queryOf(name, type = "A", { size, ...more } = {}) {
  const additionals = size === undefined ? [] : [{ type: "OPT", name: ".", udpPayloadSize: size }];
  const flags = dnsPacket.RECURSION_DESIRED;
  return dnsPacket.encode({ id: 7, flags, questions: [{ name, type }], additionals, ...more });
}

function answer(query, { isStream = false, asker = member } = {}) {
  return respond(query, isStream, (name, type) => lookUpName(name, type, asker, records));
}

/** The response's code and its records' data, and "SOA" if it has the record that lets a negative answer be cached. */
function ask(name, type, asker) {
  const { rcode, answers, authorities } = dnsPacket.decode(
    answer(queryOf(name, type, { size: 1232 }), { asker }).bytes,
  );
  const data = answers.map(({ data }) => (data.target ? `${data.target}:${data.port}` : `${data.mname ?? data}`));
  return [rcode, ...data.sort(), ...authorities.map((one) => one.type)].join(" ");
}

test("both zones have a service's address, its pods' and its ports, and negative answers of both kinds", (t) => {
  for (const zone of ["slice.local", "clusterset.local"]) {
    const [web, db] = ["web", "db"].map((name) => `${name}.retail.svc.${zone}`);
    const cases = [
      [web, "A", "NOERROR 10.1.0.5"],
      [web.toUpperCase(), "A", "NOERROR 10.1.0.5"],
      [`_http._tcp.${web}`, "SRV", `NOERROR ${web}:8080`],
      [db, "A", "NOERROR 10.1.0.6 10.1.0.7"],
      [`db-0.alpha.${db}`, "A", "NOERROR 10.1.0.6"],
      [`_http._tcp.${db}`, "SRV", `NOERROR 10-1-0-7.alpha.${db}:80 db-0.alpha.${db}:80`],
      [zone, "SOA", `NOERROR ns.dns.${zone}`],
      [`dns-version.${zone}`, "TXT", "NOERROR 1.0.0"],
      ...[web, `_tcp.${web}`, `retail.svc.${zone}`, `svc.${zone}`].map((name) => [name, "AAAA", "NOERROR SOA"]),
      [`dead.retail.svc.${zone}`, "A", "NOERROR SOA"],
      ...[`alpha.${db}`, `db-0.charlie.${db}`, `_http._udp.${web}`, `no.retail.svc.${zone}`, `other.svc.${zone}`].map(
        (name) => [name, "A", "NXDOMAIN SOA"],
      ),
    ];
    for (const [name, type, wanted] of cases) t.is(ask(name, type), wanted, `${name} ${type}`);
  }
});

test("a pod on the cluster network gets its Service's address and port", (t) => {
  const pod = { ...member, isCluster: true };
  t.deepEqual(
    [ask(fullName("web"), "A", pod), ask(`_http._tcp.${fullName("web")}`, "SRV", pod), ask(fullName("dead"), "A", pod)],
    ["NOERROR 10.96.0.7", `NOERROR ${fullName("web")}:80`, "NXDOMAIN SOA"],
  );
});

test("outside the zones only an alias is answered, and nothing is offered by recursion or transfer", (t) => {
  t.deepEqual([ask("web.shop.internal", "A"), ask(longAlias, "A")], Array(2).fill("NOERROR 10.1.0.5"));
  t.is(ask("web.shop.internal", "AAAA"), "NOERROR SOA");
  const { authorities } = dnsPacket.decode(answer(queryOf(longAlias, "AAAA"), { isStream: true }).bytes);
  t.like(authorities, [{ name: longAlias, type: "SOA" }]);
  const refused = [["example.com"], ["shop.internal"], ["notslice.local"], [".", "NS"], ["slice.local", "AXFR"]];
  for (const question of refused) t.is(ask(...question), "REFUSED", question.join());
  t.like(dnsPacket.decode(answer(queryOf(fullName("web"))).bytes), { id: 7, flag_aa: true, flag_ra: false });
});

test("a stranger gets the very bytes that it would if the slice had no service", (t) => {
  const empty = { catalog: newCatalog(), clusterIp: () => undefined };
  const names = ["web", "db-0.alpha.db", "_http._tcp.web", "_tcp.web"].map(fullName);
  for (const name of [...names, "retail.svc.slice.local", "web.shop.internal"])
    for (const type of ["A", "SRV", "ANY", "AAAA"]) {
      const query = queryOf(name, type);
      const ofNone = respond(query, false, () => lookUpName(name, type, member, empty));
      t.notDeepEqual(answer(query), ofNone);
      for (const slices of [[], ["blue"]])
        for (const isCluster of [false, true]) t.deepEqual(answer(query, { asker: { slices, isCluster } }), ofNone);
    }
});

test("a host is in its attachment's slice, and a pod in those that its namespace may use", (t) => {
  const pods = { retail: "10.244.1.1", monitor: "10.244.1.2", depot: "10.244.1.3", "kube-system": "10.244.1.4" };
  const site = {
    clusterNetworks: ["10.244.0.0/16"],
    slices: [{ name: "blue", attachment: "net0" }],
    isolations: [],
    services: { ownAddresses: [] },
    namespaceGroups: [
      { slice: "red", members: ["retail"], allowed: ["monitor"], isIsolated: true },
      { slice: "blue", members: ["depot"], allowed: [], isIsolated: false },
    ],
  };
  const askers = new Askers(site, (namespace) => [pods[namespace]]);
  const slicesOf = (device, source) => askers.of({ device, isCluster: device === "eth0" }, source).slices.join();
  t.deepEqual(
    [...Object.values(pods), "10.244.1.9", "192.0.2.9"].map((source) => slicesOf("eth0", source)),
    ["red", "red,blue", "blue", "red,blue", "blue", ""],
  );
  t.deepEqual([slicesOf("net0", "10.2.0.9"), slicesOf("net3", pods.retail)], ["blue", ""]);
});

test("an answer that does not fit is cut at a record and marked, and over TCP it is whole", (t) => {
  const recordBytes = fullName("crowd").length + 16;
  for (const [size, most] of [
    [undefined, 512],
    [100, 512],
    [800, 800],
    [65_535, 1232],
  ]) {
    const { bytes } = answer(queryOf(fullName("crowd"), "A", { size }));
    const { flag_tc: isCut, additionals } = dnsPacket.decode(bytes);
    t.true(isCut && bytes.length <= most && bytes.length > most - recordBytes, `${bytes.length} bytes for ${size}`);
    t.is(additionals.length, size ? 1 : 0);
  }
  const overTcp = (type) => answer(queryOf(fullName("crowd"), type), { isStream: true }).bytes;
  const { flag_tc: isCut, answers } = dnsPacket.decode(overTcp("A"));
  t.deepEqual([isCut, answers.map(({ data }) => data).sort()], [false, crowd.toSorted()]);
  t.true(overTcp("SRV").length <= sizes.tcp && dnsPacket.decode(overTcp("SRV")).answers.length > 500);
});

test("a query that cannot be understood gets a bare header, and a response gets nothing", (t) => {
  const good = queryOf(fullName("web"));
  const header = good.subarray(0, sizes.header);
  const named = (...bytes) =>
    Buffer.concat([header, ...bytes.map((one) => Buffer.from(one)), Buffer.from([0, 1, 0, 1])]);
  const labels = (...list) => named(...list.flatMap((label) => [[label.length], label]), [0]);
  const extension = { type: "OPT", name: "." };
  const withParts = (parts) => queryOf(fullName("web"), "A", parts);
  const cases = {
    "a pointer to itself": [named([0xc0, 12]), "FORMERR"],
    "a pointer back to its own label": [named([1], "a", [0xc0, 12]), "FORMERR"],
    "two pointers to each other": [named([0xc0, 14, 0xc0, 12]), "FORMERR"],
    "a pointer past the end": [named([0xff, 0xff]), "FORMERR"],
    "a pointer into the header": [named([0xc0, 6]), "REFUSED"],
    "a name over 255 bytes": [labels(...Array(5).fill("x".repeat(63))), "FORMERR"],
    "a dot inside a label": [labels("web.retail", "svc", "slice", "local"), "REFUSED"],
    "half a question": [good.subarray(0, 20), "FORMERR"],
    "no question": [withParts({ questions: [] }), "FORMERR"],
    "two extensions": [withParts({ additionals: [extension, extension] }), "FORMERR"],
    "too many bytes": [Buffer.concat([good, Buffer.alloc(sizes.query)]), "FORMERR"],
    "an update": [withParts({ flags: 5 << 11 }), "NOTIMP"],
    "another class": [withParts({ questions: [{ name: "version.bind", type: "TXT", class: "CH" }] }), "REFUSED"],
  };
  for (const [what, [query, wanted]] of Object.entries(cases)) {
    const { code, bytes } = answer(query);
    t.deepEqual([code, bytes.length, bytes.readUInt16BE()], [wanted, sizes.header, 7], what);
  }
  t.is(answer(withParts({ additionals: [{ ...extension, ednsVersion: 1 }] })).code, "BADVERS");
  t.deepEqual([answer(answer(good).bytes), answer(header.subarray(1))], [undefined, undefined]);
});

test("whatever the bytes, nothing throws, and a response is well formed and no larger than allowed", (t) => {
  const names = [...["web", "crowd", "_http._tcp.db", "db-0.alpha.db"].map(fullName), "slice.local", longAlias, "."];
  const queries = fc
    .tuple(
      fc.constantFrom(...names),
      fc.constantFrom("A", "SRV", "ANY", "SOA", "OPT", "UNKNOWN_65280"),
      fc.option(fc.nat(65_535), { nil: undefined }),
    )
    .map(([name, type, size]) => queryOf(name, type, { size }));
  const edits = fc.array(fc.tuple(fc.nat(), fc.oneof(fc.nat(255), fc.constantFrom(0, 12, 46, 0xc0))), { maxLength: 3 });
  const damaged = fc.tuple(queries, edits, fc.option(fc.nat(60), { freq: 2 })).map(([query, changes, length]) => {
    const bytes = Buffer.from(query);
    for (const [at, value] of changes) bytes[at % bytes.length] = value;
    return length === null ? bytes : bytes.subarray(0, length);
  });
  const noise = fc.uint8Array({ maxLength: 100 }).map((tail) => Buffer.concat([queryOf(".").subarray(0, 12), tail]));
  const codes = new Set();
  fc.assert(
    fc.property(fc.oneof(queries, damaged, damaged, noise), fc.boolean(), (query, isStream) => {
      const { code, bytes } = answer(query, { isStream }) ?? {};
      if (!bytes) return query.length < sizes.header || query[2] >= 0x80;
      codes.add(code);
      const { type, id, additionals } = dnsPacket.decode(bytes);
      const most = isStream ? sizes.tcp : additionals.length > 0 ? sizes.extendedUdp : sizes.plainUdp;
      return type === "response" && id === query.readUInt16BE() && bytes.length <= most;
    }),
    { numRuns: 1500 },
  );
  t.true(["NOERROR", "FORMERR", "REFUSED"].every((code) => codes.has(code)));
});
