import { setPriority } from "node:os";

const niceness = -15;

/** Lets the calling thread run before the daemon's others, and before other programs. */
export function raisePriority(): void {
  try {
    // On Linux this sets only the calling thread's.
    setPriority(niceness);
  } catch {
    // Without CAP_SYS_NICE it keeps the daemon's.
  }
}
