import test from "ava";
import { deriveKey } from "../../gateway/ha/key-file.ts";
import { Random } from "./random.ts";
import { devices } from "./two-gateways/gateway.ts";
import { settledSite, TwoGatewaySite } from "./two-gateways/site.ts";

/** Each returns a function that brings the gateway back. */
const deaths = {
  "a kill": (one) => (one.stop("by a kill"), () => one.start()),
  "a power cut": (one) => (one.stop("by a power cut"), () => one.start()),
  "a cut of all links": (one) => one.cut("carrier"),
  "a silent cut of all links": (one) => one.cut("silent"),
  "a freeze": (one) => (one.freeze(20_000), () => undefined),
};

for (const [what, die] of Object.entries(deaths))
  test(`the standby serves within 400 ms of ${what}, and keeps the role when the other returns`, (t) => {
    for (let seed = 1; seed <= 2; seed++) {
      const site = settledSite(seed);
      t.deepEqual(site.actives, [0]);
      const revive = die(site.gateways[0]);
      t.true(site.timeUntil(() => site.serving === 1) <= 400);
      site.run(15_000);
      revive();
      t.is(
        site.timeUntil(() => site.serving !== 1 || site.nowMs > 45_000) && site.serving,
        1,
        "it never stopped serving",
      );
      t.like(site, { actives: [1], takeovers: 2 });
    }
  });

test("two that start together, in any order, settle on one with no second takeover", (t) => {
  for (let seed = 1; seed <= 10; seed++) {
    const site = new TwoGatewaySite(seed);
    site.gateways[0].start();
    site.run(site.random.below(1500));
    site.gateways[1].start();
    site.run(4000);
    t.like(site, { takeovers: 1, actives: { length: 1 } }, `seed ${seed}`);
  }
});

for (const how of ["carrier", "silent"])
  for (const lost of [["lan"], ["wan1", "wan2"]])
    test(`an active one that has lost ${lost} (${how}) yields, but not to a standby that has lost it too`, (t) => {
      const site = settledSite();
      const [first, second] = site.gateways;
      const mend = first.cut(how, lost);
      t.true(site.timeUntil(() => site.serving === 1) < (lost[0] === "lan" ? 1000 : 2000));
      mend();
      site.run(70_000);
      t.like(site, { actives: [1], takeovers: 2 });
      if (how === "silent" && lost.length > 1) return;
      for (const gateway of [second, first]) gateway.cut(how, lost);
      site.run(20_000);
      t.like(site, { actives: [1], takeovers: 2 });
    });

test("a gateway that has yielded takes the role again as soon as the other loses its WANs", (t) => {
  for (const lost of [["lan"], ["wan1", "wan2"]]) {
    const site = settledSite();
    const mend = site.gateways[0].cut("carrier", lost);
    site.run(3000);
    mend();
    site.run(2000);
    site.gateways[1].cut("carrier", ["wan1", "wan2"]);
    t.true(site.timeUntil(() => site.serving === 0) < 2000, `${lost}`);
  }
});

test("one lost WAN of two, the link between the two, or a fifth of all heartbeats moves nothing", (t) => {
  const site = settledSite();
  site.gateways[0].cut("carrier", ["wan1", "link"]);
  site.loss = 0.2;
  site.run(30_000);
  t.like(site, { actives: [0], takeovers: 1 });
});

test("an active gateway answers on a metered WAN when its standby calls there", (t) => {
  const site = settledSite();
  const [first] = site.gateways;
  const carries = site.carries.bind(site);
  site.carries = (from, device) => (from !== first || device === "wan2") && carries(from, device);
  site.run(5000);
  t.like(site, { actives: [0], takeovers: 1 });
});

test("a stall of both, as of the machine that they share, moves nothing", (t) => {
  const site = settledSite();
  for (const forMs of [350, 1000, 5000]) {
    for (const gateway of site.gateways) gateway.freeze(forMs);
    site.run(forMs + 3000);
    t.like(site, { serving: 0, takeovers: 1 });
  }
});

for (const senders of [[0, 1], [0]])
  test(`after a partition that blocks what ${senders} sends, one steps down within half a second`, (t) => {
    const site = settledSite();
    const heal = site.partition(senders);
    site.run(20_000);
    t.is(site.serving, 1, "the neighbours follow the one that took over");
    heal();
    t.true(site.timeUntil(() => site.actives.length === 1) <= 500);
    site.run(15_000);
    t.like(site, { actives: [1], serving: 1 });
  });

test("a standby that was cut off does not take the role from the one that went on serving", (t) => {
  for (const how of ["carrier", "silent"]) {
    const site = settledSite();
    const mend = site.gateways[1].cut(how);
    site.run(10_000);
    mend();
    site.run(500);
    t.like(site, { actives: [0], serving: 0 }, how);
  }
});

test("a daemon whose main thread hangs gives up the role after 10 s", (t) => {
  const site = settledSite();
  site.disturb("0 hangs");
  site.gateways[0].hangs = true;
  const tookMs = site.timeUntil(() => site.serving === 1);
  t.true(tookMs > 9000 && tookMs < 12_000, `${tookMs}`);
});

