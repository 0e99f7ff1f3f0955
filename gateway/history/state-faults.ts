import { distinct } from "../../native/collections/diff.ts";
import type { GatewayStatus, PathStatus, Status, WanStatus } from "../status/types.ts";
import { gatewaySubject, subjectKey, trackOf, wanSubject, type Fault } from "./model.ts";

export type States = Pick<Status, "wans" | "policies" | "gateways" | "ipsec">;

/** What has not worked yet since it was started or added has this long to come up. */
const startingMs = { wan: 5000, gateway: 15_000 } as const;
/** A change of keys or of WAN takes a spare path down for a moment. */
const plannedPathMs = 10_000;
/** A path fails a moment before its WAN does, and seconds before one that has no targets. */
const leastLeadMs = 10_000;

/** In any other state, a gateway is not meant to run here. */
const judgedStates: readonly GatewayStatus["state"][] = ["up", "degraded", "down", "pending", "invalid"];

interface GatewayMemory {
  hasWorked: boolean;
  wasWhole: boolean;
  failovers: number;
  activeId?: number;
  /** By path id: the device that it was last up on. */
  wans: Map<number, string>;
  /** The devices of the paths that were the last to be up. */
  lastWans: string[];
}

function wanKey({ device, family }: WanStatus): string {
  return `${device} ${family}`;
}

/** `before` is the WAN as it was when it was last online. */
function wanFault(
  wan: WanStatus,
  before: WanStatus | undefined,
  { wans, policies }: States,
  detectionMs: number,
): Fault {
  const isIpv6 = wan.family === "ipv6";
  const subject = wanSubject(wan.device, wan.name);
  const others = wans.filter(({ family, state }) => family === wan.family && state === "online");
  const served = policies.filter(({ name, inUse }) => inUse && before?.policies.includes(name));
  const isOtherFamily = (name: string): boolean => wans.some((one) => one.name === name && one.family !== wan.family);
  const heirs = served.map(({ members }) =>
    members.flatMap(({ wan: name, percent }) => (percent > 0 && !isOtherFamily(name) ? name : [])),
  );
  const wasUsed = before !== undefined && (before.active || served.length > 0);
  const active = others.flatMap(({ name, active }) => (active ? name : []));
  const movedTo = wasUsed ? distinct(served.length > 0 ? heirs.flat() : active).join(", ") : "";
  return {
    track: trackOf("down", subject, isIpv6),
    kind: "down",
    subject,
    cause: `${isIpv6 ? "IPv6: " : ""}${wan.reason ?? "it is offline"}`,
    harm: movedTo ? "moved" : "unaffected",
    movedTo: movedTo || undefined,
    isLosing: others.length === 0 || heirs.some((names) => names.length === 0),
    leastMs: before ? 0 : startingMs.wan,
    explainedBy: isIpv6 ? [[trackOf("down", subject)]] : [],
    leadMs: leastLeadMs + detectionMs,
  };
}

function downFault(gateway: GatewayStatus, { hasWorked, lastWans }: GatewayMemory, { wans }: States): Fault {
  const { state, reason = state, via } = gateway;
  const subject = gatewaySubject(gateway);
  const devices = hasWorked ? lastWans : wans.flatMap(({ device, state }) => (state === "disabled" ? [] : device));
  return {
    track: trackOf("down", subject),
    kind: "down",
    subject,
    cause: state === "down" ? `no path is up: ${reason}` : `it is ${state}: ${reason}`,
    harm: via ? "moved" : "unaffected",
    movedTo: via && `the relay ${via}`,
    isLosing: via === undefined,
    leastMs: hasWorked ? 0 : startingMs.gateway,
    explainedBy: state === "down" ? devices.map((device) => [trackOf("down", wanSubject(device))]) : [],
    leadMs: leastLeadMs,
  };
}

