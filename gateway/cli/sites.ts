import { describeAge, describeToldProblem, describeToldWan } from "../status/site-list.ts";
import type { Answer, SiteStatus } from "../status/types.ts";
import { fetchJson } from "./client.ts";
import type { ClientFlags } from "./flags.ts";
import { report, table, type Cell } from "./output.ts";
import { stdoutStyle, type TextStyle, type Tone } from "./terminal.ts";

const mostListed = 4;

const tones: Record<SiteStatus["condition"], Tone> = {
  down: "bad",
  error: "bad",
  backup: "doubtful",
  warning: "doubtful",
  unknown: "faint",
  ok: "good",
};

function listed(items: readonly string[]): string {
  const more = items.length - mostListed;
  return items.slice(0, mostListed).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

function siteRow(site: SiteStatus): Cell[] {
  const { name, condition, summary, version, activeWan, wans, problems } = site;
  const others = wans.filter((wan) => wan.name !== activeWan).map((wan) => `${wan.name} ${describeToldWan(wan)}`);
  const state = { text: summary, tone: tones[condition] };
  return [
    name,
    state,
    activeWan,
    listed(others),
    listed(problems.map(describeToldProblem)),
    version,
    describeAge(site),
  ];
}

export function siteTable(sites: readonly SiteStatus[], style: TextStyle): string {
  return table(
    ["SITE", "STATE", "WAN IN USE", "OTHER WANS", "PROBLEMS", "VERSION", "AS OF"],
    sites.map(siteRow),
    style,
  );
}

/** `slicegate sites`. */
export async function sites(flags: ClientFlags): Promise<number> {
  const answer = await fetchJson<Answer<"SiteList">>("/v1/sites", "sites", flags);
  return report(answer, flags.json, () => [
    siteTable(answer.sites, stdoutStyle()) || "No gateway runs here. At a site with two, ask the active one.",
  ]);
}
