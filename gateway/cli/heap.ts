import { getHeapStatistics, setFlagsFromString } from "node:v8";

/** Between the heaps of a site of the usual size and of one ten times as large. */
const largeHeapBytes = 42 * 2 ** 20;
const lookMs = 2000;

/**
 * V8's optimising compiler takes 8 MiB or more, and at a small site more processor time than it saves. At a large one it
 * halves the work.
 */
function optimiseOnlyWhenLarge(): void {
  setFlagsFromString("--no-opt");
  const timer = setInterval(() => {
    if (getHeapStatistics().used_heap_size < largeHeapBytes) return;
    setFlagsFromString("--opt");
    clearInterval(timer);
  }, lookMs).unref();
}

/**
 * By default V8 trades memory for speed as a busy server would want: a young generation of 32 MiB or more, and an old
 * one that may grow to several times what is live. These flags are read as the heap grows, so they work after start-up,
 * which those that set a size do not.
 */
export function keepHeapSmall(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=20");
  // With so small a young generation, waking helper threads costs more than they save.
  setFlagsFromString("--no-parallel-scavenge");
  optimiseOnlyWhenLarge();
}
