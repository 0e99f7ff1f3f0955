// What other programs keep in the kernel, however unusual or restless, beside a running daemon.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "../../deploy/lab/until.ts";
import { daemonFlags, doctor, outcomes } from "../support/doctor.ts";
import { differencesFrom, settledSnapshot } from "../support/kernel-state.ts";
import { afterPass, codes, newLab } from "../support/lab.ts";
import { routingSite, uciInterface } from "../support/multi-wan.ts";
import test from "../support/serial.ts";

const many = (count, line) => Array.from({ length: count }, (_, index) => line(index));
const repeat = (host, program, lines) => host.start(["sh", "-c", `yes "$0" | ${program} >/dev/null`, lines]);
const repairsOf = async (site) => (await site.get("/v1/events")).events.filter(({ type }) => type === "repair");

/** None of them takes the lab's traffic. */
const unusualRules = (priority) => `
  for family in -4 -6; do
    for selector in 'uidrange 5-6' 'ipproto tcp sport 7-9 dport 22' 'tun_id 7' 'tos 0x10' 'oif gone' 'iif gone'; do
      ip $family rule add priority ${priority} $selector lookup 300 suppress_ifgroup 4
    done
    ip $family rule add priority ${priority} fwmark 0x80000000 goto 40000
    ip $family rule add priority ${priority} nop
    ip $family rule add priority ${priority} iif $(printf 'caf\\351') prohibit protocol 200
  done
  ip rule add priority ${priority} from 192.0.2.200 realms 3/4 lookup 4000000000`;

const otherObjects = `
  ip neighbour add 192.0.2.201 lladdr 02:00:00:00:00:01 dev net1 nud permanent
  ip neighbour add 192.0.2.202 dev net1 nud incomplete
  ip neighbour add proxy 2001:db8::202 dev net2
  ip link add other0 type veth peer name other1
  tc qdisc add dev other0 root handle 1002: stab overhead 20 linklayer atm htb default 7
  tc class add dev other0 parent 1002: classid 1002:7 htb rate 40gbit
  tc qdisc add dev other0 parent 1002:7 pfifo_head_drop
  tc filter add dev other0 parent 1002: u32 match ip dport 22 0xffff flowid 1002:7
  nft 'table ip slicegate { chain steer { counter; }; }
    table inet other { flags dormant; map ways { type mark : verdict; }; chain steer { meta mark vmap @ways; }; }'`;

/** With the first WAN's mark, so that its failure makes the daemon read and delete them. */
const unusualConnections = (site) =>
  [
    "-p gre --srckey 1 --dstkey 2",
    "-p icmp --icmp-type 13 --icmp-code 0 --icmp-id 1",
    "-p 253",
    "-p udp --sport 1 --dport 2 --zone 9000",
    "-p udp --sport 3 --dport 4 --orig-zone 9001",
    "-p udp --sport 5 --dport 6 --reply-zone 9002",
  ].map((entry) => site.pod.run("sh", "-c", `conntrack -I -s 192.0.2.200 -d 198.51.100.200 -t 600 -m 0x100 ${entry}`));

test("unusual rules, neighbours, queues, tables and connections stop no start, pass or failover", async (t) => {
  const prepare = ({ site }) => site.pod.run("sh", "-ec", unusualRules(100) + otherObjects);
  const { site, wansOf, untilWans } = await routingSite(t, { prepare });
  // These come as events.
  await site.pod.run("sh", "-ec", unusualRules(101));
  await Promise.all(unusualConnections(site));
  await afterPass(site);
  t.deepEqual(await wansOf([{}]), ["net1"]);
  t.deepEqual(outcomes((await doctor(t, site, daemonFlags(site))).faults), []);

  const strangers = () => site.pod.run("conntrack", "-L", "-s", "192.0.2.200");
  t.is((await strangers()).trim().split("\n").length, 6);
  await site.wan("net1").dropSilently();
  await untilWans("offline,online");
  t.deepEqual(await wansOf([{}]), ["net2"]);
  await until("the first WAN's connections to be flushed", async () => (await strangers()) === "");
  t.false(codes(await site.status()).includes("kernel-refused"));
  t.deepEqual([await repairsOf(site), site.daemon.stderr], [[], ""]);
});

