import type { PlanEntry } from "../../native/converge/comparison.ts";
import type { ObjectKindName } from "../../native/converge/kernel-watch.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { BackOff } from "../../native/timers/back-off.ts";

/** A repair that is undone within `steadyRunMs` makes the next one wait longer. Rarer changes are repaired at once. */
const conflictBackOff = { firstDelayMs: 50, longestDelayMs: 10_000, steadyRunMs: 1000 };
/** A conflict ends when its kind has needed no repair for this long. */
const conflictEndMs = 10_000;
const repairsForProblem = 5;
/**
 * After a report that needed no repair, the next waits this long. Such reports come when another program changes its
 * own queues.
 */
const falseAlarmMs = 250;
const namedInEvent = 3;

const plurals: Record<ObjectKindName, string> = {
  device: "tunnel devices",
  route: "routes",
  rule: "routing rules",
  chain: "nftables table",
  queue: "queues",
  sysctl: "sysctls",
};

/** A series of repairs to one kind of object. `repairs` grows only when the same object is repaired again. */
interface Conflict {
  objects: Set<string>;
  repairs: number;
  repairedMs: number;
  backOff: BackOff;
  waitMs: number;
}

interface KindState {
  /** The time of the first report that no pass has examined. */
  reportedMs?: number;
  /** The time of the report that the running pass examines. */
  examinedMs?: number;
  ignoreUntilMs: number;
  conflict?: Conflict;
}

export interface RepairsCallbacks {
  requestPass(): void;
  onRepaired(message: string): void;
  /** A problem has cleared. */
  onConflictEnded(): void;
}

function kindOf({ kind }: PlanEntry): ObjectKindName {
  return (kind === "set" || kind === "table" ? "chain" : kind) as ObjectKindName;
}

/** Everything that other programs add counts as one object, because each addition may have a new name. */
function objectOf({ desired }: PlanEntry): string {
  return desired ?? "strays";
}

function describe(entries: readonly PlanEntry[]): string {
  const named = entries
    .slice(0, namedInEvent)
    .map(({ kind, desired, actual = "" }) => (desired ? `put back ${kind} ${desired}` : `removed ${kind} ${actual}`));
  const more = entries.length > named.length ? [`and ${entries.length - named.length} more`] : [];
  return `repaired what was changed from outside: ${[...named, ...more].join("; ")}`;
}

/**
 * Paces the passes that look for damage, and tells what they repaired. Each kind of object has a back-off of its own,
 * so that a conflict over a queue does not delay a repair of the firewall. A pass for any other reason repairs all kinds.
 */
