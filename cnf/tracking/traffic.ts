/** What a WAN has exchanged with hosts beyond its own link, for forwarded and inbound connections. */
export interface TrafficCounts {
  /** Packets that began a connection, or tried again to. */
  requests: number;
  /** Packets that come only if one of ours has arrived: bare TCP ACKs, and replies to ping, DNS and NTP. */
  answers: number;
  /** Replies in UDP flows that have just begun. */
  youngReplies: number;
  /** TCP data that has come in. */
  streamBytes: number;
}

/**
 * `answered`: packets have passed both ways. `flowing`: they very likely have, but the same is seen for a moment
 * after the way out has died.
 */
export type TrafficSign = "answered" | "flowing";

/** Tells from one reading of the counters to the next whether the WAN works. What merely arrives is no sign of that. */
export class TrafficMeter {
  /** Since the reading before the latest. */
  requests = 0;
  private last: TrafficCounts | undefined;
  private streamBytes = 0;

  /** The next reading only sets the starting point, so nothing that came before it counts. */
  reset(): void {
    this.last = undefined;
    this.requests = 0;
    this.streamBytes = 0;
  }

  read(counts: TrafficCounts | undefined): TrafficSign | undefined {
    const { last, streamBytes: bytesBefore } = this;
    this.last = counts;
    // A chain that is written again counts from zero.
    const added = (key: keyof TrafficCounts): number => (counts && last ? Math.max(0, counts[key] - last[key]) : 0);
    this.requests = added("requests");
    this.streamBytes = added("streamBytes");
    if (added("answers") > 0) return "answered";
    // A full queue delivers at a steady rate. A sender that gets no ACKs retransmits ever more rarely.
    const isSteady = bytesBefore > 0 && 2 * this.streamBytes >= bytesBefore;
    const young = added("youngReplies");
    return isSteady || (young > 0 && young <= 2 * this.requests) ? "flowing" : undefined;
  }
}
