import { setTimeout as sleep } from "node:timers/promises";
import { until } from "../../../deploy/lab/until.ts";
import { tunnelsOf } from "../../support/lab.ts";
import { atMost, repeat } from "../figures.ts";
import { cpuSeconds, memoryMiB } from "../processes.ts";
import { rounds } from "./rounds.ts";
import { emptyServer } from "./start.ts";

/** Holds one of the passes that run when nothing has changed. */
const windowSeconds = 30;
const windows = rounds(3);

/** After a start, paths are probed faster for a while, and some move home with a new process. */
async function isSettled(daemon) {
  const before = tunnelsOf(daemon).join();
  await sleep(15_000);
  return tunnelsOf(daemon).join() === before;
}

export async function* idleFigures({ site, size }) {
  const { daemon } = site;
  const baseline = site.lan.host.start(emptyServer);
  const read = () => [cpuSeconds(daemon.pid), tunnelsOf(daemon).reduce((sum, pid) => sum + cpuSeconds(pid), 0)];
  await until("the tunnels to stay as they are", () => isSettled(daemon), 300_000);
  const resident = [];
  const percents = await repeat(windows, async () => {
    const before = read();
    resident.push(...(await repeat(windowSeconds, () => sleep(1000).then(() => memoryMiB(daemon.pid)))));
    return read().map((seconds, index) => (100 * (seconds - before[index])) / windowSeconds);
  });
  yield atMost("RSS", resident, "MiB", size.most.residentMiB);
  yield atMost("RSS at its peak since the start", [memoryMiB(daemon.pid, "VmHWM")], "MiB");
  yield atMost("RSS of an empty Node server", [memoryMiB(baseline.pid)], "MiB");
  yield atMost(
    "idle CPU",
    percents.map(([own]) => own),
    "%",
    size.most.idlePercent,
    2,
  );
  yield atMost(
    "idle CPU of the OpenVPN processes",
    percents.map(([, theirs]) => theirs),
    "%",
    undefined,
    2,
  );
  await baseline.stop();
}
