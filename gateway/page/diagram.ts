import type { InterfaceStatus, Status, WanStatus } from "../status/types.ts";
import { box, detail, line, lossDetail } from "./boxes.ts";
import { element, show, type Content } from "./dom.ts";
import { counted, figure } from "./format.ts";
import { fastLaneNote, isInUse, probeLossPercent, roundTrip, slicesOn } from "./load.ts";
import { peersOf } from "./peers.ts";
import { toneOf, worstFirst } from "./tone.ts";
import { WanNames } from "./wan-names.ts";
import { drawWires, lookOf, type Wire } from "./wires.ts";

function insideLine({ name, role, state, addresses }: InterfaceStatus, { slices }: Status): HTMLElement {
  const slice = slices.find((one) => one.interface === name);
  const sliceNote = slice ? `slice ${slice.name}` : "closed";
  const note = role === "lan" ? "LAN" : sliceNote;
  const value = state === "online" ? undefined : state;
  return element(
    "div",
    line({ tone: toneOf(state), name, note, value }),
    detail(...addresses),
    lossDetail([slice?.dropPercent, "dropped"]),
  );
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
      .map(({ name, expose, reach, dropPercent }) => {
        const entries = expose.length + reach.length;
        const note = entries > 0 ? counted(entries, "translation") : "not attached";
        const title = line({ tone: entries > 0 ? "good" : "warn", name: `slice ${name}`, note });
        return element("div", title, lossDetail([dropPercent, "dropped"]));
      }),
  );
}

function usageLine({ metered, usage: { receivedBytes, sentBytes, budget } }: WanStatus): Content {
  const used = figure((receivedBytes + sentBytes) / 1e6);
  if (budget) return detail(`${used} of ${budget.bytes / 1e6} MB this month`);
  return metered && detail(`${used} MB this month`);
}

function useOf(wan: WanStatus, status: Status): string {
  if (wan.usage.budget?.state === "over") return "over budget";
  if (wan.drained) return isInUse(wan, status) ? "drained, but in use" : "drained";
  if (wan.active) return "active";
  const [first, ...others] = slicesOn(wan, status);
  if (first === undefined) return "standby";
  return others.length > 0 ? `carries ${others.length + 1} slices` : `carries slice ${first}`;
}

function wanLines(wan: WanStatus, status: Status): Content[] {
  const { name, device, state, reason, metered, nextHop, usage, dropPercent, downloadDropPercent } = wan;
  const budget = usage.budget?.state ?? "within";
  const tone = state === "online" && (budget !== "within" || wan.drained) ? "warn" : toneOf(state);
  return [
    state === "online"
      ? line({ tone, name, note: useOf(wan, status), value: roundTrip(wan) })
      : line({ tone, name, value: state }),
    state === "offline"
      ? detail(reason)
      : detail(
          name !== device && `device ${device}`,
          nextHop && `via ${nextHop}`,
          metered && "metered",
          fastLaneNote(wan),
        ),
    lossDetail(
      [dropPercent, "dropped"],
      [downloadDropPercent, "dropped", " on arrival"],
      [probeLossPercent(wan), "lost"],
    ),
    usageLine(wan),
  ];
}

/** One box for a device's IPv4 and IPv6 WANs. */
function wanBox(device: string, status: Status): HTMLElement {
  const wans = status.wans.filter((wan) => wan.device === device);
  const [worst] = worstFirst(wans, ({ state }) => state);
  return box(`wan ${device}`, toneOf(worst?.state ?? "disabled"), ...wans.flatMap((wan) => wanLines(wan, status)));
}

function uplinkWires(status: Status): Wire[] {
  const { wans, implicitUplink } = status;
  const uplinks = wans
    .filter(({ state }) => state !== "disabled")
    .map((wan) => ({ device: wan.device, look: lookOf(wan.state === "online", isInUse(wan, status)) }));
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
  const uplinks = [...new Set(wans.map(({ device }) => device))].map((device) => wanBox(device, status));
  if (implicitUplink) {
    const only = line({ tone: "idle", name: implicitUplink, note: "default route" });
    uplinks.push(box(`wan ${implicitUplink}`, "idle", only, detail("No WAN is set, so this carries the tunnels.")));
  }
  const peers = peersOf(gateways, new WanNames(wans));
  boxes.classList.toggle("crowded", peers.isCrowded);
  show(boxes, [
    column("Site", [siteBox(status)], ""),
    column("WANs", uplinks, "No WAN and no default route."),
    column("Peers", peers.boxes, "No slice has a gateway here."),
  ]);
  drawWires(wires, boxes, [...uplinkWires(status), ...peers.wires]);
}
