import type { Address, Family } from "../../native/net/address.ts";
import { isTargetKey, targetKey } from "../store/health-and-names.ts";
import type { StateFile } from "../store/state-file.ts";

export interface TargetName {
  name: string;
  family: Family;
}

const refreshMs = 60_000;
const retryMs = 2000;

interface Entry extends TargetName {
  isTried: boolean;
  timer?: NodeJS.Timeout;
}

/**
 * Keeps the names of probe targets resolved, once for all WANs. A name keeps its last address when DNS fails, also
 * across a restart, as a failed WAN may be the cause.
 */
export class TargetNames {
  private entries = new Map<string, Entry>();

  /** `onChange` is called when a name has been tried for the first time, and when it gets its first address. */
  constructor(
    private readonly file: StateFile<ReadonlyMap<string, Address[]>>,
    private readonly lookUp: (target: TargetName) => Promise<Address[]>,
    private readonly onChange: () => void,
  ) {}

  addressOf({ name, family }: TargetName): Address | undefined {
    return this.file.value.get(targetKey(name, family))?.[0];
  }

  isUnresolved(target: TargetName): boolean {
    return this.entries.get(targetKey(target.name, target.family))?.isTried === true && !this.addressOf(target);
  }

  want(targets: readonly TargetName[]): void {
    const previous = this.entries;
    this.entries = new Map(
      targets.map((target) => {
        const key = targetKey(target.name, target.family);
        return [key, previous.get(key) ?? { ...target, isTried: false }];
      }),
    );
    for (const [key, { timer }] of previous) if (!this.entries.has(key)) clearTimeout(timer);
    for (const [key, entry] of this.entries) if (!previous.has(key)) void this.refresh(key, entry);
    const kept = [...this.file.value].filter(([key]) => !isTargetKey(key) || this.entries.has(key));
    if (kept.length < this.file.value.size) this.file.save(new Map(kept));
  }

  stop(): void {
    for (const { timer } of this.entries.values()) clearTimeout(timer);
    this.entries.clear();
  }

  private async refresh(key: string, entry: Entry): Promise<void> {
    const found = await this.lookUp(entry);
    if (this.entries.get(key) !== entry) return;
    const previous = this.addressOf(entry);
    // Keep the address for as long as the name still resolves to it.
    if (found[0] && !(previous && found.includes(previous)))
      this.file.save(new Map(this.file.value).set(key, [found[0]]));
    const hasChanged = !entry.isTried || (!previous && found.length > 0);
    entry.isTried = true;
    entry.timer = setTimeout(() => void this.refresh(key, entry), found.length > 0 ? refreshMs : retryMs);
    if (hasChanged) this.onChange();
  }
}
