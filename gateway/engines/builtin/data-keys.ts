import { orders, type DataKey } from "../../../native/channel/messages.ts";

/** The next, the one in use, and one that a packet on its way may still have. */
const mostHeld = 3;
/** Stock OpenVPN goes on sending with the old key for up to a minute. */
const keepOldMs = 90_000;

/** Which of a session's keys the data channel holds, and which it sends with. */
export class DataKeys {
  sendingId: number | undefined;
  /** Oldest first. */
  private held: number[] = [];
  private readonly expiries = new Map<number, NodeJS.Timeout>();

  constructor(private readonly order: (order: Buffer) => void) {}

  get newestId(): number | undefined {
    return this.held.at(-1);
  }

  install(key: DataKey): void {
    this.forgetOldest(this.held.length + 1 - mostHeld);
    this.held.push(key.id);
    this.order(orders.install(key));
    key.material.fill(0);
  }

  useNewest(): void {
    const id = this.newestId;
    if (id === undefined || id === this.sendingId) return;
    this.sendingId = id;
    this.order(orders.sendWith(id));
    for (const old of this.held.slice(0, -1).filter((other) => !this.expiries.has(other)))
      this.expiries.set(
        old,
        setTimeout(() => this.forgetOldest(this.held.indexOf(old) + 1), keepOldMs),
      );
  }

  forgetAll(): void {
    this.forgetOldest(this.held.length);
  }

  private forgetOldest(count: number): void {
    for (const id of this.held.splice(0, Math.max(0, count))) {
      clearTimeout(this.expiries.get(id));
      this.expiries.delete(id);
      this.order(orders.forget(id));
    }
  }
}
