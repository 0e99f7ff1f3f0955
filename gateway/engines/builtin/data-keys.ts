import { commands, type DataKey } from "../../../native/channel/messages.ts";

/** The next key, the current one, and the previous one for packets that are still in flight. */
const maxKeys = 3;
/** How long a replaced key is still accepted. Stock OpenVPN goes on sending with it for up to a minute. */
const keepOldMs = 90_000;

/** Tracks which of a session's keys are installed in the data channel and which it sends with, and expires old ones. */
export class DataKeys {
  sendingId: number | undefined;
  /** Key ids, oldest first. */
  private installed: number[] = [];
  private readonly expiries = new Map<number, NodeJS.Timeout>();

  constructor(private readonly sendCommand: (command: Buffer) => void) {}

  get newestId(): number | undefined {
    return this.installed.at(-1);
  }

  /** Has the data channel accept packets under the key, and wipes our copy of its material. */
  install(key: DataKey): void {
    this.deleteOldest(this.installed.length + 1 - maxKeys);
    this.installed.push(key.id);
    this.sendCommand(commands.installKey(key));
    key.material.fill(0);
  }

  /** Sends with the newest key from now on, and starts the expiry of the older ones. */
  useNewest(): void {
    const id = this.newestId;
    if (id === undefined || id === this.sendingId) return;
    this.sendingId = id;
    this.sendCommand(commands.setSendKey(id));
    for (const old of this.installed.slice(0, -1).filter((other) => !this.expiries.has(other)))
      this.expiries.set(
        old,
        setTimeout(() => this.deleteOldest(this.installed.indexOf(old) + 1), keepOldMs),
      );
  }

  deleteAll(): void {
    this.deleteOldest(this.installed.length);
  }

  private deleteOldest(count: number): void {
    for (const id of this.installed.splice(0, Math.max(0, count))) {
      clearTimeout(this.expiries.get(id));
      this.expiries.delete(id);
      this.sendCommand(commands.deleteKey(id));
    }
  }
}
