// The status of what a slice does beyond joining two parts: shared LANs, routes, transit, exits and `allow`.
import { problem, type Problem } from "../../native/errors/problem.ts";
import { overlaps } from "../../native/net/address.ts";
import type { GatewayState } from "../paths/state.ts";
import type { Site } from "../site/site.ts";
import type { Gateway, NumberedSlice } from "../slices/model.ts";
import { allowedSources, plainAllowed } from "../slices/topology/allowed.ts";
import { refusedChainName } from "../slices/topology/plan-allow.ts";
import type { Observed } from "./build.ts";
import { withDropCounts } from "./drop-counts.ts";
import type { GatewayStatus, SliceStatus } from "./types.ts";

type SliceFields = Pick<SliceStatus, "share" | "routes" | "transit" | "relay" | "exit" | "allowEntries">;

export function topologyStatus({ topology }: NumberedSlice): SliceFields {
  return {
    share: (topology?.shares ?? []).map(({ subnet, as, devices }) => ({ subnet, as, interfaces: devices })),
    routes: topology?.routes ?? [],
    transit: topology?.transit ?? false,
    relay: topology?.relay?.peer,
    exit: topology?.exit !== undefined,
    allowEntries: topology?.permits?.length,
  };
}

function isUp(state: GatewayState | undefined): boolean {
  return state?.paths.some((path) => path.isUp) ?? false;
}

/** Returns the relay that carries the gateway's traffic while it has no working path. */
export function relayInUse(
  { key, slice }: Gateway,
  { slices }: Site,
  states: ReadonlyMap<string, GatewayState>,
): string | undefined {
  const relay = slices.find(({ name }) => name === slice)?.topology?.relay;
  return relay && !isUp(states.get(key)) && isUp(states.get(relay.gatewayKey)) ? relay.peer : undefined;
}

export function allowedStatus(
  { readiness, allowed }: Gateway,
  state: GatewayState | undefined,
): Pick<GatewayStatus, "allowedSources" | "peerOffers"> {
  const lists = allowed ?? (readiness.state === "ready" ? plainAllowed(readiness.pairing) : undefined);
  return {
    allowedSources: lists && allowedSources({ allowed: lists }),
    peerOffers: state?.peerKind && (["transit", "exit"] as const).filter((offer) => state.peerOffers[offer]),
  };
}

/** Adds to each slice that can refuse packets how many it has. */
export function withRefusedCounts(statuses: readonly SliceStatus[], { slices, claim }: Site): SliceStatus[] {
  const counting = slices.filter(({ topology }) => topology?.permits ?? topology?.exit);
  return withDropCounts(statuses, "refusedPackets", counting, refusedChainName, claim);
}

/**
 * Returns a problem for each relay or exit that is up and does not offer to be one. Upstream's gateway says nothing and
 * always relays, so only a slicegate is doubted as a relay.
 */
export function refusingPeers({ gateways, slices }: Site, statuses: readonly GatewayStatus[]): Problem[] {
  return gateways.flatMap(({ key, subject, slice, peer = "", allowed }, index) => {
    const { peerKind, peerOffers, paths = [] } = statuses[index] ?? {};
    if (!allowed || !peerOffers || !paths.some(({ state }) => state === "up")) return [];
    const isRelay = slices.some(({ topology }) => topology?.relay?.gatewayKey === key);
    const messages = [
      isRelay &&
        peerKind === "slicegate" &&
        !peerOffers.includes("transit") &&
        `${peer} is the relay of slice ${slice} and carries no transit, so no site is reached through it. Set slices.${slice}.transit there, and upgrade it if it lacks that setting.`,
      allowed.exit &&
        !peerOffers.includes("exit") &&
        `${peer} is a policy's member and offers no exit, so it is not used. It must run a slicegate with slices.${slice}.exit set, and have a WAN online.`,
    ];
    return messages.flatMap((message) => (message ? problem("peer-refuses", subject, message) : []));
  });
}

/** Returns a problem if the gateway has `routes` that its peer says it does not carry. An exit may carry any. */
export function unsharedRoutes(gateway: Gateway, observed: Observed): Problem[] {
  const { key, subject, slice, peer = "", allowed, remoteSubnet } = gateway;
  const told = observed.heard(gateway).site?.subnets;
  if (!allowed || !told || observed.gateways.get(key)?.peerOffers.exit) return [];
  const unshared = allowed.peer.filter((route) => route !== remoteSubnet && !told.some((one) => overlaps(one, route)));
  const [first] = unshared;
  const more = unshared.length > 1 ? ` and ${unshared.length - 1} more` : "";
  const message = `slices.${slice}.routes sends ${first ?? ""}${more} to ${peer}, which drops that traffic. List the subnet under slices.${slice}.share there, without as, or remove the route.`;
  return first ? [problem("peer-refuses", subject, message)] : [];
}
