// mwan3's sections, with its defaults.
import * as z from "zod";
import { parseAddress, parsePrefix, prefixFrom } from "../../native/net/address.ts";
import { bitCount } from "../../native/net/claim.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import * as match from "../match/fields.ts";
import { verdicts } from "../model.ts";
import { parseTarget } from "../tracking/targets.ts";

const truths = new Map([
  ...["1", "on", "true", "yes", "enabled"].map((word) => [word, true] as const),
  ...["0", "off", "false", "no", "disabled"].map((word) => [word, false] as const),
]);
export const flag = z.preprocess(
  (value) => (typeof value === "boolean" || typeof value === "number" ? String(value) : value),
  field.parsedText("0 or 1", (text) => truths.get(text.trim().toLowerCase())),
);

const secondsError = "seconds, from 0.01 to 3600";
const milliseconds = z
  .number({ error: secondsError })
  .refine((seconds) => seconds >= 0.01 && seconds <= 3600, { error: secondsError })
  .transform((seconds) => Math.round(seconds * 1000))
  .optional();

const names = match.listOf("names", (word) => word);
export const targets = match.listOf("an IP address or a host name", parseTarget);
export const setEntries = match.listOf("an address or a subnet such as 192.0.2.0/24", (word) => {
  const address = parseAddress(word);
  return address ? prefixFrom(address) : parsePrefix(word);
});

/** One range for an mwan3 file and the settings, so that a value can move from either to the other. */
export const trackRanges = {
  count: field.wholeNumber(1, 100),
  rounds: field.wholeNumber(1, 1000),
  size: field.wholeNumber(0, 65_507),
  ttl: field.wholeNumber(1, 255),
};

const flushEvents = ["ifup", "ifdown", "connected", "disconnected", "never", "always"];

export const trackMethods = {
  ping: "ping",
  arping: "arp",
  httping: "http",
  nslookup: "dns",
  "nping-tcp": "tcp",
  "nping-udp": "udp",
  "nping-icmp": "ping",
  "nping-arp": "arp",
} as const;

export const globals = z.object({
  mmx_mask: field
    .wholeNumber(1, 0xffff_ffff)
    .refine((mask) => bitCount(mask) >= 3, { error: "a mask of 3 or more bits" })
    .optional(),
  rt_table_lookup: match
    .listOf("a routing table's number", (word) => (/^[1-9]\d{0,8}$/.test(word) ? Number(word) : undefined))
    .default([]),
  logging: flag.default(false),
  loglevel: field.unused,
  // These steer how mwan3 copies routes, or are long gone from it.
  source_routing: field.unused,
  enabled: field.unused,
  local_source: field.unused,
  rtmon_interval: field.unused,
});

export const wanInterface = z.object({
  enabled: flag.default(false),
  family: z.enum(["ipv4", "ipv6"]).default("ipv4"),
  track_ip: targets.check(field.atMost(limits.mwan3Targets, "targets")).default([]),
  track_method: z.enum(Object.keys(trackMethods) as (keyof typeof trackMethods)[]).default("ping"),
  httping_ssl: flag.default(false),
  reliability: field.wholeNumber(1, 100).optional(),
  count: trackRanges.count.optional(),
  timeout: milliseconds,
  interval: milliseconds,
  failure_interval: milliseconds,
  recovery_interval: milliseconds,
  keep_failure_interval: flag.optional(),
  down: trackRanges.rounds.optional(),
  up: trackRanges.rounds.optional(),
  size: trackRanges.size.default(56),
  max_ttl: trackRanges.ttl.default(60),
  check_quality: flag.default(false),
  failure_latency: field.wholeNumber(1, 999_999).default(1000),
  recovery_latency: field.wholeNumber(0, 999_999).default(500),
  failure_loss: field.wholeNumber(1, 100).default(40),
  recovery_loss: field.wholeNumber(0, 100).default(10),
  initial_state: z.enum(["online", "offline"]).optional(),
  flush_conntrack: match
    .listOf(`one of ${flushEvents.join(", ")}`, (word) => flushEvents.find((event) => event === word.toLowerCase()))
    .default([]),
});

/** LuCI offers metrics from 1 and weights up to 1000, but mwan3 takes these too. */
export const member = z.object({
  interface: z.string(),
  metric: field.wholeNumber(0, 256).default(1),
  weight: field.wholeNumber(1, limits.weight).default(1),
});

export const policy = z.object({ use_member: names.default([]), last_resort: z.enum(verdicts).default("unreachable") });

/** What a Mwan3Rule resource shares with a rule section. */
export const ruleFields = {
  family: match.family.optional(),
  proto: match.protocols.optional(),
  src_ip: match.addressClause.default([]),
  dest_ip: match.addressClause.default([]),
  src_port: match.ports.optional(),
  dest_port: match.ports.optional(),
  sticky: flag.default(false),
  timeout: field.wholeNumber(1, 1_000_000).default(600),
};

export const rule = z.object({
  ...ruleFields,
  use_policy: z.string({ error: "a policy's name, default, unreachable or blackhole" }),
  src_iface: z.string().optional(),
  ipset: z.string().optional(),
  logging: field.unused,
  enabled: flag.default(true),
});

/** As OpenWrt's firewall writes one. mwan3 itself leaves its sets to other programs. */
export const ipset = z.looseObject({ name: z.string().optional(), entry: setEntries.default([]) });

const lowerCase = z.string().transform((text) => text.toLowerCase());

/** Of the `network` package, which `uci export` puts in the same file. Also an `alias` section. */
export const networkInterface = z.looseObject({
  proto: lowerCase.default("static"),
  type: lowerCase.optional(),
  device: z.string().optional(),
  ifname: z.array(z.string()).optional(),
  pppname: z.string().optional(),
  /** An `alias` section's parent. */
  interface: z.string().optional(),
  disabled: flag.default(false),
  defaultroute: flag.default(true),
  metric: field.wholeNumber(0, 0xffff_ffff).optional(),
  // These are checked only where a WAN uses them.
  gateway: field.unused,
  ip6gw: field.unused,
});

export const networkRoute = z.looseObject({
  interface: z.string().optional(),
  target: z.string().optional(),
  netmask: z.string().optional(),
  gateway: field.unused,
  table: lowerCase.default("main"),
  disabled: flag.default(false),
});

export const bridgeVlan = z.looseObject({
  device: z.string().optional(),
  vlan: field.wholeNumber(1, 4094).optional(),
  alias: names.default([]),
});
