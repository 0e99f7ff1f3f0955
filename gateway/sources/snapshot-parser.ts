import { Failure } from "../../native/errors/failure.ts";
import { problem } from "../../native/errors/problem.ts";
import { endsMidLine } from "./truncation.ts";
import type { Snapshot } from "./file-scanner.ts";
import { FileVersions } from "./file-versions.ts";
import type { GracePeriod } from "./grace.ts";
import { singleFilesOf, type InputPaths } from "./input-paths.ts";
import type { ParsedFiles } from "./inputs.ts";
import { ParserThread } from "./parser-thread.ts";
import { parseInput, type InputKind, type InputValues, type Parsed, type ParseJob } from "./parsers.ts";
import type { ResourceFile } from "./resource-folder.ts";
import type { FileText } from "./text-file.ts";

interface CachedFile {
  text: FileText;
  parsed: Parsed<unknown>;
}

/** Parses the files that have changed. The others give the same objects again, which lets later steps skip their work. */
export class SnapshotParser {
  /** The parser thread failed on a file of the last snapshot, which is worth another try. */
  hasFailed = false;
  private readonly thread = new ParserThread();
  private readonly singles: FileVersions[];
  private cache = new Map<string, CachedFile>();
  private previousCache = new Map<string, CachedFile>();
  private mayUseWorker = false;

  constructor(paths: InputPaths) {
    this.singles = singleFilesOf(paths).map((input) => new FileVersions(input));
  }

  /**
   * From now on, large files are parsed in a worker thread. Before this call no probes run, so everything is parsed on
   * the main thread, which is quicker.
   */
  enableWorkerThread(): void {
    this.mayUseWorker = true;
  }

  /**
   * Parses a snapshot. For a single file that may be half-written, an earlier version is used while `grace` holds it.
   */
  async parse(
    { texts, listing }: Snapshot,
    lastGood: ReadonlyMap<string, string>,
    grace: GracePeriod,
  ): Promise<ParsedFiles> {
    this.previousCache = this.cache;
    this.cache = new Map();
    this.hasFailed = false;
    const files: ParsedFiles = { resources: { problems: listing.problems } };
    for (const versions of this.singles) {
      const { kind, file, isOptional } = versions.input;
      const current = texts.get(file);
      const text = current && (await versions.choose(current, lastGood.get(kind), grace));
      if (text && !(isOptional && text.isMissing))
        Object.assign(files, { [kind]: await this.parseFile({ kind, text, lastGood }) });
    }
    if (!listing.value) return files;

    const resourceFiles: ResourceFile[] = [];
    for (const text of listing.value.flatMap((file) => texts.get(file) ?? [])) {
      const { value: resources = [], problems } = await this.parseFile({ kind: "resources", text, lastGood: none });
      resourceFiles.push({ file: text.file, resources, problems, endsMidLine: endsMidLine(text.value ?? "") });
    }
    return { ...files, resources: { value: resourceFiles, problems: [] } };
  }

  stop(): void {
    this.thread.stop();
  }

  private async parseFile<Kind extends InputKind>(job: ParseJob<Kind>): Promise<Parsed<InputValues[Kind]>> {
    const { kind, text } = job;
    const key = `${kind} ${text.file}`;
    const previous = this.previousCache.get(key);
    const previousParsed = previous?.parsed as Parsed<InputValues[Kind]> | undefined;
    const isSame = previous?.text === text || (text.value !== undefined && previous?.text.value === text.value);
    try {
      let parsed = isSame ? previousParsed : undefined;
      parsed ??= this.mayUseWorker ? await this.thread.parse(job) : parseInput(job);
      this.cache.set(key, { text, parsed });
      return parsed;
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      this.hasFailed = true;
      if (previous) this.cache.set(key, previous);
      const message = `${text.file}: it could not be parsed: ${error.message}. It is tried again. Give the daemon more memory or descriptors, or split the file.`;
      const problems = [problem("file-unreadable", { object: `File/${text.file}` }, message)];
      return { lastGood: none, ...previousParsed, problems };
    }
  }
}

const none: ReadonlyMap<string, string> = new Map();
