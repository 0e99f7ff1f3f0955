import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { pings, untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { flood } from "../support/flows.ts";
import { afterPass, codes, hasProblem, stoppedSites } from "../support/lab.ts";
import { callAll, openFlow, serveMirror } from "../support/multi-wan.ts";
import { addSettings, pathsOf, untilCarriedBy, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";
import { ownWallClock } from "../support/wall-clock.ts";

const usedBytes = ({ wans: [{ usage }] }) => usage.receivedBytes + usage.sentBytes;
const isOver = ({ wans }) => wans[0].usage.budget.state === "over";

test("a WAN is counted, warns, is closed past its budget to all but the tunnels, and opens again", async (t) => {
  const { internet, alpha, bravo } = await stoppedSites(t);
  const lte = bravo.wan("net1");
  const setBudget = (monthlyMegabytes) =>
    addSettings(bravo, ({ wans }) => {
      // The month starts far from today, so that it does not end during the test.
      const monthStartDay = ((new Date().getUTCDate() + 13) % 28) + 1;
      Object.assign(wans.net1, { monthlyMegabytes, monthlyWarnPercent: 25, monthStartDay });
    });
  const megabyte = (from, to) => flood(from, to, { seconds: 0.4, kbps: 20_000, bytes: 1200 });
  const deviceBytes = async () => {
    const [{ stats64 }] = JSON.parse(await bravo.pod.run("ip", "-json", "-stats", "link", "show", "net1"));
    return stats64.rx.bytes + stats64.tx.bytes;
  };
  const seenFrom = async (host, call = {}) => (await callAll(host, [call]))[0];
  const hasFilter = async () => (await bravo.pod.run("nft", "list", "ruleset")).includes("budget");
  const explained = async (source) =>
    (await bravo.get(`/v1/explain?source=${source}&destination=${beacon.ipv4}`)).steps.join("\n");

  setBudget(4);
  await bravo.pod.ip(`route replace default via ${lte.nextHop}`);
  const [clock] = await Promise.all([ownWallClock(bravo), serveMirror(internet, 80, 53)]);
  await alpha.start();
  await bravo.start([], clock.wrapper);
  await untilSettled([alpha, bravo]);

  // Both directions count, and so does what passes while the daemon is dead.
  const uncounted = (await deviceBytes()) - usedBytes(await bravo.status());
  await megabyte(bravo.lan.host, { address: beacon.ipv4 });
  await bravo.daemon.stop("SIGKILL");
  await megabyte(internet, lte);
  await bravo.start([], clock.wrapper);
  const near = await bravo.until("it warns", hasProblem("wan-near-budget"));
  t.true(Math.abs((await deviceBytes()) - uncounted - usedBytes(near)) < 100_000);
  await bravo.daemon.prints(/wan-near-budget/);
  t.false(await hasFilter());
  await Promise.all([alpha, bravo].map((site) => untilCarriedBy(site, "net1")));
  const flows = await Promise.all([bravo.lan.host, bravo.pod].map((host) => openFlow(host, 80)));
  t.deepEqual([flows[0].seenAs, flows[1].seenAs], [lte.address, lte.address]);
  t.true(await pings(internet, lte.address));

  // Nothing asks the daemon meanwhile, so its own readings must find the end of the budget.
  await flood(bravo.lan.host, { address: beacon.ipv4 }, { seconds: 1.5, kbps: 20_000, bytes: 1200 });
  await Promise.all(flows.map((flow) => flow.broken()));
  await Promise.all([alpha, bravo].map((site) => untilCarriedBy(site, "net2")));
  await afterPass(bravo);
  t.deepEqual(
    codes(await bravo.status()).filter((code) => code.includes("budget")),
    ["wan-over-budget"],
  );
  t.like(pathsOf(await alpha.status()), [{ overBudget: true, state: "up" }, { overBudget: false }]);
  t.true((await bravo.get("/v1/plan")).inSync);
  t.regex(await explained(bravo.lan.address), /net1 is not used: it has used up its monthlyMegabytes/);
  const table = bravo.cli("status");
  await table.ended;
  t.regex(table.stdout, /net1 .* 4\.0 MB +1\d\d %, over budget/);

  const sent = await Capture.start(internet, lte.providerDevice, `src ${lte.address}`);
  const other = bravo.wan("net2").address;
  t.deepEqual([await seenFrom(bravo.lan.host), await seenFrom(bravo.pod)], [other, other]);
  t.is(await seenFrom(bravo.pod, { from: lte.address }), "ECONNREFUSED");
  t.false(await pings(internet, lte.address, "-I", beacon.ipv4));
  t.true(await pings(bravo.lan.host, lte.nextHop), "the modem can still be reached");
  t.is(await seenFrom(bravo.pod, { from: lte.address, port: 53, udp: true }), lte.address);
  t.false((await sent.stop()).some(({ bytes }) => bytes[9] === 6));

  // With the other WAN gone, the tunnels and the probes go on by this one, and nothing else does.
  await bravo.wan("net2").loseCarrier();
  const probes = await Capture.start(
    internet,
    lte.providerDevice,
    `icmp and src ${lte.address} and dst ${beacon.ipv4}`,
  );
  await untilCarriedBy(bravo, "net1");
  await alpha.until("it says why little passes", hasProblem("gateway-over-budget"));
  await until("the WAN's own probes", () => probes.packets.length > 0);
  await afterPass(bravo);
  t.deepEqual([await seenFrom(bravo.lan.host), await seenFrom(bravo.pod)], ["ENETUNREACH", "ECONNREFUSED"]);
  t.regex(await explained(lte.address), /net1 has used up wans.net1.monthlyMegabytes, so it is refused/);

  setBudget(1000);
  await untilPings(bravo.lan.host, beacon.ipv4);
  await untilPings(bravo.app.host, alpha.app.address);
  t.false(await hasFilter());
  setBudget(4);
  await bravo.until("it is over its budget again", isOver);
  clock.set(-400 * 86_400);
  t.true(isOver(await bravo.status()), "a clock that falls back opens nothing");
  clock.set(31 * 86_400);
  t.true(usedBytes(await bravo.status()) < 100_000);
  await untilPings(bravo.pod, beacon.ipv4);
});
