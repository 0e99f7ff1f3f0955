import { setTimeout as sleep } from "node:timers/promises";
import { Capture } from "../../deploy/lab/capture.ts";
import { buildTwoSites, startSites } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { udpFlow } from "../support/flows.ts";
import { newKeys, untilKeysChanged } from "../support/keys.ts";
import { withoutFlapHold } from "../support/multi-wan.ts";
import { addSettings, pathsOf, untilSettled } from "../support/paths.ts";
import { clientOfUpstream } from "../support/upstream-site.ts";
import { atMost, repeat } from "./figures.ts";
import { stockPair } from "./stock-pair.ts";

const cuts = 10;

/** One cut under a flow, and the return under another. */
async function cutAndReturn(from, to, uplink, fault, settled, lingerMs = 300) {
  await settled();
  const flow = await udpFlow(from, to, { intervalMs: 1, lingerMs: 0 });
  await sleep(1000 + Math.random() * 200);
  await uplink[fault]();
  // Asking the daemons while they fail over would take processor time from them.
  await sleep(1200);
  await flow.flows();
  const { longestGapMs } = await flow.stop();
  const counted = await udpFlow(from, to, { intervalMs: 1, lingerMs });
  await uplink.restore();
  await settled();
  return { gapMs: longestGapMs, lost: (await counted.stop()).lost };
}

export async function* gapFigures(where, cut, roundTripMs = 0, faults = ["dropSilently", "loseCarrier"]) {
  const lost = [];
  for (const fault of faults) {
    const results = await repeat(cuts, () => cut(fault));
    const [what, mostMs] = fault === "loseCarrier" ? ["loss of carrier", 50] : ["silent cut", 400 + roundTripMs];
    lost.push(...results.map((result) => result.lost));
    yield atMost(
      `gap, ${what} ${where}`,
      results.map(({ gapMs }) => gapMs),
      "ms",
      mostMs,
    );
  }
  yield atMost(`lost on failback ${where}`, lost, "packets", 0);
}

export async function slicegates(lab, prepare, pairFlags = []) {
  const sites = await buildTwoSites(lab, pairFlags);
  // Cuts this close together are flaps, and the wait before each return would double. It has no part in any gap.
  for (const site of [sites.alpha, sites.bravo]) addSettings(site, { paths: { returnAfterMs: 0 } });
  for (const site of [sites.alpha, sites.bravo]) withoutFlapHold(site);
  await prepare?.(sites);
  await startSites(sites.alpha, sites.bravo);
  const { alpha, bravo } = sites;
  const settled = async () => {
    await Promise.all([alpha, bravo].map((site) => site.until("net1 is back", ({ wans }) => wans[0].active)));
    await untilSettled([alpha, bravo]);
  };
  return {
    ...sites,
    cutAt: (site) => (fault) => cutAndReturn(bravo.app.host, alpha.app, site.wan("net1"), fault, settled),
  };
}

export async function* pathFigures(newLab) {
  const near = await slicegates(await newLab());
  yield* gapFigures("at the client", near.cutAt(near.bravo));
  yield* gapFigures("at the server", near.cutAt(near.alpha));

  const far = await slicegates(await newLab(), ({ alpha }) =>
    Promise.all(alpha.uplinks.map((uplink) => uplink.delay(100))),
  );
  yield* gapFigures("at the client, 100 ms apart", far.cutAt(far.bravo), 100, ["dropSilently"]);

  const sites = await buildTwoSites(await newLab());
  withoutFlapHold(sites.bravo);
  const { app } = await clientOfUpstream(sites);
  const together = () =>
    sites.bravo.until(
      "both paths are on net1",
      (status) => status.wans[0].active && pathsOf(status).every(({ wan, state }) => wan === "net1" && state === "up"),
    );
  yield* gapFigures("at our client of a stock server", (fault) =>
    cutAndReturn(app.host, sites.alpha.app, sites.bravo.wan("net1"), fault, together),
  );

  const stock = await stockPair(await newLab());
  const gaps = await repeat(3, async () => {
    const flow = await udpFlow(stock.bravo.app.host, stock.alpha.app, { intervalMs: 10, lingerMs: 0 });
    const captures = await Promise.all(
      stock.alpha.uplinks.map(({ device }) => Capture.start(stock.alpha.pod, device, "udp", 64)),
    );
    const uplink =
      stock.alpha.uplinks[
        (await until("a busy WAN", () => captures.findIndex(({ packets }) => packets.length > 10) + 1)) - 1
      ];
    await Promise.all(captures.map((capture) => capture.stop()));
    await uplink.dropSilently();
    await sleep(1000);
    await flow.flows(300_000);
    await uplink.restore();
    return (await flow.stop()).longestGapMs;
  });
  yield atMost("gap, silent cut at the server, stock at both ends", gaps, "ms");
}

export async function* keyFigures(newLab) {
  const { lab, alpha, bravo } = await buildTwoSites(await newLab());
  await startSites(alpha, bravo);
  const order = [alpha, bravo];
  const lost = await repeat(cuts, async () => {
    const keys = await newKeys(lab);
    await untilSettled([alpha, bravo]);
    const flow = await udpFlow(bravo.app.host, alpha.app, { intervalMs: 1 });
    const [first, second] = order.reverse();
    keys.giveTo(first);
    await first.until("it holds both sets", ({ gateways }) => gateways[0].oldKeysUntil);
    keys.giveTo(second);
    await untilKeysChanged(first, second);
    await untilSettled([alpha, bravo]);
    return (await flow.stop()).lost;
  });
  yield atMost("lost on a change of keys", lost, "packets", 0);
}

export async function* idleFigures(newLab) {
  const { internet, alpha, bravo } = await buildTwoSites(await newLab());
  addSettings(bravo, ({ wans }) => (wans.net2.metered = true));
  await startSites(alpha, bravo);
  await sleep(10_000);
  const seconds = 120;
  const captures = await Promise.all(
    bravo.uplinks.map(({ providerDevice }) => Capture.start(internet, providerDevice, "ip", 64)),
  );
  await sleep(seconds * 1000);
  const [first, second] = await Promise.all(captures.map((capture) => capture.stop()));
  for (const [title, packets] of [
    ["idle, first WAN", first],
    ["idle, metered standby WAN", second],
  ]) {
    const perDay = (protocol) =>
      (
        (packets.filter(({ bytes }) => bytes[9] === protocol).reduce((sum, { wireBytes }) => sum + wireBytes, 0) *
          86_400) /
        seconds /
        1e6
      ).toFixed(1);
    yield { title, measured: `${perDay(17)} MB a day for a path, ${perDay(1)} for the WAN's own probes` };
  }
}
