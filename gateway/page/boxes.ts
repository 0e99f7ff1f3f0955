// What the diagram is built from.
import { element, withAttributes, type Content } from "./dom.ts";
import { harmfulPercent, shareNote } from "./load.ts";
import type { Tone } from "./tone.ts";

interface Line {
  tone: Tone;
  name: string;
  note?: string;
  value?: string;
}

export function line({ tone, name, note, value }: Line): HTMLElement {
  return element(
    `div.line.${tone}`,
    element("span.dot"),
    element("strong", name),
    element("small", note),
    element("span.value", value),
  );
}

export function detail(...parts: (string | false | undefined)[]): Content {
  const text = parts.filter(Boolean).join(" · ");
  return text !== "" && element("p", text);
}

export function box(key: string, tone: Tone, ...contents: Content[]): HTMLElement {
  return withAttributes(element(`div.box.${tone}`, ...contents), { "data-key": key });
}

/** A line about packets that are lost or dropped. It is marked if users would notice. */
export function lossDetail(
  ...shares: [share: number | undefined, what: keyof typeof harmfulPercent, where?: string][]
): Content {
  const notes = shares.flatMap(([share, what, where = ""]) => shareNote(share, `${what}${where}`) ?? []);
  const isHarmful = shares.some(([share = 0, what]) => share >= harmfulPercent[what]);
  return notes.length > 0 && element(isHarmful ? "p.harm" : "p", notes.join(" · "));
}
