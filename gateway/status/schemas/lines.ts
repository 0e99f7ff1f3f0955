import * as z from "zod";
import { directions } from "../../../tc/tree.ts";
import { count } from "./parts.ts";

export const lineStatus = z
  .object({
    device: z.string(),
    direction: z.enum(directions),
    statedKbps: count.describe("`uploadKbps` or `downloadKbps`."),
    rateKbps: count.optional().describe("What it is shaped to now."),
    floorKbps: count.optional().describe("With `adaptive`: the least that `rateKbps` may be."),
    state: z.enum(["stated", "lowered", "floor", "unshaped"]),
    reason: z.string().describe("Why it has this rate."),
    queueDevice: z.string().optional().describe("The `device` of its entries in `queues`."),
    baselineMs: z.number().optional().describe("With `adaptive`: the round trip with no queue."),
    addedDelayMs: z.number().optional().describe("With `adaptive`: how much the round trip now exceeds that."),
  })
  .describe("One direction of a WAN device, if its rate is stated.");
