// WIREGUARD_ROUNDS takes the number of rounds of the throughput.
import { median } from "../../deploy/lab/capture.ts";
import { saturateKbps, untilPings } from "../../deploy/lab/traffic.ts";
import { expectedEngine, onOneHost, StockWireGuard, wireGuard } from "../support/wireguard.ts";
import { topologies } from "./engine/topologies.ts";
import { gapFigures, slicegates } from "./paths.ts";

const seconds = 3;
const leastRatio = 0.9;

const contenders = {
  async slicegate({ alpha, bravo }) {
    for (const site of [alpha, bravo]) {
      onOneHost(site);
      await site.start();
    }
    await Promise.all([alpha, bravo].map((site) => site.untilGatewaysUp()));
  },
  async "stock alone"({ alpha, bravo }) {
    await new StockWireGuard(alpha).prepare(bravo).start();
    await new StockWireGuard(bravo).start();
  },
};

function spread(values, digits) {
  const [middle, lowest, highest] = [median(values), Math.min(...values), Math.max(...values)].map((one) =>
    one.toFixed(digits),
  );
  return `median ${middle}, from ${lowest} to ${highest} of ${values.length}`;
}

export async function* wireGuardRateFigures(newLab) {
  const entrants = [];
  let engine;
  for (const [title, start] of Object.entries(contenders)) {
    const lab = await newLab({ beside: entrants.length > 0 });
    const sites = await topologies.router.build(lab, wireGuard);
    await start(sites);
    await untilPings(sites.bravo.app.host, sites.alpha.app.address);
    entrants.push({ title, sites, mbps: [] });
    engine ??= await expectedEngine(lab);
  }
  for (let round = 0; round < Number(process.env.WIREGUARD_ROUNDS ?? 9); round++)
    for (const { sites, mbps } of entrants)
      mbps.push((await saturateKbps(sites.bravo.app.host, sites.alpha.app, seconds, { streams: 1 })) / 1000);
  for (const { title, mbps } of entrants)
    yield { title: `one TCP stream, Mbit/s: ${engine}, ${title}`, measured: spread(mbps, 0) };
  // Round by round, as the machine's speed drifts.
  const [own, stock] = entrants;
  const ratios = own.mbps.map((mbps, round) => mbps / stock.mbps[round]);
  yield {
    title: "slicegate to stock alone",
    measured: spread(ratios, 2),
    target: `at least ${leastRatio}`,
    met: median(ratios) >= leastRatio,
  };
}

export async function* wireGuardCutFigures(newLab) {
  const sites = await slicegates(await newLab(), ({ alpha, bravo }) => [alpha, bravo].forEach(onOneHost), wireGuard);
  yield* gapFigures("at the client", sites.cutAt(sites.bravo), 0, ["dropSilently"]);
  yield* gapFigures("at the server", sites.cutAt(sites.alpha), 0, ["dropSilently"]);
}
