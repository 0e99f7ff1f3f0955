import type * as z from "zod";
import { distinct } from "../../native/collections/diff.ts";
import { contains, everything, familyOf, lengthOf, prefixFrom, type Prefix } from "../../native/net/address.ts";
import { rulePriority, type Claim } from "../../native/net/claim.ts";
import { isNeighbour, type Network } from "../../native/net/network.ts";
import { mainTable, routeKey, routeMetrics, type Route, type Rule } from "../../native/net/routing.ts";
import { salvage } from "../../native/parsing/decode.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Origin } from "../../native/parsing/origin.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { absentDevice } from "../ipsec/devices.ts";
import { isWide } from "../ipsec/selectors.ts";
import type { DerivedResources } from "./derived.ts";
import type { DeviceFinder } from "./devices.ts";
import { specOf, specsOf, type SdewanReader } from "./reader.ts";
import * as schemas from "./schemas.ts";

const routeSpecs = specsOf(["CNFRoute"], schemas.route);
const routeRuleSpecs = specsOf(["CNFRouteRule"], schemas.routeRule);

/** mwan3's own rules end here, so a user's rule with a higher number comes after the policies. */
const lastMwan3Priority = 3000;
const mainRulePriority = 32766;

/** From CNFRoutes, CNFRouteRules, CNFHubSites and SdewanApplications. */
export interface UsersRouting {
  routes: (Route & { origin: Origin })[];
  rules: (Rule & { origin: Origin })[];
}

type RouteFields = z.infer<typeof schemas.route>;

function isByLostWan({ dst, gw, dev }: RouteFields, finder: DeviceFinder): boolean {
  return dev.startsWith("#") && isWide(dst) && !finder.lookUp(dev) && !finder.mayLeadInternetIntoIpsec(gw);
}

/**
 * A refused CNFRoute into an IPsec tunnel closes its destination. While a `former` version runs, it closes nothing that
 * stands for the Internet, and nothing that that version carries.
 */
function closedRouteOf(
  resource: Resource,
  former: RouteFields | undefined,
  finder: DeviceFinder,
): UsersRouting["routes"] {
  const { origin } = resource;
  const fields = salvage(schemas.route, specOf(resource), origin);
  if (!fields || !finder.mayBeIpsec(fields.dev) || isByLostWan(fields, finder)) return [];
  if (former && (isWide(fields.dst) || contains(former.dst, fields.dst))) return [];
  const table = fields.table === "cnf" ? schemas.cnfTable : mainTable;
  return [
    { origin, table, destination: fields.dst, metric: routeMetrics.users, type: "unicast", device: absentDevice },
  ];
}

export function readRoutes(
  reader: SdewanReader,
  finder: DeviceFinder,
  derived: DerivedResources,
  network: Network,
): UsersRouting["routes"] {
  const routes = new Map<string, UsersRouting["routes"][number]>();
  const closed: UsersRouting["routes"] = [];
  const written = reader.read(
    routeSpecs,
    (bad, former) => {
      closed.push(...closedRouteOf(bad, former, finder));
      return former;
    },
    // An edit that leads into a tunnel must close its destination, also before the tunnel is there.
    ({ dev }, origin) => (finder.mayBeIpsec(dev) ? [] : finder.faultsOf(dev, origin, ["dev"])),
  );
  for (const spec of derived.joinRoutes(written)) {
    const { dst, gw: via, dev, table } = spec.fields;
    const device = finder.find(dev, spec, ["dev"]) ?? (finder.mayBeIpsec(dev) ? absentDevice : undefined);
    const destination = lengthOf(dst) === 0 && via ? everything(familyOf(via)) : dst;
    if (!device || isByLostWan(spec.fields, finder)) continue;
    const route: Route = {
      table: table === "cnf" ? schemas.cnfTable : mainTable,
      destination,
      metric: routeMetrics.users,
      type: "unicast",
      device,
      via,
      onLink: via && !isNeighbour(network.devices.get(device), via),
    };
    const earlier = routes.get(routeKey(route));
    if (via && familyOf(via) === 4 && familyOf(destination) === 6)
      reader.report("value-invalid", spec, ["gw"], "expected an IPv6 address, as dst is one.");
    else if (earlier)
      reader.report(
        "resource-duplicate",
        spec,
        spec.resource.kind === "CNFRoute" ? ["dst"] : [],
        `${earlier.origin.object} already leads to ${destination}. Remove one.`,
      );
    else routes.set(routeKey(route), { origin: spec.origin, ...route });
  }
  return distinct([...routes.values(), ...closed, ...derived.unreachableRoutes], routeKey);
}

/** The rules keep their order, but move into our range, behind the slices': none can lead a slice or a tunnel astray. */
export function readRouteRules(reader: SdewanReader, finder: DeviceFinder, claim: Claim): UsersRouting["rules"] {
  // As with `ip rule add`, a rule with no priority goes before all that are there.
  const specs = reader
    .read(routeRuleSpecs)
    .map((spec, index) => ({ ...spec, priority: spec.fields.prio ?? -1 - index }));
  return specs
    .sort((one, other) => one.priority - other.priority)
    .flatMap((spec, rank): UsersRouting["rules"] => {
      const { src: written, dst, not, fwmark, table } = spec.fields;
      const src = written === "#default" ? finder.mainAddress && prefixFrom(finder.mainAddress) : written;
      if (written && !src) return [];
      const narrowing = (prefix: Prefix | undefined): Prefix | undefined =>
        prefix && lengthOf(prefix) > 0 ? prefix : undefined;
      const from = narrowing(src);
      const to = narrowing(dst);
      const [family = familyOf(src ?? dst ?? everything(4)), other] = distinct(
        [from, to].flatMap((prefix) => (prefix ? familyOf(prefix) : [])),
      );
      const fault = other
        ? "src and dst must be of one family."
        : !src && !dst && !fwmark
          ? "expected src, dst or fwmark."
          : undefined;
      if (fault) reader.report("value-invalid", spec, [], fault);
      if (rank === limits.routeRules)
        reader.report(
          "limit-exceeded",
          spec,
          [],
          `at most ${limits.routeRules} CNFRouteRules are used, and this is the first past that.`,
        );
      if (fault || rank >= limits.routeRules) return [];

      // Every forwarded packet has some of our bits, which must not spoil a test that is not about them.
      const ours = claim.wanMarkMask | claim.sliceMarkMask;
      const mask = fwmark && (fwmark.value & ours ? fwmark.mask : (fwmark.mask & ~ours) >>> 0);
      const ranked = rulePriority(claim, spec.priority > lastMwan3Priority ? "usersLate" : "usersEarly") + rank;
      const priority = spec.priority > mainRulePriority ? mainRulePriority + 2 + rank : ranked;
      return [
        {
          family,
          priority,
          from,
          to,
          mark: fwmark && mask ? { value: fwmark.value, mask } : undefined,
          inverted: not,
          action: table,
          origin: spec.origin,
        },
      ];
    });
}
