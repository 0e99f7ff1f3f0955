import * as z from "zod";
import { multipathModes } from "../../settings/classes.ts";
import type { PlanEntry } from "../../../native/converge/comparison.ts";
import { haStatus } from "./ha.ts";
import { historyFields, outage, series } from "./history.ts";
import { flowReport, linkFlows } from "./flows.ts";
import { ipsecStatus, ipsecTunnelStatus } from "./ipsec.ts";
import { lineStatus } from "./lines.ts";
import { deviceStatus, interfaceStatus, policyStatus, trackerStatus, wanStatus } from "./links.ts";
import { count, problem, time, type ShapeOf } from "./parts.ts";
import { dnsStatus, serviceStatus } from "./services.ts";
import { peerSite, siteStatus } from "./sites.ts";
import { appPod, gatewayStatus, pathStatus, queueStatus, sliceStatus } from "./slices.ts";

const durations = z.object({
  sumSeconds: z.number(),
  buckets: z.array(z.object({ atMostSeconds: z.number(), count })).describe("Cumulative."),
});

const status = z.object({
  cluster: z.string(),
  purpose: z.string().optional(),
  ready: z.boolean(),
  ha: haStatus.optional().describe("At a site with two gateways."),
  time: time.describe("When this was read, by the daemon's clock."),
  interfaces: z.array(interfaceStatus),
  wans: z.array(wanStatus),
  policies: z.array(policyStatus),
  implicitUplink: z.string().optional().describe("With no WAN, the default route's device."),
  gateways: z.array(gatewayStatus),
  ipsec: ipsecStatus.optional().describe("At a site with IPsec tunnels."),
  slices: z.array(sliceStatus),
  dns: dnsStatus,
  lines: z.array(lineStatus),
  queues: z.array(queueStatus),
  devices: z.array(deviceStatus),
  problems: z.array(problem),
  kernel: z.object({
    passes: count.describe("How often the plan has been compared with the kernel and applied."),
    audits: count.describe("How many of those passes compared everything, and not only what an edit had changed."),
    passDurations: durations,
    fileChanges: z
      .object({ read: count, passed: count })
      .describe("How many changes of the input files have been read, and how many of those a whole pass has had."),
    bulkQueue: z.enum(["fq_codel", "bfifo"]).optional(),
  }),
  process: z
    .object({ started: time, residentBytes: count, cpuSeconds: z.number() })
    .describe("The daemon's own, without its tunnels' programs."),
  controlSocket: z.string().optional().describe("The path of the socket for commands that act."),
});

const event = z.object({
  id: count.describe("Counts from 1 at each start."),
  time,
  type: z.enum([
    "interface",
    "policy",
    "gateway",
    "path",
    "ipsec",
    "site",
    "quality",
    "role",
    "repair",
    "problem",
    "problem-cleared",
  ]),
  severity: z.enum(["info", "warning", "error"]),
  object: z.string(),
  message: z.string(),
});

const planEntry = z.object({
  kind: z.string(),
  action: z.enum(["keep", "add", "change", "remove"]),
  desired: z.string().optional(),
  actual: z.string().optional(),
} satisfies ShapeOf<PlanEntry>);

const explanation = z.object({
  outcome: z.enum(["wan", "slice", "ipsec", "routed", "local", "unreachable", "blackhole", "dropped", "rejected"]),
  interface: z.string().optional().describe("Where it arrives."),
  device: z.string().optional().describe("Where it leaves."),
  rule: z.string().optional(),
  policy: z.string().optional(),
  wans: z
    .array(z.object({ name: z.string(), device: z.string(), percent: z.number() }))
    .describe("For the outcome `wan`: each WAN that may get it."),
  slice: z.string().optional(),
  gateway: z.string().optional(),
  class: z.string().optional().describe("Of the slice's `classes`."),
  multipath: z.enum(multipathModes).optional().describe("The mode in use for it."),
  steps: z.array(z.string()).describe("Why, in order."),
});

/** By their names in the OpenAPI document. They are a public interface: add to them, and take nothing away. */
export const schemas = {
  Status: status,
  InterfaceStatus: interfaceStatus,
  DeviceStatus: deviceStatus,
  WanStatus: wanStatus,
  TrackerStatus: trackerStatus,
  PolicyStatus: policyStatus,
  GatewayStatus: gatewayStatus,
  PathStatus: pathStatus,
  IpsecStatus: ipsecStatus,
  IpsecTunnelStatus: ipsecTunnelStatus,
  SliceStatus: sliceStatus,
  AppPod: appPod,
  ServiceStatus: serviceStatus,
  ServiceList: z.object({ services: z.array(serviceStatus) }),
  PeerSite: peerSite,
  SiteStatus: siteStatus,
  SiteList: z.object({ sites: z.array(siteStatus).describe("Worst first.") }),
  LineStatus: lineStatus,
  LinkFlows: linkFlows,
  FlowReport: flowReport,
  QueueStatus: queueStatus,
  Durations: durations,
  Problem: problem,
  Event: event,
  EventList: z.object({ events: z.array(event).describe("Oldest first.") }),
  Outage: outage,
  Series: series,
  History: z.object({
    ...historyFields,
    events: z
      .array(
        event
          .omit({ id: true })
          .extend({ name: z.string().optional().describe("If the object is a WAN or a gateway.") }),
      )
      .describe(
        "What the outages do not tell, such as repairs and other problems, oldest first. These outlast a restart.",
      ),
  }),
  PlanEntry: planEntry,
  PlanReport: z.object({ inSync: z.boolean(), entries: z.array(planEntry), problems: z.array(problem) }),
  UciReport: z.object({ uci: z.string().describe("The equivalent `network` and `mwan3` configuration.") }),
  Explanation: explanation,
  Health: z.object({ ok: z.boolean() }),
  Readiness: z.object({ ready: z.boolean() }),
  OpenApiDocument: z.looseObject({ openapi: z.string() }),
  Refusal: z.object({ message: z.string() }),
};
