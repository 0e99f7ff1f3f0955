import { isIP } from "node:net";
import type { Address } from "../../native/values/address.ts";
import type { KeySet } from "../credentials/keyring.ts";
import type { TunnelReport } from "../engines/engine.ts";
import type { Path } from "../slices/model.ts";
import type { PathWatch } from "./path-watch.ts";
import { Placement, type Choices } from "./placement.ts";
import { standings, type PathReport, type Standing } from "./report.ts";
import type { Uplink, Uplinks } from "./uplinks.ts";

const risingMs = 300;
/** Enough for a satellite link. */
const firstAnswersMs = 3000;

function startingAt<Item>(items: readonly Item[], place: number): Item[] {
  const first = place % Math.max(1, items.length);
  return [...items.slice(first), ...items.slice(0, first)];
}

/** One path, and all that its gateway's pilot knows of it. */
export class Course {
  /** Only a client chooses where a path runs. */
  readonly placement = new Placement();
  tunnel: TunnelReport = { state: "connecting" };
  /** Those that its tunnel was last given. */
  keys: KeySet | undefined;
  /** It has been told to dial again or to change keys, and the tunnel has not heard of that yet. */
  isRestarting = false;
  /** It works, and traffic should leave it. */
  isLeaving = false;
  /** What the other end says of it. */
  told: PathReport | undefined;
  private goodAtPeerMs = -Infinity;

  constructor(readonly watch: PathWatch) {}

  get path(): Path {
    return this.watch.path;
  }

  get isUp(): boolean {
    return this.watch.isUp && this.told?.standing !== "down";
  }

  isRising(nowMs: number): boolean {
    const { tunnel, watch } = this;
    return tunnel.state === "connected" ? nowMs - watch.connectedMs < firstAnswersMs : tunnel.isAnswered === true;
  }

  hear(told: PathReport | undefined, nowMs: number): void {
    this.told = told;
    if (told?.standing === "good") this.goodAtPeerMs = nowMs;
  }

  /** A server answers by the WAN that it was reached on. */
  uplink({ all }: Uplinks): Uplink | undefined {
    const { tunnel } = this;
    if (this.path.pairing.role === "Client") return all.find(({ number }) => number === this.placement.place?.wan);
    const reachedAt: Address | undefined = tunnel.state === "connected" ? tunnel.localAddress : undefined;
    return all.find(({ wan, addresses }) => !wan || (reachedAt && addresses.includes(reachedAt)));
  }

  /**
   * The first path has the best WAN and the server's first address, the second the next of each, so that one is up
   * whichever WAN fails. A stock peer sends on every path, so there all keep to the best WAN.
   */
  choices({ online, doubted }: Uplinks, isStock: boolean, peerReturns: number | undefined): Choices {
    const { id, pairing } = this.path;
    return {
      online: startingAt(online, isStock ? 0 : id),
      doubted,
      addresses: startingAt(pairing.addresses, id),
      isPartial: pairing.hosts.some((host) => isIP(host) === 0),
      peerReturns,
    };
  }

  /** This end's verdict. It never repeats the peer's, or the two would hold each other down. */
  ownStanding(nowMs: number): Standing {
    const { watch } = this;
    if (!watch.isUp) return "down";
    if (this.isLeaving) return "leaving";
    if (watch.quality.fault) return "poor";
    return watch.liveness.isReturning(nowMs) ? "returning" : "good";
  }

  /** The two ends do not find a new tunnel up at the same moment, and the later must not take it from the earlier. */
  reportedStanding(nowMs: number): Standing {
    const { isConnected, isUp, connectedMs } = this.watch;
    return isConnected && !isUp && nowMs - connectedMs < risingMs ? "returning" : this.ownStanding(nowMs);
  }

  standing(nowMs: number): Standing {
    const [own, told = "good"] = [this.ownStanding(nowMs), this.told?.standing];
    return standings.indexOf(told) > standings.indexOf(own) ? told : own;
  }

  /** A new tunnel answers probes before the peer's daemon has found it up. Its word of "down" is then no failure. */
  hasFailed(nowMs: number): boolean {
    const isNewToPeer = this.isRising(nowMs) && this.goodAtPeerMs < this.watch.connectedMs;
    return ["down", "poor"].includes(isNewToPeer ? this.ownStanding(nowMs) : this.standing(nowMs));
  }

  restart(nowMs: number): void {
    this.isRestarting = true;
    this.watch.connect(undefined, nowMs);
  }
}
