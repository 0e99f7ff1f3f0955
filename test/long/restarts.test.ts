// The daemon, OpenVPN, the peer and a WAN's device go and come back. test/bench/recovery.ts times the same.
import { rmSync } from "node:fs";
import { join } from "node:path";
import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { startSites } from "../../deploy/lab/topology.ts";
import { pings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { endings, killOpenVpns, sendMarked, shaped } from "../support/faults.ts";
import { tcpFlow, udpFlow } from "../support/flows.ts";
import { differencesFrom, driftOf, settledSnapshot } from "../support/kernel-state.ts";
import { holdableNft } from "../support/holdable-nft.ts";
import { editResources, engine, oneSite, processesOfGateway, tunnelsOf, stoppedSites } from "../support/lab.ts";
import { addSettings, pathsOf } from "../support/paths.ts";
import test, { testOnce } from "../support/serial.ts";
import { watchForClearText } from "../support/wire.ts";

/** Slow WAN tracking, so that busy cores cannot cause a failover, which would rightly lose packets. */
async function patientSites(t) {
  const sites = await stoppedSites(t, shaped);
  for (const site of [sites.alpha, sites.bravo])
    addSettings(site, (settings) => {
      for (const { track } of Object.values(settings.wans)) track.timeoutMs = 3000;
      settings.paths = { returnAfterMs: 0 };
    });
  return sites;
}

/** Traffic from each LAN and through the slice, and a watch for clear text. `finish` tells how they fared. */
async function liveTraffic({ internet, alpha, bravo }) {
  const [slice, lans, watches] = await Promise.all([
    tcpFlow(bravo.app.host, alpha.app),
    Promise.all(
      [alpha, bravo].map(({ lan }) =>
        udpFlow(lan.host, { host: internet, address: beacon.ipv4 }, { intervalMs: 5, lingerMs: 1500 }),
      ),
    ),
    Promise.all([alpha, bravo].map(watchForClearText)),
  ]);
  sendMarked(alpha, bravo);
  sendMarked(bravo, alpha);
  return {
    async finish() {
      // Outages in a row add up in TCP's back-off, which may reach 120 s.
      await slice.flows(130_000);
      const [{ whole }, ...counts] = await Promise.all([slice, ...lans].map((flow) => flow.stop()));
      const leaked = (await Promise.all(watches.map((watch) => watch.finish()))).flat();
      return { whole, lost: counts.map(({ lost }) => lost), leaked };
    },
  };
}

const unharmed = { whole: true, lost: [0, 0], leaked: [] };

function untilSliceCarries({ alpha, bravo }) {
  return Promise.all([alpha.untilGatewaysUp(), bravo.untilGatewaysUp()]).then(() =>
    until("the slice to carry traffic", () => pings(bravo.app.host, alpha.app.address)),
  );
}

test("a daemon that ends in the middle of a pass loses no LAN packet, leaks nothing and leaves no orphan", async (t) => {
  const sites = await patientSites(t);
  const { alpha, bravo } = sites;
  const nfts = new Map([alpha, bravo].map((site) => [site, holdableNft(site)]));
  for (const [site, { wrapper }] of nfts) await site.start([], wrapper);
  await untilSliceCarries(sites);
  const traffic = await liveTraffic(sites);

  // New ports make new devices, rules, chains and queues, so each step of the pass has work.
  let port = 31_100;
  const movePorts = (...moved) => {
    for (const site of moved)
      editResources(site, "WorkerSliceGateway", ({ spec }) => {
        spec[site === alpha ? "localGatewayConfig" : "remoteGatewayConfig"].nodePorts = [port, port + 1];
      });
  };
  for (const [name, site, peer] of [
    ["kill -9", alpha, bravo],
    ["SIGTERM", bravo, alpha],
    ["kill -9 of all", bravo, alpha],
  ]) {
    const nft = nfts.get(site);
    port += 2;
    await nft.holdAfter(() => movePorts(site));
    const ending = endings[name](site.daemon);
    if (name === "SIGTERM") await site.daemon.prints(/stopping/);
    else await ending;
    nft.release();
    t.is(await ending, name === "SIGTERM" ? 0 : -1);
    await until(
      "OpenVPN to let go of its ports",
      async () => !/openvpn|slicegate-chann/.test(await site.pod.run("ss", "-uanp")),
    );
    movePorts(peer);
    await site.start([], nft.wrapper);
    await peer.until("it has the new ports", (status) => pathsOf(status)[0]?.port === port);
    await untilSliceCarries(sites);
  }
  t.deepEqual(await traffic.finish(), unharmed);
  for (const site of [bravo, alpha]) t.deepEqual(await driftOf(site, { anyPath: true }), []);
});

testOnce("a tunnel that is being removed is closed, though the routing rules go at that moment", async (t) => {
  const { alpha, bravo } = await stoppedSites(t);
  const nft = holdableNft(bravo, { afterCommit: true });
  await Promise.all([alpha.start(), bravo.start([], nft.wrapper)]);
  await bravo.untilGatewaysUp();
  const watch = await watchForClearText(bravo);
  const received = async () =>
    JSON.parse(await bravo.pod.run("ip", "-json", "-statistics", "link", "show", "type", "tun")).reduce(
      (sum, { stats64 }) => sum + (stats64?.rx.packets ?? 0),
      0,
    );

  await nft.holdAfter(() => rmSync(join(bravo.files.resources, "red.yaml")));
  await bravo.pod.ip("rule flush protocol 83");
  const before = await received();
  await until("the peer's probes to come out of the tunnels", async () => (await received()) >= before + 3);
  nft.release();
  t.deepEqual(await watch.finish(), []);
  await until(
    "nothing to be left of them",
    async () => !(await bravo.pod.run("nft", "list", "ruleset")).includes("slg"),
  );
});

testOnce("a long transaction takes effect whole, though the daemon is killed before nft has read it", async (t) => {
  const { site } = await oneSite(t);
  const nft = holdableNft(site);
  await site.start([], nft.wrapper);
  const rules = Array.from({ length: 4000 }, (_, index) => ({
    protocol: "tcp",
    destinationPort: 10_000 + index,
    policy: "spare",
  }));
  await nft.holdAfter(() => addSettings(site, { rules, policies: { spare: { members: [{ wan: "net2" }] } } }));
  await site.daemon.stop("SIGKILL");
  nft.release();
  await nft.ended();
  t.is((await site.pod.run("nft", "list", "ruleset")).match(/dport 1\d{4} /g)?.length, rules.length);
});

test("OpenVPN is killed ten times running at both ends, and then the server is away until its client has tried everything", async (t) => {
  const sites = await patientSites(t);
  const { internet, alpha, bravo } = sites;
  await startSites(alpha, bravo);
  const fresh = await Promise.all([alpha, bravo].map((site) => settledSnapshot(site)));
  const traffic = await liveTraffic(sites);
  const killTenTimes = async ({ daemon }) => {
    const killed = new Set();
    for (let count = 0; count < 10; count++) await killOpenVpns(daemon, killed);
  };
  await Promise.all([alpha, bravo].map(killTenTimes));
  await untilSliceCarries(sites);
  const delaysMs = [...alpha.daemon.output.matchAll(/"delayMs":(\d+)/g)].map(([, delayMs]) => Number(delayMs));
  t.deepEqual([Math.min(...delaysMs), Math.max(...delaysMs)], engine === "builtin" ? [10, 100] : [100, 1000]);
  // The built-in engine's one process may be killed before its second path has been opened again.
  t.true(delaysMs.length >= 10 * processesOfGateway && delaysMs.length <= 20, `${delaysMs.length} restarts`);

  const [{ port }] = pathsOf(await alpha.status());
  await endings["kill -9 of all"](alpha.daemon);
  const captures = await Promise.all(
    bravo.uplinks.map(({ providerDevice }) => Capture.start(internet, providerDevice, `udp dst port ${port}`, 64)),
  );
  const waysTried = () =>
    new Set(captures.flatMap(({ packets }) => packets.map(({ source, destination }) => `${source} ${destination}`)));
  await until("each WAN to have been tried with each address", () => waysTried().size === 4);
  await alpha.start();
  await untilSliceCarries(sites);

  t.deepEqual(await traffic.finish(), unharmed);
  for (const [index, site] of [alpha, bravo].entries()) {
    t.deepEqual(await differencesFrom(fresh[index], site.pod, { deadlineMs: 90_000 }), []);
    t.is(tunnelsOf(site.daemon).length, processesOfGateway);
  }
});

test("a WAN's device is deleted and made again, at either end, and also while the daemon is not looking", async (t) => {
  const sites = await patientSites(t);
  const { internet, alpha, bravo } = sites;
  await startSites(alpha, bravo);
  const fresh = await Promise.all([alpha, bravo].map((site) => settledSnapshot(site)));
  const slice = await tcpFlow(bravo.app.host, alpha.app);
  for (const [site, peer, isSeen] of [
    [bravo, alpha, true],
    [alpha, bravo, false],
  ]) {
    const lan = await udpFlow(site.lan.host, { host: internet, address: beacon.ipv4 }, { lingerMs: 0 });
    // These outlive the device, which a capture on it would not.
    const others = await watchForClearText({ ...site, uplinks: [site.wan("net2")] });
    sendMarked(site, peer);
    if (!isSeen) site.daemon.signal("SIGSTOP");
    await site.pod.ip("link delete net1");
    if (isSeen) await Promise.all([lan.flows(), slice.flows()]);
    await site.connect(site.wan("net1"));
    const again = await watchForClearText(site);
    site.daemon.signal("SIGCONT");
    for (const [index, one] of [alpha, bravo].entries())
      t.deepEqual(await differencesFrom(fresh[index], one.pod, { deadlineMs: 90_000 }), []);
    await Promise.all([lan.flows(), untilSliceCarries(sites)]);
    t.deepEqual([...(await others.finish()), ...(await again.finish())], []);
    await lan.stop();
  }
  t.like(await slice.stop(), { whole: true });
});
