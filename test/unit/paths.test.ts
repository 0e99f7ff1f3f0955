import test from "ava";
import fc from "fast-check";
import { Keyring, pairIdOf } from "../../gateway/credentials/keyring.ts";
import { readRecycler } from "../../gateway/hub/recycler.ts";
import { serverTurn } from "../../gateway/hub/recycler-server.ts";
import { KeyChange } from "../../gateway/paths/key-change.ts";
import { searchMtu } from "../../gateway/paths/mtu-search.ts";
import { PathWatch } from "../../gateway/paths/path-watch.ts";
import { Peer } from "../../gateway/paths/peer.ts";
import { decodeReport, encodeReport } from "../../gateway/paths/report.ts";
import { TrackedPath } from "../../gateway/paths/tracked-path.ts";
import { planUplinkTree } from "../../tc/plan.ts";
import { bravoResources, siteFrom } from "../support/offline.ts";

const report = {
  wanReturns: 2,
  pairId: 0xdeadbeef,
  paths: [
    {
      port: 30001,
      standing: "leaving",
      active: true,
      metered: false,
      loaded: true,
      swamped: false,
      oldKeys: false,
      cost: 1,
    },
  ],
};

// Sites are upgraded one at a time, so every later release must speak these bytes.
test("a report keeps its bytes, and a later release may add more", (t) => {
  const bytes = "736731000702deadbeef0175312b01";
  t.is(encodeReport(report, 7).toString("hex"), bytes);
  t.is(encodeReport({ ...report, paths: [{ ...report.paths[0], oldKeys: true }] }, 7).at(-2), 0xab);
  t.deepEqual(decodeReport(Buffer.from(`${bytes}ffff`, "hex")), { report, serial: 7 });
  fc.assert(
    fc.property(
      fc.uint8Array(),
      (tail) => (decodeReport(Buffer.concat([Buffer.from("sg1"), tail]))?.report.paths.length ?? 0) * 4 <= tail.length,
    ),
    { seed: 1 },
  );
});

test("a report that was overtaken is passed over, and one from a peer that has restarted is not", (t) => {
  const peer = new Peer();
  const hear = (serial, nowMs) => {
    peer.hear(encodeReport({ ...report, wanReturns: serial }, serial), nowMs);
    return peer.report(nowMs).wanReturns;
  };
  t.deepEqual([hear(9, 0), hear(8, 100), hear(10, 200), hear(1, 5000)], [9, 9, 10, 1]);
});

test("a new tunnel that the peer has yet to find up has not failed, though traffic keeps off it", (t) => {
  const path = new TrackedPath(Object.assign(new PathWatch(), { connectedMs: 1000 }));
  path.tunnel = { state: "connected" };
  path.watch.liveness.upSinceMs = 1000;
  const failsOn = (standing, nowMs) => {
    path.setPeerReport({ standing }, nowMs);
    return path.hasFailed(nowMs);
  };
  t.deepEqual([failsOn("down", 1010), failsOn("returning", 1020), failsOn("down", 1400)], [false, false, false]);
  t.false(path.isUp);
  t.deepEqual([failsOn("good", 1500), failsOn("down", 1600)], [false, true], "once the peer has had it");

  path.watch.connectedMs = 10_000;
  t.deepEqual([failsOn("down", 10_010), failsOn("down", 14_000)], [false, true], "when the peer never finds it up");
  path.watch.connectedMs = 20_000;
  path.watch.liveness.upSinceMs = undefined;
  t.true(failsOn("down", 20_010), "when it falls at this end");
});

test("the search finds any MTU to within 8 bytes, from any former one", async (t) => {
  const size = fc.integer({ min: 576, max: 1300 });
  await fc.assert(
    fc.asyncProperty(size, size, async (real, former) => {
      const found = await searchMtu(async (bytes) => (bytes <= real ? "passed" : "lost"), 1300, former);
      return found <= real && (real === 1300 ? found === real : real - found <= 8);
    }),
    { seed: 1 },
  );
  t.is(await searchMtu(async () => "unclear", 1300, 1300), undefined);
});

const keysNamed = (name) => ({ ca: name, certificate: name, privateKey: name, tlsAuthKey: name, digest: "SHA256" });

/** Both ends of a gateway on a simulated clock. A path is up a second after both ends have keys that `works` accepts. */
function simulate({ ports, works, seconds, newKeysAt = { Client: 1, Server: 1 } }) {
  const [old, fresh] = [keysNamed("old"), keysNamed("new")];
  const ends = ["Client", "Server"].map((role) => ({ role, change: new KeyChange(new Keyring("", old)) }));
  const matchedMs = new Map(ports.map((port) => [port, -1000]));
  let [darkMs, degradedMs] = [0, 0];
  for (let nowMs = 0; nowMs < seconds * 1000; nowMs += 500) {
    for (const { role, change } of ends)
      change.ring.follow(nowMs >= newKeysAt[role] * 1000 ? fresh : old, ports, nowMs);
    const paths = ports.map((port) => {
      const [one, other] = ends.map(({ change }) => change.ring.setOf(port).profile.ca);
      if (one !== other || !works(port, one, nowMs / 1000)) matchedMs.set(port, nowMs);
      return { port, isUp: nowMs - matchedMs.get(port) >= 1000, isComingUp: false };
    });
    const isLinked = paths.some(({ isUp }) => isUp);
    if (!isLinked) darkMs += 500;
    if (paths.some(({ isUp }) => !isUp)) degradedMs += 500;
    for (const [index, end] of ends.entries()) {
      const { ring } = ends[1 - index].change;
      if (isLinked) end.told = { pairId: pairIdOf(ring.newest.profile), atMs: nowMs };
      const context = {
        role: end.role,
        paths: paths.map((path) => ({ ...path, isOldAtPeer: isLinked && ring.setOf(path.port) !== ring.newest })),
        peerPairId: nowMs - end.told?.atMs < 30_000 ? end.told.pairId : undefined,
      };
      end.change.review(nowMs, context);
      const port = end.change.due(nowMs, context);
      if (port === undefined) continue;
      end.change.change(port, nowMs);
      matchedMs.set(port, nowMs);
    }
  }
  return { darkMs, degradedMs, oldKeys: ends.map(({ change }) => change.ring.older.length) };
}

