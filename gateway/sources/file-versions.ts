import { losesLines, indexLines, type LineIndex } from "./cut-short.ts";
import type { Grace } from "./grace.ts";
import type { SingleFile } from "./input-paths.ts";
import type { FileText } from "./text-file.ts";

interface Version {
  text: FileText;
  lines: LineIndex;
  sinceMs: number;
}

/** Chooses which version of a single file is in use. One that has lost lines waits for the grace. */
export class FileVersions {
  private inUse: FileText | undefined;
  /** Oldest first. */
  private waiting: Version[] = [];

  constructor(readonly input: SingleFile) {}

  /**
   * Gives the newest version that lacks nothing which the file had within the grace. So a removal takes effect even
   * while the file keeps changing, and does not take along what a later, half-written version lacks.
   */
  async choose(current: FileText, lastGood: string | undefined, grace: Grace): Promise<FileText> {
    // A file that cannot be read removes nothing: its last good version stays in use.
    const text = this.input.isOptional && current.isMissing ? "" : current.value;
    if (current === this.inUse || lastGood === undefined || text === undefined || text === lastGood) {
      this.waiting = [];
      return (this.inUse = current);
    }
    if (this.waiting.at(-1)?.text !== current)
      this.waiting.push({ text: current, lines: await indexLines(text), sinceMs: grace.time.changedMs });

    // Each of these was replaced by the waiting version of the same index.
    const earlier = [await indexLines(lastGood), ...this.waiting.map(({ lines }) => lines)];
    const mustWait = ({ lines }: Version, index: number): boolean =>
      this.waiting
        .slice(0, index + 1)
        .some(({ sinceMs }, before) => losesLines(earlier[before] ?? lines, lines) && grace.holdsSince(sinceMs));
    const chosen = this.waiting.findLastIndex((version, index) => !mustWait(version, index));
    this.inUse = this.waiting[chosen]?.text ?? this.inUse ?? { file: current.file, value: lastGood, problems: [] };
    this.waiting = this.waiting.slice(chosen + 1);
    return this.inUse;
  }
}
