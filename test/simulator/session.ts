import type { Flow } from "./internet.ts";
import type { Tunnel } from "./tunnel.ts";
import type { Wan } from "./wan.ts";
import type { World } from "./world.ts";

/** IPv4, UDP and OpenVPN. */
export const overheadBytes = 52;
const retransmitMs = { least: 200, most: 120_000 };

interface Segment {
  bytes: number;
  onArrival: () => void;
}

/** One direction of a session. Over TCP a lost packet is sent again, and all later ones wait for it. */
class Direction implements Flow {
  last: Flow["last"];
  readonly segments = { sent: 0, lost: 0 };
  private readonly waiting: Segment[] = [];

  constructor(
    readonly port: number,
    private readonly session: Session,
    private readonly isFromClient: boolean,
  ) {}

  /** Over TCP, a lost packet is holding up the others. */
  get isBlocked(): boolean {
    return this.waiting.length > 0;
  }

  send(bytes: number, onArrival: () => void): void {
    if (!this.session.isTcp) this.transmit(bytes, onArrival);
    else if (this.waiting.length < 1000 && this.waiting.push({ bytes, onArrival }) === 1) this.flush(0);
  }

  private transmit(bytes: number, onArrival: () => void): boolean {
    const { world, clientWan, serverWan, sourceWan } = this.session;
    if (this.isFromClient) return world.internet.send(this, sourceWan, serverWan, bytes + overheadBytes, onArrival);
    return world.internet.send(this, serverWan, clientWan, bytes + overheadBytes, onArrival);
  }

  private flush(waitedMs: number): void {
    const { session, segments, waiting } = this;
    for (let lastWaitMs = waitedMs; waiting.length > 0; lastWaitMs = 0) {
      segments.sent++;
      if (this.transmit(waiting[0].bytes, waiting[0].onArrival)) {
        waiting.shift();
        continue;
      }
      segments.lost++;
      // Later packets show a stray loss within a round trip. A second loss in a row waits for the timer.
      const waitMs = lastWaitMs === 0 ? session.roundTripMs : Math.max(retransmitMs.least, 2 * lastWaitMs);
      if (session.isInUse) session.world.scheduler.after(Math.min(retransmitMs.most, waitMs), () => this.flush(waitMs));
      return;
    }
  }
}

/** One connection of a client to a server, from its first packet on. */
export class Session {
  readonly up: Direction;
  readonly down: Direction;
  readonly isTcp: boolean;
  /** Where the server sends to: the client's WAN that it last heard from. */
  clientWan: Wan | undefined;
  /** Which start of the server's process knows this session. */
  serverRun: number | undefined;

  constructor(
    readonly world: World,
    readonly client: Tunnel,
    readonly serverWan: Wan | undefined,
  ) {
    this.up = new Direction(client.port, this, true);
    this.down = new Direction(client.port, this, false);
    this.isTcp = world.protocol === "tcp";
    this.clientWan = client.steeredWan;
  }

  /** A UDP socket follows its routing rule. A TCP connection keeps its address. */
  get sourceWan(): Wan | undefined {
    return this.isTcp ? this.clientWan : this.client.steeredWan;
  }

  get roundTripMs(): number {
    return 2 * ((this.clientWan?.delayMs ?? 1) + (this.serverWan?.delayMs ?? 1));
  }

  get isInUse(): boolean {
    return this.client.session === this || this.client.peer.session === this;
  }
}
