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
  /** Absent while the slice has no WorkerSliceConfig. */
  profile?: NamespaceProfile | "unreadable";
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
  /**
   * They come from KubeSlice's resource, and get its label. Those from the settings do not: the right to remove a label
   * would go together with the namespace's entry there.
   */
  isLabelled: boolean;
  /** The resource that lists its members is missing or unreadable, so a namespace that is absent may not have left. */
  isPartial: boolean;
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

/**
 * Isolation ends only when an input says so. It outlasts a key that is removed and a resource that is missing, and a
 * resource that cannot be read counts as asking for it.
 */
function isolationSource(
  setting: boolean | undefined,
  profile: SliceProfile["profile"],
  previous: "settings" | "resource" | undefined,
): "settings" | "resource" | undefined {
  if (setting !== undefined) return setting ? "settings" : undefined;
  if (profile === "unreadable" || profile?.isolationEnabled) return "resource";
  return profile?.isolationEnabled === false && previous === "resource" ? undefined : previous;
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
  // An absent slice's gateways may return before its WorkerSliceConfig does.
  const absent = [...previous].filter(([slice]) => !profiles.some(({ name }) => name === slice));
  const isolated = new Map(absent.slice(-limits.slices));
  const groups = profiles.map(({ name: slice, subject, profile: read }): NamespaceGroup => {
    const profile = read === "unreadable" ? undefined : read;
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
    const source = isolationSource(isolationEnabled, read, previous.get(slice));
    if (source) isolated.set(slice, source);
    const isKept = source === "settings" || (source && profile && !profile.isolationEnabled);
    if (isKept && isolationEnabled === undefined) {
      const key = source === "settings" ? `slices.${slice}` : "spec.namespaceIsolationProfile";
      const message = `${key}.isolationEnabled was removed, and the slice stays isolated. Set it to false to open the slice to every pod.`;
      problems.push(problem("isolation-removed", subject, message));
    }
    if (allowedNamespaces && !source) {
      const message = `slices.${slice}.allowedNamespaces has no effect, as every pod may use the slice. Set isolationEnabled, or remove it.`;
      problems.push(problem("option-unsupported", subject, message));
    }
    const guests = allowedNamespaces ?? profile?.allowedNamespaces ?? [];
    const allowed = validNames(guests, "allowedNamespaces", subject, problems);
    const isPartial = source !== undefined && !namespaces && !profile;
    return { slice, subject, members, allowed, isIsolated: source !== undefined, isLabelled: !namespaces, isPartial };
  });
  return { groups, isolated, problems };
}