test("keys that fail at first, as under a wrong clock, are tried again and cost no traffic", (t) => {
  const works = (_, keys, second) => keys === "old" || second > 300;
  const { darkMs, oldKeys } = simulate({ ports: [1, 2], works, seconds: 700 });
  t.deepEqual({ darkMs, oldKeys }, { darkMs: 0, oldKeys: [0, 0] });
});

test("keys that reach the server just after an outage are not taken for failed when the ends try them in turns", (t) => {
  for (let outage = 2; outage < 30; outage++) {
    const works = (port, _, second) => second < 2 || second > outage + (port === 1 ? 3 : 0);
    const { oldKeys } = simulate({ ports: [1, 2], works, seconds: 90, newKeysAt: { Client: 1, Server: outage + 2 } });
    t.deepEqual(oldKeys, [0, 0], `after ${outage} s`);
  }
});

test("keys that have failed are not taken up again each time that a path falls", (t) => {
  const degradedMs = (falls) =>
    simulate({
      ports: [1, 2],
      works: (port, keys, second) => keys === "old" && !(port === 2 && falls.includes(second)),
      seconds: 300,
    }).degradedMs;
  t.true(degradedMs([]) < 10_000, "the server takes them back with the client");
  t.is(degradedMs([60, 120, 180]) - degradedMs([]), 3000, "each fall costs one handshake");
});

test("a port that is blocked for good only delays a change of keys", (t) => {
  const { darkMs, oldKeys } = simulate({ ports: [1, 2], works: (port) => port === 1, seconds: 1300 });
  t.deepEqual(oldKeys, [0, 0]);
  t.true(darkMs <= 2000, `${darkMs}`);
});

test("the two ends find each other after an outage of any length in the middle of a change", (t) => {
  const scenario = fc.record({
    ports: fc.constantFrom([1], [1, 2]),
    length: fc.nat(120),
    Client: fc.nat(200),
    Server: fc.nat(200),
  });
  fc.assert(
    fc.property(scenario, ({ ports, length, ...newKeysAt }) => {
      const works = (_, __, second) => second < 50 || second >= 50 + length;
      const { darkMs, oldKeys } = simulate({
        ports,
        works,
        seconds: 1000,
        newKeysAt: { Client: newKeysAt.Client + 1, Server: newKeysAt.Server + 1 },
      });
      const what = JSON.stringify({ ports, length, newKeysAt, darkMs });
      t.deepEqual(oldKeys, [0, 0], what);
      t.true(darkMs <= (length + 45) * 1000, what);
    }),
    { seed: 1, numRuns: 60 },
  );
});

test("a failed recycler gives up its unused port, and goes once its failure has been told", (t) => {
  const metadata = { annotations: { "slicegate/ports": JSON.stringify({ old: 2, others: [1] }) } };
  const failed = readRecycler({ metadata, spec: { state: "error_state" } });
  const paths = [1, 2, 3].map((port) => ({ path: { port }, isUp: port < 3 }));
  t.deepEqual(serverTurn(failed, paths, true), { ports: { remove: 3 } });
  t.deepEqual(
    [false, true].map((isTold) => serverTurn(failed, paths.slice(0, 2), isTold).isSpent),
    [false, true],
  );
});

test("a certificate's end is warned of ahead, by the setting", async (t) => {
  const { config, client, clientSecret } = await bravoResources();
  const codesAfter = (days, settings) =>
    siteFrom(t, {
      resources: [config, client, clientSecret],
      config: settings,
      nowMs: Date.now() + days * 86_400_000,
    }).problems.map(({ code }) => code);
  t.deepEqual(
    [codesAfter(15), codesAfter(25), codesAfter(25, "keys: { warnDays: 2 }"), codesAfter(31)],
    [[], ["certificate-expiring"], [], ["certificate-unfit"]],
  );
});

test("a slice with no guarantee keeps enough of a full uplink for its probes, and all promises still fit", (t) => {
  const slices = [9500, 0, 0].map((guaranteedKbps, index) => ({
    number: index + 1,
    qos: { ceilingKbps: 0, guaranteedKbps, priority: index },
  }));
  const { tree, problems } = planUplinkTree({ device: "net1", mtu: 1500, uploadKbps: 10_000 }, slices);
  const rates = tree.nodes.flatMap(({ queueing }) => (queueing.rateBytes ? queueing.rateBytes / 125 : []));
  t.deepEqual([rates, problems], [[10_000, 100, 200, 9500, 100, 100], []]);
});
