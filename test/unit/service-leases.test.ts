// The addresses and ports that services are given.
import test from "ava";
import fc from "fast-check";
import { Leases } from "../../gateway/services/leases.ts";
import { rangeOf } from "../../gateway/services/ranges.ts";
import { exportWith, newCatalog, resolve, scopeWith, times } from "../support/catalog.ts";

const poolOf = (...ranges) => ({ ranges, isTaken: () => false });
const leaseOne = (leases, owner, pool, nowMs) => leases.hold(owner, ["service"], pool, nowMs).get("service");
const minuteMs = 60_000;

test("a released address waits out the minute for which upstream's DNS lets clients keep it", (t) => {
  const [leases, pool] = [new Leases({}, 0), poolOf([7, 7])];
  t.is(leaseOne(leases, "first", pool, 0), 7);
  t.is(leaseOne(leases, "second", pool, 60 * minuteMs), undefined, "one in use is never taken");
  leases.hold("first", [], pool, 60 * minuteMs);
  t.is(leaseOne(leases, "second", pool, 61 * minuteMs), undefined);
  t.is(leaseOne(leases, "first", pool, 61 * minuteMs), 7, "its own service may have it back at once");
  leases.hold("first", [], pool, 61 * minuteMs);
  t.is(leaseOne(leases, "second", pool, 63 * minuteMs), 7);
  t.is(leaseOne(leases, "first", pool, 63 * minuteMs), undefined);
});

test("a full pool takes nothing from those that have a number, and a later range is used last", (t) => {
  const [leases, pool] = [new Leases({}, 0), { ...poolOf([1, 3], [11, 11]), isTaken: (value) => value === 2 }];
  const held = leases.hold("db", ["a", "b", "c"], pool, 0);
  t.deepEqual([[held.get("a"), held.get("b")].sort(), held.get("c")], [[1, 3], 11]);
  t.deepEqual(leases.hold("db", ["new", "a", "b", "c"], pool, 10 * minuteMs), held);
});

test("no two services ever hold one number, and none is handed on within a minute", (t) => {
  const step = fc.tuple(fc.nat(3), fc.subarray(["a", "b", "c"]), fc.nat(2 * minuteMs), fc.boolean());
  fc.assert(
    fc.property(fc.array(step, { maxLength: 40 }), (steps) => {
      const [leases, pool, owned, last] = [new Leases({}, 0), poolOf([1, 5]), new Map(), new Map()];
      let nowMs = 0;
      for (const [owner, names, waitMs, saves] of steps) {
        nowMs += waitMs;
        for (const held of owned.values()) for (const value of held.values()) last.get(value).ms = nowMs;
        if (saves) leases.stored(nowMs);
        const held = leases.hold(`service${owner}`, names, pool, nowMs);
        for (const [name, value] of owned.get(owner) ?? []) if (names.includes(name)) t.is(held.get(name), value);
        for (const [name, value] of held) {
          const [key, former] = [`${owner} ${name}`, last.get(value)];
          t.true(!former || former.key === key || nowMs - former.ms > minuteMs);
          last.set(value, { key, ms: nowMs });
        }
        owned.set(owner, held);
      }
    }),
  );
});

test("after a restart each service has its number, whichever asks first, and those long gone are forgotten", (t) => {
  const [before, pool] = [new Leases({}, 0), poolOf([1, 3])];
  const numbers = ["a", "b", "c"].map((owner) => leaseOne(before, owner, pool, 0));
  const after = new Leases(before.stored(0), 0);
  t.deepEqual(
    ["new", "c", "b"].map((owner) => leaseOne(after, owner, pool, 1000)),
    [undefined, numbers[2], numbers[1]],
  );
  t.deepEqual(Object.keys(after.stored(60 * minuteMs)), ["b service", "c service"]);
  t.is(leaseOne(after, "b", poolOf([20, 20]), 1000), 20, "a number outside a new pool is not kept");
  const [once, again] = times(2, () => leaseOne(new Leases({}, 0), "a", poolOf([1, 10_000]), 0));
  t.is(once, again, "with no state it chooses as before");
});

test("an export that gets no address says so, and gets one once one is free", (t) => {
  const [catalog, exported] = [newCatalog(), exportWith(["10.244.1.11"])];
  const scope = scopeWith({ addresses: { ranges: [rangeOf("10.1.16.0/30")], taken: [rangeOf("10.1.16.1")] } });
  const place = (name, nowMs) => resolve({ name, scope, exported, nowMs }, catalog);
  const [first, second, third] = ["a", "b", "c"].map((name) => place(name, 0));
  t.deepEqual([first, second].flatMap(({ service }) => service.placement.leased).sort(), ["10.1.16.2", "10.1.16.3"]);
  t.deepEqual([third.codes, third.service.placement.offer.endpoints], [["export-refused"], []]);
  t.regex(third.problems[0].message, /slices\.red\.serviceAddresses/);
  resolve({ name: "a", scope }, catalog);
  t.like(place("c", 2 * minuteMs), { codes: [], service: { placement: { leased: first.service.placement.leased } } });
});
