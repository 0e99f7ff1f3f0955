// What CNFService, CNFLocalService and CNFHubSite have in common. Each stands for some CNFNATs and CNFRoutes, which
// upstream's controller creates as objects. Here they exist only in the model.
import type * as z from "zod";
import type { Subject } from "../../native/errors/problem.ts";
import { familyOf, isLinkLocal, isSpecial, parseAddress, type Address } from "../../native/net/address.ts";
import type { Route } from "../../native/net/routing.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { SdewanReader, Spec } from "./reader.ts";
import type * as schemas from "./schemas.ts";

export type NatFields = z.infer<typeof schemas.nat>;
export type RouteFields = z.infer<typeof schemas.route>;

/** The resource's status in upstream's fields. A field with no value is null. */
export type DerivedStatus = Record<string, string | string[] | null>;

/** What one resource stands for. */
export interface Derivation {
  spec: Spec<unknown>;
  nats: NatFields[];
  routes: RouteFields[];
  /** These hold while the device of `routes` is missing. */
  unreachable: Route[];
  status: DerivedStatus;
}

export const emptyNat: NatFields = { src_ip: [], dest_ip: [], src_dip: [], target: "DNAT", index: 0 };

export const ipv4Host: z.ZodType<string> = field.parsedText("a host name or an IPv4 address", (text) => {
  const address = parseAddress(text);
  if (address) return familyOf(address) === 4 ? address : undefined;
  // A final dot stays, as it tells the resolver to skip its search list.
  return field.parseDnsName(text) && !/^[\d.]+$/.test(text) ? text.toLowerCase() : undefined;
});

/** Gives the addresses of the resources' hosts, and collects the names that must be kept resolved. */
export class HostNames {
  readonly wanted: { name: string; isOutside: boolean; subject: Subject }[] = [];
  /** By a resource's key, a name of its own that has no address. */
  readonly unresolved = new Map<string, string>();

  constructor(
    private readonly found: ReadonlyMap<string, Address[]>,
    private readonly reader: SdewanReader,
  ) {}

  /** Empty until the name has resolved. `key` is the host's field, and a host `inside` is a Service of this cluster. */
  addressesOf(host: string, place: "inside" | "outside", spec: Spec<unknown>, key: string): Address[] {
    const literal = parseAddress(host);
    const { object, namespace } = spec.origin;
    if (!literal) this.wanted.push({ name: host, isOutside: place === "outside", subject: { object, namespace } });
    const all = literal ? [literal] : (this.found.get(host) ?? []);
    if (all.length === 0) this.unresolved.set(spec.resource.key, host);
    // A DNS answer must not lead a WAN's connections to this host itself, or to a cloud's metadata service.
    const refused = all.filter((address) => isSpecial(address) || isLinkLocal(address));
    const usable = all.filter((address) => !refused.includes(address));
    if (refused.length > 0) {
      const message = `${refused.join(", ")} is a loopback, link-local or multicast address, and is not used. Name another host.`;
      this.reader.report("address-refused", spec, [key], message, usable.length > 0 ? "warning" : "error");
    }
    if (place === "outside" && usable.length > limits.addressesPerName) {
      const message = `${host} has ${usable.length} addresses, and at most ${limits.addressesPerName} are used.`;
      this.reader.report("limit-exceeded", spec, [key], message);
    }
    return usable.slice(0, limits.addressesPerName);
  }
}
