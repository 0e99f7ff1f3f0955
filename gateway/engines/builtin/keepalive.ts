import type { ChannelStats } from "../../../native/channel/messages.ts";
import { everySecond } from "../../../native/timers/beat.ts";
import { keepaliveSeconds } from "../protocol.ts";

export interface KeepaliveHost {
  ping(): void;
  onTimeout(): void;
}

/**
 * OpenVPN's `ping` and `ping-restart`: pings the peer when nothing was sent for a while, and reports a timeout when
 * nothing was received. It counts timer ticks and not time, so a stall of the daemon causes no timeout.
 */
export class Keepalive {
  readonly stop: () => void;
  private last: Pick<ChannelStats, "receivedBytes" | "sentBytes"> | undefined;
  private idleSeconds = { received: 0, sent: 0 };

  constructor(pingsEachSecond: boolean, host: KeepaliveHost) {
    this.stop = everySecond(() => {
      this.idleSeconds.sent++;
      this.idleSeconds.received++;
      if (this.idleSeconds.sent >= keepaliveSeconds.ping || pingsEachSecond) host.ping();
      if (this.idleSeconds.received >= keepaliveSeconds.restart) host.onTimeout();
    });
  }

  observe(stats: ChannelStats): void {
    if (stats.receivedBytes !== this.last?.receivedBytes) this.idleSeconds.received = 0;
    if (stats.sentBytes !== this.last?.sentBytes) this.idleSeconds.sent = 0;
    this.last = stats;
  }
}
