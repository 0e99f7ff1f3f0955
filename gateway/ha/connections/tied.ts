// Ends the TCP connections that are tied to one gateway's own address when the role moves. They cannot move with it.
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { runWrites } from "../../../native/converge/comparison.ts";
import { errnoOf, Failure, messageOf, unlessRefused } from "../../../native/errors/failure.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import type { Device } from "../../../native/net/network.ts";
import { deletionOf, ipProtocols, isClosed } from "../../../native/netlink/conntrack-entry.ts";
import { ConntrackTable } from "../../../native/netlink/conntrack-table.ts";
import { requestsPerAttempt } from "../../../native/netlink/socket.ts";
import { ElementSocket } from "../../../native/nftables/elements.ts";
import { TimeSlice } from "../../../native/timers/time-slice.ts";
import { asTied, endsOf, type Ends, type TiedConnection } from "./ends.ts";
import { Resetter } from "./resetter.ts";
import type { Scope } from "./scope.ts";
import { additions, compareWithNoTiedTables, finishSet, finishTable, removeTable, writeFinishTable } from "./tables.ts";

export interface Finish {
  forMs: number;
  /** The partner's MAC address on each of our devices where it is heard, in hexadecimal. */
  macs: ReadonlyMap<DeviceName, string>;
}

/** How many connections a takeover deals with before other work may run. */
const connectionsPerStep = 1000;
/** Between looks at the connections that are finishing here. A large table makes it longer. */
const reviewPauseMs = 200;
/** How long `release` waits for the last ends' answers. */
const lastAnswersMs = 1000;
const troubleMs = 90_000;

/** The time in one role. Work that an earlier term began stops when it sees that it is over. */
class Term {
  private readonly abort = new AbortController();

  constructor(readonly role: "active" | "standby") {}

  readonly lasts = (): boolean => !this.abort.signal.aborted;

  /** Resolves early if the term ends. */
  async wait(ms: number): Promise<void> {
    await sleep(Math.max(0, ms), undefined, { signal: this.abort.signal }).catch(() => undefined);
  }

  end(): void {
    this.abort.abort();
  }
}

/** The partner's connections that it still serves, and that we hand to it. */
interface Finishing {
  endMs: number;
  macs: ReadonlyMap<Device, string>;
  connections: Ends[];
  table?: Promise<void>;
  timer: NodeJS.Timeout;
}

export class TiedConnections {
  private failure: { message: string; atMs: number } | undefined;
  private term = new Term("standby");
  private finishing: Finishing | undefined;
  private readonly jobs = new Set<Promise<void>>();
  private readonly table = new ConntrackTable();
  private readonly finishElements = new ElementSocket("netdev");
  private readonly resetter = new Resetter((error) => (error === undefined ? this.tidy() : this.fail(error)));

  constructor(private readonly parts: { scope(): Scope | undefined; onChange(): void }) {}

  get trouble(): string | undefined {
    return this.failure && performance.now() - this.failure.atMs < troubleMs ? this.failure.message : undefined;
  }

  /** Takes the partner's tied connections as they arrive. A standby only gets ready for them. */
  hear(connections: readonly TiedConnection[]): void {
    if (this.term.role === "active") this.adopt(connections);
    else if (!this.trouble) void this.run(() => this.resetter.prepare());
  }

  takeOver(connections: readonly TiedConnection[], finish?: Finish): void {
    this.begin("active");
    const devices = this.parts.scope()?.followed.network.devices;
    if (finish && finish.forMs > 0) {
      const macs = [...finish.macs].flatMap(([name, mac]): [Device, string][] => {
        const device = devices?.get(name);
        return device?.mac ? [[device, mac]] : [];
      });
      const timer = setTimeout(() => this.endFinishing(), finish.forMs);
      this.finishing = { endMs: performance.now() + finish.forMs, macs: new Map(macs), connections: [], timer };
    }
    this.adopt(connections);
  }

  /** Resets the connections that were left to finish on the partner. */
  endFinishing(): void {
    const { term, finishing } = this;
    if (!finishing) return;
    this.finishing = undefined;
    clearTimeout(finishing.timer);
    void this.run(async () => {
      try {
        if (finishing.connections.length > 0) await this.resetter.watch(finishing.connections);
      } finally {
        await this.removeFinishTable(finishing);
      }
      await this.resetter.reset(finishing.connections, term.lasts);
    });
  }

  release(forMs: number): Promise<void> {
    const term = this.begin("standby");
    return this.run(() => this.letFinish(term, performance.now() + forMs));
  }

  async stop(): Promise<void> {
    this.begin("standby").end();
    await Promise.all(this.jobs);
    await this.resetter.stop();
    this.table.close();
    this.finishElements.close();
    await runWrites(unlessRefused(compareWithNoTiedTables)?.removals ?? []);
  }

  private begin(role: Term["role"]): Term {
    const { finishing } = this;
    this.term.end();
    this.term = new Term(role);
    this.resetter.cancel();
    this.finishing = undefined;
    clearTimeout(finishing?.timer);
    if (finishing) void this.run(() => this.removeFinishTable(finishing));
    return this.term;
  }

  /** The first step runs before this returns: a packet that came first would be translated anew, and draw a reset. */
  private adopt(connections: readonly TiedConnection[]): void {
    const { term } = this;
    void this.run(async () => {
      const steps: Promise<void>[] = [];
      for (let start = 0; start < connections.length && term.lasts(); start += connectionsPerStep) {
        const step = connections.slice(start, start + connectionsPerStep);
        steps.push(this.run(() => this.adoptSome(step, term)));
        await nextTurn();
      }
      await Promise.all(steps);
    });
  }

