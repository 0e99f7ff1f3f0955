import { stripVTControlCharacters } from "node:util";

const codes = { good: 32, doubtful: 33, bad: 31, strong: 1, faint: 2 } as const;
export type Tone = keyof typeof codes;

/** How text is shown. What goes to a pipe or a file is `plain`. */
export interface Look {
  colour: boolean;
  /** Where sentences are wrapped. */
  columns: number;
}

export const plain: Look = { colour: false, columns: Infinity };

export function canRedraw(): boolean {
  return process.stdout.isTTY && process.env.TERM !== "dumb";
}

export function lookOfOutput(): Look {
  // A terminal that `kubectl exec` has just opened has no size yet.
  return canRedraw() ? { colour: !process.env.NO_COLOR, columns: process.stdout.columns || Infinity } : plain;
}

/** Names come from resources, and a terminal would obey a control character in one. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, " ");
}

export function paint(text: string, tone: Tone | undefined, { colour }: Look): string {
  return colour && tone ? `\x1b[${codes[tone]}m${printable(text)}\x1b[0m` : printable(text);
}

/** `lead` starts the first line and may be painted. The other lines are indented as far. */
export function paragraph(lead: string, text: string, { columns }: Look): string {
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
