// The banner. What costs traffic comes first, and what costs only a reserve after it.
import { describeBackup, isConnected, isWanted, troubledSites } from "../status/site-list.ts";
import type { GatewayStatus, IpsecTunnelStatus, SiteStatus, Status, WanStatus } from "../status/types.ts";
import { counted, sentence } from "./format.ts";
import { carryingPaths, harmfulPercent, isInUse, probeLossPercent } from "./load.ts";
import type { Tone } from "./tone.ts";
import type { WanNames } from "./wan-names.ts";

export interface Finding {
  tone: Tone;
  headline: string;
  detail?: string;
}

/** The most important finding comes first. */
export type Verdict = [Finding, ...Finding[]];

interface Named {
  name: string;
  reason?: string;
}

const maxNamed = 3;
const maxFindings = 4;

function named(things: readonly Named[]): string {
  const names = [...new Set(things.map(({ name }) => name))];
  return names.slice(0, maxNamed).join(", ") + (names.length > maxNamed ? ` and ${names.length - maxNamed} more` : "");
}

/** Such as "WANs a, b are offline", with the first one's reason. There is none if there are no things. */
function finding(tone: Tone, noun: string, things: readonly Named[], predicate: string): Finding[] {
  const [first] = things;
  if (!first) return [];
  const areMany = things.some(({ name }) => name !== first.name);
  const headline = `${noun}${areMany ? "s" : ""} ${named(things)} ${areMany ? "are" : "is"} ${predicate}`;
  return [{ tone, headline, detail: first.reason && sentence(`${areMany ? first.name : "Cause"}: ${first.reason}`) }];
}

function asSite({ name, peer = name, reason }: GatewayStatus): Named {
  return { name: peer, reason };
}

function lostSites({ gateways }: Status): { cutOff: Finding[]; relayed: Finding[] } {
  const lost = gateways.filter((gateway) => isWanted(gateway) && !isConnected(gateway));
  const direct = lost.filter(({ via }) => via === undefined);
  // A site that another slice still reaches is not gone.
  const isPartial = direct.every(({ peer }) => gateways.some((other) => other.peer === peer && isConnected(other)));
  const where = isPartial ? ` in slice ${named(direct.map(({ slice }) => ({ name: slice })))}` : "";
  return {
    cutOff: finding("bad", "Site", direct.map(asSite), `not connected${where}`),
    relayed: finding(
      "warn",
      "Site",
      lost.filter(({ via }) => via !== undefined).map(asSite),
      "reached only through a relay",
    ),
  };
}

/** The largest share of packets that is dropped in a queue here, and the largest that a line in use loses. */
function losses(status: Status): Finding[] {
  const worst = (least: number, detail: string, shares: [share: number | undefined, what: string][]): Finding[] => {
    const [share = 0, what] = shares.sort(([one = 0], [other = 0]) => other - one)[0] ?? [];
    return share >= least ? [{ tone: "warn", headline: `${Math.round(share)} % of ${what ?? ""}`, detail }] : [];
  };
  const { slices, wans, gateways } = status;
  type Share = [number | undefined, string];
  return [
    ...worst(harmfulPercent.dropped, "More is sent than a ceiling or a line's rate allows.", [
      ...slices.map(({ name, dropPercent }): Share => [dropPercent, `slice ${name}'s packets are dropped`]),
      ...wans.flatMap(({ name, dropPercent, downloadDropPercent }): Share[] => [
        [dropPercent, `the packets on WAN ${name} are dropped`],
        [downloadDropPercent, `the download on WAN ${name} is dropped`],
      ]),
      ...gateways.map((one): Share => [
        one.dropPercent,
        `slice ${one.slice}'s packets to ${asSite(one).name} are dropped`,
      ]),
    ]),
    ...worst(harmfulPercent.lost, "Traffic takes the same way.", [
      ...wans
        .filter((wan) => isInUse(wan, status))
        .map((wan): Share => [probeLossPercent(wan), `the probes on WAN ${wan.name} are lost`]),
      ...gateways.flatMap((one) =>
        carryingPaths(one).map(({ lossPercent }): Share => [lossPercent, `the probes to ${asSite(one).name} are lost`]),
      ),
    ]),
  ];
}

function offlineWans(status: Status): { all: Finding[]; preferred: Finding[]; spare: Finding[] } {
  const wans = status.wans.filter(({ state }) => state !== "disabled");
  const offline = wans.filter(({ state }) => state === "offline");
  if (offline.length === wans.length)
    return { all: finding("bad", "WAN", offline, "offline, and no other is left"), preferred: [], spare: [] };
  const active = wans.filter(({ active, state }) => active && state === "online");
  const isSpare = ({ family, metric }: WanStatus): boolean =>
    active.some((wan) => wan.family === family && wan.metric < metric);
  const instead = active.length > 0 ? `; traffic takes ${named(active)}` : "";
  return {
    all: [],
    preferred: finding(
      "warn",
      "WAN",
      offline.filter((wan) => !isSpare(wan)),
      `offline${instead}`,
    ),
    spare: finding("warn", "Standby WAN", offline.filter(isSpare), "offline"),
  };
}

