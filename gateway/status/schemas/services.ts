import * as z from "zod";
import { count } from "./parts.ts";

export const serviceStatus = z.object({
  name: z.string().describe("SERVICE.NAMESPACE, which `.svc.slice.local` or `.svc.clusterset.local` completes."),
  slice: z.string(),
  type: z.enum(["ClusterSetIP", "Headless"]),
  ports: z.array(z.string()).describe("Such as `80/TCP`."),
  aliases: z.array(z.string()).describe("Those that the settings allow."),
  spread: z.boolean(),
  conflicts: z.array(z.string()).describe("What the exporters disagree on, such as `PortConflict`."),
  service: z.string().optional().describe("The Service in its namespace by which pods call it."),
  clusterIp: z.string().optional().describe("That Service's address."),
  sites: z
    .array(
      z.object({
        name: z.string(),
        source: z.enum(["local", "peer", "relay", "hub"]).describe("Who has told of it."),
        state: z.enum(["up", "down", "unknown"]),
        active: z.boolean().describe("New connections go there."),
        rttMs: z.number().optional(),
        addresses: z.array(z.string()).describe("In the slice, of the endpoints that are ready."),
      }),
    )
    .describe("Nearest first."),
});

/** A slice's fields for services by name. */
export const sliceServices = {
  namespaces: z.array(z.string()),
  isolationEnabled: z.boolean(),
  allowedNamespaces: z.array(z.string()),
  isolatedPackets: count.optional().describe("How many packets isolation has refused."),
  serviceAddresses: z.string().optional(),
  aliases: z.array(z.string()).describe("The names that aliases may have."),
  spread: z.array(z.string()),
  services: z.object({
    known: count,
    exported: count.describe("By this site."),
    unavailable: count.describe("Those with no ready endpoint at a site that can be reached."),
    source: z.string().optional().describe("The address that peers see on pods' calls."),
    first: z.array(serviceStatus).describe("Up to 10, the unavailable ones first. /v1/services has all."),
  }),
};

export const dnsStatus = z.object({
  listeners: z.array(z.object({ interface: z.string(), address: z.string(), port: count })),
  responses: z.record(z.string(), count).describe("By response code."),
});
