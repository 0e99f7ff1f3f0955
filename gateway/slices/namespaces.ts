// Which of the cluster's namespaces each slice has, and whether it shuts the others out.
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem, type Subject } from "../../native/errors/problem.ts";
import { isDnsLabel } from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import { isSystemNamespace } from "../settings/services.ts";
import type { SliceOptions } from "../settings/slices.ts";
import type { NamespaceProfile } from "./schemas.ts";

export interface SliceProfile {
  name: string;
  subject: Subject;
  profile?: NamespaceProfile;
}

/** One slice's namespaces. */
export interface NamespaceGroup {
  slice: string;
  subject: Subject;
  /** These may export into the slice, and get its imports. */
  members: string[];
  /** With isolation, these may call into the slice too. */
  allowed: string[];
  isIsolated: boolean;
}

/** The cluster's DNS asks for all pods, and mostly runs here. It is told names, and gains no way into a slice. */
export const resolverNamespace = "kube-system";

/** By slice, which input has asked for its isolation. */
export type IsolationMemory = ReadonlyMap<string, "settings" | "resource">;

/** Returns the names that can be namespaces, within the limit. Adds a problem for the others. */
function validNames(
  written: readonly (string | undefined)[],
  list: string,
  subject: Subject,
  problems: Problem[],
): string[] {
  const names = distinct(written.filter((name) => name !== undefined));
  const valid = names.filter(isDnsLabel);
  if (valid.length < names.length) {
    const message = `${list} has an entry that is no namespace's name, which is left out. Correct it.`;
    problems.push(problem("namespace-refused", subject, message));
  }
  if (valid.length > limits.namespacesPerSlice) {
    const message = `Only the first ${limits.namespacesPerSlice} of ${list} are used. Remove some.`;
    problems.push(problem("limit-exceeded", subject, message));
  }
  return valid.slice(0, limits.namespacesPerSlice);
}

/** Isolation ends only when an input says so. It outlasts a setting that is removed, and a resource that is missing. */
function isolationSource(
  setting: boolean | undefined,
  profile: NamespaceProfile | undefined,
  previous: "settings" | "resource" | undefined,
): "settings" | "resource" | undefined {
  if (setting !== undefined) return setting ? "settings" : undefined;
  if (!profile) return previous;
  if (profile.isolationEnabled) return "resource";
  return previous === "settings" ? previous : undefined;
}

/**
 * Gives each slice its namespaces, from the settings or else from its WorkerSliceConfig. A namespace that two slices
 * claim goes to the one that the settings name, or else to the first.
 */
export function resolveNamespaces(
  profiles: readonly SliceProfile[],
  options: ReadonlyMap<string, SliceOptions>,
  previous: IsolationMemory,
): { groups: NamespaceGroup[]; isolated: IsolationMemory; problems: Problem[] } {
  const problems: Problem[] = [];
  const owners = new Map([...options].flatMap(([slice, { namespaces = [] }]) => namespaces.map((one) => [one, slice])));
  // A slice that the settings still name may be absent only for a moment.
  const isolated = new Map([...previous].filter(([slice]) => options.has(slice)));
  const groups = profiles.map(({ name: slice, subject, profile }): NamespaceGroup => {
    const { namespaces, allowedNamespaces, isolationEnabled } = options.get(slice) ?? {};
    const listed = namespaces ?? profile?.applicationNamespaces ?? [];
    const members = validNames(listed, "applicationNamespaces", subject, problems).filter((name) => {
      const owner = owners.get(name) ?? slice;
      owners.set(name, owner);
      if (owner === slice && !isSystemNamespace(name)) return true;
      const why = isSystemNamespace(name) ? "is Kubernetes' own" : `is in slice ${owner}`;
      const message = `The namespace ${name} ${why}, so slice ${slice} does not get it. Take it out of applicationNamespaces.`;
      problems.push(problem("namespace-refused", subject, message));
      return false;
    });
    const source = isolationSource(isolationEnabled, profile, previous.get(slice));
    if (source) isolated.set(slice, source);
    else isolated.delete(slice);
    if (source === "settings" && isolationEnabled === undefined) {
      const message = `slices.${slice}.isolationEnabled was removed, and the slice stays isolated. Set it to false to open the slice to every pod.`;
      problems.push(problem("isolation-removed", subject, message));
    }
    if (allowedNamespaces && !source) {
      const message = `slices.${slice}.allowedNamespaces has no effect, as every pod may use the slice. Set isolationEnabled, or remove it.`;
      problems.push(problem("option-unsupported", subject, message));
    }
    const guests = allowedNamespaces ?? profile?.allowedNamespaces ?? [];
    const allowed = validNames(guests, "allowedNamespaces", subject, problems);
    return { slice, subject, members, allowed, isIsolated: source !== undefined };
  });
  return { groups, isolated, problems };
}
