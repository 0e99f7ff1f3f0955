import {
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  YAMLError,
  type Node,
  type Pair,
  type YAMLMap,
  type Document,
} from "yaml";
import { messageOf } from "../errors/failure.ts";
import { problem, type Problem } from "../errors/problem.ts";
import type { FieldPath } from "./origin.ts";
import { composeDocuments, PastLimit } from "./yaml-stream.ts";
import { AliasExpander } from "./yaml-tree.ts";

export interface ParsedDocument {
  value: unknown;
  locate: (path: FieldPath) => string;
}

const indexes = new WeakMap<YAMLMap, Map<string, Pair>>();

/** Keys match in any letter case, as in `conform`. A long mapping may be asked for each of its keys. */
function pairAt(map: YAMLMap, step: PropertyKey): Pair | undefined {
  const nameOf = ({ key }: Pair): string => (isScalar(key) ? String(key.value).toLowerCase() : "");
  const index = indexes.get(map) ?? new Map(map.items.toReversed().map((pair) => [nameOf(pair), pair]));
  indexes.set(map, index);
  return index.get(String(step).toLowerCase());
}

/** Where the path's deepest field that is in the document starts. */
function offsetOf(root: Node | null, path: FieldPath): number {
  let node: unknown = root;
  let offset = root?.range?.[0] ?? 0;
  for (const step of path) {
    const pair = isMap(node) ? pairAt(node, step) : undefined;
    node = isSeq(node) && typeof step === "number" ? node.items[step] : pair?.value;
    const start: unknown = pair?.key ?? node;
    if (!isNode(start)) break;
    offset = start.range?.[0] ?? offset;
  }
  return offset;
}

/** Some of the parser's messages go on to quote the file, which may hold a key. */
function withoutQuotation(message: string): string {
  return message
    .split(/: (?=\S)|\n/, 1)
    .join()
    .replace(/^(Invalid escape sequence).*/, "$1. Put the text in single quotes")
    .replace(/^The .* tag has no suffix/, "Text that starts with ! needs quotes")
    .replace(/^Plain value cannot start with .* (\S)$/, "Text that starts with $1 needs quotes")
    .replace(/\S{32,}/g, "…");
}

interface Reading {
  documents: ParsedDocument[];
  problems: Problem[];
}

const valuesByLocator = new WeakMap<ParsedDocument["locate"], unknown>();

/** The whole document that this `locate` came with. */
export function documentValueOf({ locate }: Pick<ParsedDocument, "locate">): unknown {
  return valuesByLocator.get(locate);
}

/** A function of its own, so that the result holds on to nothing else of the parsing. */
function located(value: unknown, file: string, lines: LineCounter, root: Node | null): ParsedDocument {
  const locate = (path: FieldPath): string => `${file}:${lines.linePos(offsetOf(root, path)).line}`;
  valuesByLocator.set(locate, value);
  return { value, locate };
}

/** Reads YAML, and so JSON too. A broken document gives a problem and the others are still returned. */
export function parseDocuments(written: string, file: string): Reading {
  // The library does not take a lone CR for a line break, so a file that opens with a comment would read as empty.
  const text = written.replace(/\r(?!\n)/g, "\n");
  const lines = new LineCounter();
  const aliases = new AliasExpander();
  const subject = { object: `File/${file}` };
  const place = (offset: number): string => `${file}:${lines.linePos(offset).line || 1}`;
  const reading: Reading = { documents: [], problems: [] };
  const read = (document: Document.Parsed): void => {
    try {
      if (document.errors[0]) throw document.errors[0];
      aliases.expand(document);
      const value: unknown = document.toJS();
      if (value !== null) reading.documents.push(located(value, file, lines, document.contents));
    } catch (error) {
      if (error instanceof PastLimit) throw error;
      // The library throws plain errors too, as for a merge of something that is no mapping.
      const at = place(error instanceof YAMLError ? error.pos[0] : document.range[0]);
      const message = `${at}: expected YAML or JSON: ${withoutQuotation(messageOf(error))}.`;
      reading.problems.push(problem("syntax-invalid", subject, message));
    }
  };
  try {
    for (const document of composeDocuments(text, lines)) read(document);
    return reading;
  } catch (error) {
    if (!(error instanceof PastLimit)) throw error;
    return {
      documents: [],
      problems: [problem("limit-exceeded", subject, `${place(error.offset)}: ${error.message}`)],
    };
  }
}