test("a flood of other programs' nftables transactions fails no pass, and causes no repair", async (t) => {
  const prepare = async ({ site }) => {
    const file = join(site.folder, "other.nft");
    writeFileSync(file, `table inet other {\n${many(3000, (index) => `chain c${index} { }`).join("\n")}\n}\n`);
    await site.pod.run("nft", "--file", file);
  };
  const { site, wansOf } = await routingSite(t, { prepare });
  const fresh = await settledSnapshot(site);
  const rival = repeat(site.pod, "nft --interactive", "add table ip restless\ndelete table ip restless");
  for (let round = 0; round < 10; round++) t.true((await site.get("/v1/plan")).inSync);
  await afterPass(site);
  t.deepEqual([codes(await site.status()), await repairsOf(site), rival.stderr], [[], [], ""]);
  t.deepEqual(await wansOf([{}]), ["net1"]);
  rival.killWithChildren();
  t.deepEqual(await differencesFrom(fresh, site.pod, { deadlineMs: 1 }), []);
});

test("a rule is listed twice only if the kernel has it twice, however other programs' rules move it", async (t) => {
  const host = await newLab(t).host("host");
  await host.ip(...many(600, (index) => `rule add priority ${21000 + index} lookup 300 protocol 83`));
  const doubles = (...words) => host.run(process.execPath, "--import=tsx", "test/support/list-rules.ts", ...words);
  const rival = repeat(host, "ip -batch -", "rule add priority 100 lookup 301\nrule delete priority 100");
  t.deepEqual([await doubles(), rival.stderr], ["0\n", ""]);
  rival.killWithChildren();
  await rival.ended;
  t.is(await doubles("double"), "1\n");
});

test("what cannot be deleted alone from the daemon's table and queues does not stand in its way", async (t) => {
  const { site, wansOf } = await routingSite(t);
  const fresh = await settledSnapshot(site);
  const named = (name) =>
    `nft --json '${JSON.stringify({ nftables: [{ add: { chain: { family: "inet", table: "slicegate", name } } }] })}'`;
  const strays = [
    "nft 'table inet slicegate { chain stray { }; map ways { type mark : verdict; elements = { 7 : jump stray }; }; }'",
    named("drop"),
    named("two words"),
    `tc class add dev net1 parent 5347:1 classid 5347:99 htb rate 1mbit quantum 1514
      tc filter add dev net1 parent 5347: u32 match ip dport 22 0xffff flowid 5347:99`,
    "tc qdisc delete dev net1 parent 5347:2; tc qdisc add dev net1 parent 5347:2 handle 1002: pfifo",
  ];
  for (const command of strays) {
    // The daemon is held, so that it meets the whole of each.
    site.daemon.signal("SIGSTOP");
    await site.pod.run("sh", "-ec", command);
    site.daemon.signal("SIGCONT");
    t.deepEqual(await differencesFrom(fresh, site.pod, { deadlineMs: 15_000 }), [], command);
  }
  t.deepEqual(await wansOf([{}]), ["net1"]);
  await site.until("no change is refused", (status) => !codes(status).includes("kernel-refused"));
});

test("a set that a newer nft has made stops no start, edit, failover or cleanup", async (t) => {
  const prepare = async ({ site }) => {
    await site.pod.nft("add table inet other");
    await site.pod.run(process.execPath, "--import=tsx", "test/support/newer-set.ts");
  };
  const mwan3 = `${uciInterface("net2")}config member m\n option interface net2\nconfig policy p\n list use_member m
    config rule r\n option sticky 1\n option use_policy p`;
  const { site, apply, wansOf, untilWans } = await routingSite(t, { prepare, mwan3 });
  t.deepEqual(await wansOf([{}]), ["net2"]);
  await apply({ mwan3: uciInterface("net2") });
  t.deepEqual(await wansOf([{}]), ["net1"]);
  await site.wan("net1").loseCarrier();
  await untilWans("offline,online");
  t.deepEqual(await wansOf([{}]), ["net2"]);
  t.false(codes(await site.status()).includes("kernel-refused"));
  await site.daemon.stop();
  await site.cli("cleanup", "--state-dir", site.files.state).succeeds();
  await t.throwsAsync(site.pod.run("nft", "list table inet slicegate"), { message: /No such file/ });
});
