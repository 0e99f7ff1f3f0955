// BENCH_ROUNDS sets the rounds of the throughput.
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
  for (let round = 0; round < Number(process.env.BENCH_ROUNDS ?? 7); round++)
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
  const sitesApart = async (roundTripMs) => {
    const prepare = async ({ alpha, bravo }) => {
      [alpha, bravo].forEach(onOneHost);
      if (roundTripMs > 0) await Promise.all(alpha.uplinks.map((uplink) => uplink.delay(roundTripMs)));
    };
    return slicegates(await newLab(), prepare, wireGuard);
  };
  const near = await sitesApart(0);
  yield* gapFigures("at the client", near.cutAt(near.bravo), 0, ["dropSilently"]);
  yield* gapFigures("at the server", near.cutAt(near.alpha), 0, ["dropSilently"]);
  const far = await sitesApart(100);
  yield* gapFigures("at the client, 100 ms apart", far.cutAt(far.bravo), 100, ["dropSilently"]);
}
