import { createInterface } from "node:readline/promises";
import { bytesPerMegabyte } from "../../cnf/metering/budget.ts";
import { distinct } from "../../native/collections/diff.ts";
import { directions } from "../../tc/tree.ts";
import { speedtestCommand, speedtestTermsCommand } from "../control/speedtest.ts";
import type { PathResult, RunResult, Suggestion, UnusedWan } from "../control/speedtest.ts";
import { askDaemon, type ControlFlags } from "./control.ts";
import { bitRate, byteSize, report, table, type Cell } from "./output.ts";
import { printable, stdoutStyle } from "./terminal.ts";

interface SpeedtestFlags extends ControlFlags {
  peer: string;
  slice?: string;
  seconds: number;
  megabytes: number;
  /** Undefined asks the user. */
  metered?: boolean;
}

/** Each limit's name in the table and, if it allows no suggestion, the reason. */
const limits: Record<RunResult["limit"], [name: string, note?: string]> = {
  line: ["this line"],
  eitherLine: ["a line"],
  ceiling: ["the ceiling", "The slice's ceiling was reached, so the line may be faster."],
  statedRate: ["stated rate", "This WAN's uploadKbps or downloadKbps was reached. To measure the line, raise it."],
  peerStatedRate: ["peer's stated rate", "The peer's WAN reached its stated rate, so this line may be faster."],
  cpu: ["this CPU", "A process here had no time to spare, so the line may be faster."],
  peerCpu: ["peer's CPU", "A process at the peer had no time to spare, so the line may be faster."],
  tooShort: ["too short", "A run ended before its rate was steady. Raise --seconds or --megabytes."],
  reverseTraffic: [
    "other traffic",
    'The WAN was busy in the other direction, which slows TCP. "slicegate top" shows who uses it.',
  ],
  unknown: ["unknown", "Nothing shows that the line was full. Loss or a policer may have held TCP back."],
};

const whyUnused: Record<UnusedWan["state"], string> = {
  drained: "it is drained",
  offline: "it is offline",
  online: "no path to this peer runs on it",
};

/** Asks at a terminal. Elsewhere the answer is no. */
async function mayUseMetered(flags: SpeedtestFlags): Promise<boolean> {
  if (!process.stdin.isTTY) return false;
  const { metered } = await askDaemon(speedtestTermsCommand, { peer: flags.peer, slice: flags.slice }, flags);
  if (metered.length === 0) return false;
  const findings = metered.map(({ id, where, bytes }) => {
    const most = byteSize(directions.length * Math.min(bytes, flags.megabytes * bytesPerMegabyte));
    return printable(`Path ${id} is metered ${where}, and would carry up to ${most} of data.`);
  });
  const terminal = createInterface({ input: process.stdin, output: process.stderr, terminal: false });
  const closed = new Promise<string>((resolve) => terminal.once("close", () => resolve("")));
  const answer = await Promise.race([terminal.question(`${findings.join("\n")}\nTest metered paths? [y/N] `), closed]);
  terminal.close();
  return /^y(es)?$/i.test(answer.trim());
}

function runRows({ id, wan, ...runs }: PathResult): Cell[][] {
  return directions.flatMap((direction) => {
    const run = runs[direction];
    if (!run) return [];
    const { rateKbps, lineKbps, idleRttMs, loadedRttMs, isDelayCapped, limit } = run;
    const loaded = loadedRttMs && `${loadedRttMs.toFixed(1)} ms${isDelayCapped ? " or more" : ""}`;
    const rates = [bitRate(rateKbps), lineKbps && bitRate(lineKbps)];
    return [[id, wan, direction, ...rates, `${idleRttMs.toFixed(1)} ms`, loaded, limits[limit][0]]];
  });
}

function describeSuggestion({ wan, setting, kbps, needsFasterPeer }: Suggestion): string {
  return `Suggested: wans.${wan}.${setting}: ${kbps}${needsFasterPeer ? ", if the peer's line is the faster one" : ""}`;
}

function runsOf(paths: readonly PathResult[]): RunResult[] {
  return paths.flatMap((path) => directions.flatMap((direction) => path[direction] ?? []));
}

function pathNotes(path: PathResult): string[] {
  const { id, wan = "the WAN", skipped, drained } = path;
  return [
    ...(skipped ? [`Path ${id} was skipped: ${skipped}.`] : []),
    ...(drained ? [`Path ${id} runs on a WAN that is drained, here or at the peer.`] : []),
    ...directions.flatMap((direction) => {
      const otherKbps = path[direction]?.otherKbps;
      if (otherKbps === undefined) return [];
      return `Path ${id}'s ${direction} shared ${wan} with about ${bitRate(otherKbps)} of other traffic, which RATE leaves out.`;
    }),
  ];
}

/** What follows the table: why something was not measured, or not truly, and then the suggestions. */
export function speedtestNotes(
  paths: readonly PathResult[],
  unusedWans: readonly UnusedWan[],
  suggestions: readonly Suggestion[],
): string[] {
  return [
    ...paths.flatMap(pathNotes),
    ...unusedWans.map(({ wan, state }) => `${wan} was not tested: ${whyUnused[state]}.`),
    ...distinct(runsOf(paths).flatMap(({ limit }) => limits[limit][1] ?? [])),
    ...suggestions.map(describeSuggestion),
  ];
}

/** `slicegate speedtest`. The exit status is 1 if no path could be tested. */
export async function speedtest(flags: SpeedtestFlags): Promise<number> {
  const { peer, slice, seconds, megabytes } = flags;
  const request = { peer, slice, seconds, megabytes, mayUseMetered: flags.metered ?? (await mayUseMetered(flags)) };
  const answer = await askDaemon(speedtestCommand, request, flags);
  const { paths, unusedWans, suggestions } = answer;
  const heads = ["PATH", "WAN", "DIRECTION", "RATE", "ON THE WAN", "IDLE", "UNDER LOAD", "LIMIT"];
  report(answer, flags.json, () => [
    table(heads, paths.flatMap(runRows), stdoutStyle()),
    speedtestNotes(paths, unusedWans, suggestions).map(printable).join("\n"),
  ]);
  return runsOf(paths).length > 0 ? 0 : 1;
}
