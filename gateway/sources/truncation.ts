// Detects input files that may be half-written. A truncated file often still parses, so these compare it with its
// previous version: one that only adds or edits is taken to be whole.
import { isMapping } from "../../native/parsing/conform.ts";
import { TimeSlice } from "../../native/timers/time-slice.ts";

/** Whether the text may stop in the middle of a value, as `port: 300` for `port: 30001`. */
export function endsMidLine(text: string): boolean {
  return text !== "" && !"\r\n}]\"'".includes(text.slice(-1));
}

/** Whether a resource's next version lacks a field, or the end of a list. */
export function losesFields(previous: unknown, next: unknown): boolean {
  if (previous === null || previous === undefined) return false;
  if (next === null || next === undefined) return true;
  if (Array.isArray(previous) && Array.isArray(next))
    return next.length === previous.length ? losesFields(previous.at(-1), next.at(-1)) : next.length < previous.length;
  if (!isMapping(previous)) return false;
  return !isMapping(next) || Object.entries(previous).some(([key, value]) => losesFields(value, next[key]));
}

/** The structure of a text without its values, for `losesLines`. */
export interface LineIndex {
  /** How many lines start with each key, section or option. */
  heads: ReadonlyMap<string, number>;
  endsMidLine: boolean;
  /** It is one mapping in braces, as JSON is, and would not parse if it were cut. */
  isBraced: boolean;
}

/** An mwan3 section or option, a key of YAML or of the annotations, or a list's dash. */
const lineHead = /^[ \t]*(config[ \t].*|(?:option|list)[ \t]+\S+|[^\s#][^\r\n:=]*[:=]|-)/gm;

/** Builds a text's `LineIndex`, yielding to the event loop as it goes. */
export async function indexLines(text: string): Promise<LineIndex> {
  const heads = new Map<string, number>();
  const slice = new TimeSlice();
  for (const [, head = ""] of text.matchAll(lineHead)) {
    heads.set(head, (heads.get(head) ?? 0) + 1);
    await slice.pause();
  }
  return { heads, endsMidLine: endsMidLine(text), isBraced: text.startsWith("{") && text.trimEnd().endsWith("}") };
}

/** Whether the next version of the settings, the annotations or an mwan3 file lacks a line, or a line's end. */
export function losesLines(previous: LineIndex, next: LineIndex): boolean {
  if (next.isBraced) return false;
  if (next.endsMidLine && !previous.endsMidLine) return true;
  for (const [head, count] of previous.heads) if ((next.heads.get(head) ?? 0) < count) return true;
  return false;
}
