// Balance and classes on the wire, in both directions. test/simulator has the decisions' other cases.
import { Capture } from "../../deploy/lab/capture.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { transfersWhole } from "../../deploy/lab/traffic.ts";
import { flowsByPath, manyFlows, setMultipath, totalLost, untilShared } from "../support/classes.ts";
import { afterPass, codes, hasProblem, stoppedSites } from "../support/lab.ts";
import { addSettings, pathsOf, untilSettled } from "../support/paths.ts";
import test from "../support/serial.ts";

/** Two sites whose paths take 10 and 60 ms. */
async function unequalSites(t, prepare) {
  const { alpha, bravo } = await stoppedSites(t);
  await Promise.all([bravo.wan("net1").delay(10), bravo.wan("net2").delay(60)]);
  for (const site of [alpha, bravo]) addSettings(site, { paths: { returnAfterMs: 100 } });
  await prepare({ alpha, bravo });
  await startSites(alpha, bravo);
  return { alpha, bravo, sites: [alpha, bravo] };
}

async function flowsTo(server, client, port, options) {
  return { ...(await manyFlows(client.app.host, server.app, port, options)), client };
}

function explain(site, query) {
  return site.get(`/v1/explain?${new URLSearchParams(query)}`);
}

test("balance spreads flows both ways, a cut moves only its path's, and edits lose nothing", async (t) => {
  const { alpha, bravo, sites } = await unequalSites(t, () => undefined);
  const flows = await flowsTo(alpha, bravo, 7001);
  const seen = () => Promise.all(sites.map((site) => flowsByPath(site, 7001, flows)));
  const counts = (bySite) => bySite.map((byPath) => byPath.map(({ length }) => length));
  t.deepEqual(counts(await seen()), [
    [32, 0],
    [32, 0],
  ]);

  await setMultipath(sites, { multipath: "balance" });
  await untilShared(sites, "0:50,1:50");
  const before = await seen();
  for (const [first, second] of counts(before)) t.true(first + second === 32 && first > 0 && second > 0);
  t.is(totalLost(await flows.stop()), 0);
  t.true(await transfersWhole(alpha.app.host, bravo.app, 200_000));
  t.like(await bravo.status(), {
    problems: [],
    gateways: [{ multipath: "balance", paths: [{ active: true }, { active: true }] }],
  });
  t.deepEqual(codes(await bravo.status()), []);
  t.like(await bravo.get("/v1/plan"), { inSync: true });
  t.regex(
    await bravo.cli("status").succeeds(),
    /red +\(other\) +balance .* alpha +balance on path 0 \(50 %\), 1 \(50 %\)/,
  );
  const { steps } = await explain(bravo, { source: bravo.app.address, destination: alpha.app.address });
  t.regex(steps.at(-1), /on path 0 \(50 % of flows\) or path 1 \(50 % of flows\)/);

  // The route leads into path 0, so only the map can take the flows off path 1.
  const throughCut = await flowsTo(alpha, bravo, 7001);
  // Path 1 is kept off net1. It would come up there as soon as net2 is offline, and take its share again.
  const { internet, address } = bravo.wan("net1");
  const rule = `ip saddr ${address} udp dport ${pathsOf(await bravo.status())[1].port} drop`;
  await internet.nft(`table ip wall { chain passing { type filter hook forward priority 0; ${rule}; }; }`);
  await bravo.wan("net2").dropSilently();
  await untilShared(sites, "0:100");
  await throughCut.sends();
  await bravo.wan("net2").restore();
  await internet.nft("delete table ip wall");
  const { lost, longestGapMs } = await throughCut.stop();
  const onSecond = new Set(before.flatMap(([, second]) => second));
  t.deepEqual(
    Object.keys(lost)
      .filter((port) => lost[port] > 0)
      .map(Number),
    [...onSecond].sort(),
  );
  t.true(longestGapMs < 2000, `${longestGapMs}`);

  // Another program's flush takes the map's elements and the tunnels' redirects along.
  await untilSettled(sites);
  await bravo.pod.nft("flush ruleset");
  await afterPass(bravo);
  await untilShared(sites, "0:50,1:50");
  const afterwards = await flowsTo(alpha, bravo, 7001);
  t.deepEqual(await flowsByPath(bravo, 7001, afterwards), before[1]);
  await setMultipath(sites, {});
  await afterwards.sends();
  t.is(totalLost(await afterwards.stop()), 0);
  t.notRegex(await bravo.pod.run("nft", "list", "ruleset"), /netdev|_classes|path_assignments/);
});

test("a class keeps off a metered WAN with its replies, and is dropped while no other is up", async (t) => {
  const { alpha, bravo, sites } = await unequalSites(t, async ({ alpha, bravo }) => {
    addSettings(bravo, ({ wans }) => (wans.net1.metered = true));
    const classes = [
      { name: "marked", dscp: ["AF41", "cs5"], onMetered: "never" },
      {
        name: "backups",
        protocol: "udp",
        destination: alpha.app.address,
        destinationPort: "870:879",
        onMetered: "never",
      },
    ];
    await setMultipath([alpha, bravo], { classes });
  });
  await untilShared(sites, "1:100", "backups");
  // Datagrams of this size are fragmented, and only the first fragment has the ports.
  const backups = await flowsTo(alpha, bravo, 873, { count: 1, bytes: 3000 });
  for (const site of sites) t.deepEqual(await flowsByPath(site, 873, backups), [[], [40_000]]);
  await backups.stop();
  for (const [port, tos, expected] of [
    [880, 0, [[40_000], []]],
    [881, 34 << 2, [[], [40_000]]],
  ]) {
    const flows = await flowsTo(alpha, bravo, port, { count: 1, tos });
    t.deepEqual(await flowsByPath(bravo, port, flows), expected);
    t.is(totalLost(await flows.stop()), 0);
  }

  // A path that is down would move to the metered WAN, and the class must not follow it there.
  const { internet, providerDevice, address } = bravo.wan("net1");
  const leaks = await Capture.start(internet, providerDevice, `src ${address} and len > 985 and len < 1015`);
  const refused = await flowsTo(alpha, bravo, 873, { count: 1, bytes: 900 });
  await bravo.wan("net2").loseCarrier();
  const { problems } = await bravo.until("both paths are on net1", (status) =>
    status.gateways[0].paths.every(({ wan, state }) => wan === "net1" && state === "up"),
  );
  await refused.sends();
  t.true(totalLost(await refused.stop()) > 0);
  t.deepEqual(leaks.packets, []);
  t.regex(problems.find(({ code }) => code === "metered-refused").message, /class marked and class backups/);
  await alpha.until("the peer's WAN is metered", hasProblem("metered-refused"));
  t.true((await bravo.status()).slices[0].meteredRefusedPackets > 0);
  const question = { source: bravo.app.address, destination: alpha.app.address, protocol: "udp" };
  t.like(await explain(bravo, { ...question, port: 873 }), { outcome: "dropped", class: "backups" });
  t.like(await explain(bravo, { ...question, dscp: "CS5" }), { outcome: "dropped", class: "marked" });
  t.like(await explain(bravo, question), { outcome: "slice", class: undefined });

  // The same capture does see traffic in no class.
  const others = await flowsTo(alpha, bravo, 880, { count: 1, bytes: 900 });
  t.is(totalLost(await others.stop()), 0);
  t.true((await leaks.stop()).length > 0);
});
