// Whether the engines' short queues cost throughput on a line with a long round trip. LONG_LINE_ROUNDS sets the rounds.
import { median } from "../../deploy/lab/capture.ts";
import { saturateKbps, untilPings } from "../../deploy/lab/traffic.ts";
import { contenders } from "./engine/contenders.ts";
import { topologies } from "./engine/topologies.ts";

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
  const measures = {};
  for (const name of ["default", "builtin", "tuned"])
    measures[name] = await behindLine(await newLab({ beside: name !== "default" }), contenders[name]);
  const rates = { default: [], builtin: [], tuned: [] };
  for (let round = 0; round < rounds; round++) for (const name in rates) rates[name].push(await measures[name]());
  for (const name of ["default", "builtin"]) {
    const ratios = rates[name].map((own, round) => own / rates.tuned[round]);
    const [own, baseline] = [rates[name], rates.tuned].map((kbps) => (median(kbps) / 1000).toFixed(1));
    yield {
      title: `100 Mbit/s and 50 ms, against 2 MiB buffers: ${name}`,
      measured: `median ${median(ratios).toFixed(2)}, worst ${Math.min(...ratios).toFixed(2)} of ${rounds}; ${own} against ${baseline} Mbit/s`,
      target: "a median of at least 0.98",
      met: median(ratios) >= 0.98,
    };
  }
}
