import { readFileSync, statSync } from "node:fs";
import { reasonOf } from "../../native/values/failure.ts";
import { limits } from "../../native/values/limits.ts";
import { problem, refusal, type Outcome } from "../../native/values/problem.ts";

export function readTextFile(file: string): Outcome<string> {
  const subject = { object: `File/${file}` };
  try {
    const stats = statSync(file);
    // Reading a pipe or a device could wait for ever.
    if (!stats.isFile())
      return refusal(problem("file-unreadable", subject, `${file}: expected a file. Check the path.`));
    if (stats.size > limits.fileBytes) {
      const message = `${file}: an input file may have at most ${limits.fileBytes / 2 ** 20} MiB. Split it.`;
      return refusal(problem("limit-exceeded", subject, message));
    }
    const text = new TextDecoder().decode(readFileSync(file));
    if (!text.includes("\0")) return { value: text, problems: [] };
    return refusal(problem("syntax-invalid", subject, `${file}: expected UTF-8 text. Save it as UTF-8, not UTF-16.`));
  } catch (error) {
    return refusal(
      problem("file-unreadable", subject, `${file}: ${reasonOf(error)}. Check the path and its permissions.`),
    );
  }
}
