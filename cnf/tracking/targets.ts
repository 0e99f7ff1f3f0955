import { lookup } from "node:dns/promises";
import { parseAddress, type Address, type Family } from "../../native/values/address.ts";

export interface Target {
  /** As it was written. */
  name: string;
  /** Undefined until a host name has been resolved. */
  address?: Address;
}

const refreshMs = 60_000;
const retryMs = 2000;

/** Keeps host names resolved. A name keeps its last address when DNS fails, as the failed WAN may be the cause. */
export class Targets {
  readonly all: Target[];
  private timer: NodeJS.Timeout | undefined;
  private stopped = false;

  constructor(
    names: readonly string[],
    private readonly family: Family,
    former: readonly Target[] = [],
  ) {
    this.all = names.map((name) => ({
      name,
      address: parseAddress(name) ?? former.find((one) => one.name === name)?.address,
    }));
    if (names.some((name) => !parseAddress(name))) void this.refresh();
  }

  /** The names that have been tried and have no address. */
  unresolved: string[] = [];

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
  }

  private async refresh(): Promise<void> {
    for (const target of this.all.filter(({ name }) => !parseAddress(name))) {
      const found = await lookup(target.name, { family: this.family }).catch(() => undefined);
      if (this.stopped) return;
      target.address = parseAddress(found?.address ?? "") ?? target.address;
    }
    this.unresolved = this.all.filter(({ address }) => !address).map(({ name }) => name);
    this.timer = setTimeout(() => void this.refresh(), this.unresolved.length > 0 ? retryMs : refreshMs);
  }
}

export function parseTarget(text: string): string | undefined {
  // A last label of digits is a mistyped address, not a name.
  const isName = text.length <= 253 && /^([\w-]{1,63}\.)*[a-z][a-z\d-]{0,62}\.?$/i.test(text);
  return parseAddress(text) ?? (isName ? text.toLowerCase() : undefined);
}
