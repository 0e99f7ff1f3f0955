import { setTimeout as sleep } from "node:timers/promises";
import { lazily } from "../../../native/process/descriptors.ts";
import type { Status } from "../../status/types.ts";

const loadExposition = lazily(() => import("./exposition.ts"));

/** Scrapes rest for this many times as long as they work. */
const restFactor = 10;

/**
 * Anyone who reaches the health port can scrape, and the same thread does the failovers. So scrapes that come close
 * together share one reading, which is taken after the last of them came.
 */
export function scraper(status: () => Status): () => Promise<string> {
  let next: Promise<string> | undefined;
  let restEndMs = 0;
  const scrape = async (): Promise<string> => {
    const { renderMetrics } = await loadExposition();
    await sleep(Math.max(0, restEndMs - performance.now()));
    const startMs = performance.now();
    const text = renderMetrics(status());
    const endMs = performance.now();
    restEndMs = endMs + Math.min(1000, restFactor * (endMs - startMs));
    return text;
  };
  return () => (next ??= scrape().finally(() => (next = undefined)));
}
