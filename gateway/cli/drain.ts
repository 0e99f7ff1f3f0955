import { describeRemains, drainCommand, undrainCommand } from "../control/drain.ts";
import { askDaemon, type ControlFlags } from "./control.ts";
import { report } from "./output.ts";
import { printable } from "./terminal.ts";

interface DrainFlags extends ControlFlags {
  wait: boolean;
  timeout: number;
  force?: boolean;
}

/** `slicegate drain`. The exit status is 1 if it has waited, and the WAN is still in use. */
export async function drain(flags: DrainFlags, { args: [wan = ""] }: { args: string[] }): Promise<number> {
  const request = { wan, force: flags.force === true, waitSeconds: flags.wait ? flags.timeout : 0 };
  const answer = await askDaemon(drainCommand, request, flags);
  const { device, empty } = answer;
  const unfinished = flags.wait
    ? `${device} stays drained, but is still in use after ${flags.timeout} s. To wait longer`
    : `${device} is drained, but not empty yet. To wait for that`;
  const lines = empty
    ? [`${device} is drained and empty. After the work: slicegate undrain ${device}`]
    : [`${unfinished}: slicegate drain ${device}`, ...describeRemains(answer)];
  report(answer, flags.json, () => [lines.map(printable).join("\n")]);
  return empty || !flags.wait ? 0 : 1;
}

export async function undrain(flags: ControlFlags, { args: [wan = ""] }: { args: string[] }): Promise<number> {
  const answer = await askDaemon(undrainCommand, { wan }, flags);
  const outcome = answer.wasDrained ? "is no longer drained" : "was not drained";
  return report(answer, flags.json, () => [printable(`${answer.device} ${outcome}.`)]);
}
