// Reads fields of a value that no schema has checked. A path that is absent, or of another type, gives nothing.
import { isMapping } from "./conform.ts";

export function dig(value: unknown, ...path: string[]): unknown {
  let inner = value;
  for (const key of path) inner = isMapping(inner) ? inner[key] : undefined;
  return inner;
}

export function digList(value: unknown, ...path: string[]): unknown[] {
  const found = dig(value, ...path);
  return Array.isArray(found) ? found : [];
}

export function digText(value: unknown, ...path: string[]): string | undefined {
  const found = dig(value, ...path);
  return typeof found === "string" && found !== "" ? found : undefined;
}
