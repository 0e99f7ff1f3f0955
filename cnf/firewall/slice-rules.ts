// Users' rules as they apply to a slice's traffic, which they can refuse and never open. A tunnel is in no zone that
// lists networks, so it is matched by `*`, by addresses, and by a zone that has only a subnet.
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Match } from "../match/match.ts";
import type { FilterRule } from "./model.ts";

export function withTunnels(rule: FilterRule, tunnels: readonly DeviceName[]): FilterRule {
  const { from, to, orFromTunnel, orToTunnel } = rule.match;
  if (!orFromTunnel && !orToTunnel) return rule;
  const widen = (names: Match["from"], isWider: boolean | undefined): Match["from"] =>
    names && isWider ? [...names, ...tunnels] : names;
  return { ...rule, match: { ...rule.match, from: widen(from, orFromTunnel), to: widen(to, orToTunnel) } };
}

export function admitsAny(names: Match["from"], devices: readonly DeviceName[]): boolean {
  return (names ?? devices).some((name) => devices.includes(name));
}

/** An acceptance matters only as an exception to a later refusal. */
function untilLastRefusal(rules: FilterRule[]): FilterRule[] {
  return rules.slice(0, rules.findLastIndex(({ verdict }) => verdict !== "accept") + 1);
}

/** For connections that enter or leave by a tunnel. An exposed port is matched by its slice address and by its target. */
export function sliceForwardRules(
  rules: readonly FilterRule[],
  tunnels: readonly DeviceName[],
  hasExposed: boolean,
): FilterRule[] {
  const applicable = rules
    .map((rule) => withTunnels(rule, tunnels))
    .filter(({ match }) => admitsAny(match.from, tunnels) || admitsAny(match.to, tunnels));
  return untilLastRefusal(applicable).flatMap((rule) => {
    const { from, destinations = [], destinationPorts } = rule.match;
    const namesDestination = destinations.flat().length > 0 || destinationPorts !== undefined;
    const asSent = { ...rule, match: { ...rule.match, connection: "translated" as const, asSent: true } };
    return hasExposed && namesDestination && admitsAny(from, tunnels) ? [rule, asSent] : [rule];
  });
}

/** For a peer's pings of this host. */
export function sliceInputRules(rules: readonly FilterRule[], tunnels: readonly DeviceName[]): FilterRule[] {
  return untilLastRefusal(
    rules.map((rule) => withTunnels(rule, tunnels)).filter(({ match }) => admitsAny(match.from, tunnels)),
  );
}
