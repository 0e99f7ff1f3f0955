// Ceilings over several WANs, and the fast lane of classes, by the rates and delays on the wire.
import { Capture, median, wireRateKbps } from "../../../deploy/lab/capture.ts";
import { saturateKbps } from "../../../deploy/lab/traffic.ts";
import { buildChain, gatewayTo } from "../../support/chain.ts";
import { setMultipath, untilShared } from "../../support/classes.ts";
import { flood } from "../../support/flows.ts";
import { afterPass, codes, engine, hasProblem, newLab, setQos, twoSites } from "../../support/lab.ts";
import { addSettings, untilCarriedBy } from "../../support/paths.ts";
import test from "../../support/serial.ts";
import { near, qosFlags, roundTripsMs } from "../../support/slices.ts";

/**
 * What the site sends by each of its WANs while `load` runs, and by all together. A rate is a median over time, so the
 * WANs' rates do not add up to the total while their shares shift.
 */
async function ratesByWan({ uplinks }, load) {
  const captures = await Promise.all(
    uplinks.map(({ internet, providerDevice, address }) =>
      Capture.start(internet, providerDevice, `src ${address} and udp`, 64),
    ),
  );
  await load();
  const packets = await Promise.all(captures.map((capture) => capture.stop()));
  const all = packets.flat().sort((one, other) => one.timeMs - other.timeMs);
  return { rates: packets.map(wireRateKbps), total: wireRateKbps(all) };
}

/** The median round trip of pings in the class `calls`, and of others, while 16 streams fill the slice. */
async function delaysUnderLoad(from, to) {
  const load = saturateKbps(from.app.host, to.app, 4, { streams: 16 });
  await from.until("its queue is full", ({ queues }) => queues.some((one) => one.class === "bulk" && one.backlogBytes));
  const times = await Promise.all(["0x88", "0"].map((tos) => roundTripsMs(from.app.host, to.app.address, 100, tos)));
  await load;
  return times.map(median);
}

const calls = [{ name: "calls", dscp: "AF41", fastLane: true }];

function passesTheQueue(t, [fastMs, bulkMs]) {
  t.log(`${fastMs} ms in the fast lane, and ${bulkMs} ms beside it`);
  t.true(fastMs < bulkMs / 2);
}

test("a balanced slice gets its ceiling once in each direction, and keeps its fast lane", async (t) => {
  const { alpha, bravo } = await twoSites(t, qosFlags(8000, 0));
  await setMultipath([alpha, bravo], { multipath: "balance", classes: calls });
  await untilShared([alpha, bravo], "0:50,1:50");
  for (const [from, to] of [
    [bravo, alpha],
    [alpha, bravo],
  ]) {
    const { rates, total } = await ratesByWan(from, () => saturateKbps(from.app.host, to.app, 4, { streams: 24 }));
    t.true(Math.min(...rates) > 200, rates.join());
    near(t, total, 8000);
  }
  passesTheQueue(t, await delaysUnderLoad(bravo, alpha));
});

test("with no ceiling, a class passes the queue at the rate of the WAN that its path is on", async (t) => {
  const { alpha, bravo } = await twoSites(t);
  addSettings(bravo, ({ wans }) => ([wans.net1.uploadKbps, wans.net2.uploadKbps] = [10_000, 4000]));
  await setMultipath([alpha, bravo], { classes: calls });
  await untilCarriedBy(bravo, "net1");
  passesTheQueue(t, await delaysUnderLoad(bravo, alpha));
  await bravo.wan("net1").loseCarrier();
  await bravo.until(
    "path 0 is shaped for net2",
    ({ queues, gateways: [{ paths }] }) =>
      paths[0].active && queues.some(({ device, ceilingKbps }) => device === paths[0].device && ceilingKbps === 3880),
  );
  passesTheQueue(t, await delaysUnderLoad(bravo, alpha));
  addSettings(bravo, ({ wans }) => delete wans.net2.uploadKbps);
  await afterPass(bravo);
  t.is(hasProblem("rule-ineffective")(await bravo.status()), engine !== "builtin");
});

test("gateways on different WANs share their slice's ceiling, also after its IFB is deleted", async (t) => {
  const { internet, sites, cloud, east, west } = await buildChain(newLab(t));
  setQos(west, { bandwidthCeilingKbps: 6000, bandwidthGuaranteedKbps: 0 });
  const rule = `ip saddr ${west.wan("net1").address} ip daddr { ${east.uplinks.map(({ address }) => address).join()} } drop`;
  await internet.nft(`table inet apart { chain passing { type filter hook forward priority 0; ${rule}; }; }`);
  for (const site of sites) await site.start();
  const wanTo = (status, peer) =>
    gatewayTo(status, peer).paths.find(({ active, state }) => active && state === "up")?.wan;
  await west.until(
    "its gateways are apart",
    (status) => wanTo(status, cloud) === "net1" && wanTo(status, east) === "net2",
  );
  await west.pod.ip("link delete slgup0");
  await afterPass(west);
  const load = () => Promise.all([cloud, east].map(({ app }) => saturateKbps(west.app.host, app, 4)));
  const { rates, total } = await ratesByWan(west, load);
  t.true(Math.min(...rates) > 200, rates.join());
  near(t, total, 6000);
  const { queues, slices } = await west.status();
  const shared = queues.find(({ device }) => device === "slgup0");
  t.true(shared.sentBytes > 2_000_000);
  t.true(shared.drops > 0 || engine === "builtin", "which drops in its own queue");
  t.true(slices[0].dropPercent > 0);
  await west.daemon.stop();
  await west.cli("cleanup", "--state-dir", west.files.state).succeeds();
  t.notRegex(await west.pod.run("sh", "-c", "ip link; nft list tables"), /slgup|slicegate/);
});

test("copies count against the ceiling, and an engine that makes none says so", async (t) => {
  const { alpha, bravo } = await twoSites(t, qosFlags(8000, 0));
  await setMultipath([alpha, bravo], { multipath: "duplicate" });
  const expected = engine === "builtin" ? "duplicate" : "failover";
  const status = await bravo.until(`it uses ${expected}`, ({ gateways }) => gateways[0].multipath === expected);
  t.deepEqual(codes(status), engine === "builtin" ? [] : ["multipath-unavailable"]);
  const { rates, total } = await ratesByWan(bravo, () =>
    flood(bravo.app.host, alpha.app, { seconds: 4, kbps: 10_000, bytes: 1200 }),
  );
  t.is(Math.min(...rates) > 1000, engine === "builtin", rates.join());
  near(t, total, 8000);
});