function pathFault(gateway: GatewayStatus, memory: GatewayMemory, hasFailedOver: boolean, { wans }: States): Fault {
  const subject = gatewaySubject(gateway);
  const deviceOf = ({ id, wan }: PathStatus): string | undefined => memory.wans.get(id) ?? wan;
  const describe = (path: PathStatus): string => {
    const device = deviceOf(path);
    const name = wans.find((wan) => wan.device === device && wan.family === "ipv4")?.name ?? device;
    return `path ${path.id}${name ? ` on ${name}` : ""}`;
  };
  const down = gateway.paths.filter(({ state }) => state === "down");
  const active = gateway.paths.find((path) => path.active);
  const [first] = down;
  const own = [trackOf("down", subject), ...(first ? [] : [trackOf("poor", subject)])];
  const byWan = (device: string | undefined): string[] =>
    device ? (["down", "poor"] as const).map((kind) => trackOf(kind, wanSubject(device))) : [];
  const leastMs = memory.wasWhole ? plannedPathMs : startingMs.gateway;
  return {
    track: `${trackOf("path", subject)} ${first?.id ?? memory.activeId ?? ""}`,
    kind: "path",
    subject,
    cause: first
      ? `${describe(first)} is down: ${first.reason ?? "it does not answer"}`
      : "traffic left a failing path",
    harm: hasFailedOver ? "moved" : "unaffected",
    movedTo: hasFailedOver && active ? describe(active) : undefined,
    isPast: !first,
    leastMs: hasFailedOver ? 0 : leastMs,
    explainedBy: first
      ? down.map((path) => [...own, ...byWan(deviceOf(path))])
      : [[...own, ...memory.lastWans.flatMap(byWan)]],
  };
}

/** Finds the faults of the kinds `down` and `path` in a series of statuses. */
export class StateFaults {
  private online = new Map<string, WanStatus | undefined>();
  private gateways = new Map<string, GatewayMemory>();

  /** `detectionMs` has, for each of the WANs, how long a silent failure can go unseen. */
  review(states: States, detectionMs: readonly number[]): Fault[] {
    const { wans } = states;
    const lastOnline = (wan: WanStatus): WanStatus | undefined =>
      wan.state === "offline" ? this.online.get(wanKey(wan)) : wan.state === "online" ? wan : undefined;
    this.online = new Map(wans.map((wan) => [wanKey(wan), lastOnline(wan)]));
    const faults = wans.flatMap((wan, index) =>
      wan.state === "offline" ? wanFault(wan, lastOnline(wan), states, detectionMs[index] ?? 0) : [],
    );
    const former = this.gateways;
    this.gateways = new Map();
    for (const gateway of states.gateways) {
      if (!judgedStates.includes(gateway.state)) continue;
      const key = subjectKey(gatewaySubject(gateway));
      const memory: GatewayMemory = former.get(key) ?? {
        hasWorked: false,
        wasWhole: false,
        failovers: 0,
        wans: new Map(),
        lastWans: [],
      };
      this.gateways.set(key, memory);
      const fault = reviewGateway(gateway, memory, states);
      if (fault) faults.push(fault);
    }
    return faults;
  }
}

/** Also brings `memory` up to date. */
function reviewGateway(gateway: GatewayStatus, memory: GatewayMemory, states: States): Fault | undefined {
  const { state, paths, failovers = 0 } = gateway;
  const up = paths.filter((path) => path.state === "up");
  const hasFailedOver = failovers > memory.failovers;
  memory.failovers = failovers;
  // A gateway that has never been complete is not an outage, but a matter of its inputs.
  if (up.length === 0) return state === "down" || memory.hasWorked ? downFault(gateway, memory, states) : undefined;
  for (const { id, wan } of up) if (wan) memory.wans.set(id, wan);
  const fault =
    up.length < paths.length || hasFailedOver ? pathFault(gateway, memory, hasFailedOver, states) : undefined;
  memory.hasWorked = true;
  memory.activeId = up.find(({ active }) => active)?.id;
  memory.wasWhole ||= up.length === paths.length;
  memory.lastWans = up.flatMap(({ wan }) => wan ?? []);
  return fault;
}
