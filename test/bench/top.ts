// Whether a sample of `top` holds up the probes while 100,000 connections carry traffic.
import { setTimeout as sleep } from "node:timers/promises";
import { Capture, median } from "../../deploy/lab/capture.ts";
import { beacon } from "../../deploy/lab/internet.ts";
import { buildTwoSites, startSites } from "../../deploy/lab/topology.ts";
import { until } from "../../deploy/lab/until.ts";
import { udpFlow } from "../support/flows.ts";
import { untilSettled } from "../support/paths.ts";
import { atMost, repeat } from "./figures.ts";

const connections = 100_000;
const packetsPerSecond = 15_000;
const packetBytes = 128;
const probeIntervalMs = 50;
const rounds = Number(process.env.TOP_ROUNDS ?? 5);

/** Two sockets send to 50,000 ports each, in turn. */
const load = `const sockets = [0, 1].map(() => require("dgram").createSocket("udp4"));
  const [data, startMs] = [Buffer.alloc(${packetBytes - 28}), performance.now()];
  let sent = 0;
  setInterval(() => {
    for (; sent < (performance.now() - startMs) * ${packetsPerSecond / 1000}; sent++)
      sockets[sent % 2].send(data, 1 + ((sent >> 1) % ${connections / 2}), "${beacon.ipv4}");
  }, 2);`;

function longestGapMs(probes, fromMs, toMs) {
  const gaps = probes.slice(1).map(({ timeMs }, index) => ({ timeMs, gapMs: timeMs - probes[index].timeMs }));
  return Math.max(...gaps.flatMap(({ timeMs, gapMs }) => (timeMs >= fromMs && timeMs - gapMs <= toMs ? gapMs : [])));
}

export async function* topFigures(newLab) {
  const { alpha, bravo } = await buildTwoSites(await newLab());
  await startSites(alpha, bravo);
  const [{ gateways }] = await untilSettled([bravo]);
  bravo.lan.host.start([process.execPath, "-e", load]);
  // A busy path is probed at the full pace.
  await udpFlow(bravo.app.host, alpha.app, { intervalMs: 20 });
  const tracked = async () => Number(await bravo.pod.run("conntrack", "-C"));
  await until("the connections to be tracked", async () => (await tracked()) >= connections);

  const filter = "icmp[icmptype] == icmp-echo and src 10.1.255.2 and len < 200";
  const capture = await Capture.start(bravo.pod, gateways[0].paths[0].device, filter, 64);
  await sleep(200);
  const samples = await repeat(rounds, async () => {
    const startMs = Date.now();
    let report;
    // Until the rest is over, the answer is the last sample.
    do report = await bravo.get("/v1/flows");
    while (Date.parse(report.time) < startMs && (await sleep(100, true)));
    const endMs = Date.now() + 1100;
    await sleep(4500);
    return { report, fromMs: Date.parse(report.time) - report.durationMs - 200, endMs };
  });
  const probes = await capture.stop();
  // A sample's window lasts until its sockets have been closed. The baseline's is as long, and follows it.
  const during = samples.map(({ fromMs, endMs }) => longestGapMs(probes, fromMs, endMs));
  const between = samples.map(({ fromMs, endMs }) => longestGapMs(probes, endMs + 100, 2 * endMs - fromMs + 100));
  yield atMost("longest time between probes, with no sample", between, "ms");
  yield atMost("the same, during a sample over 100,000 connections", during, "ms", 1.5 * probeIntervalMs);
  const sentKbps = (8 * packetBytes * packetsPerSecond) / 1000;
  const shown = samples.map(
    ({ report }) => report.links[0].hosts.find(({ host }) => host === bravo.lan.address).sentKbps,
  );
  yield {
    title: "the busy host's rate in the sample",
    measured: `median ${median(shown).toFixed(0)} of ${sentKbps} kbit/s`,
  };
}
