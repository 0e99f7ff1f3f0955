import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { atMost, repeat } from "../figures.ts";
import { range } from "./estate.ts";
import { addressIn } from "./objects.ts";

const cuts = 10;
const intervalMs = 50;

/** Pings write to files, as reading so many pipes would take processor time from the daemons. */
async function gapsMs({ site, peers, size }) {
  const targets = range(size.slices).flatMap((slice) => peers.map((_, peer) => addressIn(slice, peer + 1, 1)));
  const fileOf = (target) => join(site.folder, `ping-${target}`);
  const pings = targets.map(
    (target) => `ping -n -D -i ${intervalMs / 1000} -c 140 -W 1 ${target} > ${fileOf(target)} &`,
  );
  const running = site.app.host.start(["sh", "-c", `${pings.join("\n")}\nwait`]);
  await sleep(1500 + Math.random() * 200);
  await site.wan("net1").dropSilently();
  const cutMs = Date.now();
  await running.ended;
  return targets.map((target) => {
    const replies = readFileSync(fileOf(target), "utf8").matchAll(/^\[([\d.]+)\] \d+ bytes from/gm);
    const timesMs = [...replies].map(([, seconds]) => Number(seconds) * 1000);
    if (!(timesMs[0] < cutMs && timesMs.at(-1) > cutMs + 100))
      throw new Error(`pings to ${target} do not span the cut`);
    return Math.max(...timesMs.slice(1).map((timeMs, index) => timeMs - timesMs[index]));
  });
}

export async function* cutFigures(estate) {
  const { site, size } = estate;
  const slowest = await repeat(cuts, async () => {
    await site.until(
      "every gateway is whole and runs on net1",
      ({ gateways, wans }) =>
        wans[0].active &&
        gateways.every(({ state, paths }) => state === "up" && paths.find(({ active }) => active).wan === "net1"),
      180_000,
    );
    const gaps = await gapsMs(estate);
    await site.wan("net1").restore();
    await sleep(2000);
    return Math.max(...gaps);
  });
  yield atMost("silent cut to the last gateway moved", slowest, "ms", size.most.cutMs);
}
