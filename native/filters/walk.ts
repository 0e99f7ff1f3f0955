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

interface Journey {
  table: FilterTable;
  flow: Flow;
  /** Chains that call each other many times over would otherwise be walked for ever. */
  fates: Map<FilterChain, Fate>;
  /** A rule that cannot be judged might have accepted. */
  hasDoubt: boolean;
}

/** A rule that cannot be judged is taken not to match. */
function walk(chain: FilterChain, journey: Journey, depth: number): Fate {
  const { table, flow, fates } = journey;
  let mayHaveReturned = false;
  for (const { conditions, verdict } of chain.rules) {
    const truths = conditions.map((condition) => condition(flow));
    if (truths.includes(false)) continue;
    const target = typeof verdict === "object" && depth < deepestJump ? table.chains.get(verdict.chain) : undefined;
    let fate: Fate = verdict === "drop" ? { droppedBy: chain.name } : verdict === "accept" ? verdict : "return";
    if (target) {
      fate = fates.get(target) ?? walk(target, journey, depth + 1);
      fates.set(target, fate);
    }
    if (fate === "return" && typeof verdict === "object" && verdict.comesBack) continue;
    // A chain that returns what it knows and drops the rest is a guard against odd packets, such as ufw-not-local.
    if (!truths.includes(undefined)) return typeof fate === "object" && mayHaveReturned ? "return" : fate;
    journey.hasDoubt ||= fate === "accept";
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
          const journey: Journey = { table, flow, fates: new Map(), hasDoubt: false };
          const fate = walk(chain, journey, 0);
          const drop: Drop = { table, base: chain.name, certain: !journey.hasDoubt };
          if (typeof fate === "object") return { ...drop, by: fate.droppedBy };
          return fate === "return" && chain.policy === "drop" ? drop : [];
        }),
    );
}
