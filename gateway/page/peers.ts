import { describeBackup } from "../status/site-list.ts";
import type { GatewayStatus } from "../status/types.ts";
import { box, detail, line, lossDetail } from "./boxes.ts";
import { element } from "./dom.ts";
import { counted } from "./format.ts";
import { carryingPaths, fastLaneNote, roundTrip } from "./load.ts";
import { toneOf, worstFirst } from "./tone.ts";
import type { WanNames } from "./wan-names.ts";
import { lookOf, type Wire } from "./wires.ts";

/** With more gateways than this, those that are alike share a box and its wires. */
const maxUngrouped = 4;
/** The table of sites has the others. A long list of those that are well would only push it out of sight. */
const maxMembers = { troubled: 24, well: 8 } as const;

type Group = [GatewayStatus, ...GatewayStatus[]];

function wiresTo(key: string, { paths }: GatewayStatus): Wire[] {
  return paths.map(({ wan, state, active }) => ({
    from: `wan ${wan ?? ""}`,
    to: key,
    look: lookOf(state === "up", active),
  }));
}

/** A gateway that is up is set apart while its peer runs on a backup. */
function shownState({ state, peerSite }: GatewayStatus): GatewayStatus["state"] | "backup" {
  return state === "up" && peerSite?.onBackup ? "backup" : state;
}

function peerLine(gateway: GatewayStatus, note: string | undefined, showsState: boolean): HTMLElement {
  const { name, peer = name, state, via } = gateway;
  const [path] = carryingPaths(gateway);
  const value = showsState && state !== "up" ? state : roundTrip(path);
  return line({ tone: toneOf(shownState(gateway)), name: peer, note, value: via ? `via ${via}` : value });
}

function groupBox(key: string, group: Group, names: WanNames, showsSlices: boolean): HTMLElement {
  const [first] = group;
  const { reason, remoteSubnet, slice, peerSite, dropPercent } = first;
  const state = shownState(first);
  const paths = carryingPaths(first);
  const wan = [...new Set(paths.flatMap((path) => (path.wan === undefined ? [] : names.of(path.wan))))].join(" and ");
  const over = wan && `over ${wan}`;
  if (group.length === 1)
    return box(
      key,
      toneOf(state),
      peerLine(first, slice && `slice ${slice}`, true),
      reason ? detail(reason) : detail(remoteSubnet, over),
      detail(fastLaneNote(paths[0])),
      paths.length > 0 && peerSite?.onBackup && element("p.harm", `on ${describeBackup(peerSite)}`),
      lossDetail([dropPercent, "dropped"], [paths[0]?.lossPercent, "lost"]),
    );
  const shown = state === "up" && group.length > maxMembers.well ? [] : group.slice(0, maxMembers.troubled);
  const more = shown.length > 0 && group.length > shown.length && `and ${group.length - shown.length} more`;
  const members = shown.map((one) => peerLine(one, showsSlices ? one.slice : undefined, false));
  return box(
    key,
    toneOf(state),
    element(
      "h3",
      `${counted(group.length, "gateway")} ${state === "backup" ? "on their sites' backups" : state} `,
      element("small", over),
    ),
    members.length > 0 && element("div.members", ...members),
    detail(more, reason && `${first.peer ?? first.name}: ${reason}`),
  );
}

/** The peers' side of the diagram, with the worst on top. */
export function peersOf(
  gateways: readonly GatewayStatus[],
  names: WanNames,
): {
  boxes: HTMLElement[];
  wires: Wire[];
  isCrowded: boolean;
} {
  const isCrowded = gateways.length > maxUngrouped;
  const showsSlices = gateways.some(({ slice }) => slice !== gateways[0]?.slice);
  const groups = new Map<string, Group>();
  for (const [index, gateway] of worstFirst(gateways, shownState).entries()) {
    const wiring = wiresTo("", gateway).map(({ from, look }) => `${from} ${look}`);
    const key = `gateway ${isCrowded ? [shownState(gateway), ...wiring.sort()].join() : index}`;
    const group = groups.get(key);
    if (group) group.push(gateway);
    else groups.set(key, [gateway]);
  }
  return {
    boxes: [...groups].map(([key, group]) => groupBox(key, group, names, showsSlices)),
    wires: [...groups].flatMap(([key, [first]]) => wiresTo(key, first)),
    isCrowded,
  };
}
