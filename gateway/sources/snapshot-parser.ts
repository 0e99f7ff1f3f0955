import { Failure } from "../../native/errors/failure.ts";
import { problem } from "../../native/errors/problem.ts";
import { endsMidLine } from "./cut-short.ts";
import type { Snapshot } from "./file-scan.ts";
import { FileVersions } from "./file-versions.ts";
import type { Grace } from "./grace.ts";
import { singleFilesOf, type InputPaths } from "./input-paths.ts";
import type { ParsedFiles } from "./inputs.ts";
import { ParserThread } from "./parser-thread.ts";
import { parseInput, type InputKind, type InputValues, type Parsed, type ParseJob } from "./parsers.ts";
import type { ResourceFile } from "./resource-folder.ts";
import type { FileText } from "./text-file.ts";

interface Known {
  text: FileText;
  parsed: Parsed<unknown>;
}

/** Parses the files that have changed. The others give the same objects again, which lets later steps skip their work. */
export class SnapshotParser {
  /** The parser thread failed on a file of the last snapshot, which is worth another try. */
  hasFailed = false;
  private readonly thread = new ParserThread();
  private readonly singles: FileVersions[];
  private known = new Map<string, Known>();
  private formerKnown = new Map<string, Known>();
  private isProbing = false;

  constructor(paths: InputPaths) {
    this.singles = singleFilesOf(paths).map((input) => new FileVersions(input));
  }

  /** Until this is called nothing else needs the main thread, so all is parsed there, which is quicker. */
  leaveMainThread(): void {
    this.isProbing = true;
  }

  async parse({ texts, listing }: Snapshot, lastGood: ReadonlyMap<string, string>, grace: Grace): Promise<ParsedFiles> {
    this.formerKnown = this.known;
    this.known = new Map();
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
    const former = this.formerKnown.get(key);
    const formerParsed = former?.parsed as Parsed<InputValues[Kind]> | undefined;
    const isSame = former?.text === text || (text.value !== undefined && former?.text.value === text.value);
    try {
      let parsed = isSame ? formerParsed : undefined;
      parsed ??= this.isProbing ? await this.thread.parse(job) : parseInput(job);
      this.known.set(key, { text, parsed });
      return parsed;
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      this.hasFailed = true;
      if (former) this.known.set(key, former);
      const message = `${text.file}: it could not be parsed: ${error.message}. It is tried again. Give the daemon more memory or descriptors, or split the file.`;
      const problems = [problem("file-unreadable", { object: `File/${text.file}` }, message)];
      return { lastGood: none, ...formerParsed, problems };
    }
  }
}

const none: ReadonlyMap<string, string> = new Map();
