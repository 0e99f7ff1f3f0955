import { unlessRefused } from "../../native/errors/failure.ts";
import type { Address } from "../../native/net/address.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { EchoSocket } from "../../native/sockets/echo.ts";

/** An address at which a path reaches its peer, and the key of that path's WAN. Only a client knows one. */
export interface DialledPeer {
  address: Address;
  wan: string;
}

export interface PingInputs {
  peers: readonly DialledPeer[];
  /** No path is up on this WAN, and some path is up on another. */
  pathsAreElsewhere: boolean;
  /** Forwarded traffic has just had replies through this WAN. */
  hasReplies: boolean;
  isStandby: boolean;
}

/**
 * Whether a peer has answered since the last review: through this WAN, and through the one that it is compared with.
 */
export interface PingReplies {
  here: boolean;
  elsewhere: boolean;
}

type Pinger = Pick<EchoSocket, "send" | "close">;

/** The pause after a known peer has answered through this WAN, and after a ping to a peer that has never answered. */
const pausesMs = { usual: 2000, standby: 10_000 } as const;
/** After this many missed pings, replies to forwarded traffic cannot be left over from before the WAN failed. */
const minMisses = 3;
/** Bounds `known`, as a peer's name may keep resolving to new addresses. */
const maxKnown = 1024;

/**
 * Pings the site's peers through one WAN. While its paths are down, the peers are pinged through a working WAN too,
 * which tells a fault of this WAN from a fault of the peer.
 *
 * Only an address that has answered through this WAN before is compared. A healthy WAN may have no route to a peer on a
 * private line, and a peer may accept only another WAN's address.
 */
export class PeerPings {
  /** The addresses that have answered by the WAN, from its address `source`. */
  private readonly known = new Set<Address>();
  private source: Address | undefined;
  private heard: PingReplies = { here: false, elsewhere: false };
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
  review(inputs: PingInputs, nowMs: number): PingReplies {
    const { heard, dueMs, turns } = this;
    this.heard = { here: false, elsewhere: false };
    this.forgetStale(inputs, heard);
    const pauseMs = inputs.isStandby ? pausesMs.standby : pausesMs.usual;
    if (heard.here) dueMs.known = nowMs + pauseMs;

    const unknown = inputs.peers.filter(({ address }) => !this.known.has(address));
    const isComparing = inputs.pathsAreElsewhere && nowMs >= dueMs.known;
    const known = isComparing ? inputs.peers.filter(({ address }) => this.known.has(address)) : [];
    const otherWan = known[0]?.wan;
    const wans = otherWan || unknown.length > 0 ? [this.wan] : [];
    if (otherWan) wans.push(otherWan);
    const [here, elsewhere] = this.socketsOn(wans);
    // The peers take turns, as one of them may be out of this WAN's reach.
    if (here && elsewhere) {
      const compared = known.filter(({ wan }) => wan === otherWan);
      this.ping(compared[turns.known % compared.length], here, elsewhere);
      turns.known++;
    }
    if (here && unknown.length > 0 && nowMs >= dueMs.unknown) {
      dueMs.unknown = nowMs + pauseMs;
      this.ping(unknown[turns.unknown % unknown.length], here);
      turns.unknown++;
    }
    return { here: heard.here, elsewhere: heard.elsewhere && this.known.size > 0 };
  }

  close(): void {
    this.socketsOn([]);
  }

  /**
   * Forgets the known peers when they may no longer accept this WAN: its address has changed, or they stay silent while
   * other traffic gets replies. It also does so when there are too many.
   */
  private forgetStale({ pathsAreElsewhere, hasReplies }: PingInputs, heard: PingReplies): void {
    this.misses = heard.here || !pathsAreElsewhere ? 0 : this.misses + Number(heard.elsewhere);
    const source = this.bindingOf(this.wan)?.source?.address;
    if (source === this.source && !(hasReplies && this.misses >= minMisses) && this.known.size <= maxKnown) return;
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
    elsewhere?.send(address, address, () => {
      this.heard.elsewhere = true;
    });
  }

  /** Gives a socket for each of these WANs that can have one, and closes all others. */
  private socketsOn(wans: readonly string[]): (Pinger | undefined)[] {
    const previous = this.sockets;
    this.sockets = new Map();
    const sockets = wans.map((wan) => {
      const binding = this.bindingOf(wan);
      const key = JSON.stringify(binding);
      const socket = binding && (previous.get(key) ?? unlessRefused(() => this.open(binding)));
      if (socket) this.sockets.set(key, socket);
      return socket;
    });
    for (const [key, socket] of previous) if (!this.sockets.has(key)) socket.close();
    return sockets;
  }
}
