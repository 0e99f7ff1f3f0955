// `duplicate` and `resend`, beside `failover` in the same lab. MULTIPATH_ROUNDS sets the number of rounds, and
// MULTIPATH_CUTS lists the modes that are cut.
import { setTimeout as sleep } from "node:timers/promises";
import { median } from "../../deploy/lab/capture.ts";
import { buildTwoSites } from "../../deploy/lab/topology.ts";
import { saturateKbps } from "../../deploy/lab/traffic.ts";
import { setMultipath } from "../support/classes.ts";
import { udpFlow } from "../support/flows.ts";
import { tunnelsOf } from "../support/lab.ts";
import { countingBytes, loseBothWays, startMultipath } from "../support/multipath.ts";
import { addSettings, untilSettled } from "../support/paths.ts";
import { atMost, repeat } from "./figures.ts";

const rounds = Number(process.env.MULTIPATH_ROUNDS ?? 20);
const modes = ["failover", "duplicate", "resend"];
const call = { intervalMs: 5, bytes: 160, lingerMs: 250 };
const [nearMs, farMs] = [10, 60];
const differenceMs = farMs - nearMs;

async function twoSites(newLab, roundTripsMs, uploadKbps, options) {
  const sites = await buildTwoSites(await newLab(options));
  const both = [sites.alpha, sites.bravo];
  for (const site of both)
    addSettings(site, ({ wans }) => Object.values(wans).forEach((wan) => (wan.uploadKbps = uploadKbps)));
  await startMultipath(sites, roundTripsMs);
  return { ...sites, both, from: sites.bravo.app.host, to: sites.alpha.app };
}

function ratioAtLeast(title, ratios, least) {
  const measured = `median ${median(ratios).toFixed(2)}, worst ${Math.min(...ratios).toFixed(2)} of ${ratios.length}`;
  return { title, measured, ...(least && { target: `a median of at least ${least}`, met: median(ratios) >= least }) };
}

async function cutUnderCall({ bravo, both, from, to }) {
  await untilSettled(both);
  const flow = await udpFlow(from, to, call);
  // A path that has just returned is still distrusted, and `resend` would copy all that it sends.
  await sleep(600 + Math.random() * 100);
  await bravo.wan("net1").dropSilently();
  await sleep(600);
  const result = await flow.stop();
  await bravo.wan("net1").restore();
  return result;
}

async function bytesOfCall({ bravo, from, to }) {
  const { result, wans } = await countingBytes(bravo, async () => {
    const flow = await udpFlow(from, to, { ...call, lingerMs: 0 });
    await sleep(4000);
    return flow.stop();
  });
  return wans.reduce((sum, { sent, received }) => sum + sent + received, 0) / result.sent;
}

export async function* cutFigures(newLab) {
  const sites = await twoSites(newLab, [nearMs, farMs], 100_000);
  const mostGapMs = { duplicate: 10 + differenceMs, resend: 100 + nearMs };
  const bytes = {};
  for (const multipath of modes) {
    await setMultipath(sites.both, { multipath });
    await untilSettled(sites.both);
    await sleep(1000);
    bytes[multipath] = await bytesOfCall(sites);
    if (process.env.MULTIPATH_CUTS?.split(",").includes(multipath) === false) continue;
    const results = await repeat(rounds, () => cutUnderCall(sites));
    const column = (key) => results.map((result) => result[key]);
    yield atMost(`lost in a silent cut: ${multipath}`, column("lost"), "packets", mostGapMs[multipath] && 0);
    yield atMost(`delivered twice: ${multipath}`, column("repeated"), "packets", 0);
    yield atMost(`gap: ${multipath}`, column("longestGapMs"), "ms", mostGapMs[multipath]);
  }
  yield atMost(
    "bytes of a call against failover: duplicate",
    [bytes.duplicate / bytes.failover],
    "times",
    undefined,
    3,
  );
  yield atMost("bytes of a call against failover: resend", [bytes.resend / bytes.failover], "times", 1.05, 3);
}

export async function* lossFigures(newLab) {
  const { both, from, to } = await twoSites(newLab, [nearMs, farMs], 100_000);
  await Promise.all(["net1", "net2"].map((device) => loseBothWays(both, device, 5)));
  for (const multipath of modes) {
    await setMultipath(both, { multipath });
    const percents = await repeat(rounds, async () => {
      const flow = await udpFlow(from, to, { ...call, intervalMs: 1, lingerMs: 400 });
      await sleep(600);
      const { sent, lost } = await flow.stop();
      return (100 * lost) / sent;
    });
    yield atMost(
      `lost there and back, 5 % loss: ${multipath}`,
      percents,
      "%",
      multipath === "failover" ? undefined : 0.3,
      2,
    );
  }
}

/** The loss is on both paths. On the first alone, the daemon would move the traffic off it. */
export async function* lossyStreamFigures(newLab) {
  const { both, from, to } = await twoSites(newLab, [nearMs, farMs], 20_000);
  // Under loss, the last server may still be closing.
  let port = 5201;
  const rates = async (multipath, lossPercent, count) => {
    await setMultipath(both, { multipath });
    await Promise.all(["net1", "net2"].map((device) => loseBothWays(both, device, lossPercent)));
    return repeat(count, () => saturateKbps(from, to, 3, { streams: 1, port: port++ }));
  };
  const cleanKbps = median(await rates("failover", 0, 3));
  for (const [multipath, count, least] of [
    ["failover", 3],
    ["resend", rounds, 0.7],
  ]) {
    const ratios = (await rates(multipath, 2, count)).map((kbps) => kbps / cleanKbps);
    yield ratioAtLeast(`one stream at 2 % loss, of the clean rate: ${multipath}`, ratios, least);
  }
}

export async function* unshapedFigures(newLab) {
  const labs = [];
  for (const multipath of ["failover", "resend"]) {
    labs.push(await twoSites(newLab, [], undefined, { beside: labs.length > 0 }));
    await setMultipath(labs.at(-1).both, { multipath });
  }
  const rateOf = ({ from, to }) => saturateKbps(from, to, 1, { streams: 1 });
  const ratios = await repeat(rounds, async () => (await rateOf(labs[1])) / (await rateOf(labs[0])));
  yield ratioAtLeast("one unshaped stream: resend against failover", ratios, 0.85);
}

export async function* killedProcessFigures(newLab) {
  const { alpha, bravo, both, from, to } = await twoSites(newLab, [], 100_000);
  const gapsMs = { server: [], client: [] };
  for (let round = 0; round < Math.ceil(rounds / 4); round++)
    for (const [role, site] of Object.entries({ server: alpha, client: bravo })) {
      await untilSettled(both);
      const flow = await udpFlow(from, to, { intervalMs: 1, lingerMs: 0 });
      process.kill(tunnelsOf(site.daemon)[0], "SIGKILL");
      await sleep(600);
      await flow.flows();
      gapsMs[role].push((await flow.stop()).longestGapMs);
    }
  for (const [role, gaps] of Object.entries(gapsMs))
    yield atMost(`gap when the ${role}'s process is killed`, gaps, "ms", 300);
}
