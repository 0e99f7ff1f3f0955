// Gives the measured site a core of its own, so that its peers cannot starve it.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";

function allowedCores() {
  const [, list] = /^Cpus_allowed_list:\s+(\S+)/m.exec(readFileSync("/proc/self/status", "utf8"));
  return list.split(",").flatMap((span) => {
    const [first, last = first] = span.split("-").map(Number);
    return Array.from({ length: last - first + 1 }, (_, index) => first + index);
  });
}

const moveTo = (cores) =>
  execFileSync("taskset", ["--all-tasks", "--pid", "--cpu-list", cores.join(), `${process.pid}`]);

/**
 * Keeps this process, and all that it starts meanwhile, off one core. `figures` is given the command under which a
 * program runs on that core.
 */
export async function* withOwnCore(figures) {
  const [own, ...others] = allowedCores();
  if (others.length === 0) throw new Error("This benchmark needs two cores.");
  moveTo(others);
  try {
    yield* figures(["taskset", "--cpu-list", `${own}`]);
  } finally {
    moveTo([own, ...others]);
  }
}
