// Resolves the WANs, policies and rules. It reads no other resource, so an edit of a slice or the firewall skips it.
import { mergeIntents, type RoutingIntent } from "../../cnf/intent.ts";
import { InterfaceNames } from "../../cnf/routing/interfaces.ts";
import { resolveMultiWan, type MultiWanInputs } from "../../cnf/routing/resolve.ts";
import { readRoutingIntent } from "../../cnf/sdewan/multi-wan.ts";
import { SdewanReader } from "../../cnf/sdewan/reader.ts";
import { incremental } from "../../native/collections/incremental.ts";
import { Allocator, type Allocations } from "../../native/net/allocator.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { LastGood } from "../../native/parsing/last-good.ts";
import type { Resource } from "../../native/parsing/resource.ts";

interface RoutingInputs extends Omit<MultiWanInputs, "intent" | "names"> {
  /** Those of the settings and the mwan3 file, which come before the resources'. */
  intents: RoutingIntent[];
  /** Only those that pass `isRoutingResource`. */
  resources: readonly Resource[];
  purpose: string | undefined;
  allocations: Allocations;
}

interface Routing extends ReturnType<typeof resolveMultiWan> {
  intent: RoutingIntent;
  lowerDevices: DeviceName[];
}

/** The numbers and the last good versions for the next pass. */
interface Decided {
  allocations: Allocations;
  kept: ReadonlyMap<string, Resource[]>;
}

export function isRoutingResource({ kind }: Resource): boolean {
  return kind === "Mwan3Rule" || kind === "Mwan3Policy";
}

/** `previous` has the last good version of each resource, in their order. */
const resolve = incremental((inputs: RoutingInputs, previous: (Resource[] | undefined)[]): Routing & Decided => {
  const versions = new Map<string, Resource[]>();
  for (const [index, resource] of inputs.resources.entries())
    if (previous[index]) versions.set(resource.key, previous[index]);
  const lastGood = new LastGood(versions);
  const allocator = new Allocator(inputs.allocations);
  const reader = new SdewanReader(inputs.resources, inputs.purpose, lastGood);
  const intent = mergeIntents([...inputs.intents, readRoutingIntent(reader)]);
  const names = new InterfaceNames(intent, inputs.inventory);
  const resolved = resolveMultiWan({ ...inputs, intent, names }, allocator);
  return {
    ...resolved,
    intent,
    lowerDevices: names.lowerDevices,
    problems: [...reader.problems, ...resolved.problems],
    allocations: allocator.allocations,
    kept: lastGood.kept,
  };
});

/** Returns the multi-WAN model, and records what it has decided in `lastGood` and `allocator`. */
export function resolveRouting(inputs: RoutingInputs, lastGood: LastGood<Resource[]>, allocator: Allocator): Routing {
  const previous = inputs.resources.map((resource) => lastGood.previous.get(resource.key));
  const { allocations, kept, ...routing } = resolve(inputs, previous);
  kept.forEach((version, key) => lastGood.kept.set(key, version));
  Object.assign(allocator.allocations, allocations);
  return routing;
}
