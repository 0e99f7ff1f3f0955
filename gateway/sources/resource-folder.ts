import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { distinct } from "../../native/values/diff.ts";
import { reasonOf } from "../../native/values/failure.ts";
import { hasErrors, problem, type Outcome, type Problem } from "../../native/values/problem.ts";
import { resourceKey, type Resource } from "../../native/values/resource.ts";
import { keptRunning } from "../../native/values/last-good.ts";
import { parseResourceFile } from "./resources.ts";
import type { ResourceSource } from "./source.ts";
import { readTextFile } from "./text-file.ts";

const deepestLevel = 4;

/** Names that start with a dot are editors' drafts and the kubelet's `..data`, which the other names link into. */
export function listResourceFiles(folder: string, level: number = 0): string[] {
  return readdirSync(folder)
    .filter((name) => !name.startsWith(".") && name !== "lost+found")
    .sort()
    .map((name) => join(folder, name))
    .flatMap((path) => {
      if (/\.(ya?ml|json)$/i.test(path)) return path;
      const isFolder = statSync(path, { throwIfNoEntry: false })?.isDirectory();
      return isFolder && level < deepestLevel ? listResourceFiles(path, level + 1) : [];
    });
}

type ParsedFile = ReturnType<typeof parseResourceFile> & { text?: string };

/** The resources in `--resources`. */
export class ResourceFolder implements ResourceSource {
  /** An unchanged file gives the same objects again, which lets later steps skip their work. */
  private parsed = new Map<string, ParsedFile>();

  /** Some file is broken, and nothing is known of what it held. */
  isPartial = false;

  /** `lastGood` holds each file's resources from the last time that it was read. */
  constructor(
    private readonly folder: string,
    public lastGood: ReadonlyMap<string, Resource[]>,
  ) {}

  read(): Outcome<Resource[]> {
    let files: string[];
    try {
      files = listResourceFiles(this.folder);
    } catch (error) {
      const message = `${this.folder}: ${reasonOf(error)}. Give --resources a folder that can be read.`;
      const unreadable = problem("file-unreadable", { object: `File/${this.folder}` }, message);
      // A folder that cannot be read is not an empty one.
      if (this.lastGood.size === 0) return { problems: [unreadable] };
      return { value: [...this.lastGood.values()].flat(), problems: [keptRunning(unreadable)] };
    }

    this.parsed = new Map(files.map((file) => [file, this.parse(file)]));
    const problems: Problem[] = [];
    const kept = new Map<string, Resource[]>();
    const wasRead = new Set([...this.lastGood].flatMap(([file, resources]) => (resources.length > 0 ? file : [])));
    for (const [file, parsed] of this.parsed) {
      // What a broken file held stays, as the broken part may be any of it.
      const former = hasErrors(parsed.problems) ? (this.lastGood.get(file) ?? []) : [];
      const present = new Set(parsed.resources.map(resourceKey));
      const lost = distinct(former, resourceKey).filter((resource) => !present.has(resourceKey(resource)));
      kept.set(file, [...parsed.resources, ...lost]);
      problems.push(...(lost.length > 0 ? parsed.problems.map(keptRunning) : parsed.problems));
    }
    this.lastGood = kept;
    this.isPartial = [...this.parsed].some(([file, parsed]) => hasErrors(parsed.problems) && !wasRead.has(file));
    return { value: [...kept.values()].flat(), problems };
  }

  private parse(file: string): ParsedFile {
    const { value: text, problems } = readTextFile(file);
    if (text === undefined) return { resources: [], problems };
    const known = this.parsed.get(file);
    return known?.text === text ? known : { text, ...parseResourceFile(text, file) };
  }
}
