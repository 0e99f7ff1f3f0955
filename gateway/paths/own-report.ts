import { hasMode } from "../slices/path-uses.ts";
import { isMetered, type GatewayContext } from "./gateway-context.ts";
import type { PathPorts } from "./ports.ts";
import { encodeReport, type PathReport, type Report, type ReportedEnd } from "./report.ts";
import type { TrackedPath } from "./tracked-path.ts";

/** What this end tells its peer. Every probe carries the latest payload. */
export class OwnReport {
  payload: Buffer = Buffer.alloc(0);
  private serial = 0;

  /** `instance` is random, and tells this run of the gateway from any other. */
  constructor(
    private readonly gateway: GatewayContext,
    private readonly instance: number,
    private readonly ports: Pick<PathPorts, "channel" | "partner">,
  ) {}

  /** Brings the payload up to date. Returns whether it has changed. */
  update(nowMs: number): boolean {
    const { site, paths, peer, ring } = this.gateway;
    const { channel, partner } = this.ports;
    if (partner.isQuiet) {
      this.payload = Buffer.alloc(0);
      return false;
    }
    const slice = paths[0]?.path.slice;
    const { transit = false, exit } = slice?.topology ?? {};
    const { all, online } = site.uplinks;
    const hasWayOut = all.some(({ number, isOverBudget }) => online.includes(number) && !isOverBudget);
    const report: Report = {
      wanReturns: site.wanReturns,
      pairId: ring.newest.pairId,
      paths: paths.map((path) => this.reportOn(path, nowMs)),
      sender: { instance: this.instance, hearsDuplicate: peer.duplicates.areHeard(nowMs) },
      extension: {
        offers: { transit, exit: exit !== undefined && hasWayOut },
        channelRevision: slice ? channel.revision(slice.name) : 0,
        hasStandby: partner.hasStandby,
      },
    };
    if (encodeReport(report, this.serial).equals(this.payload)) return false;
    this.serial++;
    this.payload = encodeReport(report, this.serial);
    return true;
  }

  /** This end of the path, for what the peer sends. It too stays constant while the path is down. */
  private endOf(path: TrackedPath): ReportedEnd {
    const uplink = path.watch.isUp ? path.uplink(this.gateway.site.uplinks) : undefined;
    const { weight = 1, uploadKbps, downloadKbps } = uplink?.wan ?? {};
    return {
      wan: uplink?.number ?? 0,
      tier: uplink?.tier ?? 0,
      weight,
      rateKbps: downloadKbps ?? uploadKbps,
      isRateGuessed: downloadKbps === undefined,
    };
  }

  private reportOn(path: TrackedPath, nowMs: number): PathReport {
    const { gateway } = this;
    const { ring } = gateway;
    const { port } = path.path;
    const standing = path.reportedStanding(nowMs);
    return {
      port,
      standing,
      active: path.isCarrying,
      // A path that is down tries one WAN after another. These two stay constant meanwhile, so that the report does.
      // With any other standing the peer may send on it, also before this end has found it up.
      metered: standing !== "down" && isMetered(gateway, path),
      cost: standing === "down" ? 0 : path.ownCost(gateway.site.uplinks),
      loaded: path.watch.isLoaded(nowMs),
      swamped: path.watch.isSwamped(nowMs),
      oldKeys: ring.setOf(port) !== ring.newest,
      end: hasMode(path.path.slice, "balance") ? this.endOf(path) : undefined,
    };
  }
}
