import { noOffers, type Offers } from "../slices/topology/model.ts";
import { DuplicateDetector } from "./duplicate-detector.ts";
import { decodeReport, type PathReport, type Report } from "./report.ts";

/** `stock` is any peer that answers probes and sends no reports. */
export type PeerKind = "slicegate" | "stock";

/** Longer than any path's delay. A lower serial that comes later than this is from a peer that has restarted. */
const overtakingMs = 2000;
/** A slicegate reports as soon as a tunnel is connected. */
const firstReportMs = 3000;
/** A peer whose daemon hangs must not hold a path out for ever. */
const reportLifeMs = 30_000;

/** What is known of a gateway's other end. */
export class Peer {
  kind: PeerKind | undefined;
  readonly duplicates = new DuplicateDetector();
  private latest: { report: Report; serial: number; heardMs: number } | undefined;
  private last: { payload: Buffer; decoded: ReturnType<typeof decodeReport> } | undefined;
  private anyHeardMs = -Infinity;

  /**
   * Takes in a probe's payload. Returns whether it is a new report, and not a repeat, an overtaken one or a plain ping.
   */
  hear(payload: Buffer, nowMs: number): boolean {
    // Most probes repeat the last report.
    if (!this.last?.payload.equals(payload))
      this.last = { payload: Buffer.from(payload), decoded: decodeReport(payload) };
    const { decoded } = this.last;
    if (!decoded) return false;
    const instance = decoded.report.sender?.instance;
    // Two instances count their serials apart.
    const latest = this.latest?.report.sender?.instance === instance ? this.latest : undefined;
    this.duplicates.hear(instance, nowMs);
    this.kind = "slicegate";
    this.anyHeardMs = nowMs;
    const lead = latest ? (decoded.serial - latest.serial) & 0xffff : 1;
    if (latest && lead >= 0x8000 && nowMs - latest.heardMs < overtakingMs) return false;
    this.latest = { ...decoded, heardMs: nowMs };
    return lead !== 0;
  }

  /**
   * Call this for each path that is up. The peer is stock if no report has come since that tunnel connected. It is
   * asked anew for each connection, as the peer may have been replaced. A known slicegate gets `graceMs` longer: it may
   * not notice a quick reconnection, and then reports only with its next probe.
   */
  detectStock(connectedMs: number, upSinceMs: number, nowMs: number, graceMs: number = 0): void {
    const waitMs = firstReportMs + (this.kind === "slicegate" ? graceMs : 0);
    if (this.anyHeardMs >= connectedMs || nowMs - upSinceMs <= waitMs) return;
    this.kind = "stock";
    this.latest = undefined;
  }

  /** The latest report, unless it is too old to go by. */
  report(nowMs: number): Report | undefined {
    return this.latest && nowMs - this.latest.heardMs < reportLifeMs ? this.latest.report : undefined;
  }

  /** Which end has two daemons with one Secret, if either has. */
  duplicate(nowMs: number): "peer" | "local" | undefined {
    if (this.duplicates.areHeard(nowMs)) return "peer";
    return this.report(nowMs)?.sender?.hearsDuplicate ? "local" : undefined;
  }

  reportOn(port: number, nowMs: number): PathReport | undefined {
    return this.report(nowMs)?.paths.find((path) => path.port === port);
  }

  /** The latest report, however old. That will do for what seldom changes. */
  get lastReport(): Report | undefined {
    return this.latest?.report;
  }

  /** When that report was last heard. */
  get heardMs(): number | undefined {
    return this.latest?.heardMs;
  }

  get offers(): Offers {
    return this.lastReport?.extension?.offers ?? noOffers;
  }

  /** Changes whenever the peer has something new on the peer channel. Undefined if it has no channel. */
  get announced(): string | undefined {
    const { sender, extension } = this.lastReport ?? {};
    return sender && extension && `${sender.instance} ${extension.channelRevision}`;
  }

  lastReportOn(port: number): PathReport | undefined {
    return this.lastReport?.paths.find((path) => path.port === port);
  }
}
