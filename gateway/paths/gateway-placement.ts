import { parseAddress } from "../../native/net/address.ts";
import type { TunnelReport } from "../engines/engine.ts";
import type { PlannedChange } from "./drain.ts";
import { coversOf, shunsMetered, type GatewayContext } from "./gateway-context.ts";
import type { PathCondition, Place, PlaceChoices } from "./placement.ts";
import { SpentAddresses } from "./spent-addresses.ts";
import { othersUp, type TrackedPath } from "./tracked-path.ts";
import { UnderlaySearch, type PoorUnderlay, type SearchContext } from "./underlay-search.ts";
import type { Uplink } from "./uplinks.ts";

function phaseOf(tunnel: TunnelReport): PathCondition["tunnel"] {
  if (tunnel.state === "connected") return "connected";
  if (tunnel.isStarting) return "starting";
  return tunnel.isAnswered ? "answering" : "dialling";
}

function rotated<Item>(items: readonly Item[], steps: number): Item[] {
  const first = steps % Math.max(1, items.length);
  return [...items.slice(first), ...items.slice(0, first)];
}

function withFirst<Item>(items: Item[], first: Item | undefined): Item[] {
  return first !== undefined && items.includes(first) ? [first, ...items.filter((item) => item !== first)] : items;
}

function withLast<Item>(items: Item[], isLast: (item: Item) => boolean): Item[] {
  return items.toSorted((one, other) => Number(isLast(one)) - Number(isLast(other)));
}

/** Decides where a client's paths run. It gives each path's `Placement` its choices, and carries out the moves. */
export class GatewayPlacement {
  /** Only for a client whose paths all share a WAN. */
  private search: UnderlaySearch | undefined;
  private readonly spent = new SpentAddresses();

  constructor(private readonly gateway: GatewayContext) {}

  /** The poor underlays that the paths are being kept off. Undefined unless they all share a WAN. */
  get avoided(): readonly PoorUnderlay[] | undefined {
    return this.search?.avoided;
  }

  /** The WAN that a client's path has while all is well. */
  homeUplink(path: TrackedPath): Uplink | undefined {
    const [number] = this.choicesOf(path).online;
    return this.gateway.site.uplinks.all.find((uplink) => uplink.number === number);
  }

  /** Moves the paths that do not work. */
  review(nowMs: number): void {
    const { paths, peer } = this.gateway;
    const isClient = paths[0]?.path.pairing.role === "Client";
    const sharesWan = isClient && (paths.length === 1 || peer.kind === "stock");
    this.search = sharesWan ? (this.search ?? new UnderlaySearch()) : undefined;
    this.search?.review(this.searchContext(), nowMs);
    if (!isClient) return;
    this.spent.review(this.gateway, nowMs);
    for (const path of paths)
      this.move(path, nowMs, () => path.placement.review(nowMs, this.choicesOf(path), this.conditionOf(path, nowMs)));
  }

  /** The change that takes a working path back to its home, if one is due. */
  plannedChange(path: TrackedPath, nowMs: number): PlannedChange | undefined {
    const { placement } = path;
    if (!placement.place) return undefined;
    const condition = this.conditionOf(path, nowMs);
    const home = placement.homeIfDue(nowMs, this.choicesOf(path), condition);
    if (!home || this.wouldCut(path, home)) return undefined;
    return {
      path,
      needsDrain: condition.canDrain,
      apply: () => this.move(path, nowMs, () => placement.goHome(home, nowMs, condition)),
    };
  }

  /**
   * Whether the move would stop traffic that the other paths may not carry. A tunnel that floats to another WAN needs
   * no handshake, so it may go to a WAN that takes all of that traffic. So may any tunnel while no other is up.
   */
  private wouldCut(path: TrackedPath, target: Place): boolean {
    const { gateway } = this;
    const { uplinks } = gateway.site;
    const uplink = uplinks.all.find(({ number }) => number === target.wan);
    const isShunned = uplink?.wan?.metered === true && shunsMetered(path);
    if (gateway.paths.length === 1 || gateway.peer.kind !== "slicegate") {
      const from = path.uplink(uplinks);
      return isShunned && path.isUp && from?.isDrained === true && from.wan?.metered !== true;
    }
    if (coversOf(gateway, path).length > 0) return false;
    const floats = path.path.pairing.kind.floats && target.address === path.placement.place?.address;
    return uplink?.isOverBudget === true || isShunned || (!floats && othersUp(gateway.paths, path).length > 0);
  }

