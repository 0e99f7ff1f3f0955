// Compares a site's file with what it should hold, by meaning: order, comments and line ends do not count.
import { isDeepStrictEqual } from "node:util";
import { isMapping } from "../../native/parsing/conform.ts";
import { digText } from "../../native/parsing/dig.ts";
import { problemAt, type FieldPath } from "../../native/parsing/origin.ts";
import type { HeldFile } from "./site-files.ts";

function differingField(one: unknown, other: unknown): FieldPath | undefined {
  if (!isMapping(one) || !isMapping(other)) return isDeepStrictEqual(one, other) ? undefined : [];
  for (const key of new Set([...Object.keys(one), ...Object.keys(other)])) {
    const inner = differingField(one[key], other[key]);
    if (inner) return [key, ...inner];
  }
  return undefined;
}

/** Returns the place of the first difference and what it is, or undefined if the file needs no change. */
export function differenceOf(file: string, held: HeldFile, wanted: readonly unknown[]): string | undefined {
  if (held.isDamaged) return `${file}: it is not valid YAML`;
  const unmatched = new Map(
    wanted.map((body) => [`${digText(body, "kind")}/${digText(body, "metadata", "name")}`, body]),
  );
  for (const { body, origin } of held.resources) {
    const path = differingField(body, unmatched.get(origin.object));
    if (path) return problemAt("value-invalid", origin, path, "this is not what pair writes").message;
    unmatched.delete(origin.object);
  }
  const [missing] = unmatched.keys();
  return missing === undefined ? undefined : `${file}: it lacks ${missing}`;
}
