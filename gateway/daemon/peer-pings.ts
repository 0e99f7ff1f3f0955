import { unlessRefused } from "../../native/errors/failure.ts";
import type { Address } from "../../native/net/address.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { EchoSocket } from "../../native/sockets/echo.ts";

/** An address at which a path reaches its peer, and the key of that path's WAN. Only a client knows one. */
export interface DialledPeer {
  address: Address;
  wan: string;
}

export interface PingOrder {
  peers: readonly DialledPeer[];
  /** No path is up on the WAN, and some path is on another. */
  pathsAreElsewhere: boolean;
  /** Forwarded traffic has just been answered by the WAN. */
  hasReplies: boolean;
  isStandby: boolean;
}

/** Since the last review, a peer has answered by this WAN, or by the one that it is compared with. */
export interface Heard {
  here: boolean;
  elsewhere: boolean;
}

type Pinger = Pick<EchoSocket, "send" | "close">;

/** After a known peer has answered by the WAN, and after a ping to a peer that has not answered yet. */
const restMs = { usual: 2000, standby: 10_000 } as const;
/** Replies that come after this many missed pings were not under way when the WAN failed. */
const leastMisses = 3;
/** A peer's name may give ever new addresses. */
const mostKnown = 1024;

/**
 * Pings the site's peers by one WAN. While its paths are down, they are pinged by a working WAN too, which tells a fault
 * of this WAN from one of the peer. Only an address that has answered by this WAN is compared in that way: a healthy
 * WAN may not lead to a peer on a private line, or to one that admits only another WAN's address.
 */
export class PeerPings {
  /** The addresses that have answered by the WAN, from its address `source`. */
  private readonly known = new Set<Address>();
  private source: Address | undefined;
  private heard: Heard = { here: false, elsewhere: false };
  /** Reviews in a row in which a known peer answered only by the other WAN. */
  private misses = 0;
  private readonly dueMs = { known: 0, unknown: 0 };
  private readonly turns = { known: 0, unknown: 0 };
  /** By the binding, as text. */
  private sockets = new Map<string, Pinger>();

  constructor(
    private readonly wan: string,
    private readonly bindingOf: (wan: string) => Binding | undefined,
    private readonly open: (binding: Binding) => Pinger = (binding) => new EchoSocket(binding, 8),
  ) {}

  /** Gives the answers since the last call, and sends the next pings. Call it about twice a second. */
  review(order: PingOrder, nowMs: number): Heard {
    const { heard, dueMs, turns } = this;
    this.heard = { here: false, elsewhere: false };
    this.forgetStale(order, heard);
    const pauseMs = order.isStandby ? restMs.standby : restMs.usual;
    if (heard.here) dueMs.known = nowMs + pauseMs;

    const unknown = order.peers.filter(({ address }) => !this.known.has(address));
    const isComparing = order.pathsAreElsewhere && nowMs >= dueMs.known;
    const known = isComparing ? order.peers.filter(({ address }) => this.known.has(address)) : [];
    const otherWan = known[0]?.wan;
    const [here, elsewhere] = this.socketsOn(otherWan ? [this.wan, otherWan] : unknown.length > 0 ? [this.wan] : []);
    // The peers take turns, as one of them may be out of this WAN's reach.
    if (here && elsewhere) {
      const compared = known.filter(({ wan }) => wan === otherWan);
      this.ping(compared[turns.known++ % compared.length], here, elsewhere);
    }
    if (here && unknown.length > 0 && nowMs >= dueMs.unknown) {
      dueMs.unknown = nowMs + pauseMs;
      this.ping(unknown[turns.unknown++ % unknown.length], here);
    }
    return { here: heard.here, elsewhere: heard.elsewhere && this.known.size > 0 };
  }

  close(): void {
    this.socketsOn([]);
  }

  /** Peers that admitted one address may refuse the next. Those that are silent while traffic passes no longer admit it. */
  private forgetStale({ pathsAreElsewhere, hasReplies }: PingOrder, heard: Heard): void {
    this.misses = heard.here || !pathsAreElsewhere ? 0 : this.misses + Number(heard.elsewhere);
    const source = this.bindingOf(this.wan)?.source?.address;
    if (source === this.source && !(hasReplies && this.misses >= leastMisses) && this.known.size <= mostKnown) return;
    this.source = source;
    this.known.clear();
    this.misses = 0;
  }

  private ping(peer: DialledPeer | undefined, here: Pinger, elsewhere?: Pinger): void {
    if (!peer) return;
    const { address } = peer;
    here.send(address, address, () => {
      if (!this.known.has(address)) this.dueMs.unknown = 0;
      this.known.add(address);
      this.heard.here = true;
    });
    elsewhere?.send(address, address, () => (this.heard.elsewhere = true));
  }

  /** Gives a socket for each of these WANs that can have one, and closes all others. */
  private socketsOn(wans: readonly string[]): (Pinger | undefined)[] {
    const former = this.sockets;
    this.sockets = new Map();
    const sockets = wans.map((wan) => {
      const binding = this.bindingOf(wan);
      const key = JSON.stringify(binding);
      const socket = binding && (former.get(key) ?? unlessRefused(() => this.open(binding)));
      if (socket) this.sockets.set(key, socket);
      return socket;
    });
    for (const [key, socket] of former) if (!this.sockets.has(key)) socket.close();
    return sockets;
  }
}
