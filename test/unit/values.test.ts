import test from "ava";
import fc from "fast-check";
import { RoundTrip } from "../../cnf/tracking/round-trip.ts";
import { contains, fromBytes, netmaskOf, networkOf, parseAddress, toBytes } from "../../native/net/address.ts";
import { Allocator } from "../../native/net/allocator.ts";
import { markWithin } from "../../native/net/claim.ts";
import { device, nft } from "../../native/nftables/syntax.ts";
import { RestartDelays } from "../../native/timers/back-off.ts";
import { Loop } from "../../native/timers/loop.ts";
import { decodeQueueing, encodeNode } from "../../tc/codec.ts";
import { planUplinkTree } from "../../tc/plan.ts";

test("an address has one spelling, whichever way it came", (t) => {
  fc.assert(
    fc.property(
      fc.oneof(fc.ipV4(), fc.ipV6()),
      (text) => fromBytes(toBytes(parseAddress(text))) === parseAddress(text),
    ),
    { seed: 1 },
  );
  t.is(parseAddress("2001:DB8:0:0::0001"), "2001:db8::1");
  t.deepEqual([networkOf("10.1.25.10/20"), netmaskOf("10.1.16.0/20")], ["10.1.16.0/20", "255.255.240.0"]);
  t.deepEqual(
    ["10.1.31.255", "10.1.32.0", "10.1.0.0/16", "::1"].map((inner) => contains("10.1.16.0/20", inner)),
    [true, false, false, false],
  );
});

test("marks are spread over their mask as mwan3 spreads them", (t) => {
  t.deepEqual(
    [1, 2, 60, -2].map((number) => markWithin(0x3f00, number).value),
    [0x100, 0x200, 0x3c00, 0x3e00],
  );
  t.is(markWithin(0x8000_0101, 6).value, 0x8000_0100);
});

test("a key keeps its number and no two share one, through any series of edits", (t) => {
  const keySets = fc.array(fc.uniqueArray(fc.constantFrom(..."abcdefgh", "__proto__"), { maxLength: 5 }));
  t.notThrows(() =>
    fc.assert(
      fc.property(keySets, (rounds) => {
        let [allocations, before] = [{}, new Map()];
        return rounds.every((keys) => {
          const allocator = new Allocator(JSON.parse(JSON.stringify(allocations)));
          const numberOf = allocator.assign("pool", 5, keys);
          const kept = keys.every((key) => (before.get(key) ?? numberOf(key)) === numberOf(key) && numberOf(key) <= 5);
          [allocations, before] = [allocator.allocations, new Map(keys.map((key) => [key, numberOf(key)]))];
          return kept && new Set(before.values()).size === keys.length;
        });
      }),
      { seed: 1 },
    ),
  );
  t.is(
    new Allocator({ pool: { old: 1 } }).assign("pool", 5, ["new"])("new"),
    2,
    "a number just given up is not the next one out",
  );
});

test("text cannot become nftables syntax", (t) => {
  t.throws(() => nft`ip saddr ${"192.0.2.1 accept"}`);
  t.throws(() => device('net1" accept'));
  t.throws(() => device("net*"));
});

test("restarts back off to a cap, and a steady run wipes the slate", (t) => {
  const backOff = new RestartDelays();
  t.deepEqual(
    Array.from({ length: 9 }, () => backOff.next({ wasKilled: false }, 5)),
    [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000],
  );
  t.is(backOff.next({ wasKilled: false }, 60_000), 100);
});

test("a probe's timeout follows the round trip", (t) => {
  const settled = (sampleMs) => {
    const roundTrip = new RoundTrip();
    for (let count = 0; count < 100; count++) roundTrip.record(sampleMs);
    return Math.round(roundTrip.timeoutMs);
  };
  t.deepEqual([1, 600, 5000].map(settled), [150, 1200, 3000]);
});

const share = (number, guaranteedKbps) => ({ number, qos: { guaranteedKbps, ceilingKbps: 0, priority: 1 } });

test("guarantees beyond the uplink are scaled alike, and reported", (t) => {
  const { tree, problems } = planUplinkTree({ device: "net1", mtu: 1500, uploadKbps: 10_000 }, [
    share(1, 12_000),
    share(2, 7000),
  ]);
  const rates = tree.nodes
    .filter(({ queueing }) => queueing.kind === "htb-class")
    .map(({ queueing }) => queueing.rateBytes / 125);
  t.deepEqual(rates, [10_000, 100, 400, 6000, 3500]);
  t.like(problems, [{ code: "guarantees-scaled" }]);
  t.like(planUplinkTree({ device: "net1", mtu: 1500 }, [share(1, 1000)]).problems, [
    { code: "guarantee-needs-upload" },
  ]);
});

test("every queue reads back as it was written, also above 32 bits of rate", (t) => {
  const { tree } = planUplinkTree({ device: "net1", mtu: 9000, uploadKbps: 100_000_000 }, [share(1, 50_000_000)]);
  for (const node of tree.nodes) t.deepEqual(decodeQueueing(encodeNode(node)), node.queueing);
});

test("a loop that is always asked for more still lets those who wait for it go on", async (t) => {
  let runs = 0;
  const loop = new Loop(async () => {
    if (++runs < 100) loop.request();
  });
  await loop.settle();
  await loop.catchUp();
  t.true(runs >= 2 && runs < 10, `${runs} runs`);
  await loop.stop();
  await t.notThrowsAsync(loop.settle());
});
