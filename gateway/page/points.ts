// What the plots show of a status.
import type { SliceStatus, Status } from "../status/types.ts";
import { gapSeconds, type Point } from "./history.ts";

export function wanLatencies({ wans }: Status): Point[] {
  return wans.filter(({ state }) => state !== "disabled").map(({ name, rttMs }) => ({ label: name, value: rttMs }));
}

export function gatewayLatencies({ gateways }: Status): Point[] {
  return gateways
    .filter(({ paths }) => paths.length > 0)
    .map(({ name, peer = name, slice, paths }) => ({
      label: `${peer} (${slice})`,
      value: paths.find(({ active }) => active)?.rttMs,
    }));
}

/** Reads one byte counter from any status. */
type Counter = (status: Status) => number | undefined;
/** The sum of some counters' rates, in Mbit/s. */
type Meter = (counters: readonly Counter[]) => number | undefined;

function meterBetween(before: Status | undefined, now: Status): Meter {
  const seconds = before ? (Date.parse(now.time) - Date.parse(before.time)) / 1000 : 0;
  if (!before || seconds <= 0 || seconds > gapSeconds) return () => undefined;
  // A counter starts again when its device or class is made anew.
  const grownBytes = (counter: Counter): number => Math.max(0, (counter(now) ?? 0) - (counter(before) ?? Infinity));
  return (counters) => (8 * counters.reduce((sum, counter) => sum + grownBytes(counter), 0)) / seconds / 1e6;
}

function ofDevice(device: string, direction: "sentBytes" | "receivedBytes"): Counter {
  return ({ devices }) => devices.find(({ name }) => name === device)?.[direction];
}

function level(label: string, limit: Point["limit"], kbps: number = 0): Point[] {
  return kbps > 0 ? [{ label, limit, value: kbps / 1000 }] : [];
}

function uplinksOf({ wans, implicitUplink }: Status): string[] {
  return [...new Set([...wans.map(({ device }) => device), ...(implicitUplink ? [implicitUplink] : [])])];
}

/**
 * A slice's lines. Sending has one for each WAN, as the guarantee applies to each. It uses the HTB
 * class's counter if there is one, because that counts bytes on the wire, as the limits do.
 */
function sliceRates({ name, qos }: SliceStatus, status: Status, meter: Meter): Point[] {
  const paths = status.gateways.flatMap((gateway) => (gateway.slice === name ? gateway.paths : []));
  const sent = uplinksOf(status).map((uplink): Point => {
    const ofClass: Counter = ({ queues }) =>
      queues.find(({ device, slice }) => device === uplink && slice === name)?.sentBytes;
    const ofTunnels = paths.filter(({ wan }) => wan === uplink).map(({ device }) => ofDevice(device, "sentBytes"));
    return { label: `${uplink} out`, value: meter(ofClass(status) === undefined ? ofTunnels : [ofClass]) };
  });
  return [
    ...sent,
    { label: "in", value: meter(paths.map(({ device }) => ofDevice(device, "receivedBytes"))) },
    ...level("guarantee", "guarantee", qos.guaranteedKbps),
    ...level("ceiling", "ceiling", qos.ceilingKbps),
  ];
}

function uplinkRates(uplink: string, { queues }: Status, meter: Meter): Point[] {
  const other = queues.find((queue) => queue.device === uplink && queue.class === "other");
  return [
    { label: "out", value: meter([ofDevice(uplink, "sentBytes")]) },
    { label: "in", value: meter([ofDevice(uplink, "receivedBytes")]) },
    ...level("upload", "ceiling", other?.ceilingKbps),
  ];
}

/** The throughput since `before`, for each slice and each uplink, by the plot's title. */
export function rates(before: Status | undefined, status: Status): Map<string, Point[]> {
  const meter = meterBetween(before, status);
  return new Map([
    ...status.slices.map((slice) => [`slice ${slice.name}`, sliceRates(slice, status, meter)] as const),
    ...uplinksOf(status).map((uplink) => [`uplink ${uplink}`, uplinkRates(uplink, status, meter)] as const),
  ]);
}
