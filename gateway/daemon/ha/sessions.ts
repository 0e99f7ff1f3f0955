import { reasonOf } from "../../../native/errors/failure.ts";
import { parseAddress, type Address } from "../../../native/net/address.ts";
import type { HaKey } from "../../ha/key-file.ts";
import type { Facts, Message } from "../../ha/messages.ts";
import type { PartnerReport, UdpLink } from "../../ha/model.ts";
import { dialStateLink, StateServer, type StateLink } from "../../ha/state-link.ts";

/** A link on which nothing has arrived for so many of our own seconds is closed. */
const silentSeconds = 5;

/** A state link, with what the gateway at its other end has said of itself. */
export interface Session {
  link: StateLink;
  facts?: Facts;
  silentSeconds: number;
}

export interface SessionsParts {
  instance: number;
  keys(): readonly HaKey[];
  avoidsWans(own: Address, peer: Address): boolean;
  onMessage(session: Session, message: Message): void;
  onConnections(session: Session, bytes: Buffer): void;
  /** One has begun or ended, or has new facts. */
  onChange(): void;
}

/** Keeps a state link to each daemon that the election hears. Of two, the one with the higher instance dials. */
export class Sessions {
  readonly all = new Set<Session>();
  private readonly servers = new Map<string, StateServer>();
  /** By instance. */
  private readonly dials = new Map<number, { attempts: number; mayDial: boolean; isBusy: boolean; failure?: string }>();
  private partners: readonly PartnerReport[] = [];
  private port = 0;
  private isStopped = false;

  constructor(private readonly parts: SessionsParts) {}

  get failures(): string[] {
    return [...this.servers.values()].flatMap(({ failure }) => failure ?? []);
  }

  with(instance: number | undefined): (Session & { facts: Facts }) | undefined {
    const isIt = (one: Session): one is Session & { facts: Facts } => one.facts?.instance === (instance ?? 0);
    return [...this.all].findLast(isIt);
  }

  /** Why there is no link to a partner. */
  whyNone({ instance, addresses }: PartnerReport): string {
    if (addresses.length === 0)
      return `no heartbeat arrives from ha.peer, so the two have no link for state. Check ha.address, ha.peer, and that port ${this.port} is open between them`;
    if (!addresses.some(({ own, peer }) => this.parts.avoidsWans(own, peer)))
      return "the two reach each other only by a WAN, which keys never cross. Give ha.address and ha.peer on another network";
    const { failure } = this.dials.get(instance) ?? {};
    return `the link for state is not up${failure ? ` (${failure})` : ""}. Check that TCP port ${this.port} is open between the two`;
  }

  follow(links: readonly UdpLink[], partners: readonly PartnerReport[]): void {
    const gone = this.partners.filter(({ instance }) => !partners.some((one) => one.instance === instance));
    this.partners = partners;
    this.listen(links);
    // If a link's route goes, it would follow the default route.
    for (const { link } of this.all) if (!this.mayUse(...link.ends)) link.close();
    for (const { instance } of gone) {
      this.with(instance)?.link.close();
      this.dials.delete(instance);
    }
    for (const partner of partners)
      if (partner.instance < this.parts.instance && !this.with(partner.instance)) void this.dial(partner);
  }

  /** Call this once a second. */
  tick(): void {
    for (const server of this.servers.values()) server.retry();
    for (const dial of this.dials.values()) dial.mayDial = true;
    for (const session of this.all)
      if (++session.silentSeconds > silentSeconds) session.link.close();
      else session.link.tell({ type: "alive" });
  }

  stop(): void {
    this.isStopped = true;
    this.listen([]);
    for (const { link } of this.all) link.close();
  }

  private mayUse(ownText: string, peerText: string): boolean {
    const [own, peer] = [parseAddress(ownText), parseAddress(peerText)];
    return own !== undefined && peer !== undefined && this.parts.avoidsWans(own, peer);
  }

  private listen(links: readonly UdpLink[]): void {
    const wanted = new Map(links.map((link) => [`${link.address} ${link.port}`, link]));
    for (const [key, server] of this.servers) {
      if (wanted.has(key)) continue;
      server.close();
      this.servers.delete(key);
    }
    const mayUse = (own: string, peer: string): boolean => this.mayUse(own, peer);
    const parts = { keys: () => this.parts.keys(), mayUse, onLink: (link: StateLink) => this.open(link) };
    for (const [key, { address, port }] of wanted) {
      this.port = port;
      if (!this.servers.has(key)) this.servers.set(key, new StateServer(address, port, parts));
    }
  }

  private async dial({ instance, addresses, keyId }: PartnerReport): Promise<void> {
    const dial = this.dials.get(instance) ?? { attempts: 0, mayDial: true, isBusy: false };
    this.dials.set(instance, dial);
    if (!dial.mayDial || dial.isBusy || [...this.all].some(({ facts }) => !facts)) return;
    const ways = addresses.filter(({ own, peer }) => this.parts.avoidsWans(own, peer));
    const [way, key] = [ways[dial.attempts % ways.length], this.parts.keys().find(({ id }) => id === keyId)];
    if (!way || !key) return;
    Object.assign(dial, { attempts: dial.attempts + 1, mayDial: false, isBusy: true });
    try {
      this.open(await dialStateLink(way.own, way.peer, this.port, key));
      dial.failure = undefined;
    } catch (error) {
      dial.failure = reasonOf(error);
    }
    dial.isBusy = false;
  }

  private open(link: StateLink): void {
    if (this.isStopped) return link.close();
    const session: Session = { link, silentSeconds: 0 };
    this.all.add(session);
    link.listen({
      onMessage: (message) => {
        session.silentSeconds = 0;
        if (message.type !== "facts") return this.parts.onMessage(session, message);
        const former = this.with(message.facts.instance);
        if (former !== session) former?.link.close();
        session.facts = message.facts;
        this.parts.onChange();
      },
      onConnections: (bytes) => {
        session.silentSeconds = 0;
        this.parts.onConnections(session, bytes);
      },
      onClosed: () => {
        this.all.delete(session);
        this.parts.onChange();
      },
    });
    this.parts.onChange();
  }
}
