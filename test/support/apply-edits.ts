// A program that applies random edits to its namespace as passes do, and audits the kernel after each. Its arguments
// are an empty folder and a seed. It prints what it did and found, as JSON.
import { join } from "node:path";
import fc from "fast-check";
import { healthOf } from "../../gateway/daemon/health.ts";
import { SiteKernel } from "../../gateway/daemon/kernel.ts";
import { SiteState } from "../../gateway/daemon/site-state.ts";
import { planSite } from "../../gateway/site/plan.ts";
import { stateSaved } from "../../gateway/store/disk.ts";
import { Store } from "../../gateway/store/store.ts";
import { combine } from "../../native/converge/comparison.ts";
import { bravoResources } from "./offline.ts";
import { EditedSite, editSequences, siteOptions } from "./random-sites.ts";

const [folder, seed] = process.argv.slice(2);
const edits = fc.sample(editSequences(20), { seed: Number(seed), numRuns: 100 }).flat();
const edited = new EditedSite(folder, await bravoResources());
const store = new Store(join(folder, "state"), {});
const found = { kindsWritten: new Set(), faults: [] };
const kernel = new SiteKernel(store.host, (entry) => found.faults.push({ repaired: entry }));
const state = new SiteState(edited.edit(edits[0]), siteOptions, store, kernel);

function differences({ devicesAndRouting, chains, queues, forwarding }) {
  return combine(devicesAndRouting, chains, queues, forwarding).entries.filter(({ action }) => action !== "keep");
}

for (const edit of edits.slice(0, Number(process.env.PROPERTY_RUNS ?? 60))) {
  state.accept(edited.edit(edit));
  const { claim } = state.inputs;
  const network = state.readNetwork();
  const health = healthOf(undefined, network);
  const site = state.resolve();
  store.site.save(site.memory);
  const plan = state.plan(site, network, health);
  const changes = kernel.knowsState(claim)
    ? kernel.compareChange(network, plan)
    : kernel.comparePlan(claim, network, kernel.listTable(claim), plan);
  const { failures } = await kernel.apply(changes, () => (state.applied = site));
  if (!changes.isWhole) for (const { kind } of differences(changes)) found.kindsWritten.add(kind);

  const audit = kernel.comparePlan(claim, kernel.network(), kernel.listTable(claim), planSite(site, network, health));
  const left = differences(audit);
  if (failures.length + left.length > 0) found.faults.push({ edit, failures, left });
  if (found.faults.length > 0) break;
}
await stateSaved();
console.log(JSON.stringify({ ...found, kindsWritten: [...found.kindsWritten].sort() }));
