import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem, type Subject } from "../../native/errors/problem.ts";
import type { Address } from "../../native/net/address.ts";
import { lookUp, lookUpByAnyWan, defaultEgress, type Egress } from "../../native/sockets/lookup.ts";
import { isTargetKey } from "../store/health-and-names.ts";
import type { StateFile } from "../store/state-file.ts";

export interface WantedName {
  name: string;
  /** True for a peer's name, and false for that of a Service in this cluster. */
  isOutside: boolean;
  subject: Subject;
}

export type NameMemory = Pick<StateFile<ReadonlyMap<string, Address[]>>, "value" | "save">;

const refreshMs = { inside: 5000, outside: 30_000, failed: 2000 } as const;

interface Entry {
  wanted: WantedName;
  timer?: NodeJS.Timeout;
  askedMs?: number;
  isBusy?: boolean;
  hasFailed?: boolean;
}

/** Throws if the name does not resolve. */
async function resolve(name: string, egress: Egress): Promise<Address[]> {
  const { localAddress, nameservers, isOverBudget } = egress;
  if (!isOverBudget || !localAddress || nameservers.length > 0) return lookUp(name, egress);
  const addresses = await lookUpByAnyWan(name, 4, [localAddress], nameservers);
  if (addresses.length === 0) throw new Error(`${name} has no address`);
  return addresses;
}

/** Keeps host names resolved. The addresses are stored, so a restart does not depend on DNS. */
export class Names {
  private entries = new Map<string, Entry>();
  /** Each name once for each object that uses it. */
  private wanted: readonly WantedName[] = [];

  constructor(
    private readonly file: NameMemory,
    private readonly egress: () => Egress,
    private readonly onChange: () => void,
  ) {}

  get found(): ReadonlyMap<string, Address[]> {
    return this.file.value;
  }

  get problems(): Problem[] {
    return this.wanted.flatMap(({ name, subject }) => {
      const meanwhile = this.found.has(name) ? "Its last addresses stay in use" : "Nothing is sent to it";
      return this.entries.get(name)?.hasFailed
        ? problem("name-unresolved", subject, `${name} does not resolve. ${meanwhile}. Check the name and DNS.`)
        : [];
    });
  }

  /** Sets the names to keep resolved. New ones are looked up at once, and those left out are forgotten. */
  want(names: readonly WantedName[]): void {
    const previous = this.entries;
    this.wanted = distinct(names, ({ name, subject }) => `${name} ${subject.namespace ?? ""} ${subject.object}`);
    // A name that is wanted both ways counts as a Service's: the hub must not decide how that is resolved.
    const insideLast = names.toSorted((one, other) => Number(other.isOutside) - Number(one.isOutside));
    this.entries = new Map(
      insideLast.map((wanted) => [wanted.name, Object.assign(previous.get(wanted.name) ?? {}, { wanted })]),
    );
    for (const [name, { timer }] of previous) if (!this.entries.has(name)) clearTimeout(timer);
    for (const [name, entry] of this.entries) if (!previous.has(name)) void this.refresh(entry);
    this.file.save(new Map([...this.found].filter(([name]) => this.entries.has(name) || isTargetKey(name))));
  }

  /**
   * Looks these names up again now, unless that was just done. Call it when a peer stops answering, as its address may
   * have changed.
   */
  refreshNow(names: readonly string[]): void {
    for (const entry of names.flatMap((name) => this.entries.get(name) ?? []))
      if (performance.now() - (entry.askedMs ?? 0) > refreshMs.failed) void this.refresh(entry);
  }

  stop(): void {
    for (const { timer } of this.entries.values()) clearTimeout(timer);
    this.entries.clear();
  }

  private async refresh(entry: Entry): Promise<void> {
    if (entry.isBusy) return;
    clearTimeout(entry.timer);
    entry.isBusy = true;
    entry.askedMs = performance.now();
    const { name, isOutside } = entry.wanted;
    const answer = await resolve(name, isOutside ? this.egress() : defaultEgress).catch((error: unknown) =>
      // Forget a deleted Service's address: another Service may get it, and must not be exposed in its place.
      !isOutside && (error as NodeJS.ErrnoException).code === "ENOTFOUND" ? [] : undefined,
    );
    entry.isBusy = false;
    if (this.entries.get(name) !== entry) return;
    const before = [this.found.get(name), entry.hasFailed];
    entry.hasFailed = !answer?.length;
    if (answer) {
      const found = new Map(this.found).set(name, answer);
      this.file.save(new Map([...found].filter(([, list]) => list.length > 0)));
    }
    const usualMs = isOutside ? refreshMs.outside : refreshMs.inside;
    entry.timer = setTimeout(() => void this.refresh(entry), entry.hasFailed ? refreshMs.failed : usualMs);
    if (!isDeepStrictEqual(before, [this.found.get(name), entry.hasFailed])) this.onChange();
  }
}
