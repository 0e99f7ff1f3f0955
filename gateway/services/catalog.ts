import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem, type ProblemCode } from "../../native/errors/problem.ts";
import type { Address } from "../../native/net/address.ts";
import { importPorts } from "../slices/translation.ts";
import { nearestFirst } from "./choose.ts";
import { deriveServices, portKinds, type PortKind } from "./derive.ts";
import { Leases, type Pool } from "./leases.ts";
import { mergeOffers } from "./merge.ts";
import {
  distancesMs,
  parseServiceId,
  type LocalExport,
  type Placement,
  type Service,
  type SiteOffer,
} from "./model.ts";
import { leaseNames, placeExport, translatedProtocol } from "./place.ts";
import { isWithin, rangeOf, toAddress, toNumber, type Range } from "./ranges.ts";
import type { Scope } from "./scope.ts";
import { isAliasAllowed, vetOffer } from "./vetting.ts";

/** The leases of an earlier run: the addresses by slice, and the pod's ports. */
export interface StoredLeases {
  addresses: ReadonlyMap<string, Record<string, number>>;
  ports: Record<string, number>;
}

/** All that is known of one name. */
export interface NameInputs {
  /** Undefined if its slice has gone. */
  scope: Scope | undefined;
  /** From a ServiceExport. */
  exported: LocalExport | undefined;
  remote: readonly SiteOffer[];
}

type Report = (code: ProblemCode, message: string) => void;

const noPool: Pool = { ranges: [], isTaken: () => true };
const portRanges: Record<PortKind, Range> = {
  service: [importPorts.first, importPorts.firstForPods - 1],
  pod: [importPorts.firstForPods, importPorts.last],
};

/** Leaves out the backends that no export may lead to. An address in this site's part is the app's own in the slice. */
function withAllowedBackends(exported: LocalExport, { localSubnet, forbidden, addresses }: Scope): LocalExport {
  const local = localSubnet ? [rangeOf(localSubnet)] : [];
  const isApps = (address: Address): boolean =>
    isWithin(local, toNumber(address)) && !isWithin(addresses.taken, toNumber(address));
  const backends = exported.backends.flatMap((backend) => {
    if (isApps(backend.address)) return { ...backend, sliceAddress: backend.address };
    if (isWithin(forbidden, toNumber(backend.address))) return [];
    return !backend.sliceAddress || isApps(backend.sliceAddress) ? backend : { ...backend, sliceAddress: undefined };
  });
  return { ...exported, backends };
}

/** The services of all slices. It works out one name at a time, and does no I/O. */
export class Catalog {
  /** By id. */
  readonly services = new Map<string, Service>();
  readonly problems = new Map<string, Problem[]>();
  /** By SLICE/ALIAS, the ids of the services that ask for it. The first to ask has it. */
  private readonly aliases = new Map<string, Set<string>>();
  /** By SLICE/NAMESPACE, the ids of its services. */
  private readonly namespaces = new Map<string, Set<string>>();
  private addresses = new Map<string, Leases>();
  private ports = new Leases({}, 0);
  /** The addresses that a neighbour has shown to be its own, by slice. */
  private readonly inUse = new Map<string, Set<number>>();
  /** What each placement was made from, so that a change at another site does not make it again. */
  private placedFrom = new WeakMap<Placement, [LocalExport, Scope]>();

  constructor(stored: StoredLeases, nowMs: number) {
    this.adopt(stored, nowMs);
  }

  /** Changes whenever `storedLeases` may have. */
  get leaseRevision(): number {
    return [this.ports, ...this.addresses.values()].reduce((sum, { revision }) => sum + revision, 0);
  }

  storedLeases(nowMs: number): StoredLeases {
    const addresses = [...this.addresses].map(([slice, leases]) => [slice, leases.stored(nowMs)] as const);
    return {
      addresses: new Map(addresses.filter(([, held]) => Object.keys(held).length > 0)),
      ports: this.ports.stored(nowMs),
    };
  }

  /** Replaces all leases by those of another run. All names must then be worked out anew. */
  adopt({ addresses, ports }: StoredLeases, nowMs: number): void {
    this.addresses = new Map([...addresses].map(([slice, stored]) => [slice, new Leases(stored, nowMs)]));
    this.ports = new Leases(ports, nowMs);
    this.inUse.clear();
    this.placedFrom = new WeakMap();
  }

