import { dayMs, hourMs, minuteMs, type Entry } from "./model.ts";

const units = [
  [dayMs, "d"],
  [hourMs, "h"],
  [minuteMs, "min"],
  [1000, "s"],
] as const;

/** In its two largest units, such as "3 min 12 s". */
export function describeDuration(ms: number): string {
  if (ms < 10_000) return `${(ms / 1000).toFixed(1)} s`;
  const first = units.findIndex(([unitMs]) => ms >= unitMs);
  const parts = units.slice(first, first + 2).flatMap(([unitMs, name], index) => {
    const count = Math.floor((index === 0 ? ms : ms % (units[first]?.[0] ?? 1)) / unitMs);
    return count > 0 ? `${count} ${name}` : [];
  });
  return parts.join(" ");
}

/** What an outage did to traffic. */
export function describeEffect({ harm, movedTo, kind, gateways, gatewayCount }: Entry, lostMs: number): string {
  const moved = `moved to ${movedTo ?? "another way"}`;
  const effects = { unaffected: "no traffic was on it", moved: `traffic ${moved}`, degraded: "traffic suffered it" };
  const lost = `traffic was cut off for ${describeDuration(lostMs)}${harm === "moved" ? `, and otherwise ${moved}` : ""}`;
  const effect = lostMs > 0 ? lost : effects[harm];
  if (gatewayCount === 0) return effect;
  const who = gatewayCount > 3 ? `${gatewayCount} gateways` : gateways.join(", ");
  return `${effect}; ${who} ${kind === "poor" ? "had a poor path" : "lost a path"}`;
}
