import { problem, refusal, type Outcome } from "../../native/errors/problem.ts";
import { grouped } from "../../native/parsing/extent.ts";
import { limits } from "../../native/parsing/limits.ts";

export interface Annotation {
  value: string;
  line: number;
}

const letterEscapes: Partial<Record<string, string>> = {
  a: "\x07",
  b: "\b",
  f: "\f",
  n: "\n",
  r: "\r",
  t: "\t",
  v: "\v",
  "\\": "\\",
  '"': '"',
};

const token = /((?:\\x[\da-fA-F]{2})+)|\\u([\da-fA-F]{4})|\\U([\da-fA-F]{8})|\\(.?)|"/gsu;

/** Undoes Go's `%q`, which has escapes that JSON lacks. Undefined if the text is not such a string. */
export function unquoteGo(quoted: string): string | undefined {
  if (quoted.length < 2 || !quoted.startsWith('"') || !quoted.endsWith('"')) return undefined;
  const body = quoted.slice(1, -1);
  let text = "";
  let end = 0;
  for (const match of body.matchAll(token)) {
    const [whole, bytes, short, long, letter = ""] = match;
    const codePoint = parseInt(short ?? long ?? "", 16);
    let decoded = letterEscapes[letter];
    if (bytes) decoded = Buffer.from(bytes.replaceAll("\\x", ""), "hex").toString();
    if (codePoint <= 0x10ffff) decoded = String.fromCodePoint(codePoint);
    if (decoded === undefined) return undefined;
    text += body.slice(end, match.index) + decoded;
    end = match.index + whole.length;
  }
  return text + body.slice(end);
}

/** Go writes a byte as up to four characters. */
const longestLine = 4 * limits.annotationBytes + 1000;

export const tooLongAnnotation = `an annotation may have at most ${limits.annotationBytes / 1024} KiB. Shorten it.`;

/** Reads the kubelet's file: one `key="value"` on each line. */
export function parseDownwardApi(text: string, file: string): Outcome<Map<string, Annotation>> {
  const annotations = new Map<string, Annotation>();
  for (const [index, written] of text.split(/\r\n|\r|\n/).entries()) {
    const content = written.trim();
    if (content === "" || content.startsWith("#")) continue;
    const pastLimit = (message: string): Outcome<never> =>
      refusal(problem("limit-exceeded", { object: `File/${file}` }, `${file}:${index + 1}: ${message}`));
    if (content.length > longestLine) return pastLimit(tooLongAnnotation);
    if (annotations.size === limits.fileParts)
      return pastLimit(`a file may have at most ${grouped(limits.fileParts)} annotations. Remove some.`);
    const split = content.indexOf("=");
    const value = split > 0 ? unquoteGo(content.slice(split + 1).trim()) : undefined;
    if (value === undefined) {
      const message =
        `${file}:${index + 1}: expected key="value" on one line, with \\" for a quote inside the value, ` +
        `as a downwardAPI volume of metadata.annotations holds it.`;
      return refusal(problem("syntax-invalid", { object: `File/${file}` }, message));
    }
    annotations.set(content.slice(0, split).trim(), { value, line: index + 1 });
  }
  return { value: annotations, problems: [] };
}
