// Whether the daemon or one of its tunnels' processes had no time to spare.
import { readFile } from "node:fs/promises";

/** By process: how long it has run, or waited for a processor. That also shows a busy host, and a pod's CPU limit. */
export type BusyTimes = { atMs: number; busyMs: Map<string, number> } | undefined;

const boundShare = 0.8;

/** Undefined if the kernel lacks these files. */
export async function readBusyTimes(): Promise<BusyTimes> {
  const own = String(process.pid);
  const read = (file: string): Promise<string | undefined> => readFile(file, "utf8").catch(() => undefined);
  const children = await read(`/proc/self/task/${own}/children`);
  if (children === undefined) return undefined;
  const busyMs = new Map<string, number>();
  for (const pid of [own, ...children.split(" ").filter(Boolean)]) {
    const [runNs, waitNs] = (await read(`/proc/${pid}/schedstat`))?.split(" ") ?? [];
    if (waitNs !== undefined) busyMs.set(pid, (Number(runNs) + Number(waitNs)) / 1e6);
  }
  return busyMs.has(own) ? { atMs: performance.now(), busyMs } : undefined;
}

export function wasCpuBound(before: BusyTimes, after: BusyTimes): boolean | undefined {
  if (!before || !after) return undefined;
  const boundMs = boundShare * (after.atMs - before.atMs);
  return [...after.busyMs].some(([pid, busyMs]) => busyMs - (before.busyMs.get(pid) ?? busyMs) >= boundMs);
}
