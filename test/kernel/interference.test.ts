// What other programs do to the kernel while the daemon runs. test/bench/recovery.ts times the same.
import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { churnRoutes, damages, sendMarked, shaped } from "../support/faults.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { differencesFrom, settledSnapshot } from "../support/kernel-state.ts";
import { afterPass, codes, hasProblem, oneSite, twoSites } from "../support/lab.ts";
import test, { testOnce } from "../support/serial.ts";
import { markerFlags, watchDevice, watchForClearText } from "../support/wire.ts";

/** Sooner than the pass that runs each 30 s whatever happens, so it is the kernel's report that was acted on. */
const deadlineMs = 15_000;

async function repairsOf(site) {
  return (await site.get("/v1/events")).events.filter(({ type }) => type === "repair");
}

async function startedSite(t) {
  const made = await oneSite(t);
  await made.site.start();
  await afterPass(made.site);
  return { ...made, fresh: await settledSnapshot(made.site) };
}

test("each kind of damage is repaired and told as an event, and nothing leaks meanwhile", async (t) => {
  const { alpha, bravo } = await twoSites(t, shaped);
  const fresh = await settledSnapshot(bravo);
  const watch = await watchForClearText(bravo);
  const flow = await tcpFlow(bravo.app.host, alpha.app);
  sendMarked(bravo, alpha);
  t.deepEqual(await repairsOf(bravo), []);
  for (const [name, [command, told]] of Object.entries(damages)) {
    const { length } = await repairsOf(bravo);
    await bravo.pod.run("sh", "-c", command);
    const isTold = async () => (await repairsOf(bravo)).slice(length).some(({ message }) => told.test(message));
    await until(`the repair of the ${name}`, isTold, deadlineMs);
    t.deepEqual(await differencesFrom(fresh, bravo.pod, { anyPath: true }), [], name);
    await flow.flows();
  }
  t.like(await flow.stop(), { whole: true });
  t.deepEqual(await watch.finish(), []);
  t.deepEqual(await differencesFrom(fresh, bravo.pod), []);

  // The daemon is held, so that the time without a ruleset is long enough to try every way out of the slice.
  bravo.daemon.signal("SIGSTOP");
  await bravo.pod.nft("flush ruleset");
  const watches = [
    await watchForClearText(bravo),
    await watchDevice(bravo.lan.host, "eth0", bravo.addresses.lan, `src ${bravo.app.address}`),
  ];
  const others = [beacon.ipv4, bravo.lan.address, bravo.node.address];
  await Promise.all(others.map((address) => pings(bravo.app.host, address, ...markerFlags)));
  t.deepEqual((await Promise.all(watches.map((one) => one.finish()))).flat(), []);
  bravo.daemon.signal("SIGCONT");
  t.true(await untilPings(bravo.app.host, beacon.ipv4));
});

testOnce(
  "a flow that begins while another ruleset stands in place of ours is masqueraded after the repair",
  async (t) => {
    const { internet, site, fresh } = await startedSite(t);
    site.daemon.signal("SIGSTOP");
    await site.pod.nft(
      "flush ruleset",
      "table inet other { chain out { type nat hook postrouting priority 100; oifname docker0 masquerade; }; }",
    );
    const astray = await Capture.start(site.node.host, "eth0", "udp port 7300");
    const starting = udpFlow(site.lan.host, { host: internet, address: beacon.ipv4, port: 7300 });
    await until("the flow to be tracked with no NAT", () => astray.packets.length > 0);
    site.daemon.signal("SIGCONT");
    await (await starting).stop();
    t.deepEqual(await differencesFrom(fresh, site.pod), []);
    t.regex(await site.pod.run("nft", "list", "tables"), /inet other/);
  },
);

