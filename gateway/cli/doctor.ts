import { observe, type Given, type DoctorContext } from "../doctor/context.ts";
import { examine } from "../doctor/examine.ts";
import { statusOrFailure } from "./client.ts";
import { doctorText } from "./doctor-text.ts";
import { siteOptions, type ClientFlags, type InputFlags } from "./flags.ts";
import { report } from "./output.ts";
import { lookOfOutput } from "./terminal.ts";

export type DoctorFlags = ClientFlags & InputFlags & Omit<Given, "restPort" | "healthPort">;

export async function sceneOf(flags: DoctorFlags): Promise<DoctorContext> {
  return observe({ ...flags, ...siteOptions(flags) }, await statusOrFailure(flags));
}

export async function doctor(flags: DoctorFlags): Promise<number> {
  const examination = await examine(await sceneOf(flags));
  report(examination, flags.json, () => [doctorText(examination, lookOfOutput())]);
  return examination.ok ? 0 : 1;
}
