import type { NumberedWan } from "../../cnf/model.ts";
import { repliesChainName, requestsChainName, trafficCountsOf } from "../../cnf/routing/plan-traffic.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import type { LinkSources, PathObservation, PathQuestion, WatchedLink } from "../../cnf/tracking/link.ts";
import type { TrafficCounts } from "../../cnf/tracking/traffic.ts";
import { unlessRefused } from "../../native/errors/failure.ts";
import { parseAddress, type Address } from "../../native/net/address.ts";
import type { Network } from "../../native/net/network.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";
import { readRuleCounts } from "../../native/nftables/counters.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { lookUpByAnyWan } from "../../native/sockets/lookup.ts";
import type { PathManager } from "../paths/manager.ts";
import type { Site } from "../site/site.ts";
import type { StateFile } from "../store/state-file.ts";
import { wanBinding } from "./health.ts";
import { PathEvidence } from "./path-evidence.ts";
import { TargetNames, type TargetName } from "./target-names.ts";

export interface WanEvidenceParts {
  paths: PathManager;
  names: StateFile<ReadonlyMap<string, Address[]>>;
  /** A target's name has been tried, or has got an address. */
  onChange: () => void;
}

/** Gives the WANs' trackers what the rest of the site knows: targets' addresses, traffic and paths. */
export class WanEvidence implements LinkSources {
  private held: { site: Site; network: Network } | undefined;
  private wans = new Map<string, NumberedWan>();
  /** Opened at the start, so that it is there when descriptors have run out. */
  private readonly socket = new NetlinkSocket(protocols.netfilter);
  private readonly names: TargetNames;
  private readonly paths: PathEvidence;

  constructor(parts: WanEvidenceParts) {
    this.names = new TargetNames(parts.names, (target) => this.lookUp(target), parts.onChange);
    this.paths = new PathEvidence(parts.paths, (key) => this.bindingOf(key));
  }

  follow(site: Site, network: Network): void {
    const isNew = site !== this.held?.site;
    this.held = { site, network };
    if (!isNew) return;
    this.wans = new Map(site.multiWan.wans.map((wan) => [wanKey(wan), wan]));
    this.paths.keep([...this.wans.keys()]);
    this.names.want(
      site.multiWan.wans.flatMap(({ enabled, family, tracking: { targets } }) =>
        targets.flatMap((name) => (enabled && !parseAddress(name) ? { name, family } : [])),
      ),
    );
  }

  stop(): void {
    this.names.stop();
    this.paths.keep([]);
    this.socket.close();
  }

  addressOf(name: string, { key }: WatchedLink): Address | undefined {
    const wan = this.wans.get(key);
    return wan && this.names.addressOf({ name, family: wan.family });
  }

  isUnresolved(name: string, { key }: WatchedLink): boolean {
    const wan = this.wans.get(key);
    return wan !== undefined && this.names.isUnresolved({ name, family: wan.family });
  }

  traffic({ key }: WatchedLink): TrafficCounts | undefined {
    const wan = this.wans.get(key);
    const table = this.held?.site.claim.nftTable;
    if (!wan || !table) return undefined;
    return unlessRefused(() =>
      trafficCountsOf(
        readRuleCounts(this.socket, table, requestsChainName(wan)),
        readRuleCounts(this.socket, table, repliesChainName(wan)),
      ),
    );
  }

  pathVouches({ key }: WatchedLink, isUrgent: boolean): boolean {
    return this.paths.vouchesFor(key, isUrgent);
  }

  observePaths({ key }: WatchedLink, question: PathQuestion): PathObservation {
    // Paths run over IPv4, and say nothing of a device's other family.
    if (this.wans.get(key)?.family === 4) return this.paths.observe(key, question);
    return { isAnswered: false, pathsAreElsewhere: false, hasLostPath: false, peerAnswersElsewhere: false };
  }

  private bindingOf(key: string): Binding | undefined {
    const wan = this.wans.get(key);
    return wan && this.held && wanBinding(wan, this.held.site, this.held.network);
  }

  private lookUp({ name, family }: TargetName): Promise<Address[]> {
    const wanAddresses = [...this.wans.keys()].flatMap((key) => this.bindingOf(key)?.source?.address ?? []);
    return lookUpByAnyWan(name, family, wanAddresses, this.held?.site.nameservers ?? []);
  }
}