testOnce("routes that went with an address return with no repair event, and later damage gets one", async (t) => {
  const { site, fresh } = await startedSite(t);
  // The daemon is held, so that it never reads the network without the address.
  site.daemon.signal("SIGSTOP");
  await site.pod.ip(...["delete", "add"].map((verb) => `address ${verb} ${site.wan("net1").address}/29 dev net1`));
  t.notRegex(await site.pod.run("ip", "route", "show", "table", "21001"), /dev net1/);
  site.daemon.signal("SIGCONT");
  t.deepEqual(await differencesFrom(fresh, site.pod), []);
  await afterPass(site);
  t.deepEqual(await repairsOf(site), []);

  await site.pod.ip("route delete unreachable default table 21002");
  await until("the repair", async () => (await repairsOf(site)).length > 0, deadlineMs);
});

testOnce(
  "a program that keeps undoing the work gets a growing back-off and a problem, and other repairs do not wait",
  async (t) => {
    const { internet, site, fresh } = await startedSite(t);
    const flow = await udpFlow(site.lan.host, { host: internet, address: beacon.ipv4 });
    const undo = "while :; do tc qdisc delete dev net2 root 2>/dev/null; sleep 0.01; done";
    const rival = site.pod.start(["sh", "-c", undo]);
    const { problems } = await site.until("it is contested", hasProblem("kernel-contested"));
    // The rival can also strike in the middle of a repair, which is a problem of its own.
    t.like(
      problems.filter(({ code }) => code !== "kernel-refused"),
      [{ object: "Kernel/queue", severity: "error" }],
    );

    // Busy cores can only lengthen a wait. Without the back-off, these repairs would be some 60 ms apart.
    const timesMs = async () => (await repairsOf(site)).map(({ time }) => Date.parse(time));
    const gapsMs = async () =>
      (await timesMs()).flatMap((timeMs, index, all) => (index > 0 ? timeMs - all[index - 1] : []));
    await until("a wait of 1.6 s", async () => (await gapsMs()).at(-1) >= 1550);
    t.true((await gapsMs()).length < 20, `the gaps were ${(await gapsMs()).join()} ms`);

    await site.pod.ip("rule delete priority 21670 iif net2");
    await until(
      "the rule",
      async () => (await repairsOf(site)).some(({ message }) => /rule 21670/.test(message)),
      deadlineMs,
    );
    rival.killWithChildren();
    t.deepEqual(await differencesFrom(fresh, site.pod), []);
    t.like(await flow.stop(), { lost: 0 });
    await site.until("the conflict has ended", (status) => codes(status).length === 0);
  },
);

testOnce("other programs' routes, rules and tables start no pass, and do not hide damage or a failure", async (t) => {
  const { internet, site, fresh } = await startedSite(t);
  await until(
    "IPv6 autoconfiguration to end",
    async () => !(await site.pod.run("ip", "address")).includes("tentative"),
  );
  await afterPass(site);
  const flow = await udpFlow(site.lan.host, { host: internet, address: beacon.ipv4 });
  const passes = async () => (await site.status()).kernel.passes;
  const before = await passes();
  const churn = await churnRoutes(site);
  const own =
    "ip rule add priority 100 lookup 100; ip rule delete priority 100; nft add table other; nft delete table other";
  await site.pod.run("sh", "-ec", `for round in $(seq 20); do ${own}; sleep 0.05; done`);
  await until("the routes to have come and gone", () => churn.rounds() >= 2, 120_000);
  // The passes that need no cause, and those that the start had still left to do.
  t.true((await passes()) - before <= 5, `${(await passes()) - before} passes`);

  await site.pod.ip("route delete unreachable default table 21002");
  await until("the repair", async () => (await repairsOf(site)).length > 0, deadlineMs);
  await site.wan("net1").loseCarrier();
  await site.until("net2 is active", (status) => activeWan(status) === "net2");
  await flow.flows();
  await churn.stop();
  await site.wan("net1").restore();
  t.deepEqual(await differencesFrom(fresh, site.pod), []);
  t.is((await site.pod.run("ip", "route", "show", "root", "100.64.0.0/16")).split("\n").length, 10_001);
  t.is(site.daemon.stderr, "");
});
