import type { LinkFlows } from "../status/types.ts";
import type { Client } from "./client.ts";
import { byId, element, show } from "./dom.ts";
import { dateTime, rate } from "./format.ts";
import type { WanNames } from "./wan-names.ts";

const maxRows = 5;

function flowRow({
  host,
  remote,
  protocol,
  port,
  tunnelOf,
  sentKbps,
  receivedKbps,
}: LinkFlows["flows"][number]): HTMLElement {
  const service = `${port === undefined ? "" : `${port}/`}${protocol}${tunnelOf === undefined ? "" : `, slice ${tunnelOf}`}`;
  return element(
    "tr",
    ...[host, remote, service, rate(sentKbps), rate(receivedKbps)].map((text) => element("td", text)),
  );
}

function linkRows({ kind, name, sentKbps, receivedKbps, flows }: LinkFlows, names: WanNames): HTMLElement[] {
  const title = kind === "wan" ? `WAN ${names.of(name)}` : `Slice ${name}`;
  const totals = flows.length > 0 ? [rate(sentKbps), rate(receivedKbps)] : ["idle", ""];
  const head = element("tr", ...[title, "", "", ...totals].map((text) => element("td", element("strong", text))));
  return [head, ...flows.slice(0, maxRows).map(flowRow)];
}

/** Who uses the lines. A sample costs the daemon work, so it is taken only when the user asks. */
export function offerFlows(client: Client, names: () => WanNames): void {
  const button = byId("sample", HTMLButtonElement);
  const note = byId("flow-note", HTMLElement);
  const sample = async (): Promise<void> => {
    button.disabled = true;
    note.textContent = "sampling…";
    const reading = await client.flows();
    button.disabled = false;
    byId("flow-table", HTMLElement).hidden = reading.state !== "answered";
    if (reading.state !== "answered") {
      note.textContent = `No sample. ${"reason" in reading ? reading.reason : ""}`;
      return;
    }
    const { time, links } = reading.value;
    const partial = links.some(({ isPartial }) => isPartial) ? ", of too many to count each" : "";
    note.textContent = `the busiest flows at ${dateTime(new Date(time))}${partial}`;
    show(
      byId("flow-rows", HTMLElement),
      links.flatMap((link) => linkRows(link, names())),
    );
  };
  button.addEventListener("click", () => void sample());
}
