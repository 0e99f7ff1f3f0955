// How the page asks for the history. At a large site all series together would be too coarse, and slow to make.
import type { History, GatewayStatus, Status } from "../status/types.ts";
import type { Client, Reading } from "./client.ts";
import type { Span } from "./plot.ts";
import { uplinksOf } from "./samples.ts";

const mostGatewaysRead = 16;

/** Whether the series of all gateways are read. Only then has a slice's rate a past. */
export function readsAllGateways({ gateways }: Status): boolean {
  return gateways.length <= mostGatewaysRead;
}

/** The names whose series are needed, or none if all are. */
export function seriesNames(status: Status, plotted: readonly GatewayStatus[]): string[] {
  return readsAllGateways(status)
    ? []
    : [...new Set([...uplinksOf(status), ...plotted.map(({ name, peer = name }) => peer)])];
}

/** Reads the outages of `site`, or of all if that is empty, and the series of `names`. */
export async function readHistory(
  client: Client,
  span: Span,
  site: string,
  names: readonly string[],
): Promise<Reading<History>> {
  const timeOf = (seconds: number): string => new Date(seconds * 1000).toISOString();
  const query = (object: string, more?: object): URLSearchParams =>
    new URLSearchParams({
      since: timeOf(span.fromSeconds),
      until: timeOf(span.toSeconds),
      ...(object === "" ? {} : { object }),
      ...more,
    });
  if (site === "" && names.length === 0) return client.history(query(""));
  const [outages, figures] = await Promise.all([
    client.history(query(site, { points: "0" })),
    client.history(query(names.join())),
  ]);
  if (outages.state !== "answered") return outages;
  if (figures.state !== "answered") return figures;
  const { series, seriesStart, stepMs } = figures.value;
  return { state: "answered", value: { ...outages.value, series, seriesStart, stepMs } };
}
