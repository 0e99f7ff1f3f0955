// The kernel tries routing rules and nftables rules one by one, for each packet. These count them in the plan.
import test from "ava";
import { wanMark, wanTable } from "../../cnf/routing/numbers.ts";
import { presumedHealth } from "../../cnf/tracking/monitor.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { pathMark, sliceMark, sliceTable } from "../../gateway/slices/numbers.ts";
import { planPathRules } from "../../gateway/slices/steering.ts";
import { contains } from "../../native/net/address.ts";
import { isSteeredPriority } from "../../native/net/claim.ts";
import { mainTable } from "../../native/net/routing.ts";
import { bravoResources, networkWith, siteFrom } from "../support/offline.ts";

const network = networkWith({ net0: ["10.1.16.1/20"], net1: ["198.51.100.2/29"], net3: ["192.168.11.1/24"] }, [
  { family: 4, device: "net1", via: "198.51.100.1", metric: 0 },
]);
const [app, peersApp, wanAddress, far] = ["10.1.16.10", "10.1.32.10", "198.51.100.2", "203.0.113.9"];

/** Plans the site with copies of the paths of its gateway in that role, and without its other gateway. */
async function planWith(t, options, role, gateways, claimed = {}) {
  const config = `
wans: { net1: { track: { targets: [203.0.113.1] } } }
lans: [net3]
slices: { red: ${JSON.stringify({ interface: "net0", ...options })} }`;
  const site = siteFrom(t, { config, network, cluster: "bravo", resources: Object.values(await bravoResources()) });
  const originals = site.paths.filter(({ pairing }) => pairing.role === role);
  t.is(originals.length, 2);
  const paths = Array.from({ length: 2 * gateways }, (_, index) => ({
    ...originals[index % 2],
    number: index + 1,
    device: `slg${index + 1}`,
    key: `path${index}`,
    gatewayKey: `gateway${index >> 1}`,
  }));
  const claim = { ...site.claim, ...claimed };
  const { state } = planSite({ ...site, claim, paths }, network, (wan) => presumedHealth(true, wan.tracking));
  return { ...state, claim, paths, slice: site.slices[0], wan: site.multiWan.wans[0], last: paths.at(-1) };
}

/** Counts the rules that the kernel tries until one ends the lookup. Only `table` has a route, beside a default one in main. */
function walk(rules, { device, mark = 0, from, to, table }) {
  const sorted = rules.filter(({ family }) => family === 4).toSorted((one, other) => one.priority - other.priority);
  const matches = (rule) =>
    (rule.inputDevice ?? device) === device &&
    (!rule.mark || (mark & rule.mark.mask) >>> 0 === rule.mark.value) &&
    (!rule.from || contains(rule.from, from)) &&
    (!rule.to || contains(rule.to, to));
  for (let place = 0, tried = 1; place < sorted.length; place++, tried++) {
    const { action, suppressedLength } = sorted[place];
    if (matches(sorted[place]) === Boolean(sorted[place].inverted)) continue;
    if (action.goto) {
      const target = sorted.findIndex(({ priority }) => priority === action.goto);
      if (target <= place) throw new Error(`no rule to go to at ${action.goto}`);
      place = target - 1;
    } else if (action === table || typeof action === "string" || (action === mainTable && suppressedLength !== 0))
      return { tried, action };
  }
  throw new Error("no rule of ours ends the lookup");
}

/** A check of a source is a lookup the other way, as if from the device that the packet will leave by. */
function lookups({ claim, slice, wan, last }, { expose, exit }, role) {
  const inSlice = { mark: sliceMark(claim, slice).value, table: sliceTable(claim, slice) };
  const byWan = { mark: wanMark(claim, wan.number).value, table: wanTable(claim, wan.number) };
  const outer = { device: "lo", from: wanAddress, to: far, table: byWan.table };
  const fromPeer = { ...inSlice, device: last.device, from: peersApp };
  return {
    "into a tunnel": { ...inSlice, device: "net0", from: app, to: peersApp },
    "out of a tunnel": { ...fromPeer, to: app },
    "the source of an outer packet": outer,
    "a LAN's to the Internet": { ...byWan, device: "net3", from: "192.168.11.10", to: far },
    "an app's to the Internet": { ...byWan, mark: byWan.mark + inSlice.mark, device: "net0", from: app, to: far },
    "a reply from the Internet": { ...byWan, device: "net1", from: far, to: "192.168.11.10", table: mainTable },
    ...(role === "Server" && { "a server's outer packet": { ...outer, mark: pathMark(claim, last).value } }),
    ...(expose && { "to an exposed port": { ...fromPeer, to: "192.168.11.20", table: mainTable } }),
    ...(exit && { "a peer's to the Internet": { ...fromPeer, ...byWan, mark: byWan.mark + inSlice.mark, to: far } }),
  };
}

