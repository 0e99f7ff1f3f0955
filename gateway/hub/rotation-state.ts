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

/** Reads one VpnKeyRotation's entries, and collects one round's changes to them into a patch. */
export class RotationState {
  /** The entries that are to be written, and those that are to go. */
  private readonly changes = new Map<string, Entry>();
  private readonly dropped: string[] = [];

  /** `createdAt` is the creation time of the newest keys. */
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

  /** Whether the gateway's entry has the creation time of the newest keys. */
  isCurrent(gateway: string): boolean {
    return Date.parse(this.entry(gateway)?.lastUpdatedTimestamp ?? "") === Date.parse(this.createdAt);
  }

  /**
   * Sets a gateway's phase. The first two phases keep the entry's old time, because an old time is what tells a worker
   * to rotate.
   */
  set(gateway: string, status: Phase): void {
    const current = this.entry(gateway);
    const isEarly = status === "READ_IN_PROGRESS" || status === "SECRET_UPDATED";
    if (current?.status === status && (isEarly || this.isCurrent(gateway))) return;
    this.changes.set(gateway, {
      status,
      lastUpdatedTimestamp: isEarly ? current?.lastUpdatedTimestamp : this.createdAt,
    });
  }
}
