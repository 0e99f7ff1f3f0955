import { setTimeout as sleep } from "node:timers/promises";
import { beacon } from "../../deploy/lab/internet.ts";
import { PingStream } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { tcpFlow } from "../support/flows.ts";
import { holdableNft } from "../support/holdable-nft.ts";
import { afterPass, codes, hasProblem, oneSite } from "../support/lab.ts";
import { callAll, connectionsOn, openFlow, routingSite, serveMirror } from "../support/multi-wan.ts";
import test from "../support/serial.ts";

const bothWans = (track = {}) => {
  const wan = { track: { targets: beacon.ipv4, ...track } };
  return { net1: wan, net2: wan };
};
const untilState = (site, state) => site.until(`net1 is ${state}`, ({ wans }) => wans[0].state === state);

async function inboundIds(site) {
  const listing = await site.pod.run("conntrack", "-L", "--orig-dst", site.wan("net1").address, "-o", "id");
  return [...listing.matchAll(/dport=2222 .* id=(\d+)/g)].map(([, id]) => id);
}

test("a stall moves new flows and pings, and resets nothing, though the policy has failback", async (t) => {
  const settings = { wans: bothWans({ flapHoldMs: 2000 }), failback: true };
  const { site, wansOf } = await routingSite(t, { settings });
  const atHome = await openFlow(site.lan.host, 80);
  const pings = new PingStream(site.lan.host, beacon.ipv4);
  await pings.flows();
  await site.wan("net1").dropSilently();
  await pings.flows();
  const onBackup = await openFlow(site.lan.host, 81);
  await site.wan("net1").restore();
  t.is(onBackup.seenAs, site.wan("net2").address);
  await untilState(site, "online");

  // The second stall is a flap, so traffic is held off the WAN for a while after it answers again.
  await site.wan("net1").dropSilently();
  await untilState(site, "offline");
  await site.wan("net1").restore();
  const held = await site.until("net1 is held", hasProblem("wan-flapping"));
  t.like(held.wans[0], { state: "offline", active: false, flapping: { flaps: 1, holdMs: 2000, isHeld: true } });
  const back = await site.until("failback is long overdue", ({ wans }) => wans[0].active && wans[0].tracker.turn > 25);
  t.deepEqual([codes(back), await wansOf([{}])], [[], ["net1"]]);
  await Promise.all([atHome.flows(), onBackup.flows()]);
});

test("an outage flushes what the site began, once it has lasted and another WAN works", async (t) => {
  const settings = (track) => ({ wans: bothWans(track), allowInput: [{ port: 2222 }] });
  const { site, internet, apply } = await routingSite(t, { settings: settings({ flushAfterMs: 600_000 }) });
  await tcpFlow(internet, { host: site.pod, address: site.wan("net1").address, port: 2222 });
  const [fromLan, fromSlice] = await Promise.all([site.lan, site.app].map(({ host }) => openFlow(host, 80)));
  const before = [await connectionsOn(site, "net1"), await inboundIds(site)];
  const now = async () => [await connectionsOn(site, "net1"), await inboundIds(site)];
  const outbound = async () => (await site.pod.run("conntrack", "-L", "-p", "tcp", "--dport", "80")).trim();
  t.is(before[1].length, 1);

  await site.wan("net1").dropSilently();
  await untilState(site, "offline");
  // Neither a restart nor an edit is evidence, and with the other WAN dead too there is nothing to gain.
  await site.daemon.stop();
  await site.start();
  await site.wan("net2").dropSilently();
  await site.until("both are offline", ({ wans }) => wans.every(({ state }) => state === "offline"));
  await apply({ settings: settings({ flushAfterMs: 500 }) });
  await site.until("both have been away for long", ({ wans }) => wans.every(({ tracker }) => tracker.lost > 12));
  t.deepEqual(await now(), before);

  await site.wan("net2").restore();
  await Promise.all([fromLan.broken(), fromSlice.broken()]);
  t.deepEqual(await inboundIds(site), before[1]);
  t.notRegex(await outbound(), new RegExp(`dst=${site.wan("net1").address} `));
});

test("a stall of the daemon in the middle of a WAN's stall does not make it an outage", async (t) => {
  const { site } = await routingSite(t, { settings: { wans: bothWans({ flushAfterMs: 3000 }) } });
  const flow = await openFlow(site.lan.host, 80);
  await site.until("net2 has long been proven", ({ wans }) => wans[1].tracker.turn > 16);
  await site.wan("net1").dropSilently();
  await untilState(site, "offline");
  site.daemon.signal("SIGSTOP");
  await sleep(3000);
  await site.wan("net1").restore();
  site.daemon.signal("SIGCONT");
  await untilState(site, "online");
  t.true(await flow.flows());
});

