import type { GatewayStatus } from "../status/types.ts";
import { box, detail, line } from "./boxes.ts";
import { element } from "./dom.ts";
import { counted, milliseconds } from "./format.ts";
import { toneOf, worstFirst } from "./tone.ts";
import { lookOf, type Wire } from "./wires.ts";

/** With more gateways than this, those that are alike share a box and its wires. */
const maxUngrouped = 4;

type Group = [GatewayStatus, ...GatewayStatus[]];

function wiresTo(key: string, { paths }: GatewayStatus): Wire[] {
  return paths.map(({ wan, state, active }) => ({
    from: `wan ${wan ?? ""}`,
    to: key,
    look: lookOf(state === "up", active),
  }));
}

function peerLine({ name, peer, slice, state, via, paths }: GatewayStatus, showsState: boolean): HTMLElement {
  const roundTrip = milliseconds(paths.find(({ active }) => active)?.rttMs);
  const value = showsState && state !== "up" ? state : roundTrip;
  return line({
    tone: toneOf(state),
    name: peer ?? name,
    note: slice && (showsState ? `slice ${slice}` : slice),
    value: via ? `via ${via}` : value,
  });
}

function groupBox(key: string, group: Group): HTMLElement {
  const [first] = group;
  const { state, reason, remoteSubnet, paths } = first;
  const wan = [...new Set(paths.flatMap((path) => (path.active && path.state === "up" ? (path.wan ?? []) : [])))].join(
    " and ",
  );
  const over = wan && `over ${wan}`;
  if (group.length === 1)
    return box(key, toneOf(state), peerLine(first, true), reason ? detail(reason) : detail(remoteSubnet, over));
  return box(
    key,
    toneOf(state),
    element("h3", `${counted(group.length, "gateway")} ${state} `, element("small", over)),
    element("div.members", ...group.map((gateway) => peerLine(gateway, false))),
    detail(reason && `${first.peer ?? first.name}: ${reason}`),
  );
}

/** The peers' side of the diagram, with the worst on top. */
export function peersOf(gateways: readonly GatewayStatus[]): {
  boxes: HTMLElement[];
  wires: Wire[];
  isCrowded: boolean;
} {
  const isCrowded = gateways.length > maxUngrouped;
  const groups = new Map<string, Group>();
  for (const [index, gateway] of worstFirst(gateways, ({ state }) => state).entries()) {
    const wiring = wiresTo("", gateway).map(({ from, look }) => `${from} ${look}`);
    const key = `gateway ${isCrowded ? [gateway.state, ...wiring.sort()].join() : index}`;
    const group = groups.get(key);
    if (group) group.push(gateway);
    else groups.set(key, [gateway]);
  }
  return {
    boxes: [...groups].map(([key, group]) => groupBox(key, group)),
    wires: [...groups].flatMap(([key, [first]]) => wiresTo(key, first)),
    isCrowded,
  };
}
