import { unlessRefused } from "../../native/errors/failure.ts";
import type { Address } from "../../native/net/address.ts";
import { ArpSocket } from "../../native/sockets/arp.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import type { Cancel } from "../../native/sockets/dial.ts";
import { ForwardingEchoSocket } from "../../native/sockets/forwarding-echo.ts";
import { NeighbourSocket } from "../../native/sockets/neighbour-discovery.ts";
import type { Prober } from "./probes.ts";

/** For this many probes after one that the router left unanswered, it is asked in the other ways too. */
const waryProbes = 50;
/** At first it is asked in every way, to learn which ones it answers. */
const learningProbes = 3;
/** A router that has been replaced has another MAC address, so some ARP requests still go to the whole link. */
const probesPerBroadcast = 5;
/** Longer than a router that limits pings to one a second stays silent. */
const ipSilenceMs = 2000;

/** What a link's router has shown. It outlives the prober. */
export interface RouterTraits {
  /** When the first probe was sent since it last answered more than ARP or neighbour discovery. Undefined if none was. */
  awaitedSinceMs: number | undefined;
  /** It has returned a forwarding echo. */
  returnsEchoes: boolean;
}

export function unknownRouter(): RouterTraits {
  return { awaitedSinceMs: -Infinity, returnsEchoes: false };
}

/** Whether it still answers more than ARP or neighbour discovery. The pause between probes is no silence. */
export function answersIp({ awaitedSinceMs }: RouterTraits, nowMs: number): boolean {
  return awaitedSinceMs === undefined || nowMs - awaitedSinceMs < ipSilenceMs;
}

/** Whether the link has Ethernet's addresses, and so ARP. PPP and raw-IP modems have not. */
export function hasNeighbours({ source }: Binding): boolean {
  return source?.mac.length === 12;
}

/**
 * Probes a next hop that nobody chose as a target, and that may limit or ignore the probes. ARP or neighbour discovery
 * is an answer too. A router that is known to return forwarding echoes must do that instead, which shows more.
 */
export class NextHopProber implements Prober {
  private readonly neighbour: ArpSocket | NeighbourSocket;
  /** Open only while it is needed, as its filter sees each packet that the WAN brings. */
  private echo: ForwardingEchoSocket | undefined;
  private isAwaited = false;
  private wariness = learningProbes;
  private sent = 0;
  private cancelEnded: Cancel = () => undefined;

  constructor(
    private readonly usual: Prober,
    private readonly binding: Binding,
    private readonly traits: RouterTraits,
  ) {
    this.neighbour = binding.family === 4 ? new ArpSocket(binding) : new NeighbourSocket(binding);
  }

  send(address: Address, name: string, onAnswer: () => void): Cancel {
    let isOver = false;
    const answer = (): void => {
      if (isOver) return;
      isOver = true;
      onAnswer();
    };
    const serial = ++this.sent;
    if (this.isAwaited) this.wariness = waryProbes;
    this.isAwaited = true;
    this.traits.awaitedSinceMs ??= performance.now();
    const cancel = this.usual.send(address, name, () => {
      if (serial === this.sent) this.isAwaited = false;
      this.traits.awaitedSinceMs = undefined;
      answer();
    });
    if (this.wariness === 0) this.closeEcho();
    const cancelOthers = this.wariness > 0 ? this.askOtherwise(address, answer) : undefined;
    this.wariness = Math.max(0, this.wariness - 1);
    // The first answer ends the probe, but the others still tell what the router does. So they get until the next one ends.
    return () => {
      isOver = true;
      this.cancelEnded();
      this.cancelEnded = () => {
        cancel();
        cancelOthers?.();
      };
    };
  }

  drain(): void {
    for (const socket of [this.usual, this.neighbour, this.echo]) socket?.drain?.();
  }

  close(): void {
    this.cancelEnded();
    this.usual.close?.();
    this.neighbour.close();
    this.closeEcho();
  }

  private askOtherwise(address: Address, answer: () => void): Cancel {
    const { neighbour, traits } = this;
    if (neighbour instanceof NeighbourSocket) return neighbour.send(address, address, answer);
    let cancelEcho: Cancel | undefined;
    const knownMac = neighbour.answeredBy;
    const onReply = (): void => {
      if (!traits.returnsEchoes) answer();
      cancelEcho ??= this.sendEcho(neighbour.answeredBy, answer);
    };
    cancelEcho = this.sendEcho(knownMac, answer);
    const cancelArp = neighbour.send(address, address, onReply, this.sent % probesPerBroadcast ? knownMac : undefined);
    return () => {
      cancelArp();
      cancelEcho?.();
    };
  }

  private sendEcho(mac: Buffer | undefined, answer: () => void): Cancel | undefined {
    const { binding, traits } = this;
    if (!mac || !binding.source) return undefined;
    const own = binding.source.address;
    this.echo ??= unlessRefused(() => new ForwardingEchoSocket(binding, own));
    // With no socket for an echo, ARP must count again.
    if (!this.echo) traits.returnsEchoes = false;
    return this.echo?.send(mac, () => {
      traits.returnsEchoes = true;
      traits.awaitedSinceMs = undefined;
      answer();
    });
  }

  private closeEcho(): void {
    this.echo?.close();
    this.echo = undefined;
  }
}
