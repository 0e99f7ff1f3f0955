import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { median } from "../../deploy/lab/capture.ts";
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { Site } from "../../deploy/lab/site.ts";
import { saturateKbps } from "../../deploy/lab/traffic.ts";
import { afterPass } from "../support/lab.ts";

/** User and system time of a process and of the children that it has reaped, in the kernel's hundredths. */
function cpuSeconds({ pid }) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / 100;
}

export async function* probingFigures(newLab) {
  const site = await Site.build(await buildInternet(await newLab()), "alpha", 0, { wans: 8 });
  const daemon = await site.start();
  await sleep(5000);
  const seconds = 60;
  const [before, startTurn] = [cpuSeconds(daemon), (await site.status()).wans[7].tracker.turn];
  await sleep(seconds * 1000);
  const percent = (100 * (cpuSeconds(daemon) - before)) / seconds;
  const rate = ((await site.status()).wans[7].tracker.turn - startTurn) / seconds;
  yield {
    title: "CPU, 8 WANs probed at the default rate",
    measured: `${percent.toFixed(2)} % of a core, at ${rate.toFixed(1)} rounds a second`,
    target: "at most 2 %",
    met: percent <= 2,
  };
}

const acceptor = `require("net").createServer((socket) => socket.on("error", () => {}).end()).listen(80, () => console.log("listening"))`;
const dialler = `
  let count = 0;
  const dial = () => require("net").connect(80, "${beacon.ipv4}").on("error", () => {}).on("close", () => (count++, dial())).resume();
  for (let lane = 0; lane < 8; lane++) dial();
  setTimeout(() => (console.log(count / 2), process.exit()), 2000);`;

export async function* forwardingFigures(newLab) {
  const internet = await buildInternet(await newLab());
  const site = await Site.build(internet, "alpha", 0);
  await internet.start([process.execPath, "-e", acceptor]).prints(/listening/);
  await site.start();
  const measures = {
    throughput: {
      unit: "Gbit/s",
      take: async () => (await saturateKbps(site.lan.host, { host: internet, address: beacon.ipv4 }, 3)) / 1e6,
    },
    "new connections": {
      unit: "a second",
      take: async () => Number(await site.lan.host.run(process.execPath, "-e", dialler)),
    },
  };
  // Without offloads, every 1,500-byte packet passes the rules by itself.
  await site.lan.host.ip("link set eth0 gso_max_segs 1");
  for (const [name, { unit, take }] of Object.entries(measures)) {
    const results = { 1: [], 1000: [] };
    // In turns, so that a drift of the machine falls on both alike. The traffic matches only the last rule.
    for (const count of Array(9).fill([1, 1000]).flat()) {
      const misses = Array.from({ length: count - 1 }, (_, index) => ({
        protocol: "tcp",
        destination: `198.51.100.${index % 250}`,
        destinationPort: 10_000 + index,
        policy: "only",
      }));
      site.configure({ policies: { only: { members: [{ wan: "net1" }] } }, rules: [...misses, { policy: "only" }] });
      await afterPass(site);
      await site.pod.run("conntrack", "-F");
      results[count].push(await take());
    }
    const [one, many] = [median(results[1]), median(results[1000])];
    const figure = (value) => value.toFixed(value < 100 ? 2 : 0);
    const target = name === "throughput" ? { target: "at least 90 %", met: many / one >= 0.9 } : {};
    yield {
      title: `${name}, 1,000 rules against one`,
      measured: `${((100 * many) / one).toFixed(0)} %: ${figure(many)} against ${figure(one)} ${unit}`,
      ...target,
    };
  }
}
