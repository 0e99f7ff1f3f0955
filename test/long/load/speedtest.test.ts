import { slicegate } from "../../../deploy/lab/cli.ts";
import { startSites } from "../../../deploy/lab/topology.ts";
import { shellWord } from "../../../native/process/quoting.ts";
import { afterPass, setQos, stoppedSites } from "../../support/lab.ts";
import { addSettings, untilSettled, watchForFailovers } from "../../support/paths.ts";
import test from "../../support/serial.ts";
import { near } from "../../support/slices.ts";
import { run, runJson } from "../../support/tools.ts";

const speedtest = ["speedtest", "--peer", "alpha", "--seconds", "3"];

test("speedtest finds a line's rates behind seconds of buffer with no failover, and keeps to ceilings and budgets", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  const line = bravo.wan("net1");
  await line.delay(20);
  await line.queue("outbound", 4000, 3000);
  await line.queue("inbound", 12_000, 3000);
  // BBR would keep the queue short by itself. Every kernel allows Reno.
  for (const { pod } of [alpha, bravo]) await pod.run("sysctl", "-w", "net.ipv4.tcp_congestion_control=reno");
  addSettings(alpha, { slices: { red: { allowSpeedtest: true } } });
  addSettings(bravo, ({ wans }) => Object.assign(wans.net2, { metered: true, monthlyMegabytes: 30 }));
  await startSites(alpha, bravo);
  await untilSettled([alpha, bravo]);
  const failovers = await watchForFailovers(alpha, bravo);

  const { paths, suggestions } = await runJson(bravo, ...speedtest);
  t.log(paths[0]);
  t.like(paths, [
    { upload: { limit: "eitherLine", isDelayCapped: true }, download: { limit: "line", isDelayCapped: true } },
    { upload: undefined },
  ]);
  t.like(suggestions, [
    { wan: "net1", setting: "uploadKbps", needsFasterPeer: true },
    { wan: "net1", setting: "downloadKbps", needsFasterPeer: false },
  ]);
  near(t, suggestions[0].kbps, 0.95 * 4000);
  near(t, suggestions[1].kbps, 12_000);

  for (const site of [alpha, bravo]) setQos(site, { bandwidthCeilingKbps: 3000, bandwidthGuaranteedKbps: 0 });
  await Promise.all([alpha, bravo].map(afterPass));
  // `script` gives the command a terminal.
  const command = slicegate(...speedtest)
    .map(shellWord)
    .join(" ");
  const asked = await bravo.pod.start(["sh", "-c", 'echo y | script -qec "$0" /dev/null', command]).succeeds();
  t.log(asked);
  t.regex(asked, /Path 1 is metered here, and would carry up to 4\.2 MB/);
  t.is(asked.match(/load .*the ceiling/g).length, 4);
  t.notRegex(asked, /Suggested/);
  t.deepEqual(await failovers(), []);

  addSettings(bravo, ({ wans }) => Object.assign(wans.net2, { monthlyWarnPercent: 1 }));
  await afterPass(bravo);
  const running = bravo.cli(...speedtest, "--metered", "--seconds", "30");
  await running.prints(/Path 0: upload/);
  t.regex((await run(alpha, "speedtest", "--peer", "bravo")).stderr, /in another speed test/);
  await running.stop("SIGINT");
  t.regex(
    (await run(bravo, ...speedtest, "--metered", "--megabytes", "1", "--seconds", "2")).stdout,
    /Path 1 was skipped: its WAN is near its budget/,
  );
});
