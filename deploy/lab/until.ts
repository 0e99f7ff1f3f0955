import { setTimeout as sleep } from "node:timers/promises";

const pollMs = 40;

/** Resolves to the first truthy value. A probe that throws has not got there yet. */
export async function until<Value>(
  what: string,
  probe: () => Value | Promise<Value>,
  deadlineMs: number = 30_000,
): Promise<NonNullable<Value>> {
  const endMs = performance.now() + deadlineMs;
  let cause: unknown;
  do {
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
    await sleep(pollMs);
  } while (performance.now() < endMs);
  throw new Error(`gave up waiting for ${what}${cause instanceof Error ? `: ${cause.message}` : ""}`);
}
