import { deepStrictEqual } from "node:assert";
import test from "ava";
import fc from "fast-check";
import { presumedHealth } from "../../cnf/tracking/monitor.ts";
import { ExitHealth } from "../../gateway/daemon/exit-health.ts";
import { planWanSteering } from "../../gateway/daemon/health.ts";
import { SteeringPlan } from "../../gateway/daemon/steering-plan.ts";
import { planEntry, runWrites, writeFor } from "../../native/converge/comparison.ts";
import { Ledger } from "../../native/converge/ledger.ts";
import { compareWithHeldRouting } from "../../native/converge/routing.ts";
import { describeRoute, describeRule } from "../../native/net/routing.ts";
import { bravoResources, networkWith, siteFrom } from "../support/offline.ts";

const devices = { eth1: ["198.51.100.2/29"], eth2: ["198.51.100.10/29"], lan0: ["192.168.1.1/24"] };
const defaultRoutes = [
  { family: 4, device: "eth1", via: "198.51.100.1", metric: 0 },
  { family: 4, device: "eth2", via: "198.51.100.9", metric: 1 },
];
const config = `lans: [lan0]
wans: { eth1: { metric: 1 }, eth2: { metric: 2 } }
slices:
  red:
    share: [{ subnet: 192.168.1.0/24, as: 10.1.17.0/24 }]
    relay: alpha
    routes: { charlie: [172.21.0.0/16] }
policies: { out: { members: [{ slice: red, peer: charlie }, { wan: eth1, metric: 2 }] } }
rules: [{ policy: out }]
`;

/** Bravo with its relay, a peer that is an exit, a third peer of that slice, and two gateways of a slice with no relay. */
async function buildSite(t) {
  const resources = Object.values(await bravoResources());
  const site = siteFrom(t, { config, resources, cluster: "bravo", network: networkWith(devices, defaultRoutes) });
  const model = site.paths.filter(({ gatewayKey }) => gatewayKey.endsWith("alpha"));
  const blue = { ...model[0].slice, name: "blue", number: 9, topology: undefined };
  const more = [model[0].slice, blue, blue].flatMap((slice, index) =>
    model.map((path) => {
      const number = 10 + 2 * index + path.id;
      const allowed = { peer: [`10.1.${48 + 16 * index}.0/20`], relayed: [], local: path.allowed.local };
      return {
        ...path,
        key: `more/${number}`,
        gatewayKey: `more-${index}`,
        number,
        device: `slg${number}`,
        slice,
        allowed,
      };
    }),
  );
  const paths = [...site.paths, ...more];
  const tunnels = Object.fromEntries(paths.map(({ device }) => [device, []]));
  return { site: { ...site, paths }, network: networkWith({ ...devices, ...tunnels }, defaultRoutes) };
}

const pathState = fc.record({ isUp: fc.boolean(), isMetered: fc.boolean(), wan: fc.nat(2) });
const gatewayState = fc.record({
  paths: fc.tuple(pathState, pathState),
  active: fc.nat(2),
  mtu: fc.constantFrom(1000, 1500),
  offersExit: fc.boolean(),
});
const gatewayCount = 5;
const round = fc.record({
  gateways: fc.uniqueArray(fc.tuple(fc.nat(gatewayCount - 1), gatewayState), {
    selector: ([index]) => index,
    maxLength: 3,
  }),
  online: fc.option(fc.tuple(fc.boolean(), fc.boolean()), { freq: 2, nil: undefined }),
});

const textsOf = ({ routes, rules }) => [...routes.map(describeRoute), ...rules.map(describeRule)];
const chainsOf = ({ policies }) => policies.map(({ name, rules }) => [String(name), rules.join("\n")]);