  byAlias(slice: string, alias: string): Service | undefined {
    const [first = ""] = this.aliases.get(`${slice}/${alias}`) ?? [];
    return this.services.get(first);
  }

  /** The ids of the services in one of a slice's namespaces. */
  idsIn(slice: string, namespace: string): ReadonlySet<string> {
    return this.namespaces.get(`${slice}/${namespace}`) ?? new Set();
  }

  /** Never hands this address out again. The slice's names must then be worked out anew. */
  avoid(slice: string, address: Address): void {
    this.inUse.set(slice, (this.inUse.get(slice) ?? new Set<number>()).add(toNumber(address)));
    this.placedFrom = new WeakMap();
  }

  /** Holds the address that peers see on calls to imports, or releases it if there is no scope. */
  holdSource(slice: string, scope: Scope | undefined, nowMs: number): Address | undefined {
    return this.holdAddresses(slice, "imports", scope ? ["source"] : [], scope, nowMs).get("source");
  }

  /** Works out one name again. Returns its service, or undefined if no site offers it. */
  update(id: string, inputs: NameInputs, nowMs: number): Service | undefined {
    const { slice, namespace, name } = parseServiceId(id);
    const problems: Problem[] = [];
    const report: Report = (code, message) =>
      problems.push(problem(code, { object: `Service/${name}`, namespace }, message));
    const service = this.resolve(id, inputs, nowMs, report);
    if (!service?.placement) this.holdAddresses(slice, id, [], undefined, nowMs);
    if (!service?.isImported) for (const kind of portKinds) this.ports.hold(`${id} ${kind}`, [], noPool, nowMs);

    const aliases = service?.aliases ?? [];
    for (const alias of this.services.get(id)?.aliases ?? [])
      if (!aliases.includes(alias)) index(this.aliases, `${slice}/${alias}`, id, false);
    for (const alias of aliases) index(this.aliases, `${slice}/${alias}`, id, true);
    index(this.namespaces, `${slice}/${namespace}`, id, service !== undefined);
    if (service) this.services.set(id, service);
    else this.services.delete(id);
    for (const alias of aliases) {
      const holder = this.byAlias(slice, alias);
      if (holder && holder !== service)
        report(
          "alias-refused",
          `Its alias ${alias} is already that of ${holder.name}.${holder.namespace}. Remove one of the two.`,
        );
    }
    if (problems.length > 0) this.problems.set(id, problems);
    else this.problems.delete(id);
    return service;
  }

  private resolve(
    id: string,
    { scope, exported, remote }: NameInputs,
    nowMs: number,
    report: Report,
  ): Service | undefined {
    if (!scope) return undefined;
    const { slice, namespace, name, key } = parseServiceId(id);
    const isMember = scope.namespaces?.includes(namespace) ?? false;
    const [named, fromCluster] = [scope.named.get(key), isMember && exported?.slice === slice ? exported : undefined];
    if (named && fromCluster)
      report(
        "export-refused",
        `slices.${slice}.expose has this name too, so its ServiceExport has no effect. Remove one.`,
      );
    const local = named ?? fromCluster;
    const placement = local && scope.hasSets ? this.place(id, local, scope, nowMs, report) : undefined;
    const sites = (isMember || !scope.namespaces ? remote : []).map((from): SiteOffer => {
      const { offer, refused } = vetOffer(scope, from.site, from.offer);
      if (refused)
        report(
          "import-refused",
          `${from.site} exports it at ${refused}, which is not known here as that site's part of slice ${slice}, and is not used. Correct the export, or add a gateway or a relay to that site.`,
        );
      return { ...from, offer };
    });
    if (placement)
      sites.push({ site: scope.site, offer: placement.offer, distanceMs: distancesMs.local, source: "local" });
    if (sites.length === 0) return undefined;
    sites.sort(nearestFirst);

    const merged = mergeOffers(sites);
    if (placement && merged.conflicts.length > 0)
      report(
        "export-conflict",
        `The sites that export it disagree (${merged.conflicts.join(", ")}), and that of ${merged.winner} wins as the oldest. Make them the same.`,
      );
    const asked = distinct(sites.flatMap(({ offer }) => offer.aliases ?? []));
    const refused = asked.find((alias) => !isAliasAllowed(scope, alias));
    if (refused)
      report(
        "alias-refused",
        `Its alias ${refused} is not answered. List it under slices.${slice}.aliases, unless it is in slice.local, clusterset.local or cluster.local, or remove it from the export.`,
      );
    const service = {
      slice,
      namespace,
      name,
      sites,
      placement,
      isSpread:
        // A peer cannot draw this site's callers away from its own export.
        (placement ? placement.offer.spread === true : sites.some(({ offer }) => offer.spread)) ||
        scope.spread.some((one) => ["*", `${name}.${namespace}`].includes(one)),
      aliases: asked.filter((alias) => isAliasAllowed(scope, alias)),
      isImported: isMember && scope.hasSets && scope.podAddress !== undefined,
      ...merged,
    };
    return Object.assign(service, { derived: this.derive(id, service, scope, nowMs, report) });
  }

