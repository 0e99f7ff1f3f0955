import { limits } from "./limits.ts";

/** Formats a count for a message, as in `5,000`. */
export function grouped(count: number): string {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ",");
}

export const tooDeep = `lists and mappings may be nested at most ${limits.nesting} deep. Flatten it.`;

/**
 * Returns a message if the object is nested too deep or has too many values. Call it before anything that recurses over
 * the object, such as `JSON.stringify`.
 */
export function excessOf(object: unknown): string | undefined {
  let count = 0;
  for (let level = [object], depth = 0; level.length > 0; depth++) {
    const containers = level.filter((value) => typeof value === "object" && value !== null);
    if (containers.length > 0 && depth === limits.nesting) return tooDeep;
    level = containers.flatMap((container): unknown[] =>
      Array.isArray(container) ? container : Object.values(container),
    );
    count += level.length;
    if (count > limits.objectValues)
      return `an object may have at most ${grouped(limits.objectValues)} values. Split it.`;
  }
  return undefined;
}
