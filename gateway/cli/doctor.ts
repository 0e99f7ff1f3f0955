import { readContext, type DaemonFlags, type DoctorContext } from "../doctor/context.ts";
import { runChecks } from "../doctor/run-checks.ts";
import { statusOrFailure } from "./client.ts";
import { doctorText } from "./doctor-text.ts";
import { siteOptions, type ClientFlags, type InputFlags } from "./flags.ts";
import { report } from "./output.ts";
import { stdoutStyle } from "./terminal.ts";

export type DoctorFlags = ClientFlags & InputFlags & Omit<DaemonFlags, "restPort" | "healthPort">;

export async function doctorContext(flags: DoctorFlags): Promise<DoctorContext> {
  return readContext({ ...flags, ...siteOptions(flags) }, await statusOrFailure(flags));
}

export async function doctor(flags: DoctorFlags): Promise<number> {
  const result = await runChecks(await doctorContext(flags));
  report(result, flags.json, () => [doctorText(result, stdoutStyle())]);
  return result.ok ? 0 : 1;
}
