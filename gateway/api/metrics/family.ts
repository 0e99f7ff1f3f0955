import type { Status } from "../../status/types.ts";

export type Labels = Readonly<Record<string, string | undefined>>;

export interface Sample {
  /** A histogram's `_bucket`, `_sum` or `_count`. */
  suffix?: string;
  labels: Labels;
  value: number;
}

/** One metric, with all of its series. */
export interface Family {
  name: string;
  type: "gauge" | "counter" | "histogram";
  help: string;
  labels: readonly string[];
  samples(status: Status): Sample[];
}

type Value = number | boolean | undefined;
type Declare<Item> = (name: string, help: string, read: (item: Item) => Value) => Family;

/**
 * Declares metrics that have a series for each of some items of the status. An undefined value is no series. A name
 * that ends in `_total` is a counter's.
 */
export function metricsOf<Item>(
  items: (status: Status) => readonly Item[],
  labels: Readonly<Record<string, (item: Item) => string | undefined>> = {},
): Declare<Item> {
  const labelsOf = (item: Item): Labels =>
    Object.fromEntries(Object.entries(labels).map(([label, read]) => [label, read(item)]));
  return (name, help, read) => ({
    name,
    type: name.endsWith("_total") ? "counter" : "gauge",
    help,
    labels: Object.keys(labels),
    samples: (status) =>
      items(status).flatMap((item) => {
        const value = read(item);
        return value === undefined ? [] : { labels: labelsOf(item), value: Number(value) };
      }),
  });
}
