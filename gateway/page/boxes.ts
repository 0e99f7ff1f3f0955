// What the diagram is built from.
import { element, withAttributes, type Content } from "./dom.ts";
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
    withAttributes(element("strong", name), { title: name }),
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
