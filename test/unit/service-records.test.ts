// Services as records on the peer channel.
import test from "ava";
import { Outbox } from "../../gateway/peers/outbox.ts";
import { servicesTopic } from "../../gateway/peers/service-topics.ts";
import { offer as offerSchema } from "../../gateway/services/offer.ts";
import { part, partsOf, PeerOffers, recordKey } from "../../gateway/services/records.ts";
import { limits } from "../../native/parsing/limits.ts";
import { addressesFrom, http, offerFrom, portsUpTo, times } from "../support/catalog.ts";

function recordsOf(site, key, offer) {
  return new Map(partsOf(offer).map((one, index) => [recordKey(site, key, index), one]));
}

test("the largest offer fits the peer channel's records, and arrives whole", (t) => {
  const label = (index) => String(index).padStart(63, "x");
  const escaped = { k: '"'.repeat((limits.exportedBytes - 8) / 2) };
  const ports = times(limits.portsPerService, (index) => 65_535 - index);
  const largest = offerSchema.parse({
    createdMs: Number.MIN_SAFE_INTEGER,
    spread: false,
    ports: ports.map((port) => ({
      name: label(port),
      protocol: "SCTP",
      port,
      appProtocol: `${"x".repeat(36)}/${label(port)}`,
    })),
    traits: {
      isHeadless: false,
      affinitySeconds: 86_400,
      internalTrafficPolicy: "Cluster",
      trafficDistribution: "x".repeat(100),
      labels: escaped,
      annotations: escaped,
    },
    aliases: times(limits.aliasesPerService, (index) =>
      times(4, () => label(index))
        .join(".")
        .slice(2),
    ),
    endpoints: times(limits.endpointsPerService, (index) => ({
      address: "100.100.100.100",
      hostname: label(index),
      ports,
    })),
  });
  const [site, key] = ["s".repeat(253), `${label(0)}/${label(1)}`];
  const [outbox, copy, told] = [new Outbox(), new PeerOffers("red", site), new Map()];
  for (const [name, record] of recordsOf(site, key, largest)) {
    t.notThrows(() => outbox.set(servicesTopic.name, name, record));
    told.set(name, part.parse(JSON.parse(JSON.stringify(record))));
  }
  copy.take(told, told.keys(), () => true);
  t.deepEqual(copy.offersOf(key).get(site), largest);
});

test("a record that is no longer told stays until its site has told all, also over a restart", (t) => {
  const { offer } = offerFrom("alpha", addressesFrom("10.1.0.1", 50));
  const [web, db] = ["retail/web", "retail/db"].map((key) => recordsOf("alpha", key, offer));
  const before = new PeerOffers("red", "alpha");
  before.take(new Map([...web, ...db]), [...web.keys(), ...db.keys()], () => true);
  t.deepEqual([...before.take(web, db.keys(), () => false)], []);
  const after = new PeerOffers("red", "alpha", before.stored);
  after.take(web, web.keys(), () => false);
  t.deepEqual(after.offersOf("retail/db").get("alpha"), offer);
  for (const copy of [before, after]) {
    t.deepEqual([...copy.take(web, [], (site) => site === "alpha")], ["retail/db"]);
    t.deepEqual(copy.keys, ["retail/web"]);
  }
});

test("a peer's malformed records are dropped, and one that never completes cannot fill the memory", (t) => {
  const [record] = partsOf(offerFrom("alpha", ["10.1.0.5"]).offer);
  const keys = ["", "alpha/retail/web", "alpha/retail/web/21", "alpha/retail/web/00", "alpha/a.b/web/0", "A/b/c/0"];
  const copy = new PeerOffers("red", "alpha");
  copy.take(new Map(keys.map((key) => [key, record])), keys, () => true);
  t.true(copy.isEmpty);
  const wrong = [
    { endpoints: [{ address: "::1" }] },
    { endpoints: [{ address: "10.1.0.5", hostname: "a.b" }] },
    { endpoints: times(49, () => record.endpoints[0]) },
    { ...record, service: { ports: portsUpTo(limits.portsPerService + 1) } },
    { ...record, service: { ports: [{ ...http, port: 0 }] } },
    { ...record, service: { ports: [], traits: { isHeadless: true, labels: { k: "x".repeat(1024) } } } },
  ];
  for (const one of wrong) t.false(part.safeParse(one).success, JSON.stringify(one));
  t.true(part.safeParse({ ...record, ofALaterRelease: 1 }).success);

  const large = { ...record, endpoints: times(48, () => ({ address: "10.1.0.5", hostname: "x".repeat(63) })) };
  let most = 0;
  for (let round = 0, former = []; round < 20; round++) {
    const names = times(100, (index) => recordKey("alpha", `retail/s${round}-${index}`, 0));
    copy.take(new Map(names.map((name) => [name, large])), [...former, ...names], () => false);
    [former, most] = [names, Math.max(most, copy.keys.length)];
  }
  const keptBytes = (most - 100) * JSON.stringify(large).length;
  t.true(keptBytes > 0 && keptBytes <= servicesTopic.mostBytes, `${keptBytes} bytes`);
});
