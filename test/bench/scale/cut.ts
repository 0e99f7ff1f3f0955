import { mkdtempSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../../deploy/lab/until.ts";
import { distinct } from "../../../native/collections/diff.ts";
import { atMost, repeat } from "../figures.ts";
import { range } from "./estate.ts";
import { addressIn } from "./objects.ts";
import { rounds } from "./rounds.ts";

const cuts = rounds(10);
const intervalMs = 50;
const watchedMs = 5000;

/** From the output of `ip -tshort monitor route`: when the last of the gateways' routes first changed after the cut. */
function lastMoveMs(text, gatewayCount, cutMs) {
  const changes = [...text.matchAll(/^\[(\S+)\] (10\.\S+) dev/gm)].map(([, time, destination]) => ({
    destination,
    afterMs: Date.parse(time) - cutMs,
  }));
  const firsts = distinct(
    changes.filter(({ afterMs }) => afterMs > 0),
    ({ destination }) => destination,
  );
  if (firsts.length !== gatewayCount) throw new Error(`${firsts.length} of ${gatewayCount} routes have moved`);
  return firsts.at(-1).afterMs;
}

/** Pings write to files, as reading so many pipes would take processor time from the daemons. No daemon watches these. */
async function cutOnce(estate) {
  const { site, peers, size } = estate;
  const folder = mkdtempSync(join(site.pod.lab.folder, "pings-"));
  const targets = range(size.slices).flatMap((slice) => peers.map((_, peer) => addressIn(slice, peer + 1, 1)));
  const pings = targets.map((target) => `ping -n -D -i ${intervalMs / 1000} ${target} > ${join(folder, target)} &`);
  const replyTimesMs = (target) =>
    [...readFileSync(join(folder, target), "utf8").matchAll(/^\[([\d.]+)\] \d+ bytes from/gm)].map(
      ([, seconds]) => Number(seconds) * 1000,
    );
  const untilAllAnswer = (sinceMs) =>
    until("every ping to be answered", () => targets.every((target) => replyTimesMs(target).at(-1) > sinceMs), 60_000);
  const monitors = [site, ...peers].map(({ pod, name }) =>
    pod.start(["sh", "-c", `exec ip -tshort monitor route > ${join(folder, name)}`]),
  );
  const running = site.app.host.start(["sh", "-c", `${pings.join("\n")}\nwait`]);
  await untilAllAnswer(0);
  await estate.untilReported();
  await sleep(Math.random() * 200);
  const askedMs = Date.now();
  await site.wan("net1").dropSilently();
  const droppedMs = Date.now();
  // A gateway that moved in time may still stumble while the dead paths find other WANs.
  await sleep(watchedMs);
  await untilAllAnswer(Date.now());
  running.killWithChildren();
  await Promise.all(monitors.map((monitor) => monitor.stop()));
  const gapsMs = targets.map((target) => {
    const timesMs = replyTimesMs(target);
    return Math.max(...timesMs.map((timeMs, index) => (timeMs > askedMs ? timeMs - timesMs[index - 1] : 0)));
  });
  // nft takes tens of milliseconds on a busy core. The last reply to any ping dates the cut more closely.
  const cutMs = Math.max(askedMs, ...targets.flatMap(replyTimesMs).filter((timeMs) => timeMs < droppedMs));
  const movedMs = ({ name }, count) => lastMoveMs(readFileSync(join(folder, name), "utf8"), count, cutMs);
  return {
    gapMs: Math.max(...gapsMs),
    ownMs: movedMs(site, size.gateways),
    peersMs: Math.max(...peers.map((peer) => movedMs(peer, size.slices))),
  };
}

export async function* cutFigures(estate, mostMs = estate.size.most.cutMs) {
  const { site } = estate;
  const results = await repeat(cuts, async () => {
    await site.until(
      "every gateway is whole and runs on net1",
      ({ gateways, wans }) =>
        wans[0].active &&
        gateways.every(({ state, paths }) => state === "up" && paths.find(({ active }) => active).wan === "net1"),
      180_000,
    );
    const result = await cutOnce(estate);
    await site.wan("net1").restore();
    await sleep(2000);
    return result;
  });
  const column = (key) => results.map((result) => result[key]);
  yield atMost("silent cut to the last gateway moved", column("gapMs"), "ms", mostMs);
  yield atMost("the same, to this site's own last route", column("ownMs"), "ms");
  yield atMost("the same, to the peers' last route", column("peersMs"), "ms");
}
