import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass, childrenOf, codes, hasProblem, oneSite } from "../support/lab.ts";
import { routingSite } from "../support/multi-wan.ts";
import test from "../support/serial.ts";

const servers = `
  const [key, cert] = process.argv.slice(1).map((file) => require("fs").readFileSync(file));
  const answer = (request, response) => { console.log(request.method, request.headers.host); response.writeHead(503).end(); };
  require("http").createServer(answer).listen(8000);
  require("https").createServer({ key, cert }, answer).listen(8443);
  require("net").createServer((socket) => socket.on("error", () => {})).listen(8001);
  const dns = require("dgram").createSocket("udp4");
  dns.on("message", (query, from) => dns.send(query, from.port, from.address)).bind(53, "${beacon.ipv4}", () => console.log("listening"));`;

async function startServers({ lab, internet }) {
  const [key, cert] = ["key", "cert"].map((name) => join(lab.folder, name));
  await internet.run(
    "openssl",
    "req",
    "-x509",
    "-newkey",
    "ed25519",
    "-nodes",
    "-subj",
    "/CN=lab",
    "-keyout",
    key,
    "-out",
    cert,
  );
  const program = internet.start([process.execPath, "-e", servers, key, cert]);
  await program.prints(/listening/);
  return program;
}

const turnOf = ({ wans }) => wans[0].tracker.turn;

/** Waits for some rounds of net1's tracker, and gives the status after them. */
async function afterRounds(site, count) {
  const first = turnOf(await site.status());
  return site.until(`${count} more rounds have run`, (status) => turnOf(status) >= first + count);
}

test("each probe method sees its WAN fail and return, at either pace, and starts no process", async (t) => {
  const { site, internet, lab, apply, untilWans } = await routingSite(t);
  await startServers({ lab, internet });
  // ICMP is shut off, so only the method under test can be what answers.
  await internet.sysctl({ "net/ipv4/icmp_echo_ignore_all": 1 });
  const methods = [
    { method: "tcp", port: 8001 },
    { method: "tcp", port: 9 },
    { method: "udp" },
    { method: "http", port: 8000 },
    { method: "https", port: 8443 },
    { method: "dns" },
  ];
  for (const [index, method] of methods.entries()) {
    const track = {
      ...method,
      targets: beacon.ipv4,
      intervalMs: 50,
      timeoutMs: 400,
      down: 2,
      up: 2,
      pace: index % 2 ? "mwan3" : "steady",
    };
    await apply({ settings: { wans: { net1: { track }, net2: { track } } } });
    await untilWans("online,online");
    await site.wan("net1").dropSilently();
    await untilWans("offline,online");
    await site.wan("net1").restore();
    await untilWans("online,online");
    t.like((await site.status()).wans[0].tracker, { method: method.method, targets: [{ state: "up" }] });
  }
  await until("no child", () => childrenOf(site.daemon).length === 0);

  const deaf = { method: "http", port: 8001, targets: beacon.ipv4, intervalMs: 50, timeoutMs: 200 };
  await apply({ settings: { wans: { net1: { track: deaf }, net2: { track: { method: "arp" } } } } });
  await untilWans("offline,online");
  await internet.sysctl({ "net/ipv4/conf/alpha-net2/arp_ignore": 8 });
  await untilWans("offline,offline");
});

test("a target may be a name, and one that does not resolve is a problem and no outage", async (t) => {
  const { lab, internet, site } = await oneSite(t);
  const web = await startServers({ lab, internet });
  const hosts = join(lab.folder, "hosts");
  writeFileSync(hosts, `${beacon.ipv4} beacon.test\n`);
  writeFileSync(`${hosts}.switch`, "hosts: files\n");
  site.configure({
    wans: {
      net1: { track: { targets: "later.test" } },
      net2: { track: { targets: "beacon.test", method: "http", port: 8000, intervalMs: 100 } },
    },
  });
  const script = 'mount --bind "$0" /etc/hosts; mount --bind "$0.switch" /etc/nsswitch.conf; exec "$@"';
  await site.start([], ["unshare", "--mount", "sh", "-ec", script, hosts]);
  await web.prints(/(HEAD beacon\.test\n){10}/);
  const status = await site.until("the name is unresolved", hasProblem("target-unresolved"));
  t.deepEqual(
    [status.wans.map(({ state }) => state), codes(status)],
    [
      ["online", "online"],
      ["target-unresolved", "wan-unprobed"],
    ],
  );
  writeFileSync(hosts, `${beacon.ipv4} beacon.test later.test\n`);
  await site.until("it is probed", ({ wans, problems }) => wans[0].rttMs > 0 && problems.length === 0);

  // A link that returns while DNS is out has only the last address to prove itself by.
  writeFileSync(hosts, "");
  await internet.ip("link set alpha-net1 down");
  await site.until("net1 is offline", ({ wans }) => wans[0].state === "offline");
  await internet.ip("link set alpha-net1 up");
  await site.until("net1 is online", ({ wans }) => wans[0].state === "online");
});

