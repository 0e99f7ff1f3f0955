// The specs of IpsecProposal, IpsecSite and IpsecHost. No problem from here quotes a key.
import * as z from "zod";
import type { Outcome } from "../../native/errors/problem.ts";
import { parseAddress } from "../../native/net/address.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { decode } from "../../native/parsing/decode.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import { nearMiss } from "../../native/parsing/near-miss.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import { readOnce, type Resource } from "../../native/parsing/resource.ts";
import { specOf } from "../sdewan/reader.ts";
import { flag } from "../uci/schemas.ts";
import { algorithmFault, type Algorithms } from "./algorithms.ts";
import type { Selector, Updown } from "./model.ts";
import { parsePool, parseSelectors } from "./selectors.ts";

/** A list, or one text with commas. */
function listOf<Item>(expected: string, parse: (word: string) => Item | Item[] | undefined): z.ZodType<Item[]> {
  const line = field.parsedText(expected, (text) => {
    const items = text.split(/[\s,]+/).flatMap((word) => (word === "" ? [] : [parse(word)]));
    return items.every((item) => item !== undefined) ? items.flatMap((item) => item) : undefined;
  });
  return z
    .array(line)
    .default([])
    .transform((lines) => lines.flat())
    .check(field.atMost(limits.ipsecListEntries, "entries"));
}

/** An empty list means `%dynamic`, so that cannot stand beside subnets. */
const selectors = listOf<Selector | "dynamic">(
  "subnets with a length, such as 192.0.2.0/24 or 192.0.2.0/24[tcp/443]",
  (word) => (word.toLowerCase() === "%dynamic" ? "dynamic" : parseSelectors(word)),
)
  .refine((list) => list.length < 2 || !list.includes("dynamic"), { error: "%dynamic in a connection of its own" })
  .transform((list) => list.filter((one) => one !== "dynamic"));
const proposalNames = listOf("names of IpsecProposals", (word) => word);

const anyVirtualAddress = new Map([
  ...["%config", "%config4", "%cfg", "%modeconfig", "%modecfg"].map((word) => [word, "0.0.0.0"] as const),
  ["%config6", "::"],
]);

const scripts = new Map<string, Updown>([
  ["/etc/updown", "vti"],
  ["/etc/updown_oip", "overlay"],
  ["/etc/updown_oip iptables", "overlay"],
  ["/usr/lib/ipsec/_updown iptables", "firewall"],
]);
const updown = field
  .parsedText("/etc/updown, /etc/updown_oip or /usr/lib/ipsec/_updown iptables, as no program is run", (text) =>
    scripts.get(text.replace(/\s+/g, " ")),
  )
  .optional();

const connection = z.object({
  name: field.parsedText("a name of up to 63 characters", (text) => (/^\P{Cc}{1,63}$/u.test(text) ? text : undefined)),
  conn_type: z.enum(["tunnel", "transport"]).default("tunnel"),
  mode: z.enum(["start", "route", "add"]).default("start"),
  local_subnet: selectors,
  remote_subnet: selectors,
  local_sourceip: listOf("%config, %config6 or an address", (word) =>
    parseAddress(anyVirtualAddress.get(word.toLowerCase()) ?? word),
  ),
  remote_sourceip: listOf("a pool such as 192.0.2.0/24 or 192.0.2.10-192.0.2.20", parsePool),
  crypto_proposal: proposalNames,
  mark: z.string().optional(),
  if_id: z.string().optional(),
  local_updown: updown,
  remote_updown: updown,
  local_firewall: flag.optional(),
  remote_firewall: flag.optional(),
});

/** YAML reads an unquoted 007 as 7, which is another identity. So a number is refused, and not turned into text. */
const identity = z
  .custom<string>((value) => typeof value === "string" && /^\P{Cc}{1,255}$/u.test(value), {
    error: "text of up to 255 characters, in quotes if it looks like a number",
  })
  .transform((text) => text.trim() || undefined)
  .optional();

/** `credentials.ts` checks these. */
export const secretFields = ["pre_shared_key", "local_public_cert", "local_private_cert", "shared_ca"] as const;

/** Returns an address or a host name, or the empty text for any peer. */
export function parseRemote(text: string): string | undefined {
  if (/^(%?any[46]?|0\.0\.0\.0|::)$/i.test(text)) return "";
  return parseAddress(text) ?? (/^[\d.]+$/.test(text) ? undefined : field.parseDnsName(text));
}

const tunnel = z.object({
  name: field.unused,
  type: z.enum(["policy-based", "VTI-based"]).default("policy-based"),
  remote: field.parsedText("an address, a host name or %any", parseRemote),
  authentication_method: z.enum(["psk", "pubkey"]),
  local_identifier: identity,
  remote_identifier: identity,
  pre_shared_key: field.unused,
  local_public_cert: field.unused,
  local_private_cert: field.unused,
  shared_ca: field.unused,
  crypto_proposal: proposalNames,
  force_crypto_proposal: flag.default(false),
  connections: z
    .array(connection)
    .min(1, { error: "at least one connection" })
    .check(field.atMost(limits.ipsecConnections, "connections")),
});

export type TunnelFields = z.infer<typeof tunnel>;
export type ConnectionFields = z.infer<typeof connection>;

const tunnelKeys = Object.keys(tunnel.shape);
/** The keys of a spec that hold no secret. */
export const openFields = tunnelKeys.filter((key) => !secretFields.some((secret) => secret === key));

/** A slip such as `{ pre_shared_key: one,two }` makes a key of part of the secret, so unknown keys are not named. */
function withoutStrayKeys(spec: unknown): unknown {
  if (!isMapping(spec)) return [];
  const named = ([key, value]: [string, unknown]): [string, unknown] =>
    value === null && !nearMiss(key, tunnelKeys) ? ["(a key with no value)", value] : [key, value];
  return Object.fromEntries(Object.entries(spec).map(named));
}

export const readTunnelFields = readOnce((resource: Resource): Outcome<TunnelFields> => {
  const body = { spec: withoutStrayKeys(specOf(resource)) };
  const { value, problems } = decode(z.object({ spec: tunnel }), body, resource.origin, "refuse");
  return { value: value?.spec, problems };
});

const algorithm = z.string().transform((name) => name.toLowerCase());
const proposal = z.looseObject({
  spec: z.object({
    name: field.unused,
    encryption_algorithm: algorithm,
    hash_algorithm: algorithm,
    dh_group: algorithm,
  }),
});
const proposalKeys = [
  ["encryption", "encryption_algorithm"],
  ["hash", "hash_algorithm"],
  ["group", "dh_group"],
] as const;

export const readProposal = readOnce(({ body, origin }): Outcome<Algorithms> => {
  const { value, problems } = decode(proposal, body, origin, "refuse");
  if (!value) return { problems };
  const { spec } = value;
  const faults = proposalKeys.flatMap(([part, key]) => {
    const fault = algorithmFault(part, spec[key]);
    return fault ? problemAt("value-invalid", origin, ["spec", key], fault) : [];
  });
  const algorithms = { encryption: spec.encryption_algorithm, hash: spec.hash_algorithm, group: spec.dh_group };
  return { value: faults.length > 0 ? undefined : algorithms, problems: faults };
});