  /** Runs an action that may move the path, and then tells the path's tunnel and its probes. */
  private move(path: TrackedPath, nowMs: number, action: () => void): void {
    const { placement, watch } = path;
    const { moves, dials } = placement;
    action();
    if (placement.dials !== dials) path.restart(nowMs);
    if (placement.moves !== moves) watch.move(nowMs, path.uplink(this.gateway.site.uplinks)?.roundTripMs ?? 0);
  }

  /**
   * The first path prefers the best WAN and the server's first address, and the second the next of each, so that one
   * path is up whichever WAN fails. A stock peer sends on every path, so with one all paths prefer the best WAN. What
   * the underlay search wants comes before both rules.
   *
   * WANs that are over their budgets keep their paths, so that nothing is interrupted. Only if that would leave the
   * gateway no other does its first path move.
   */
  private choicesOf({ path: { id, pairing } }: TrackedPath): PlaceChoices {
    const { site, peer, paths } = this.gateway;
    const wanted = this.search?.wanted;
    const [turn, homeCount] = peer.kind === "stock" ? [0, 1] : [id, paths.length];
    const isSpent = (wan: number): boolean => site.uplinks.all.some((one) => one.number === wan && one.isOverBudget);
    const wans = withFirst(rotated(site.uplinks.online, turn), wanted?.wan);
    const addresses = withFirst(rotated(pairing.addresses, id), wanted?.address);
    const avoidsSpent = id === 0 && addresses.some((address) => this.spent.has(address));
    const isStranded = avoidsSpent || (turn === 0 && wans.slice(0, homeCount).every(isSpent));
    return {
      online: isStranded ? withLast(wans, isSpent) : wans,
      doubted: site.uplinks.doubted,
      drained: site.uplinks.all.flatMap(({ number, isDrained }) => (isDrained ? number : [])),
      addresses: avoidsSpent ? withLast(addresses, (address) => this.spent.has(address)) : addresses,
      avoidsPoorAddress: avoidsSpent || (wanted?.address !== undefined && pairing.addresses.includes(wanted.address)),
      isPartial: pairing.hosts.some((host) => parseAddress(host) === undefined),
      peerReturns: peer.lastReport?.wanReturns,
    };
  }

  private conditionOf(path: TrackedPath, nowMs: number): PathCondition {
    const { paths, peer, site, ring } = this.gateway;
    const { tunnel, watch, isUp } = path;
    const covers = coversOf(this.gateway, path);
    return {
      isUp,
      isAnswering: watch.isUp,
      tunnel: phaseOf(tunnel),
      connectedMs: watch.connectedMs,
      floats: path.path.pairing.kind.floats,
      announcesEnd: path.path.pairing.kind.announcesEnd,
      isCovered: covers.some((other) => !other.watch.liveness.isInDoubt(nowMs)),
      canDrain: peer.kind === "slicegate" && covers.length > 0,
      isTryingKeys: !isUp && othersUp(paths, path).length === 0 && ring.older.length > 0,
      mayBeTakenOver: peer.lastReport?.extension?.hasStandby === true,
      roundTripMs: Math.max(watch.liveness.roundTripMs, path.uplink(site.uplinks)?.roundTripMs ?? 0),
      probeIntervalMs: watch.options.probeIntervalMs,
    };
  }

  private searchContext(): SearchContext {
    const { paths, site } = this.gateway;
    const { all, online } = site.uplinks;
    const [first] = paths;
    const place = first?.placement.place;
    const isSingle = paths.length === 1;
    const isTogether = place && paths.every(({ placement }) => placement.place?.wan === place.wan);
    const defects = paths.filter(({ isUp }) => isUp).map(({ absoluteDefect }) => absoluteDefect);
    return {
      underlay: isTogether ? { wan: place.wan, address: isSingle ? place.address : undefined } : undefined,
      defect: defects.includes(undefined) ? undefined : defects[0],
      isPeerMetered: first?.atPeer?.metered === true,
      uplinks: online.flatMap((number) => all.filter((uplink) => uplink.number === number && !uplink.isOverBudget)),
      addresses: isSingle ? (first?.path.pairing.addresses ?? []).filter((address) => !this.spent.has(address)) : [],
    };
  }
}
