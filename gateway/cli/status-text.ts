import { distinct } from "../../native/collections/diff.ts";
import { hasErrors } from "../../native/errors/problem.ts";
import { siteList, troubledSites } from "../status/site-list.ts";
import type { Status } from "../status/types.ts";
import { loadTable } from "./load-table.ts";
import { counted, describeProblems, joinSections } from "./output.ts";
import { siteTable } from "./sites.ts";
import { statusTables, type PreviousStatus } from "./status-tables.ts";
import { paint, paragraph, type TextStyle } from "./terminal.ts";

const mostSitesShown = 10;

function headline(status: Status, style: TextStyle): string {
  const { cluster, ready, ha, implicitUplink, wans, gateways, ipsec, problems } = status;
  const share = (all: readonly { state: string }[], noun: string, good: string): string[] => {
    const wanted = all.filter(({ state }) => !["disabled", "standby", "waiting"].includes(state));
    const count = wanted.filter(({ state }) => state === good).length;
    const text = `${count} of ${counted(wanted.length, noun)} ${good}`;
    return wanted.length === 0 ? [] : [paint(text, count === wanted.length ? "good" : "doubtful", style)];
  };
  const worstTone = hasErrors(problems) ? "bad" : "doubtful";
  const problemTone = problems.length === 0 ? "good" : worstTone;
  const { onBackup, withProblems } = troubledSites(siteList(gateways));
  const elsewhere = [
    ...(onBackup.length > 0 ? [`${counted(onBackup.length, "site")} on a backup WAN`] : []),
    ...(withProblems.length > 0 ? [`${counted(withProblems.length, "site")} with problems`] : []),
  ];
  const none = elsewhere.length > 0 ? "no problem here" : "no problems";
  const parts = [
    paint(ready ? "ready" : "not ready", ready ? "good" : "bad", style),
    ...(ha ? [paint(ha.role, "strong", style)] : []),
    ...(implicitUplink ? [paint(`no WAN (tunnels use ${implicitUplink})`, undefined, style)] : []),
    ...share(wans, "WAN", "online"),
    ...share(gateways, "gateway", "up"),
    ...share(ipsec?.tunnels ?? [], "IPsec tunnel", "up"),
    paint(problems.length === 0 ? none : counted(problems.length, "problem"), problemTone, style),
    ...elsewhere.map((text) => paint(text, "doubtful", style)),
  ];
  return `${paint(cluster ? `Cluster ${cluster}` : "slicegate", "strong", style)}: ${parts.join(", ")}`;
}

/**
 * Why each path of a degraded gateway is down. That raises no problem while another path works, so it is shown only
 * here.
 */
function sparePathsDown({ gateways }: Status, style: TextStyle): string {
  return gateways
    .filter(({ state }) => state === "degraded")
    .flatMap(({ name, paths }) =>
      paths.flatMap(({ id, state, reason }) =>
        state === "down" && reason ? paragraph("", `Path ${id} of ${name} is down: ${reason}.`, style) : [],
      ),
    )
    .join("\n");
}

function partnerText({ ha }: Status, style: TextStyle): string {
  if (!ha?.partner) return "";
  const { role, version, addresses, interfaces } = ha.partner;
  const other = role === "active" ? "active" : `the standby, and is ${ha.standbyReady ? "ready" : "not ready"}`;
  const release = version ? ` It runs ${version}.` : "";
  const heard = `It is heard over ${[...addresses, ...interfaces].join(", ")}.`;
  const copies = `The standby has ${counted(ha.copiedConnections, "connection")}.`;
  return paragraph("", `The other gateway is ${other}.${release} ${heard} ${copies}`, style);
}

function fallbacks({ gateways }: Status, style: TextStyle): string {
  return gateways
    .flatMap(({ name, paths }) =>
      distinct(paths.flatMap(({ fallback }) => fallback ?? [])).map((reason) =>
        paragraph("", `${name} runs on stock OpenVPN: ${reason}.`, style),
      ),
    )
    .join("\n");
}

/** The sites that the headline counts. */
function troubledSiteTable({ gateways }: Status, style: TextStyle): string {
  const sites = siteList(gateways);
  const { onBackup, withProblems } = troubledSites(sites);
  const troubled = sites.filter((site) => onBackup.includes(site) || withProblems.includes(site));
  const more = troubled.length - mostSitesShown;
  const foot = more > 0 ? `\nAnd ${more} more, which "slicegate sites" lists.` : "";
  return siteTable(troubled.slice(0, mostSitesShown), style) + foot;
}

/** The status as text. Problems come first, as `--watch` cuts off what does not fit the terminal. */
export function statusText(status: Status, style: TextStyle, previous?: PreviousStatus): string {
  return joinSections([
    headline(status, style),
    describeProblems(status.problems, style),
    troubledSiteTable(status, style),
    partnerText(status, style),
    sparePathsDown(status, style),
    fallbacks(status, style),
    loadTable(status, style),
    ...statusTables(status, style, previous),
  ]);
}
