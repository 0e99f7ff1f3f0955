import * as z from "zod";
import { Failure } from "../errors/failure.ts";
import { isMapping } from "../parsing/conform.ts";
import * as model from "./model.ts";
import type { Condition, FilterRule, FilterTable, Verdict } from "./model.ts";

const member = z.object({ family: z.string(), table: z.string() });
const statement = z.record(z.string(), z.unknown());
const listing = z.object({
  nftables: z.array(
    z.object({
      table: z.object({ family: z.string(), name: z.string() }).optional(),
      chain: member.extend({ name: z.string(), hook: z.string().optional(), policy: z.string().optional() }).optional(),
      set: member.extend({ name: z.string(), elem: z.array(z.unknown()).default([]) }).optional(),
      rule: member.extend({ chain: z.string(), expr: z.array(statement).default([]) }).optional(),
    }),
  ),
});

type Statement = z.infer<typeof statement>;
type Sets = ReadonlyMap<string, unknown[]>;

function fieldsOf(value: unknown): Statement {
  return isMapping(value) ? value : {};
}

/** As nft writes it, such as `meta iifname` or `ip saddr`. */
function nameOf(expression: unknown): string {
  const [kind, body] = Object.entries(fieldsOf(expression))[0] ?? [];
  const { protocol = kind, field, key, flags, result } = fieldsOf(body);
  return [protocol, field, key, flags, result]
    .flat()
    .filter((word) => typeof word === "string")
    .join(" ");
}

function wordOf(value: unknown): string {
  return typeof value === "string" || typeof value === "number" ? String(value) : "";
}

function valueCondition(name: string, value: unknown): Condition {
  const { prefix, range } = fieldsOf(value);
  const { addr, len } = fieldsOf(prefix);
  const text = prefix ? `${wordOf(addr)}/${wordOf(len)}` : wordOf(value);
  if (/ dport$/.test(name) && Array.isArray(range))
    return model.toPorts(Number(wordOf(range[0])), Number(wordOf(range[1])));
  if (text === "" || text.startsWith("@")) return model.unreadable;
  if (/ dport$/.test(name)) return model.toPorts(Number(text));
  if (/^meta [io]if(name)?$/.test(name)) return model.onDevice(name.includes("iif") ? "from" : "to", text);
  if (/^ip6? [sd]addr$/.test(name)) return model.inPrefix(name.endsWith("saddr") ? "source" : "destination", text);
  if (["meta l4proto", "ip protocol", "ip6 nexthdr"].includes(name)) return model.ofProtocol(text);
  if (name === "meta nfproto") return ({ family }) => text === `ipv${family}`;
  if (name === "ct state") return model.inState(text);
  if (name === "ct status" && text === "dnat") return () => false;
  if (name === "icmp type") return () => text === "echo-reply";
  return name === "fib daddr type" ? model.toAddressType(text) : model.unreadable;
}

function matchConditions(left: unknown, op: unknown, right: unknown, sets: Sets): Condition[] {
  const name = nameOf(left);
  const values = [(typeof right === "string" ? sets.get(right) : fieldsOf(right).set) ?? right].flat();
  const condition = model.anyOf(values.map((value) => valueCondition(name, value)));
  // A header's field also says that the packet has that header.
  const header = name.split(" ", 1).join();
  const implied: Condition[] = /^ip6?$/.test(header) ? [({ family }) => (family === 6) === (header === "ip6")] : [];
  if (/^(tcp|udp|sctp|icmp|icmpv6)$/.test(header)) implied.push(model.ofProtocol(header));
  if (op === "!=") return [...implied, model.negated(condition)];
  return [...implied, op === "==" || op === "in" ? condition : model.unreadable];
}

function verdictOf(one: Statement): Verdict | undefined {
  const { target } = fieldsOf(one.jump ?? one.goto);
  if (typeof target === "string") return { chain: target, comesBack: "jump" in one };
  if ("drop" in one || "reject" in one || fieldsOf(one.xt).name === "REJECT") return "drop";
  return "accept" in one ? "accept" : "return" in one ? "return" : undefined;
}

function conditionsOf(one: Statement, verdict: Verdict | undefined, sets: Sets): Condition[] {
  const { left, op, right } = fieldsOf(one.match);
  if ("match" in one) return matchConditions(left, op, right, sets);
  const { type, name } = fieldsOf(one.xt);
  if (!("xt" in one) || type === "target" || name === "comment") return [];
  // nft does not show an iptables match's values. Nearly every such rule accepts replies or drops what is invalid.
  if (name !== "conntrack" && name !== "state") return [model.unreadable];
  return [verdict === "accept" ? model.inState("established") : () => false];
}

function rulesOf(statements: readonly Statement[], sets: Sets): FilterRule[] {
  const verdict = statements.map(verdictOf).find(Boolean);
  const conditions = statements.flatMap((one) => conditionsOf(one, verdict, sets));
  if (verdict) return [{ conditions, verdict }];
  const { key, data } = fieldsOf(statements.find((one) => "vmap" in one)?.vmap);
  if (key === undefined) return [];
  const entries = fieldsOf(data).set;
  // A named map may accept anything.
  if (!Array.isArray(entries)) return [{ conditions: [...conditions, model.unreadable], verdict: "accept" }];
  return entries.flatMap((entry: unknown) => {
    const [value, action] = [entry].flat();
    const mapped = verdictOf(fieldsOf(action));
    return mapped ? { conditions: [...conditions, ...matchConditions(key, "==", value, sets)], verdict: mapped } : [];
  });
}

function itemsOf(json: string): z.infer<typeof listing>["nftables"] {
  try {
    return listing.parse(JSON.parse(json)).nftables;
  } catch {
    throw new Failure("nft printed a ruleset in a form that is not known. Look at it with: nft list ruleset");
  }
}

/** Reads what `nft list ruleset` prints. The text is for a table's flags, which nft 1.0.6 garbles in JSON. */
export function readNftables(json: string, text: string): FilterTable[] {
  const dormant = [...text.matchAll(/^table (.+) \{\n\tflags .*dormant/gm)].map(([, table]) => table);
  const items = itemsOf(json);
  return items.flatMap(({ table }) => {
    if (!table || dormant.includes(`${table.family} ${table.name}`)) return [];
    const { family, name } = table;
    const isOwn = <Item extends z.infer<typeof member>>(item: Item | undefined): item is Item =>
      item?.family === family && item.table === name;
    const sets = new Map(items.flatMap(({ set }) => (isOwn(set) ? [[`@${set.name}`, set.elem] as const] : [])));
    const chains: FilterTable["chains"] = new Map();
    for (const { chain, rule } of items) {
      if (isOwn(chain))
        chains.set(chain.name, { ...chain, policy: chain.policy === "drop" ? "drop" : "accept", rules: [] });
      if (isOwn(rule)) chains.get(rule.chain)?.rules.push(...rulesOf(rule.expr, sets));
    }
    const isIptables = family !== "inet" && ["FORWARD", "INPUT"].some((base) => chains.has(base));
    return { family, name, backend: isIptables ? "nft" : undefined, chains };
  });
}
