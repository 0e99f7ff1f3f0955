import type { GatewayStatus, InterfaceStatus, Status, WanStatus } from "../status/types.ts";
import { element, show, withAttributes, type Content } from "./dom.ts";
import { counted, milliseconds } from "./format.ts";
import { toneOf, worstFirst, type Tone } from "./tone.ts";
import { drawWires, type Wire } from "./wires.ts";

/** With more gateways than this, one that is up takes a single line. */
const mostRoomy = 4;

interface Line {
  tone: Tone;
  name: string;
  note?: string;
  value?: string;
}

function line({ tone, name, note, value }: Line): HTMLElement {
  return element(
    `div.line.${tone}`,
    element("span.dot"),
    withAttributes(element("strong", name), { title: name }),
    element("small", note),
    element("span.value", value),
  );
}

function detail(...parts: (string | false | undefined)[]): Content {
  const text = parts.filter(Boolean).join(" · ");
  return text !== "" && element("p", text);
}

function box(key: string, tone: Tone, ...contents: Content[]): HTMLElement {
  return withAttributes(element(`div.box.${tone}`, ...contents), { "data-key": key });
}

function insideLine({ name, role, state, addresses }: InterfaceStatus, { slices }: Status): HTMLElement {
  const slice = slices.find((one) => one.interface === name);
  const note = role === "lan" ? "LAN" : `slice ${slice?.name ?? ""}`;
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

/** A device's families share a box. */
function wanBox(device: string, wans: readonly WanStatus[]): HTMLElement {
  const [worst] = worstFirst(wans, ({ state }) => state);
  return box(
    `wan ${device}`,
    toneOf(worst?.state ?? "disabled"),
    ...wans.flatMap(({ name, state, reason, active, metered, rttMs, nextHop }) => [
      line({
        tone: toneOf(state),
        name,
        note: state === "online" ? (active ? "active" : "standby") : undefined,
        value: state === "online" ? milliseconds(rttMs) : state,
      }),
      state === "offline"
        ? detail(reason)
        : detail(name !== device && device, nextHop && `via ${nextHop}`, metered && "metered"),
    ]),
  );
}

function gatewayKey({ namespace = "", name }: GatewayStatus): string {
  return `gateway ${namespace}/${name}`;
}

function gatewayBox(gateway: GatewayStatus, isRoomy: boolean): HTMLElement {
  const { name, peer, slice, state, reason, paths, remoteSubnet } = gateway;
  const active = paths.find((path) => path.active && path.state === "up");
  const value = state === "up" ? milliseconds(active?.rttMs) : state;
  // A whole WAN's failure degrades every gateway at once, and is told at the WAN.
  const isTold = isRoomy || !["up", "degraded", "disabled"].includes(state);
  return box(
    gatewayKey(gateway),
    toneOf(state),
    line({ tone: toneOf(state), name: peer ?? name, note: slice && `slice ${slice}`, value }),
    isTold && (reason ? detail(reason) : detail(remoteSubnet, active?.wan && `over ${active.wan}`)),
  );
}

function wiresOf({ wans, implicitUplink, gateways }: Status): Wire[] {
  const lookOf = (isUp: boolean, isActive: boolean): Wire["look"] =>
    isUp ? (isActive ? "carrying" : "standby") : "broken";
  const uplinks = wans
    .filter(({ state }) => state !== "disabled")
    .map(({ device, state, active }) => ({ device, look: lookOf(state === "online", active) }));
  if (implicitUplink) uplinks.push({ device: implicitUplink, look: "carrying" });
  return [
    ...uplinks.map(({ device, look }) => ({ from: "site", to: `wan ${device}`, look })),
    ...gateways.flatMap((gateway) =>
      gateway.paths.map(({ wan, state, active }) => ({
        from: `wan ${wan ?? ""}`,
        to: gatewayKey(gateway),
        look: lookOf(state === "up", active),
      })),
    ),
  ];
}

function column(title: string, boxes: HTMLElement[], ifNone: string): HTMLElement {
  const contents = boxes.length > 0 ? boxes : [element("p.none", ifNone)];
  return element("div.column", element("h2", title), element("div.stack", ...contents));
}

/** The site, its WANs and its peers, with the peers in trouble on top. */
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
  const isRoomy = gateways.length <= mostRoomy;
  const peers = worstFirst(gateways, ({ state }) => state).map((gateway) => gatewayBox(gateway, isRoomy));
  boxes.classList.toggle("crowded", !isRoomy);
  show(boxes, [
    column("Site", [siteBox(status)], ""),
    column("WANs", uplinks, "No WAN and no default route."),
    column("Peers", peers, "No slice has a gateway here."),
  ]);
  drawWires(wires, boxes, wiresOf(status));
}
