import { setTimeout as sleep } from "node:timers/promises";
import { runWrites } from "../../../native/converge/comparison.ts";
import { Failure } from "../../../native/errors/failure.ts";
import { NetlinkSocket, protocols } from "../../../native/netlink/socket.ts";
import { visitElementBytes } from "../../../native/nftables/elements.ts";
import { transact } from "../../../native/nftables/program.ts";
import type { FlowReport } from "../../status/types.ts";
import type { SiteState } from "../site-state.ts";
import { flowSets, flowTable, flowTableCommands, mostElements, parseKey, removeFlowTable, setName } from "./table.ts";
import { FlowTally } from "./tally.ts";

const sampleMs = 1000;
/** After a sample, its result answers for this long, or for this many times as long as its work took. */
const rest = { leastMs: 4000, workFactor: 20 } as const;
/** Closing a netfilter socket just after a transaction blocks until the kernel has freed what that removed. */
const closeAfterMs = 1000;

/** Samples who uses the WANs and slices. However many ask, one sample runs at a time, with a rest after each. */
export class FlowSampler {
  private latest: Promise<FlowReport> | undefined;
  private nextMs = 0;
  private readonly stopped = new AbortController();

  constructor(private readonly state: Pick<SiteState, "resolved" | "network">) {}

  /** Removes the table of a daemon that was killed during a sample. */
  start(): void {
    void runWrites([() => removeFlowTable()]);
  }

  /** Rejects with a Failure if the kernel refuses. That answer also stands until the rest is over. */
  read(): Promise<FlowReport> {
    const startMs = performance.now();
    if (this.latest && startMs < this.nextMs) return this.latest;
    this.nextMs = Infinity;
    this.latest = this.sample().finally(() => {
      const nowMs = performance.now();
      this.nextMs = nowMs + Math.max(rest.leastMs, rest.workFactor * (nowMs - startMs - sampleMs));
    });
    return this.latest;
  }

  async stop(): Promise<void> {
    this.stopped.abort();
    await this.latest?.catch(() => undefined);
  }

  private async sample(): Promise<FlowReport> {
    const { signal } = this.stopped;
    if (signal.aborted) throw new Failure("the daemon is stopping");
    const tally = new FlowTally(this.state.resolved, this.state.network);
    const [lister, deleter] = [new NetlinkSocket(protocols.netfilter), new NetlinkSocket(protocols.netfilter)];
    try {
      await transact(flowTable, flowTableCommands(tally.wanIndexes));
      const startMs = performance.now();
      await sleep(sampleMs, undefined, { signal }).catch(() => undefined);
      for (const set of flowSets) {
        const seen = new Set<string>();
        await visitElementBytes(lister, flowTable, setName(set), (key, bytes) => {
          const id = key.toString("latin1");
          if (seen.has(id)) return;
          seen.add(id);
          // The counters go on while the sets are read.
          tally.add(set, parseKey(set, key), (8 * bytes) / (performance.now() - startMs));
        });
        if (seen.size >= mostElements) tally.markPartial();
      }
      const durationMs = Math.round(performance.now() - startMs);
      return { time: new Date().toISOString(), durationMs, links: tally.result() };
    } finally {
      for (const socket of [lister, deleter]) setTimeout(() => socket.close(), closeAfterMs).unref();
      await removeFlowTable(deleter);
    }
  }
}
