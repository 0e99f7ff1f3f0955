// The one place that says which base chains exist and in what order their rules run.
import { digestOf, nft, type Nft } from "./syntax.ts";

export interface Hook {
  type: "filter" | "nat" | "route";
  hook: "prerouting" | "input" | "forward" | "output" | "postrouting";
  priority: number;
}

export interface Chain {
  name: Nft;
  hook?: Hook;
  rules: Nft[];
}

/** A set is known by its name alone: one that exists is left as it is, with the elements that it has got since. */
export interface NamedSet {
  name: Nft;
  declaration: Nft;
  isMap?: boolean;
}

const baseChains = [
  // Before connection tracking, so that tunnel addresses are mapped and slice traffic can stay untracked.
  {
    name: nft`arrive`,
    type: "filter",
    hook: "prerouting",
    priority: -300,
    stages: ["sliceArrive", "shareArrive", "translatedArrive", "untrack"],
  },
  {
    name: nft`originate`,
    type: "filter",
    hook: "output",
    priority: -300,
    stages: ["sliceOriginate", "shareOriginate"],
  },
  {
    name: nft`steer_own`,
    type: "route",
    hook: "output",
    priority: -150,
    stages: ["ipsecAnswers", "ipsecOwn", "ownMark"],
  },
  // Before NAT: as in mwan3, rules match the addresses that the client used.
  {
    name: nft`steer`,
    type: "filter",
    hook: "prerouting",
    priority: -150,
    stages: [
      "switchedIn",
      "exitAnswers",
      "allow",
      "topologySteer",
      "transitSteer",
      "userMark",
      "guardedLans",
      "sliceMark",
      "translatedSteer",
      "ipsecCalls",
      "ipsecAnswers",
      "ipsecSteer",
      "wanMark",
    ],
  },
  {
    name: nft`translate_in`,
    type: "nat",
    hook: "prerouting",
    priority: -100,
    stages: ["switchedIn", "shareIn", "transitIn", "translatedIn", "exitIn", "destinationNat"],
  },
  // After NAT, which may lead a packet to a LAN or into the cluster. It exists only where a policy uses a peer's exit,
  // or with a CNFService or a CNFLocalService.
  {
    name: nft`steer_translated`,
    type: "filter",
    hook: "prerouting",
    priority: -90,
    stages: ["toGuardedLans", "toCluster"],
  },
  // These two exist only while a WAN is over its budget. No rule in another chain can open such a WAN.
  { name: nft`budget_forward`, type: "filter", hook: "forward", priority: -160, stages: ["budgetForward"] },
  { name: nft`budget_output`, type: "filter", hook: "output", priority: -10, stages: ["budgetOutput"] },
  // Slices come first in both filters: no WAN or LAN rule can open one.
  {
    name: nft`filter_input`,
    type: "filter",
    hook: "input",
    priority: 0,
    stages: ["ipsecInput", "sliceInputRefusals", "topologyInput", "sliceInput", "earlyCalls", "input"],
  },
  {
    name: nft`filter_forward`,
    type: "filter",
    hook: "forward",
    priority: 0,
    stages: [
      "switchedForward",
      // These three give no verdict. A chain of their own would cost every packet one more hook.
      "wanUnmark",
      "wanClamp",
      "clamp",
      "ipsecForward",
      "isolation",
      "sliceForwardRefusals",
      "translatedForward",
      "topologyForward",
      "sliceForward",
      "forward",
    ],
  },
  { name: nft`filter_output`, type: "filter", hook: "output", priority: 0, stages: ["output"] },
  {
    name: nft`translate`,
    type: "nat",
    hook: "postrouting",
    priority: 100,
    stages: ["switchedOut", "topologyOut", "transitOut", "translatedOut", "sourceNat", "hostNat"],
  },
  // After NAT: the last look at a packet before its queue.
  {
    name: nft`leave`,
    type: "filter",
    hook: "postrouting",
    priority: 200,
    stages: ["switchedOut", "ownPin", "othersLeave", "ipsecLeave", "ipsecAnswersLeave", "sliceLeave"],
  },
] as const;

/** A place in a base chain that one planner fills. */
export type Stage = (typeof baseChains)[number]["stages"][number];
export type StageRules = Partial<Record<Stage, Nft[]>>;

/** An empty one is left out, as its hook would still cost every packet some time. */
export function assembleBaseChains(stageRules: StageRules): Chain[] {
  const chains = baseChains.map(({ name, stages, ...hook }) => ({
    name,
    hook,
    rules: stages.flatMap((stage) => stageRules[stage] ?? []),
  }));
  return chains.filter(({ rules }) => rules.length > 0);
}

/**
 * A policy chain's rules follow link health, and once it is made only the steering writer touches them. It is named
 * for its definition, so that an edit makes a new one, filled in the transaction that starts to use it.
 */
export function policyChainName(definition: unknown): Nft {
  return nft`policy_${digestOf(definition)}`;
}

export function isPolicyChain(name: string): boolean {
  return name.startsWith("policy_");
}