test("an mwan3 file's tracker probes in turn, with its size and TTL, and skips what it does not need", async (t) => {
  const mwan3 = `config interface net1
    option enabled 1
    list track_ip 203.0.113.7
    list track_ip ${beacon.ipv4}
    list track_ip 192.0.2.1
    option interval 0.05
    option timeout 0.2
    option size 101
    option max_ttl 9`;
  const { site, internet } = await routingSite(t, { settings: {}, mwan3 });
  const capture = await Capture.start(internet, "alpha-net1", "icmp[icmptype] == icmp-echo");
  const { wans } = await afterRounds(site, 4);
  t.like(wans[0].tracker, {
    state: "online",
    score: 10,
    targets: [{ state: "down" }, { state: "up" }, { state: "skipped" }],
  });
  const packets = await capture.stop();
  t.deepEqual(
    [...new Set(packets.map(({ destination, bytes }) => `${destination} ${bytes.length} ${bytes[8]}`))].sort(),
    [`${beacon.ipv4} 129 9`, "203.0.113.7 129 9"],
  );
});

test("a primary with 15 % loss is left without flapping, and is used again once it is clean", async (t) => {
  // At this loss, three probes in a row are lost now and then. The hold after such flaps would last up to a minute, and
  // would hide a policy that flaps, so it is off.
  const track = { targets: beacon.ipv4, intervalMs: 10, flapHoldMs: 0 };
  const settings = {
    wans: { net1: { track }, net2: { track: { targets: beacon.ipv4 } } },
    policies: { voice: { members: [{ wan: "net1" }, { wan: "net2", metric: 2 }], thresholds: { lossPercent: 5 } } },
    rules: [{ policy: "voice" }],
  };
  const { site, wansOf } = await routingSite(t, { settings });
  const moves = async () =>
    (await site.get("/v1/events")).events
      .filter(({ object, type }) => type === "policy" && object === "Policy/voice")
      .map(({ message }) => /uses (\w+)/.exec(message)[1]);
  const capture = await Capture.start(site.pod, "net1", "icmp[icmptype] == icmp-echo", 64);
  await site.wan("net1").lose(15);
  await site.until("net1 is unfit", hasProblem("wan-degraded"));
  await until("the policy to have left net1", async () => (await moves()).at(-1) === "net2");
  const early = await moves();
  // Ten windows, or over three minutes at the default interval.
  const sent = capture.packets.length;
  await until("1,000 more probes", () => capture.packets.length > sent + 1000);
  t.deepEqual([await moves(), early.at(-1)], [early, "net2"]);
  t.deepEqual(await wansOf([{}]), ["net2"]);

  await site.wan("net1").lose(0);
  await site.until("net1 is fit", ({ problems }) => problems.length === 0);
  await afterPass(site);
  t.deepEqual(await moves(), [...early, "net1"]);
});

test("a steady 600 ms link stays online under the defaults, and under mwan3's quality check", async (t) => {
  const prepare = ({ site }) => site.wan("net1").delay(600);
  const { site, apply } = await routingSite(t, { prepare });
  const { wans } = await afterRounds(site, 25);
  t.true(wans[0].rttMs > 550 && wans[0].tracker.quality.latencyMs > 550, JSON.stringify(wans[0]));

  const mwan3 = `config interface net1\n option enabled 1\n list track_ip ${beacon.ipv4}\n option check_quality 1\n option interval 0.01\n`;
  await apply({ settings: { wans: { net1: {}, net2: {} } }, mwan3 });
  await afterRounds(site, 7);
  t.notRegex(site.daemon.output, /net1 is offline/);

  await apply({ mwan3: `${mwan3} option failure_latency 550\n` });
  const { problems } = await site.until("it is too slow", hasProblem("wan-offline"));
  t.regex(problems.find(({ code }) => code === "wan-offline").message, /latencyMs reached 550/);
});

test("a metered WAN is probed slowly while it is standby, and at full pace once it is needed", async (t) => {
  const track = { targets: beacon.ipv4, intervalMs: 50, timeoutMs: 400, standbyIntervalMs: 600_000 };
  const { site, internet, untilWans } = await routingSite(t, {
    settings: { wans: { net1: { track }, net2: { track, metered: true } } },
  });
  await afterRounds(site, 3);
  const capture = await Capture.start(internet, "alpha-net2", "icmp[icmptype] == icmp-echo");
  t.true((await afterRounds(site, 20)).wans[1].tracker.standby);
  t.is(capture.packets.length, 0);
  await site.wan("net1").dropSilently();
  await untilWans("offline,online");
  await until("probes on net2", () => capture.packets.length >= 20);
});

test("a stall of the daemon is not a dead link", async (t) => {
  const { site } = await routingSite(t);
  await afterRounds(site, 3);
  site.daemon.signal("SIGSTOP");
  await site.lan.host.run("ping", "-c", "8", "-i", "0.25", beacon.ipv4);
  site.daemon.signal("SIGCONT");
  await afterRounds(site, 5);
  t.notRegex(site.daemon.output, /is offline/);
});
