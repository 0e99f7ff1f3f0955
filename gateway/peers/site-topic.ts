// What a site tells the peers of a slice about itself.
import * as z from "zod";
import manifest from "../../package.json" with { type: "json" };
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Slice } from "../slices/model.ts";
import { channelLimits, type Topic } from "./protocol.ts";

const schema = z.object({
  version: z.string().regex(/^[\w.+-]{1,40}$/),
  /** What it takes traffic for beyond the slice's subnet. This only warns of a useless route, and never makes one. */
  subnets: z.array(field.ipv4Subnet).max(limits.sharesPerSlice + limits.routesPerSlice),
  /** It also has the topic `health`, whose record may come a moment after this one. */
  hasHealth: z.boolean().optional(),
});

export type SiteRecord = z.infer<typeof schema>;

export const siteTopic: Topic<SiteRecord> = {
  name: "site",
  schema,
  mostRecords: 1,
  mostBytes: channelLimits.recordBytes,
};

/** The key of the topic's one record. */
export const siteKey = "";

export function siteRecord({ topology }: Slice): SiteRecord {
  const shared = topology?.shares.flatMap(({ subnet, as }) => (as === subnet ? subnet : [])) ?? [];
  const relayed = topology?.transit ? topology.routes.map(({ subnet }) => subnet) : [];
  return { version: manifest.version, subnets: [...shared, ...relayed], hasHealth: true };
}
