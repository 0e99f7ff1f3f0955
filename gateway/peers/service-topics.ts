// What a site tells the peers of a slice about services: its own and, if it is a relay, those of the sites behind it.
import * as z from "zod";
import { limits } from "../../native/parsing/limits.ts";
import { part, type Part } from "../services/records.ts";
import type { Topic } from "./protocol.ts";

/** The key is SITE/NAMESPACE/NAME/PART. */
export const servicesTopic: Topic<Part> = {
  name: "services",
  schema: part,
  mostRecords: 2 * limits.services,
  mostBytes: 4 * 1024 * 1024,
};

const exporter = z.object({
  /** All of the site's exports have been told, so a service that has no record is gone. */
  isComplete: z.boolean(),
  /** From a relay: whether it reaches the site, and its round trip there. */
  isUp: z.boolean().optional(),
  roundTripMs: z.number().min(0).max(60_000).optional(),
});

export type ExporterRecord = z.infer<typeof exporter>;

/** The key is the site's name. */
export const exportersTopic: Topic<ExporterRecord> = {
  name: "exporters",
  schema: exporter,
  mostRecords: limits.gateways + 1,
  mostBytes: 128 * 1024,
};
