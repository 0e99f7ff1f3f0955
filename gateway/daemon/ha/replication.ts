import { isDeepStrictEqual } from "node:util";
import type { Allocations } from "../../../native/net/allocator.ts";
import manifest from "../../../package.json" with { type: "json" };
import { differenceOfKeys } from "../../credentials/keyring.ts";
import type { ConnectionSync } from "../../ha/connections/sync.ts";
import { isEthernetMac, type Facts, type Message } from "../../ha/messages.ts";
import type { PartnerReport } from "../../ha/model.ts";
import { charonMissingText, findCharon } from "../../ipsec/charon.ts";
import type { Site } from "../../site/site.ts";
import type { Store } from "../../store/store.ts";
import type { SiteState } from "../site-state.ts";
import type { Duty } from "./duty.ts";
import type { Witnesses } from "./networks.ts";
import type { Session, Sessions } from "./sessions.ts";

/** What a standby has got: other numbers, other verdicts on the WANs, or a file of its store. */
export type Adopted = "numbers" | "wans" | Pick<Store["keys"], "text">;

export interface ReplicationParts {
  instance: number;
  state: SiteState;
  store: Store;
  duty: Duty;
  sessions: Sessions;
  connections: ConnectionSync;
  witnesses(): Witnesses;
  onAdopted(what: Adopted): void;
}

/** What a standby has been sent since it subscribed. */
interface Feed {
  subscription: number;
  files: Map<string, string>;
  connections: ReturnType<ConnectionSync["sendTo"]>;
}

/** The numbers without the packet marks that have moved, as those depend on the other programs of one host. */
function sharedNumbers(allocations: Allocations): Allocations {
  return Object.fromEntries(Object.entries(allocations).filter(([pool]) => pool !== "marks"));
}

function hasNumbers(own: Allocations, wanted: Allocations): boolean {
  return Object.entries(own).every(([pool, numbers]) =>
    Object.entries(numbers).every(([key, number]) => (wanted[pool]?.[key] ?? number) === number),
  );
}

function runnableGateways({ gatewayPaths }: Site): string[] {
  return [...gatewayPaths.keys()];
}

function ipsecTunnels({ ipsec }: Site): string[] {
  return ipsec.tunnels.map(({ subject }) => subject.object);
}

/** How a standby's gateways and IPsec tunnels differ from the active one's, in a way that a takeover would show. */
function differenceOfInputs(site: Site, active: Facts, keys: Store["keys"]["value"]): string | undefined {
  const nameOf = (key: string): string => key.split("/").at(-1) ?? key;
  const theirs = new Set(active.gateways);
  const lacking = active.gateways.find((key) => !site.gatewayPaths.has(key));
  if (lacking) return `it lacks the gateway ${nameOf(lacking)}`;
  const extra = runnableGateways(site).find((key) => !theirs.has(key));
  if (extra) return `it has the gateway ${nameOf(extra)}, and the active one does not`;
  const ownTunnels = new Set(ipsecTunnels(site));
  const tunnel = active.ipsecTunnels.find((object) => !ownTunnels.has(object));
  if (tunnel) return `it lacks ${tunnel}`;
  for (const { gatewayKey, pairing } of site.paths) {
    const difference = differenceOfKeys(pairing.profile, keys.get(gatewayKey));
    if (difference) return `its Secret for ${nameOf(gatewayKey)} is ${difference} than the active one's`;
  }
  return undefined;
}

export function sharedAddressTexts({ ha }: Site): string[] {
  return [...(ha?.addresses ?? [])].flatMap(([name, prefixes]) => prefixes.map((prefix) => `${name}=${prefix}`)).sort();
}

/** Gives the active gateway's keys, numbers, stored state and connections to the standby. */
export class Replication {
  /** Why this gateway, as a standby, could not take over with all that the active one has. */
  shortfall: string | undefined = "it has not heard an active gateway";
  private readonly feeds = new Map<Session, Feed>();
  private readonly told = new WeakMap<Session, string>();
  private source: { session: Session; term: number; hasFiles: boolean; unreadable: Set<string> } | undefined;
  private subscriptions = 0;

  constructor(private readonly parts: ReplicationParts) {}

  /** Sends what has changed, and takes in the active gateway's facts. `active` is that gateway, if this is a standby. */
  follow(active: PartnerReport | undefined): void {
    const { sessions, duty } = this.parts;
    // Until it lets go of the addresses, the former active gateway still takes new connections. The other must get
    // those, and its table must not yet replace this one.
    const isLeaving = duty.handover?.borrows === "all";
    this.subscribe(isLeaving ? undefined : active);
    this.shortfall = active ? this.findShortfall(active) : "it has not heard an active gateway";
    for (const [session, feed] of this.feeds) {
      const isWanted = !duty.isStandby && session.facts?.subscription === feed.subscription;
      if (sessions.all.has(session) && (isWanted || isLeaving)) continue;
      this.feeds.delete(session);
      // A new subscription gets a new feed, and two must not write to one link.
      if (!duty.isStandby && session.facts?.subscription) feed.connections.stop();
      // The last connections began while the role was moving.
      else void feed.connections.flush().then(() => feed.connections.stop());
    }
    for (const session of sessions.all) {
      this.tellFacts(session);
      if (!duty.isStandby && session.facts?.subscription) this.feed(session, session.facts.subscription);
    }
  }

