import * as z from "zod";
import { count, time } from "./parts.ts";

const object = z.string().describe("As in problems and events: `Interface/DEVICE` or `WorkerSliceGateway/NAME`.");

const names = {
  name: z.string().describe("The WAN's or the gateway's."),
  namespace: z.string().optional(),
  slice: z.string().optional(),
  peer: z.string().optional(),
};

const figure = z.number().optional();

export const outage = z
  .object({
    object: z.string().describe("`Interface/DEVICE`, `WorkerSliceGateway/NAME`, an IPsec resource, or `Daemon`."),
    ...names,
    kind: z
      .enum(["down", "path", "poor", "stopped"])
      .describe(
        "`down`: a WAN, an IPsec tunnel, or all paths of a gateway. `path`: some paths of a gateway, which no WAN here explains. " +
          "`poor`: a spell of loss or delay. `stopped`: the daemon did not run, so nothing is known of that time.",
      ),
    start: time,
    durationMs: count.describe("From the first failure to the last recovery, or until now."),
    ongoing: z.boolean(),
    cause: z.string(),
    failures: count.describe("How often it failed within this entry. More than 1 is flapping."),
    traffic: z
      .enum(["unaffected", "moved", "degraded", "lost", "unknown"])
      .describe("The worst that happened to traffic."),
    effect: z.string().describe("What happened to traffic, in words."),
    lostMs: count.describe("For how much of the time traffic had no way at all."),
    gateways: z.array(z.string()).describe("Up to 10 of the gateways that lost a path with this WAN."),
    gatewayCount: count.describe("How many did."),
    before: z
      .object({ rttMs: figure, lossPercent: figure, sentKbps: figure, receivedKbps: figure })
      .optional()
      .describe("Means over the minute before it."),
  })
  .describe("One spell of trouble, however often it flapped.");

const values = z.array(z.number().nullable());

export const series = z
  .object({
    object,
    kind: z.enum(["wan", "gateway"]),
    ...names,
    rttMs: values.describe("Of probes, which take the fast lane. A gateway's is that of its active path."),
    trafficRttMs: values.describe("Of ordinary traffic, with its wait in the queues."),
    lossPercent: values.describe("Of probes. Time without a working link counts as 100."),
    dropPercent: values.describe("Of the packets that this site's own queues were given."),
    sentKbps: values,
    receivedKbps: values,
  })
  .describe("Value number N is the mean from `seriesStart` + N × `stepMs`. It is null where nothing was measured.");

/** The fields of a History, but for its events. */
export const historyFields = {
  time: time.describe("When this was read, by the daemon's clock."),
  since: time,
  until: time,
  recordedSince: time.describe("Nothing is known of the time before this."),
  outages: z.array(outage).describe("Those that overlap the range, oldest first."),
  omittedOutages: count.describe("How many more the range has. The newest and the ongoing ones are given."),
  seriesStart: time.describe("At most 24 hours ago."),
  stepMs: count,
  series: z.array(series),
};