const slices = {
  "a plain slice": {},
  "a slice that exposes a port": { expose: [{ address: "10.1.16.20", port: 80, to: "192.168.11.20:8080" }] },
  "a relay and exit": { transit: true, exit: true },
};

for (const [name, options] of Object.entries(slices))
  for (const role of ["Server", "Client"])
    test(`packets meet no more rules with 60 gateways than with one: ${name}, as a ${role}`, async (t) => {
      const [one, sixty] = [await planWith(t, options, role, 1), await planWith(t, options, role, 60)];
      t.true(sixty.rules.length > one.rules.length + 100);
      for (const [packet, lookup] of Object.entries(lookups(sixty, options, role))) {
        const found = walk(sixty.rules, lookup);
        t.is(found.action, lookup.table, packet);
        t.deepEqual(found, walk(one.rules, lookups(one, options, role)[packet]), packet);
      }

      // A map leads to a path's own chains, so it is enough that no chain gets longer.
      const lengths = ({ chains }) =>
        new Set(
          chains.map(({ name: chain, rules }) => `${String(chain).replace(/^path_\d+/, "path")} ${rules.length}`),
        );
      t.deepEqual(lengths(sixty), lengths(one));
    });

const claims = {
  "the usual marks": {},
  "marks in scattered bits": { sliceMarkMask: 0xf540_00aa },
  "a mark that has been moved": { movedMarks: new Map([[0x201_0000, 0x7fe_0000]]) },
};

for (const [name, claimed] of Object.entries(claims))
  test(`each of a client's 120 paths is pinned to its WAN, and meets an eighth of the others' rules: ${name}`, async (t) => {
    const { rules, paths, claim, wan } = await planWith(t, {}, "Client", 60, claimed);
    const table = wanTable(claim, wan.number);
    const decisions = paths.map((path) => ({ path, uplink: { wan } }));
    const pins = planPathRules(decisions, claim);
    t.true(pins.every(({ priority }) => isSteeredPriority(claim, priority)));
    t.false(rules.some(({ priority }) => isSteeredPriority(claim, priority)));
    const outer = { device: "lo", from: wanAddress, to: far, table };
    for (const path of paths) {
      const lookup = { ...outer, mark: pathMark(claim, path).value };
      const { action, tried } = walk([...rules, ...pins], lookup);
      t.is(action, table);
      t.true(tried <= 30, `${path.device} meets ${tried} rules`);
      t.is(walk(rules, lookup).action, "unreachable", `${path.device} with no WAN`);
    }

    const server = walk([...rules, ...pins], { ...outer, mark: pathMark(claim, { number: 121 }).value });
    t.is(server.action, table);
    t.true(server.tried <= 60, `a server's packet meets ${server.tried} rules`);
  });

test("no shortcut leads a tunnel's packet to another table when nftables has not marked it", async (t) => {
  for (const options of Object.values(slices)) {
    const { rules, last } = await planWith(t, options, "Server", 3);
    const stray = { from: peersApp, to: far, table: mainTable };
    for (const device of [last.device, "net0"]) t.is(walk(rules, { ...stray, device }).action, "unreachable");
  }
});

test("no shortcut leads a marked packet for a slice's subnet to the main table", async (t) => {
  for (const options of Object.values(slices)) {
    const { rules, last, claim, slice } = await planWith(t, options, "Server", 3);
    const missed = { mark: sliceMark(claim, slice).value, from: app, to: peersApp, table: mainTable };
    for (const device of [last.device, "net0", "docker0"])
      t.is(walk(rules, { ...missed, device }).action, "unreachable");
  }
});
