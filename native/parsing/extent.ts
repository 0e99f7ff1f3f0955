import { limits } from "./limits.ts";

/** For a message: `5,000`. */
export function grouped(count: number): string {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ",");
}

export const tooDeep = `lists and mappings may be nested at most ${limits.nesting} deep. Flatten it.`;

/** The limit that an object is past, as a sentence. Ask before anything that recurses, as `JSON.stringify` does. */
export function excessOf(object: unknown): string | undefined {
  let count = 0;
  for (let level = [object], depth = 0; level.length > 0; depth++) {
    const holders = level.filter((value) => typeof value === "object" && value !== null);
    if (holders.length > 0 && depth === limits.nesting) return tooDeep;
    level = holders.flatMap((holder): unknown[] => (Array.isArray(holder) ? holder : Object.values(holder)));
    count += level.length;
    if (count > limits.objectValues)
      return `an object may have at most ${grouped(limits.objectValues)} values. Split it.`;
  }
  return undefined;
}