  private async adoptSome(connections: readonly TiedConnection[], term: Term): Promise<void> {
    const { finishing } = this;
    const scope = this.parts.scope();
    if (!scope) return;
    const doomed: Ends[] = [];
    const handed = new Map<Device, Ends[]>([...(finishing?.macs.keys() ?? [])].map((device) => [device, []]));
    for (const one of connections)
      for (const ends of endsOf(one, scope.followed.claim).filter(({ near }) => !near.isTied)) {
        const name =
          finishing && one.canFinish ? scope.deviceTowards(ends.near.tuple.source, ends.near.mark) : undefined;
        ([...handed].find(([device]) => device.name === name)?.[1] ?? doomed).push(ends);
      }
    const reset = async (): Promise<void> => {
      await this.resetter.watch(doomed);
      await this.resetter.reset(doomed, term.lasts);
    };
    if (doomed.length > 0) void this.run(reset);
    if (finishing) await this.handToPartner(finishing, handed);
  }

  private async handToPartner(finishing: Finishing, byDevice: ReadonlyMap<Device, Ends[]>): Promise<void> {
    const all = [...byDevice.values()].flat();
    if (all.length === 0) return;
    finishing.connections.push(...all);
    try {
      await this.resetter.hold(all.map(({ near }) => near));
      if (this.finishing !== finishing) return;
      await (finishing.table ??= writeFinishTable(finishing.macs, finishing.endMs - performance.now() + 1000));
      const changes = [...byDevice].flatMap(([device, connections]) => [
        ...additions(
          connections.map(({ near }) => near),
          (family) => finishSet(device, family),
        ),
      ]);
      for (const change of changes)
        if (this.finishing === finishing) await this.finishElements.write(finishTable, [change]);
    } catch (error) {
      if (this.finishing === finishing) this.endFinishing();
      throw error;
    }
  }

  private async removeFinishTable({ table }: Finishing): Promise<void> {
    const isMade = await table?.then(
      () => true,
      () => false,
    );
    // A later takeover may have made the table anew.
    if (isMade && !this.finishing?.table) await removeTable(finishTable, "netdev");
  }

  private async letFinish(term: Term, endMs: number): Promise<void> {
    for (let remaining = Infinity; remaining > 0 && term.lasts();) {
      const startMs = performance.now();
      const scope = this.parts.scope();
      if (!scope) return;
      const tied = await this.listTied(scope, term);
      const doomed = startMs >= endMs ? tied : tied.filter(({ canFinish }) => !canFinish);
      if (doomed.length > 0 && term.lasts()) await this.resetOwn(doomed, scope, term);
      remaining = tied.length - doomed.length;
      const nowMs = performance.now();
      if (remaining > 0) await term.wait(Math.min(endMs - nowMs, Math.max(reviewPauseMs, 10 * (nowMs - startMs))));
    }
    const lastMs = performance.now() + lastAnswersMs;
    while (term.lasts() && !this.resetter.hasResetAll && performance.now() < lastMs) await term.wait(25);
  }

  private async listTied(scope: Scope, term: Term): Promise<TiedConnection[]> {
    const slice = new TimeSlice();
    const tied: TiedConnection[] = [];
    for (const entries of this.table.list()) {
      for (const entry of entries)
        if (entry.protocol === ipProtocols.tcp && !isClosed(entry) && scope.kindOf(entry) === "tied")
          tied.push(asTied(entry, scope));
      await slice.pause();
      if (!term.lasts()) return [];
    }
    return tied;
  }

  /** Only the tied ends answer to this gateway. The active one asks the others. */
  private async resetOwn(connections: readonly TiedConnection[], scope: Scope, term: Term): Promise<void> {
    const slice = new TimeSlice();
    const tiedEnds: Ends[] = [];
    for (const one of connections) {
      tiedEnds.push(...endsOf(one, scope.followed.claim).filter(({ near }) => near.isTied));
      await slice.pause();
    }
    await this.resetter.watch(tiedEnds);
    for (let start = 0; start < connections.length && term.lasts(); start += requestsPerAttempt) {
      const some = connections.slice(start, start + requestsPerAttempt);
      this.table.write(some.map(({ entry }) => deletionOf(entry.protocol, entry.original)));
      await slice.pause();
    }
    await this.resetter.reset(tiedEnds, term.lasts);
  }

  /** Runs a job to its end, and turns its failure into a problem. */
  private run(job: () => Promise<void>): Promise<void> {
    const running = job()
      .catch((error: unknown) => this.fail(error))
      .finally(() => {
        this.jobs.delete(running);
        this.tidy();
      });
    this.jobs.add(running);
    return running;
  }

  /** An active gateway that has nothing left to reset needs no table. */
  private tidy(): void {
    if (this.term.role === "active" && this.jobs.size === 0 && !this.finishing && this.resetter.isIdle)
      this.resetter.remove().catch((error: unknown) => this.fail(error));
  }

  private fail(error: unknown): void {
    if (!(error instanceof Failure) && errnoOf(error) === 0) throw error;
    const message = `Connections on one gateway's own address may hang when the role moves (${messageOf(error)}).`;
    this.failure = { message, atMs: performance.now() };
    this.parts.onChange();
  }
}
