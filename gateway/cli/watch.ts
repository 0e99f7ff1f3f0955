import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "../../native/errors/failure.ts";
import { hasErrors } from "../../native/errors/problem.ts";
import { jsonText } from "../../native/process/quoting.ts";
import type { Status } from "../status/types.ts";
import { statusOrFailure } from "./client.ts";
import type { ClientFlags } from "./flags.ts";
import { counted } from "./output.ts";
import type { PreviousStatus } from "./status-tables.ts";
import { statusText } from "./status-text.ts";
import { canRedraw, stdoutStyle, paint, paragraph, type TextStyle } from "./terminal.ts";

type Reading = Status | Failure;

const intervalMs = 1000;

/**
 * The fields whose change prints the status again. Round-trip times and counters are left out, as they differ at every
 * poll.
 */
const stateFields =
  `cluster ready interfaces wans policies gateways paths slices lines queues problems appPods expose reach qos
  name namespace id role state active standing addresses address nextHop metric wan members percent keys mtu failovers
  interface subnet target to port device class guaranteedKbps ceilingKbps priority dscpClass code severity object
  peerSite report activeWan onBackup`.split(/\s+/);

function describe(reading: Reading, style: TextStyle, previous?: PreviousStatus): string {
  if (!(reading instanceof Failure)) return statusText(reading, style, previous);
  return paragraph(`${paint("waiting", "bad", style)} `, reading.message, style);
}

/** For a pipe or `--json`: prints a reading only when its state differs from the last one printed. */
function printer(json: boolean | undefined): (reading: Reading) => void {
  let printed: string | undefined;
  return (reading) => {
    const hasFailed = reading instanceof Failure;
    const fingerprint = hasFailed ? "away" : JSON.stringify(reading, stateFields);
    if (fingerprint === printed) return;
    printed = fingerprint;
    if (json) console.log(jsonText(hasFailed ? { error: reading.message } : reading, 0));
    else console.log(`--- ${new Date().toISOString()}\n${describe(reading, stdoutStyle())}\n`);
  };
}

/** Takes over the terminal until the process ends. */
function screen(): (reading: Reading) => void {
  const { stdout } = process;
  let draw = (): void => undefined;
  let last: { status: Status; atMs: number } | undefined;
  // Switch to the alternate screen, hide the cursor, and turn off line wrapping.
  stdout.write("\x1b[?1049h\x1b[?25l\x1b[?7l");
  process.on("exit", () => stdout.write("\x1b[?7h\x1b[?25h\x1b[?1049l"));
  stdout.on("resize", () => draw());
  return (reading) => {
    const atMs = performance.now();
    const previous = last && { status: last.status, agoMs: atMs - last.atMs };
    last = reading instanceof Failure ? undefined : { status: reading, atMs };
    draw = () => {
      const style = stdoutStyle();
      const lines = describe(reading, style, previous).split("\n");
      const shown = lines.slice(0, Math.max(1, (stdout.rows || Infinity) - 2));
      const cut = lines.length > shown.length ? `  ${counted(lines.length - shown.length, "more line")} below.` : "";
      const foot = paint(`${new Date().toTimeString().slice(0, 8)}  Ctrl-C ends.${cut}`, "faint", style);
      // Each line is overwritten in place, as clearing the screen first would flicker.
      stdout.write(`\x1b[H${[...shown, "", foot].join("\x1b[K\n")}\x1b[J`);
    };
    draw();
  };
}

/**
 * Polls and shows the status every second. Exits at a signal or when the reader leaves, with the exit status of the
 * last reading.
 */
export async function watchStatus(flags: ClientFlags): Promise<never> {
  let reading: Reading | undefined;
  const end = (): never => process.exit(!reading || reading instanceof Failure || hasErrors(reading.problems) ? 1 : 0);
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, end);
  process.stdout.on("error", end);
  // Take over the screen only after the first request, which may throw a UsageError.
  reading = await statusOrFailure(flags);
  const show = canRedraw() && !flags.json ? screen() : printer(flags.json);
  for (;;) {
    show(reading);
    await sleep(intervalMs);
    reading = await statusOrFailure(flags);
  }
}
