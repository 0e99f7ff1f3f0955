// The specs of the SDEWAN resources. Upstream writes nearly every value as a string, and an empty one for "not set".
import * as z from "zod";
import { everything, networkOf, parseAddress, parsePrefix, prefixFrom } from "../../native/net/address.ts";
import * as field from "../../native/parsing/fields.ts";
import * as match from "../match/fields.ts";
import type { MarkTest } from "../match/match.ts";
import { flag, ruleFields } from "../uci/schemas.ts";
import { parseIcmpKinds } from "./icmp-names.ts";

const text = z.string().optional();
const verdict = z.enum(["ACCEPT", "REJECT", "DROP"]);

function parseMark(written: string): MarkTest | undefined {
  const [whole, not, value = "", mask = "0xffffffff"] =
    /^(!?)\s*(0x[\da-f]+|\d+)(?:\/(0x[\da-f]+|\d+))?$/i.exec(written) ?? [];
  return whole && Math.max(Number(value), Number(mask)) < 2 ** 32
    ? { value: Number(value), mask: Number(mask), negated: not === "!" }
    : undefined;
}

const mark = field.parsedText("a mark such as 0x10 or 0x10/0xf0", parseMark).optional();
const plainMark = field
  .parsedText("a mark such as 0x10 or 0x10/0xf0, with no !", (written) =>
    written.startsWith("!") ? undefined : parseMark(written),
  )
  .optional();
const mac = field
  .parsedText("a MAC address such as 02:00:00:00:00:01", (written) =>
    /^([\da-f]{2}[:-]){5}[\da-f]{2}$/i.test(written) ? parseInt(written.replace(/[:-]/g, ""), 16) : undefined,
  )
  .optional();
const subnet = field.parsedText("an address, a subnet such as 192.0.2.0/24, or default", (written) => {
  const address = parseAddress(written);
  const prefix = address ? prefixFrom(address) : parsePrefix(written);
  return ["default", "all"].includes(written.toLowerCase()) ? everything(4) : prefix && networkOf(prefix);
});

export const mwan3Policy = z.object({
  members: z.array(
    z.object({
      network: z.string(),
      metric: field.wholeNumber(1, 256).default(1),
      weight: field.wholeNumber(1, 1000).default(1),
    }),
  ),
});

export const mwan3Rule = z.object({ ...ruleFields, policy: z.string() });

export const route = z.object({
  dst: subnet,
  gw: field.address.optional(),
  dev: z.string({ error: "a device, a network, #default or #ADDRESS" }),
  table: z.enum(["default", "cnf"]).default("default"),
});

/** The table that upstream calls `cnf`. */
export const cnfTable = 40;

const tableNames = new Map([
  ["default", 253],
  ["main", 254],
  ["local", 255],
  ["cnf", cnfTable],
]);

export const routeRule = z.object({
  src: z
    .union([z.literal("#default"), subnet], { error: "an address, a subnet such as 192.0.2.0/24, default or #default" })
    .optional(),
  dst: subnet.optional(),
  not: z.boolean().default(false),
  prio: field.wholeNumber(0, 2 ** 31 - 1).optional(),
  fwmark: plainMark,
  table: field
    .parsedText(
      "main, local, default or a table's number",
      (name) => tableNames.get(name.toLowerCase()) ?? (/^[1-9]\d{0,8}$/.test(name) ? Number(name) : undefined),
    )
    .default(254),
});

const packetFields = {
  name: field.unused,
  src: text,
  dest: text,
  proto: match.protocols.optional(),
  src_ip: match.addressClause.default([]),
  src_port: match.ports.optional(),
  dest_ip: match.addressClause.default([]),
  dest_port: match.ports.optional(),
};
const firewallFields = { ...packetFields, src_mac: mac, mark, family: match.family.optional() };
const translationFields = { src_dip: match.addressClause.default([]), src_dport: match.ports.optional() };

export const nat = z.object({
  ...packetFields,
  ...translationFields,
  target: z.enum(["DNAT", "SNAT", "MASQUERADE"]).default("DNAT"),
  index: field.wholeNumber(0, 1_000_000).default(0),
});

/** FirewallSNAT and FirewallDNAT. The kind decides, as upstream overwrites `target`. */
export const redirect = z.object({
  ...firewallFields,
  ...translationFields,
  target: z.enum(["DNAT", "SNAT"]).optional(),
});

export const firewallRule = z.object({
  ...firewallFields,
  icmp_type: match.listOf("an ICMP type such as echo-request or 3/4", parseIcmpKinds).default([]),
  // As in OpenWrt, a rule with no target rejects.
  target: z.enum([...verdict.options, "MARK", "NOTRACK"]).default("REJECT"),
  set_mark: plainMark,
  set_xmark: plainMark,
  extra: text,
});

export const zone = z.object({
  name: field.unused,
  network: match.listOf("network names", (word) => word).default([]),
  input: verdict.optional(),
  forward: verdict.optional(),
  output: verdict.optional(),
  masq: flag.optional(),
  masq_src: match.addressClause.default([]),
  masq_dest: match.addressClause.default([]),
  masq_allow_invalid: flag.default(false),
  mtu_fix: flag.default(false),
  family: match.family.optional(),
  subnet: match.addressClause.default([]),
  extra_src: text,
  // Upstream's spelling, and the one that it meant.
  etra_dest: text,
  extra_dest: text,
});

export const forwarding = z.object({
  name: field.unused,
  src: z.string(),
  dest: z.string(),
  family: match.family.optional(),
});
