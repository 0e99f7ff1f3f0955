import type { Status } from "../status/types.ts";
import { Client, type Reading } from "./client.ts";
import { showDiagram } from "./diagram.ts";
import { byId, element, show } from "./dom.ts";
import { dateTime, duration } from "./format.ts";
import { addEvents, showProblems } from "./lists.ts";
import { Plots } from "./plots.ts";
import { showTables } from "./tables.ts";
import { verdictOn, type Verdict } from "./verdict.ts";

const pollMs = 1000;

const part = (id: string): HTMLElement => byId(id, HTMLElement);
const client = new Client();
const plots = new Plots();
let last: Status | undefined;

/** Shows the banner. The tab's title and icon repeat it, for a user who has several sites open. */
function showVerdict({ tone, headline, detail }: Verdict): void {
  show(part("verdict"), [
    element(`div.${tone}`, element("span.dot"), element("strong", headline), element("p", detail)),
  ]);
  document.title = [last?.cluster, headline, "slicegate"].filter(Boolean).join(" · ");
  const fill = getComputedStyle(document.documentElement).getPropertyValue(`--${tone}`);
  const dot = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16"><circle cx="8" cy="8" r="6" fill="${fill}"/></svg>`;
  const icon = byId("icon", HTMLLinkElement);
  const href = `data:image/svg+xml,${encodeURIComponent(dot)}`;
  if (icon.href !== href) icon.href = href;
}

function redrawDiagram(): void {
  if (last) showDiagram(part("boxes"), byId("wires", SVGElement), last);
}

function showStatus(status: Status): void {
  const { cluster, time, process, problems } = status;
  last = status;
  part("site").hidden = false;
  show(part("cluster"), [new Text(cluster)]);
  const upMs = Date.parse(time) - Date.parse(process.started);
  part("vitals").textContent = `up ${duration(upMs)} · read at ${dateTime(new Date(time))}`;
  showVerdict(verdictOn(status));
  showProblems(part("problems"), problems);
  redrawDiagram();
  plots.add(status);
  showTables(part("tables"), status);
}

function showReading(reading: Reading): void {
  part("site").classList.toggle("stale", reading.state !== "answered");
  part("sign-in").hidden = reading.state !== "locked";
  if (reading.state === "answered") return showStatus(reading.status);
  const stale = last ? `Below is what it said at ${dateTime(new Date(last.time))}.` : "";
  if (reading.state === "failed")
    return showVerdict({ tone: "bad", headline: "The daemon does not answer", detail: `${reading.reason} ${stale}` });
  showVerdict(
    client.hasToken
      ? { tone: "bad", headline: "The daemon refuses this token", detail: stale }
      : { tone: "idle", headline: "The daemon wants its token", detail: stale },
  );
  part("token").focus();
}

async function poll(): Promise<void> {
  const reading = await client.read();
  // Only a new token can change this answer.
  if (reading.state !== "locked") setTimeout(() => void poll(), pollMs);
  // Hidden tabs close their event streams, as a browser allows only six connections to an origin.
  if (reading.state === "answered" && !document.hidden) client.follow((events) => addEvents(part("events"), events));
  else client.unfollow();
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
new ResizeObserver(redrawDiagram).observe(part("diagram"));
void poll();
