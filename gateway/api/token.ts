import { Failure } from "../../native/errors/failure.ts";
import { readTextFile } from "../sources/text-file.ts";

/**
 * The bearer token in the file, or undefined if no file is named. Throws a Failure if it is unreadable or malformed.
 */
export function readToken(file: string | undefined): string | undefined {
  if (file === undefined) return undefined;
  const { value, problems } = readTextFile(file);
  const token = value?.trim();
  if (token && /^[!-~]+$/.test(token)) return token;
  throw new Failure(problems[0]?.message ?? `${file}: expected a token of visible ASCII characters, on one line.`);
}
