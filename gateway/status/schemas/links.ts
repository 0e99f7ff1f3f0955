import * as z from "zod";
import { budgetStates } from "../../../cnf/metering/budget.ts";
import type { DeviceCounters } from "../../../native/netlink/counters.ts";
import { count, dropPercent, time, trafficRttMs, type ShapeOf } from "./parts.ts";

const reason = z.string().optional().describe("Why it is not online.");

export const interfaceStatus = z
  .object({
    name: z.string(),
    network: z.string().optional(),
    role: z
      .enum(["wan", "lan", "slice", "closed"])
      .describe("`closed`: it lost its role, and nothing is forwarded from it."),
    addresses: z.array(z.string()),
    state: z.enum(["online", "offline", "missing", "disabled"]),
    reason,
    nextHop: z.string().optional(),
    metric: z.int().optional(),
    active: z.boolean().optional().describe("New connections go out here."),
    drained: z.boolean().optional(),
    rttMs: z.number().optional(),
  })
  .describe(
    "`nextHop`, `metric`, `active`, `drained` and `rttMs` are for WANs, and describe IPv4 where there are both families.",
  );

const counters = {
  receivedBytes: count,
  sentBytes: count,
} satisfies ShapeOf<DeviceCounters>;

export const deviceStatus = z
  .object({ name: z.string(), carrier: z.boolean(), ...counters })
  .describe("What the kernel says of an interface, the implicit uplink or a tunnel's device, if it exists.");

export const trackerStatus = z
  .object({
    state: z.enum(["online", "disconnecting", "offline", "connecting"]),
    method: z.string(),
    score: z.int(),
    lost: count,
    turn: count,
    standby: z.boolean().describe("Metered and unused, and so probed slowly."),
    flushAfterMs: count.describe("How long it must stay away before its connections are flushed."),
    flapHoldMs: count.describe("How long it must work after its first flap."),
    targets: z.array(z.object({ target: z.string(), state: z.enum(["up", "down", "skipped", "unresolved"]) })),
    quality: z.object({ lossPercent: z.number(), latencyMs: z.number(), jitterMs: z.number() }).optional(),
  })
  .describe("`state`, `score`, `lost` and `turn` are as mwan3 reports them.");

const usage = z
  .object({
    monthStart: time,
    monthEnd: time,
    ...counters,
    budget: z
      .object({ bytes: count, warnPercent: count, state: z.enum(budgetStates) })
      .optional()
      .describe("For both directions together. `near`: `warnPercent` of it has been used."),
  })
  .describe("What the device has carried this month, in both address families.");

export const wanStatus = z
  .object({
    name: z.string(),
    device: z.string(),
    family: z.enum(["ipv4", "ipv6"]),
    state: z.enum(["online", "offline", "disabled"]),
    reason,
    nextHop: z.string().optional(),
    metric: z.int(),
    weight: z.int(),
    active: z.boolean(),
    metered: z.boolean(),
    drained: z.boolean().optional().describe("`slicegate drain` has taken it out. It is used only if no other works."),
    usage,
    targets: z.array(z.string()),
    rttMs: z.number().optional(),
    trafficRttMs,
    dropPercent,
    downloadDropPercent: z.number().optional().describe("As `dropPercent`, of what arrives. It needs `downloadKbps`."),
    policies: z.array(z.string()).describe("The policies in use that send new connections here."),
    unprobed: z.string().optional().describe("Why it cannot be probed as its settings ask."),
    flapping: z
      .object({ flaps: count, holdMs: count, isHeld: z.boolean() })
      .optional()
      .describe("It keeps failing, and must work for `holdMs` before traffic returns. `isHeld`: it is doing so now."),
    tracker: trackerStatus.optional(),
  })
  .describe("One address family of a WAN device.");

export const policyStatus = z.object({
  name: z.string(),
  inUse: z.boolean().describe("By a rule, or as the default."),
  lastResort: z.string(),
  failback: z.boolean(),
  members: z.array(
    z.object({
      wan: z.string(),
      metric: z.int(),
      weight: z.int(),
      percent: z.number().describe("Of the new connections of the member's family."),
      unfit: z.string().optional().describe("The threshold that it fails."),
    }),
  ),
});
