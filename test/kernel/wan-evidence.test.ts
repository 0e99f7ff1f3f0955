import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Monitor } from "../../cnf/tracking/monitor.ts";
import { completeTracking } from "../../cnf/tracking/options.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { PingStream, saturateKbps } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { daemonFlags, doctor, outcomes } from "../support/doctor.ts";
import { afterPass, codes, hasProblem, oneSite } from "../support/lab.ts";
import { openFlow, routingSite } from "../support/multi-wan.ts";
import test from "../support/serial.ts";

const untilState = (site, state) => site.until(`net1 is ${state}`, ({ wans }) => wans[0].state === state);

async function afterRounds(site, count) {
  const first = (await site.status()).wans[0].tracker.turn;
  await site.until(`${count} more rounds have run`, ({ wans }) => wans[0].tracker.turn >= first + count);
}

test("a WAN stays online behind a modem's full queue", async (t) => {
  const prepare = async ({ site }) => {
    await site.wan("net1").delay(30);
    await site.wan("net1").queue("outbound", 1000, 1500);
  };
  const { site, internet } = await routingSite(t, { prepare });
  await afterRounds(site, 8);
  const upload = saturateKbps(site.lan.host, { host: internet, address: beacon.ipv4 }, 3, { streams: 8 });
  await site.until("the queue is full", ({ wans }) => wans[0].rttMs > 400 || wans[0].state === "offline");
  await upload;
  t.notRegex(site.daemon.output, /net1 is offline/);
});

test("what only arrives does not hide a cut of the way out", async (t) => {
  const { site, internet } = await routingSite(t, { settings: {} });
  const stream = `const socket = require("dgram").createSocket("udp4").bind(5004, "${beacon.ipv4}", () => console.log("listening"));
    socket.once("message", (_, from) => setInterval(() => socket.send("frame", from.port, from.address), 5));`;
  await internet.start([process.execPath, "-e", stream]).prints(/listening/);
  const viewer = `require("dgram").createSocket("udp4").on("message", () => console.log("frame")).send("play", 5004, "${beacon.ipv4}")`;
  await site.lan.host.start([process.execPath, "-e", viewer]).prints(/(frame\n){20}/);
  await openFlow(site.lan.host, 80);
  await site.wan("net1").dropSilently("outbound");
  t.truthy(await untilState(site, "offline"));
});

test("a chosen target that dies takes the WAN out, and connections that still work stay", async (t) => {
  const track = { targets: beacon.ipv4, flushAfterMs: 1000 };
  const { site, wansOf } = await routingSite(t, { settings: { wans: { net1: { track }, net2: { track } } } });
  const flow = await openFlow(site.lan.host, 80);
  await site.wan("net1").refuse("icmp type echo-request");
  await untilState(site, "offline");
  await afterRounds(site, 10);
  t.deepEqual([await wansOf([{}]), await flow.flows()], [["net2"], true]);
});

test("a router that stops answering pings stays online in both families, until it is cut", async (t) => {
  const prepare = ({ site }) => {
    const wans = site.uplinks.map(({ device, nextHop, ipv6 }) => [device, { nextHop: [nextHop, ipv6.nextHop] }]);
    site.configure({ wans: Object.fromEntries(wans) });
  };
  const { site, internet } = await routingSite(t, { shape: { ipv6: true }, prepare });
  await afterRounds(site, 5);
  await internet.sysctl({ "net/ipv4/icmp_echo_ignore_all": 1, "net/ipv6/icmp/echo_ignore_all": 1 });
  await afterRounds(site, 10);
  t.notRegex(site.daemon.output, /is offline/);
  await site.wan("net1").dropSilently();
  await site.until("both sides of net1 are out", ({ wans }) => wans[0].state + wans[1].state === "offlineoffline");
  await site.wan("net1").restore();
  await site.daemon.stop();
  const { of } = await doctor(t, site, daemonFlags(site));
  t.deepEqual(outcomes(of("wan")), ["ok wan net1", "ok wan net1_6", "ok wan net2", "ok wan net2_6"]);
});

const onlyArp = {
  "has only ever answered ARP": { refused: "ip daddr 192.0.2.0/29" },
  "answered pings, and now answers only ARP,": { refused: "udp dport 3785" },
  "is probed by ARP": {
    refused: "udp dport 3785",
    settings: { wans: { net1: { track: { method: "arp" } }, net2: {} } },
  },
};

for (const [name, { refused, settings = {} }] of Object.entries(onlyArp)) {
  test(`a router that ${name} is online, until connections go unanswered`, async (t) => {
    const prepare = ({ site }) => site.wan("net1").refuse(`ip saddr ${site.wan("net1").address} ${refused}`);
    const { site, wansOf } = await routingSite(t, { settings, prepare });
    await afterRounds(site, 8);
    t.deepEqual(await wansOf([{}]), ["net1"]);
    await site.wan("net1").dropSilently();
    const pings = new PingStream(site.lan.host, beacon.ipv4);
    t.regex((await untilState(site, "offline")).wans[0].reason, /nothing beyond its next hop has answered/);
    await pings.flows();
  });
}

