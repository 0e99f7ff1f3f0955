import * as z from "zod";
import { nearMiss } from "./near-miss.ts";
import type { FieldPath } from "./origin.ts";

export interface UnknownKey {
  path: FieldPath;
  key: string;
  known: string[];
  /** The key is known, but appears twice in different letter case. */
  repeated: boolean;
}

/** What `conform` records for the error messages. */
export interface Remarks {
  unknownKeys: UnknownKey[];
  /** The fields, as joined paths, where one item stood for a list. */
  singles: Set<string>;
}

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function sameWord(one: string, other: string): boolean {
  return one.toLowerCase() === other.trim().toLowerCase();
}

const booleans = new Map([
  ...["true", "yes", "on"].map((word) => [word, true] as const),
  ...["false", "no", "off"].map((word) => [word, false] as const),
]);

function conformScalar(schema: z.core.$ZodType, value: unknown): unknown {
  if (schema instanceof z.ZodString && typeof value === "number") return String(value);
  if (typeof value !== "string") return value;
  if (schema instanceof z.ZodString) return value.trim();
  if (schema instanceof z.ZodNumber && /^\s*(-?\d+(\.\d+)?|0x[\da-f]+)\s*$/i.test(value)) return Number(value);
  if (schema instanceof z.ZodBoolean) return booleans.get(value.trim().toLowerCase()) ?? value;
  if (schema instanceof z.ZodEnum) return schema.options.find((option) => sameWord(String(option), value)) ?? value;
  return value;
}

/**
 * Loose objects in which a misspelt key is read as the known key nearest to it. Otherwise it would be ignored in
 * silence, like any key that we do not read.
 */
export const forgivingObjects = z.registry();

function conformObject(schema: z.ZodObject, value: object, path: FieldPath, remarks: Remarks): unknown {
  const shape: Record<string, z.core.$ZodType> = schema.shape;
  const known = Object.keys(shape);
  const result = new Map<string, unknown>();
  for (const [written, field] of Object.entries(value)) {
    const key = forgivingObjects.has(schema)
      ? nearMiss(written, known)
      : known.find((candidate) => sameWord(candidate, written));
    const fieldSchema = key === undefined ? undefined : shape[key];
    if (key !== undefined && fieldSchema && !result.has(key)) {
      result.set(key, conform(fieldSchema, field, [...path, key], remarks));
    } else if (key !== undefined || schema.def.catchall === undefined) {
      remarks.unknownKeys.push({ path, key: written, known, repeated: key !== undefined });
    }
  }
  return Object.fromEntries(result);
}

/**
 * Normalizes a value as people type it into the form that its schema takes. It accepts keys and choices in any letter
 * case, quoted numbers and booleans, one item in place of a list, and an empty value for an absent one. Unknown keys
 * are removed, and recorded in `remarks` unless the object is loose. Other wrong values are left for the schema to
 * refuse.
 */
export function conform(schema: z.core.$ZodType, value: unknown, path: FieldPath, remarks: Remarks): unknown {
  if (schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault) {
    return value === null || value === "" ? undefined : conform(schema.unwrap(), value, path, remarks);
  }
  if (schema instanceof z.ZodPipe) return conform(schema.in, value, path, remarks);
  if (value === undefined) return undefined;
  if (schema instanceof z.ZodUnion) {
    // The choice is between a mapping and one kind of scalar.
    const option = schema.options.find((one) => one instanceof z.ZodObject === isMapping(value));
    return option ? conform(option, value, path, remarks) : value;
  }
  if (schema instanceof z.ZodObject && isMapping(value)) return conformObject(schema, value, path, remarks);
  if (schema instanceof z.ZodArray) {
    if (!Array.isArray(value)) {
      remarks.singles.add(path.join());
      return [conform(schema.element, value, path, remarks)];
    }
    return value.map((item, index) => conform(schema.element, item, [...path, index], remarks));
  }
  if (schema instanceof z.ZodRecord && isMapping(value)) {
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, conform(schema.valueType, item, [...path, key], remarks)]),
    );
  }
  return conformScalar(schema, value);
}
