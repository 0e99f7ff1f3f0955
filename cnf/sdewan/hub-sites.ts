// CNFHubSite: routes to a site that lies behind an IPsec tunnel.
import * as z from "zod";
import { distinct } from "../../native/collections/diff.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { familyOf, lengthOf, networkOf, parsePrefix, prefixFrom, type Prefix } from "../../native/net/address.ts";
import { mainTable, unreachableRoute } from "../../native/net/routing.ts";
import * as field from "../../native/parsing/fields.ts";
import { problemAt, type Origin } from "../../native/parsing/origin.ts";
import { termOf } from "../match/terms.ts";
import { emptyNat, ipv4Host, type Derivation, type HostNames, type NatFields } from "./derivation.ts";
import type { DeviceFinder } from "./devices.ts";
import { specsOf, type SdewanReader } from "./reader.ts";
import { cnfTable } from "./schemas.ts";

const schema = z.object({
  type: z.enum(["Hub", "Device"]),
  site: ipv4Host.optional(),
  subnet: field
    .parsedText("an IPv4 subnet such as 192.0.2.0/24", (text) => {
      const prefix = parsePrefix(text);
      return prefix && familyOf(prefix) === 4 ? networkOf(prefix) : undefined;
    })
    .optional(),
  hubip: field.ipv4Address.optional(),
  devicepip: field.ipv4Address.optional(),
});
type Fields = z.infer<typeof schema>;

const hubSiteSpecs = specsOf(["CNFHubSite"], schema);

/** Upstream inserts a CNFHubSite's SNAT rules first. */
export const hubSiteIndex = 1;

function faultsIn({ type, site, subnet, hubip, devicepip }: Fields, origin: Origin): Problem[] {
  const isHub = type === "Hub";
  const faults: [holds: boolean, key: string, message: string][] = [
    [!site && !subnet, "subnet", "expected site, subnet or both."],
    [isHub && !hubip, "hubip", "the type Hub needs the address of the tunnel's peer."],
    [!isHub && !devicepip, "devicepip", "the type Device needs this gateway's virtual address in the tunnel."],
    [
      isHub && subnet !== undefined && lengthOf(subnet) === 0,
      "subnet",
      "a default route would take the tunnel's own packets too. Give a narrower subnet.",
    ],
  ];
  return faults.flatMap(([holds, key, message]) =>
    holds ? problemAt("value-invalid", origin, ["spec", key], message) : [],
  );
}

function sourceNatsOf({ type, devicepip }: Fields, destinations: readonly Prefix[]): NatFields[] {
  if (type === "Hub" || !devicepip || destinations.length === 0) return [];
  const translation = { src_dip: [termOf(prefixFrom(devicepip))], dest_ip: destinations.map((one) => termOf(one)) };
  return [{ ...emptyNat, ...translation, target: "SNAT", dest: "#source", index: hubSiteIndex }];
}

export function readHubSites(reader: SdewanReader, names: HostNames, finder: DeviceFinder): Derivation[] {
  return reader
    .read(hubSiteSpecs, undefined, faultsIn)
    .filter(({ fields, origin }) => faultsIn(fields, origin).length === 0)
    .map((spec) => {
      const { type, site, subnet, hubip, devicepip } = spec.fields;
      const isHub = type === "Hub";
      const addresses = site === undefined ? [] : names.addressesOf(site, "outside", spec, "site");
      const destinations = distinct([...(subnet ? [subnet] : []), ...addresses.map((address) => prefixFrom(address))]);
      const dev = isHub ? `vti_${hubip ?? ""}` : `#${devicepip ?? ""}`;
      const hasDevice = finder.lookUp(dev) !== undefined;
      if (!hasDevice && !finder.isOffline) {
        const missing = isHub ? `there is no device ${dev}` : `no device has the address ${devicepip ?? ""}`;
        const message = `${missing}, so the site is unreachable. It comes with an IPsec tunnel: check that one.`;
        reader.report("device-missing", spec, [isHub ? "hubip" : "devicepip"], message);
      }
      // The site's traffic must not leave by a WAN while the device is missing. IPsec guards its own devices' routes.
      const closed = finder.isIpsec(dev) ? [] : destinations;
      return {
        spec,
        nats: hasDevice ? sourceNatsOf(spec.fields, destinations) : [],
        routes: hasDevice ? destinations.map((dst) => ({ dst, dev, table: isHub ? "default" : "cnf" })) : [],
        unreachable: closed.map((destination) => unreachableRoute(isHub ? mainTable : cnfTable, destination)),
        status: {
          type,
          remoteips: addresses.length > 0 ? addresses : null,
          subnet: subnet ?? null,
          hubip: hubip ?? null,
          devicepip: devicepip ?? null,
        },
      };
    });
}
