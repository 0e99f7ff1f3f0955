// A program that applies random edits to its namespace as passes do, steers them, and audits the kernel after each.
// Its arguments are an empty folder and a seed. It prints what it did and found, as JSON.
import { join } from "node:path";
import fc from "fast-check";
import { Duty } from "../../gateway/daemon/ha/duty.ts";
import { healthOf } from "../../gateway/daemon/health.ts";
import { SiteKernel } from "../../gateway/daemon/kernel.ts";
import { SiteState } from "../../gateway/daemon/site-state.ts";
import { Steerer } from "../../gateway/daemon/steerer.ts";
import { Tunnels } from "../../gateway/engines/tunnels.ts";
import { PeerChannel } from "../../gateway/peers/channel.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { stateSaved } from "../../gateway/store/disk.ts";
import { Store } from "../../gateway/store/store.ts";
import { isSameData } from "../../native/collections/incremental.ts";
import { combine } from "../../native/converge/comparison.ts";
import { bravoResources } from "./offline.ts";
import { EditedSite, editSequences, siteOptions } from "./random-sites.ts";

const [folder, seed] = process.argv.slice(2);
const [whole, ...random] = fc.sample(editSequences(20), { seed: Number(seed), numRuns: 100 }).flat();
const server = { gatewayProtocol: "UDP", ports: [0, 1], secret: "good" };
// Few random edits change a steered route or a policy and no device, so two such edits come first.
const edits = [
  { ...whole, blueServer: server, blue: {}, usesExit: false },
  { blue: { routes: { charlie: ["172.22.0.0/16"] } } },
  { usesExit: true },
  ...random,
];
const edited = new EditedSite(folder, await bravoResources());
const store = new Store(join(folder, "state"), {});
const found = { kindsWritten: new Set(), kindsSteered: new Set(), faults: [] };
const kernel = new SiteKernel(store.host, (entry) => found.faults.push({ repaired: entry }));
const state = new SiteState(edited.edit(edits[0]), siteOptions, store, kernel);

function differences({ devicesAndRouting, chains, queues, forwarding }) {
  return combine(devicesAndRouting, chains, queues, forwarding).entries.filter(({ action }) => action !== "keep");
}

let tunnelChanges = 0;
/** Its tunnels connect at once, and carry nothing. */
const engine = {
  start(spec, sources, onChange) {
    onChange();
    return { report: { state: "connected" }, dial: onChange, allowSources() {}, async stop() {} };
  },
};
const tunnels = new Tunnels({ OpenVPN: engine }, (pathKey) => {
  tunnelChanges++;
  steerer.paths.onTunnelChange(pathKey);
});
const steerer = new Steerer({
  kernel,
  store,
  tunnels,
  channel: new PeerChannel({ topics: [], onAnnounce() {}, onRead() {} }),
  applied: () => state.applied && { site: state.applied, network: state.network },
  duty: new Duty("active"),
  isRetiring: () => false,
  uploadShare: () => 1,
  onRepair: (entry) => found.faults.push({ repaired: entry }),
  onRefused: () => found.faults.push({ refused: steerer.failures }),
  onPathMoved() {},
  onSteered() {},
  onBudgetBlock() {},
});
// Nobody answers probes, and a verdict or a move between an edit and its audit would look like a fault.
const patience = { probeIntervalMs: 3_600_000, silenceMs: 36_000_000 };
steerer.health = (network) => healthOf(undefined, network);

/** Returns what steering's next round finds to write, and whether it has read the kernel for that. */
async function steering(work) {
  const rounds = [];
  kernel.compareSteering = (claim, network, plan, held) => {
    const compared = SiteKernel.prototype.compareSteering.call(kernel, claim, network, plan, held);
    const written = combine(compared.routing, compared.policies).entries.filter(({ action }) => action !== "keep");
    rounds.push({ written, hasListed: !held });
    return compared;
  };
  await work();
  return rounds[0];
}

for (const edit of edits.slice(0, Number(process.env.PROPERTY_RUNS ?? 60))) {
  state.accept(edited.edit(edit));
  const { claim } = state.inputs;
  const { network } = state;
  const health = healthOf(undefined, network);
  const site = state.resolve();
  store.site.save(site.memory);
  const plan = state.plan(site, network, health);
  const changes = kernel.knowsState(claim)
    ? kernel.compareChange(network, plan)
    : kernel.comparePlan(claim, network, kernel.listTable(claim), plan);
  const { failures } = await kernel.apply(
    changes,
    () => (state.applied = { ...site, pathOptions: { ...site.pathOptions, ...patience } }),
  );
  if (!changes.isWhole) for (const { kind } of differences(changes)) found.kindsWritten.add(kind);

  if (!isSameData(network, kernel.network())) state.readNetwork();
  const steered = await steering(() => steerer.followEdit());
  if (!steered.hasListed) for (const { kind } of steered.written) found.kindsSteered.add(kind);
  for (let seen; seen !== tunnelChanges; await steerer.catchUp()) {
    seen = tunnelChanges;
    await tunnels.started();
  }

  const audit = kernel.comparePlan(claim, kernel.network(), kernel.listTable(claim), planSite(site, network, health));
  const left = [...differences(audit), ...(await steering(() => steerer.audit())).written];
  if (failures.length + left.length > 0) found.faults.push({ edit, failures, left });
  if (found.faults.length > 0) break;
}
await steerer.stop();
await stateSaved();
console.log(
  JSON.stringify({
    ...found,
    kindsWritten: [...found.kindsWritten].sort(),
    kindsSteered: [...found.kindsSteered].sort(),
  }),
);
