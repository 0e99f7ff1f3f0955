import { readFileSync, statSync } from "node:fs";
import { grouped } from "../../native/values/extent.ts";
import { reasonOf } from "../../native/values/failure.ts";
import { limits } from "../../native/values/limits.ts";
import { problem, refusal, type Outcome } from "../../native/values/problem.ts";

function hasTooManyLines(text: string): boolean {
  return (
    text.length > limits.fileLines && text.split(/(?:\r\n?|\n)(?=[^])/, limits.fileLines + 1).length > limits.fileLines
  );
}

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
    if (text.includes("\0"))
      return refusal(problem("syntax-invalid", subject, `${file}: expected UTF-8 text. Save it as UTF-8, not UTF-16.`));
    if (!hasTooManyLines(text)) return { value: text, problems: [] };
    const message = `${file}: an input file may have at most ${grouped(limits.fileLines)} lines. Split it.`;
    return refusal(problem("limit-exceeded", subject, message));
  } catch (error) {
    return refusal(
      problem("file-unreadable", subject, `${file}: ${reasonOf(error)}. Check the path and its permissions.`),
    );
  }
}
