import { readFileSync } from "node:fs";

/** Whether a slicegate holds this network namespace's lock. Trying to take it could turn away one that is starting. */
export function isNamespaceLocked(): boolean {
  return / @slicegate\.+$/m.test(readFileSync("/proc/net/unix", "latin1"));
}
