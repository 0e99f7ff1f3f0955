// What it costs to watch a metered WAN that is in use, and how far a fast transfer overshoots a budget.
import { setTimeout as sleep } from "node:timers/promises";
import { Capture } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { buildTwoSites, startSites } from "../../deploy/lab/topology.ts";
import { flood } from "../support/flows.ts";
import { afterPass } from "../support/lab.ts";
import { addSettings, untilSettled } from "../support/paths.ts";
import { atMost, repeat } from "./figures.ts";

const seconds = 120;
/** No probe has this size, so the pings can be told apart on the wire. */
const pingBytes = 500;

/** The other WAN is dead, so both paths are on the metered one. */
async function probeFigure({ internet, alpha, bravo }) {
  await bravo.wan("net1").loseCarrier();
  await untilSettled([bravo], "net2,net2");
  // An MTU search comes after every 300 packets. These bring the next one into the capture, which then overstates them.
  await bravo.app.host.run("ping", "-n", "-c", "230", "-i", "0.01", alpha.app.address);
  const ping = bravo.app.host.start(["ping", "-n", "-s", String(pingBytes), alpha.app.address]);
  await sleep(10_000);
  const capture = await Capture.start(internet, bravo.wan("net2").providerDevice, "ip", 64);
  await sleep(seconds * 1000);
  const packets = await capture.stop();
  await ping.stop("SIGINT");
  const probes = packets.filter(({ wireBytes }) => wireBytes < pingBytes || wireBytes > pingBytes + 150);
  if (Math.abs(packets.length - probes.length - 2 * seconds) > seconds / 10) throw new Error("The pings did not pass.");
  const perDay = (some) => (some.reduce((sum, { wireBytes }) => sum + wireBytes, 0) * 86_400) / seconds / 1e6;
  const mtu = perDay(probes.filter(({ wireBytes }) => wireBytes > pingBytes));
  const own = perDay(probes.filter(({ bytes }) => bytes[9] === 1));
  return {
    title: "probes on a metered WAN in use, one ping a second",
    measured: `${perDay(probes).toFixed(1)} MB a day: ${own.toFixed(1)} the WAN's own, ${mtu.toFixed(1)} for the MTU`,
    target: "at most 30 MB a day",
    met: perDay(probes) <= 30,
  };
}

/** The sender does not slow down, and the WAN is the only one left. */
async function overshootMegabytes({ bravo }) {
  const used = async () => {
    const { receivedBytes, sentBytes } = (await bravo.status()).wans[1].usage;
    return (receivedBytes + sentBytes) / 1e6;
  };
  const monthlyMegabytes = Math.ceil(await used()) + 10;
  addSettings(bravo, ({ wans }) => Object.assign(wans.net2, { monthlyMegabytes }));
  await afterPass(bravo);
  await sleep(Math.random() * 250);
  await flood(bravo.lan.host, { address: beacon.ipv4 }, { seconds: 2, kbps: 95_000, bytes: 1400 });
  const overshoot = (await used()) - monthlyMegabytes;
  if (overshoot < 0) throw new Error("The flood did not use up the budget.");
  return overshoot;
}

export async function* meteredFigures(newLab) {
  const sites = await buildTwoSites(await newLab());
  addSettings(sites.bravo, ({ wans }) => (wans.net2.metered = true));
  await startSites(sites.alpha, sites.bravo);
  yield await probeFigure(sites);
  yield atMost("past the budget, at 100 Mbit/s", await repeat(5, () => overshootMegabytes(sites)), "MB", undefined, 1);
}
