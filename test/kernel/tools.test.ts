import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { activeWan } from "../../deploy/lab/site.ts";
import { Store } from "../../gateway/store/store.ts";
import { doctor, outcomes } from "../support/doctor.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { hasProblem, twoSites } from "../support/lab.ts";
import { addSettings, untilCarriedBy, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";
import { run, runJson } from "../support/tools.ts";

test("top names who uses a WAN, drain empties it with no loss at both ends, and doctor and speedtest work", async (t) => {
  const { internet, alpha, bravo } = await twoSites(t);
  await untilSettled([alpha, bravo]);
  const call = await udpFlow(bravo.app.host, { ...alpha.app, port: 5060 }, { intervalMs: 10, bytes: 972 });
  const download = await tcpFlow(bravo.lan.host, { host: internet, address: beacon.ipv4, port: 40_000 });

  const { links } = await runJson(bravo, "top");
  const [wan, , slice] = links;
  t.like(wan, { name: "net1", isPartial: false });
  const flowOf = ({ flows }, host) => flows.find((flow) => flow.host === host);
  t.like(flowOf(wan, bravo.lan.address), { remote: beacon.ipv4, protocol: "tcp", port: 40_000 });
  t.like(flowOf(wan, bravo.wan("net1").address), { remote: alpha.wan("net1").address, tunnelOf: "red" });
  t.like(slice, { name: "red", flows: [{ host: bravo.app.address, remote: alpha.app.address, port: 5060 }] });
  t.true(slice.hosts[0].sentKbps > 0 && slice.hosts[0].receivedKbps > 0);
  t.notRegex(await bravo.pod.run("nft", "list", "tables"), /flows/);
  t.false((await bravo.get("/v1/events")).events.some(({ type }) => type === "repair"));

  const waiting = bravo.cli("drain", "net1");
  await waiting.prints(new RegExp(`1 connection is still open: ${bravo.lan.address} to ${beacon.ipv4} port 40000`));
  t.is(activeWan(await bravo.status()), "net2");
  const query = `source=${bravo.lan.address}&destination=${beacon.ipv4}`;
  t.true((await bravo.get(`/v1/explain?${query}`)).steps.includes("net1 is not used: it is drained."));
  await download.flows();
  t.like(await download.stop(), { whole: true });
  t.regex(await waiting.succeeds(), /net1 is drained and empty/);
  t.like(await run(bravo, "drain", "net2"), { status: 1, stdout: "" });
  t.regex(new Store(bravo.files.state).copy["drains.json"], /net1/);

  t.is((await run(bravo, "drain", "net3")).stderr.split(".")[0], "slicegate: net3 is a LAN, not a WAN");
  const [[shop], [cloud]] = await Promise.all([alpha, bravo].map(async (site) => (await site.get("/v1/sites")).sites));
  t.like(shop, { onBackup: true, wans: [{ name: "net1", drained: true }] });
  t.false(cloud.onBackup);
  t.false(
    (await bravo.get("/v1/events")).events.some(({ type }) => type === "site"),
    "our drain is not the peer's",
  );
  const drained = await doctor(t, bravo);
  t.regex(drained.of("wan", "net1")[0].message, /^It is drained[;.]/);
  t.like(drained.of("problem", "Interface/net1")[0], {
    message: "WAN net1 is drained, and is used only if no other works.",
    remedy: 'When the work on that WAN is done, run "slicegate undrain net1".',
  });

  t.like(await runJson(alpha, "drain", "net1"), { empty: true });
  const uplinks = [alpha.wan("net1"), bravo.wan("net1"), bravo.wan("net2")];
  const captures = await Promise.all(
    uplinks.map(({ providerDevice }) => Capture.start(internet, providerDevice, "len > 1030 and len < 1090")),
  );
  await call.flows();
  const seen = await Promise.all(captures.map(async (capture) => (await capture.stop()).length > 0));
  t.deepEqual(seen, [false, false, true]);

  await Promise.all([alpha, bravo].map((site) => site.cli("undrain", "net1").succeeds()));
  await untilCarriedBy(bravo, "net1");
  t.false(hasProblem("wan-drained")(await bravo.status()));
  t.like(await call.stop(), { lost: 0 });

  t.deepEqual(outcomes((await doctor(t, bravo)).of("apps")), ["ok apps red"]);
  await bravo.app.host.ip("route del default");
  const [unrouted] = (await doctor(t, bravo)).of("apps");
  t.regex(unrouted.remedy, /ip route add 10\.1\.0\.0\/16 via 10\.1\.16\.1/);

  const speedtest = ["speedtest", "--peer", "alpha", "--seconds", "2", "--megabytes", "2"];
  t.regex((await run(bravo, ...speedtest)).stderr, /alpha allows no speed test.*slices\.red\.allowSpeedtest/);
  addSettings(alpha, (settings) => {
    settings.slices = { red: { allowSpeedtest: true } };
    settings.wans.net2.metered = true;
  });
  await alpha.until("it allows speed tests", ({ slices }) => slices[0].allowSpeedtest);
  await untilSettled([alpha, bravo]);
  const { paths, unusedWans } = await runJson(bravo, ...speedtest);
  t.deepEqual(unusedWans, []);
  t.like(paths, [
    { upload: { bytes: 2e6 }, download: { bytes: 2e6 } },
    { upload: undefined, skipped: "it is metered, and --metered was not given" },
  ]);
});
