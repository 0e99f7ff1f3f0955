import { hasErrors, type Problem, type Severity } from "../../native/errors/problem.ts";
import { jsonText } from "../../native/process/quoting.ts";
import { stdoutStyle, paint, paragraph, plain, printable, type TextStyle, type Tone } from "./terminal.ts";

export type Cell = string | number | undefined | { text: string; tone?: Tone };

export const severityTones: Record<Severity, Tone> = { error: "bad", warning: "doubtful" };

/** Formats rows as aligned columns, with "-" for an empty cell. Returns "" if there are no rows. */
export function table(heads: readonly string[], rows: readonly Cell[][], style: TextStyle = plain): string {
  if (rows.length === 0) return "";
  const lines = [heads.map((text): Cell => ({ text, tone: "faint" })), ...rows].map((row) =>
    row.map((cell) => {
      const { text, tone } = typeof cell === "object" ? cell : { text: String(cell ?? ""), tone: undefined };
      return { text: printable(text) || "-", tone };
    }),
  );
  const widths = heads.map((_, column) => Math.max(...lines.map((line) => line[column]?.text.length ?? 0)));
  return lines
    .map((line) =>
      line
        .map(({ text, tone }, column) => paint(text, tone, style) + " ".repeat((widths[column] ?? 0) - text.length))
        .join("  ")
        .trimEnd(),
    )
    .join("\n");
}

export function describeProblems(problems: readonly Problem[], style: TextStyle = stdoutStyle()): string {
  return problems
    .map(({ severity, code, object, message }) => {
      const title = `${paint(severity, severityTones[severity], style)} ${printable(`${code} ${object}`)}`;
      return `${title}\n${paragraph("  ", message, style)}`;
    })
    .join("\n");
}

export function joinSections(sections: readonly string[]): string {
  return sections.filter(Boolean).join("\n\n");
}

/** Prints a command's result as JSON or as sections of text, and returns its exit status. */
export function report(
  result: object & { problems?: readonly Problem[] },
  json: boolean | undefined,
  sections: () => string[],
): number {
  console.log(json ? jsonText(result) : joinSections(sections()));
  return hasErrors(result.problems ?? []) ? 1 : 0;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** With three digits, for a rate that was measured. */
export function bitRate(kbps: number): string {
  const digits = (value: number): number => Number(value.toPrecision(3));
  return kbps < 999.5 ? `${digits(kbps)} kbit/s` : `${digits(kbps / 1000)} Mbit/s`;
}

export function byteSize(bytes: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power] ?? ""}`;
}

export function milliseconds(ms: number | undefined): string {
  return ms === undefined ? "" : `${ms.toFixed(1)} ms`;
}

export function rate(kbps: number): string {
  if (kbps === 0) return "";
  return kbps < 1000 ? `${kbps} kbit/s` : `${kbps / 1000} Mbit/s`;
}
