// Pairs the sites, and gives new pairs their ports.
import { Failure } from "../../native/errors/failure.ts";
import { maxSites, pairKey, portsOf, type Draft, type DraftSite, type RemovedSite, type SitePair } from "./layout.ts";

/** A server's range grows to this many ports before those of removed sites are given out again. */
const rangePorts = 2 * maxSites;
/**
 * Each further server's range starts this much higher. A site then has another port at each server, and no range needs
 * a gap for that.
 */
const serverStep = 4;
const lastPort = 65_535;

/** By site, the ports that it listens on for other slices. */
export type BusyPorts = ReadonlyMap<string, readonly number[]>;

/**
 * Every two sites that must be paired, as [server, client]. The server is the relay, or else the earlier site, unless
 * only the other has an address. Two sites without an address are not paired.
 */
export function wantedPairs({ sites, relay }: Draft): [server: DraftSite, client: DraftSite][] {
  return sites.flatMap((later, index) =>
    sites.slice(0, index).flatMap((earlier): [DraftSite, DraftSite][] => {
      const order = later.name === relay ? [later, earlier] : [earlier, later];
      const server = order.find(({ addresses }) => addresses.length > 0);
      return server ? [[server, server === earlier ? later : earlier]] : [];
    }),
  );
}

/** The ports that each site listens on, or that each dials. */
class PortsBySite {
  private readonly ports = new Map<string, Set<number>>();

  of(site: string): Set<number> {
    const held = this.ports.get(site) ?? new Set();
    this.ports.set(site, held);
    return held;
  }

  add(site: string, pair: SitePair): void {
    for (const port of portsOf(pair)) this.of(site).add(port);
  }
}

/** Chooses ports so that each server's are one range, from its lowest up. */
class PortChooser {
  private readonly served = new PortsBySite();
  private readonly dialled = new PortsBySite();
  /** Where each server's range starts. */
  private readonly starts = new Map<string, number>();
  /** The removed sites' pairs whose ports are still unused, the longest gone first. */
  reserved: SitePair[];

  constructor(
    private readonly draft: Draft,
    private readonly busy: BusyPorts,
  ) {
    this.reserved = draft.removed.flatMap(({ pairs }) => pairs);
    for (const { server, port } of [...draft.pairs, ...this.reserved])
      this.starts.set(server, Math.min(port, this.starts.get(server) ?? port));
    for (const pair of draft.pairs) this.record(pair);
  }

  pair(server: DraftSite, client: DraftSite): SitePair {
    const pair = { server: server.name, client: client.name, port: this.choose(server, client) };
    this.record(pair);
    this.reserved = this.reserved.filter(
      (former) => former.server !== server.name || (former.port !== pair.port && former.client !== client.name),
    );
    return pair;
  }

  private record(pair: SitePair): void {
    this.served.add(pair.server, pair);
    this.dialled.add(pair.client, pair);
  }

  private choose(server: DraftSite, client: DraftSite): number {
    // Servers behind one address cannot share a port. That includes the server itself.
    const sharing = this.draft.sites.filter(({ addresses }) => addresses.some((one) => server.addresses.includes(one)));
    const taken = [
      ...sharing.map(({ name }) => this.served.of(name)),
      new Set(this.busy.get(server.name)),
      // Upstream's client cannot dial the same port number at two servers.
      this.dialled.of(client.name),
    ];
    const isFree = (port: number): boolean => !taken.some((ports) => ports.has(port) || ports.has(port + 1));
    const former = this.reserved.filter((pair) => pair.server === server.name && isFree(pair.port));
    const own = former.find((pair) => pair.client === client.name);
    if (own) return own.port;

    const start = this.startOf(server, sharing);
    const reserved = new Set(former.flatMap(portsOf));
    let port = start;
    while (!isFree(port) || reserved.has(port) || reserved.has(port + 1)) port += 2;
    if (former[0] && (port >= start + rangePorts || port >= lastPort)) return former[0].port;
    if (port < lastPort) return port;
    throw new Failure(
      `${server.name} has no ports left for ${client.name}: its range starts at ${start}, and each pair takes two. ` +
        "Start the slice from a lower --port.",
    );
  }

  private startOf({ name }: DraftSite, sharing: readonly DraftSite[]): number {
    const beyondSharing = sharing.map((site) => (this.starts.get(site.name) ?? -Infinity) + rangePorts);
    const start =
      this.starts.get(name) ?? Math.max(this.draft.firstPort + serverStep * this.starts.size, ...beyondSharing);
    this.starts.set(name, start);
    return start;
  }
}

/**
 * Returns the pairs that the draft lacks, and what is left of the removed sites' ports. No pair that it has is changed.
 * A site that returns gets its former ports. Throws if a server's ports run out.
 */
export function addPairs(draft: Draft, busy: BusyPorts): { added: SitePair[]; removed: RemovedSite[] } {
  const paired = new Set(draft.pairs.map(({ server, client }) => pairKey(server, client)));
  const chooser = new PortChooser(draft, busy);
  const added = wantedPairs(draft)
    .filter(([server, client]) => !paired.has(pairKey(server.name, client.name)))
    .map(([server, client]) => chooser.pair(server, client));
  const reserved = new Set(chooser.reserved);
  const removed = draft.removed.map((site) => ({ ...site, pairs: site.pairs.filter((pair) => reserved.has(pair)) }));
  return { added, removed };
}
