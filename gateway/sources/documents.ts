import { isMap, isNode, isScalar, isSeq, LineCounter, parseAllDocuments, type Document, type YAMLError } from "yaml";
import type { FieldPath } from "../../native/values/origin.ts";
import { problem, type Problem } from "../../native/values/problem.ts";

export interface ParsedDocument {
  value: unknown;
  locate: (path: FieldPath) => string;
}

/** Where the path's deepest field that is in the document starts. Keys match in any letter case, as in `conform`. */
function offsetOf(document: Document, path: FieldPath): number {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0] ?? 0;
  for (const step of path) {
    const wanted = String(step).toLowerCase();
    const pair = isMap(node)
      ? node.items.find(({ key }) => isScalar(key) && String(key.value).toLowerCase() === wanted)
      : undefined;
    node = isSeq(node) && typeof step === "number" ? node.items[step] : pair?.value;
    const start: unknown = pair?.key ?? node;
    if (!isNode(start)) break;
    offset = start.range?.[0] ?? offset;
  }
  return offset;
}

/** Some of the parser's messages go on to quote the file, which may hold a key. */
function withoutQuotation({ message }: YAMLError): string {
  return message
    .split(/: (?=\S)|\n/, 1)
    .join()
    .replace(/\S{32,}/g, "…");
}

function parseStrictly(text: string): { parsed: Document.Parsed[]; lineCounter: LineCounter } {
  const lineCounter = new LineCounter();
  // The library takes a lone CR for no line break, and a file that opens with a comment would read as empty.
  const lines = text.replace(/\r(?!\n)/g, "\n");
  const parsed = parseAllDocuments(lines, { lineCounter, prettyErrors: false, merge: true, logLevel: "error" });
  return { parsed, lineCounter };
}

const mostMendings = 20;
const restOfQuoted = { "'": /(?:[^']|'')*'/y, '"': /(?:[^"\\]|\\[^])*"/y } as const;

/**
 * kubectl lets a quoted string's later lines start at any column, and manifests with JSON in them rely on that.
 * YAML does not, so such lines are indented, which changes neither the string nor a line's number.
 */
function parseAsKubectl(text: string, mendings: number = 0): ReturnType<typeof parseStrictly> {
  const result = parseStrictly(text);
  const errorsIn = ({ parsed }: typeof result): YAMLError[] => parsed.flatMap(({ errors }) => errors);
  const [error] = errorsIn(result);
  const quote = /^Missing closing (['"])quote/.exec(error?.message ?? "")?.[1];
  if (!error || (quote !== "'" && quote !== '"') || mendings === mostMendings) return result;
  const [start] = error.pos;
  restOfQuoted[quote].lastIndex = start;
  const rest = restOfQuoted[quote].exec(text.slice(0, start + 100_000))?.[0] ?? "";
  if (!rest.includes("\n") || /^---/m.test(rest)) return result;
  const indented = rest.replaceAll("\n", `\n${" ".repeat(80)}`);
  const mended = parseAsKubectl(text.slice(0, start) + indented + text.slice(start + rest.length), mendings + 1);
  // If that did not help, the quote really is unclosed, and the first error is the one that says so.
  return errorsIn(mended).length === 0 ? mended : result;
}

/** Reads YAML, and so JSON too. A broken document gives a problem and the others are still returned. */
export function parseDocuments(text: string, file: string): { documents: ParsedDocument[]; problems: Problem[] } {
  const { parsed, lineCounter } = parseAsKubectl(text);
  const documents: ParsedDocument[] = [];
  const problems: Problem[] = [];
  const place = (offset: number): string => `${file}:${lineCounter.linePos(offset).line}`;
  const refuse = (offset: number, reason: string): unknown =>
    problems.push(
      problem("syntax-invalid", { object: `File/${file}` }, `${place(offset)}: expected YAML or JSON: ${reason}.`),
    );

  for (const document of parsed) {
    const [error] = document.errors;
    if (error) {
      refuse(error.pos[0], withoutQuotation(error));
      continue;
    }
    try {
      const value: unknown = document.toJS();
      // An alias inside its own anchor makes a cycle, which nothing after this could walk or store.
      JSON.stringify(value);
      if (value !== null) documents.push({ value, locate: (path) => place(offsetOf(document, path)) });
    } catch {
      refuse(document.range[0], "its aliases are unknown, circular or too many");
    }
  }
  return { documents, problems };
}
