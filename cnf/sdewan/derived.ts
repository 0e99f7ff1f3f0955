// Joins what CNFServices, CNFLocalServices and CNFHubSites stand for with the users' own CNFNATs and CNFRoutes.
import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";
import { routeKey, type Route } from "../../native/net/routing.ts";
import type { LastGood } from "../../native/parsing/last-good.ts";
import type { Origin } from "../../native/parsing/origin.ts";
import { resourceKey, type Resource } from "../../native/parsing/resource.ts";
import { HostNames, type Derivation, type DerivedStatus, type NatFields, type RouteFields } from "./derivation.ts";
import type { DeviceFinder } from "./devices.ts";
import { hubSiteIndex, readHubSites } from "./hub-sites.ts";
import { specOf, type SdewanReader, type Spec } from "./reader.ts";
import { readLocalServices, readServices, serviceIndex } from "./services.ts";

/** The kinds whose status has fields of its own, and no `state`. */
export const derivingKinds: readonly string[] = ["CNFService", "CNFLocalService", "CNFHubSite"];

/** The kind that upstream's controller makes such an object for, and the suffix that it gives that one's name. */
type Parent = [kind: string, suffix: RegExp];

function parentOfNat({ target, index, src, dest, src_ip, src_dip, dest_ip }: NatFields): Parent | undefined {
  if (src !== undefined || src_ip.length > 0 || dest_ip.length !== 1) return undefined;
  if (target === "SNAT" && index === hubSiteIndex && dest === "#source") return ["CNFHubSite", /snat\d+$/];
  if (target === "DNAT" && index === serviceIndex && src_dip.length === 0) return ["CNFService", /nat$/];
  return target === "DNAT" && index === 0 && src_dip.length === 1 ? ["CNFLocalService", /nat\d+$/] : undefined;
}

function parentOfRoute({ dev, gw }: RouteFields): Parent | undefined {
  return !gw && /^(vti_|#\d)/.test(dev) ? ["CNFHubSite", /route\d+$/] : undefined;
}

export class DerivedResources {
  private readonly names: HostNames;
  private readonly byKey: Map<string, Derivation>;

  constructor(
    private readonly reader: SdewanReader,
    finder: DeviceFinder,
    addresses: ReadonlyMap<string, Address[]>,
    private readonly lastGood: LastGood<Resource[]>,
  ) {
    this.names = new HostNames(addresses, reader);
    const all = [readServices, readLocalServices, readHubSites].flatMap((read) => read(reader, this.names, finder));
    this.byKey = new Map(all.map((one) => [one.spec.resource.key, one]));
  }

  get wantedNames(): HostNames["wanted"] {
    return this.names.wanted;
  }

  /** By the resource's key. A resource that is refused and has no last good version has none. */
  get statuses(): Map<string, DerivedStatus> {
    return new Map(
      [...this.byKey].map(([key, { status }]) => {
        const name = this.names.unresolved.get(key);
        return [key, { ...status, message: name === undefined ? null : `${name} has not resolved.` }];
      }),
    );
  }

  get unreachableRoutes(): (Route & { origin: Origin })[] {
    const routes = [...this.byKey.values()].flatMap(({ spec: { origin }, unreachable }) =>
      unreachable.map((route) => ({ ...route, origin })),
    );
    return distinct(routes, routeKey);
  }

  /** Adds the derived CNFNATs to the written ones, each in its resource's place. */
  joinNats(written: Spec<NatFields>[]): Spec<NatFields>[] {
    return this.join(written, parentOfNat, ({ nats }) => nats);
  }

  joinRoutes(written: Spec<RouteFields>[]): Spec<RouteFields>[] {
    return this.join(written, parentOfRoute, ({ routes }) => routes);
  }

  private join<Fields>(
    written: Spec<Fields>[],
    parentOf: (fields: Fields) => Parent | undefined,
    partsOf: (derivation: Derivation) => Fields[],
  ): Spec<Fields>[] {
    const own = written.filter((spec) => !this.isSuperseded(spec, parentOf(spec.fields)));
    const derived = [...this.byKey.values()].flatMap((one) => partsOf(one).map((fields) => ({ ...one.spec, fields })));
    return derived.length > 0 ? this.reader.sorted([...own, ...derived]) : own;
  }

  /**
   * Whether the old controller made this object from a resource that now has an effect itself. Such an object has no
   * owner reference, so it is known by its name and its shape. It stays in use until that resource first works. From
   * then on it is remembered, or deleting the resource would bring back its old rule.
   */
  private isSuperseded(spec: Spec<unknown>, parent: Parent | undefined): boolean {
    if (!parent?.[1].test(spec.name)) return false;
    const [kind, suffix] = parent;
    const { resource } = spec;
    const name = spec.name.replace(suffix, "");
    const derivation = this.byKey.get(resourceKey({ kind, namespace: resource.namespace, name }));
    const memoryKey = `superseded/${resource.key}`;
    const [former] = this.lastGood.previous.get(memoryKey) ?? [];
    const isSuperseded =
      (derivation !== undefined &&
        derivation.nats.length + derivation.routes.length + derivation.unreachable.length > 0) ||
      (former !== undefined && isDeepStrictEqual(specOf(former), specOf(resource)));
    if (isSuperseded) this.lastGood.kept.set(memoryKey, [resource]);
    const outcome = isSuperseded
      ? "It is not used, as slicegate reads that kind itself. Delete it."
      : "It stays in use until that resource works. Then delete it.";
    if (isSuperseded || derivation)
      this.reader.report(
        "resource-superseded",
        spec,
        [],
        `SDEWAN's controller made it from ${kind}/${name}. ${outcome}`,
      );
    return isSuperseded;
  }
}
