// A section as the schemas and the problems take it.
import type { Origin } from "../../native/parsing/origin.ts";
import type { UciSection } from "./syntax.ts";

export function originOf({ packageName, type, name, line, options }: UciSection, file: string): Origin {
  return {
    object: `${packageName || "mwan3"}/${type}/${name}`,
    locate: ([key, index]) => {
      const values = options.get(String(key).toLowerCase());
      return `${file}:${(values?.[Number(index ?? 0)] ?? values?.at(-1))?.line ?? line}`;
    },
  };
}

export function valuesOf({ options }: UciSection): Record<string, unknown> {
  return Object.fromEntries(
    [...options].map(([key, values]) => [key, values.length === 1 ? values[0]?.text : values.map(({ text }) => text)]),
  );
}
