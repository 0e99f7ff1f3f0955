// The figures that the plots draw, from the daemon's history and from the statuses that the page has read.
import type { History, GatewayStatus, Status } from "../status/types.ts";
import { carryingPaths, probeLossPercent } from "./load.ts";

export const fields = ["rttMs", "trafficRttMs", "lossPercent", "dropPercent", "sentKbps", "receivedKbps"] as const;
export type Field = (typeof fields)[number];
type Figures = Partial<Record<Field, number | null>>;

/** The figures of one moment, by the keys that `keyOf` makes. */
export interface Sample {
  seconds: number;
  figures: ReadonlyMap<string, Figures>;
  /** The first status has none, as a rate takes two. */
  hasRates: boolean;
}

export const keyOf = {
  wan: (name: string) => `wan ${name}`,
  gateway: ({ name, namespace = "" }: { name: string; namespace?: string }) => `gateway ${namespace}/${name}`,
  /** With a device, only what the slice sends on that uplink. */
  slice: (name: string, device: string = "") => `slice ${name}/${device}`,
};

/** A longer gap between statuses means an outage or a sleeping tab. */
export const gapSeconds = 4;

export function secondsOf(time: string): number {
  return Date.parse(time) / 1000;
}

export function uplinksOf({ wans, implicitUplink }: Status): string[] {
  return [...new Set([...wans.map(({ device }) => device), ...(implicitUplink ? [implicitUplink] : [])])];
}

function countersOf({ devices, queues }: Status): Map<string, number> {
  return new Map([
    ...devices.flatMap(({ name, sentBytes, receivedBytes }) => [
      [`out ${name}`, sentBytes] as const,
      [`in ${name}`, receivedBytes] as const,
    ]),
    ...queues.flatMap(({ device, slice, class: kind, sentBytes }) =>
      kind === "slice" ? [[`${slice ?? ""} on ${device}`, sentBytes] as const] : [],
    ),
  ]);
}

/** The figures of a status. Rates are those since `before`, if that is recent. */
export function liveSample(before: Status | undefined, status: Status): Sample {
  const seconds = secondsOf(status.time);
  const elapsed = before ? seconds - secondsOf(before.time) : 0;
  const hasRates = elapsed > 0 && elapsed <= gapSeconds;
  const [former, counters] = [before && countersOf(before), countersOf(status)];
  // A counter starts again when its device or class is made anew.
  const grownBytes = (key: string): number => Math.max(0, (counters.get(key) ?? 0) - (former?.get(key) ?? Infinity));
  const kbps = (keys: readonly string[]): number | undefined =>
    hasRates ? (8 * keys.reduce((sum, key) => sum + grownBytes(key), 0)) / elapsed / 1000 : undefined;
  const ratesOf = (devices: readonly { device: string }[]): Figures => ({
    sentKbps: kbps(devices.map(({ device }) => `out ${device}`)),
    receivedKbps: kbps(devices.map(({ device }) => `in ${device}`)),
  });

  const figures = new Map<string, Figures>();
  for (const device of uplinksOf(status)) figures.set(keyOf.wan(device), ratesOf([{ device }]));
  for (const wan of status.wans) {
    const { name, state, rttMs, trafficRttMs, dropPercent } = wan;
    const lossPercent = state === "offline" ? 100 : probeLossPercent(wan);
    figures.set(keyOf.wan(name), { rttMs, trafficRttMs, lossPercent, dropPercent, ...ratesOf([wan]) });
  }
  for (const gateway of status.gateways) {
    const { paths, dropPercent } = gateway;
    const { rttMs, trafficRttMs, lossPercent } = carryingPaths(gateway)[0] ?? { lossPercent: 100 };
    figures.set(keyOf.gateway(gateway), { rttMs, trafficRttMs, lossPercent, dropPercent, ...ratesOf(paths) });
  }
  for (const { name } of status.slices) {
    const paths = status.gateways.flatMap((gateway) => (gateway.slice === name ? gateway.paths : []));
    figures.set(keyOf.slice(name), ratesOf(paths));
    for (const device of uplinksOf(status)) {
      // The class counts bytes on the wire, as the limits do.
      const ofClass = `${name} on ${device}`;
      const ofTunnels = ratesOf(paths.filter(({ wan }) => wan === device));
      figures.set(keyOf.slice(name, device), counters.has(ofClass) ? { sentKbps: kbps([ofClass]) } : ofTunnels);
    }
  }
  return { seconds, figures, hasRates };
}

function sumOf(values: readonly (number | null | undefined)[]): number | undefined {
  const known = values.filter((value) => typeof value === "number");
  return known.length > 0 ? known.reduce((sum, value) => sum + value) : undefined;
}

/** The history's figures. A slice's rates are its gateways' together, if the history has all of those. */
export function recordedSamples(
  { series, seriesStart, stepMs }: History,
  gateways: readonly GatewayStatus[],
): Sample[] {
  const byKey = new Map(series.map((one) => [one.kind === "wan" ? keyOf.wan(one.name) : keyOf.gateway(one), one]));
  const running = gateways.filter(({ paths }) => paths.length > 0);
  const wholeSlices = [...new Set(running.map(({ slice }) => slice))]
    .map((name) => ({ name, keys: running.filter(({ slice }) => slice === name).map(keyOf.gateway) }))
    .filter(({ keys }) => keys.every((key) => byKey.has(key)));
  return Array.from({ length: Math.max(0, ...series.map(({ rttMs }) => rttMs.length)) }, (_, index) => {
    const figures = new Map<string, Figures>();
    for (const [key, one] of byKey)
      figures.set(key, Object.fromEntries(fields.map((field) => [field, one[field][index]])));
    for (const { name, keys } of wholeSlices) {
      const total = (field: Field): number | undefined => sumOf(keys.map((key) => figures.get(key)?.[field]));
      figures.set(keyOf.slice(name), { sentKbps: total("sentKbps"), receivedKbps: total("receivedKbps") });
    }
    return { seconds: secondsOf(seriesStart) + (index * stepMs) / 1000, figures, hasRates: true };
  });
}
