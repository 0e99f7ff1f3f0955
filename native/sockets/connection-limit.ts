import type { Socket } from "node:net";

/**
 * Bounds a server's connections. Past the limit, the address that has the most loses its oldest. Refusing the new one
 * instead would let idle connections lock out everyone else, the kubelet's probe among them.
 */
export class ConnectionLimit {
  /** Oldest first, each with its remote address. */
  private readonly sockets = new Map<Socket, string>();

  constructor(public most: number) {}

  add(socket: Socket): void {
    this.sockets.set(socket, socket.remoteAddress ?? "");
    socket.once("close", () => this.sockets.delete(socket));
    if (this.sockets.size > this.most) this.closeOne();
  }

  /** The connection no longer counts, and is never closed to make room. */
  exempt(socket: Socket): void {
    this.sockets.delete(socket);
  }

  private closeOne(): void {
    const counts = new Map<string, number>();
    for (const address of this.sockets.values()) counts.set(address, (counts.get(address) ?? 0) + 1);
    const highest = Math.max(...counts.values());
    const [oldest] = [...this.sockets].find(([, address]) => counts.get(address) === highest) ?? [];
    if (!oldest) return;
    this.sockets.delete(oldest);
    oldest.destroy();
  }
}
