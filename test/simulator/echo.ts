import type { ProbeSocket } from "../../gateway/paths/ports.ts";
import type { Daemon } from "./daemon.ts";
import type { Tunnel } from "./tunnel.ts";

const headerBytes = 28;

/** A daemon's raw socket on one tunnel device. The peer's kernel answers a request even while its daemon is stalled. */
export class EchoSocket implements ProbeSocket {
  private readonly unread: (() => void)[] = [];
  private lastRequest: Buffer | undefined;

  constructor(
    private readonly daemon: Daemon,
    private readonly tunnel: Tunnel,
    private readonly onEcho: (request: Buffer | undefined) => void,
  ) {
    daemon.sockets.set(tunnel.port, this);
  }

  send(payload: Buffer, onAnswer: () => void): () => void {
    const { tunnel, daemon } = this;
    const bytes = headerBytes + payload.length;
    let isAwaited = true;
    daemon.site.probesSent[tunnel.port]++;
    tunnel.send(bytes, () => {
      const { peer } = tunnel;
      peer.site.daemon?.sockets.get(tunnel.port)?.hearRequest(payload);
      if (peer.site.world.random.chance(peer.queue.dropShare)) {
        peer.queue.drops++;
        return;
      }
      peer.send(bytes, () => {
        const socket = tunnel.site.daemon?.sockets.get(tunnel.port);
        socket?.receive(() => {
          socket.onEcho(undefined);
          if (isAwaited && socket === this) onAnswer();
        });
      });
    });
    return () => {
      isAwaited = false;
    };
  }

  drain(): void {
    while (this.unread.length > 0) this.unread.shift()();
  }

  close(): void {
    this.unread.length = 0;
    this.daemon.sockets.delete(this.tunnel.port);
  }

  /** Hears the peer's last probe once more, as the last of those that a skipped stretch would have had. */
  repeatLastRequest(): void {
    this.tunnel.counts.received++;
    this.tunnel.counts.sent++;
    this.hearRequest(this.lastRequest);
  }

  private hearRequest(payload: Buffer): void {
    // The probes of an MTU search are all zeros.
    if (payload[0]) this.lastRequest = payload;
    this.receive(() => this.onEcho(payload));
  }

  private receive(deliver: () => void): void {
    this.unread.push(deliver);
    if (this.unread.length === 1) this.daemon.run(() => this.drain());
  }
}
