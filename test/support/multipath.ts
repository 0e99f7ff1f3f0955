// Two sites on the built-in engine, whose two paths differ in delay.
import { untilPaired } from "../../deploy/lab/topology.ts";
import { builtin } from "./builtin.ts";
import { withoutFlapHold } from "./multi-wan.ts";
import { addSettings, pathsOf, untilSettled } from "./paths.ts";

/** Starts both sites. `roundTripsMs` are added on bravo's two WANs. */
export async function startMultipath({ alpha, bravo }, roundTripsMs = [10, 60]) {
  await Promise.all(roundTripsMs.map((ms, index) => bravo.uplinks[index].delay(ms)));
  for (const site of [alpha, bravo]) {
    // Cuts close together are flaps, and the wait before each return would double.
    addSettings(site, { paths: { returnAfterMs: 0 } });
    withoutFlapHold(site);
    await site.start(builtin);
  }
  await untilPaired(alpha, bravo);
  await untilSettled([alpha, bravo]);
}

/** Drops this share of what each site sends by that WAN, at random. */
export const loseBothWays = (sites, device, percent) =>
  Promise.all(sites.map((site) => site.wan(device).lose(percent)));

/** The bytes that each of the site's WANs has sent and received. */
export async function wanBytes(site) {
  const links = JSON.parse(await site.pod.run("ip", "-json", "-statistics", "link"));
  return site.uplinks.map(({ device }) => {
    const { tx, rx } = links.find(({ ifname }) => ifname === device).stats64;
    return { sent: tx.bytes, received: rx.bytes };
  });
}

/** Runs `action`, and resolves to its result and to the bytes of each WAN meanwhile. */
export async function countingBytes(site, action) {
  const before = await wanBytes(site);
  const result = await action();
  const wans = (await wanBytes(site)).map(({ sent, received }, index) => ({
    sent: sent - before[index].sent,
    received: received - before[index].received,
  }));
  return { result, wans };
}

/** The sum of one of the engine's counters over the site's paths. */
export const pathTotal = (status, counter) => pathsOf(status).reduce((sum, path) => sum + path[counter], 0);
