import { beacon } from "../../deploy/lab/internet.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { saturateKbps } from "../../deploy/lab/traffic.ts";
import { blastKbps, flood, udpFlow } from "../support/flows.ts";
import { afterPass, codes, engine, hasProblem, setQos, stoppedSites, twoSites } from "../support/lab.ts";
import { addSettings, untilCarriedBy } from "../support/paths.ts";
import test from "../support/serial.ts";
import { addSlice, near, qosFlags, wireRatesKbps } from "../support/slices.ts";

function setUploads(site, kbps) {
  addSettings(site, ({ wans }) => Object.keys(kbps).forEach((device) => (wans[device].uploadKbps = kbps[device])));
}

test("three slices and other traffic share an uplink by guarantee and priority, and an idle slice lends", async (t) => {
  const { lab, internet, alpha, bravo } = await stoppedSites(t, ["--port", "31010", ...qosFlags(30_000, 2000, 1)]);
  const apps = {
    red: [alpha.app, bravo.app],
    green: await addSlice(lab, [alpha, bravo], "green", 2, qosFlags(30_000, 3000, 2)),
    blue: await addSlice(lab, [alpha, bravo], "blue", 3, qosFlags(30_000, 4500, 3)),
    other: [{ host: internet, address: beacon.ipv4 }, bravo.lan],
  };
  const kinds = {
    red: "udp port 31010 or 31011",
    green: "udp port 31020 or 31021",
    blue: "udp port 31030 or 31031",
    other: "tcp",
  };
  setUploads(bravo, { net1: 10_000, net2: 5000 });
  await startSites(alpha, bravo);
  const measure = async (wan, ...names) => {
    const load = () => Promise.all(names.map((name) => saturateKbps(apps[name][1].host, apps[name][0], 4)));
    return wireRatesKbps(
      bravo.wan(wan),
      names.map((name) => `(${kinds[name]})`),
      load,
    );
  };

  // All of the uplink is promised: 9.5 Mbit/s to the slices, and the rest to other traffic and probes.
  const promised = await measure("net1", "red", "green", "blue", "other");
  t.true(promised[0] > 0.95 * 2000, `red got ${promised[0]}`);
  near(t, promised[1], 3000);
  near(t, promised[2], 4500);
  t.true(promised[3] > 200, `other traffic got ${promised[3]}`);
  const { queues, slices } = await bravo.status();
  const blue = queues.find((queue) => queue.device === "net1" && queue.slice === "blue");
  t.like(blue, { class: "slice", rateKbps: 4500, ceilingKbps: 10_000 });
  t.true(blue.sentBytes > 1_500_000);
  t.true(blue.drops > 0 || engine === "builtin", "which drops in its own queue");
  t.true(slices.find(({ name }) => name === "blue").dropPercent > 0);
  t.regex(await bravo.cli("status").succeeds(), /net1 +slice blue +4\.5 Mbit\/s +10 Mbit\/s +\d/);

  // Red's queue is sized for its guarantee. TCP alone lets it run dry on a jittery machine, and red then rightly lends.
  const [[red, green]] = await Promise.all([
    measure("net1", "red", "green", "other"),
    flood(bravo.app.host, alpha.app, { seconds: 5, kbps: 10_000, bytes: 1200 }),
  ]);
  near(t, green, 3000);
  near(t, red, 10_000 - 3000 - 400);

  await bravo.wan("net1").loseCarrier();
  const { problems } = await bravo.until("all have left net1", ({ gateways }) =>
    gateways.every(({ paths }) => paths.every(({ wan, state }) => wan === "net2" && state === "up")),
  );
  t.regex(
    problems.find(({ code }) => code === "guarantees-scaled").message,
    /9500 kbit\/s and net2 has 4750 to give, so each gets 50 %/,
  );
  const scaled = await measure("net2", "red", "green", "blue", "other");
  near(t, scaled[1], 1500);
  near(t, scaled[2], 2250);
});

test("a flood of EF does not starve the bulk lane, and the status shows both lanes' queues", async (t) => {
  const { alpha, bravo } = await twoSites(t, qosFlags(10_000, 0));
  const [fastKbps, bulkKbps, { queues }] = await Promise.all([
    blastKbps(bravo.app.host, alpha.app, { seconds: 4, kbps: 20_000, tos: 0xb8 }),
    saturateKbps(bravo.app.host, alpha.app, 4),
    bravo.until(
      "packets wait in both lanes",
      (status) =>
        status.queues.filter(({ gateway, backlogBytes, drops }) => gateway && backlogBytes && drops).length === 2,
    ),
  ]);
  t.true(bulkKbps > 5500 && fastKbps > 2500, `the bulk lane carried ${bulkKbps} and the fast lane ${fastKbps} kbit/s`);
  t.like(
    queues.filter(({ device }) => device === "slg1"),
    [
      { class: "fast", slice: "red", gateway: "red-bravo-alpha", rateKbps: 3000, ceilingKbps: 10_000 },
      { class: "bulk", rateKbps: 7000, ceilingKbps: 10_000 },
    ],
  );
});

test("edits of both tiers lose no packet, and an uplink with no rate keeps the ceiling and says what it lacks", async (t) => {
  const { alpha, bravo } = await twoSites(t, qosFlags(20_000, 10_000));
  await untilCarriedBy(bravo, "net1");
  const flow = await udpFlow(bravo.app.host, alpha.app);
  for (const [ceiling, guarantee, priority, uploadKbps] of [
    [5000, 1000, 3, 100_000],
    [50_000, 30_000, 0, 40_000],
    [8000, 4000, 1, 9000],
  ]) {
    setQos(bravo, { bandwidthCeilingKbps: ceiling, bandwidthGuaranteedKbps: guarantee, priority });
    setUploads(bravo, { net1: uploadKbps });
    await bravo.until("both tiers have it", ({ queues }) =>
      ["slice", "bulk"].every((kind) =>
        queues.some(
          (queue) =>
            queue.class === kind && (kind === "slice" ? queue.rateKbps === guarantee : queue.ceilingKbps === ceiling),
        ),
      ),
    );
    await flow.flows();
  }
  setUploads(bravo, { net1: undefined });
  t.deepEqual(codes(await bravo.until("guarantees need the rate", hasProblem("guarantee-needs-upload"))), [
    "guarantee-needs-upload",
  ]);
  await afterPass(bravo);
  t.like(await flow.stop(), { lost: 0 });
  near(t, (await wireRatesKbps(bravo.wan("net1"), ["udp"], () => saturateKbps(bravo.app.host, alpha.app, 3)))[0], 8000);
});
