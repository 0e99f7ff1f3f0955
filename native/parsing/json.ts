import type * as z from "zod";

/** Returns undefined if the text is not JSON, or does not fit the schema. */
export function parseJson<Value>(schema: z.ZodType<Value>, text: string): Value | undefined {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
