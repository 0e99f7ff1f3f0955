import type { FilterChain, FilterTable, Flow } from "./model.ts";

export interface Drop {
  table: FilterTable;
  /** The chain at the hook, and the one with the rule that drops. Without `by`, it is the first one's policy. */
  base: string;
  by?: string;
  /** False if a rule that cannot be judged might have let the flow pass. */
  certain: boolean;
}

type Fate = "accept" | "return" | { droppedBy: string };

/** The kernel's own limit. */
const deepestJump = 16;

/** A rule that cannot be judged is taken not to match. `onDoubt` is called if it might have accepted. */
function walk(table: FilterTable, chain: FilterChain, flow: Flow, onDoubt: () => void, depth: number): Fate {
  let mayHaveReturned = false;
  for (const { conditions, verdict } of chain.rules) {
    const truths = conditions.map((condition) => condition(flow));
    if (truths.includes(false)) continue;
    const target = typeof verdict === "object" && depth < deepestJump ? table.chains.get(verdict.chain) : undefined;
    let fate: Fate = verdict === "drop" ? { droppedBy: chain.name } : verdict === "accept" ? verdict : "return";
    if (target) fate = walk(table, target, flow, onDoubt, depth + 1);
    if (fate === "return" && typeof verdict === "object" && verdict.comesBack) continue;
    // A chain that returns what it knows and drops the rest is a guard against odd packets, such as ufw-not-local.
    if (!truths.includes(undefined)) return typeof fate === "object" && mayHaveReturned ? "return" : fate;
    if (fate === "accept") onDoubt();
    mayHaveReturned ||= fate === "return";
  }
  return "return";
}

/** A packet must pass every table's chains, so one program's accept does not undo another's drop. */
export function dropsOf(tables: readonly FilterTable[], flow: Flow): Drop[] {
  return tables
    .filter(({ family }) => family === "inet" || family === (flow.family === 4 ? "ip" : "ip6"))
    .flatMap((table) =>
      [...table.chains.values()]
        .filter(({ hook }) => hook === flow.hook)
        .flatMap((chain) => {
          const drop: Drop = { table, base: chain.name, certain: true };
          const fate = walk(table, chain, flow, () => (drop.certain = false), 0);
          if (typeof fate === "object") return { ...drop, by: fate.droppedBy };
          return fate === "return" && chain.policy === "drop" ? drop : [];
        }),
    );
}
