import * as z from "zod";
import { count, trafficRttMs } from "./parts.ts";

export const peerSite = z
  .object({
    report: z
      .enum(["told", "declined", "older", "upstream", "none"])
      .describe(
        "`declined`: it has `tellPeers: false`. `older`: a release before 0.4. `upstream`: it is no slicegate. " +
          "`none`: nothing has been read from it since this daemon started.",
      ),
    ageMs: count.optional().describe("How long ago this was last known to be up to date. Each probe confirms it."),
    wans: z.array(
      z.object({
        name: z.string(),
        state: z.enum(["online", "offline", "disabled"]),
        reason: z.string().optional(),
        active: z.boolean().describe("The site's new connections go out here."),
        metered: z.boolean(),
        backup: z.boolean().describe("Another WAN of its address family has a lower metric."),
        drained: z.boolean().optional(),
        overBudget: z.boolean().optional(),
      }),
    ),
    activeWan: z.string().optional().describe("The WAN there that carries its traffic with this site."),
    onBackup: z.boolean().optional().describe("That WAN is a backup, and no fault of this site is the cause."),
    metered: z.boolean().optional().describe("That WAN is metered. An older release tells this too."),
    problems: z
      .array(z.object({ code: z.string(), severity: z.enum(["error", "warning"]), wan: z.string().optional(), count }))
      .describe("Of its host, its WANs and the slice, errors first. Their messages are in that site's own status."),
  })
  .describe("What a peer last told of itself.");

export const siteStatus = z.object({
  name: z.string(),
  condition: z
    .enum(["down", "error", "backup", "warning", "unknown", "ok"])
    .describe("The first of these that holds. `unknown`: it is connected, and tells nothing."),
  summary: z.string().describe("The condition, in words."),
  slices: z.array(z.string()),
  connected: z.boolean().describe("Some gateway to it has a path that is up."),
  rttMs: z.number().optional(),
  trafficRttMs,
  version: z.string().optional(),
  ...peerSite.shape,
});
