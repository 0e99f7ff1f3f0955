import * as z from "zod";
import { count, time } from "./parts.ts";

const role = z.enum(["active", "standby"]);

export const haStatus = z.object({
  role,
  since: time.describe("When this gateway got its role."),
  takeovers: count.describe("How often it has taken the role from another."),
  standbyReady: z.boolean().describe("The standby, whichever of the two that is, could take over with nothing lost."),
  reason: z.string().optional().describe("Why not."),
  addresses: z.array(z.string()).describe("The shared addresses, each as `DEVICE=ADDRESS/LENGTH`."),
  copiedConnections: count.describe("On a standby: how many of the active gateway's connections it has."),
  partner: z
    .object({
      role,
      version: z.string().optional(),
      addresses: z.array(z.string()).describe("Those that its heartbeats come from."),
      interfaces: z.array(z.string()).describe("The LANs, attachments and WANs on which it is heard too."),
    })
    .optional()
    .describe("The other gateway, while it is heard."),
});
