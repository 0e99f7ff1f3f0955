import * as z from "zod";
import { dscpClasses, type QosProfile } from "../../../tc/profile.ts";
import type { ClassStats } from "../../../tc/stats.ts";
import { standings } from "../../paths/report.ts";
import { meteredUses, multipathModes } from "../../settings/classes.ts";
import { gatewayTypes } from "../../slices/tunnel-kinds.ts";
import { count, dropPercent, time, trafficRttMs, type ShapeOf } from "./parts.ts";
import { sliceServices } from "./services.ts";
import { peerSite } from "./sites.ts";

const sessionBytes = count.optional().describe("Of the present connection.");

export const pathStatus = z.object({
  id: count,
  wan: z
    .string()
    .optional()
    .describe(
      "The device that its packets leave by. A server knows it once the client has come; " +
        "a client's path that is down has its first choice here.",
    ),
  address: z.string().optional().describe("The server's address that a client dials."),
  state: z.enum(["up", "down"]),
  standing: z.enum(standings).describe("The worse of the two ends' verdicts. Traffic takes the path with the best."),
  reason: z.string().optional(),
  active: z.boolean().describe("It carries the gateway's traffic, or some of it."),
  metered: z.boolean().optional().describe("Its WAN at either end is metered."),
  overBudget: z.boolean().optional().describe("Its WAN at either end has used up its `monthlyMegabytes`."),
  drained: z.boolean().optional().describe("Its WAN at either end is drained."),
  rttMs: z.number().optional(),
  trafficRttMs,
  lossPercent: z.number().optional(),
  jitterMs: z.number().optional(),
  mtu: count.optional().describe("The largest packet that was found to pass."),
  keys: z.enum(["newest", "old"]).optional(),
  engine: z.string().describe("What carries it: `openvpn`, `builtin`, `wireguard-kernel` or `wireguard-go`."),
  fallback: z.string().optional().describe("Why stock OpenVPN carries it, though the built-in engine was asked for."),
  offloads: z.array(z.string()).optional().describe("Those that the kernel gives the built-in engine."),
  refused: z.record(z.string(), count).optional().describe("What the built-in engine has refused, by reason."),
  queuePassed: count.optional().describe("Packets that the built-in engine's queue has passed on."),
  queueDrops: count.optional().describe("Packets that the built-in engine has dropped to keep its queue short."),
  copies: count.optional().describe("Copies that it has carried of packets that went by another path."),
  repairs: count.optional().describe("Packets that were sent again on it, after they were lost."),
  lateCopies: count.optional().describe("Packets that arrived on it after another copy, and were discarded."),
  cipher: z.string().optional(),
  device: z.string(),
  protocol: z.enum(["udp", "tcp"]),
  port: count,
  receivedBytes: sessionBytes,
  sentBytes: sessionBytes,
});

const multipath = z.enum(multipathModes);

const traffic = z.object({
  class: z.string().optional().describe("Absent for the traffic that is in no class."),
  multipath: multipath.describe("The mode in use."),
  wanted: multipath.optional().describe("The mode of the settings, if it cannot be used. `reason` says why."),
  reason: z.string().optional(),
  paths: z
    .array(z.object({ id: count, percent: count }))
    .describe("The share of its flows that this site sends on each path. Copies are not counted."),
  secondPath: count.optional().describe("The path for the copies and repairs of `duplicate` or `resend`."),
  noSecondPath: z
    .enum(["down", "metered", "overBudget"])
    .optional()
    .describe("Why `duplicate` or `resend` has no such path: no other is up, or `onMetered` bars those that are."),
  refused: z.enum(["metered", "overBudget"]).optional().describe("Why it may take none of the paths that are up."),
});

