import { hasErrors, type Problem } from "../../native/values/problem.ts";

type Cell = string | number | undefined;

/** Empty if there are no rows. */
export function table(heads: readonly string[], rows: readonly Cell[][]): string {
  if (rows.length === 0) return "";
  // Names come from resources, and a terminal would obey a control character in one.
  const lines = [heads, ...rows].map((row) => row.map((cell) => String(cell ?? "").replace(/\p{Cc}/gu, " ") || "-"));
  const widths = heads.map((_, column) => Math.max(...lines.map((line) => line[column]?.length ?? 0)));
  return lines
    .map((line) =>
      line
        .map((cell, column) => cell.padEnd(widths[column] ?? 0))
        .join("  ")
        .trimEnd(),
    )
    .join("\n");
}

export function describeProblems(problems: readonly Problem[]): string {
  return problems
    .map(({ severity, code, object, message }) => `${severity} ${code} ${object}\n  ${message}`)
    .join("\n");
}

/** Prints a command's result as JSON or as sections of text, and returns its exit status. */
export function report(
  result: object & { problems?: readonly Problem[] },
  json: boolean | undefined,
  sections: () => string[],
): number {
  console.log(json ? JSON.stringify(result, undefined, 2) : sections().filter(Boolean).join("\n\n"));
  return hasErrors(result.problems ?? []) ? 1 : 0;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
