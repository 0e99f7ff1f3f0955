import { setFlagsFromString } from "node:v8";

/** With more paths, the tunnels' processes take far more memory than the heap, and time is what runs short. */
const mostPathsForSmallHeap = 200;

/** By default the young generation grows to 32 MiB or more, and the old one to several times what is live. */
export function fitHeapTo(pathCount: number): void {
  const isSmall = pathCount <= mostPathsForSmallHeap;
  setFlagsFromString(`--semi-space-growth-factor=${isSmall ? 1 : 2}`);
  setFlagsFromString(`--heap-growing-percent=${isSmall ? 20 : 60}`);
}

/**
 * Tunes V8 for a daemon that is mostly idle. Its defaults suit a busy server. These flags are read as the program runs,
 * so they work after start-up, unlike those that set a size.
 */
export function keepHeapSmall(): void {
  fitHeapTo(0);
  // With so small a young generation, waking helper threads costs more than they save.
  setFlagsFromString("--no-parallel-scavenge");
  // Optimise a function only after 15 times the usual work. Otherwise code that is hot only at start-up is compiled too,
  // which adds 10 to 30 % to a start's CPU time. The flag has another name after Node 20.
  const isNode20 = process.versions.node.startsWith("20.");
  setFlagsFromString(isNode20 ? "--interrupt-budget=1000000" : "--invocation-count-for-turbofan=45000");
}