test("a named successor, and the standby of one that stops, serve within 5 ms", (t) => {
  const site = settledSite();
  const [first, second] = site.gateways;
  first.successor = second.instance;
  first.tell();
  t.true(site.timeUntil(() => site.serving === 1) <= 5);
  site.run(1000);
  second.stop("in good order");
  t.true(site.timeUntil(() => site.serving === 0) <= 5);
});

test("a gateway that is alone keeps its addresses through a restart, and frees them if it stays away", (t) => {
  const site = settledSite();
  const [first, second] = site.gateways;
  second.stop("in good order");
  site.run(1000);
  first.stop("by a kill");
  site.run(5000);
  first.start();
  t.is(site.timeUntil(() => first.isActive || !first.holds("lan")) && first.holds("lan"), true);
  first.stop("by a kill");
  second.start();
  t.true(site.timeUntil(() => second.isActive) > 9000, "the other waits while the address is in use");
  t.false(first.holds("lan"));
});

test("a gateway with another key says so, and does not take addresses that are in use", (t) => {
  const site = new TwoGatewaySite();
  const [first, second] = site.gateways;
  second.key = deriveKey(Buffer.from("the key of some other site"));
  first.start();
  site.run(3000);
  second.start();
  site.run(30_000);
  t.like(second.member.report, { role: "standby", wrongKeyFrom: first.address, taken: { address: "10.1.0.1" } });
});

test("a standby takes over while a dead gateway's recorded heartbeats are played", (t) => {
  const site = settledSite();
  const [first, second] = site.gateways;
  const recorded = [];
  site.onSent = (from, device, bytes) => from === first && recorded.push([device, bytes]);
  site.run(2000);
  first.stop("by a power cut");
  for (const [index, [device, bytes]] of recorded.entries())
    site.scheduler.after(10 * index, () => second.receive(device, first, bytes));
  t.true(site.timeUntil(() => site.serving === 1) <= 400);
});

test("heartbeats that one link has held back do not keep a dead gateway alive", (t) => {
  const site = settledSite();
  const [first, second] = site.gateways;
  const recorded = [];
  second.cut("silent", ["wan1"]);
  site.onSent = (from, device, bytes) => from === first && device === "link" && recorded.push(bytes);
  site.run(5000);
  first.stop("by a power cut");
  for (const [index, bytes] of recorded.entries())
    site.scheduler.after(200 * index, () => second.receive("wan1", first, bytes));
  t.true(site.timeUntil(() => site.serving === 1) <= 400);
});

test("heartbeats that were held back, and those of a first meeting, do not bring a dead gateway back", (t) => {
  const site = new TwoGatewaySite();
  const [first, second] = site.gateways;
  const recorded = [];
  site.onSent = (from, device, bytes) => from === first && recorded.push([device, bytes]);
  for (const gateway of site.gateways) {
    gateway.start();
    site.run(3000);
  }
  // The later part was never delivered, so its counters are new to the standby.
  site.partition([0]);
  site.run(2000);
  first.stop("by a power cut");
  site.onSent = undefined;
  let next = 0;
  site.scheduler.every(2, () => {
    const [device, bytes] = recorded[next++ % recorded.length];
    second.receive(device, first, bytes);
  });
  site.run(5000);
  t.is(second.member.report.role, "active");
  t.is(second.member.report.partners.length, 0);
  t.true(next > recorded.length);
});

test("a metered WAN carries no heartbeats until all other links are silent", (t) => {
  const site = settledSite();
  const [first] = site.gateways;
  const before = first.sent.get("wan2");
  site.run(20_000);
  t.is(first.sent.get("wan2"), before);
  site.gateways[1].cut("silent", ["lan", "wan1", "link"]);
  site.run(5000);
  t.like(site, { actives: [0], takeovers: 1 });
});

test("random kills, freezes, cuts and partitions always end with one active gateway that the neighbours use", (t) => {
  for (let seed = 1; seed <= Number(process.env.HA_SEEDS ?? 6); seed++) {
    const [site, random] = [settledSite(seed), new Random(~seed)];
    const begin = (one, forMs) =>
      random.pick([
        () => (one.stop(random.pick(["in good order", "by a kill", "by a power cut"])), () => one.start()),
        () => (one.freeze(forMs), () => undefined),
        () => one.cut(random.pick(["carrier", "silent"])),
        () =>
          one.cut(
            random.pick(["carrier", "silent"]),
            devices.filter(() => random.chance(0.5)),
          ),
        () => site.partition(random.pick([[0], [1], [0, 1]])),
      ])();
    for (let episode = 0; episode < 4; episode++) {
      for (let count = 1 + random.below(4); count > 0; count--) {
        const [one, forMs] = [random.pick(site.gateways), random.spread(50, 16_000)];
        site.scheduler.after(random.spread(1, 3000), () => site.scheduler.after(forMs, begin(one, forMs)));
      }
      t.notThrows(() => site.run(34_000), `seed ${seed}`);
      t.is(site.actives.length, 1, `seed ${seed}`);
    }
  }
});