  /** Resolves once all that is known now has been written to the link. */
  async flush(session: Session): Promise<void> {
    this.follow(undefined);
    await this.feeds.get(session)?.connections.flush();
  }

  onMessage(session: Session, message: Message): void {
    const { source } = this;
    if (source?.session !== session || !this.parts.duty.isStandby) return;
    if (message.type === "files-sent") source.hasFiles ||= message.subscription === this.subscriptions;
    if (message.type !== "file") return;
    // A later release may have more files.
    const file = this.parts.store.replicated.get(message.name);
    if (!file) return;
    if (!file.adopt(message.text)) return void source.unreadable.add(message.name);
    source.unreadable.delete(message.name);
    this.parts.duty.hasAdoptedKeys ||= file === this.parts.store.keys;
    this.parts.onAdopted(file);
  }

  stop(): void {
    for (const { connections } of this.feeds.values()) connections.stop();
    this.feeds.clear();
  }

  private subscribe(active: PartnerReport | undefined): void {
    const { sessions, state, duty, connections } = this.parts;
    const session = sessions.with(active?.instance);
    const isNew = session !== this.source?.session || (session && active?.term !== this.source?.term);
    if (isNew || connections.isDamaged) {
      if (duty.isStandby) connections.forget();
      this.source = session && active && { session, term: active.term, hasFiles: false, unreadable: new Set() };
      this.subscriptions++;
    }
    // The last numbers stay while the link is down, and until a pass has made them this gateway's own.
    const isTakenIn = !duty.isStandby && hasNumbers(state.resolved.memory.allocations, state.partnerNumbers);
    const numbers = session ? sharedNumbers(session.facts.allocations) : isTakenIn ? {} : state.partnerNumbers;
    if (!isDeepStrictEqual(numbers, state.partnerNumbers)) {
      state.partnerNumbers = numbers;
      if (!hasNumbers(state.resolved.memory.allocations, numbers)) this.parts.onAdopted("numbers");
    }
    if (!session || isDeepStrictEqual(session.facts.failingWans, duty.failingWans)) return;
    duty.failingWans = session.facts.failingWans;
    this.parts.onAdopted("wans");
  }

  private findShortfall(active: PartnerReport): string | undefined {
    const { sessions, state, connections } = this.parts;
    const { source } = this;
    const { applied } = state;
    if (!source?.session.facts) return sessions.whyNone(active);
    const [unreadable] = source.unreadable;
    if (unreadable) return `it cannot read the active gateway's ${unreadable}. Upgrade it`;
    if (!applied) return "it has not applied its inputs";
    const difference = differenceOfInputs(applied, source.session.facts, this.parts.store.keys.value);
    if (difference) return `${difference}. Give both the same resources`;
    if (source.session.facts.ipsecTunnels.length > 0 && !findCharon()) return charonMissingText;
    const isCopied =
      source.hasFiles && connections.isSynced && hasNumbers(applied.memory.allocations, state.partnerNumbers);
    return isCopied ? undefined : "it is still copying the active gateway's state";
  }

  private tellFacts(session: Session): void {
    const { instance, state, store, duty } = this.parts;
    const site = state.applied ?? state.resolved;
    const facts: Facts = {
      instance,
      version: manifest.version,
      gateways: runnableGateways(site),
      ipsecTunnels: ipsecTunnels(site),
      addresses: sharedAddressTexts(site),
      macs: [...site.roles.wans, ...site.roles.lans, ...site.roles.attachments].flatMap((name) => {
        const { mac = "" } = state.network.devices.get(name) ?? {};
        return isEthernetMac(mac) ? [[name, mac] as const] : [];
      }),
      shortfall: duty.isStandby ? this.shortfall : undefined,
      subscription: this.source?.session === session ? this.subscriptions : 0,
      allocations: site.memory.allocations,
      failingWans: [...store.failingWans.value],
      witnesses: [...this.parts.witnesses()],
    };
    const text = JSON.stringify(facts);
    if (text !== this.told.get(session)) session.link.tell({ type: "facts", facts });
    this.told.set(session, text);
  }

  private feed(session: Session, subscription: number): void {
    const { link } = session;
    const former = this.feeds.get(session);
    const files = former?.files ?? new Map<string, string>();
    for (const [name, file] of this.parts.store.replicated) {
      const text = file.text ?? file.emptyText;
      if (text !== files.get(name)) link.tell({ type: "file", name, text });
      files.set(name, text);
    }
    if (former) return;
    link.tell({ type: "files-sent", subscription });
    this.feeds.set(session, { subscription, files, connections: this.parts.connections.sendTo(link) });
  }
}
