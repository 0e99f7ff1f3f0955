import type { Examination } from "../doctor/examine.ts";
import type { Finding } from "../doctor/finding.ts";
import { counted, joinSections, severityTones } from "./output.ts";
import { paint, paragraph, printable, type Look, type Tone } from "./terminal.ts";

const tones: Record<Finding["outcome"], Tone> = { ok: "good", skipped: "faint", ...severityTones };
const indent = " ".repeat(9);

function describeFinding({ check, subject, outcome, message, remedy, commands = [] }: Finding, look: Look): string {
  const lead = paint(outcome.padEnd(indent.length), tones[outcome], look);
  return [
    paragraph(lead, `${check}${subject ? ` ${subject}` : ""}: ${message}`, look),
    ...(remedy ? [paragraph(`${indent}${paint("Fix:", "strong", look)} `, remedy, look)] : []),
    // Never wrapped, so that they can be pasted.
    ...commands.map((command) => `${indent}     ${printable(command)}`),
  ].join("\n");
}

/** Errors come last, where the eye is when the command ends. */
export function doctorText({ findings }: Examination, look: Look): string {
  const having = (...outcomes: Finding["outcome"][]): string[] =>
    findings.filter(({ outcome }) => outcomes.includes(outcome)).map((finding) => describeFinding(finding, look));
  const [warnings, errors] = [having("warning"), having("error")];
  const counts = [counted(errors.length, "error"), counted(warnings.length, "warning")].join(", ");
  return joinSections([
    [...having("ok"), ...having("skipped")].join("\n"),
    ...warnings,
    ...errors,
    `${counts}, ${having("ok").length} ok, ${having("skipped").length} skipped.`,
  ]);
}
