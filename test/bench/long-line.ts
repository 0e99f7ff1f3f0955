// Whether stock OpenVPN's short queues cost throughput on a line with a long round trip. LONG_LINE_ROUNDS sets the rounds.
import { median } from "../../deploy/lab/capture.ts";
import { saturateKbps, untilPings } from "../../deploy/lab/traffic.ts";
import { contenders } from "./engine/contenders.ts";
import { topologies } from "./engine/topologies.ts";
import { repeat } from "./figures.ts";

const rounds = Number(process.env.LONG_LINE_ROUNDS ?? 5);
const seconds = 8;
const [lineKbps, roundTripMs] = [100_000, 50];

/** The line's queue holds one round trip, which is what one cubic stream needs to fill it. */
async function behindLine(lab, contender) {
  const sites = await topologies.router.build(lab);
  const uplink = sites.bravo.wan("net1");
  await uplink.delay(roundTripMs);
  await uplink.queue("outbound", lineKbps, roundTripMs);
  await contender.start(sites);
  const [from, to] = [sites.bravo.app.host, sites.alpha.app];
  await untilPings(from, to.address);
  return () => saturateKbps(from, to, seconds, { streams: 1 });
}

export async function* longLineFigures(newLab) {
  const ours = await behindLine(await newLab(), contenders.default);
  const tuned = await behindLine(await newLab({ beside: true }), contenders.tuned);
  const rates = await repeat(rounds, async () => [await ours(), await tuned()]);
  const ratios = rates.map(([own, baseline]) => own / baseline);
  const [own, baseline] = [0, 1].map((side) => (median(rates.map((pair) => pair[side])) / 1000).toFixed(1));
  yield {
    title: "100 Mbit/s and 50 ms, against 2 MiB socket buffers",
    measured: `median ${median(ratios).toFixed(2)}, worst ${Math.min(...ratios).toFixed(2)} of ${rounds}; ${own} against ${baseline} Mbit/s`,
    target: "a median of at least 0.98",
    met: median(ratios) >= 0.98,
  };
}