function otherSites(sites: readonly SiteStatus[]): { errors: Finding[]; onBackup: Finding[]; warnings: Finding[] } {
  const { onBackup, withProblems } = troubledSites(sites);
  const [first, second] = onBackup;
  const telling = (condition: SiteStatus["condition"]): Named[] =>
    withProblems
      .filter((site) => site.condition === condition)
      .map(({ name, problems }) => ({ name, reason: problems[0]?.code }));
  return {
    errors: finding("warn", "Site", telling("error"), "reporting an error"),
    onBackup: finding("warn", "Site", onBackup, first && !second ? `on ${describeBackup(first)}` : "on a backup WAN"),
    warnings: finding("warn", "Site", telling("warning"), "reporting a warning"),
  };
}

/** At a site with two gateways. A standby never says that all is well, as it does not carry the site's traffic. */
function roleFindings({ ha }: Status): { own: Finding[]; partner: Finding[] } {
  if (!ha) return { own: [], partner: [] };
  const { role, standbyReady, reason = "", partner } = ha;
  const unready = (headline: string): Finding[] => [{ tone: "warn", headline, detail: sentence(`Cause: ${reason}`) }];
  if (role === "active")
    return {
      own: [],
      partner: standbyReady ? [] : unready(partner ? "The standby is not ready" : "There is no standby"),
    };
  const ready: Finding = {
    tone: "idle",
    headline: "This is the standby, and it is ready",
    detail: "The active gateway's page shows the site's traffic and its peers.",
  };
  return { own: standbyReady ? [ready] : unready("This is the standby, and it is not ready"), partner: [] };
}

function ipsecIn(wanted: IpsecTunnelStatus["state"], tone: Tone, { ipsec }: Status): Finding[] {
  return finding(tone, "IPsec tunnel", ipsec?.tunnels.filter(({ state }) => state === wanted) ?? [], wanted);
}

function counts({ wans: allWans, gateways: allGateways, ipsec, ha }: Status): string {
  const wans = allWans.filter(({ state }) => state !== "disabled");
  const gateways = allGateways.filter(isWanted);
  const online = wans.filter(({ state }) => state === "online");
  const ofWans = wans.length > 0 ? `${online.length} of ${counted(wans.length, "WAN")} online` : "No WAN";
  const connected = `${gateways.filter(isConnected).length} of ${counted(gateways.length, "gateway")} connected`;
  if (ha?.role === "standby") return `${ofWans}.`;
  const tunnels = ipsec?.tunnels.filter(({ state }) => state !== "waiting") ?? [];
  const up = `${tunnels.filter(({ state }) => state === "up").length} of ${counted(tunnels.length, "IPsec tunnel")} up`;
  const peers = [...(gateways.length > 0 ? [connected] : []), ...(tunnels.length > 0 ? [up] : [])];
  return `${ofWans}, ${peers.join(", ") || "no gateway"}${ha?.standbyReady ? ", and the standby is ready" : ""}.`;
}

export function verdictOn(status: Status, sites: readonly SiteStatus[], names: WanNames): Verdict {
  const { ready, interfaces, gateways, problems } = status;
  const error = problems.find(({ severity }) => severity === "error");
  const unplugged = interfaces.filter(({ role, state }) => role !== "wan" && state !== "online");
  const degraded = gateways.filter(({ state }) => state === "degraded");
  const [wans, lost, others] = [offlineWans(status), lostSites(status), otherSites(sites)];
  const roles = roleFindings(status);
  const unready: Finding = {
    tone: "bad",
    headline: "The inputs are not applied",
    detail: (error ?? problems[0])?.message,
  };
  const errors: Finding[] =
    error && ready
      ? [{ tone: "bad", headline: `${names.ofObject(error.object)} has an error`, detail: error.message }]
      : [];
  const warned: Finding = { tone: "warn", headline: `Working, with ${counted(problems.length, "warning")}` };
  const own = [
    ...(ready ? [] : [unready]),
    ...wans.all,
    ...lost.cutOff,
    ...ipsecIn("down", "bad", status),
    ...ipsecIn("degraded", "bad", status),
    ...finding("bad", "Interface", unplugged, "not online"),
    ...errors,
    ...roles.own,
    ...losses(status),
    ...wans.preferred,
    ...lost.relayed,
    ...others.errors,
    ...others.onBackup,
    ...finding(
      "warn",
      "WAN",
      status.wans.filter(({ drained }) => drained),
      "drained",
    ),
    ...roles.partner,
    ...wans.spare,
    ...finding("warn", "Gateway", degraded, "degraded"),
    ...ipsecIn("connecting", "warn", status),
  ];
  const well: Finding = { tone: "good", headline: "All is well" };
  const [first = well, ...rest] = [
    ...own,
    ...(own.length === 0 && problems.length > 0 ? [warned] : []),
    ...others.warnings,
  ]
    .slice(0, maxFindings)
    .map((one): Finding => ({ ...one, detail: one.detail && names.inText(one.detail) }));
  return [{ ...first, detail: `${first.detail ?? ""} ${counts(status)}`.trim() }, ...rest];
}
