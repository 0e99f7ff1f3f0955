import { readdirSync, readFileSync } from "node:fs";

/** Of a process's threads, to the nanosecond, and of the children that it has reaped, in the kernel's hundredths. */
export function cpuSeconds(pid) {
  const threads = readdirSync(`/proc/${pid}/task`).map(
    (thread) => parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8")) / 1e9,
  );
  const reaped = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").slice(13, 15);
  return [...threads, ...reaped.map((ticks) => ticks / 100)].reduce((sum, seconds) => sum + seconds);
}

/** With each shared page divided among its users. */
export function proportionalMiB(pid) {
  return Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))[1]) / 1024;
}

/** Of all cores together, interrupts included. */
export function machineBusySeconds() {
  const [user, nice, system, , , hard, soft] = readFileSync("/proc/stat", "utf8").split(/\s+/).slice(1).map(Number);
  return (user + nice + system + hard + soft) / 100;
}

/** `field` is VmRSS, or VmHWM for the most that it has been. */
export function memoryMiB(pid, field = "VmRSS") {
  return Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
}
