import { setTimeout as sleep } from "node:timers/promises";
import { median } from "../../deploy/lab/capture.ts";
import { beacon, buildInternet } from "../../deploy/lab/internet.ts";
import { activeWan, Site } from "../../deploy/lab/site.ts";
import { until } from "../../deploy/lab/until.ts";
import { afterPass } from "../support/lab.ts";

const cuts = 20;

/** One UDP flow, a datagram each millisecond, echoed. Ping would slow down to 10 ms while replies are missing. */
const sender = `
  const socket = require("dgram").createSocket("udp4").on("error", () => {});
  let [last, longest, count] = [0, 0, 0];
  socket.on("message", () => {
    const now = performance.now();
    if (last) longest = Math.max(longest, now - last);
    last = now;
    if (++count % 100 === 0) console.log(longest);
  });
  setInterval(() => socket.send("x", 7, "${beacon.ipv4}"), 1);`;
const echo = `const socket = require("dgram").createSocket("udp4").on("error", () => {});
  socket.on("message", (data, from) => socket.send(data, from.port, from.address)).bind(7, "${beacon.ipv4}", () => console.log("listening"));`;

async function gapMs(site, fault) {
  const flow = site.lan.host.start([process.execPath, "-e", sender]);
  const reports = () => flow.stdout.trim().split("\n");
  await flow.prints(/\n/);
  await sleep(Math.random() * 200);
  await site.wan("net1")[fault]();
  // Asking the daemon while it fails over would take processor time from it.
  await sleep(fault === "loseCarrier" ? 300 : 1300);
  await site.until("net2 is active", (status) => activeWan(status) === "net2");
  const before = reports().length;
  await until("the flow to resume", () => reports().length > before + 1);
  await flow.stop();
  await site.wan("net1").restore();
  await site.until("net1 is active", (status) => activeWan(status) === "net1");
  return Number(reports().at(-1));
}

export async function* failoverFigures(lab) {
  const internet = await buildInternet(lab);
  const site = await Site.build(internet, "alpha", 0);
  await internet.start([process.execPath, "-e", echo]).prints(/listening/);
  await site.start();
  const rules = Array.from({ length: 1000 }, (_, index) => ({
    protocol: "tcp",
    destinationPort: 10_000 + index,
    sticky: index % 10 === 0,
    policy: "spare",
  }));
  const many = { rules, policies: { spare: { members: [{ wan: "net1" }, { wan: "net2", metric: 2 }] } } };
  const cases = [
    ["gap, silent loss, defaults", "dropSilently", {}, {}, 1200],
    ["gap, silent loss, 25 ms interval and 50 ms timeout", "dropSilently", { intervalMs: 25, timeoutMs: 50 }, {}, 200],
    ["gap, loss of carrier", "loseCarrier", {}, {}, 50],
    ["gap, loss of carrier, 1,000 rules", "loseCarrier", {}, many, 50],
  ];
  for (const [title, fault, timers, more, targetMs] of cases) {
    const wan = { track: { targets: beacon.ipv4, ...timers } };
    site.configure({ wans: { net1: wan, net2: wan }, ...more });
    await afterPass(site);
    const gaps = [];
    while (gaps.length < cuts) gaps.push(await gapMs(site, fault));
    const worst = Math.max(...gaps);
    yield {
      title,
      measured: `median ${median(gaps).toFixed(0)} ms, worst ${worst.toFixed(0)} ms of ${cuts} cuts`,
      target: `at most ${targetMs} ms`,
      met: worst <= targetMs,
    };
  }
}
