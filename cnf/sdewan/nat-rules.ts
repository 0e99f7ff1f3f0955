import type * as z from "zod";
import { lengthOf, prefixFrom, type Address } from "../../native/net/address.ts";
import { followingMoves } from "../../native/net/claim.ts";
import type { NatRule, UserFirewall } from "../firewall/model.ts";
import { hasPorts, narrow, type AddressClause, type Match, type PortList } from "../match/match.ts";
import type { FirewallContext } from "./filter-rules.ts";
import { splitByPorts, tcpAndUdp } from "./packet-fields.ts";
import { specsOf, type SdewanReader, type Spec } from "./reader.ts";
import * as schemas from "./schemas.ts";

const natSpecs = specsOf(["CNFNAT"], schemas.nat);
const redirectSpecs = specsOf(["FirewallDNAT", "FirewallSNAT"], schemas.redirect);

type NatFields = Omit<z.infer<typeof schemas.nat>, "target" | "index">;

function singleAddress([term, ...more]: AddressClause): Address | undefined {
  const prefix = term?.prefix;
  return term && prefix && more.length === 0 && !term.negated && lengthOf(prefix) === lengthOf(prefixFrom(term.address))
    ? term.address
    : undefined;
}

function singleRange(ports: PortList | undefined): NatRule["ports"] {
  return ports?.ranges.length === 1 && !ports.negated && ports.ranges[0]?.[0] !== 0 ? ports.ranges[0] : undefined;
}

/**
 * In DNAT, `src_dip` and `src_dport` are matched and `dest_ip` and `dest_port` written. In SNAT it is the other way round.
 * `where` holds the devices, and whatever else only one kind of resource has.
 */
function translate(
  spec: Spec<NatFields>,
  type: "dnat" | "snat" | "masquerade",
  where: Match,
  reader: SdewanReader,
): NatRule[] {
  const { fields } = spec;
  const [addressKey, portKey] =
    type === "dnat" ? (["dest_ip", "dest_port"] as const) : (["src_dip", "src_dport"] as const);
  const [address, ports] =
    type === "masquerade" ? [] : [singleAddress(fields[addressKey]), singleRange(fields[portKey])];
  const faults: [holds: boolean, key: string, message: string][] = [
    [
      !address && (type === "snat" || fields[addressKey].length > 0),
      addressKey,
      "expected the one address to translate to.",
    ],
    [!ports && fields[portKey] !== undefined, portKey, "expected the one port, or range of ports, to translate to."],
    [!address && !ports, addressKey, "DNAT needs dest_ip, or dest_port to redirect to this host."],
  ];
  const fault = type === "masquerade" ? undefined : faults.find(([holds]) => holds);
  if (fault) {
    reader.report("value-invalid", spec, [fault[1]], fault[2]);
    return [];
  }
  const [destinations, destinationPorts] =
    type === "dnat" ? [fields.src_dip, fields.src_dport] : [fields.dest_ip, fields.dest_port];
  const match = narrow(
    { sources: [fields.src_ip], sourcePorts: fields.src_port, destinations: [destinations], destinationPorts },
    where,
  );
  const usesPorts = (fields.src_port ?? destinationPorts ?? ports) !== undefined;
  return (match ? splitByPorts(match, usesPorts) : []).map((part) => {
    const keepsPorts = part.protocols?.every(hasPorts);
    return {
      match: part,
      type,
      address,
      ports: keepsPorts ? ports : undefined,
      reason: spec.origin.object,
      origin: spec.origin,
    };
  });
}

/** The field that names a CNFNAT's device, and that name. */
function deviceOf(fields: z.infer<typeof schemas.nat>): { key: "src" | "dest"; name?: string } {
  const key = fields.target === "DNAT" ? "src" : "dest";
  return { key, name: fields[key] === "#source" ? `#${singleAddress(fields.src_dip) ?? "source"}` : fields[key] };
}

function addDeviceNat(firewall: UserFirewall, { reader, finder, derived, managed, outside }: FirewallContext): void {
  const mainDevice = finder.lookUp("#default");
  const hasClusterNetwork = mainDevice !== undefined && !managed.includes(mainDevice);
  const lists = { destinationNat: [] as NatRule[][], sourceNat: [] as NatRule[][] };
  const written = reader.read(natSpecs, undefined, (fields, origin) => {
    const { key, name } = deviceOf(fields);
    return name === undefined ? [] : finder.faultsOf(name, origin, [key]);
  });
  for (const spec of derived.joinNats(written)) {
    const { target, index, proto } = spec.fields;
    const { key, name } = deviceOf(spec.fields);
    const device = name === undefined ? undefined : finder.find(name, spec, [key]);
    if (name === undefined && key === "dest")
      reader.report("value-invalid", spec, [key], `${target} needs the device that packets leave by.`);
    if (!device && (name !== undefined || key === "dest")) continue;
    const type = ({ DNAT: "dnat", SNAT: "snat", MASQUERADE: "masquerade" } as const)[target];
    const where: Match = { protocols: proto, [key === "src" ? "from" : "to"]: device && [device] };
    // The CNF takes the port at every address, and so also from the LANs' connections to other hosts.
    if (type === "dnat" && spec.resource.kind === "CNFService") where.toHost = true;
    if (type === "dnat" && spec.resource.kind === "CNFLocalService") where.notFrom = outside;
    const list = target === "DNAT" ? lists.destinationNat : lists.sourceNat;
    const isToService = type === "dnat" && spec.resource.kind !== "CNFNAT";
    const rules = translate(spec, type, where, reader).map((rule) =>
      isToService && hasClusterNetwork ? { ...rule, intoCluster: true } : rule,
    );
    // As with iptables: 0 appends, and any other index inserts.
    list.splice(index === 0 ? list.length : index - 1, 0, rules);
  }
  firewall.destinationNat.push(...lists.destinationNat.flat());
  firewall.sourceNat.push(...lists.sourceNat.flat());
}

function addZoneNat(firewall: UserFirewall, { reader, zones, claim }: FirewallContext): void {
  for (const spec of reader.read(redirectSpecs)) {
    const { proto = tcpAndUdp, family, src_mac: sourceMac } = spec.fields;
    const mark = spec.fields.mark && followingMoves(claim, spec.fields.mark);
    const isDnat = spec.resource.kind === "FirewallDNAT";
    // As in OpenWrt, the other zone is a note for the reader.
    const key = isDnat ? "src" : "dest";
    const name = spec.fields[key];
    if (name === undefined)
      reader.report(
        "value-invalid",
        spec,
        [key],
        `expected the zone that packets ${isDnat ? "come from" : "leave by"}.`,
      );
    const zone = name === undefined ? undefined : zones.find(name, spec, key);
    const where = zone?.exact
      ? narrow({ protocols: proto, family, mark, sourceMac }, isDnat ? zone.source : zone.destination)
      : undefined;
    if (where)
      (isDnat ? firewall.destinationNat : firewall.sourceNat).push(
        ...translate(spec, isDnat ? "dnat" : "snat", where, reader),
      );
  }
}

export function addNatRules(firewall: UserFirewall, context: FirewallContext): void {
  addDeviceNat(firewall, context);
  addZoneNat(firewall, context);
}
