import * as z from "zod";
import { count, time } from "./parts.ts";

const rates = {
  sentKbps: z.number().describe("From this site, before its queues drop anything."),
  receivedKbps: z.number(),
};
const host = z.string().describe("The address at this site, before NAT.");
const service = {
  protocol: z.string().describe("`tcp`, `udp`, `icmp`, or another protocol's name or number."),
  port: count.optional().describe("The port of the end that was called."),
};
const tunnelOf = z.string().optional().describe("On a WAN: the slice whose tunnel this is.");

export const linkFlows = z
  .object({
    kind: z.enum(["wan", "slice"]),
    name: z.string().describe("The WAN's device, or the slice."),
    ...rates,
    hosts: z.array(z.object({ host, isGateway: z.boolean().describe("It is this host itself."), ...rates })),
    ports: z.array(z.object({ ...service, tunnelOf, ...rates })),
    flows: z
      .array(z.object({ host, remote: z.string(), ...service, tunnelOf, ...rates }))
      .describe("All connections between two hosts to one port are one flow."),
    isPartial: z
      .boolean()
      .describe("There were too many to count each. The busiest are most likely among those counted."),
  })
  .describe("What one WAN or slice carried. Each list has its 20 busiest, by the sum of both rates.");

export const flowReport = z.object({
  time: time.describe("When the sample ended. One sample answers all who ask for some seconds."),
  durationMs: count,
  links: z.array(linkFlows),
});
