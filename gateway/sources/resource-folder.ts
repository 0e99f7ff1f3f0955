import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
import { hasErrors, type Outcome, type Problem } from "../../native/errors/problem.ts";
import { keptRunning } from "../../native/parsing/last-good.ts";
import { resourceKey, type Resource } from "../../native/parsing/resource.ts";
import { losesFields } from "./truncation.ts";
import type { GracePeriod } from "./grace.ts";
import type { ResourceSource } from "./source.ts";

export interface ResourceFile {
  file: string;
  resources: readonly Resource[];
  problems: readonly Problem[];
  endsMidLine: boolean;
}

type ByFile = ReadonlyMap<string, Resource[]>;

/**
 * Returns the current items, plus the previous ones that are gone and for which `isKept` is true. Each of those stays
 * after the item that it followed, because the order of rules depends on it.
 */
function withKept<Item>(
  current: readonly Item[],
  previous: readonly Item[],
  keyOf: (item: Item) => string,
  isKept: (item: Item) => boolean,
): Item[] {
  const present = new Set(current.map(keyOf));
  const leading: Item[] = [];
  const following = new Map<string, Item[]>();
  let place = leading;
  for (const item of distinct(previous, keyOf)) {
    if (present.has(keyOf(item))) {
      place = [];
      following.set(keyOf(item), place);
    } else if (isKept(item)) {
      place.push(item);
    }
  }
  return [...leading, ...current.flatMap((item) => [item, ...(following.get(keyOf(item)) ?? [])])];
}

/** Of two resources with one key, the first is in use. */
function inUseByKey(files: ByFile): Map<string, Resource> {
  const reversed = [...files.values()].flat().toReversed();
  return new Map(reversed.map((resource) => [resource.key, resource]));
}

/**
 * Returns `current` with two kinds of change undone until their grace period ends: a resource that no file has any
 * more, and a resource that may be truncated. `unfinished` holds the resources that end in the middle of a line.
 */
function withGrace(current: ByFile, previous: ByFile, unfinished: ReadonlySet<Resource>, grace: GracePeriod): ByFile {
  const currentVersions = inUseByKey(current);
  const heldVersions = new Map<Resource, Resource>();
  const heldKeys = new Set<string>();
  for (const [key, before] of inUseByKey(previous)) {
    const now = currentVersions.get(key);
    if (now === before) continue;
    if (!now) {
      grace.carry(`cut ${key}`);
      if (grace.holds(`gone ${key}`)) heldKeys.add(key);
      continue;
    }
    const mayBeCut = unfinished.has(now)
      ? !isDeepStrictEqual(before.body, now.body)
      : losesFields(before.body, now.body);
    if (mayBeCut && grace.holds(`cut ${key}`)) heldVersions.set(now, before);
  }
  if (heldKeys.size + heldVersions.size === 0) return current;

  const isHeld = (resource: Resource): boolean => heldKeys.has(resource.key);
  const files = withKept(
    [...current.keys()],
    [...previous.keys()],
    String,
    (file) => !!previous.get(file)?.some(isHeld),
  );
  return new Map(
    files.map((file) => {
      const resources = (current.get(file) ?? []).map((resource) => heldVersions.get(resource) ?? resource);
      return [file, withKept(resources, previous.get(file) ?? [], resourceKey, isHeld)];
    }),
  );
}

/** The resources in `--resources`, as of the last `take`. */
export class ResourceFolder implements ResourceSource {
  readonly kind = "folder";
  /** Some file is broken, and nothing is known of what it held. */
  isPartial = false;
  private outcome: Outcome<Resource[]> = { problems: [] };

  /** `lastGood` holds each file's resources from the last time that it was read. */
  constructor(public lastGood: ByFile) {}

  read(): Outcome<Resource[]> {
    return this.outcome;
  }

  /**
   * Replaces the resources with those of these files. Without `grace`, a resource that they lack is removed at once.
   */
  take({ value: files, problems: unreadable }: Outcome<ResourceFile[]>, grace?: GracePeriod): void {
    const previous = this.lastGood;
    if (!files) {
      // An unreadable folder must not count as an empty one, so its last good resources stay.
      const value = previous.size === 0 ? undefined : [...previous.values()].flat();
      this.outcome = { value, problems: value ? unreadable.map(keptRunning) : unreadable };
      return;
    }

    const problems: Problem[] = [];
    const current = new Map<string, Resource[]>();
    for (const { file, resources, problems: own } of files) {
      // Keep all that a broken file held before, since any of it may be in the broken part.
      const before = hasErrors(own) ? previous.get(file) : undefined;
      const kept = before ? withKept(resources, before, resourceKey, () => true) : [...resources];
      current.set(file, kept);
      problems.push(...(kept.length > resources.length ? own.map(keptRunning) : own));
    }
    const unfinished = new Set(files.flatMap((file) => (file.endsMidLine ? file.resources.slice(-1) : [])));
    this.lastGood = grace ? withGrace(current, previous, unfinished, grace) : current;
    this.isPartial = files.some(({ file, problems: own }) => hasErrors(own) && !previous.get(file)?.length);
    this.outcome = { value: [...this.lastGood.values()].flat(), problems };
  }
}
