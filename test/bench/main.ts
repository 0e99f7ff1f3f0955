// Prints each figure beside its target, and fails if one falls short. Run it with nothing else on the machine.
import { availableParallelism, cpus, release } from "node:os";
import { Lab } from "../../deploy/lab/lab.ts";
import { failoverFigures } from "./failover.ts";
import { hubFigures } from "./hub.ts";
import { forwardingFigures, probingFigures } from "./load.ts";

const benchmarks = {
  failover: failoverFigures,
  probing: probingFigures,
  forwarding: forwardingFigures,
  hub: hubFigures,
};
const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(benchmarks);
if (chosen.some((name) => !(name in benchmarks))) {
  console.error(`Choose from: ${Object.keys(benchmarks).join(", ")}`);
  process.exit(2);
}
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

console.log(`${availableParallelism()} cores of ${cpus()[0].model}, Linux ${release()}, Node ${process.version}\n`);
for (const name of chosen) {
  const lab = new Lab();
  for await (const { title, measured, target, met = true } of benchmarks[name](lab)) {
    console.log(
      `${title.padEnd(52)} ${measured.padEnd(50)} ${target ? `${target}: ${met ? "met" : "FALLS SHORT"}` : ""}`.trimEnd(),
    );
    if (!met) process.exitCode = 1;
  }
  await lab.close();
}
