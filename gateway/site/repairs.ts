import type { PlanEntry } from "../../native/converge/comparison.ts";
import type { ObjectKindName } from "../../native/netlink/events.ts";
import { problem, type Problem } from "../../native/values/problem.ts";
import { BackOff } from "../../native/values/back-off.ts";

/** What is undone sooner than this is being fought over. A program that comes less often is answered at once. */
const fightPace = { firstDelayMs: 50, longestDelayMs: 10_000, steadyRunMs: 1000 };
/** An object that stands for this long is no longer contested. */
const peaceMs = 10_000;
const repairsForProblem = 5;
/** After a report that led to no repair, as when another program works on its own queues. */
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

/** The repairs of one kind since there was last peace. Only those of an object that was repaired before add to it. */
interface Contest {
  objects: Set<string>;
  repairs: number;
  repairedMs: number;
  backOff: BackOff;
  waitMs: number;
}

interface Front {
  /** The first report that no pass has looked into, and the one that the running pass does. */
  reportedMs?: number;
  examinedMs?: number;
  calmUntilMs: number;
  contest?: Contest;
}

export interface RepairsHost {
  requestPass(): void;
  onRepaired(message: string): void;
  /** A problem has cleared. */
  onPeace(): void;
}

function kindOf({ kind }: PlanEntry): ObjectKindName {
  return (kind === "set" || kind === "table" ? "chain" : kind) as ObjectKindName;
}

/** All that others add counts as one object, as it may be new each time. */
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
 * so that a fight over a queue does not keep the firewall waiting. A pass for any other reason repairs all kinds.
 */
export class Repairs {
  private readonly fronts = new Map<ObjectKindName, Front>();
  private repaired: PlanEntry[] = [];
  private isPassRunning = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly host: RepairsHost) {}

  get problems(): Problem[] {
    return [...this.fronts]
      .filter(([, { contest }]) => (contest?.repairs ?? 0) >= repairsForProblem)
      .map(([kind]) => {
        const message =
          `Another program keeps changing slicegate's ${plurals[kind]}, and a repair may wait up to ` +
          `${fightPace.longestDelayMs / 1000} s. The repair events name the objects. Stop that program, or have it leave them alone.`;
        return problem("kernel-contested", { object: `Kernel/${kind}` }, message);
      });
  }

  /** How long a pass that is only a second try should wait, lest it keep a fight going. */
  get truceMs(): number {
    const endsMs = [...this.fronts.values()].map(({ contest }) => (contest ? contest.repairedMs + contest.waitMs : 0));
    return Math.max(0, Math.max(...endsMs) - performance.now());
  }

  /** The kernel says that something of this kind may have been touched. */
  report(kind: ObjectKindName): void {
    const front = this.frontOf(kind);
    if (front.reportedMs !== undefined) return;
    front.reportedMs = performance.now();
    this.schedule();
  }

  /** A write has succeeded that put this right. `conclude` tells of it. */
  note(entry: PlanEntry): void {
    this.repaired.push(entry);
  }

  async during(pass: () => Promise<void>): Promise<void> {
    this.isPassRunning = true;
    clearTimeout(this.timer);
    for (const front of this.fronts.values()) [front.examinedMs, front.reportedMs] = [front.reportedMs, undefined];
    await pass();
    this.isPassRunning = false;
    this.conclude();
  }

  /** Steering is part of each pass, and the two make one repair. */
  conclude(): void {
    if (this.isPassRunning) return;
    const [nowMs, entries] = [performance.now(), this.repaired.splice(0)];
    for (const kind of entries.map(kindOf)) this.frontOf(kind);
    for (const [kind, front] of this.fronts) {
      const objects = entries.filter((entry) => kindOf(entry) === kind).map(objectOf);
      if (objects.length > 0) this.escalate(front, objects, nowMs);
      else if (front.examinedMs !== undefined) front.calmUntilMs = nowMs + falseAlarmMs;
      front.examinedMs = undefined;
    }
    if (entries.length > 0) this.host.onRepaired(describe(entries));
    this.schedule();
  }

  /** Call this once the passes have stopped. */
  stop(): void {
    clearTimeout(this.timer);
    this.fronts.clear();
  }

  private frontOf(kind: ObjectKindName): Front {
    const front = this.fronts.get(kind) ?? { calmUntilMs: 0 };
    this.fronts.set(kind, front);
    return front;
  }

  private escalate(front: Front, objects: string[], nowMs: number): void {
    const contest = (front.contest ??= {
      objects: new Set(),
      repairs: 1,
      repairedMs: nowMs,
      backOff: new BackOff(fightPace),
      waitMs: 0,
    });
    const isAgain = objects.some((object) => contest.objects.has(object));
    if (isAgain) contest.repairs++;
    contest.waitMs = isAgain ? contest.backOff.next((front.examinedMs ?? nowMs) - contest.repairedMs) : 0;
    contest.repairedMs = nowMs;
    for (const object of objects) contest.objects.add(object);
  }

  /** OpenVPN's comings and goings change the tunnel devices, and any fight may be their cause. */
  private dueMs(kind: ObjectKindName, { reportedMs, calmUntilMs, contest }: Front, nowMs: number): number {
    if (reportedMs === undefined) return Infinity;
    const truceEndMs = kind === "device" ? nowMs + this.truceMs : contest ? contest.repairedMs + contest.waitMs : 0;
    return Math.max(calmUntilMs, truceEndMs);
  }

  private schedule(): void {
    clearTimeout(this.timer);
    if (this.isPassRunning) return;
    const nowMs = performance.now();
    const peaceDueMs = ({ reportedMs, contest }: Front): number =>
      contest && reportedMs === undefined ? contest.repairedMs + peaceMs : Infinity;
    const settled = [...this.fronts.values()].filter((front) => peaceDueMs(front) <= nowMs);
    for (const front of settled) front.contest = undefined;
    if (settled.length > 0) this.host.onPeace();

    const passDueMs = Math.min(...[...this.fronts].map(([kind, front]) => this.dueMs(kind, front, nowMs)));
    if (passDueMs <= nowMs) return this.host.requestPass();
    const nextMs = Math.min(passDueMs, ...[...this.fronts.values()].map(peaceDueMs));
    if (nextMs < Infinity) this.timer = setTimeout(() => this.schedule(), Math.ceil(nextMs - nowMs));
  }
}
