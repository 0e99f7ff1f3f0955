import type { Family } from "../net/address.ts";
import * as model from "./model.ts";
import type { Condition, FilterChain, FilterRule, FilterTable, Verdict } from "./model.ts";
import type { Backend } from "./programs.ts";

const verdicts: Partial<Record<string, Verdict>> = { ACCEPT: "accept", DROP: "drop", REJECT: "drop", RETURN: "return" };
/** Options that load or label a match, and test nothing. */
const idle = ["-m", "--comment"];

function conditionOf(option: string, value: string): Condition {
  const each = (read: (item: string) => Condition): Condition => model.anyOf(value.split(",").map(read));
  switch (option) {
    case "-i":
    case "-o":
      return model.onDevice(option === "-i" ? "from" : "to", value);
    case "-s":
    case "-d":
      return model.inPrefix(option === "-s" ? "source" : "destination", value);
    case "-p":
      return model.ofProtocol(value);
    case "--dport":
    case "--dports":
      return each((ports) => model.toPorts(...(ports.split(":").map(Number) as [number, number?])));
    case "--ctstate":
    case "--state":
      return each(model.inState);
    case "--dst-type":
      return each(model.toAddressType);
    case "--icmp-type":
      return () => ["0", "any"].includes(value);
    default:
      return model.unreadable;
  }
}

function ruleOf(words: readonly string[], chains: FilterTable["chains"]): FilterRule[] {
  const end = words.findIndex((word) => word === "-j" || word === "-g");
  const target = words[end + 1] ?? "";
  const verdict = chains.has(target) ? { chain: target, comesBack: words[end] === "-j" } : verdicts[target];
  if (end < 0 || !verdict) return [];
  const conditions = words.slice(0, end).flatMap((word, index) => {
    if (!word.startsWith("-") || idle.includes(word)) return [];
    const condition = conditionOf(word, words[index + 1] ?? "");
    return words[index - 1] === "!" ? model.negated(condition) : condition;
  });
  return [{ conditions, verdict }];
}

/** Reads what iptables-save prints. */
export function readIptables(text: string, family: Family, backend: Backend): FilterTable[] {
  const tables: FilterTable[] = [];
  for (const line of text.split("\n")) {
    const [first = "", second = "", ...rest] = line.match(/"(?:[^"\\]|\\.)*"|\S+/g) ?? [];
    const name = first.slice(1);
    const chains = tables.at(-1)?.chains;
    if (first.startsWith("*")) tables.push({ family: family === 4 ? "ip" : "ip6", name, backend, chains: new Map() });
    if (first.startsWith(":")) {
      const base: Partial<FilterChain> = { hook: name.toLowerCase(), policy: second === "DROP" ? "drop" : "accept" };
      chains?.set(name, { name, rules: [], ...(second === "-" ? {} : base) });
    }
    if (first === "-A") chains?.get(second)?.rules.push(...ruleOf(rest, chains));
  }
  return tables;
}
