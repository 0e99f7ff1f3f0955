import type { FilterChain, FilterTable, Flow } from "./model.ts";

export interface Drop {
  table: FilterTable;
  /** `base` is the base chain, and `by` the chain whose rule drops. Without `by`, the base chain's policy drops. */
  base: string;
  by?: string;
  /** False if a rule that cannot be judged might have let the flow pass. */
  certain: boolean;
}

type ChainResult = "accept" | "return" | { droppedBy: string };

/** The kernel's own limit. */
const deepestJump = 16;

interface WalkState {
  table: FilterTable;
  flow: Flow;
  /** Chains that call each other many times over would otherwise be walked for ever. */
  results: Map<FilterChain, ChainResult>;
  /** A rule that cannot be judged might have accepted. */
  hasDoubt: boolean;
}

/** A rule that cannot be judged is taken not to match. */
function walk(chain: FilterChain, state: WalkState, depth: number): ChainResult {
  const { table, flow, results } = state;
  let mayHaveReturned = false;
  for (const { conditions, verdict } of chain.rules) {
    const truths = conditions.map((condition) => condition(flow));
    if (truths.includes(false)) continue;
    const target = typeof verdict === "object" && depth < deepestJump ? table.chains.get(verdict.chain) : undefined;
    let result: ChainResult =
      verdict === "drop" ? { droppedBy: chain.name } : verdict === "accept" ? verdict : "return";
    if (target) {
      result = results.get(target) ?? walk(target, state, depth + 1);
      results.set(target, result);
    }
    if (result === "return" && typeof verdict === "object" && verdict.comesBack) continue;
    // If an earlier rule that we cannot evaluate may have returned, assume that it did. Chains such as ufw-not-local
    // return normal traffic and drop the rest.
    if (!truths.includes(undefined)) return typeof result === "object" && mayHaveReturned ? "return" : result;
    state.hasDoubt ||= result === "accept";
    mayHaveReturned ||= result === "return";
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
          const state: WalkState = { table, flow, results: new Map(), hasDoubt: false };
          const result = walk(chain, state, 0);
          const drop: Drop = { table, base: chain.name, certain: !state.hasDoubt };
          if (typeof result === "object") return { ...drop, by: result.droppedBy };
          return result === "return" && chain.policy === "drop" ? drop : [];
        }),
    );
}
