import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { runWrites } from "../../native/converge/comparison.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Mark } from "../../native/net/claim.ts";
import type { Network } from "../../native/net/network.ts";
import { forgetConnections, forgetUnansweredConnections } from "../../native/netlink/conntrack.ts";
import { expectedFailure } from "../../native/process/descriptors.ts";
import type { Site } from "../site/site.ts";
import { retiredTunnels } from "../slices/plan-filter.ts";
import { movedUdpFlows } from "../slices/plan-translation.ts";
import type { InputFiles } from "../sources/inputs.ts";
import { stateSaved } from "../store/disk.ts";
import type { SiteMemory } from "../store/memory.ts";
import type { Store } from "../store/store.ts";
import { mustAwaitInputs } from "./await-inputs.ts";
import { kernelProblem, type PassChanges, type SiteKernel } from "./kernel.ts";
import type { NetworkWatch } from "./network-watch.ts";
import type { Readiness } from "./readiness.ts";
import { refusedOthers } from "./refused-traffic.ts";
import type { RemappedFlows } from "./remapped-flows.ts";
import type { SiteState } from "./site-state.ts";
import type { Steerer } from "./steerer.ts";

const longStepMs = 50;

export interface PassParts {
  state: SiteState;
  store: Store;
  files: InputFiles;
  kernel: SiteKernel;
  steerer: Steerer;
  remappedFlows: RemappedFlows;
  networkWatch: NetworkWatch;
  readiness: Readiness;
  /** Called once a site's filter is in the kernel and it has been steered, to update the parts outside the kernel. */
  onApplied(site: Site): Promise<void>;
}

/** Resolves once a failover that is under way has been written. */
export async function yieldToSteering({ networkWatch, steerer }: PassParts): Promise<void> {
  await networkWatch.loop.catchUp();
  await steerer.catchUp();
}

/** Runs a step of a pass. After a long one, as with thousands of rules, it yields to probes and steering. */
async function step<Value>(parts: PassParts, work: () => Value): Promise<Value> {
  const startMs = performance.now();
  const value = work();
  if (performance.now() - startMs < longStepMs) return value;
  // The timers that are due run during the first wait, and the sockets are read during the second.
  await sleep(1);
  await nextTurn();
  await yieldToSteering(parts);
  return value;
}

/** The memory without the last good versions of resources, which the inputs can give again. */
function decisionsOf(memory: SiteMemory): object {
  return { ...memory, objects: undefined };
}

/** Returns why the flows with this mark could not be flushed, or nothing. */
function flushFlows(mark: Mark): string[] {
  try {
    forgetConnections(mark);
    return [];
  } catch (error) {
    return [expectedFailure(error)];
  }
}

/** Whether the writes may change what `SiteState.readNetwork` gives. */
function touchesDevices({ devicesAndRouting, queues, forwarding }: PassChanges): boolean {
  return [devicesAndRouting, queues, forwarding].some(({ entries }) =>
    entries.some(({ kind, action }) => action !== "keep" && (kind === "device" || kind === "sysctl")),
  );
}

/**
 * Resolves the inputs to a site, plans it, and writes to the kernel what differs. Gives `onProblems` what the pass
 * found and which writes were refused. Throws a Failure if the kernel cannot be read.
 *
 * An audit works everything out anew, and compares all of it with the kernel. Any other pass plans the fragments whose
 * inputs have changed, and compares them with the last plan. Returns whether it was an audit, or had to become one.
 */
