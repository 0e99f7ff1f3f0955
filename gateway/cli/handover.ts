import { handoverCommand } from "../control/handover.ts";
import { askDaemon, type ControlFlags } from "./control.ts";
import { report } from "./output.ts";

/** `slicegate handover` */
export async function handover(flags: ControlFlags): Promise<number> {
  const answer = await askDaemon(handoverCommand, {}, flags);
  const other = answer.role === "active" ? "the standby" : "active";
  const own = answer.role === "active" ? "active" : "the standby";
  return report(answer, flags.json, () => [`This gateway is now ${own}, and the other is ${other}.`]);
}
