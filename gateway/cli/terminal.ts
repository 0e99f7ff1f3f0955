import { stripVTControlCharacters } from "node:util";

const codes = { good: 32, doubtful: 33, bad: 31, strong: 1, faint: 2 } as const;
export type Tone = keyof typeof codes;

/** How text is shown. What goes to a pipe or a file is `plain`. */
export interface TextStyle {
  colour: boolean;
  /** Where sentences are wrapped. */
  columns: number;
}

export const plain: TextStyle = { colour: false, columns: Infinity };

export function canRedraw(): boolean {
  return process.stdout.isTTY && process.env.TERM !== "dumb";
}

export function stdoutStyle(): TextStyle {
  // A terminal that `kubectl exec` has just opened has no size yet.
  return canRedraw() ? { colour: !process.env.NO_COLOR, columns: process.stdout.columns || Infinity } : plain;
}

/**
 * Replaces control characters with spaces. Names come from resources, and a terminal would act on an escape sequence in
 * one.
 */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, " ");
}

export function paint(text: string, tone: Tone | undefined, { colour }: TextStyle): string {
  return colour && tone ? `\x1b[${codes[tone]}m${printable(text)}\x1b[0m` : printable(text);
}

/**
 * Wraps `text` to the terminal's width. `lead`, which may be coloured, starts the first line, and the others are
 * indented to match.
 */
export function paragraph(lead: string, text: string, { columns }: TextStyle): string {
  const indent = stripVTControlCharacters(lead).length;
  const room = Math.max(30, columns - indent);
  const lines: string[] = [];
  for (const word of printable(text).split(" ")) {
    const last = lines.at(-1);
    if (last === undefined || last.length + 1 + word.length > room) lines.push(word);
    else lines[lines.length - 1] = `${last} ${word}`;
  }
  return lead + lines.join(`\n${" ".repeat(indent)}`);
}