  private place(id: string, exported: LocalExport, scope: Scope, nowMs: number, report: Report): Placement {
    const former = this.services.get(id)?.placement;
    const [formerExport, formerScope] = (former && this.placedFrom.get(former)) ?? [];
    let placement = formerExport === exported && formerScope === scope && !former?.lacksAddress ? former : undefined;
    if (!placement) {
      // The settings' own targets were checked with the rest of the site.
      const allowed = scope.named.get(parseServiceId(id).key) ? exported : withAllowedBackends(exported, scope);
      placement = placeExport(allowed, this.holdAddresses(scope.slice, id, leaseNames(allowed), scope, nowMs));
      this.placedFrom.set(placement, [exported, scope]);
    }
    if (placement.lacksAddress)
      report(
        "export-refused",
        `No address of slice ${scope.slice} is free for it, or for some of its pods. Give slices.${scope.slice}.serviceAddresses a larger subnet that no host or share uses. A host on a shared LAN needs no address if it is exposed on its own port.`,
      );
    if (placement.leased.length > 0 && !exported.ports.every(translatedProtocol))
      report(
        "export-refused",
        "Its SCTP ports are not translated. Remove them, or give its pods addresses in the slice.",
      );
    return placement;
  }

  private derive(
    id: string,
    service: Omit<Service, "derived">,
    scope: Scope,
    nowMs: number,
    report: Report,
  ): Service["derived"] {
    if (!service.isImported || !scope.podAddress) return [];
    const isTaken = (port: number): boolean => scope.takenPorts.includes(port);
    if (service.ports.length === 0 && service.sites.some(({ source }) => source !== "local"))
      report(
        "import-refused",
        "It has no port, so pods on the cluster network cannot call it. List its ports in the exported Service.",
      );
    return deriveServices(service, scope.podAddress, (names, kind) => {
      const held = this.ports.hold(`${id} ${kind}`, names, { ranges: [portRanges[kind]], isTaken }, nowMs);
      if (held.size < names.length)
        report(
          "limit-exceeded",
          `The ports from ${portRanges[kind].join(" to ")} of this pod are all in use by imports, so pods cannot call some of its ${kind === "pod" ? "pods by their own names" : "ports"}. Share the slices among several pods with onlySlices.`,
        );
      return held;
    });
  }

  private holdAddresses(
    slice: string,
    owner: string,
    names: string[],
    scope: Scope | undefined,
    nowMs: number,
  ): Map<string, Address> {
    const leases = this.addresses.get(slice) ?? new Leases({}, nowMs);
    if (names.length > 0) this.addresses.set(slice, leases);
    // Some hosts take an address that ends in 0 or 255 for a broadcast.
    const isTaken = (value: number): boolean =>
      [0, 255].includes(value % 256) ||
      isWithin(scope?.addresses.taken ?? [], value) ||
      (this.inUse.get(slice)?.has(value) ?? false);
    const held = leases.hold(owner, names, { ranges: scope?.addresses.ranges ?? [], isTaken }, nowMs);
    return new Map([...held].map(([name, value]) => [name, toAddress(value)]));
  }
}

function index(groups: Map<string, Set<string>>, group: string, id: string, isIn: boolean): void {
  const ids = groups.get(group) ?? new Set();
  if (isIn) ids.add(id);
  else ids.delete(id);
  if (ids.size > 0) groups.set(group, ids);
  else groups.delete(group);
}
