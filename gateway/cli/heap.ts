import { setFlagsFromString } from "node:v8";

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
}
