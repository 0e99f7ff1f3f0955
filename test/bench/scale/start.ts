import { rmSync } from "node:fs";
import { slicegate } from "../../../deploy/lab/cli.ts";
import { until } from "../../../deploy/lab/until.ts";
import { distinct } from "../../../native/collections/diff.ts";
import { atMost, repeat } from "../figures.ts";

const runs = 5;

const poller = `
  const again = () => setTimeout(ask, 10);
  const ask = () =>
    require("http")
      .get("http://127.0.0.1:8701/readyz", (answer) => (answer.resume().statusCode === 200 ? console.log(Date.now()) : again()))
      .on("error", again);
  console.error("asking");
  ask();`;

export const emptyServer = [
  process.execPath,
  "-e",
  `require("http").createServer((_, answer) => answer.end()).listen(8701)`,
];

async function timeToReady({ pod }, command) {
  const asking = pod.start([process.execPath, "-e", poller]);
  await asking.prints(/asking/);
  const startMs = Date.now();
  const program = pod.start(command);
  return { program, startMs, readyMs: Number(await asking.succeeds()) - startMs };
}

/** By the log, as asking for the status would slow the daemon. */
export function allUpAtMs({ stdout }, count) {
  const lines = [...stdout.matchAll(/"time":"([^"]+)".*"gateway (\S+) is up"/g)];
  const firsts = distinct(lines, ([, , name]) => name);
  return firsts.length === count && Date.parse(firsts.at(-1)[1]);
}

/** Each start finds nothing of ours in the kernel. */
async function start({ site, flags, size }, { keepsState }) {
  const stateFlags = ["--state-dir", site.files.state];
  await site.daemon.stop();
  await site.cli("cleanup", ...stateFlags).succeeds();
  if (!keepsState) rmSync(site.files.state, { recursive: true });
  const { program, startMs, readyMs } = await timeToReady(
    site,
    slicegate("run", ...site.inputFlags, ...stateFlags, ...flags),
  );
  site.daemon = program;
  const upAtMs = await until("every gateway to be up", () => allUpAtMs(program, size.gateways), 180_000);
  return { readyMs, upMs: upAtMs - startMs };
}

export async function* startFigures(estate) {
  const { site, size } = estate;
  const kept = await repeat(runs, () => start(estate, { keepsState: true }));
  const first = await repeat(runs, () => start(estate, { keepsState: false }));
  const column = (starts, key) => starts.map((one) => one[key]);
  yield atMost("start to ready", column(kept, "readyMs"), "ms", size.most.startMs);
  yield atMost("start to every gateway up", column(kept, "upMs"), "ms");
  yield atMost("first start to ready", column(first, "readyMs"), "ms", size.most.startMs);
  yield atMost("first start to every gateway up", column(first, "upMs"), "ms");
  const baseline = await repeat(runs, async () => {
    const { program, readyMs } = await timeToReady({ pod: site.lan.host }, emptyServer);
    await program.stop();
    return readyMs;
  });
  yield atMost("start of an empty Node server", baseline, "ms");
}
