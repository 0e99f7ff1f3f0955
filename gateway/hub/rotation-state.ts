// A slice's VpnKeyRotation has an entry for each gateway, which tells how far that gateway is with the newest keys.
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import type { KubeObject } from "../kube/objects.ts";

export type Phase = "READ_IN_PROGRESS" | "SECRET_UPDATED" | "IN_PROGRESS" | "COMPLETE" | "ERROR";

export interface Entry {
  status?: string;
  /** The creation time of the keys that the gateway has, or is changing to. */
  lastUpdatedTimestamp?: string;
}

const keptHistory = 5;

export class RotationState {
  /** The entries that are to be written, and those that are to go. */
  private readonly changes = new Map<string, Entry>();
  private readonly dropped: string[] = [];

  /** `createdAt` is of the newest keys. */
  constructor(
    readonly object: KubeObject,
    private readonly createdAt: string,
  ) {}

  /** A merge patch of the status, if anything is to change. */
  get patch(): object | undefined {
    const ended = [...this.changes].filter(([, { status }]) => status === "COMPLETE" || status === "ERROR");
    // A gateway's first entry is no rotation.
    const history = ended
      .filter(([gateway]) => this.entry(gateway))
      .map(
        ([gateway, entry]) =>
          [gateway, [entry, ...digList(this.object.status, "statusHistory", gateway)].slice(0, keptHistory)] as const,
      );
    const removals = this.dropped.map((gateway) => [gateway, null] as const);
    const past = [...history, ...removals.filter(([gateway]) => dig(this.object.status, "statusHistory", gateway))];
    if (this.changes.size + removals.length === 0) return undefined;
    return {
      currentRotationState: Object.fromEntries([...this.changes, ...removals]),
      statusHistory: past.length > 0 ? Object.fromEntries<unknown>(past) : undefined,
    };
  }

  drop(gateway: string): void {
    this.dropped.push(gateway);
  }

  entry(gateway: string): Entry | undefined {
    const entry = dig(this.object.status, "currentRotationState", gateway);
    return entry === undefined
      ? undefined
      : { status: digText(entry, "status"), lastUpdatedTimestamp: digText(entry, "lastUpdatedTimestamp") };
  }

  /** Whether the gateway's entry speaks of the newest keys. */
  isCurrent(gateway: string): boolean {
    return Date.parse(this.entry(gateway)?.lastUpdatedTimestamp ?? "") === Date.parse(this.createdAt);
  }

  /** The first two phases keep the entry's time: that it is behind is how a worker knows that there is work. */
  set(gateway: string, status: Phase): void {
    const held = this.entry(gateway);
    const isEarly = status === "READ_IN_PROGRESS" || status === "SECRET_UPDATED";
    if (held?.status === status && (isEarly || this.isCurrent(gateway))) return;
    this.changes.set(gateway, { status, lastUpdatedTimestamp: isEarly ? held?.lastUpdatedTimestamp : this.createdAt });
  }
}