export const gatewayStatus = z.object({
  name: z.string(),
  namespace: z.string().optional(),
  slice: z.string(),
  role: z.enum(["Server", "Client"]).optional(),
  peer: z.string().optional(),
  type: z.enum(gatewayTypes).optional().describe("The `gatewayType` that it runs with."),
  remoteSubnet: z.string().optional(),
  state: z.enum(["up", "degraded", "down", "pending", "invalid", "disabled", "standby"]),
  reason: z.string().optional(),
  peerKind: z.enum(["slicegate", "stock"]).optional(),
  peerVersion: z.string().optional().describe("As the peer tells it. An older or an upstream peer tells none."),
  peerSite: peerSite.optional(),
  ceilingKbps: count.optional().describe("The lower of the slice's ceiling and the peer's. 0 is unshaped."),
  peerOffers: z
    .array(z.enum(["transit", "exit"]))
    .optional()
    .describe("What the peer says that it will do for this site. An older or an upstream peer says nothing."),
  allowedSources: z
    .array(z.string())
    .optional()
    .describe("What may come out of its tunnels, and so also what may be sent to."),
  via: z.string().optional().describe("The relay that carries its traffic, while it has no working path."),
  duplicate: z.enum(["peer", "local"]).optional().describe("The end at which two daemons run with one Secret."),
  avoided: z
    .array(z.object({ wan: z.string().optional(), address: z.string().optional(), reason: z.string() }))
    .optional()
    .describe("Poor ways that traffic keeps off, and on which no path need be running."),
  multipath: multipath.optional().describe("The mode in use for the traffic that is in no class."),
  traffic: z
    .array(traffic)
    .optional()
    .describe("Each class, and then the other traffic. Absent if all of it just takes the active path."),
  dropPercent,
  failovers: count.optional().describe("How often traffic has left a path because it failed."),
  mtu: count.optional(),
  certificateExpires: time.optional().describe("Absent for WireGuard, whose keys do not expire."),
  keysId: z.string().optional().describe("Eight digits of a hash of its newest keys. Both ends must have the same."),
  oldKeysUntil: time
    .optional()
    .describe(
      "Present while older keys than the Secret's are kept. They go at this time if `keys.keepOldHours` is set. " +
        "If not, they stay while they are needed, and are an error from this time.",
    ),
  paths: z.array(pathStatus),
});

const classStats = {
  rateKbps: count.describe("What the class is sure of."),
  ceilingKbps: count,
  sentBytes: count,
  drops: count,
  backlogBytes: count,
} satisfies ShapeOf<ClassStats>;

export const queueStatus = z
  .object({
    device: z.string(),
    class: z.enum(["slice", "other", "interactive", "probes", "fast", "bulk", "ceiling"]),
    slice: z.string().optional(),
    gateway: z.string().optional(),
    downloadOf: z.string().optional().describe("The WAN device whose download waits here."),
    ...classStats,
  })
  .describe(
    "One HTB class. A WAN has `slice`, `other` and `probes`, and its download `interactive` too; a tunnel has `fast` and `bulk`. `slgup0` has a slice's `ceiling` over all WANs, and another `slgup` device the lanes that a gateway's paths share.",
  );

export const appPod = z.object({
  name: z.string(),
  namespace: z.string(),
  podIp: z.string().optional(),
  address: z.string().describe("In the slice."),
  interface: z.string().optional().describe("The pod's device that has the address."),
});

const qos = z.object({
  ceilingKbps: count.describe("0 is unshaped."),
  guaranteedKbps: count,
  priority: count.describe("0 is first in line for spare rate."),
  dscpClass: z.enum(dscpClasses),
} satisfies ShapeOf<QosProfile>);

const translated = { port: count, protocol: z.string(), to: z.string() };

export const sliceStatus = z.object({
  name: z.string(),
  interface: z.string().optional(),
  subnet: z.string(),
  localSubnet: z.string().optional(),
  qos,
  dropPercent,
  appPods: z.array(appPod),
  tellPeers: z.boolean().describe("Its peers are told of this site's WANs and problems."),
  allowSpeedtest: z.boolean().optional().describe("Its peers may run a speed test against this site."),
  expose: z
    .array(
      z.object({ address: z.string(), ...translated, target: z.string().optional(), endpoints: z.array(z.string()) }),
    )
    .describe(
      "As in the settings, but for the entries that are refused or have no address. `target` is what `to` resolves to, and `endpoints` are where new connections go.",
    ),
  reach: z
    .array(z.object({ service: z.string(), ...translated, podPort: count, source: z.string() }))
    .describe("`podPort` is the Service's target port, and `source` the address that the peer sees."),
  share: z
    .array(z.object({ subnet: z.string(), as: z.string(), interfaces: z.array(z.string()) }))
    .describe("The shared LANs. `as` is what peers see, which is `subnet` for one that is shared as it is."),
  routes: z.array(z.object({ peer: z.string(), subnet: z.string() })),
  transit: z.boolean(),
  relay: z.string().optional(),
  exit: z.boolean(),
  allowEntries: count.optional().describe("How many entries of `allow` are in use. Absent if peers may open anything."),
  refusedPackets: count.optional().describe("How many packets `allow` and the exit have refused."),
  multipath: multipath.describe("As in the settings. Each gateway has the mode in use."),
  classes: z.array(z.object({ name: z.string(), multipath, fastLane: z.boolean(), onMetered: z.enum(meteredUses) })),
  meteredRefusedPackets: count.optional().describe("How many packets were dropped to keep them off a metered WAN."),
  ...sliceServices,
});
