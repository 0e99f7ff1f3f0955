// Prints each figure beside its target, and fails if one falls short. Run it with nothing else on the machine.
import { availableParallelism, cpus, release } from "node:os";
import { Lab } from "../../deploy/lab/lab.ts";
import { balanceFigures } from "./balance.ts";
import { adaptiveFigures, downloadFigures } from "./download.ts";
import { engineFigures } from "./engine/figures.ts";
import { failoverFigures } from "./failover.ts";
import { fleetFigures } from "./fleet.ts";
import { historyFigures } from "./history.ts";
import { hubFigures } from "./hub.ts";
import { ipsecCutFigures, ipsecRateFigures } from "./ipsec.ts";
import { lineFigures } from "./lines.ts";
import { forwardingFigures, probingFigures } from "./load.ts";
import { longLineFigures } from "./long-line.ts";
import { meteredFigures } from "./metered.ts";
import { cutFigures, killedProcessFigures, lossFigures, lossyStreamFigures, unshapedFigures } from "./multipath.ts";
import { idleFigures, keyFigures, pathFigures } from "./paths.ts";
import { podFigures, podPairFigures } from "./pod.ts";
import {
  absenceFigures,
  churnFigures,
  killFigures,
  repairFigures,
  restartFigures,
  stockRestartFigures,
} from "./recovery.ts";
import { tenfoldChangeFigures } from "./scale/change.ts";
import { sizes } from "./scale/estate.ts";
import { builtinCutFigures, scaleFigures } from "./scale/figures.ts";
import { manyPeerFigures } from "./scale/many-peers.ts";
import { nameFigures, serviceFigures } from "./services/figures.ts";
import { shapingFigures } from "./shaping.ts";
import { manySiteFigures, siteFigures, stagedPageFigures } from "./sites.ts";
import { topFigures } from "./top.ts";
import { allowFigures, relayFigures } from "./topology.ts";
import { falseTakeoverFigures, takeoverFigures, upstreamTakeoverFigures } from "./two-gateways.ts";
import { wireGuardCutFigures, wireGuardRateFigures } from "./wireguard.ts";

const benchmarks = {
  failover: failoverFigures,
  lines: lineFigures,
  probing: probingFigures,
  forwarding: forwardingFigures,
  hub: hubFigures,
  history: historyFigures,
  paths: pathFigures,
  keys: keyFigures,
  idle: idleFigures,
  metered: meteredFigures,
  top: topFigures,
  shaping: shapingFigures,
  balance: balanceFigures,
  download: downloadFigures,
  adaptive: adaptiveFigures,
  ipsec: ipsecRateFigures,
  "ipsec-cut": ipsecCutFigures,
  relay: relayFigures,
  allow: allowFigures,
  pod: podFigures,
  "pod-pair": podPairFigures,
  takeover: takeoverFigures,
  "upstream-takeover": upstreamTakeoverFigures,
  "false-takeovers": falseTakeoverFigures,
  restart: restartFigures,
  "stock-restart": stockRestartFigures,
  kill: killFigures,
  absence: absenceFigures,
  repair: repairFigures,
  churn: churnFigures,
  changes: tenfoldChangeFigures,
  usual: (newLab) => scaleFigures(newLab, sizes.usual),
  tenfold: (newLab) => scaleFigures(newLab, sizes.tenfold),
  "tenfold-cut": builtinCutFigures,
  "many-peers": manyPeerFigures,
  sites: siteFigures,
  page: stagedPageFigures,
  "many-sites": manySiteFigures,
  fleet: fleetFigures,
  names: nameFigures,
  services: (newLab) => serviceFigures(newLab, false),
  "attached-services": (newLab) => serviceFigures(newLab, true),
  engine: engineFigures,
  "engine-kill": killedProcessFigures,
  "multipath-cut": cutFigures,
  "multipath-loss": lossFigures,
  "multipath-tcp": lossyStreamFigures,
  "multipath-rate": unshapedFigures,
  "wireguard-rate": wireGuardRateFigures,
  "wireguard-cut": wireGuardCutFigures,
  "long-line": longLineFigures,
};
const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(benchmarks);
if (chosen.some((name) => !(name in benchmarks))) {
  console.error(`Choose from: ${Object.keys(benchmarks).join(", ")}`);
  process.exit(2);
}
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

const labs = [];
const closeLabs = () => Promise.all(labs.splice(0).map((lab) => lab.close()));
/** Ends the labs before it, unless it is to stand beside them. */
async function newLab({ beside = false } = {}) {
  if (!beside) await closeLabs();
  labs.push(new Lab());
  return labs.at(-1);
}

console.log(`${availableParallelism()} cores of ${cpus()[0].model}, Linux ${release()}, Node ${process.version}\n`);
for (const name of chosen) {
  console.log(`${name}:`);
  for await (const { title, measured, target, met = true } of benchmarks[name](newLab)) {
    console.log(
      `${title.padEnd(56)} ${measured.padEnd(50)} ${target ? `${target}: ${met ? "met" : "FALLS SHORT"}` : ""}`.trimEnd(),
    );
    if (!met) process.exitCode = 1;
  }
}
await closeLabs();
