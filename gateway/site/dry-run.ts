import { combine } from "../../native/converge/comparison.ts";
import type { PlanReport } from "../status/types.ts";
import { planSteering, type Health } from "./health.ts";
import type { SiteKernel } from "./kernel.ts";
import { planSite } from "./plan.ts";
import type { Site } from "./site.ts";

/** Compares a site with the kernel and writes nothing. Without `health`, what follows it is left out. */
export async function reportPlan(kernel: SiteKernel, site: Site, health?: Health): Promise<PlanReport> {
  const held = await kernel.listChains(site.claim);
  const network = kernel.network();
  const plan = planSite(site, network);
  const { groundwork, chains, queues, forwarding, problems } = kernel.comparePlan(site.claim, network, held, plan);
  const steering = health ? [kernel.compareSteering(site.claim, network, planSteering(site, network, health))] : [];
  const { entries } = combine(groundwork, chains, queues, forwarding, ...steering);
  return {
    inSync: entries.every(({ action }) => action === "keep"),
    entries,
    problems: [...site.problems, ...plan.problems, ...problems],
  };
}
