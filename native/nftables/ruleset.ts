// The one place that says which base chains exist and in what order their rules run.
import { nft, type Nft } from "./syntax.ts";

export interface Hook {
  type: "filter" | "nat";
  hook: "prerouting" | "input" | "forward" | "output" | "postrouting";
  priority: number;
}

export interface Chain {
  name: Nft;
  hook?: Hook;
  rules: Nft[];
}

const baseChains = [
  // Before connection tracking, so that tunnel addresses are mapped and slice traffic can stay untracked.
  { name: nft`arrive`, type: "filter", hook: "prerouting", priority: -300, stages: ["sliceArrive"] },
  { name: nft`originate`, type: "filter", hook: "output", priority: -300, stages: ["sliceOriginate"] },
  { name: nft`steer`, type: "filter", hook: "prerouting", priority: -150, stages: ["sliceMark", "wanMark"] },
  // Slices come first in both filters: no WAN or LAN rule can open one.
  { name: nft`filter_input`, type: "filter", hook: "input", priority: 0, stages: ["sliceInput", "wanInput"] },
  { name: nft`filter_forward`, type: "filter", hook: "forward", priority: 0, stages: ["sliceForward", "wanForward"] },
  { name: nft`translate`, type: "nat", hook: "postrouting", priority: 100, stages: ["wanTranslate"] },
  // After NAT: the last look at a packet before its queue.
  { name: nft`leave`, type: "filter", hook: "postrouting", priority: 200, stages: ["sliceLeave"] },
] as const;

/** A place in a base chain that one planner fills. */
export type Stage = (typeof baseChains)[number]["stages"][number];
export type StageRules = Partial<Record<Stage, Nft[]>>;

export function assembleBaseChains(stageRules: StageRules): Chain[] {
  return baseChains.map(({ name, stages, ...hook }) => ({
    name,
    hook,
    rules: stages.flatMap((stage) => stageRules[stage] ?? []),
  }));
}

/** A policy chain's rules follow link health, and only the steering writer touches them. */
export function policyChainName(policyNumber: number): Nft {
  return nft`policy_${policyNumber}`;
}

export function isPolicyChain(name: string): boolean {
  return name.startsWith("policy_");
}
