import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "../../native/errors/failure.ts";
import { hasErrors } from "../../native/errors/problem.ts";
import { jsonText } from "../../native/process/quoting.ts";
import type { Status } from "../status/types.ts";
import { statusOrFailure } from "./client.ts";
import type { ClientFlags } from "./flags.ts";
import { counted } from "./output.ts";
import type { Earlier } from "./status-tables.ts";
import { statusText } from "./status-text.ts";
import { canRedraw, lookOfOutput, paint, paragraph, type Look } from "./terminal.ts";

type Reading = Status | Failure;

const intervalMs = 1000;

/** The fields whose change is news. Round trips and counters differ at every look. */
const stateFields =
  `cluster ready interfaces wans policies gateways paths slices queues problems appPods expose reach qos
  name namespace id role state active standing addresses address nextHop metric wan members percent keys mtu failovers
  interface subnet target to port device class guaranteedKbps ceilingKbps priority dscpClass code severity object`.split(
    /\s+/,
  );

function describe(reading: Reading, look: Look, earlier?: Earlier): string {
  if (!(reading instanceof Failure)) return statusText(reading, look, earlier);
  return paragraph(`${paint("waiting", "bad", look)} `, reading.message, look);
}

function printer(json: boolean | undefined): (reading: Reading) => void {
  let printed: string | undefined;
  return (reading) => {
    const isAway = reading instanceof Failure;
    const essence = isAway ? "away" : JSON.stringify(reading, stateFields);
    if (essence === printed) return;
    printed = essence;
    if (json) console.log(jsonText(isAway ? { error: reading.message } : reading, 0));
    else console.log(`--- ${new Date().toISOString()}\n${describe(reading, lookOfOutput())}\n`);
  };
}

/** Takes over the terminal until the process ends. */
function screen(): (reading: Reading) => void {
  const { stdout } = process;
  let draw = (): void => undefined;
  let last: { status: Status; atMs: number } | undefined;
  // The second screen, no cursor, and no wrapping of a table that is too wide.
  stdout.write("\x1b[?1049h\x1b[?25l\x1b[?7l");
  process.on("exit", () => stdout.write("\x1b[?7h\x1b[?25h\x1b[?1049l"));
  stdout.on("resize", () => draw());
  return (reading) => {
    const atMs = performance.now();
    const earlier = last && { status: last.status, agoMs: atMs - last.atMs };
    last = reading instanceof Failure ? undefined : { status: reading, atMs };
    draw = () => {
      const look = lookOfOutput();
      const lines = describe(reading, look, earlier).split("\n");
      const shown = lines.slice(0, Math.max(1, (stdout.rows || Infinity) - 2));
      const cut = lines.length > shown.length ? `  ${counted(lines.length - shown.length, "more line")} below.` : "";
      const foot = paint(`${new Date().toTimeString().slice(0, 8)}  Ctrl-C ends.${cut}`, "faint", look);
      // Each line is overwritten in place, as clearing the screen first would flicker.
      stdout.write(`\x1b[H${[...shown, "", foot].join("\x1b[K\n")}\x1b[J`);
    };
    draw();
  };
}

/** Ends at a signal or when the reader leaves, with the exit status of the last reading. */
export async function watchStatus(flags: ClientFlags): Promise<never> {
  let reading: Reading | undefined;
  const end = (): never => process.exit(!reading || reading instanceof Failure || hasErrors(reading.problems) ? 1 : 0);
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, end);
  process.stdout.on("error", end);
  // Wrong usage shows at the first question, which is why the screen is taken only after it.
  reading = await statusOrFailure(flags);
  const show = canRedraw() && !flags.json ? screen() : printer(flags.json);
  for (;;) {
    show(reading);
    await sleep(intervalMs);
    reading = await statusOrFailure(flags);
  }
}
