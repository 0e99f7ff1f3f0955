import { problem, type Problem } from "../../native/errors/problem.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import type { Gateway, Path } from "../slices/model.ts";
import { Budget } from "./budget.ts";
import type { Changes } from "./inbox.ts";
import { Outbox } from "./outbox.ts";
import { jsonBytes, type Page, type ReadRequest, type Topic } from "./protocol.ts";
import { Reader, type ReadPage } from "./reader.ts";

/**
 * An announcement costs each of the slice's peers a burst of probes and a call, so changes that come faster than this
 * share one. At a relay each peer's arrival is a change, so with a fixed pause its work would grow with their square.
 */
const announcePauseMs = { least: 250, perPeer: 40 } as const;
/** A reader keeps to its own budget. The server allows more, so that it refuses only one that does not. */
const serverBudgetScale = 2;

export interface ChannelParts {
  /** The topics that this site reads. A peer can give it no others. */
  topics: readonly Topic[];
  readPage: ReadPage;
  /** `revision` has changed for some slice. */
  onAnnounce(): void;
  /** A gateway's records, or `problems`, may have changed. */
  onRead(gateway: Gateway, changes: Changes): void;
}

interface Link {
  gateway: Gateway;
  reader: Reader;
  /** For the peer's calls to this site. */
  budget: Budget;
}

/**
 * The peer channel: keyed records that two slicegates tell each other through their tunnel. Each site's probes announce
 * the revision of its records, and the peer fetches what has changed. So nothing is sent while nothing changes, and the
 * receiver decides what it takes, and how fast.
 */
export class PeerChannel {
  /** By slice. All peers of a slice may read the same records, and no other peer can. */
  private readonly outboxes = new Map<string, Outbox>();
  /** By slice: what the probes say, and when that may change again. */
  private readonly announced = new Map<string, { revision: number; atMs: number; pausedUntilMs: number }>();
  private readonly announcing = new Alarm(() => this.announce());
  /** By gateway key. */
  private links = new Map<string, Link>();

  constructor(private readonly parts: ChannelParts) {}

  get problems(): Problem[] {
    return [...this.links.values()].flatMap(({ gateway: { subject, peer = "the peer" }, reader }) => {
      const { failure, inbox } = reader;
      const refused = inbox.refusedTopics.join(", ");
      const messages = [
        failure &&
          `What ${peer} tells on the peer channel cannot be read, so it may be out of date here: ${failure}. See that site's problems, and that no firewall drops TCP port 5000 in the tunnel.`,
        refused &&
          `Some of what ${peer} tells under ${refused} is invalid or over the limits, and is not used. Check that site's version and settings.`,
      ];
      return messages.flatMap((message) => (message ? problem("peer-channel-failed", subject, message) : []));
    });
  }

  /** Offers a record to the slice's peers, or withdraws it. The caller keeps it within the channel's limits. */
  tell<Value>(slice: string, topic: Topic<Value>, key: string, value: Value | undefined): void {
    const outbox = this.outboxOf(slice);
    outbox.set(topic.name, key, value);
    if (outbox.revision !== this.revision(slice)) this.announcing.ringBy(this.announced.get(slice)?.pausedUntilMs ?? 0);
  }

  /** Announces what has been told to the slice after the least pause, however many peers it has. */
  hurry(slice: string): void {
    const announced = this.announced.get(slice);
    if (!announced) return;
    announced.pausedUntilMs = announced.atMs + announcePauseMs.least;
    this.announcing.ringBy(announced.pausedUntilMs);
  }

  /** Returns the records of a topic that the gateway's peer has told. They stay while the gateway is down. */
  heard<Value>(gatewayKey: string, topic: Topic<Value>): ReadonlyMap<string, Value> {
    return this.links.get(gatewayKey)?.reader.inbox.records(topic) ?? new Map();
  }

  /** Returns since when those records may be out of date, by `performance.now()`. Undefined while they are not. */
  behindSinceMs(gatewayKey: string): number | undefined {
    return this.links.get(gatewayKey)?.reader.behindSinceMs;
  }

  /** Returns what the probes of the slice's gateways announce. */
  revision(slice: string): number {
    return this.announced.get(slice)?.revision ?? 0;
  }

  /** Takes in the site's gateways. One that stops running, or now has another peer or slice, loses its records. */
  follow(gateways: readonly Gateway[]): void {
    const former = this.links;
    this.links = new Map();
    for (const gateway of gateways.filter(({ readiness }) => readiness.state === "ready")) {
      const kept = former.get(gateway.key);
      const isSame = kept?.gateway.slice === gateway.slice && kept.gateway.peer === gateway.peer;
      const link = isSame ? kept : this.newLink(gateway);
      link.gateway = gateway;
      this.links.set(gateway.key, link);
    }
    for (const [key, link] of former) {
      if (this.links.get(key) === link) continue;
      void link.reader.stop();
      this.parts.onRead(link.gateway, link.reader.inbox.clear());
    }
  }

  /** Forgets all that the peers have told, so that it is read afresh. */
  forget(): void {
    const gateways = [...this.links.values()].map(({ gateway }) => gateway);
    this.follow([]);
    this.follow(gateways);
  }

  /** Takes in a gateway's working path, if it has one, and what its peer announces, if that has a channel. */
  observe(gatewayKey: string, path: Path | undefined, announced: string | undefined): void {
    this.links.get(gatewayKey)?.reader.follow(path, announced);
  }

  /** Answers a call that has come through the path. Returns undefined if the peer has used up its budget. */
  answer({ gatewayKey, slice }: Path, request: ReadRequest): Page | undefined {
    const budget = this.links.get(gatewayKey)?.budget;
    if (!budget || budget.waitMs(performance.now()) > 0) return undefined;
    const page = this.outboxOf(slice.name).read(request);
    budget.spend(jsonBytes(page), performance.now());
    return page;
  }

  async stop(): Promise<void> {
    this.announcing.stop();
    await Promise.all([...this.links.values()].map(({ reader }) => reader.stop()));
  }

  private outboxOf(slice: string): Outbox {
    const outbox = this.outboxes.get(slice) ?? new Outbox();
    this.outboxes.set(slice, outbox);
    return outbox;
  }

  private newLink(gateway: Gateway): Link {
    const { topics, readPage } = this.parts;
    const reader = new Reader(topics, readPage, (changes) => this.parts.onRead(link.gateway, changes));
    const link: Link = { gateway, reader, budget: new Budget(serverBudgetScale) };
    return link;
  }

  private announce(): void {
    const nowMs = performance.now();
    let hasChanged = false;
    for (const [slice, { revision }] of this.outboxes) {
      if (revision === this.revision(slice)) continue;
      const pausedUntilMs = this.announced.get(slice)?.pausedUntilMs ?? 0;
      if (nowMs < pausedUntilMs) {
        this.announcing.ringBy(pausedUntilMs);
        continue;
      }
      this.announced.set(slice, { revision, atMs: nowMs, pausedUntilMs: nowMs + this.pauseMs(slice) });
      hasChanged = true;
    }
    if (hasChanged) this.parts.onAnnounce();
  }

  private pauseMs(slice: string): number {
    const peers = [...this.links.values()].filter(({ gateway }) => gateway.slice === slice);
    return Math.max(announcePauseMs.least, announcePauseMs.perPeer * peers.length);
  }
}
