import { siteList } from "../status/site-list.ts";
import type { Status } from "../status/types.ts";
import { Client, type Reading } from "./client.ts";
import { showDiagram } from "./diagram.ts";
import { byId, element, show } from "./dom.ts";
import { offerFlows } from "./flows.ts";
import { dateTime, duration } from "./format.ts";
import { EventList, showProblems } from "./lists.ts";
import { SiteTable } from "./sites.ts";
import { showTables } from "./tables.ts";
import { Timeline } from "./timeline.ts";
import { verdictOn, type Finding, type Verdict } from "./verdict.ts";
import { WanNames } from "./wan-names.ts";

const pollMs = 1000;

const part = (id: string): HTMLElement => byId(id, HTMLElement);
const client = new Client();
const events = new EventList(part("events"));
const timeline = new Timeline(client, (history) => events.setRecorded(history.events));
const siteTable = new SiteTable({
  onSearch: () => last && showLists(last),
  onChoice: (name) => timeline.showSite(name),
});
/** The last status that could be shown. */
let last: Status | undefined;

function findingLine({ tone, headline, detail }: Finding): HTMLElement {
  return element(
    `li.${tone}`,
    element("span.dot"),
    element("span", headline, detail && element("small", ` · ${detail}`)),
  );
}

/** Shows the banner. The tab's title and icon repeat it, for a user who has several sites open. */
function showVerdict([{ tone, headline, detail }, ...rest]: Verdict): void {
  const others = rest.length > 0 && element("ul", ...rest.map(findingLine));
  show(part("verdict"), [
    element(`div.${tone}`, element("span.dot"), element("strong", headline), element("p", detail), others),
  ]);
  document.title = [last?.cluster, headline, "slicegate"].filter(Boolean).join(" · ");
  const fill = getComputedStyle(document.documentElement).getPropertyValue(`--${tone}`);
  const dot = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><circle cx="8" cy="8" r="6" fill="${fill}"/></svg>`;
  const icon = byId("icon", HTMLLinkElement);
  const href = `data:image/svg+xml,${encodeURIComponent(dot)}`;
  if (icon.href !== href) icon.href = href;
}

function redrawDiagram(status: Status | undefined = last): void {
  if (status) showDiagram(part("boxes"), byId("wires", SVGElement), status);
}

/** The tables that the search narrows. */
function showLists(status: Status): void {
  const found = siteTable.show(siteList(status.gateways));
  showTables(part("tables"), status, found);
}

function showStatus(status: Status): void {
  const { cluster, ha, time, process, problems, gateways, wans } = status;
  const [sites, names] = [siteList(gateways), new WanNames(wans)];
  const verdict = verdictOn(status, sites, names);
  part("site").hidden = false;
  show(part("cluster"), [new Text(cluster), ...(ha ? [element("small", ` ${ha.role}`)] : [])]);
  const upMs = Date.parse(time) - Date.parse(process.started);
  part("vitals").textContent = `up ${duration(upMs)} · read at ${dateTime(new Date(time))}`;
  showProblems(part("problems"), problems, names);
  events.useNames(names);
  // These two measure the layout, which is cheap until the tables have changed.
  redrawDiagram(status);
  timeline.add(status, sites);
  showLists(status);
  last = status;
  showVerdict(verdict);
}

/** Shows a status. Returns why not, if it is one that the page must not pass for the present. */
function whyNotShown(status: Status): string | undefined {
  if (status.time === last?.time)
    return "It is the same as the last one. Check for a cache between here and the daemon.";
  try {
    showStatus(status);
    return undefined;
  } catch (error) {
    console.error(error);
    return "This page cannot read it. If the daemon has been upgraded, load the page again.";
  }
}

function failureOf(reading: Reading<Status>): Finding | undefined {
  if (reading.state === "locked")
    return client.hasToken
      ? { tone: "bad", headline: "The daemon refuses this token" }
      : { tone: "idle", headline: "The daemon wants its token" };
  if (reading.state === "failed")
    return { tone: "bad", headline: "The daemon does not answer", detail: reading.reason };
  const detail = reading.state === "answered" ? whyNotShown(reading.value) : reading.reason;
  return detail === undefined ? undefined : { tone: "bad", headline: "The answer is not the daemon's status", detail };
}

function showReading(reading: Reading<Status>): void {
  const failure = failureOf(reading);
  part("site").classList.toggle("stale", failure !== undefined);
  part("sign-in").hidden = reading.state !== "locked";
  if (!failure) return;
  part("site").hidden = !last;
  const stale = last ? `Below is what it said at ${dateTime(new Date(last.time))}.` : "";
  showVerdict([{ ...failure, detail: `${failure.detail ?? ""} ${stale}` }]);
  if (reading.state === "locked") part("token").focus();
}

async function poll(): Promise<void> {
  const reading = await client.status();
  // Only a new token can change this answer.
  if (reading.state !== "locked") setTimeout(() => void poll(), pollMs);
  // Hidden tabs close their event streams, as a browser allows only six connections to an origin.
  if (reading.state !== "answered" || document.hidden) client.unfollow();
  else
    client.follow((added) => {
      events.add(added);
      if (added.length > 0) timeline.onEvent();
    });
  showReading(reading);
}

part("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const input = byId("token", HTMLInputElement);
  client.useToken(input.value.trim());
  input.value = "";
  part("sign-in").hidden = true;
  void poll();
});
offerFlows(client, () => new WanNames(last?.wans ?? []));
new ResizeObserver(() => redrawDiagram()).observe(part("diagram"));
void poll();
