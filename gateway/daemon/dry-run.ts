import { expectedPrefixes } from "../../cnf/routing/inventory.ts";
import { exportUci } from "../../cnf/uci/export.ts";
import { combine } from "../../native/converge/comparison.ts";
import { planSite } from "../site/plan.ts";
import type { Site } from "../site/site.ts";
import type { PlanReport } from "../status/types.ts";
import { healthOf, planWanSteering } from "./health.ts";
import type { SiteKernel } from "./kernel.ts";
import type { Steerer } from "./steerer.ts";
import { SteeringPlan } from "./steering-plan.ts";

/**
 * The dry run: compares a site's plan with the kernel, and writes nothing. Without a steerer, the objects that follow
 * link health are left out.
 */
export function reportPlan(kernel: SiteKernel, site: Site, steerer?: Steerer): PlanReport {
  const held = kernel.listTable(site.claim);
  const network = kernel.network(site.ha?.addresses);
  const health = steerer?.health(network) ?? healthOf(undefined, network);
  const wanted = planSite(site, network, health, {
    ...steerer?.pathRecord.value,
    canHash: kernel.flowHashes.areAvailable,
  });
  const plan = kernel.ifbSupport.narrow(wanted);
  const { devicesAndRouting, chains, queues, forwarding, problems } = kernel.comparePlan(
    site.claim,
    network,
    held,
    plan,
  );
  const steering =
    steerer &&
    kernel.compareSteering(
      site.claim,
      network,
      new SteeringPlan(site, network, planWanSteering(site, network, health, kernel.socket), steerer.paths.decisions)
        .whole,
    );
  const { entries } = combine(devicesAndRouting, chains, queues, forwarding, ...Object.values(steering ?? {}));
  return {
    inSync: entries.every(({ action }) => action === "keep"),
    entries,
    problems: [...site.problems, ...plan.problems, ...problems],
  };
}

/** Returns the site's multi-WAN configuration as an mwan3 file. */
export function reportUci({ multiWan, claim, roles, inventory }: Site): string {
  return exportUci(multiWan, claim, [...roles.lans, ...roles.attachments], (device) =>
    expectedPrefixes(device, inventory),
  );
}
