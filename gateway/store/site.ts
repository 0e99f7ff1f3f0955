// The format of site.json.
import * as z from "zod";
import { othersModes } from "../../cnf/firewall/others.ts";
import { families } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import * as field from "../../native/parsing/fields.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { Member } from "../slices/members.ts";
import { guessedSubnet, readSliceConfig } from "../slices/slice-config.ts";
import { ofKind, summarizeConfig, summarizeGateway } from "../slices/summary.ts";
import { noSiteMemory, type SiteMemory } from "./memory.ts";
import { bodiesOf, resources } from "./resources.ts";
import { mapOf, type Codec } from "./state-file.ts";

const othersMode = z.enum(othersModes).optional();

const member = z.object({
  device: field.deviceName,
  slice: z.string().optional(),
  subnet: field.ipv4Subnet,
  localSubnet: field.ipv4Subnet,
  via: field.ipv4Address.optional(),
  wasAttached: z.boolean(),
});

const topologyOptions = z.object({
  share: z.array(
    z.object({ subnet: field.ipv4Subnet, as: field.ipv4Subnet.optional(), interface: field.deviceName.optional() }),
  ),
  routes: z.record(z.string(), z.array(field.ipv4Subnet)),
  transit: z.boolean(),
  relay: z.string().optional(),
  exit: z.boolean(),
  allow: z
    .array(
      z.object({
        from: z.array(z.string()),
        to: z.array(z.string()),
        protocols: z.array(field.wholeNumber(0, 255)),
        ports: z.array(z.tuple([field.wholeNumber(0, 65535), field.wholeNumber(0, 65535)])).optional(),
      }),
    )
    .optional(),
  allowAll: z.boolean(),
  peerCeilingKbps: z.record(z.string(), z.int().nonnegative()),
});

const guardedRanges = z.object({
  slice: z.string(),
  devices: z.array(field.deviceName),
  ranges: z.array(field.ipv4Subnet),
});

/**
 * Derives the members for a site.json that has no `members` field, from each slice's attachment and the subnets in its
 * last good resources.
 */
function membersIn(attachments: ReadonlyMap<string, DeviceName>, objects: ReadonlyMap<string, Resource[]>): Member[] {
  const all = [...objects.values()].flat();
  const configs = ofKind(all, "WorkerSliceConfig").map(summarizeConfig);
  const gateways = ofKind(all, "WorkerSliceGateway").map(summarizeGateway);
  return [...attachments].flatMap(([slice, device]) => {
    const config = configs.find((summary) => summary.slice === slice);
    const localSubnet =
      gateways.find((summary) => summary.slice === slice)?.localSubnet ??
      (config && (readSliceConfig(config.resource).value?.localSubnet ?? config.subnet));
    if (!localSubnet) return [];
    return { device, slice, subnet: config?.subnet ?? guessedSubnet(localSubnet), localSubnet, wasAttached: true };
  });
}

export const siteCodec: Codec<SiteMemory> = {
  empty: noSiteMemory,
  schema: z
    .object({
      objects: mapOf(resources),
      identity: z.object({ cluster: z.string().optional(), purpose: z.string().optional() }),
      nextHops: mapOf(field.address),
      attachments: mapOf(field.deviceName).prefault({}),
      members: z.array(member).optional(),
      translated: mapOf(field.ipv4Subnet).prefault({}),
      topologies: mapOf(topologyOptions).prefault({}),
      guarded: z.array(guardedRanges).default([]),
      isolated: mapOf(z.enum(["settings", "resource"])).prefault({}),
      roles: z
        .array(
          z.object({
            device: field.deviceName,
            role: z.enum(["wan", "lan", "slice"]),
            isAnnotated: z.boolean(),
            hadAddress: z.boolean(),
          }),
        )
        .transform((entries) => new Map(entries.map(({ device, ...role }) => [device, role])))
        .optional(),
      spentReleases: z.array(field.deviceName).default([]),
      allocations: z.record(z.string(), z.record(z.string(), z.int().positive())),
      // A file without this field does not say what the host forwarded before slicegate ran.
      othersModes: z.object({ 4: othersMode, 6: othersMode }).default({ 4: "outbound", 6: "outbound" }),
      everLans: z.array(field.deviceName).default([]),
      defaultsOnWans: z.array(z.literal(families)).default([]),
      delegations: z
        .array(z.tuple([field.prefix, field.deviceName]))
        .transform((entries) => new Map(entries))
        .prefault([]),
    })
    .transform(({ attachments, members, ...rest }) => ({
      ...rest,
      members: members ?? membersIn(attachments, rest.objects),
    })),
  serialise: ({
    objects,
    identity,
    nextHops,
    members,
    translated,
    topologies,
    isolated,
    roles,
    delegations,
    ...plain
  }) => ({
    identity,
    attachments: Object.fromEntries(
      members
        .flatMap(({ slice, device, wasAttached }) => (wasAttached && slice ? [[slice, device] as const] : []))
        .reverse(),
    ),
    members,
    translated: Object.fromEntries(translated),
    topologies: Object.fromEntries(topologies),
    isolated: Object.fromEntries(isolated),
    roles: roles && [...roles].map(([device, role]) => ({ device, ...role })),
    objects: bodiesOf(objects),
    nextHops: Object.fromEntries(nextHops),
    delegations: [...delegations],
    ...plain,
  }),
};