test("any series of rounds leaves the kernel as an audit would", async (t) => {
  const { site, network } = await buildSite(t);
  const { wans, exits } = site.multiWan;
  const gatewayKeys = [...new Set(site.paths.map(({ gatewayKey }) => gatewayKey))];
  t.is(gatewayKeys.length, gatewayCount);
  const decide = (index, { paths, active, mtu, offersExit }) =>
    site.paths
      .filter(({ gatewayKey }) => gatewayKey === gatewayKeys[index])
      .map((path) => {
        const { isUp, isMetered, wan } = paths[path.id];
        const uplink = wans[wan] && { wan: wans[wan] };
        const peerOffers = { transit: true, exit: offersExit };
        return { path, uplink, isUp, isMetered, isActive: path.id === active, peerOffers, mtu };
      });
  // It lists no route of the main table.
  const socket = { dump: () => [] };
  const actions = new Set();

  const property = (first, rounds) => {
    const decisions = first.map((state, index) => decide(index, state));
    let online = [true, true];
    const planWans = (exitHealth) => {
      const ofWan = (wan) => ({
        ...presumedHealth(true, wan.tracking),
        online: online[wans.indexOf(wan)],
        everAnswered: true,
      });
      return planWanSteering(site, network, (wan) => (wan.peer ? exitHealth.health(wan) : ofWan(wan)), socket);
    };
    const audit = () => {
      const exitHealth = new ExitHealth();
      exitHealth.follow(exits, decisions.flat());
      return { exitHealth, plan: new SteeringPlan(site, network, planWans(exitHealth), decisions.flat()) };
    };

    const { plan, exitHealth } = audit();
    const kernel = { routing: new Set(textsOf(plan.whole)), chains: new Map(chainsOf(plan.whole)) };
    for (const next of rounds) {
      const changed = next.gateways.flatMap(([index, state]) => (decisions[index] = decide(index, state)));
      online = next.online ?? online;
      const haveWansChanged = exitHealth.update(changed) || next.online;
      const { before, after } = plan.change(changed, haveWansChanged ? planWans(exitHealth) : undefined);
      const { entries } = compareWithHeldRouting(socket, site.claim, after, before);
      for (const { kind, action, desired, actual } of entries.filter(({ action }) => action !== "keep")) {
        actions.add(`${action} ${kind}`);
        if (actual && !kernel.routing.delete(actual)) throw new Error(`the kernel never had ${actual}`);
        if (desired) kernel.routing.add(desired);
      }
      for (const [name, rules] of chainsOf(after)) kernel.chains.set(name, rules);

      const { whole } = audit().plan;
      deepStrictEqual(kernel, { routing: new Set(textsOf(whole)), chains: new Map(chainsOf(whole)) });
    }
  };
  const start = fc.array(gatewayState, { minLength: gatewayCount, maxLength: gatewayCount });
  fc.assert(fc.property(start, fc.array(round, { minLength: 1, maxLength: 12 }), property), { numRuns: 200, seed: 1 });
  t.deepEqual([...actions].sort(), ["add route", "add rule", "change route", "remove route", "remove rule"]);
});

test("a gateway's round plans no other gateway but its slice's relay", async (t) => {
  const { site, network } = await buildSite(t);
  const decisions = site.paths.map((path) => ({ path, uplink: {}, isUp: true, isActive: path.id === 0, mtu: 1500 }));
  const plan = new SteeringPlan(site, network, { routes: [], rules: [], policies: [], lateRoutes: [] }, decisions);
  const plannedWith = (gateway) => {
    const { after } = plan.change(decisions.filter(({ path }) => path.gatewayKey.endsWith(gateway)));
    const paths = site.paths.filter((path) => after.routes.some(({ device }) => device === path.device));
    return paths.map(({ gatewayKey }) => gatewayKey.split("-").at(-1));
  };
  t.deepEqual(["more-1", "more-0", "alpha"].map(plannedWith), [["1"], ["alpha", "0"], ["alpha", "charlie", "0"]]);
});

test("a route that returns after a failover is no repair, and one that another program deleted is", async (t) => {
  const repaired = [];
  const ledger = new Ledger(({ desired }) => repaired.push(desired));
  const write = (open, ...pairs) => {
    const entries = pairs.map(([desired, actual]) => planEntry("route", desired, actual));
    ledger[open](entries);
    return runWrites(ledger.booking([writeFor(entries, () => undefined)]));
  };
  await write("open", ["first", "first"], ["other", "other"]);
  await write("openPart", ["second", "first"]);
  await write("openPart", ["first", "second"]);
  t.deepEqual(repaired, []);
  await write("open", ["first", undefined], ["other", undefined]);
  t.deepEqual(repaired, ["first", "other"]);
});

test("slow urgent writes let nothing in between, and the others do", async (t) => {
  const order = [];
  const slowWrite = (name) => () => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
    order.push(name);
  };
  setImmediate(() => order.push("other work"));
  await runWrites(["first", "second", "third", "fourth"].map(slowWrite), 2);
  t.deepEqual(order, ["first", "second", "third", "other work", "fourth"]);
});