test("a failover does not wait for an edit of thousands of rules, and that edit does not undo it", async (t) => {
  const { site, internet } = await oneSite(t);
  const nft = holdableNft(site, { onlyOne: true });
  const settings = {
    wans: bothWans(),
    policies: { first: { members: [{ wan: "net1" }, { wan: "net2", metric: 2 }] } },
  };
  const rules = Array.from({ length: 3000 }, (_, index) => ({
    protocol: "tcp",
    destinationPort: 81 + index,
    policy: index === 0 ? "unreachable" : "first",
  }));
  site.configure(settings);
  await Promise.all([serveMirror(internet, 80, 81, 82), site.start([], nft.wrapper)]);
  await afterPass(site);
  const [first, second] = site.uplinks.map(({ address }) => address);
  const seenAs = () => callAll(site.lan.host, [{ port: 80 }, { port: 81 }, { port: 82 }]);

  await nft.holdAfter(() => site.configure({ ...settings, rules }));
  t.deepEqual(await seenAs(), [first, first, first]);
  const { passes } = (await site.status()).kernel;
  await site.wan("net1").dropSilently();
  await untilState(site, "offline");
  await until("new connections to leave by net2", async () => (await seenAs()).every((seen) => seen === second));
  t.is((await site.status()).kernel.passes, passes, "the edit's pass is still under way");
  nft.release();
  await site.until("that pass has ended", ({ kernel }) => kernel.passes > passes);
  t.deepEqual(await seenAs(), [second, "ENETUNREACH", second]);
});

test("thousands of UDP flows of both families move at once, and their WAN's TCP stays", async (t) => {
  const prepare = ({ site }) => {
    const track = { targets: [beacon.ipv4, beacon.ipv6], flushAfterMs: 600_000 };
    const wans = site.uplinks.map(({ device, nextHop, ipv6 }) => [device, { nextHop: [nextHop, ipv6.nextHop], track }]);
    site.configure({ wans: Object.fromEntries(wans) });
  };
  const { site } = await routingSite(t, { shape: { ipv6: true }, prepare });
  const script = `for (const [kind, to] of [["udp4", "${beacon.ipv4}"], ["udp6", "${beacon.ipv6}"]]) (async () => {
    const socket = require("dgram").createSocket(kind);
    for (let port = 20000; port < 22000; port++) await new Promise((sent) => socket.send("?", port, to, sent));
    socket.close();
  })()`;
  const count = async (...filter) =>
    (await site.pod.run("conntrack", "-L", ...filter)).split("\n").filter((line) => /dport=2[01]\d{3} /.test(line))
      .length;
  const counts = () => Promise.all(["ipv4", "ipv6"].map((family) => count("-f", family, "-p", "udp")));
  await site.until("all four are proven", ({ wans }) => wans.length === 4 && wans.every(({ rttMs }) => rttMs > 0));
  await openFlow(site.lan.host, 80);
  await site.lan.host.run(process.execPath, "-e", script);
  const tcp = await connectionsOn(site, "net1");
  t.true((await counts()).every((flows) => flows > 500));
  await site.wan("net1").dropSilently();
  await until("the UDP flows to be flushed", async () => (await counts()).join() === "0,0", 15_000);
  t.deepEqual(await connectionsOn(site, "net1"), tcp);
});

test("a sticky source keeps its WAN through a stall, unless it has had to move", async (t) => {
  const settings = {
    wans: bothWans({ flushAfterMs: 600_000 }),
    policies: { both: { members: [{ wan: "net1" }, { wan: "net2" }] } },
    rules: [{ sticky: true, policy: "both" }],
  };
  const { site, wansOf } = await routingSite(t, { settings });
  const calls = Array.from({ length: 60 }, (_, index) => ({ from: `192.168.10.${20 + index}` }));
  await site.lan.host.ip(...calls.map(({ from }) => `address add ${from}/24 dev eth0`));
  const [quiet, busy] = [calls.slice(0, 30), calls.slice(30)];
  const first = await wansOf(calls);
  await site.wan("net2").dropSilently();
  await site.until("net2 is offline", ({ wans }) => wans[1].state === "offline");
  await afterPass(site);
  await wansOf(busy);
  await site.wan("net2").restore();
  await site.until("net2 is online", ({ wans }) => wans[1].state === "online");
  await afterPass(site);
  t.deepEqual([await wansOf(quiet), await wansOf(busy)], [first.slice(0, 30), busy.map(() => "net1")]);
});