export async function runPass(
  parts: PassParts,
  isAuditDue: boolean,
  onProblems: (problems: Problem[]) => void,
): Promise<boolean> {
  const { state, store, kernel, steerer } = parts;
  const { inputs } = state;
  const { claim } = inputs;
  parts.networkWatch.follow(claim);
  const isAudit = isAuditDue || !kernel.knowsState(claim);
  if (isAudit) state.forgetResults();
  const held = isAudit ? kernel.listTable(claim) : undefined;
  if (!state.applied && mustAwaitInputs(inputs, held, store)) {
    state.resolve();
    const message =
      "Nothing is changed until every resource can be read, as the state directory has no last good version.";
    onProblems([problem("inputs-awaited", { object: "Site" }, message)]);
    return isAudit;
  }

  const network = isAudit ? state.readNetwork() : state.network;
  const sources = parts.files.memory;
  const site = await step(parts, () => state.resolve());
  const save = (): void => {
    store.sources.save(sources);
    store.site.save(site.memory);
  };
  // Store new decisions, such as numbers, before the kernel has them, so that a restart in between makes the same ones.
  // If there are none, the kernel need not wait for the disk.
  const hasNewDecisions = !isDeepStrictEqual(decisionsOf(site.memory), decisionsOf(store.site.value));
  if (hasNewDecisions) {
    save();
    await stateSaved();
  }

  await kernel.flowHashes.probe(site.slices, isAudit);
  const wanted = await step(parts, () =>
    state.plan(site, network, steerer.health(state.network), {
      ...steerer.pathRecord.value,
      canHash: kernel.flowHashes.areAvailable,
    }),
  );
  await kernel.ifbSupport.probe(wanted.trees, isAudit);
  const plan = kernel.ifbSupport.narrow(wanted);
  const formerWans = (state.applied ?? site).roles.wans;
  const staleFlows = movedUdpFlows(state.applied?.translations ?? [], site.translations, claim);
  const changes = isAudit ? kernel.comparePlan(claim, network, held, plan) : kernel.compareChange(network, plan);
  const unflushed: string[] = [];
  const { guarded, forwarding, failures } = await kernel.apply(changes, () => {
    // The first site is steered only after all of these writes. Steering starts every tunnel, and forwarding, which
    // waits for the disk, would come on only after that work.
    if (state.applied) state.applied = site;
    state.shown = site;
    // This must end before the pass removes the routes and rules that these flows still use.
    unflushed.push(...staleFlows.flatMap(flushFlows));
  });
  // The kernel may not have been as the last pass left it. The audit mends that, or reports what still fails.
  if (!isAudit && failures.length > 0) return runPass(parts, true, onProblems);
  failures.push(...unflushed);
  if (!hasNewDecisions) save();
  if (guarded) {
    state.applied = site;
    if (isAudit || touchesDevices(changes)) state.readNetwork();
    await (isAudit ? steerer.audit() : steerer.followEdit());
    failures.push(...(await runWrites([() => parts.remappedFlows.flush(site)])));
    // A flow that began before its WAN was one has no NAT, and would keep that for as long as it sends.
    if (site.roles.wans.some((device) => !formerWans.includes(device)))
      failures.push(...(await runWrites([forgetUnansweredConnections])));
    await parts.onApplied(site);
    failures.push(...(await kernel.adoptClaim(claim)));
    // Steering compares with this listing, and a repair may have made the table anew.
    if (isAudit) kernel.listTable(claim);
  }

  onProblems([...plan.problems, ...changes.problems, ...refusedOthers(inputs, site), ...failures.map(kernelProblem)]);
  parts.readiness.follow({ claim, plan, guarded, forwarding }, kernel, state.network);
  // Readiness does not wait for this. At a start, the writes queue behind the start of every tunnel.
  await stateSaved();
  state.finished = { inputs, site };
  // A rule drops what removed tunnels still deliver. Once their devices have gone, another pass removes it.
  const retiredIn = (seen: Network): number => retiredTunnels(site.paths, seen).length;
  // A device that was made again, as another kind, has lost the options and queues that the comparison found on it.
  const isRemade = site.paths.some(({ device }) => {
    const [before, after] = [network, state.network].map(({ devices }) => devices.get(device));
    return before && after && before.isTun !== after.isTun;
  });
  if (isRemade || retiredIn(state.network) < retiredIn(network))
    await runPass(parts, isRemade || failures.length > 0, onProblems);
  return isAudit;
}
