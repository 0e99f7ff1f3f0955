// Each WAN's bytes of the month, and the problems of its budget.
import { budgetState, bytesPerMegabyte } from "../../cnf/metering/budget.ts";
import { totalBytes, type MonthCount } from "../../cnf/metering/count.ts";
import { monthStartMs } from "../../cnf/metering/month.ts";
import type { Wan } from "../../cnf/model.ts";
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import type { GatewayStatus, WanStatus } from "./types.ts";

export function usageStatus({ allowance }: Wan, count: MonthCount): WanStatus["usage"] {
  const { month, startDay, receivedBytes, sentBytes } = count;
  const { budgetBytes, warnPercent } = allowance;
  return {
    monthStart: new Date(monthStartMs(month, startDay)).toISOString(),
    monthEnd: new Date(monthStartMs(month + 1, startDay)).toISOString(),
    receivedBytes,
    sentBytes,
    budget:
      budgetBytes === undefined
        ? undefined
        : { bytes: budgetBytes, warnPercent, state: budgetState(allowance, totalBytes(count)) },
  };
}

/** The messages leave out the count, as each new text would be a new event. */
export function budgetProblems(wans: readonly WanStatus[]): Problem[] {
  return distinct(wans, ({ device }) => device).flatMap(({ name, device, usage: { budget, monthEnd } }) => {
    if (!budget || budget.state === "within") return [];
    const subject = interfaceSubject(device);
    const allowed = `its ${budget.bytes / bytesPerMegabyte} MB for the month that ends on ${monthEnd.slice(0, 10)}, 00:00 UTC`;
    const raise = `wans.${device}.monthlyMegabytes`;
    if (budget.state === "near") {
      const message = `WAN ${name} has used ${budget.warnPercent} % of ${allowed}. Move traffic off it, or raise ${raise}.`;
      return problem("wan-near-budget", subject, message);
    }
    const message = `WAN ${name} has used up ${allowed}. Only the tunnels' upkeep and classes with onMetered: always use it. To open it, raise ${raise}.`;
    return problem("wan-over-budget", subject, message);
  });
}

/** A gateway that is up must not look well while most of its traffic has no path. */
export function gatewayBudgetProblems(gateways: readonly GatewayStatus[]): Problem[] {
  return gateways.flatMap(({ name, namespace, peer = "the peer", paths }) => {
    const up = paths.filter(({ state }) => state === "up");
    if (up.length === 0 || !up.every(({ overBudget }) => overBudget)) return [];
    const message = `Every path that is up takes a WAN that is over its budget, here or at ${peer}, so only classes with onMetered: always pass. Bring another WAN back, or raise that WAN's monthlyMegabytes.`;
    return problem("gateway-over-budget", { object: `WorkerSliceGateway/${name}`, namespace }, message);
  });
}
