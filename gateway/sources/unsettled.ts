import { problem, type Problem } from "../../native/errors/problem.ts";

/** A file whose text has not changed for this long has settled. */
const settledMs = 1000;
/** A file that has not settled for this long is a problem. */
const unsettledMs = 5000;

/** Finds the input files whose text changes without a pause. */
export class UnsettledFiles {
  /** Each file's current run of changes. */
  private readonly runs = new Map<string, { firstMs: number; lastMs: number }>();

  /** Call this after each scan of the files, even if none has changed. */
  note(changedFiles: readonly string[], nowMs: number): void {
    for (const [file, { lastMs }] of this.runs) if (nowMs - lastMs >= settledMs) this.runs.delete(file);
    for (const file of changedFiles)
      this.runs.set(file, { firstMs: this.runs.get(file)?.firstMs ?? nowMs, lastMs: nowMs });
  }

  get problems(): Problem[] {
    return [...this.runs]
      .filter(([, { firstMs, lastMs }]) => lastMs - firstMs >= unsettledMs)
      .map(([file]) => {
        const message =
          `${file} has kept changing for over ${unsettledMs / 1000} s. Its edits take effect, but it may be read ` +
          "half-written. Have the program that writes it replace it in one step, and only when it has changed.";
        return problem("file-unsettled", { object: `File/${file}` }, message);
      });
  }
}
