import { setTimeout as sleep } from "node:timers/promises";

/** Polls thin out as a wait grows, which makes it at most a quarter longer. Asking for a status costs some 5 ms. */
function pauseMs(waitedMs: number): number {
  return Math.min(250, Math.max(40, waitedMs / 4));
}

/** Resolves to the first truthy value. A probe that throws has not got there yet. */
export async function until<Value>(
  what: string,
  probe: () => Value | Promise<Value>,
  deadlineMs: number = 30_000,
): Promise<NonNullable<Value>> {
  const startMs = performance.now();
  let cause: unknown;
  do {
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
    await sleep(pauseMs(performance.now() - startMs));
  } while (performance.now() < startMs + deadlineMs);
  throw new Error(`gave up waiting for ${what}${cause instanceof Error ? `: ${cause.message}` : ""}`);
}
