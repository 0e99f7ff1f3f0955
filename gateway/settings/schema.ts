import * as z from "zod";
import { familyOf } from "../../native/net/address.ts";
import { bitCount, claimedPriorities, claimedTables, defaultClaim } from "../../native/net/claim.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import { ha } from "./ha.ts";
import { lineFields } from "./lines.ts";
import { keys, paths } from "./paths.ts";
import { routingFields, track } from "./routing.ts";
import { dns } from "./services.ts";
import { sliceOptions } from "./slices.ts";

const wan = z.object({
  name: field
    .parsedText("a name of letters, digits and _", (text) => (/^\w{1,32}$/.test(text) ? text : undefined))
    .optional(),
  nextHop: z
    .array(field.address)
    .refine((hops) => new Set(hops.map(familyOf)).size === hops.length, { error: "one address for each family" })
    .optional(),
  routedPrefixes: z
    .array(field.prefix.refine((prefix) => familyOf(prefix) === 6, { error: "an IPv6 prefix such as 2001:db8::/56" }))
    .check(field.atMost(limits.routedPrefixes, "prefixes"))
    .optional(),
  enabled: z.boolean().optional(),
  metered: z.boolean().optional(),
  monthlyMegabytes: field.wholeNumber(1, 1_000_000_000).optional(),
  monthlyWarnPercent: field.wholeNumber(1, 100).optional(),
  monthStartDay: field.wholeNumber(1, 31).optional(),
  metric: field.wholeNumber(1, 256).optional(),
  weight: field.wholeNumber(1, 1000).optional(),
  ...lineFields,
  track: track.optional(),
});

function markMask(leastBits: number): z.ZodNumber {
  const error = `a mask of ${leastBits} or more bits`;
  return field.wholeNumber(1, 0xffff_ffff).refine((mask) => bitCount(mask) >= leastBits, { error });
}

const kernel = z
  .object({
    nftTable: field
      .parsedText("a name that starts with slicegate, of letters, digits and _", (text) =>
        /^slicegate\w{0,32}$/.test(text) ? text : undefined,
      )
      .default(defaultClaim.nftTable),
    // Lower numbers belong to the kernel and to well-known routing daemons, whose routes we would take for our own.
    routeProtocol: field.wholeNumber(43, 255).default(defaultClaim.routeProtocol),
    firstTable: field.wholeNumber(256, 2 ** 31 - claimedTables).default(defaultClaim.firstTable),
    firstRulePriority: field.wholeNumber(1, 32766 - claimedPriorities).default(defaultClaim.firstRulePriority),
    wanMarkMask: markMask(3).optional(),
    policyMarkMask: markMask(1).optional(),
    sliceMarkMask: markMask(11).default(defaultClaim.sliceMarkMask),
  })
  .refine(({ wanMarkMask = defaultClaim.wanMarkMask, sliceMarkMask }) => (wanMarkMask & sliceMarkMask) === 0, {
    path: ["sliceMarkMask"],
    error: "a mask that shares no bit with wanMarkMask",
  })
  .refine(
    ({ wanMarkMask = defaultClaim.wanMarkMask, sliceMarkMask, policyMarkMask = 0 }) =>
      ((wanMarkMask | sliceMarkMask) & policyMarkMask) === 0,
    {
      path: ["policyMarkMask"],
      error: "a mask that shares no bit with the other two",
    },
  );

export const settingsSchema = z.object({
  wans: z
    .record(field.deviceName as z.ZodType<string, string>, wan.prefault({}))
    .check(field.atMost(limits.wans, "WANs"))
    .optional(),
  lans: z.array(field.deviceName).check(field.atMost(limits.devices, "LANs")).default([]),
  release: z.array(field.deviceName).check(field.atMost(limits.devices, "devices")).default([]),
  forwardOthers: z.boolean().optional(),
  slices: z.record(z.string(), sliceOptions.prefault({})).default({}),
  paths,
  keys,
  dns,
  ha: ha.optional(),
  onlySlices: z.array(field.objectName).optional(),
  peers: z.array(field.objectName).optional(),
  tellPeers: z.boolean().default(true),
  dialOnly: z.boolean().default(false),
  hubOverWans: z.boolean().default(false),
  nameservers: z.array(field.ipv4Address).default([]),
  advertise: z.array(field.ipv4Address).default([]),
  clusterSubnets: z.array(field.prefix).default([]),
  allowInput: z.array(z.object({ port: field.port, protocol: z.enum(["tcp", "udp"]).default("tcp") })).default([]),
  ...routingFields,
  kernel: kernel.prefault({}),
});