test("targets' names are resolved by a WAN that works, and are kept across a restart", async (t) => {
  const { lab, internet, site } = await oneSite(t);
  const zone = [`--listen-address=${beacon.ipv4}`, `--address=/test/${beacon.ipv4}`];
  const flags = "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces".split(" ");
  const dns = internet.start(["dnsmasq", ...flags, ...zone]);
  await dns.prints(/started/);
  // The pod's own way out leads to its node, and no further.
  const resolver = join(lab.folder, "resolv.conf");
  writeFileSync(resolver, `nameserver ${beacon.ipv4}\noptions timeout:1 attempts:1\n`);
  const wrapper = ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /etc/resolv.conf; exec "$@"', resolver];
  const wan = { track: { targets: "probe.test" } };
  site.configure({ wans: { net1: wan, net2: wan } });
  const untilJudged = (states) =>
    site.until(
      `the target is ${states}`,
      ({ wans }) => wans.map(({ tracker }) => tracker?.targets[0].state).join() === states,
    );
  await site.wan("net1").dropSilently();
  await site.start([], wrapper);
  await untilJudged("down,up");

  await Promise.all([site.daemon.stop(), dns.stop()]);
  await Promise.all([site.wan("net1").restore(), site.wan("net2").dropSilently()]);
  await site.start([], wrapper);
  await untilJudged("up,down");

  // The settings' resolver is asked in the place of the pod's.
  await site.wan("net2").restore();
  const listed = site.wan("net2").nextHop;
  const named = internet.start([
    "dnsmasq",
    ...flags,
    `--listen-address=${listed}`,
    `--address=/example/${beacon.ipv4}`,
  ]);
  await named.prints(/started/);
  const other = { track: { targets: "probe.example" } };
  site.configure({ wans: { net1: other, net2: other }, nameservers: [listed] });
  await site.until("the new name is probed", ({ wans }) =>
    wans.every(({ tracker }) => tracker?.targets[0].target === "probe.example" && tracker.targets[0].state === "up"),
  );

  // With no address at all, the next hop stands in.
  const unknown = { track: { targets: "other.test" } };
  site.configure({ wans: { net1: unknown, net2: unknown } });
  await site.until("they are unprobed", (status) => hasProblem("wan-unprobed")(status) && status.wans[1].rttMs > 0);
  await site.wan("net1").dropSilently();
  t.regex((await untilState(site, "offline")).wans[0].reason, /its next hop did not answer/);
});

test("a WAN whose probe socket cannot be opened is unprobed, and traffic judges it", async (t) => {
  const counts = { requests: 0, answers: 0, youngReplies: 0, streamBytes: 0 };
  const sources = { traffic: () => ({ ...counts, requests: ++counts.requests }), observePaths: () => ({}) };
  const monitor = new Monitor(sources, () => undefined);
  t.teardown(() => monitor.watch([]));
  const binding = { family: 4, device: "no-such-device", deviceIndex: 0 };
  monitor.watch([{ key: "wan", binding, tracking: completeTracking({ targets: [beacon.ipv4] }), thresholds: [] }]);
  t.deepEqual([monitor.details("wan").unprobed, monitor.health("wan").online], ["socket", true]);
  await until("unanswered connections to take it out", () => !monitor.health("wan").online);
  counts.answers++;
  await until("an answer to bring it back", () => monitor.health("wan").online);
});

test("a policy in use with no WAN left is a problem", async (t) => {
  const wan = { track: { targets: beacon.ipv4 } };
  const settings = {
    wans: { net1: wan, net2: wan },
    policies: { fibre: { members: [{ wan: "net1" }] }, empty: { members: [] }, unused: { members: [] } },
    rules: ["fibre", "empty"].map((policy, index) => ({ protocol: "tcp", destinationPort: 80 + index, policy })),
  };
  const { site } = await routingSite(t, { settings });
  const stranded = async () =>
    (await site.status()).problems.filter(({ code }) => code === "policy-without-wan").map(({ message }) => message);
  t.regex((await stranded()).join("\n"), /^Policy empty has no WAN left: .* is refused\. Give it such a member[^\n]*$/);
  await site.wan("net1").loseCarrier();
  await until("fibre to be stranded", async () => (await stranded()).length === 2);
  t.regex((await stranded()).join("\n"), /Policy fibre has no WAN left: net1 is offline\..*add another WAN/);
  await site.wan("net1").restore();
  await untilState(site, "online");
  await afterPass(site);
  t.deepEqual(codes(await site.status()), ["policy-without-wan"]);
});
