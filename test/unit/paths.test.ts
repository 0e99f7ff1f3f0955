import test from "ava";
import fc from "fast-check";
import { readRecycler } from "../../gateway/hub/recycler.ts";
import { serverTurn } from "../../gateway/hub/recycler-server.ts";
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
