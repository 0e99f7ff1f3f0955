import { losesLines, indexLines, type LineIndex } from "./truncation.ts";
import type { GracePeriod } from "./grace.ts";
import type { SingleFile } from "./input-paths.ts";
import type { FileText } from "./text-file.ts";

interface Version {
  text: FileText;
  lines: LineIndex;
  sinceMs: number;
}

/**
 * Chooses which version of a single input file to use. A version that has lost lines may be half-written, so it waits
 * for the grace period.
 */
export class FileVersions {
  private inUse: FileText | undefined;
  /** Oldest first. */
  private waiting: Version[] = [];

  constructor(readonly input: SingleFile) {}

  /**
   * Takes the file's current text and returns the version to use: the newest one in which every removal is older than
   * the grace period. So a removal takes effect even while the file keeps changing, and a later, half-written version
   * does not take effect with it.
   */
  async choose(current: FileText, lastGood: string | undefined, grace: GracePeriod): Promise<FileText> {
    // A file that cannot be read removes nothing: its last good version stays in use.
    const text = this.input.isOptional && current.isMissing ? "" : current.value;
    if (current === this.inUse || lastGood === undefined || text === undefined || text === lastGood) {
      this.waiting = [];
      this.inUse = current;
      return current;
    }
    if (this.waiting.at(-1)?.text !== current)
      this.waiting.push({ text: current, lines: await indexLines(text), sinceMs: grace.time.changedMs });

    // `earlier[i]` is the version that `waiting[i]` replaced.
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
