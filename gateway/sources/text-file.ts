import { readFileSync, statSync, type Stats } from "node:fs";
import { readFile } from "node:fs/promises";
import { reasonOf } from "../../native/errors/failure.ts";
import { problem, type Outcome, type ProblemCode } from "../../native/errors/problem.ts";
import { grouped } from "../../native/parsing/extent.ts";
import { limits } from "../../native/parsing/limits.ts";

/** A file's text, or why there is none. */
export interface FileText extends Outcome<string> {
  file: string;
  isMissing?: boolean;
}

function refused(file: string, code: ProblemCode, message: string): FileText {
  return { file, problems: [problem(code, { object: `File/${file}` }, `${file}: ${message}`)] };
}

export function unreadableFile(file: string, error: unknown): FileText {
  const isMissing = (error as NodeJS.ErrnoException).code === "ENOENT";
  return { ...refused(file, "file-unreadable", `${reasonOf(error)}. Check the path and its permissions.`), isMissing };
}

/** Returns a refusal if the file must not be read at all: it is not a regular file, or is too large. */
function refusalByStats(file: string, stats: Stats): FileText | undefined {
  // Reading a pipe or a device could wait for ever.
  if (!stats.isFile()) return refused(file, "file-unreadable", "expected a file. Check the path.");
  if (stats.size <= limits.fileBytes) return undefined;
  return refused(file, "limit-exceeded", `an input file may have at most ${limits.fileBytes / 2 ** 20} MiB. Split it.`);
}

function hasTooManyLines(text: string): boolean {
  return (
    text.length > limits.fileLines && text.split(/(?:\r\n?|\n)(?=[^])/, limits.fileLines + 1).length > limits.fileLines
  );
}

function decoded(file: string, bytes: Buffer): FileText {
  const text = new TextDecoder().decode(bytes);
  if (text.includes("\0")) return refused(file, "syntax-invalid", "expected UTF-8 text. Save it as UTF-8, not UTF-16.");
  if (!hasTooManyLines(text)) return { file, value: text, problems: [] };
  const message = `an input file may have at most ${grouped(limits.fileLines)} lines. Split it.`;
  return refused(file, "limit-exceeded", message);
}

/** Reads an input file as UTF-8. It never throws: a file that is unreadable or over a limit gives a problem. */
export function readTextFile(file: string): FileText {
  try {
    return refusalByStats(file, statSync(file)) ?? decoded(file, readFileSync(file));
  } catch (error) {
    return unreadableFile(file, error);
  }
}

/** As `readTextFile`, but without blocking. */
export async function loadTextFile(file: string, stats: Stats): Promise<FileText> {
  try {
    return refusalByStats(file, stats) ?? decoded(file, await readFile(file));
  } catch (error) {
    return unreadableFile(file, error);
  }
}
