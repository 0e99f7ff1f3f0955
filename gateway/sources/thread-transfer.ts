// Serializes parsed values to pass them between threads. An origin's `locate` is a function and cannot be sent, so a
// table of its line numbers is sent instead.
import { deserialize, serialize } from "node:v8";
import type { FieldPath, Origin } from "../../native/parsing/origin.ts";

/** The line of a value, and the same for each of its fields, by index or by key in lower case. */
type Lines = [line: number, fields?: Partial<Record<string, Lines>>];

interface Packet {
  value: unknown;
  /** Each origin in the value, with its `Lines` as JSON. Most are never used, and a string is the cheapest to send. */
  origins: [Partial<Origin>, string][];
}

function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

function linesOf(origin: Origin, written: unknown, path: FieldPath): Lines {
  const line = Number(origin.locate(path).split(":").at(-1));
  if (!isObject(written)) return [line];
  const fields = Object.entries(written).map(([key, field]): [string, Lines] => [
    key.toLowerCase(),
    linesOf(origin, field, [...path, Array.isArray(written) ? Number(key) : key]),
  ]);
  // Of two keys that differ only in case, the first counts.
  return [line, Object.fromEntries(fields.toReversed())];
}

function lineAt([line, fields = {}]: Lines, [step, ...rest]: FieldPath): number {
  const key = String(step).toLowerCase();
  const field = step !== undefined && Object.hasOwn(fields, key) ? fields[key] : undefined;
  return field ? lineAt(field, rest) : line;
}

function collectOrigins(value: unknown, found: Set<Origin>): void {
  if (!isObject(value)) return;
  if ("locate" in value && typeof value.locate === "function") found.add(value as Origin);
  else for (const part of value instanceof Map ? value.values() : Object.values(value)) collectOrigins(part, found);
}

/**
 * Serializes a value for `unpack`, and deletes `locate` from its origins. `writtenAt` returns an origin's value as it
 * was written, whose fields are those that `locate` can be asked for.
 */
export function pack(value: unknown, writtenAt: (origin: Origin) => unknown): Uint8Array {
  const found = new Set<Origin>();
  collectOrigins(value, found);
  const origins: Packet["origins"] = [...found].map((origin) => [
    origin,
    JSON.stringify(linesOf(origin, writtenAt(origin), [])),
  ]);
  for (const [origin] of origins) delete origin.locate;
  return serialize({ value, origins } satisfies Packet);
}

function locator(file: string, json: string): Origin["locate"] {
  let lines: Lines | undefined;
  return (path) => {
    lines ??= JSON.parse(json) as Lines;
    return `${file}:${lineAt(lines, path)}`;
  };
}

/** Restores a value from `pack`. Its origins point at lines of `file`. */
export function unpack(bytes: Uint8Array, file: string): unknown {
  const { value, origins } = deserialize(bytes) as Packet;
  for (const [origin, json] of origins) origin.locate = locator(file, json);
  return value;
}
