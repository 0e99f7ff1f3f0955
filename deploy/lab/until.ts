import { setTimeout as sleep } from "node:timers/promises";

/** The pause between polls. It grows with the wait, as each request for a status costs about 5 ms. */
function pauseMs(waitedMs: number): number {
  return Math.min(250, Math.max(40, waitedMs / 4));
}

/**
 * Polls `probe`, and resolves to its first truthy value. A probe that throws is tried again. At the deadline, throws an
 * error that names `what`.
 */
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
