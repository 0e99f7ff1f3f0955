// The peers as sites, one for each name. The page runs this too, so it imports only types.
import type { GatewayStatus, PeerSite, SiteStatus } from "./types.ts";

type Condition = SiteStatus["condition"];
type Group = [GatewayStatus, ...GatewayStatus[]];

const worstFirst: readonly Condition[] = ["down", "error", "backup", "warning", "unknown", "ok"];
const nothingTold: PeerSite = { report: "none", wans: [], problems: [] };

const whyUnknown: Record<Exclude<PeerSite["report"], "told">, string> = {
  declined: "declines to tell",
  older: "an older release, which tells no WANs or problems",
  upstream: "an upstream gateway, which tells nothing",
  none: "has told nothing yet",
};

/** Three of the longest idle intervals. A report that no probe has confirmed for longer says nothing of the present. */
const staleMs = 60_000;

/** Whether it is meant to run here. One that `peers` disables is not, and neither is any on a standby. */
export function isWanted({ state }: GatewayStatus): boolean {
  return state !== "disabled" && state !== "standby";
}

export function isConnected({ paths }: GatewayStatus): boolean {
  return paths.some(({ state }) => state === "up");
}

/** Such as `wan-offline (net1)` or `kernel-refused ×2`. */
export function describeToldProblem({ code, wan, count }: PeerSite["problems"][number]): string {
  return `${code}${wan === undefined ? "" : ` (${wan})`}${count > 1 ? ` ×${count}` : ""}`;
}

/** A peer's WAN in a word or two. It is `online` only if nothing keeps traffic off it. */
export function describeToldWan({ state, drained, overBudget }: PeerSite["wans"][number]): string {
  const holds = [...(drained ? ["drained"] : []), ...(overBudget ? ["over budget"] : [])];
  return [...(state === "online" && holds.length > 0 ? [] : [state]), ...holds].join(" and ");
}

/** Such as `now` or `12 min ago`. */
export function describeAge({ ageMs, connected }: SiteStatus): string {
  if (ageMs === undefined) return "";
  const seconds = Math.floor(ageMs / 1000);
  if (connected && seconds < 5) return "now";
  if (seconds < 120) return `${seconds} s ago`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min ago` : `${Math.floor(seconds / 3600)} h ago`;
}

/** Such as `its metered backup WAN lte`. */
export function describeBackup({ activeWan, metered }: PeerSite): string {
  return `its ${metered ? "metered " : ""}backup WAN${activeWan === undefined ? "" : ` ${activeWan}`}`;
}

/** Each slice has its own record. The one to show is that of a connected gateway, on a backup if any is. */
function shownGateway(group: Group): GatewayStatus {
  const merit = (gateway: GatewayStatus): number => {
    const { onBackup = false, report } = gateway.peerSite ?? nothingTold;
    return (
      8 * Number(isConnected(gateway)) +
      4 * Number(onBackup) +
      2 * Number(report === "told") +
      Number(report !== "none")
    );
  };
  return group.reduce((best, gateway) => (merit(gateway) > merit(best) ? gateway : best));
}

function problemsOf(gateways: readonly GatewayStatus[]): PeerSite["problems"] {
  const all = gateways.flatMap(({ peerSite }) => peerSite?.problems ?? []);
  const kinds = new Map(all.map((problem) => [`${problem.code} ${problem.severity} ${problem.wan ?? ""}`, problem]));
  return [...kinds.values()].sort(
    (one, other) => Number(other.severity === "error") - Number(one.severity === "error"),
  );
}

function judge(group: Group, told: PeerSite): [Condition, string] {
  const { report, problems, onBackup, metered, ageMs = 0 } = told;
  const cutOff = group.filter((gateway) => !isConnected(gateway));
  const [first] = cutOff;
  if (first) {
    const where = cutOff.length < group.length ? ` in slice ${cutOff.map(({ slice }) => slice).join(", ")}` : "";
    const why = first.state === "down" ? "" : `: its gateway here is ${first.state}`;
    return ["down", `not connected${where}${why}${first.via ? `, but reached through ${first.via}` : ""}`];
  }
  const backup = `on ${describeBackup(told)}`;
  if (problems.some(({ severity }) => severity === "error"))
    return ["error", `has an error${onBackup ? `, and is ${backup}` : ""}`];
  if (onBackup) return ["backup", backup];
  if (problems.length > 0) return ["warning", "has a warning"];
  if (group.some(({ state }) => state === "degraded")) return ["warning", "its gateway here is degraded"];
  if (report !== "told") return ["unknown", whyUnknown[report]];
  if (ageMs > staleMs) return ["unknown", "what it told is out of date"];
  return ["ok", metered ? "well, on a metered WAN" : "well"];
}

function siteOf(name: string, group: Group): SiteStatus {
  const shown = shownGateway(group);
  const connected = isConnected(shown);
  const told = {
    ...(shown.peerSite ?? nothingTold),
    problems: problemsOf(connected ? group.filter(isConnected) : group),
  };
  const { rttMs, trafficRttMs } = shown.paths.find(({ active }) => active) ?? {};
  const [condition, summary] = judge(group, told);
  return {
    name,
    condition,
    summary,
    slices: [...new Set(group.map(({ slice }) => slice))],
    connected,
    rttMs,
    trafficRttMs,
    version: shown.peerVersion,
    ...told,
  };
}

/** Puts shop2 before shop10. `Intl.Collator` would load its tables into the daemon's memory. */
function sortKey({ name }: SiteStatus): string {
  return name.replace(/\d+/g, (digits) => digits.padStart(10, "0"));
}

/** Returns one site for each peer, worst first and then by name. A gateway that is not meant to run leads to none. */
export function siteList(gateways: readonly GatewayStatus[]): SiteStatus[] {
  const groups = new Map<string, Group>();
  for (const gateway of gateways.filter(isWanted)) {
    const name = gateway.peer ?? gateway.name;
    groups.set(name, [...(groups.get(name) ?? []), gateway] as Group);
  }
  const rank = ({ condition }: SiteStatus): number => worstFirst.indexOf(condition);
  return [...groups]
    .map(([name, group]) => siteOf(name, group))
    .sort((one, other) => rank(one) - rank(other) || (sortKey(one) < sortKey(other) ? -1 : 1));
}

/** The connected sites that run on a backup, and those that tell of a problem. What a lost site told is not news. */
export function troubledSites(sites: readonly SiteStatus[]): { onBackup: SiteStatus[]; withProblems: SiteStatus[] } {
  const connected = sites.filter((site) => site.connected);
  return {
    onBackup: connected.filter(({ onBackup }) => onBackup),
    withProblems: connected.filter(({ problems }) => problems.length > 0),
  };
}
