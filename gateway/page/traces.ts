// Which lines each plot has.
import type { GatewayStatus, Status } from "../status/types.ts";
import { readsAllGateways } from "./history.ts";
import { keyOf, uplinksOf, type Field, type Sample } from "./samples.ts";
import { WanNames } from "./wan-names.ts";

export interface Trace {
  label: string;
  /** A colour of the theme. */
  colour: string;
  /** `second` is another figure of the same link. A `limit` is set, and not measured. */
  look: "first" | "second" | "limit";
  values: (number | null)[];
}

/** A WAN or a gateway. */
export interface Link {
  label: string;
  key: string;
  colour: string;
}

const paletteSize = 8;

function colourAt(index: number): string {
  return `line-${index % paletteSize}`;
}

function valuesOf(samples: readonly Sample[], key: string, field: Field, scale: number = 1): Trace["values"] {
  return samples.map(({ figures }) => {
    const value = figures.get(key)?.[field];
    return typeof value === "number" ? value * scale : null;
  });
}

/** The WANs, and those of the gateways that are plotted. A link has the same colour in every plot. */
export function linksOf(status: Status, plotted: readonly GatewayStatus[]): { wans: Link[]; gateways: Link[] } {
  const wans = status.wans.filter(({ state }) => state !== "disabled");
  return {
    wans: wans.map(({ name }, index) => ({ label: name, key: keyOf.wan(name), colour: colourAt(index) })),
    gateways: plotted.map((gateway, index) => ({
      label: `${gateway.peer ?? gateway.name}${status.slices.length > 1 ? ` (${gateway.slice})` : ""}`,
      key: keyOf.gateway(gateway),
      colour: colourAt(wans.length + index),
    })),
  };
}

/** What ordinary traffic gets on each link, and what probes get if that differs. */
export function roundTripTraces(links: readonly Link[], samples: readonly Sample[]): Trace[] {
  return links.flatMap(({ label, key, colour }): Trace[] => {
    const probes = valuesOf(samples, key, "rttMs");
    const values = valuesOf(samples, key, "trafficRttMs").map((value, index) => value ?? probes[index] ?? null);
    const differs = values.some((value, index) => (value ?? 0) - (probes[index] ?? Infinity) >= 1);
    const first: Trace = { label, colour, look: "first", values };
    return differs ? [first, { label: `${label} probes`, colour, look: "second", values: probes }] : [first];
  });
}

/** Only the lines that are ever above 0. */
export function lossTraces(links: readonly Link[], samples: readonly Sample[]): Trace[] {
  return links
    .flatMap(({ label, key, colour }): Trace[] => [
      { label: `${label} dropped`, colour, look: "first", values: valuesOf(samples, key, "dropPercent") },
      { label: `${label} lost`, colour, look: "second", values: valuesOf(samples, key, "lossPercent") },
    ])
    .filter(({ values }) => values.some((value) => value !== null && value > 0));
}

type RateLine = [label: string, key: string, field: Field];
type Limit = [label: string, colour: string, kbps?: number];

function rateTraces(samples: readonly Sample[], lines: readonly RateLine[], limits: readonly Limit[]): Trace[] {
  return [
    ...lines.map(([label, key, field], index): Trace => ({
      label,
      colour: colourAt(index),
      look: index < 2 ? "first" : "second",
      values: valuesOf(samples, key, field, 1 / 1000),
    })),
    ...limits.flatMap(([label, colour, kbps = 0]): Trace[] =>
      kbps > 0 ? [{ label, colour, look: "limit", values: samples.map(() => kbps / 1000) }] : [],
    ),
  ];
}

function bothWays(key: string): RateLine[] {
  return [
    ["out", key, "sentKbps"],
    ["in", key, "receivedKbps"],
  ];
}

type RateSubject = [title: string, traces: (samples: readonly Sample[]) => Trace[]];

/** By its title, the lines in Mbit/s of each thing whose rate can be plotted. The first one has a history. */
export function rateSubjects(status: Status, gateways: readonly Link[]): Map<string, RateSubject[1]> {
  const names = new WanNames(status.wans);
  const devices = uplinksOf(status);
  const slices = status.slices.map(({ name, qos }): RateSubject => {
    const byUplink = devices.map((device): RateLine => [
      `${names.of(device)} out`,
      keyOf.slice(name, device),
      "sentKbps",
    ]);
    const limits: Limit[] = [
      ["guarantee", "good", qos.guaranteedKbps],
      ["ceiling", "bad", qos.ceilingKbps],
    ];
    return [`slice ${name}`, (samples) => rateTraces(samples, [...bothWays(keyOf.slice(name)), ...byUplink], limits)];
  });
  const uplinks = devices.map((device): RateSubject => {
    const name = names.of(device);
    const upload = status.queues.find((queue) => queue.device === device && queue.class === "other")?.ceilingKbps;
    return [`uplink ${name}`, (samples) => rateTraces(samples, bothWays(keyOf.wan(name)), [["upload", "bad", upload]])];
  });
  const sites = gateways.map(({ label, key }): RateSubject => [
    `site ${label}`,
    (samples) => rateTraces(samples, bothWays(key), []),
  ]);
  const own = readsAllGateways(status) ? [...slices, ...uplinks] : [...uplinks, ...slices];
  return new Map(status.gateways.length > 1 ? [...own, ...sites] : own);
}
