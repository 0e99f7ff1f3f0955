import { Failure } from "../../native/errors/failure.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import { rehearse } from "../../native/filters/programs.ts";
import { hasIfb } from "../../native/netlink/devices.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { hasAction, hasClassifier } from "../../tc/probe.ts";
import type { Tree } from "../../tc/tree.ts";
import { allWansIfb } from "../site/plan-shared-queues.ts";
import type { SitePlan } from "../site/plan.ts";

const featureNames = {
  ifb: "the module ifb",
  ingressFwd: "the module nft_fwd_netdev",
  egressFwd: "Linux 5.17 with nft_fwd_netdev, and nftables 1.0.1",
  u32: "the module cls_u32",
  mirred: "the module act_mirred",
} as const;
type Feature = keyof typeof featureNames;

/** Each tells whether the kernel has the feature, or undefined if it cannot tell now. */
export type FeatureProbes = Record<Feature, () => boolean | undefined | Promise<boolean | undefined>>;

/** What nft says if it or the kernel lacks the hook, `fwd` there, or the family netdev. */
const unsupported = /unknown chain hook|not supported|No such file or directory/i;

async function hasFwd(hook: "ingress" | "egress"): Promise<boolean> {
  const chain = `type filter hook ${hook} device "lo" priority 0; fwd to "lo";`;
  try {
    await rehearse(`table netdev slicegate_trial { chain trial { ${chain} }; }`);
    return true;
  } catch (error) {
    if (error instanceof Failure && unsupported.test(error.message)) return false;
    throw error;
  }
}

export function kernelProbes(socket: NetlinkSocket): FeatureProbes {
  return {
    ifb: () => hasIfb(socket),
    ingressFwd: () => hasFwd("ingress"),
    egressFwd: () => hasFwd("egress"),
    u32: () => hasClassifier(socket, "u32"),
    mirred: () => hasAction(socket, "mirred"),
  };
}

function featuresOf({ feed }: Tree): Feature[] {
  if (!feed) return [];
  return feed.hook === "ingress" ? ["ifb", "ingressFwd"] : ["ifb", "u32", feed.isByRules ? "egressFwd" : "mirred"];
}

/** Keeps the trees on IFBs out of a plan while the kernel lacks what they need, as their writes would fail each pass. */
export class IfbSupport {
  private readonly found = new Map<Feature, boolean | undefined>();

  constructor(private readonly probes: FeatureProbes) {}

  /** Asks for each feature when a tree first needs it. Until a yes, each audit asks again, as a module may have been loaded. */
  async probe(trees: readonly Tree[], isAudit: boolean): Promise<void> {
    for (const feature of new Set(trees.flatMap(featuresOf))) {
      if (this.found.has(feature) && (this.found.get(feature) === true || !isAudit)) continue;
      try {
        this.found.set(feature, await this.probes[feature]());
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        // The last answer stands. With none, the write is tried, and reports what is wrong.
        this.found.set(feature, this.found.get(feature));
      }
    }
  }

  /** Returns the plan without what the kernel cannot have, and with the problems that say so. */
  narrow(plan: SitePlan): SitePlan {
    const lacksOf = (tree: Tree): Feature[] => featuresOf(tree).filter((one) => this.found.get(one) === false);
    const left = plan.trees.filter((tree) => lacksOf(tree).length > 0);
    if (left.length === 0) return plan;
    const needs = (trees: Tree[]): string =>
      `That needs ${[...new Set(trees.flatMap(lacksOf))].map((one) => featureNames[one]).join(", and ")}.`;
    const problems = left.flatMap((tree): Problem[] => {
      if (tree.feed?.hook !== "ingress") return [];
      const { device } = tree.feed;
      const message = `wans.${device}.downloadKbps has no effect, as the download cannot be queued. ${needs([tree])}`;
      return [problem("download-unshaped", interfaceSubject(device), message)];
    });
    const shared = left.filter(({ feed }) => feed?.hook === "egress");
    if (shared.length > 0) {
      const message = `A slice's ceiling holds on each WAN apart, and not over all together. ${needs(shared)}`;
      problems.push(problem("ceiling-per-wan", { object: "Kernel" }, message));
    }
    const lacksAllWans = left.some(({ device }) => device === allWansIfb);
    return {
      ...plan,
      trees: plan.trees.filter((tree) => !left.includes(tree)),
      egressTables: plan.egressTables.filter(({ purpose }) => purpose !== "ceilings" || !lacksAllWans),
      problems: [...plan.problems, ...problems],
    };
  }
}
