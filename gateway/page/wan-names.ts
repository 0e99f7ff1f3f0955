import type { WanStatus } from "../status/types.ts";

/** Much of the status knows a WAN by its device. The page calls it by its name everywhere. */
export class WanNames {
  private readonly byDevice = new Map<string, string>();
  private readonly names: Set<string>;

  constructor(wans: readonly WanStatus[]) {
    // A device's IPv4 WAN comes first, and has the plain name.
    for (const { device, name } of wans.toReversed()) this.byDevice.set(device, name);
    this.names = new Set(wans.map(({ name }) => name));
  }

  /** A device that is no WAN keeps its own name. */
  of(device: string): string {
    return this.byDevice.get(device) ?? device;
  }

  /** For a problem's or an event's `object`. */
  ofObject(object: string): string {
    const name = this.byDevice.get(object.replace(/^Interface\//, ""));
    return name === undefined ? object : `WAN ${name}`;
  }

  /** For the daemon's sentences. Commands and keys of the settings need the device, and stay as they are. */
  inText(text: string): string {
    return text.replace(/\b(wan|WAN|on|of|to) ([^\s,:;]*[^\s,:;.])/g, (whole, before: string, word: string) =>
      this.names.has(word) ? whole : `${before} ${this.of(word)}`,
    );
  }
}
