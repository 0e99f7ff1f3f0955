import type { Status } from "../../status/types.ts";
import { catalogue } from "./catalogue.ts";
import type { Sample } from "./family.ts";

function quoted(text: string): string {
  return `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
}

function line(name: string, { suffix = "", labels, value }: Sample): string {
  const pairs = Object.entries(labels).map(([label, text = ""]) => `${label}=${quoted(text)}`);
  // A change of unit leaves noise in a fraction's last digits.
  const figure = Number.isInteger(value) ? value : Number(value.toPrecision(14));
  return `${name}${suffix}${pairs.length > 0 ? `{${pairs.join()}}` : ""} ${figure}\n`;
}

/** Prometheus' text format. It is made from the status alone, so no series outlives its subject. */
export function renderMetrics(status: Status): string {
  return catalogue
    .flatMap((family) => [
      `# HELP ${family.name} ${family.help}\n# TYPE ${family.name} ${family.type}\n`,
      ...family.samples(status).map((sample) => line(family.name, sample)),
    ])
    .join("");
}
