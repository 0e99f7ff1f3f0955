import type { DoctorReport } from "../doctor/run-checks.ts";
import type { Finding } from "../doctor/finding.ts";
import { counted, joinSections, severityTones } from "./output.ts";
import { paint, paragraph, printable, type TextStyle, type Tone } from "./terminal.ts";

const tones: Record<Finding["outcome"], Tone> = { ok: "good", skipped: "faint", ...severityTones };
const indent = " ".repeat(9);

function describeFinding(
  { check, subject, outcome, message, remedy, commands = [] }: Finding,
  style: TextStyle,
): string {
  const lead = paint(outcome.padEnd(indent.length), tones[outcome], style);
  return [
    paragraph(lead, `${check}${subject ? ` ${subject}` : ""}: ${message}`, style),
    ...(remedy ? [paragraph(`${indent}${paint("Fix:", "strong", style)} `, remedy, style)] : []),
    // Never wrapped, so that they can be pasted.
    ...commands.map((command) => `${indent}     ${printable(command)}`),
  ].join("\n");
}

/** Doctor's report as text. Errors come last, so that they are on the screen when the command ends. */
export function doctorText({ findings }: DoctorReport, style: TextStyle): string {
  const having = (...outcomes: Finding["outcome"][]): string[] =>
    findings.filter(({ outcome }) => outcomes.includes(outcome)).map((finding) => describeFinding(finding, style));
  const warnings = having("warning");
  const errors = having("error");
  const counts = [counted(errors.length, "error"), counted(warnings.length, "warning")].join(", ");
  return joinSections([
    [...having("ok"), ...having("skipped")].join("\n"),
    ...warnings,
    ...errors,
    `${counts}, ${having("ok").length} ok, ${having("skipped").length} skipped.`,
  ]);
}