export class Repairs {
  private readonly kinds = new Map<ObjectKindName, KindState>();
  private repaired: PlanEntry[] = [];
  private isPassRunning = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly callbacks: RepairsCallbacks) {}

  get problems(): Problem[] {
    return [...this.kinds]
      .filter(([, { conflict }]) => (conflict?.repairs ?? 0) >= repairsForProblem)
      .map(([kind]) => {
        const message =
          `Another program keeps changing slicegate's ${plurals[kind]}, and a repair may wait up to ` +
          `${conflictBackOff.longestDelayMs / 1000} s. The repair events name the objects. Stop that program, or have it leave them alone.`;
        return problem("kernel-contested", { object: `Kernel/${kind}` }, message);
      });
  }

  /** The longest back-off that is running. The retry of a failed pass waits for it, or it would keep the conflict going. */
  get retryDelayMs(): number {
    const endsMs = [...this.kinds.values()].map(({ conflict }) =>
      conflict ? conflict.repairedMs + conflict.waitMs : 0,
    );
    return Math.max(0, Math.max(...endsMs) - performance.now());
  }

  /** Whether some report waits for a pass. */
  get hasReports(): boolean {
    return [...this.kinds.values()].some(({ reportedMs }) => reportedMs !== undefined);
  }

  /** The kernel says that something of this kind may have been touched. */
  report(kind: ObjectKindName): void {
    const state = this.stateOf(kind);
    if (state.reportedMs !== undefined) return;
    state.reportedMs = performance.now();
    this.schedule();
  }

  /** Records a write that repaired this entry. `conclude` reports it. */
  note(entry: PlanEntry): void {
    this.repaired.push(entry);
  }

  /** Runs a pass, which examines every report that has come so far. */
  async during(pass: () => Promise<void>): Promise<void> {
    this.isPassRunning = true;
    clearTimeout(this.timer);
    for (const state of this.kinds.values()) {
      state.examinedMs = state.reportedMs;
      state.reportedMs = undefined;
    }
    await pass();
    this.isPassRunning = false;
    this.conclude();
  }

  /** Reports the noted repairs as one event. During a pass it does nothing, as the pass's end calls it. */
  conclude(): void {
    if (this.isPassRunning) return;
    const nowMs = performance.now();
    const entries = this.repaired.splice(0);
    for (const kind of entries.map(kindOf)) this.stateOf(kind);
    for (const [kind, state] of this.kinds) {
      const objects = entries.filter((entry) => kindOf(entry) === kind).map(objectOf);
      if (objects.length > 0) this.recordRepair(state, objects, nowMs);
      else if (state.examinedMs !== undefined) state.ignoreUntilMs = nowMs + falseAlarmMs;
      state.examinedMs = undefined;
    }
    if (entries.length > 0) this.callbacks.onRepaired(describe(entries));
    this.schedule();
  }

  /** Call this once the passes have stopped. */
  stop(): void {
    clearTimeout(this.timer);
    this.kinds.clear();
  }

  private stateOf(kind: ObjectKindName): KindState {
    const state = this.kinds.get(kind) ?? { ignoreUntilMs: 0 };
    this.kinds.set(kind, state);
    return state;
  }

  private recordRepair(state: KindState, objects: string[], nowMs: number): void {
    state.conflict ??= {
      objects: new Set(),
      repairs: 1,
      repairedMs: nowMs,
      backOff: new BackOff(conflictBackOff),
      waitMs: 0,
    };
    const { conflict } = state;
    const isAgain = objects.some((object) => conflict.objects.has(object));
    if (isAgain) conflict.repairs++;
    conflict.waitMs = isAgain ? conflict.backOff.next((state.examinedMs ?? nowMs) - conflict.repairedMs) : 0;
    conflict.repairedMs = nowMs;
    for (const object of objects) conflict.objects.add(object);
  }

  /**
   * Returns when a pass must examine this kind. Devices wait for every kind's back-off, because any conflict may
   * restart OpenVPN, which changes them.
   */
  private dueMs(kind: ObjectKindName, { reportedMs, ignoreUntilMs, conflict }: KindState, nowMs: number): number {
    if (reportedMs === undefined) return Infinity;
    const ownEndMs = conflict ? conflict.repairedMs + conflict.waitMs : 0;
    const backOffEndMs = kind === "device" ? nowMs + this.retryDelayMs : ownEndMs;
    return Math.max(ignoreUntilMs, backOffEndMs);
  }

  private schedule(): void {
    clearTimeout(this.timer);
    if (this.isPassRunning) return;
    const nowMs = performance.now();
    const conflictEndsAtMs = ({ reportedMs, conflict }: KindState): number =>
      conflict && reportedMs === undefined ? conflict.repairedMs + conflictEndMs : Infinity;
    const settled = [...this.kinds.values()].filter((state) => conflictEndsAtMs(state) <= nowMs);
    for (const state of settled) state.conflict = undefined;
    if (settled.length > 0) this.callbacks.onConflictEnded();

    const passDueMs = Math.min(...[...this.kinds].map(([kind, state]) => this.dueMs(kind, state, nowMs)));
    if (passDueMs <= nowMs) return this.callbacks.requestPass();
    const nextMs = Math.min(passDueMs, ...[...this.kinds.values()].map(conflictEndsAtMs));
    if (nextMs < Infinity) this.timer = setTimeout(() => this.schedule(), Math.ceil(nextMs - nowMs));
  }
}
