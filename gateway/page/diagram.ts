import type { InterfaceStatus, Status, WanStatus } from "../status/types.ts";
import { box, detail, line } from "./boxes.ts";
import { element, show, type Content } from "./dom.ts";
import { counted, figure, milliseconds } from "./format.ts";
import { peersOf } from "./peers.ts";
import { toneOf, worstFirst } from "./tone.ts";
import { drawWires, lookOf, type Wire } from "./wires.ts";

function insideLine({ name, role, state, addresses }: InterfaceStatus, { slices }: Status): HTMLElement {
  const slice = slices.find((one) => one.interface === name);
  const sliceNote = slice ? `slice ${slice.name}` : "closed";
  const note = role === "lan" ? "LAN" : sliceNote;
  const value = state === "online" ? undefined : state;
  return element("div", line({ tone: toneOf(state), name, note, value }), detail(...addresses));
}

function siteBox(status: Status): HTMLElement {
  const { cluster, ready, interfaces, slices } = status;
  return box(
    "site",
    ready ? "good" : "bad",
    element("h3", cluster || "This gateway"),
    ...interfaces.filter(({ role }) => role !== "wan").map((one) => insideLine(one, status)),
    ...slices
      .filter((slice) => !slice.interface)
      .map(({ name, expose, reach }) => {
        const entries = expose.length + reach.length;
        const note = entries > 0 ? counted(entries, "translation") : "not attached";
        return line({ tone: entries > 0 ? "good" : "warn", name: `slice ${name}`, note });
      }),
  );
}

function usageLine({ metered, usage: { receivedBytes, sentBytes, budget } }: WanStatus): Content {
  const used = figure((receivedBytes + sentBytes) / 1e6);
  if (budget) return detail(`${used} of ${budget.bytes / 1e6} MB this month`);
  return metered && detail(`${used} MB this month`);
}

function wanLines(wan: WanStatus): Content[] {
  const { name, device, state, reason, active, metered, rttMs, nextHop, usage } = wan;
  const budget = usage.budget?.state ?? "within";
  const tone = state === "online" && budget !== "within" ? "warn" : toneOf(state);
  const use = budget === "over" ? "over budget" : active ? "active" : "standby";
  return [
    state === "online"
      ? line({ tone, name, note: use, value: milliseconds(rttMs) })
      : line({ tone, name, value: state }),
    state === "offline"
      ? detail(reason)
      : detail(name !== device && device, nextHop && `via ${nextHop}`, metered && "metered"),
    usageLine(wan),
  ];
}

/** One box for a device's IPv4 and IPv6 WANs. */
function wanBox(device: string, wans: readonly WanStatus[]): HTMLElement {
  const [worst] = worstFirst(wans, ({ state }) => state);
  return box(`wan ${device}`, toneOf(worst?.state ?? "disabled"), ...wans.flatMap(wanLines));
}

function uplinkWires({ wans, implicitUplink }: Status): Wire[] {
  const uplinks = wans
    .filter(({ state }) => state !== "disabled")
    .map(({ device, state, active }) => ({ device, look: lookOf(state === "online", active) }));
  if (implicitUplink) uplinks.push({ device: implicitUplink, look: "carrying" });
  return uplinks.map(({ device, look }) => ({ from: "site", to: `wan ${device}`, look }));
}

function column(title: string, boxes: HTMLElement[], ifNone: string): HTMLElement {
  const contents = boxes.length > 0 ? boxes : [element("p.none", ifNone)];
  return element("div.column", element("h2", title), element("div.stack", ...contents));
}

/** Draws the site, its WANs and its peers, with the worst peers on top. */
export function showDiagram(boxes: HTMLElement, wires: SVGElement, status: Status): void {
  const { wans, implicitUplink, gateways } = status;
  const uplinks = [...new Set(wans.map(({ device }) => device))].map((device) =>
    wanBox(
      device,
      wans.filter((wan) => wan.device === device),
    ),
  );
  if (implicitUplink) {
    const only = line({ tone: "idle", name: implicitUplink, note: "default route" });
    uplinks.push(box(`wan ${implicitUplink}`, "idle", only, detail("No WAN is set, so this carries the tunnels.")));
  }
  const peers = peersOf(gateways);
  boxes.classList.toggle("crowded", peers.isCrowded);
  show(boxes, [
    column("Site", [siteBox(status)], ""),
    column("WANs", uplinks, "No WAN and no default route."),
    column("Peers", peers.boxes, "No slice has a gateway here."),
  ]);
  drawWires(wires, boxes, [...uplinkWires(status), ...peers.wires]);
}
