import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import type { TunnelFacts } from "../../cnf/ipsec/model.ts";
import { charonRouting, outerMark } from "../../cnf/ipsec/numbers.ts";
import { rankWans } from "../../cnf/routing/policy.ts";
import { distinct } from "../../native/collections/diff.ts";
import { unlessRefused } from "../../native/errors/failure.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { familyOf, parseAddress, type Address } from "../../native/net/address.ts";
import { kernelIpsecDevice } from "../../native/net/device-name.ts";
import { deviceWith } from "../../native/net/network.ts";
import { lookUpRoute } from "../../native/netlink/route-lookup.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { IpsecRunner } from "../ipsec/runner.ts";
import type { TunnelWatch } from "../ipsec/tunnel-watch.ts";
import type { Site } from "../site/site.ts";
import type { Names, WantedName } from "../sources/names.ts";
import { ipsecProblems, ipsecStatus } from "../status/ipsec.ts";
import type { IpsecStatus } from "../status/types.ts";
import type { Duty } from "./ha/duty.ts";
import type { SiteState } from "./site-state.ts";
import type { Steerer } from "./steerer.ts";

export interface IpsecParts {
  state: SiteState;
  steerer: Steerer;
  socket: NetlinkSocket;
  names: Names;
  duty: Duty;
  log: Logger;
  /** `state.ipsecFacts` has changed, which needs a pass. */
  onFacts(): void;
  onStatus(): void;
}

/** The peers' host names. The daemon resolves them, by a WAN that works, and stores their addresses. */
export function ipsecPeerNames({ ipsec }: Site): WantedName[] {
  return ipsec.tunnels.flatMap(({ remote, subject }) =>
    remote === undefined || parseAddress(remote) ? [] : { name: remote, isOutside: true, subject },
  );
}

function factsOf(watch: TunnelWatch): TunnelFacts {
  const { established, tunnel } = watch;
  const agreed = tunnel.children
    .flatMap((child) => watch.installed(child))
    .map((sa) => ({ local: sa.localSelectors, remote: sa.remoteSelectors }));
  return {
    localAddress: established[0]?.localAddress,
    peerAddresses: distinct(established.flatMap(({ peerAddress }) => peerAddress ?? [])).sort(),
    virtualAddresses: distinct(established.flatMap(({ virtualAddresses }) => virtualAddresses)).sort(),
    agreed: distinct(agreed, (one) => JSON.stringify(one)),
  };
}

/** Connects strongSwan to the daemon: gives it the applied site, the role and the WANs' health, and reports back. */
export class SiteIpsec {
  private readonly runner: IpsecRunner;
  /** The site and the role that the runner has. */
  private followed: { site: Site; isStandby: boolean } | undefined;
  /** What the last steering said of each SA's way, and the status that was last published. */
  private ways = "";
  private told = "";

  constructor(private readonly parts: IpsecParts) {
    this.runner = new IpsecRunner({
      underlay: { sourceFor: (peer) => this.sourceFor(peer), isDead: (local) => this.isDead(local) },
      addressesOf: (remote) => [parseAddress(remote) ?? parts.names.found.get(remote) ?? []].flat(),
      onLogLine: (line, tunnel) => parts.log.debug({ tunnel }, `strongSwan: ${line}`),
      onReviewed: () => this.onReviewed(),
    });
  }

  get status(): IpsecStatus | undefined {
    const { state, duty } = this.parts;
    const { network, ipsecFacts } = state;
    const refused = this.followed?.site.ipsec.refused ?? [];
    return ipsecStatus({ runner: this.runner, refused, esp: ipsecFacts.esp, network, isStandby: duty.isStandby });
  }

  get problems(): Problem[] {
    return ipsecProblems(this.status, this.runner.supervisor.failure);
  }

  /** Call this after each round of steering. It only takes note, so steering never waits for strongSwan. */
  onSteered(): void {
    const { state, duty } = this.parts;
    const site = state.applied;
    if (!site) return;
    if (site !== this.followed?.site || duty.isStandby !== this.followed.isStandby) this.follow(site, duty.isStandby);
    else if (this.runner.supervisor.isRunning) this.followWans(site);
  }

  stop(): Promise<void> {
    return this.runner.stop();
  }

  private follow(site: Site, isStandby: boolean): void {
    const { claim, ipsec } = site;
    const { esp } = ipsec.facts;
    this.followed = { site, isStandby };
    const isWanted = ipsec.tunnels.length > 0 && !isStandby && esp !== undefined;
    const settings = { mark: outerMark(claim), routing: charonRouting(claim), device: kernelIpsecDevice };
    const isVerbose = this.parts.log.isLevelEnabled("debug");
    this.runner.follow({ tunnels: ipsec.tunnels, settings: isWanted ? { esp, isVerbose, ...settings } : undefined });
  }

  /** Most rounds of steering are about slices, and need no review. */
  private followWans({ multiWan }: Site): void {
    const health = this.parts.steerer.health(this.parts.state.network);
    const ways = JSON.stringify(multiWan.wans.map(health));
    if (ways !== this.ways) this.runner.review();
    this.ways = ways;
  }

  /** Asks the kernel what charon asks it, so static routes count too. */
  private sourceFor(destination: Address): Address | undefined {
    const { state, socket } = this.parts;
    const mark = outerMark((state.applied ?? state.resolved).claim).value;
    const route = unlessRefused(() => lookUpRoute(socket, state.network, { destination, mark }));
    return route?.type === "unicast" ? route.source : undefined;
  }

  private isDead(local: Address): boolean {
    const { state, steerer } = this.parts;
    const { network } = state;
    const device = deviceWith(network, local)?.name;
    const { multiWan } = state.applied ?? state.resolved;
    const wan = multiWan.wans.find((one) => one.enabled && one.device === device && one.family === familyOf(local));
    if (!wan) return device === undefined;
    // Where no other WAN is left, one whose probes fail stays in use, as the fault may be its targets'.
    const health = steerer.health(network);
    return !health(wan).online && !rankWans(multiWan, wan.family, health).includes(wan);
  }

  private tellFacts(): void {
    const { state } = this.parts;
    const connected = [...this.runner.watches].filter(([, watch]) => watch.isCarrying);
    const facts = { ...state.ipsecFacts, tunnels: new Map(connected.map(([id, watch]) => [id, factsOf(watch)])) };
    if (isDeepStrictEqual(facts, state.ipsecFacts)) return;
    state.ipsecFacts = facts;
    this.parts.onFacts();
  }

  private onReviewed(): void {
    const { names } = this.parts;
    this.tellFacts();
    const tunnels = this.status?.tunnels ?? [];
    // A peer that does not answer may have another address by now.
    names.refreshNow(tunnels.flatMap(({ fault, remote }) => (fault === "no-answer" ? (remote ?? []) : [])));
    const states = tunnels.map(({ object, state, reason, peers, connections }) => [
      object,
      state,
      reason,
      peers,
      connections,
    ]);
    const told = JSON.stringify([states, this.runner.supervisor.failure]);
    if (told !== this.told) this.parts.onStatus();
    this.told = told;
  }
}
