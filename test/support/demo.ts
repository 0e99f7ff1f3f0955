import { readdirSync, readFileSync } from "node:fs";
import { until } from "../../deploy/lab/until.ts";
import { childrenOf } from "./lab.ts";

function descendantsOf(pid) {
  try {
    return childrenOf({ pid }).flatMap((child) => [child, ...descendantsOf(child)]);
  } catch {
    return [];
  }
}

export function isRunning(pid) {
  try {
    return !/^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, "utf8"));
  } catch {
    return false;
  }
}

export async function interruptLeavingNothing(t, lab, demo, expectedStatus) {
  const processes = descendantsOf(demo.pid);
  t.true(processes.length >= 15, "nine namespaces, two daemons and four tunnels");
  t.is(readdirSync(lab.folder).length, 1);
  t.is(await demo.stop("SIGINT"), expectedStatus);
  await until("its processes to end", () => !processes.some(isRunning), 5000);
  t.deepEqual(readdirSync(lab.folder), []);
}
