import type { Tally } from "../../../native/channel/messages.ts";
import { keepaliveSeconds } from "../protocol.ts";

export interface KeepaliveHost {
  ping(): void;
  onSilence(): void;
}

/** Pings a session's peer, and gives it up when nothing comes. It counts its own ticks, so a stall is no silence. */
export class Keepalive {
  private readonly timer: NodeJS.Timeout;
  private last: Pick<Tally, "receivedBytes" | "sentBytes"> | undefined;
  private quietSeconds = { received: 0, sent: 0 };

  constructor(pingsEachSecond: boolean, host: KeepaliveHost) {
    this.timer = setInterval(() => {
      if (++this.quietSeconds.sent >= keepaliveSeconds.ping || pingsEachSecond) host.ping();
      if (++this.quietSeconds.received >= keepaliveSeconds.restart) host.onSilence();
    }, 1000);
  }

  observe(tally: Tally): void {
    if (tally.receivedBytes !== this.last?.receivedBytes) this.quietSeconds.received = 0;
    if (tally.sentBytes !== this.last?.sentBytes) this.quietSeconds.sent = 0;
    this.last = tally;
  }

  stop(): void {
    clearInterval(this.timer);
  }
}
